/* SPDX-License-Identifier: BSD-2-Clause */
/* The host's IP addresses and name service. */
#ifndef UCM_UTIL_HOST_H
#define UCM_UTIL_HOST_H

#include "util/addr.h"

/*
 * Reads a node and a service as fi_getinfo() takes them: a text name, an FI_ADDR_STR such as
 * fi_sockaddr_in://HOST:PORT, or a host and a port.
 * @family is AF_INET, AF_INET6 or AF_UNSPEC. A NULL @node is the wildcard if @flags has
 * FI_SOURCE, else this host. Returns 0, or logs why and returns a negative libfabric error.
 */
int ucm_host_parse(const char *node, const char *service, int family, uint64_t flags,
                   struct ucm_addr *addr);

/* An IP address of this network namespace. */
struct ucm_host_ip {
	uint8_t ip[16];
	/* What the port that owns it has: the address itself, or the GID of an IPoIB interface. */
	uint8_t gid[16];
	uint16_t pkey; /* of an IPoIB interface, with UCM_PKEY_MEMBER set; 0 for any other */
	bool usable; /* by other hosts: it has a carrier, and is neither loopback nor link-local */
};

struct ucm_host_ips {
	struct ucm_host_ip *ips; /* the caller frees it */
	size_t count;
};

struct ifaddrs;

/* False unless @entry is an IPoIB interface's link. *@pkey is 0 without a broadcast group. */
bool ucm_host_ipoib(const struct ifaddrs *entry, uint8_t gid[16], uint16_t *pkey);

/* Returns 0, or logs why and returns a negative errno. */
int ucm_host_list(struct ucm_host_ips *list);
/* NULL if @ip is not in @list. */
const struct ucm_host_ip *ucm_host_find(const struct ucm_host_ips *list, const uint8_t ip[16]);

/* Sets @source to the address from which the host would send to @plain. False if it would not. */
bool ucm_host_route(const struct ucm_addr *plain, struct ucm_addr *source);

/*
 * Sets the IP address of @plain to the one that other hosts are likeliest to reach: the source of
 * the default route, else any that is usable, else loopback.
 */
void ucm_host_address(const struct ucm_host_ips *list, bool ipv4, struct ucm_addr *plain);

#endif
