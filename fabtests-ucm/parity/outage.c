/* SPDX-License-Identifier: BSD-2-Clause */
/* A live peer keeps its connection, through an outage or its own slowness. */
#include "parity.h"

#define OUTAGE_MS 9000
#define LATE_RECEIVE_MS 30000

enum load {
	IDLE,
	LONE_SEND,
	LATE_SEND, /* posted in the middle of the outage */
	LOADS
};

static void send_on(const struct pair *pair)
{
	start_recv(&pair->server, pair->server_ep, MESSAGE_SIZE, 1);
	start_send(&pair->client, pair->client_ep, MESSAGE_SIZE, 2);
}

PARITY(an_outage_of_9_s_loses_nothing, "", .on = TWO, .destructive = true, .restore = heal)
{
	struct pair pairs[LOADS];

	for (size_t i = 0; i < LOADS; i++) {
		pair_listen(&pairs[i]);
		parity_connect(&pairs[i]);
	}
	impair("loss 100%");
	send_on(&pairs[LONE_SEND]);
	sleep_ms(OUTAGE_MS / 2);
	send_on(&pairs[LATE_SEND]);
	sleep_ms(OUTAGE_MS / 2);
	heal();
	for (size_t i = LONE_SEND; i < LOADS; i++) {
		expect_completion(pairs[i].server.cq, CTX(1));
		expect_completion(pairs[i].client.cq, CTX(2));
	}
	for (size_t i = 0; i < LOADS; i++) {
		pair_exchange(&pairs[i]);
		expect_no_event(pairs[i].client.eq);
		expect_no_event(pairs[i].server.eq);
	}
	for (size_t i = 0; i < LOADS; i++)
		pair_close(&pairs[i]);
}

/* The sender makes no call meanwhile, so the provider must keep the send alive by itself. */
PARITY(a_send_waits_30_s_for_its_receive, "", .on = TWO, .concurrent = true)
{
	struct pair pair;

	pair_listen(&pair);
	parity_connect(&pair);
	start_send(&pair.client, pair.client_ep, 8, 1);
	sleep_ms(LATE_RECEIVE_MS);
	start_recv(&pair.server, pair.server_ep, 8, 2);
	expect_completion(pair.server.cq, CTX(2));
	expect_completion(pair.client.cq, CTX(1));
	pair_exchange(&pair);
	pair_close(&pair);
}
