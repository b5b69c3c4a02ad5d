/* SPDX-License-Identifier: BSD-2-Clause */
/* One run: random steps with faults, then none until all is quiet, then everyone closes. */
#include "world.h"

#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"

#define RESTART_TIME (200 * UCM_MSEC)
#define SETTLE_ROUNDS 1000

static void run_for(struct world *world, uint64_t time)
{
	uint64_t until = world->sim.clock.now + time;

	while (clock_step(&world->sim.clock, until))
		;
	world->sim.clock.now = until;
}

static void configure(struct world *world, struct node *node, uint32_t mtu)
{
	static const uint32_t eager_sizes[] = { 0, 64, 1000, 4000, 16384, 32768 };
	static const uint32_t limits[] = { 0, 500, 5000, 20000, 1 << 26 };
	struct ucm_rdm_config *config = &node->config;
	struct sim *sim = &world->sim;

	*config = host_config(node->host.number, 0, node->counters);
	config->mtu = mtu < 1024 ? mtu : mtu << choose(sim, 2);
	config->recv_depth = 4U << choose(sim, 7);
	config->eager_size = eager_sizes[choose(sim, ARRAY_SIZE(eager_sizes))];
	config->unexpected_max = limits[choose(sim, ARRAY_SIZE(limits))];
	config->queue_size = 4U << choose(sim, 5);
	config->keepalive = world->keepalive;
	config->max_conns = chance(sim, 80) ? 1 + choose(sim, 5) / 2 : 0;
	config->conn_packet =
	        chance(sim, 50) ? UCM_RDM_DEFAULT_CONN_PACKET : config->mtu + choose(sim, 3000);
	config->promote_after = chance(sim, 70) ? 1 : choose(sim, 8);
	config->max_connecting = choose(sim, 3);
	config->conn_idle = chance(sim, 70) ? 1 : choose(sim, 100);
	node->qp_depth = 1U << choose(sim, 7);
	node->rdma = chance(sim, 90);
	node->signals = chance(sim, 75);
	if (world->bulk) {
		config->eager_size = MIN(config->eager_size, 64);
		config->max_conns = MAX(config->max_conns, 1);
		config->promote_after = 1;
	}
	if (world->weather == HOSTILE) {
		config->max_unused = choose(sim, 3);
		config->max_peers = choose(sim, 8);
	}
}

static void begin(struct world *world)
{
	static const uint32_t losses[] = { 0, 0, 1, 5, 15, 40 };
	struct sim *sim = &world->sim;
	uint32_t mtu = 256U << choose(sim, 3), weather = choose(sim, 10);

	world->weather = weather < 5 ? CALM : weather < 9 ? ROUGH : HOSTILE;
	world->keepalive = world->weather == CALM ? 20000 : 1000U << choose(sim, 3);
	world->shortage = chance(sim, 30) ? 20 : 0;
	world->bulk = chance(sim, 25);
	world->node_count = 2 + (world->bulk ? 0 : choose(sim, NODES_MAX - 1));
	world->net = (struct net){
		.sim = sim,
		.receive = node_receive,
		.leaving = node_forge,
		.mtu = 2048 + 16,
		.random_loss = world->weather == CALM,
	};
	world->net.delay = (uint32_t)choose_time(sim, 11);
	world->net.loss = losses[choose(sim, ARRAY_SIZE(losses) - (world->weather == CALM))];

	if (world->bulk)
		world->net.loss = MIN(world->net.loss, 5);
	world->net.duplication = chance(sim, 50) ? 10 : 0;
	world->cm_net = world->net;
	world->cm_net.receive = conn_receive_cm;
	world->cm_net.leaving = NULL;
	world->cm_net.mtu = UCM_CM_DATAGRAM_MAX;
	world->request_share = 30 * choose(sim, 4);
	for (uint32_t i = 0; i < world->node_count; i++) {
		struct node *node = &world->nodes[i];

		node->world = world;
		node->host = (struct host){ .clock = &sim->clock, .number = i };
		node->net = (struct net_node){ .net = &world->net, .number = i };
		node->cm_net = (struct net_node){ .net = &world->cm_net, .number = i };
		configure(world, node, mtu);
		node_start(node);
	}
}

/* Most runs are too short to get connections otherwise. */
static void warm_up(struct world *world)
{
	for (uint32_t i = 0; i < world->node_count; i++)
		app_send(&world->nodes[i], &world->nodes[(i + 1) % world->node_count]);
	run_for(world, 200 * UCM_MSEC);
}

static void disturb(struct world *world, struct node *node)
{
	struct sim *sim = &world->sim;
	uint32_t what = choose(sim, world->weather == CALM ? 8 : 12);

	if (chance(sim, 25)) {
		adapter_break_any(node);
	} else if (chance(sim, 15)) {
		rma_toggle_region(node);
	} else if (what < 5) {
		heap.fail_in = 1 + choose(sim, 6);
	} else if (what < 6) {
		node_pause(node, sim->clock.now + choose_time(sim, 25));
		say(node, "is stopped until %" PRIu64, node->net.paused_until - START_TIME);
	} else if (what < 7) {
		/* In calm weather there is one partition, and it is short. */
		if (world->weather != CALM || !world->net.outage_until)
			net_cut(&node->net,
			        sim->clock.now +
			                choose_time(sim, world->weather == CALM ? 19 : 23));
	} else if (what < 8) {
		if (!node->closing && chance(sim, 50))
			app_close(node);
	} else if (what < 10) {
		net_cut(&node->net, sim->clock.now + choose_time(sim, 23));
	} else {
		node_stop(node);
	}
}

static void step(struct world *world)
{
	struct sim *sim = &world->sim;
	struct node *node = &world->nodes[choose(sim, world->node_count)];

	if (!node->host.rdm) {
		if (world->weather != CALM && node->died + RESTART_TIME <= sim->clock.now)
			node_start(node);
	} else if (!node_is_stopped(node)) {
		if (chance(sim, 12))
			disturb(world, node);
		else if (!node->closing)
			app_act(node);
	}
	if (chance(sim, 1) && chance(sim, 20))
		run_for(world, world->keepalive * UCM_MSEC);
	else if (chance(sim, 50))
		run_for(world, choose_time(sim, chance(sim, 8) ? 22 : 13));
}

/* Returns whether all became quiet. Forgeries can leave two engines at odds for good. */
static bool settle(struct world *world)
{
	uint64_t pause = UCM_MSEC;

	for (int round = 0; round < (world->weather == HOSTILE ? 12 : SETTLE_ROUNDS); round++) {
		bool busy = false;

		for (uint32_t i = 0; i < world->node_count; i++) {
			struct node *node = &world->nodes[i];

			if (node->host.rdm && node_is_stopped(node))
				busy = true;
			else if (node->host.rdm && !node->closing)
				busy |= app_drain(node);
		}
		if (!busy && !world->sim.clock.tasks.first)
			return true;
		run_for(world, pause);
		pause = MIN(2 * pause, UCM_SECOND);
	}
	return false;
}

static void check_quiet(struct world *world)
{
	for (uint32_t i = 0; i < world->node_count; i++) {
		struct ucm_rdm_status status;

		if (!world->nodes[i].host.rdm)
			continue;
		ucm_rdm_status(world->nodes[i].host.rdm, &status);
		check(!world->nodes[i].closing, "a close ends");
		check(!status.active_peers && !status.in_flight && !status.unexpected_bytes,
		      "a quiet engine holds nothing for its peers");
	}
	model_check_end(world);
	rma_check_quiet(world);
}

static void end(struct world *world)
{
	if (world->weather != HOSTILE) {
		check(settle(world), "all work ends once the faults do");
		check_quiet(world);
	}
	for (uint32_t i = 0; i < world->node_count; i++) {
		struct node *node = &world->nodes[i];

		if (node->host.rdm && !node->closing && !node_is_stopped(node))
			app_close(node);
	}
	check(settle(world) || world->weather == HOSTILE, "all can close at once");
	for (uint32_t i = 0; i < world->node_count; i++) {
		check(!world->nodes[i].host.rdm || world->weather == HOSTILE, "a close ends");
		if (world->nodes[i].host.rdm)
			node_stop(&world->nodes[i]);
	}
	while (clock_step(&world->sim.clock, UCM_NEVER))
		;
	for (uint32_t i = 0; i < world->call_count; i++)
		check(world->calls[i]->completed, "every call completes");
	for (uint32_t i = 0; i < world->receive_count; i++)
		check(world->receives[i].done, "every receive completes");
}

void world_run(uint64_t seed, const uint8_t *script, size_t len, bool verbose, uint64_t *totals)
{
	static struct world world;
	long blocks = heap.blocks;

	memset(&world, 0, offsetof(struct world, messages));
	world.sim = sim_make(seed, script, len, verbose);
	begin(&world);
	if (world.bulk || chance(&world.sim, 30))
		warm_up(&world);
	for (uint32_t steps = 1 + choose(&world.sim, STEPS_MAX); steps; steps--)
		step(&world);
	world.sim.faults = false;
	heap.fail_in = 0;
	end(&world);
	check(heap.blocks == blocks, "nothing leaks");

	for (uint32_t i = 0; totals && i < world.node_count; i++) {
		for (int counter = 0; counter < UCM_RDM_COUNTERS; counter++)
			totals[counter] += world.nodes[i].counters[counter];
	}
}
