/* SPDX-License-Identifier: BSD-2-Clause */
#include "storm.h"

#define QUEUE_SIZE 4
#define NAP_MS 2

void storm_open(struct storm *storm, size_t size)
{
	*storm = (struct storm){ .size = size,
		                 .client.eps = calloc(size, sizeof(struct storm_ep)),
		                 .server.eps = calloc(size, sizeof(struct storm_ep)) };
	CHECK(storm->client.eps && storm->server.eps);
	pair_listen(&storm->pair);
}

static void open_endpoint(const struct node *node, struct fi_info *info, struct storm_ep *slot)
{
	info->tx_attr->size = info->rx_attr->size = QUEUE_SIZE;
	slot->ep = ep_open(node, info);
	slot->ep->fid.context = slot;
}

void storm_start(struct storm *storm)
{
	const struct node *node = &storm->pair.client;

	for (size_t i = 0; i < storm->size; i++)
		open_endpoint(node, node->info, &storm->client.eps[i]);
	for (size_t i = 0; i < storm->size; i++)
		OK(fi_connect(storm->client.eps[i].ep, &storm->pair.name.sa, &i, sizeof(i)));
}

static void accept_request(struct storm *storm, const struct event *event)
{
	struct storm_ep *slot;
	size_t number;

	CHECK_EQ(event->len, sizeof(number));
	memcpy(&number, event->data, sizeof(number));
	CHECK(number < storm->size);
	slot = &storm->server.eps[number];
	if (slot->ep)
		FAIL("request %zu came twice", number);
	open_endpoint(&storm->pair.server, event->info, slot);
	fi_freeinfo(event->info);
	OK(fi_accept(slot->ep, NULL, 0));
	storm->accepted++;
}

static void tally_event(struct storm_side *side, const struct event *event)
{
	struct storm_ep *slot = event->fid->context;

	if (slot->shutdowns || slot->errors)
		FAIL("event %u, error %d, after the final one", event->type, event->err);
	if (event->err) {
		if (!side->errors++)
			note("first error: %s", event->text);
		slot->errors++;
		slot->err = event->err;
	} else if (event->type == FI_CONNECTED) {
		side->connected++;
		CHECK_EQ(++slot->connected, 1);
	} else {
		CHECK_EQ(event->type, FI_SHUTDOWN);
		side->shutdowns++;
		slot->shutdowns++;
	}
}

static size_t read_events(struct storm *storm, struct fid_eq *eq, struct storm_side *side)
{
	struct event event;
	size_t count = 0;

	for (; next_event(eq, 0, &event); count++) {
		if (!event.err && event.type == FI_CONNREQ)
			accept_request(storm, &event);
		else
			tally_event(side, &event);
	}
	return count;
}

void storm_run_until(struct storm *storm, const size_t *tally)
{
	uint64_t last_event = now_ms();

	while (*tally < storm->size) {
		if (read_events(storm, storm->pair.client.eq, &storm->client) +
		    read_events(storm, storm->pair.server.eq, &storm->server))
			last_event = now_ms();
		else if (now_ms() - last_event > PATIENCE_MS)
			FAIL("stuck at %zu of %zu; errors: client %zu, server %zu", *tally,
			     storm->size, storm->client.errors, storm->server.errors);
		else
			sleep_ms(NAP_MS);
	}
}

void storm_connect(struct storm *storm)
{
	storm_start(storm);
	storm_run_until(storm, &storm->client.connected);
	storm_run_until(storm, &storm->server.connected);
}

void storm_shut_down(struct storm *storm)
{
	CHECK_EQ(storm->client.shutdowns + storm->server.shutdowns, 0);
	for (size_t i = 0; i < storm->size; i++)
		OK(fi_shutdown((i % 2 ? storm->client : storm->server).eps[i].ep, 0));
	storm_run_until(storm, &storm->client.shutdowns);
	storm_run_until(storm, &storm->server.shutdowns);
	CHECK_EQ(storm->client.errors + storm->server.errors, 0);
}

static void close_side(struct storm_side *side, size_t size, struct fid_eq *eq)
{
	expect_no_event(eq);
	for (size_t i = 0; i < size; i++) {
		if (side->eps[i].ep)
			CLOSE(side->eps[i].ep);
	}
	free(side->eps);
}

void storm_close(struct storm *storm)
{
	close_side(&storm->client, storm->size, storm->pair.client.eq);
	close_side(&storm->server, storm->size, storm->pair.server.eq);
	pair_close(&storm->pair);
}
