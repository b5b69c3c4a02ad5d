/* SPDX-License-Identifier: BSD-2-Clause */
/* The host's IP addresses and name service. Only programs that use plain names come here. */
#ifndef UCM_HOST_H
#define UCM_HOST_H

#include "util/addr.h"

/*
 * Reads a node and a service as fi_getinfo() takes them: a text name, or a host and a port.
 * @family is AF_INET, AF_INET6 or AF_UNSPEC. A NULL @node is the wildcard if @flags has
 * FI_SOURCE, else this host. Returns 0, or logs why and returns a negative libfabric error.
 */
int ucm_host_parse(const char *node, const char *service, int family, uint64_t flags,
                   struct ucm_addr *addr);

/*
 * Whether the host has the IP address of @plain. If so, @gid is what the port that owns it would
 * have: the address itself, or the GID in the hardware address of an IPoIB interface.
 */
bool ucm_host_has(const struct ucm_addr *plain, uint8_t gid[16]);

/* Sets @source to the address from which the host would send to @plain. False if it would not. */
bool ucm_host_route(const struct ucm_addr *plain, struct ucm_addr *source);

/* Sets the IP address of @plain to one that other hosts can use, or failing that to loopback. */
void ucm_host_address(bool ipv4, struct ucm_addr *plain);

#endif
