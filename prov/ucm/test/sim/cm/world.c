/* SPDX-License-Identifier: BSD-2-Clause */
/* One run: a time of faults, a time to settle, then everything is closed and must drain. */
#include "world.h"

#include <inttypes.h>

#include "../check.h"
#include "../heap.h"

#define STEPS_MAX 100
/* Two slow answers, a deadline, and several keepalive rounds. */
#define SETTLE_TIME (240 * UCM_SECOND)
#define DRAIN_TIME (300 * UCM_SECOND)
#define TASKS_MAX 2000000

static bool action_fails(struct host *host)
{
	const struct node *node = host->user;

	return stormy(node->world) && chance(&node->world->sim, 2);
}

static struct ucm_cm_config choose_config(struct world *world, uint32_t number)
{
	struct ucm_cm_config config = host_config(number, ucm_random_next(&world->sim.random));

	config.lid_routed = world->lid_routed;
	config.keepalive = world->keepalive;
	config.probe_time = world->probe_time;
	config.mtu = (uint8_t)(1 + choose(&world->sim, 5));
	config.depth.responder = chance(&world->sim, 20) ? (uint8_t)choose(&world->sim, 16) : 16;
	config.depth.initiator = (uint8_t)choose(&world->sim, 17);
	config.recv_depth = 16U << choose(&world->sim, 7);
	if (chance(&world->sim, 20))
		config.rep_time = config.rtu_time = config.drep_time = 1 + choose(&world->sim, 200);
	if (world->weather == CALM)
		return config;
	if (chance(&world->sim, 20))
		config.retry = choose(&world->sim, 8);
	if (chance(&world->sim, 20))
		config.wait_time = choose(&world->sim, 2000);
	if (chance(&world->sim, 15))
		config.max_records = 1 + choose(&world->sim, 30);
	if (chance(&world->sim, 15))
		config.max_lingering = 1 + choose(&world->sim, 4);
	return config;
}

static void start(struct node *node)
{
	static const struct host_hooks hooks = { node_send, app_event, action_fails,
		                                 app_data_since };
	struct world *world = node->world;
	struct ucm_cm_config config = choose_config(world, node->net.number);

	if (world->host_count == WORLD_HOSTS)
		return;
	node->host = host_start(&config, &hooks, &world->sim.clock.now);
	if (!node->host)
		return;
	world->hosts[world->host_count++] = node->host;
	node->host->user = node;
	node->host->slow_stops = true;
	if (!node->crashed_at || chance(&world->sim, 10))
		node->udapl = chance(&world->sim, 15);
	node->was_udapl |= node->udapl;
	node->was_extended |= !node->udapl;
	node->exited = false;
	for (uint32_t slot = 0; slot < WORLD_LISTENERS; slot++) {
		node->listeners[slot].cm = NULL;
		if (!slot || chance(&world->sim, 40))
			app_listen(node, slot);
	}
}

static void crash(struct node *node)
{
	host_stop(node->host);
	node->host = NULL;
	node->crashed_at = node->world->sim.clock.now;
}

static void make_trouble(struct node *node)
{
	struct world *world = node->world;
	uint32_t what = choose(&world->sim, 8);
	uint64_t now = world->sim.clock.now;
	uint64_t until = now + (choose_time(&world->sim, 10) << 16);

	if (world->sim.verbose)
		printf("%11" PRIu64 " %u   trouble %u\n", now - START_TIME, node->net.number, what);
	if (!node->host) {
		start(node);
	} else if (what < 2) {
		crash(node);
		if (chance(&world->sim, 70))
			start(node);
	} else if (what < 4) {
		net_cut(&node->net, until);
	} else if (what < 5) {
		node->net.paused_until = MAX(node->net.paused_until, until);
	} else if (what < 6 && node->net.paused_until <= now) {
		node->exited = true;
		host_exit(node->host);
	} else {
		heap.fail_in = 1 + choose(&world->sim, 6);
	}
	node_rearm(node);
}

static void run_for(struct world *world, uint64_t time)
{
	uint64_t until = world->sim.clock.now + time;

	for (long tasks = 0; clock_step(&world->sim.clock, until); tasks++)
		check(tasks < TASKS_MAX, "no exchange goes on without end");
	world->sim.clock.now = until;
}

static void begin(struct world *world)
{
	world->weather = choose(&world->sim, world->sim.script ? 3 : 2);
	world->lid_routed = chance(&world->sim, 50);
	world->keepalive = chance(&world->sim, 15) ? 0 : 4000 + choose(&world->sim, 26000);
	if (chance(&world->sim, 85))
		world->probe_time = world->keepalive * (58 + choose(&world->sim, 26)) / 100;
	world->net = (struct net){
		.sim = &world->sim,
		.receive = node_receive,
		.leaving = node_leaving,
		.mtu = UCM_CM_DATAGRAM_MAX,
		.random_loss = world->weather == CALM,
	};
	world->net.loss = choose(&world->sim, world->weather == CALM ? 11 : 50);
	world->net.duplication = choose(&world->sim, 30);
	world->net.delay = 1U << choose(&world->sim, 16);
	world->busy = chance(&world->sim, 50);
	world->node_count = 1 + choose(&world->sim, WORLD_NODES);
	for (uint32_t i = 0; i < world->node_count; i++) {
		world->nodes[i] = (struct node){
			.net = { .net = &world->net, .number = i },
			.timer.run = node_expire,
			.world = world,
		};
		start(&world->nodes[i]);
	}
}

static void live(struct world *world)
{
	for (uint32_t steps = choose(&world->sim, STEPS_MAX); steps; steps--) {
		struct node *node = &world->nodes[choose(&world->sim, world->node_count)];

		if (stormy(world) && chance(&world->sim, 10))
			make_trouble(node);
		else
			app_act(node);
		run_for(world, choose_time(&world->sim, chance(&world->sim, 8) ? 25 : 16));
	}
	run_for(world, choose_time(&world->sim, 25));
	world->sim.faults = false;
	heap.fail_in = 0;
	run_for(world, SETTLE_TIME);
	if (world->weather != HOSTILE)
		verify_settled(world);
}

static void drain(struct world *world, uint64_t *totals)
{
	for (uint32_t i = 0; i < world->node_count; i++) {
		if (world->nodes[i].host)
			host_exit(world->nodes[i].host);
		node_rearm(&world->nodes[i]);
	}
	run_for(world, DRAIN_TIME);
	check(!world->sim.clock.tasks.first, "all work ends once faults stop");
	for (uint32_t i = 0; i < world->host_count; i++) {
		if (world->hosts[i]->cm)
			verify_empty(world->hosts[i]);
		for (int counter = 0; totals && counter < UCM_CM_COUNTERS; counter++)
			totals[counter] += world->hosts[i]->counters[counter];
		host_free(world->hosts[i]);
	}
}

void world_run(uint64_t seed, const uint8_t *script, size_t script_len, bool verbose,
               uint64_t *totals)
{
	struct world *world = test_alloc(sizeof(*world));
	long blocks = heap.blocks;

	world->sim = sim_make(seed, script, script_len, verbose);
	begin(world);
	live(world);
	drain(world, totals);
	check(heap.blocks == blocks, "no memory leaks");
	test_free(world);
}
