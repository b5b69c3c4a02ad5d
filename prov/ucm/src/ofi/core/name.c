/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/name.h"

#include <stdlib.h>
#include <string.h>

#include "agent/listener.h"
#include "base/macros.h"
#include "util/log.h"

#define EVERY_PORT_MARK 1

bool ucm_port_owns_ip(const struct ucm_port_state *state, const struct ucm_host_ip *ip)
{
	return ucm_port_find_gid(state, ip->gid, -1) && (!ip->pkey || ip->pkey == state->pkey);
}

/* A port's GIDs include the addresses of other network namespaces, where we have no socket. */
static const uint8_t *port_ip(const struct ucm_port_state *state, const struct ucm_host_ips *host,
                              bool ipv4)
{
	for (size_t i = 0; i < state->gid_count && !ucm_port_routes_by_lid(state); i++) {
		const uint8_t *gid = state->gids[i].raw;

		if (ucm_gid_is_ipv4(gid) == ipv4 && !ucm_gid_is_link_local(gid) &&
		    ucm_host_find(host, gid))
			return gid;
	}
	for (size_t i = 0; i < host->count; i++) {
		const struct ucm_host_ip *ip = &host->ips[i];

		if (ip->usable && ucm_gid_is_ipv4(ip->ip) == ipv4 && ucm_port_owns_ip(state, ip))
			return ip->ip;
	}
	return NULL;
}

int ucm_port_plain_name(const struct ucm_port_state *state, bool ipv4, struct ucm_addr *plain)
{
	struct ucm_host_ips host;
	const int err = ucm_host_list(&host);
	const uint8_t *ip;

	if (err)
		return err;
	ip = port_ip(state, &host, ipv4);
	if (ip)
		memcpy(plain->gid, ip, sizeof(plain->gid));
	else
		ucm_host_address(&host, ipv4, plain);
	free(host.ips);
	return 0;
}

int ucm_agent_plain_name(struct ucm_agent *agent, bool ipv4, struct ucm_addr *plain)
{
	struct ucm_port port;

	ucm_dev_snapshot(ucm_agent_dev(agent), &port);
	return ucm_port_plain_name(&port.state, ipv4, plain);
}

/* The mark is in a field that a wildcard address has no use for. */
void ucm_info_mark_every_port(struct fi_info *info)
{
	union ucm_sockaddr *src = info->src_addr;

	if (src->sa.sa_family == AF_INET)
		src->in.sin_zero[0] = EVERY_PORT_MARK;
	else
		src->in6.sin6_flowinfo = htonl(EVERY_PORT_MARK);
}

bool ucm_info_is_for_every_port(const struct fi_info *info)
{
	union ucm_sockaddr src = { .in6 = { 0 } };
	struct ucm_addr addr;

	if (ucm_addr_decode(info->src_addr, info->src_addrlen, &addr) || !ucm_addr_is_any(&addr))
		return false;
	memcpy(&src, info->src_addr, MIN(info->src_addrlen, sizeof(src)));
	return src.sa.sa_family == AF_INET ? src.in.sin_zero[0] == EVERY_PORT_MARK
	                                   : src.in6.sin6_flowinfo == htonl(EVERY_PORT_MARK);
}

bool ucm_sockaddr_is_short(const void *addr)
{
	sa_family_t family;

	memcpy(&family, addr, sizeof(family));
	return family == AF_INET;
}

int ucm_name_from_sockaddr(struct ucm_agent *agent, const void *addr, size_t len,
                           struct ucm_name *name)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_name made = { 0 };

	if (!addr || ucm_addr_decode(addr, len, &made.shown))
		return ucm_fail(-FI_EINVAL, "the local address is not an IPv4 or IPv6 sockaddr");
	made.short_form = ucm_sockaddr_is_short(addr);
	made.wildcard = ucm_addr_is_any(&made.shown);
	/* Peers need an address that they can use, and rxm one that is not zero. */
	if (made.wildcard) {
		const int err =
		        ucm_agent_plain_name(agent, ucm_gid_is_ipv4(made.shown.gid), &made.shown);

		if (err)
			return err;
	}
	ucm_agent_name(agent, made.shown.gid, &made.native);
	made.native.port = made.shown.port;

	if (!ucm_name_is_plain(&made)) {
		if (!ucm_gid_is_zero(made.shown.gid) &&
		    memcmp(made.shown.gid, made.native.gid, sizeof(made.native.gid)) != 0)
			return ucm_fail(-FI_EADDRNOTAVAIL, "%s is not a name of %s",
			                ucm_addr_format(&made.shown, text),
			                ucm_agent_dev(agent)->port.name);
		made.shown = made.native;
	}
	*name = made;
	return 0;
}

/*
 * An rxm server that gave only a port has a native name, but a client with sockaddr_in names can
 * know it only by its IP address. So it connects such a client under that address.
 */
static void alias_apply(struct ucm_agent *agent, const struct fi_info *info, struct ucm_name *name)
{
	struct ucm_addr src, dest, alias = { 0 };

	if (ucm_addr_decode(info->src_addr, info->src_addrlen, &src) || !src.qpn || src.port ||
	    ucm_addr_decode(info->dest_addr, info->dest_addrlen, &dest) ||
	    !ucm_sockaddr_is_short(info->dest_addr) || !ucm_agent_alias(agent, alias.gid))
		return;
	if (ucm_gid_is_loopback(dest.gid))
		memcpy(alias.gid, dest.gid, sizeof(alias.gid));
	name->shown = alias;
}

int ucm_name_from_info(struct ucm_agent *agent, const struct fi_info *info, struct ucm_name *name)
{
	const struct sockaddr_in any = { .sin_family = AF_INET };

	if (info->src_addr) {
		const int err =
		        ucm_name_from_sockaddr(agent, info->src_addr, info->src_addrlen, name);

		if (!err)
			alias_apply(agent, info, name);
		return err;
	}
	if (info->addr_format == FI_SOCKADDR_IN)
		return ucm_name_from_sockaddr(agent, &any, sizeof(any), name);
	*name = (struct ucm_name){ 0 };
	ucm_agent_name(agent, NULL, &name->native);
	name->shown = name->native;
	return 0;
}

void ucm_name_set_port(struct ucm_name *name, uint16_t port)
{
	name->native.port = port;
	name->shown.port = port;
}

struct ucm_addr ucm_name_socket(const struct ucm_name *name)
{
	const struct ucm_addr any = { .port = name->shown.port };

	return name->wildcard ? any : name->shown;
}

int ucm_peer_decode(const void *addr, struct ucm_addr *peer)
{
	char text[UCM_ADDR_TEXT_MAX];

	if (!addr || ucm_addr_decode(addr, SIZE_MAX, peer))
		return ucm_fail(-FI_EINVAL, "the peer's address is not an IPv4 or IPv6 sockaddr");
	if (!peer->port || (ucm_addr_is_native(peer) ? !peer->qpn : ucm_addr_is_any(peer)))
		return ucm_fail(-FI_EINVAL, "%s names no endpoint: it lacks a port, QP or host",
		                ucm_addr_format(peer, text));
	return 0;
}

int ucm_addr_copy_out(const struct ucm_addr *addr, bool short_form, void *buf, size_t *len)
{
	union ucm_sockaddr name;
	const size_t size = ucm_addr_encode(addr, short_form, &name);
	size_t room;

	if (!len)
		return ucm_fail(-FI_EINVAL, "no place for the address's length");
	room = buf ? *len : 0;
	if (room)
		memcpy(buf, &name, MIN(room, size));
	*len = size;
	return room < size ? -FI_ETOOSMALL : 0;
}

int ucm_addr_store(const struct ucm_addr *addr, bool short_form, void **buf, size_t *len)
{
	union ucm_sockaddr *name = calloc(1, sizeof(*name));

	if (!name)
		return -FI_ENOMEM;
	free(*buf);
	*buf = name;
	*len = ucm_addr_encode(addr, short_form, name);
	return 0;
}
