/* SPDX-License-Identifier: BSD-2-Clause */
#include "resolver/udp.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h>

#include "util/os.h"
#include "util/settings.h"

/* Room for a burst from thousands of peers, as far as net.core.rmem_max allows. */
#define RECEIVE_BUFFER (4 << 20)
/* An ICMP error about one peer fails the socket's next call, whichever peer that is for. */
#define SEND_ATTEMPTS 4

/* The kernel's default ceiling on descriptors, fs.nr_open. A higher one stays open in a child. */
#define TRACKED_FDS (1 << 20)
#define FORK_SETTLING_TIME UCM_SECOND

/*
 * A port stays bound while any process has its socket, so a forked child closes its copies. They
 * are marked in a bitmap, which the fork handler can read without a lock.
 */
static _Atomic uint64_t sockets[TRACKED_FDS / 64];
static _Atomic uint64_t fork_settles_at;
static pthread_once_t fork_handlers_once = PTHREAD_ONCE_INIT;
static int fork_handlers_err;
static atomic_int highest_socket;

static void after_fork_in_parent(void)
{
	fork_settles_at = ucm_now() + FORK_SETTLING_TIME;
}

static void after_fork_in_child(void)
{
	const int saved_errno = errno;

	for (int fd = 0; fd <= highest_socket; fd++) {
		if (sockets[fd / 64] >> fd % 64 & 1)
			ucm_udp_close(fd);
	}
	errno = saved_errno;
}

static void fork_handlers_install(void)
{
	fork_handlers_err = -pthread_atfork(NULL, after_fork_in_parent, after_fork_in_child);
}

static void socket_mark(int fd)
{
	int highest = highest_socket;

	if (fd >= TRACKED_FDS)
		return;
	while (highest < fd && !atomic_compare_exchange_weak(&highest_socket, &highest, fd))
		continue;
	sockets[fd / 64] |= UINT64_C(1) << fd % 64;
}

void ucm_udp_close(int fd)
{
	if (fd < TRACKED_FDS)
		sockets[fd / 64] &= ~(UINT64_C(1) << fd % 64);
	close(fd);
}

bool ucm_udp_fork_is_recent(void)
{
	return ucm_now() < fork_settles_at;
}

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) ? -errno : 0;
}

/* Opens a socket with the option for its family turned on. */
static int open_socket(bool ipv4, int ipv4_option, int ipv6_option)
{
	int fd, err;

	pthread_once(&fork_handlers_once, fork_handlers_install);
	if (fork_handlers_err)
		return fork_handlers_err;
	fd = socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	socket_mark(fd);
	err = set_option(fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
	if (!err && ipv4)
		err = set_option(fd, IPPROTO_IP, ipv4_option, 1);
	if (!err && !ipv4)
		err = set_option(fd, IPPROTO_IPV6, ipv6_option, 1);
	if (!err && !ipv4)
		err = set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	if (err)
		ucm_udp_close(fd);
	return err ? err : fd;
}

static int bind_port(int fd, struct ucm_addr local, uint16_t port)
{
	union ucm_sockaddr name;

	local.port = port;
	return bind(fd, &name.sa, (socklen_t)ucm_addr_encode(&local, true, &name)) ? -errno : 0;
}

/* The search starts at random, so that the processes of a host do not all try the same ports. */
static int bind_local(int fd, const struct ucm_addr *local)
{
	const struct ucm_port_range range = ucm_settings()->udp_ports;
	const uint32_t count = range.last - range.first + 1U;
	uint16_t start;
	int err;

	if (local->port || !range.first)
		return bind_port(fd, *local, local->port);
	err = ucm_random(&start, sizeof(start));
	if (err)
		return err;
	for (uint32_t i = 0; i < count; i++) {
		err = bind_port(fd, *local, (uint16_t)(range.first + (start + i) % count));
		if (err != -EADDRINUSE && err != -EACCES)
			break;
	}
	return err;
}

static int open_bound(const struct ucm_addr *local, uint16_t *port)
{
	const int fd = open_socket(ucm_gid_is_ipv4(local->gid), IP_PKTINFO, IPV6_RECVPKTINFO);
	union ucm_sockaddr name = { .in6 = { 0 } };
	socklen_t len = sizeof(name);
	int err;

	if (fd < 0)
		return fd;
	err = bind_local(fd, local);
	if (!err && getsockname(fd, &name.sa, &len))
		err = -errno;
	if (err) {
		ucm_udp_close(fd);
		return err;
	}
	/* Both families keep the port in the same place. */
	*port = ntohs(name.in.sin_port);
	return fd;
}

int ucm_udp_open_server(struct ucm_addr *plain)
{
	const struct in_addr any_ipv4 = { INADDR_ANY };
	struct ucm_addr any = { .port = plain->port };
	int fd;

	if (!ucm_addr_is_any(plain))
		return open_bound(plain, &plain->port);
	fd = open_bound(&any, &plain->port);
	if (fd != -EAFNOSUPPORT)
		return fd;
	ucm_gid_from_ipv4(&any_ipv4, any.gid);
	return open_bound(&any, &plain->port);
}

int ucm_udp_open_client(bool ipv4)
{
	const int fd = open_socket(ipv4, IP_RECVERR, IPV6_RECVERR);
	const struct in_addr any_ipv4 = { INADDR_ANY };
	struct ucm_addr any = { 0 };
	int err;

	if (fd < 0)
		return fd;
	if (ipv4)
		ucm_gid_from_ipv4(&any_ipv4, any.gid);
	err = bind_local(fd, &any);
	if (err)
		ucm_udp_close(fd);
	return err ? err : fd;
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
	/* A refusal is always news of an earlier datagram. */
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
