/* SPDX-License-Identifier: BSD-2-Clause */
#include "crowd.h"

static void tick_off(const struct fid *fid, struct fid_ep *const *eps, bool *seen, size_t count)
{
	size_t i = 0;

	while (i < count && (!eps[i] || fid != &eps[i]->fid))
		i++;
	CHECK(i < count && !seen[i]);
	seen[i] = true;
}

void expect_event_on_each(struct fid_eq *eq, uint32_t type, struct fid_ep *const *eps, size_t count)
{
	bool *seen = calloc(count, sizeof(*seen));

	CHECK(seen);
	for (size_t i = 0; i < count; i++)
		tick_off(expect_event(eq, type, NULL).fid, eps, seen, count);
	free(seen);
}

static void accept_request(struct crowd *crowd, const struct event *request, size_t queue_size)
{
	size_t i;

	CHECK_EQ(request->len, sizeof(i));
	memcpy(&i, request->data, sizeof(i));
	CHECK(i < crowd->count && !crowd->servers[i]);
	request->info->tx_attr->size = request->info->rx_attr->size = queue_size;
	crowd->servers[i] = ep_open(&crowd->pair->server, request->info);
	fi_freeinfo(request->info);
	OK(fi_accept(crowd->servers[i], NULL, 0));
}

static void accept_all(struct crowd *crowd, size_t queue_size)
{
	bool *seen = calloc(crowd->count, sizeof(*seen));
	struct event event;

	CHECK(seen);
	for (size_t connected = 0; connected < crowd->count;) {
		CHECK(next_event(crowd->pair->server.eq, PATIENCE_MS, &event));
		if (event.err)
			FAIL("%s", event.text);
		if (event.type == FI_CONNREQ) {
			accept_request(crowd, &event, queue_size);
			continue;
		}
		CHECK_EQ(event.type, FI_CONNECTED);
		tick_off(event.fid, crowd->servers, seen, crowd->count);
		connected++;
	}
	free(seen);
}

void crowd_connect(struct crowd *crowd, struct pair *pair, size_t count, size_t queue_size)
{
	struct fi_info *info = fi_dupinfo(pair->client.info);

	*crowd = (struct crowd){ .pair = pair,
		                 .count = count,
		                 .clients = calloc(count, sizeof(struct fid_ep *)),
		                 .servers = calloc(count, sizeof(struct fid_ep *)) };
	CHECK(info && crowd->clients && crowd->servers);
	info->tx_attr->size = info->rx_attr->size = queue_size;
	for (size_t i = 0; i < count; i++)
		crowd->clients[i] = ep_open(&pair->client, info);
	fi_freeinfo(info);

	for (size_t i = 0; i < count; i++)
		OK(fi_connect(crowd->clients[i], &pair->name.sa, &i, sizeof(i)));
	accept_all(crowd, queue_size);
	expect_event_on_each(pair->client.eq, FI_CONNECTED, crowd->clients, count);
}

void crowd_close(struct crowd *crowd)
{
	for (size_t i = 0; i < crowd->count; i++) {
		CLOSE(crowd->clients[i]);
		CLOSE(crowd->servers[i]);
	}
	free((void *)crowd->clients);
	free((void *)crowd->servers);
}
