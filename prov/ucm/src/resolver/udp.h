/* SPDX-License-Identifier: BSD-2-Clause */
/* The resolver's sockets. None blocks or survives fork or exec. Failures are negative errnos. */
#ifndef UCM_RESOLVER_UDP_H
#define UCM_RESOLVER_UDP_H

#include <stdalign.h>
#include <sys/socket.h>

#include "resolver/wire.h"

struct ucm_udp_packet {
	uint8_t data[UCM_RESOLVER_DATAGRAM]; /* a longer datagram is cut to this */
	size_t len;
	union ucm_sockaddr peer;
	socklen_t peer_len;
	/* The kernel's notes: the local address that was asked, or an ICMP error. */
	alignas(struct cmsghdr) uint8_t control[128];
	size_t control_len;
};

/*
 * Returns a socket bound to *@plain, and stores the port there. A wildcard takes both families.
 * A port of 0 is chosen within FI_UCM_UDP_PORTS, as is that of a client.
 */
int ucm_udp_open_server(struct ucm_addr *plain);
/* Returns a socket that serves any number of peers of one family and hears their ICMP errors. */
int ucm_udp_open_client(bool ipv4);
void ucm_udp_close(int fd);

/* Returns 0 also when the datagram was lost for lack of room. */
int ucm_udp_send(int fd, const struct ucm_addr *to, const uint8_t data[UCM_RESOLVER_DATAGRAM]);
/* These return false when there is nothing more to read for now. */
bool ucm_udp_receive(int fd, struct ucm_udp_packet *packet);
/* Reads a datagram that came back undelivered, and why. */
bool ucm_udp_receive_bounce(int fd, struct ucm_udp_packet *packet, int *err);
/* The address that a server's packet came to. False if the kernel did not tell. */
bool ucm_udp_destination(struct ucm_udp_packet *packet, uint8_t ip[16]);
/* Sends the packet's data to where the packet came from, from the address that it came to. */
int ucm_udp_reply(int fd, struct ucm_udp_packet *packet);

#endif
