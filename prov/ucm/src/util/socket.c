/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/socket.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "util/os.h"
#include "util/settings.h"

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
			ucm_socket_close(fd);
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

void ucm_socket_close(int fd)
{
	if (fd < TRACKED_FDS)
		sockets[fd / 64] &= ~(UINT64_C(1) << fd % 64);
	close(fd);
}

bool ucm_socket_fork_is_recent(void)
{
	return ucm_now() < fork_settles_at;
}

int ucm_socket_set(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) ? -errno : 0;
}

int ucm_socket_open(bool ipv4, int type)
{
	int fd, err;

	pthread_once(&fork_handlers_once, fork_handlers_install);
	if (fork_handlers_err)
		return fork_handlers_err;
	fd = socket(ipv4 ? AF_INET : AF_INET6, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	socket_mark(fd);
	err = ipv4 ? 0 : ucm_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	if (err)
		ucm_socket_close(fd);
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

int ucm_socket_bind(int fd, struct ucm_addr *local)
{
	union ucm_sockaddr name = { .in6 = { 0 } };
	socklen_t len = sizeof(name);
	const int err = bind_local(fd, local);

	if (err)
		return err;
	if (getsockname(fd, &name.sa, &len))
		return -errno;
	/* Both families keep the port in the same place. */
	local->port = ntohs(name.in.sin_port);
	return 0;
}

struct ucm_addr ucm_socket_wildcard(bool ipv4)
{
	const struct in_addr any_ipv4 = { INADDR_ANY };
	struct ucm_addr any = { 0 };

	if (ipv4)
		ucm_gid_from_ipv4(&any_ipv4, any.gid);
	return any;
}

int ucm_socket_open_bound(int (*open_socket)(bool ipv4), struct ucm_addr *plain)
{
	const bool any = ucm_addr_is_any(plain);
	struct ucm_addr local = any ? ucm_socket_wildcard(false) : *plain;
	int fd = open_socket(ucm_gid_is_ipv4(local.gid)), err;

	if (any && fd == -EAFNOSUPPORT) {
		local = ucm_socket_wildcard(true);
		fd = open_socket(true);
	}
	if (fd < 0)
		return fd;
	local.port = plain->port;
	err = ucm_socket_bind(fd, &local);
	if (err) {
		ucm_socket_close(fd);
		return err;
	}
	plain->port = local.port;
	return fd;
}
