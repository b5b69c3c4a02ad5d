/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/info/info.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/domain.h"
#include "ofi/core/name.h"
#include "ofi/info/attr.h"
#include "util/host.h"
#include "util/log.h"
#include "util/settings.h"
#include "verbs/port_cache.h"

/* Values that libfabric 2 added. */
#define FORMAT_SOCKADDR_IP 17
#define FLAG_RESCAN (UINT64_C(1) << 35)

/* libfabric's private flag on the queries that ofi_rxm and ofi_rxd make for themselves. */
#define FLAG_CORE_ONLY (UINT64_C(1) << 59)

/* What the caller said about addresses, and whether it may have native FI_EP_RDM. */
struct query {
	int family; /* AF_UNSPEC if any will do */
	const char *domain;
	bool has_src;
	bool has_dest;
	struct ucm_addr src;
	struct ucm_addr dest;
	uint8_t src_gid[16]; /* what the port that owns src has */
	uint16_t src_pkey;   /* of its IPoIB interface, or 0 */
	bool short_form;
	bool rdm;
};

static int family_choose(const struct fi_info *hints, int *family)
{
	switch (hints ? hints->addr_format : FI_FORMAT_UNSPEC) {
	case FI_FORMAT_UNSPEC:
	case FI_SOCKADDR:
	case FORMAT_SOCKADDR_IP:
		*family = AF_UNSPEC;
		return 0;
	case FI_SOCKADDR_IN:
		*family = AF_INET;
		return 0;
	case FI_SOCKADDR_IN6:
		*family = AF_INET6;
		return 0;
	default:
		ucm_info("address format %u is not supported", hints->addr_format);
		return -FI_ENODATA;
	}
}

static int hint_decode(const void *addr, size_t len, const char *field, bool *has,
                       struct ucm_addr *out)
{
	if (*has || !addr)
		return 0;
	*has = true;
	if (ucm_addr_decode(addr, len, out))
		return ucm_fail(-FI_EINVAL, "%s of the hints is not an IPv4 or IPv6 sockaddr",
		                field);
	return 0;
}

static bool is_plain_ipv4(const struct ucm_addr *addr)
{
	return !ucm_addr_is_native(addr) && ucm_gid_is_ipv4(addr->gid);
}

static int plain_source_locate(struct query *query)
{
	char text[UCM_ADDR_TEXT_MAX];
	const struct ucm_host_ip *ip;
	struct ucm_host_ips host;
	int err = ucm_host_list(&host);

	if (err)
		return err;
	ip = ucm_host_find(&host, query->src.gid);
	if (ip) {
		memcpy(query->src_gid, ip->gid, sizeof(query->src_gid));
		query->src_pkey = ip->pkey;
	} else {
		err = ucm_fail(-FI_ENODATA, "%s is not an address of this host",
		               ucm_addr_format(&query->src, text));
	}
	free(host.ips);
	return err;
}

static int source_locate(struct query *query)
{
	if (!query->has_src && query->has_dest && !ucm_addr_is_native(&query->dest))
		query->has_src = ucm_host_route(&query->dest, &query->src);
	if (!query->has_src || ucm_addr_is_any(&query->src))
		return 0;
	if (!ucm_addr_is_native(&query->src) && !ucm_gid_is_loopback(query->src.gid))
		return plain_source_locate(query);
	memcpy(query->src_gid, query->src.gid, sizeof(query->src_gid));
	return 0;
}

/* An open domain stands for its name. Another provider's may be a hook around one of these. */
static int domain_read(const struct fi_domain_attr *attr, struct query *query)
{
	const struct ucm_port *port = attr->domain ? ucm_domain_port(attr->domain) : NULL;

	if (port && attr->name && !ucm_port_is_named(port, attr->name))
		return ucm_fail(-FI_ENODATA, "the hints name the domain %s, but give %s",
		                attr->name, port->name);
	query->domain = port ? port->name : attr->name;
	return 0;
}

static int query_read(const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints, struct query *query)
{
	int err = family_choose(hints, &query->family);
	bool ipv4;

	if (!err && (node || service)) {
		query->has_src = flags & FI_SOURCE;
		query->has_dest = !query->has_src;
		err = ucm_host_parse(node, service, query->family, flags,
		                     query->has_src ? &query->src : &query->dest);
	}
	if (!err && hints)
		err = hint_decode(hints->src_addr, hints->src_addrlen, "src_addr", &query->has_src,
		                  &query->src);
	if (!err && hints)
		err = hint_decode(hints->dest_addr, hints->dest_addrlen, "dest_addr",
		                  &query->has_dest, &query->dest);
	if (!err && hints && hints->domain_attr)
		err = domain_read(hints->domain_attr, query);
	if (err)
		return err;

	/* rxm passes a wildcard node on without its service and without FI_SOURCE. */
	if (query->has_dest && ucm_addr_is_any(&query->dest) && !query->dest.port) {
		if (!query->has_src)
			query->src = query->dest;
		query->has_src = true;
		query->has_dest = false;
	}
	ipv4 = (!query->has_src || is_plain_ipv4(&query->src)) &&
	       (!query->has_dest || is_plain_ipv4(&query->dest));
	if (query->family == AF_INET && !ipv4)
		return ucm_fail(-FI_ENODATA, "FI_SOCKADDR_IN cannot hold a native or IPv6 address");
	query->short_form = query->family == AF_INET || (query->family == AF_UNSPEC && ipv4 &&
	                                                 (query->has_src || query->has_dest));
	return source_locate(query);
}

static bool port_owns_source(const struct ucm_port *port, const struct query *query)
{
	return ucm_port_find_gid(&port->state, query->src_gid, -1);
}

/* How likely the port is to reach the native name @dest: by its kind, partition, then prefix. */
static unsigned int dest_merit(const struct ucm_port_state *state, const struct ucm_addr *dest)
{
	const struct ucm_gid *source = ucm_port_source_gid(state, dest->gid, NULL);
	const bool by_lid = ucm_port_routes_by_lid(state);
	unsigned int bits;

	if (!source || (by_lid && !dest->lid))
		return 0;
	bits = ucm_gid_affinity(source->raw, dest->gid);
	/* The second half of such a GID is a serial number, so a near miss means nothing. */
	if (bits < 128 && (by_lid || ucm_gid_is_link_local(dest->gid)))
		bits = MIN(bits, 64);
	return (by_lid ? 512U : 0) + (state->pkey == dest->pkey ? 256U : 0) + 1 + bits;
}

/* Higher is better, and 0 rules the port out. @owned says that some port owns the source. */
static unsigned int port_merit(const struct ucm_port *port, const struct query *query, bool owned)
{
	const bool native_src = query->has_src && ucm_addr_is_native(&query->src);

	if (query->domain && !ucm_port_is_named(port, query->domain))
		return 0;
	/* A plain address may be on another network, and then says nothing about the port. */
	if (!ucm_gid_is_zero(query->src_gid) && (native_src || (owned && !query->domain)) &&
	    !port_owns_source(port, query))
		return 0;
	if (!query->has_dest || !ucm_addr_is_native(&query->dest))
		return 1;
	return dest_merit(&port->state, &query->dest);
}

/* Moves the ports that suit @query to the front, best first, and returns how many they are. */
static size_t ports_choose(struct ucm_port *ports, size_t count, const struct query *query)
{
	bool owned = false;
	size_t kept = 0;

	for (size_t i = 0; i < count; i++)
		owned |= port_owns_source(&ports[i], query);
	for (size_t i = 0; i < count; i++) {
		const struct ucm_port port = ports[i];
		const unsigned int merit = port_merit(&port, query, owned);
		size_t at = kept;

		if (!merit)
			continue;
		for (; at && port_merit(&ports[at - 1], query, owned) < merit; at--)
			ports[at] = ports[at - 1];
		ports[at] = port;
		kept++;
	}
	return kept;
}

static int source_choose(const struct ucm_port *port, const struct query *query,
                         struct ucm_addr *src)
{
	const bool native_dest = query->has_dest && ucm_addr_is_native(&query->dest);
	const uint8_t *gid = query->has_src ? query->src.gid : NULL;

	*src = query->src;
	if (query->has_src && !ucm_addr_is_native(&query->src))
		return 0;
	if (!query->has_src && (query->short_form || (query->has_dest && !native_dest))) {
		*src = (struct ucm_addr){ 0 };
		return ucm_port_plain_name(&port->state, query->short_form, src);
	}
	if (!gid && native_dest)
		gid = ucm_port_source_gid(&port->state, query->dest.gid, NULL)->raw;
	ucm_port_name(&port->state, gid, src);
	src->port = query->src.port;
	src->qpn = query->src.qpn;
	return 0;
}

static int addresses_fill(const struct ucm_port *port, const struct query *query,
                          struct fi_info *info)
{
	struct ucm_addr src;
	int err = source_choose(port, query, &src);

	if (!err)
		err = ucm_addr_store(&src, query->short_form, &info->src_addr, &info->src_addrlen);
	info->addr_format = query->short_form ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	if (!err && query->has_dest)
		err = ucm_addr_store(&query->dest, query->short_form, &info->dest_addr,
		                     &info->dest_addrlen);
	return err;
}

static int list_create(const struct ucm_port *ports, size_t count, const struct query *query,
                       uint32_t version, const struct fi_info *hints, struct fi_info **info)
{
	static const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_DGRAM, FI_EP_RDM };
	const enum fi_ep_type wanted =
	        hints && hints->ep_attr ? hints->ep_attr->type : FI_EP_UNSPEC;
	struct fi_info *list = NULL, **tail = &list;

	for (size_t t = 0; t < ARRAY_SIZE(types); t++) {
		if (types[t] == FI_EP_RDM && !query->rdm)
			continue;
		for (size_t i = 0; i < count && (!wanted || wanted == types[t]); i++) {
			int err = ucm_attr_create(&ports[i], types[t], version, hints, tail);

			if (err == -FI_ENODATA)
				continue;
			if (!err)
				err = addresses_fill(&ports[i], query, *tail);
			if (err) {
				fi_freeinfo(list);
				return err;
			}
			/* A program that takes a later entry has chosen its port. */
			if (tail == &list && types[t] == FI_EP_MSG && !query->domain &&
			    query->has_src && ucm_addr_is_any(&query->src))
				ucm_info_mark_every_port(list);
			tail = &(*tail)->next;
		}
	}
	*info = list;
	return list ? 0 : -FI_ENODATA;
}

/* A port has one partition in a process, so an IPoIB interface in another cannot be followed. */
static int partition_check(const struct ucm_port *port, const struct query *query)
{
	char text[UCM_ADDR_TEXT_MAX];

	if (!query->src_pkey || query->src_pkey == port->state.pkey ||
	    ucm_settings()->pkey != UCM_UNSET || !port_owns_source(port, query))
		return 0;
	return ucm_fail(-FI_ENODATA, "%s is in partition %#x, but %s uses %#x; set FI_UCM_PKEY=%#x",
	                ucm_addr_format(&query->src, text), query->src_pkey, port->name,
	                port->state.pkey, query->src_pkey);
}

static int ports_get(const struct query *query, bool rescan, struct ucm_port **ports, size_t *count)
{
	const int err = ucm_port_cache_get(rescan, ports, count);

	if (err)
		return err;
	*count = ports_choose(*ports, *count, query);
	if (*count)
		return 0;
	free(*ports);
	return -FI_EADDRNOTAVAIL;
}

int ucm_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                const struct fi_info *hints, struct fi_info **info)
{
	struct query query = { 0 };
	struct ucm_port *ports;
	size_t count;
	int err;

	if (ucm_settings()->error[0])
		return -FI_EINVAL;
	if (ucm_settings()->rdm == UCM_RDM_NATIVE && (flags & FLAG_CORE_ONLY)) {
		ucm_info("FI_UCM_RDM=native keeps ofi_rxm and ofi_rxd from using ucm");
		return -FI_ENODATA;
	}
	query.rdm = ucm_settings()->rdm != UCM_RDM_LAYERED && !(flags & FLAG_CORE_ONLY);
	err = query_read(node, service, flags, hints, &query);
	if (err)
		return err;
	err = ports_get(&query, flags & FLAG_RESCAN, &ports, &count);
	/* The port that was asked for may have come up since the last look. */
	if (err == -FI_EADDRNOTAVAIL)
		err = ports_get(&query, true, &ports, &count);
	if (err == -FI_EADDRNOTAVAIL)
		return ucm_fail(-FI_ENODATA, "no usable port%s%s suits the addresses given",
		                query.domain ? " named " : "", query.domain ? query.domain : "");
	if (err)
		return err;
	err = partition_check(&ports[0], &query);
	if (!err)
		err = list_create(ports, count, &query, version, hints, info);
	free(ports);
	return err;
}
