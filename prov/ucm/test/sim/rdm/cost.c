/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A ping-pong between two engines, for callgrind: `make cost-rdm` counts what one 64-byte tagged
 * message takes in both. The host is as thin as can be, and copies nothing.
 */
#include <string.h>

#include "../check.h"
#include "host.h"

#define MESSAGES 10000

static struct side {
	struct host host;
	struct ucm_rdm_peer *peer;
	uint64_t counters[UCM_RDM_COUNTERS];
	uint8_t packets[8][1024]; /* that it has sent */
	size_t lens[8];
	bool datagrams[8];
	unsigned int head;
	unsigned int tail;
	unsigned int signals;
	unsigned int completions;
} sides[2];

static uint8_t cookie[UCM_RDM_COOKIE_SIZE];

static void *buffer(void *host)
{
	struct side *side = host;

	return side->packets[side->tail % 8];
}

static void *conn_buffer(void *host, void *conn, size_t len)
{
	return buffer(host);
}

static void queue(struct side *side, size_t len, bool datagram)
{
	side->datagrams[side->tail % 8] = datagram;
	side->lens[side->tail++ % 8] = len;
}

static void transmit(void *host, struct ucm_rdm_peer *peer, void *bytes, size_t len)
{
	queue(host, len, true);
}

static void conn_transmit(void *host, void *conn, void *bytes, size_t len)
{
	queue(host, len, false);
}

static void conn_transmit_signaled(void *host, void *conn, void *bytes, size_t len)
{
	queue(host, len, false);
	((struct side *)host)->signals++;
}

static int listen_for(void *host, struct ucm_rdm_peer *peer, void *token)
{
	return 0;
}

static int connect_to(void *host, struct ucm_rdm_peer *peer, const void *token, size_t len,
                      const void *data, void **conn)
{
	memcpy(cookie, data, sizeof(cookie));
	*conn = host;
	return 0;
}

static void disconnect(void *host, void *conn)
{
}

static void sent(void *host, void *context, uint64_t flags, int err)
{
	((struct side *)host)->completions += !err;
}

static void received(void *host, const struct ucm_rdm_completion *completion)
{
	((struct side *)host)->completions += !completion->err;
}

static void deliver(struct side *from, struct side *to)
{
	for (; from->signals; from->signals--)
		ucm_rdm_conn_sent(from->host.rdm, from->peer);
	for (; from->head != from->tail; from->head++) {
		unsigned int i = from->head % 8;

		if (from->datagrams[i])
			ucm_rdm_receive(to->host.rdm, &from->host.number, from->packets[i],
			                from->lens[i]);
		else
			ucm_rdm_conn_receive(to->host.rdm, from->packets[i], from->lens[i]);
	}
	ucm_rdm_flush(to->host.rdm);
}

static void ping_pong(unsigned int count, enum ucm_rdm_level level)
{
	static uint8_t bytes[64];
	struct iovec iov = { bytes, sizeof(bytes) };
	struct ucm_rdm_recv recv = { .iov = &iov, .iov_count = 1, .tagged = true };
	struct ucm_rdm_send send = { .iov = &iov, .iov_count = 1, .level = level, .tagged = true };

	for (unsigned int i = 0; i < count; i++) {
		struct side *from = &sides[i % 2], *to = &sides[!(i % 2)];

		send.peer = from->peer;
		check(!ucm_rdm_recv(to->host.rdm, &recv) && !ucm_rdm_send(from->host.rdm, &send),
		      "the calls are accepted");
		deliver(from, to);
	}
}

__attribute__((noinline)) static void measured_messages(enum ucm_rdm_level level)
{
	ping_pong(MESSAGES, level);
}

static void start(bool connected)
{
	static struct clock clock = { .now = START_TIME };
	struct ucm_rdm_actions actions = host_actions;

	actions.buffer = buffer;
	actions.transmit = transmit;
	actions.sent = sent;
	actions.received = received;
	actions.listen = listen_for;
	actions.connect = connect_to;
	actions.disconnect = disconnect;
	actions.conn_buffer = conn_buffer;
	actions.conn_transmit = conn_transmit;
	actions.conn_transmit_signaled = conn_transmit_signaled;
	for (uint32_t i = 0; i < 2; i++) {
		struct ucm_rdm_config config = host_config(i, i + 1, sides[i].counters);

		config.max_conns = connected;
		sides[i].host = (struct host){ .clock = &clock, .number = i };
		check(!host_start(&sides[i].host, &config, &actions) &&
		              !host_peer(&sides[i].host, !i, &sides[i].peer),
		      "an engine starts");
	}
	ping_pong(100, UCM_RDM_INJECT_COMPLETE);
	if (connected) {
		check(ucm_rdm_conn_accept(sides[0].host.rdm, cookie, sizeof(cookie), sides),
		      "the first to be busy has invited");
		ucm_rdm_conn_up(sides[0].host.rdm, sides[0].peer);
		ucm_rdm_conn_up(sides[1].host.rdm, sides[1].peer);
	}
	ping_pong(100, UCM_RDM_INJECT_COMPLETE);
}

int main(int argc, char **argv)
{
	bool transmit_level = argc == 3 && !strcmp(argv[2], "transmit");
	unsigned int before;

	if (argc != 3 || (strcmp(argv[1], "ud") != 0 && strcmp(argv[1], "rc") != 0) ||
	    (!transmit_level && strcmp(argv[2], "inject") != 0)) {
		fputs("Usage: cost ud|rc inject|transmit\n", stderr);
		return 2;
	}
	start(!strcmp(argv[1], "rc"));
	before = sides[0].completions + sides[1].completions;
	measured_messages(transmit_level ? UCM_RDM_TRANSMIT_COMPLETE : UCM_RDM_INJECT_COMPLETE);
	deliver(&sides[0], &sides[1]);
	check(sides[0].completions + sides[1].completions - before == 2 * MESSAGES, "all complete");
	host_stop(&sides[0].host);
	host_stop(&sides[1].host);
	return 0;
}
