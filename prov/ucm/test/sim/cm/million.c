/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two engines back to back under the thinnest possible host. Makes a number of connections,
 * prints the engines' memory for each, then makes 1,000 more inside measured_handshakes(), for
 * callgrind to count.
 */
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "host.h"

#define MEASURED 1000
#define PORT 7
#define HANDSHAKE_TIME 10

struct side {
	struct ucm_cm *cm;
	struct ucm_cm_route route; /* to the other side */
	uint64_t counters[UCM_CM_COUNTERS];
	uint32_t id;
	long established;
	size_t len;
	uint8_t sent[UCM_CM_DATAGRAM_MAX];
};

static struct side client, server;
static uint64_t now = START_TIME;

void measured_handshakes(void) __attribute__((noinline));

static void *on_peer_open(void *side, const struct ucm_cm_route *route)
{
	return side;
}

static void ignore(void *side, void *what)
{
}

static void on_send(void *arg, void *peer, const void *datagram, size_t len)
{
	struct side *side = arg;

	memcpy(side->sent, datagram, len);
	side->len = len;
}

static void *on_request(void *side, void *listener, const struct ucm_cm_request *request)
{
	server.id = request->id;
	return side;
}

static void on_qp_connect(void *side, void *owner, void *peer, const struct ucm_cm_qp_params *qp)
{
}

static void on_established(void *side, void *owner, uint32_t qpn, const uint8_t *data, size_t len)
{
	((struct side *)side)->established++;
}

static void start(struct side *side, uint32_t number)
{
	static const struct ucm_cm_actions actions = {
		.peer_open = on_peer_open,
		.peer_close = ignore,
		.send = on_send,
		.request = on_request,
		.qp_connect = on_qp_connect,
		.established = on_established,
		.released = ignore,
	};
	struct ucm_cm_config config = host_config(number, 1);

	config.counters = side->counters;
	side->route = host_route(!number, number);
	check(!ucm_cm_create(&config, &actions, side, &side->cm), "an engine can be made");
}

static void carry(const struct side *from, const struct side *to)
{
	ucm_cm_receive(to->cm, &to->route, from->sent, from->len, now);
}

static void shake_hands(long count)
{
	static const struct ucm_cm_conn_param param = { .data_qpn = 1,
		                                        .data = "greeting",
		                                        .data_len = 8 };
	struct ucm_cm_connect_attr attr = { .route = client.route, .port = PORT };
	long wanted = server.established + count;
	uint16_t port;

	for (long i = 0; i < count; i++, now += HANDSHAKE_TIME) {
		ucm_cm_connect(client.cm, &attr, &param, &client, now, &client.id, &port);
		carry(&client, &server);
		ucm_cm_accept(server.cm, server.id, &param, now);
		ucm_cm_qp_ready(server.cm, server.id, 0, now);
		carry(&server, &client);
		ucm_cm_qp_ready(client.cm, client.id, 0, now);
		carry(&client, &server);
		ucm_cm_expire(client.cm, now);
		ucm_cm_expire(server.cm, now);
	}
	check(client.established == wanted && server.established == wanted, "all connect");
}

void measured_handshakes(void)
{
	shake_hands(MEASURED);
}

int main(int argc, char **argv)
{
	long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0, empty;
	struct ucm_cm_listener *listener;
	uint16_t port = PORT;

	if (count <= 0) {
		fputs("Usage: million CONNECTIONS\n", stderr);
		return 2;
	}
	start(&client, 0);
	start(&server, 1);
	check(!ucm_cm_bind(server.cm, &(struct ucm_cm_binding){ 0 }, &server, &port, &listener),
	      "a port can be bound");
	ucm_cm_listen(listener, 1);
	empty = heap.bytes;
	shake_hands(count);
	printf("%ld\n", (heap.bytes - empty) / (2 * count));
	measured_handshakes();
	ucm_cm_destroy(client.cm);
	ucm_cm_destroy(server.cm);
	return 0;
}
