/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing many endpoints whose peers are dead, stuck or slow. These run one at a time, since
 * Soft-RoCE spends processor time on every send that waits for a receive.
 */
#include <pthread.h>

#include "parity.h"

#define DEAD_CONNECTIONS 50
#define STUCK_CONNECTIONS 20
#define SLOW_MESSAGES 30
#define SLOW_PAUSE_MS 150
/*
 * The waits add up to less than 3 s, which the unit tests show on a fake clock. This leaves room
 * for a slow machine, and is far below a wait for each endpoint.
 */
#define CLOSE_LIMIT_MS 10000

static void small_queues(const struct node *node)
{
	node->info->tx_attr->size = node->info->rx_attr->size = SLOW_MESSAGES + 2;
}

static void receive_one_on_each(struct peer *client)
{
	struct node node;
	struct name name;

	node_open(&node, server_adapter);
	small_queues(&node);
	listen_on(&node, &name);
	peer_send(client, &name, sizeof(name));
	for (uintptr_t i = 0; i < DEAD_CONNECTIONS; i++) {
		struct fid_ep *ep = accept_next(&node);

		start_recv(&node, ep, 8, i);
		expect_event(node.eq, FI_CONNECTED, &ep->fid);
		expect_completion(node.cq, CTX(i));
		/* The next request could otherwise come before this FI_CONNECTED. */
		peer_sync(client);
	}
	peer_sync(client);
}

PARITY(connections_to_a_killed_peer_close_at_once, "", .on = TWO)
{
	struct peer server = peer_start(receive_one_on_each);
	struct fid_ep *eps[DEAD_CONNECTIONS];
	struct node node;
	struct name name;
	uint64_t start;

	node_open(&node, client_adapter);
	small_queues(&node);
	peer_recv(&server, &name, sizeof(name));
	for (size_t i = 0; i < COUNT_OF(eps); i++) {
		eps[i] = parity_connect_to(&node, &name);
		expect_event(node.eq, FI_CONNECTED, &eps[i]->fid);
		OK(fi_inject(eps[i], "message", 8, 0));
		peer_sync(&server);
	}
	peer_kill(&server);
	start = now_ms();
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		CLOSE(eps[i]);
	note("closed in %d ms", (int)(now_ms() - start));
	CHECK_LE(now_ms() - start, CLOSE_LIMIT_MS);
	/* What was delivered is not reported as failed. */
	expect_no_completion(node.cq);
	node_close(&node);
}

struct stuck {
	struct pair pair;
	struct fid_ep *clients[STUCK_CONNECTIONS], *servers[STUCK_CONNECTIONS];
};

/* The pair itself ends up with one more connection. */
static void stuck_open(struct stuck *stuck)
{
	pair_listen(&stuck->pair);
	small_queues(&stuck->pair.client);
	for (size_t i = 0; i < STUCK_CONNECTIONS; i++) {
		parity_connect(&stuck->pair);
		stuck->clients[i] = stuck->pair.client_ep;
		stuck->servers[i] = stuck->pair.server_ep;
	}
	parity_connect(&stuck->pair);
}

static void stuck_close_clients(const struct stuck *stuck, bool send_just_before)
{
	uint64_t start;

	for (size_t i = 0; i < STUCK_CONNECTIONS && !send_just_before; i++)
		OK(fi_inject(stuck->clients[i], "message", 8, 0));
	start = now_ms();
	for (size_t i = 0; i < STUCK_CONNECTIONS; i++) {
		if (send_just_before)
			OK(fi_inject(stuck->clients[i], "message", 8, 0));
		CLOSE(stuck->clients[i]);
	}
	note("closed in %d ms", (int)(now_ms() - start));
	CHECK_LE(now_ms() - start, CLOSE_LIMIT_MS);
}

static void stuck_close(struct stuck *stuck)
{
	for (size_t i = 0; i < STUCK_CONNECTIONS; i++)
		CLOSE(stuck->servers[i]);
	pair_close(&stuck->pair);
}

PARITY(stuck_endpoints_share_one_wait, "", .on = TWO)
{
	struct stuck stuck;

	stuck_open(&stuck);
	stuck_close_clients(&stuck, false);
	stuck_close(&stuck);
}

PARITY(endpoints_that_get_stuck_one_by_one_share_it_too, "", .on = TWO)
{
	struct stuck stuck;

	stuck_open(&stuck);
	stuck_close_clients(&stuck, true);
	stuck_close(&stuck);
}

static void *receive_slowly(void *arg)
{
	const struct pair *pair = arg;

	for (uintptr_t i = 0; i < SLOW_MESSAGES; i++) {
		sleep_ms(SLOW_PAUSE_MS);
		start_recv(&pair->server, pair->server_ep, 8, i);
		expect_completion(pair->server.cq, CTX(i));
	}
	return NULL;
}

/* verbs drops what is pending at a close. */
TEST(injects_reach_a_slow_peer_after_stuck_endpoints_closed, .on = TWO)
{
	struct stuck stuck;
	pthread_t receiver;

	stuck_open(&stuck);
	for (size_t i = 0; i < SLOW_MESSAGES; i++)
		OK(fi_inject(stuck.pair.client_ep, "message", 8, 0));
	OK(pthread_create(&receiver, NULL, receive_slowly, &stuck.pair));
	stuck_close_clients(&stuck, false);
	CLOSE(stuck.pair.client_ep);
	stuck.pair.client_ep = NULL;
	OK(pthread_join(receiver, NULL));
	stuck_close(&stuck);
}
