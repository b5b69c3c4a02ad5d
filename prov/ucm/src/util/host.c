/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/host.h"

#include <ctype.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/macros.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/parse.h"

#define IPOIB_ADDRESS_SIZE 20 /* flags and QP number, then the GID */
#define IPOIB_GID_OFFSET 4
#define IPOIB_PKEY_OFFSET 8 /* within the broadcast address */

static const uint8_t ipv4_loopback[16] = { [10] = 0xff, 0xff, 127, 0, 0, 1 };

/* Copies @text without the blanks around it, or the brackets of an IPv6 address. */
static bool trim(const char *text, char out[NI_MAXHOST])
{
	size_t len;

	while (isspace((unsigned char)*text))
		text++;
	len = strlen(text);
	while (len && isspace((unsigned char)text[len - 1]))
		len--;
	if (len >= 2 && text[0] == '[' && text[len - 1] == ']') {
		text++;
		len -= 2;
	}
	if (!len || len >= NI_MAXHOST)
		return false;
	memcpy(out, text, len);
	out[len] = '\0';
	return true;
}

/* Returns a getaddrinfo() error. Of several addresses it takes the first, IPv4 before IPv6. */
static int look_up(const char *node, const char *service, const struct addrinfo *hints,
                   struct ucm_addr *addr)
{
	struct addrinfo *list;
	const struct addrinfo *chosen;
	int err;

	ucm_assert_may_block();
	err = getaddrinfo(node, service, hints, &list);
	if (err)
		return err;
	for (chosen = list; chosen->ai_next && chosen->ai_family != AF_INET;
	     chosen = chosen->ai_next)
		continue;
	if (chosen->ai_family != AF_INET)
		chosen = list;
	err = ucm_addr_decode(chosen->ai_addr, chosen->ai_addrlen, addr) ? EAI_FAMILY : 0;
	freeaddrinfo(list);
	return err;
}

static int service_parse(const char *service, uint16_t *port)
{
	const struct addrinfo hints = { .ai_family = AF_INET };
	char name[NI_MAXHOST];
	struct ucm_addr addr;
	uint64_t number;

	if (!ucm_parse_number(service, UINT16_MAX, &number)) {
		*port = (uint16_t)number;
		return 0;
	}
	if (!trim(service, name) || !isalpha((unsigned char)name[0]) ||
	    look_up(NULL, name, &hints, &addr))
		return ucm_fail(-FI_EINVAL,
		                "service \"%s\" is neither a port up to 65535 nor a name", service);
	*port = addr.port;
	return 0;
}

static int node_parse(const char *node, int family, uint64_t flags, struct ucm_addr *addr)
{
	const struct addrinfo hints = {
		.ai_flags = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
		            (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0) |
		            (family == AF_INET6 ? AI_V4MAPPED : 0),
		.ai_family = family,
		.ai_socktype = SOCK_DGRAM,
	};
	char name[NI_MAXHOST];
	const char *why;
	int err;

	if (node && ucm_addr_is_text(node))
		return ucm_addr_parse(node, addr, &why)
		               ? ucm_fail(-FI_EINVAL, "bad address \"%s\": %s", node, why)
		               : 0;
	if (node && !trim(node, name))
		return ucm_fail(-FI_EINVAL, "a node must have 1 to %d characters", NI_MAXHOST - 1);
	err = look_up(node ? name : NULL, "0", &hints, addr);
	if (err)
		return ucm_fail(-FI_ENODATA, "node \"%s\": %s", node ? node : "",
		                gai_strerror(err));
	return 0;
}

/* Returns what follows "://" if @node starts with a sockaddr's format, and narrows *@family. */
static const char *uri_start(const char *node, int *family)
{
	static const struct {
		const char *scheme;
		int family;
	} formats[] = {
		{ "fi_sockaddr://", AF_UNSPEC },
		{ "fi_sockaddr_ip://", AF_UNSPEC },
		{ "fi_sockaddr_in://", AF_INET },
		{ "fi_sockaddr_in6://", AF_INET6 },
	};

	node = ucm_skip_blanks(node);
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		const size_t len = strlen(formats[i].scheme);

		if (strncasecmp(node, formats[i].scheme, len) != 0)
			continue;
		if (*family == AF_UNSPEC)
			*family = formats[i].family;
		return node + len;
	}
	return NULL;
}

/* Reads [HOST][:PORT], and ignores the fields and keys that fi_getinfo(3) lets follow. */
static int uri_parse(const char *rest, int family, uint64_t flags, struct ucm_addr *addr)
{
	const size_t len = strcspn(rest, "/?");
	char host[NI_MAXHOST], *port;
	uint16_t number = 0;
	int err = 0;

	if (len >= sizeof(host))
		return ucm_fail(-FI_EINVAL, "a node must have 1 to %d characters", NI_MAXHOST - 1);
	memcpy(host, rest, len);
	host[len] = '\0';
	port = host[0] == '[' ? strchr(host, ']') : host;
	port = port ? strchr(port, ':') : NULL;
	if (port)
		*port++ = '\0';
	if (port && *ucm_skip_blanks(port))
		err = service_parse(port, &number);
	if (!err)
		err = node_parse(*ucm_skip_blanks(host) ? host : NULL, family, flags, addr);
	addr->port = number;
	return err;
}

int ucm_host_parse(const char *node, const char *service, int family, uint64_t flags,
                   struct ucm_addr *addr)
{
	const char *uri = node ? uri_start(node, &family) : NULL;
	uint16_t port = 0;
	int err = service ? service_parse(service, &port) : 0;

	if (!err)
		err = uri ? uri_parse(uri, family, flags, addr)
		          : node_parse(node, family, flags, addr);
	if (!err && !addr->port)
		addr->port = port;
	return err;
}

/* The hardware address in @addr if it is an IPoIB one. The C library makes room for all of it. */
static const uint8_t *ipoib_address(const struct sockaddr *addr)
{
	const struct sockaddr_ll *link = (const void *)addr;

	if (!link || link->sll_family != AF_PACKET || link->sll_hatype != ARPHRD_INFINIBAND ||
	    link->sll_halen != IPOIB_ADDRESS_SIZE)
		return NULL;
	return (const uint8_t *)link + offsetof(struct sockaddr_ll, sll_addr);
}

bool ucm_host_ipoib(const struct ifaddrs *entry, uint8_t gid[16], uint16_t *pkey)
{
	const uint8_t *own = ipoib_address(entry->ifa_addr), *group;

	if (!own)
		return false;
	memcpy(gid, &own[IPOIB_GID_OFFSET], 16);
	group = ipoib_address(entry->ifa_broadaddr);
	*pkey = group ? (uint16_t)(group[IPOIB_PKEY_OFFSET] << 8 | group[IPOIB_PKEY_OFFSET + 1])
	              : 0;
	return true;
}

/* An address with a label, such as ib0:1, is listed under that label. */
static void ipoib_describe(const struct ifaddrs *all, const char *label, struct ucm_host_ip *ip)
{
	const size_t len = strcspn(label, ":");

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (strncmp(entry->ifa_name, label, len) != 0 || entry->ifa_name[len] ||
		    !ucm_host_ipoib(entry, ip->gid, &ip->pkey))
			continue;
		if (ip->pkey)
			ip->pkey |= UCM_PKEY_MEMBER;
		return;
	}
}

static bool ip_is_link_local(const uint8_t ip[16])
{
	return ucm_gid_is_ipv4(ip) ? ip[12] == 169 && ip[13] == 254 : ucm_gid_is_link_local(ip);
}

int ucm_host_list(struct ucm_host_ips *list)
{
	const unsigned int live = IFF_UP | IFF_RUNNING;
	struct ifaddrs *all;
	size_t room = 1;

	if (getifaddrs(&all)) {
		const int err = errno;

		return ucm_fail(-err, "cannot list the host's addresses: %s", strerror(err));
	}
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		room++;
	*list = (struct ucm_host_ips){ .ips = calloc(room, sizeof(*list->ips)) };
	for (const struct ifaddrs *entry = all; entry && list->ips; entry = entry->ifa_next) {
		struct ucm_host_ip *ip = &list->ips[list->count];
		struct ucm_addr addr;

		if (ucm_addr_decode(entry->ifa_addr, SIZE_MAX, &addr))
			continue;
		memcpy(ip->ip, addr.gid, sizeof(ip->ip));
		memcpy(ip->gid, addr.gid, sizeof(ip->gid));
		ipoib_describe(all, entry->ifa_name, ip);
		ip->usable = (entry->ifa_flags & (live | IFF_LOOPBACK)) == live &&
		             !ip_is_link_local(ip->ip);
		list->count++;
	}
	freeifaddrs(all);
	return list->ips ? 0 : -ENOMEM;
}

const struct ucm_host_ip *ucm_host_find(const struct ucm_host_ips *list, const uint8_t ip[16])
{
	for (size_t i = 0; i < list->count; i++) {
		if (!memcmp(list->ips[i].ip, ip, sizeof(list->ips[i].ip)))
			return &list->ips[i];
	}
	return NULL;
}

bool ucm_host_route(const struct ucm_addr *plain, struct ucm_addr *source)
{
	union ucm_sockaddr name;
	socklen_t len = (socklen_t)ucm_addr_encode(plain, true, &name);
	const int fd = socket(name.sa.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool found;

	if (fd < 0)
		return false;
	/* Connecting a UDP socket sends nothing. */
	found = !connect(fd, &name.sa, len) && !getsockname(fd, &name.sa, &len) &&
	        !ucm_addr_decode(&name, len, source);
	close(fd);
	source->port = 0;
	return found;
}

void ucm_host_address(const struct ucm_host_ips *list, bool ipv4, struct ucm_addr *plain)
{
	/* Addresses kept for documentation, which only the default route leads to. */
	static const struct ucm_addr remote_ipv4 = { { [10] = 0xff, 0xff, 203, 0, 113, 254 },
		                                     .port = 1 };
	static const struct ucm_addr remote_ipv6 = {
		{ 0x20, 0x01, 0x0d, 0xb8, 0xff, 0xff, [15] = 1 }, .port = 1
	};
	const struct ucm_host_ip *best = NULL;
	struct ucm_addr source;

	if (ucm_host_route(ipv4 ? &remote_ipv4 : &remote_ipv6, &source))
		best = ucm_host_find(list, source.gid);
	if (best && !best->usable)
		best = NULL;
	for (size_t i = 0; i < list->count && !best; i++) {
		if (list->ips[i].usable && ucm_gid_is_ipv4(list->ips[i].ip) == ipv4)
			best = &list->ips[i];
	}
	if (best)
		memcpy(plain->gid, best->ip, sizeof(plain->gid));
	else
		memcpy(plain->gid, ipv4 ? ipv4_loopback : in6addr_loopback.s6_addr,
		       sizeof(plain->gid));
}
