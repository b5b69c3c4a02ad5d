/* SPDX-License-Identifier: BSD-2-Clause */
#include "channel.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/os.h"

#define MAGIC 0x75435131 /* "uCQ1"; a change of any message needs another */
#define HEADER_SIZE offsetof(struct message, join)
/* One address that drops the SYN must leave time for the host's others. */
#define CONNECT_TIME (3 * UCM_SECOND)
#define RETRY_PAUSE (UCM_SECOND / 4)
#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

static const size_t body_sizes[MESSAGE_TYPES] = {
	[MESSAGE_JOIN] = sizeof(struct join),
	[MESSAGE_ORDER] = sizeof(struct order),
	[MESSAGE_RESULT] = sizeof(struct result),
	[MESSAGE_VERDICT] = sizeof(struct verdict),
};

/* An empty host gives the wildcards. */
static struct addrinfo *resolve(const struct target *target)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE };
	struct addrinfo *found;
	const int err =
	        getaddrinfo(target->host[0] ? target->host : NULL, target->port, &hints, &found);

	if (!err)
		return found;
	complain(STATUS_FAILED, "%.100s: %s", target->host, gai_strerror(err));
	return NULL;
}

/* Returns a socket or a negative errno. */
static int listen_at(const struct addrinfo *at)
{
	const int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	const int on = 1, off = 0;
	int err;

	if (fd < 0)
		return -errno;
	(void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (at->ai_family == AF_INET6)
		(void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	if (!bind(fd, at->ai_addr, at->ai_addrlen) && !listen(fd, SOMAXCONN))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

int channel_listen(const struct target *target)
{
	struct addrinfo *found = resolve(target);
	int fd = -EADDRNOTAVAIL;

	if (!found)
		return -1;
	/* The wildcard of IPv6 covers IPv4 too. */
	for (const struct addrinfo *at = found; at && !target->host[0]; at = at->ai_next) {
		if (at->ai_family == AF_INET6 && fd < 0)
			fd = listen_at(at);
	}
	for (const struct addrinfo *at = found; at && fd < 0; at = at->ai_next)
		fd = listen_at(at);
	freeaddrinfo(found);
	if (fd >= 0)
		return fd;
	complain(STATUS_FAILED, "cannot listen on TCP port %s: %s", target->port, strerror(-fd));
	return -1;
}

/* Returns a socket or a negative errno. */
static int connect_once(const struct addrinfo *to, uint64_t deadline)
{
	const int fd = socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct pollfd wait = { .fd = fd, .events = POLLOUT };
	int err = ETIMEDOUT;
	socklen_t len = sizeof(err);

	if (fd < 0)
		return -errno;
	if (connect(fd, to->ai_addr, to->ai_addrlen) && errno != EINPROGRESS)
		err = errno;
	else if (ucm_poll(&wait, 1, deadline) > 0)
		(void)getsockopt(fd, SOL_SOCKET, SO_ERROR, &err, &len);
	if (!err)
		return fd;
	close(fd);
	return -err;
}

int channel_connect(const struct target *target, uint64_t deadline)
{
	struct addrinfo *found = resolve(target);
	int fd = -EADDRNOTAVAIL;

	if (!found)
		return -1;
	do {
		for (const struct addrinfo *to = found; to && fd < 0; to = to->ai_next)
			fd = connect_once(to, ucm_now() + CONNECT_TIME);
	} while (fd < 0 && ucm_now() < deadline && pause_for(RETRY_PAUSE));
	freeaddrinfo(found);
	if (fd >= 0)
		return fd;
	complain(STATUS_FAILED,
	         "cannot reach TCP port %s of %.100s: %s; that host must run rank 0, or qualify "
	         "--listen, and its firewall must let the port through",
	         target->port, target->host, strerror(-fd));
	return -1;
}

void channel_open(struct channel *channel, int fd)
{
	const int on = 1;

	(void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	*channel = (struct channel){ .fd = fd, .heard_at = ucm_now(), .sent_at = ucm_now() };
}

void channel_close(struct channel *channel)
{
	if (channel->fd >= 0)
		close(channel->fd);
	channel->fd = -1;
}

/* At most ORDERS_MAX messages await an answer, so only a dead reader fills the socket's buffer. */
void channel_send(struct channel *channel, enum message_type type, struct message *message)
{
	const size_t len = HEADER_SIZE + body_sizes[type];

	message->magic = htonl(MAGIC);
	message->type = htonl(type);
	channel->sent_at = ucm_now();
	if (send(channel->fd, message, len, MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)len)
		shutdown(channel->fd, SHUT_RDWR);
}

static int fill_to(struct channel *channel, size_t len)
{
	while (channel->filled < len) {
		const ssize_t got = recv(channel->fd, (char *)&channel->message + channel->filled,
		                         len - channel->filled, MSG_DONTWAIT);

		if (got <= 0)
			return got && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
		channel->filled += (size_t)got;
	}
	return 0;
}

static void terminate_texts(struct message *message, uint32_t type)
{
	if (type == MESSAGE_JOIN) {
		TERMINATE(message->join.host);
		TERMINATE(message->join.kernel);
		TERMINATE(message->join.domain);
		TERMINATE(message->join.kind);
		TERMINATE(message->join.native);
		TERMINATE(message->join.plain);
		TERMINATE(message->join.problem);
	} else if (type == MESSAGE_ORDER) {
		TERMINATE(message->order.native);
		TERMINATE(message->order.plain);
	} else if (type == MESSAGE_RESULT) {
		TERMINATE(message->result.detail);
	} else if (type == MESSAGE_VERDICT) {
		TERMINATE(message->verdict.refusal);
	}
}

int channel_receive(struct channel *channel)
{
	int err = fill_to(channel, HEADER_SIZE);
	const uint32_t type = ntohl(channel->message.type);

	if (err)
		return err;
	if (ntohl(channel->message.magic) != MAGIC || type >= MESSAGE_TYPES)
		return -EPROTO;
	err = fill_to(channel, HEADER_SIZE + body_sizes[type]);
	if (err)
		return err;
	terminate_texts(&channel->message, type);
	channel->filled = 0;
	channel->heard_at = ucm_now();
	return (int)type;
}

bool channel_keep_alive(struct channel *channel, uint64_t timeout)
{
	const uint64_t now = ucm_now();
	struct message message;

	if (now - channel->sent_at >= UCM_SECOND)
		channel_send(channel, MESSAGE_ALIVE, &message);
	return now - channel->heard_at < timeout;
}
