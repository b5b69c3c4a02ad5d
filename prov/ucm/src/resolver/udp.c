/* SPDX-License-Identifier: BSD-2-Clause */
#include "resolver/udp.h"

#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h>

#include "util/socket.h"

/* Room for a burst from thousands of peers, as far as net.core.rmem_max allows. */
#define RECEIVE_BUFFER (4 << 20)
/* An ICMP error about one peer fails the socket's next call, whichever peer that is for. */
#define SEND_ATTEMPTS 4

/* Opens a socket with the option for its family turned on. */
static int open_socket(bool ipv4, int ipv4_option, int ipv6_option)
{
	const int fd = ucm_socket_open(ipv4, SOCK_DGRAM);
	int err;

	if (fd < 0)
		return fd;
	err = ucm_socket_set(fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
	if (!err)
		err = ipv4 ? ucm_socket_set(fd, IPPROTO_IP, ipv4_option, 1)
		           : ucm_socket_set(fd, IPPROTO_IPV6, ipv6_option, 1);
	if (err)
		ucm_socket_close(fd);
	return err ? err : fd;
}

static int open_server(bool ipv4)
{
	return open_socket(ipv4, IP_PKTINFO, IPV6_RECVPKTINFO);
}

int ucm_udp_open_server(struct ucm_addr *plain)
{
	return ucm_socket_open_bound(open_server, plain);
}

int ucm_udp_open_client(bool ipv4)
{
	const int fd = open_socket(ipv4, IP_RECVERR, IPV6_RECVERR);
	struct ucm_addr any = ucm_socket_wildcard(ipv4);
	int err;

	if (fd < 0)
		return fd;
	err = ucm_socket_bind(fd, &any);
	if (err)
		ucm_socket_close(fd);
	return err ? err : fd;
}

void ucm_udp_close(int fd)
{
	ucm_socket_close(fd);
}

int ucm_udp_send(int fd, const struct ucm_addr *to, const uint8_t data[UCM_RESOLVER_DATAGRAM])
{
	union ucm_sockaddr name;
	const socklen_t len = (socklen_t)ucm_addr_encode(to, true, &name);

	for (int attempt = 0; attempt < SEND_ATTEMPTS; attempt++) {
		if (sendto(fd, data, UCM_RESOLVER_DATAGRAM, 0, &name.sa, len) >= 0)
			return 0;
		if (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM)
			return 0;
	}
	/* A refusal here is always about an earlier datagram. */
	return errno == ECONNREFUSED ? 0 : -errno;
}

static struct msghdr packet_header(struct ucm_udp_packet *packet, struct iovec *iov)
{
	*iov = (struct iovec){ .iov_base = packet->data, .iov_len = sizeof(packet->data) };
	return (struct msghdr){
		.msg_name = &packet->peer,
		.msg_namelen = packet->peer_len,
		.msg_iov = iov,
		.msg_iovlen = 1,
		.msg_control = packet->control,
		.msg_controllen = packet->control_len,
	};
}

static bool receive(int fd, struct ucm_udp_packet *packet, int flags)
{
	struct msghdr header;
	struct iovec iov;
	ssize_t len;

	packet->peer_len = sizeof(packet->peer);
	packet->control_len = sizeof(packet->control);
	header = packet_header(packet, &iov);
	len = recvmsg(fd, &header, flags);
	if (len < 0)
		return false;
	packet->len = (size_t)len;
	packet->peer_len = header.msg_namelen;
	packet->control_len = header.msg_controllen;
	return true;
}

/* Each socket asks for one kind of note, so only the first is looked at. */
static void *packet_note(struct ucm_udp_packet *packet, int level, int type)
{
	struct iovec iov;
	const struct msghdr header = packet_header(packet, &iov);
	struct cmsghdr *note = CMSG_FIRSTHDR(&header);

	return note && note->cmsg_level == level && note->cmsg_type == type ? CMSG_DATA(note)
	                                                                    : NULL;
}

bool ucm_udp_receive(int fd, struct ucm_udp_packet *packet)
{
	return receive(fd, packet, 0);
}

bool ucm_udp_receive_bounce(int fd, struct ucm_udp_packet *packet, int *err)
{
	const struct sock_extended_err *cause;

	if (!receive(fd, packet, MSG_ERRQUEUE))
		return false;
	cause = packet_note(packet, IPPROTO_IP, IP_RECVERR);
	if (!cause)
		cause = packet_note(packet, IPPROTO_IPV6, IPV6_RECVERR);
	*err = cause && cause->ee_errno ? -(int)cause->ee_errno : -EHOSTUNREACH;
	return true;
}

bool ucm_udp_destination(struct ucm_udp_packet *packet, uint8_t ip[16])
{
	const struct in_pktinfo *ipv4 = packet_note(packet, IPPROTO_IP, IP_PKTINFO);
	const struct in6_pktinfo *ipv6 = packet_note(packet, IPPROTO_IPV6, IPV6_PKTINFO);

	if (ipv4)
		ucm_gid_from_ipv4(&ipv4->ipi_addr, ip);
	else if (ipv6)
		memcpy(ip, &ipv6->ipi6_addr, sizeof(ipv6->ipi6_addr));
	return ipv4 || ipv6;
}

/*
 * The source is the address that was asked, which a firewall in front of the asker insists on,
 * and routing picks the interface. The kernel refuses a broadcast or multicast source, so one
 * question cannot draw an answer from every host.
 */
int ucm_udp_reply(int fd, struct ucm_udp_packet *packet)
{
	struct in_pktinfo *ipv4 = packet_note(packet, IPPROTO_IP, IP_PKTINFO);
	struct in6_pktinfo *ipv6 = packet_note(packet, IPPROTO_IPV6, IPV6_PKTINFO);
	struct iovec iov;
	const struct msghdr header = packet_header(packet, &iov);

	if (ipv4)
		*ipv4 = (struct in_pktinfo){ .ipi_spec_dst = ipv4->ipi_addr };
	if (ipv6 && !ucm_gid_is_link_local(ipv6->ipi6_addr.s6_addr))
		ipv6->ipi6_ifindex = 0;
	return sendmsg(fd, &header, 0) < 0 ? -errno : 0;
}
