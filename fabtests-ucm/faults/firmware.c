/* SPDX-License-Identifier: BSD-2-Clause */
/* An adapter whose commands take time or stall, and that runs out of QPs. */
#include <pthread.h>

#include "storm.h"

#define COMMAND_USEC 20000
/* Too slow for an application's thread even on a crowded host. */
#define SLOW_USEC 120000
#define STORM_SIZE 32
#define OVERLAP 4
#define BYSTANDERS 3
#define ROOM 8

/* Connects from the server's own adapter, so that the server has a second peer. */
static void connect_bystanders(const struct pair *pair)
{
	struct pair other = { .server = pair->server, .name = pair->name };

	node_open(&other.client, server_adapter);
	for (size_t i = 0; i < BYSTANDERS; i++)
		pair_cycle(&other);
	node_close(&other.client);
}

static void stall_towards_client(enum shim_call call)
{
	uint8_t gid[16];

	adapter_gid(client_adapter, gid);
	shim_slow_stall(call, gid);
}

/* The test has one thread, so a call that stalled in it would end the test at its deadline. */
static void stall_server_towards_client(enum shim_call call)
{
	struct pair pair;

	shim_slow_install();
	stall_towards_client(call);
	pair_listen(&pair);
	pair.client_ep = connect_to(&pair.client, &pair.name);
	pair.server_ep = accept_next(&pair.server);
	EVENTUALLY(shim_slow_stalled());

	connect_bystanders(&pair);
	sleep_ms(2000);
	connect_bystanders(&pair);
	CHECK(shim_slow_stalled());
	check_no_event(pair.client.eq);

	shim_slow_release();
	pair_await(&pair);
	pair_exchange(&pair);
	pair_close(&pair);
}

TEST(stalled_create_ah_delays_no_other_peer, .on = TWO, .concurrent = true)
{
	stall_server_towards_client(SHIM_create_ah);
}

TEST(stalled_modify_qp_delays_no_other_peer, .on = TWO, .concurrent = true)
{
	stall_server_towards_client(SHIM_modify_qp);
}

TEST(a_path_with_no_neighbour_gets_its_first_handle_at_once, .on = ONE, .concurrent = true)
{
	struct pair pair;

	pair_listen(&pair);
	pair.client_ep = connect_to(&pair.client, &pair.name);
	CHECK_GE(counter(&pair.client, "jobs_inline"), 1);
	CHECK_EQ(counter(&pair.client, "ah_created"), 1);
	pair.server_ep = accept_next(&pair.server);
	pair_await(&pair);
	pair_close(&pair);
}

static void *accept_one(void *arg)
{
	struct pair *pair = arg;

	pair->server_ep = accept_next(&pair->server);
	return NULL;
}

/* Calls for a peer that has been quick run in the caller's thread, so only that thread waits. */
TEST(peer_that_was_quick_stalls_no_other_thread, .on = TWO, .concurrent = true)
{
	struct pair pair, earlier;
	pthread_t acceptor;

	shim_slow_install();
	pair_open(&pair);
	earlier = pair;
	stall_towards_client(SHIM_modify_qp);
	pair.client_ep = connect_to(&pair.client, &pair.name);
	OK(pthread_create(&acceptor, NULL, accept_one, &pair));
	EVENTUALLY(shim_slow_stalled());

	connect_bystanders(&earlier);
	pair_exchange(&earlier);
	shim_slow_release();
	OK(pthread_join(acceptor, NULL));
	pair_await(&pair);
	pair_disconnect(&earlier);
	pair_close(&pair);
}

static void *close_endpoint(void *ep)
{
	CLOSE((struct fid_ep *)ep);
	return NULL;
}

/* The close waits for the call, which is using the QP; the peer need not. */
TEST(endpoint_closes_while_its_modify_qp_is_stalled, .on = TWO, .concurrent = true)
{
	pthread_t closer;
	struct pair pair;

	shim_slow_install();
	stall_towards_client(SHIM_modify_qp);
	pair_listen(&pair);
	pair.client_ep = connect_to(&pair.client, &pair.name);
	pair.server_ep = accept_next(&pair.server);
	EVENTUALLY(shim_slow_stalled());

	OK(pthread_create(&closer, NULL, close_endpoint, pair.server_ep));
	pair.server_ep = NULL;
	expect_error(pair.client.eq, FI_ECONNABORTED, &pair.client_ep->fid);
	shim_slow_release();
	OK(pthread_join(closer, NULL));
	pair_disconnect(&pair);
	pair_cycle(&pair);
	pair_close(&pair);
}

/* On one adapter, so that the overlap is within one port's work. */
TEST(slow_calls_overlap_in_a_storm, .on = ONE, .concurrent = true)
{
	struct storm storm;

	shim_slow_install();
	storm_open(&storm, STORM_SIZE);
	shim_slow_delay(SLOW_USEC);
	/* From here on the peer is known to be slow. */
	pair_connect(&storm.pair);
	shim_slow_delay(COMMAND_USEC);

	stall_towards_client(SHIM_modify_qp);
	storm_start(&storm);
	storm_run_until(&storm, &storm.accepted);
	EVENTUALLY(shim_slow_stalled() >= OVERLAP);
	shim_slow_release();
	storm_run_until(&storm, &storm.client.connected);
	storm_run_until(&storm, &storm.server.connected);
	storm_shut_down(&storm);
	storm_close(&storm);
}

/* Opens as many endpoints as the device has room for, and closes them again. */
static void fill_device(const struct node *node, size_t queue_size)
{
	struct fi_info *info = fi_dupinfo(node->info);
	struct fid_ep *eps[ROOM + 1];

	CHECK(info);
	info->tx_attr->size = info->rx_attr->size = queue_size;
	for (size_t i = 0; i < ROOM; i++)
		OK(try_ep_open(node, info, &eps[i]));
	CHECK_EQ(try_ep_open(node, info, &eps[ROOM]), -FI_ENOMEM);
	for (size_t i = 0; i < ROOM; i++)
		CLOSE(eps[i]);
	fi_freeinfo(info);
}

static void fill_pool(struct pair *pair)
{
	const uint64_t before = counter(&pair->client, "qp_recycled");

	pair_cycle(pair);
	pair_cycle(pair);
	EVENTUALLY(counter(&pair->client, "qp_recycled") >= before + 4);
}

TEST(pool_gives_way_when_the_device_runs_out_of_qps, .on = ONE, .concurrent = true)
{
	struct pair pair;

	shim_slow_install();
	pair_listen(&pair);
	shim_slow_limit_qps(ROOM);
	fill_pool(&pair);
	/* The ready QPs have the wrong size for these. */
	fill_device(&pair.client, 512);
	fill_pool(&pair);
	fill_device(&pair.server, 16);

	/* QPs in timewait are all that the device has left. */
	for (size_t i = 0; i < ROOM; i++)
		pair_cycle(&pair);
	pair_close(&pair);
}
