/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/host.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"
#include "util/parse.h"

#define IPOIB_ADDRESS_SIZE 20 /* flags and QP number, then the GID */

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
	int err = getaddrinfo(node, service, hints, &list);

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

int ucm_host_parse(const char *node, const char *service, int family, uint64_t flags,
                   struct ucm_addr *addr)
{
	uint16_t port = 0;
	int err = service ? service_parse(service, &port) : 0;

	if (!err)
		err = node_parse(node, family, flags, addr);
	if (!err && !addr->port)
		addr->port = port;
	return err;
}

static bool interface_address(const struct ifaddrs *entry, struct ucm_addr *addr)
{
	return entry->ifa_addr && !ucm_addr_decode(entry->ifa_addr, SIZE_MAX, addr);
}

static void ipoib_gid(const struct ifaddrs *list, const char *name, uint8_t gid[16])
{
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		const struct sockaddr_ll *link = (const void *)entry->ifa_addr;

		/* The C library makes room for addresses longer than sll_addr. */
		if (link && link->sll_family == AF_PACKET &&
		    link->sll_hatype == ARPHRD_INFINIBAND &&
		    link->sll_halen == IPOIB_ADDRESS_SIZE && !strcmp(entry->ifa_name, name))
			memcpy(gid,
			       (const uint8_t *)link + offsetof(struct sockaddr_ll, sll_addr) + 4,
			       16);
	}
}

bool ucm_host_has(const struct ucm_addr *plain, uint8_t gid[16])
{
	bool found = !memcmp(plain->gid, ipv4_loopback, 13);
	struct ifaddrs *list;
	struct ucm_addr addr;

	memcpy(gid, plain->gid, sizeof(plain->gid));
	if (found || getifaddrs(&list))
		return found;
	for (const struct ifaddrs *entry = list; entry && !found; entry = entry->ifa_next) {
		found = interface_address(entry, &addr) &&
		        !memcmp(addr.gid, plain->gid, sizeof(addr.gid));
		if (found)
			ipoib_gid(list, entry->ifa_name, gid);
	}
	freeifaddrs(list);
	return found;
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

void ucm_host_address(bool ipv4, struct ucm_addr *plain)
{
	struct ifaddrs *list;
	struct ucm_addr addr;

	memcpy(plain->gid, ipv4 ? ipv4_loopback : in6addr_loopback.s6_addr, sizeof(plain->gid));
	if (getifaddrs(&list))
		return;
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if ((entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
		    interface_address(entry, &addr) && ucm_gid_is_ipv4(addr.gid) == ipv4 &&
		    !ucm_gid_is_link_local(addr.gid)) {
			memcpy(plain->gid, addr.gid, sizeof(addr.gid));
			break;
		}
	}
	freeifaddrs(list);
}
