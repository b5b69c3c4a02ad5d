/* SPDX-License-Identifier: BSD-2-Clause */
/* The TCP connection that carries names, barriers and the server's counts. */
#include <endian.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench.h"

#define CONNECT_TRIES 300
#define CONNECT_PAUSE_MS 100
#define SPINS_PER_CHECK 65536

static int control = -1;

static int check_errno(int ret, const char *what)
{
	if (ret < 0)
		die("%s: %s", what, strerror(errno));
	return ret;
}

static void enable(int fd, int level, int option)
{
	const int on = 1;

	check_errno(setsockopt(fd, level, option, &on, sizeof(on)), "setsockopt");
}

static struct addrinfo *resolve(const char *host, const char *port)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	struct addrinfo *list;
	int ret = getaddrinfo(host, port, &hints, &list);

	if (ret)
		die("%s: %s", host, gai_strerror(ret));
	return list;
}

static int open_socket(int family)
{
	int fd = check_errno(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");

	enable(fd, IPPROTO_TCP, TCP_NODELAY);
	return fd;
}

static int open_listener(const char *host, const char *port)
{
	struct addrinfo *list = resolve(host, port);
	int fd = open_socket(list->ai_family);

	enable(fd, SOL_SOCKET, SO_REUSEADDR);
	check_errno(bind(fd, list->ai_addr, list->ai_addrlen), "bind");
	check_errno(listen(fd, 1), "listen");
	freeaddrinfo(list);
	return fd;
}

static void accept_client(int listener)
{
	control = check_errno(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "accept");
	close(listener);
}

void control_listen(const char *host, const char *port)
{
	accept_client(open_listener(host, port));
}

/* Returns 0 or an errno. */
static int try_connect(const struct addrinfo *list)
{
	int error = 0;

	for (; list; list = list->ai_next) {
		control = open_socket(list->ai_family);
		if (!connect(control, list->ai_addr, list->ai_addrlen))
			return 0;
		error = errno;
		close(control);
	}
	return error;
}

void control_connect(const char *host, const char *port)
{
	struct addrinfo *list = resolve(host, port);
	int error, tries = 0;

	/* The server may still be starting. */
	while ((error = try_connect(list)) == ECONNREFUSED && ++tries < CONNECT_TRIES)
		sleep_ms(CONNECT_PAUSE_MS);
	if (error)
		die("no server at %s port %s: %s", host, port, strerror(error));
	freeaddrinfo(list);
}

pid_t control_fork(void)
{
	int listener = open_listener("127.0.0.1", "0");
	struct sockaddr_in address;
	socklen_t size = sizeof(address);
	pid_t child;

	check_errno(getsockname(listener, (struct sockaddr *)&address, &size), "getsockname");
	control = open_socket(AF_INET);
	check_errno(connect(control, (struct sockaddr *)&address, size), "connect");
	child = check_errno(fork(), "fork");
	if (child) {
		close(listener);
	} else {
		close(control);
		accept_client(listener);
	}
	return child;
}

static void check_transfer(ssize_t done, size_t size)
{
	if (done != (ssize_t)size)
		die("the other side has gone");
}

static bool has_event(short events)
{
	struct pollfd fd = { .fd = control, .events = events };

	return poll(&fd, 1, 0) > 0;
}

static void swap(void *data, size_t size, void (*progress)(void))
{
	check_transfer(send(control, data, size, MSG_NOSIGNAL), size);
	while (progress && !has_event(POLLIN))
		progress();
	check_transfer(recv(control, data, size, MSG_WAITALL), size);
}

void control_swap(void *data, size_t size)
{
	swap(data, size, NULL);
}

uint64_t control_swap_number(uint64_t value)
{
	value = htobe64(value);
	control_swap(&value, sizeof(value));
	return be64toh(value);
}

void control_barrier_with(void (*progress)(void))
{
	char token = 0;

	swap(&token, sizeof(token), progress);
}

void control_barrier(void)
{
	control_barrier_with(NULL);
}

void control_check_peer(void)
{
	if (has_event(POLLRDHUP))
		die("the other side has gone");
}

void control_spin(void)
{
	static unsigned int spins;

	if (++spins % SPINS_PER_CHECK == 0)
		control_check_peer();
}
