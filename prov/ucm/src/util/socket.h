/* SPDX-License-Identifier: BSD-2-Clause */
/* IP sockets that do not block, and survive neither fork nor exec. Failures are negative errnos. */
#ifndef UCM_UTIL_SOCKET_H
#define UCM_UTIL_SOCKET_H

#include <sys/socket.h>

#include "util/addr.h"

/* An IPv6 socket serves IPv4 too. */
int ucm_socket_open(bool ipv4, int type);
void ucm_socket_close(int fd);
int ucm_socket_set(int fd, int level, int name, int value);
/* Whether a child was forked so recently that it may not have closed its copies yet. */
bool ucm_socket_fork_is_recent(void);

struct ucm_addr ucm_socket_wildcard(bool ipv4);
/* Stores the port in @local. A port of 0 is chosen within FI_UCM_UDP_PORTS. */
int ucm_socket_bind(int fd, struct ucm_addr *local);
/* Returns a socket from @open_socket, bound likewise. A wildcard takes both families. */
int ucm_socket_open_bound(int (*open_socket)(bool ipv4), struct ucm_addr *plain);

#endif
