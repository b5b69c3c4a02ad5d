/* SPDX-License-Identifier: BSD-2-Clause */
/* One run: a time of faults, a time to settle, then everything is closed and must drain. */
#include "world.h"

#include <inttypes.h>

#include "check.h"
#include "heap.h"

#define STEPS_MAX 100
/* Two slow answers, a deadline, and several rounds of liveness. */
#define SETTLE_TIME (240 * UCM_SECOND)
#define DRAIN_TIME (300 * UCM_SECOND)
#define TASKS_MAX 2000000

static bool action_fails(struct host *host)
{
	const struct node *node = host->user;

	return stormy(node->world) && chance(node->world, 2);
}

static struct ucm_cm_config choose_config(struct world *world, uint32_t number)
{
	struct ucm_cm_config config = host_config(number, ucm_random_next(&world->random));

	config.lid_routed = world->lid_routed;
	config.keepalive = world->keepalive;
	config.probe_time = world->probe_time;
	config.mtu = (uint8_t)(1 + choose(world, 5));
	config.depth.responder = chance(world, 20) ? (uint8_t)choose(world, 16) : 16;
	config.depth.initiator = (uint8_t)choose(world, 17);
	config.recv_depth = 16U << choose(world, 7);
	if (chance(world, 20))
		config.rep_time = config.rtu_time = config.drep_time = 1 + choose(world, 200);
	if (world->weather == CALM)
		return config;
	if (chance(world, 20))
		config.retry = choose(world, 8);
	if (chance(world, 20))
		config.wait_time = choose(world, 2000);
	if (chance(world, 15))
		config.max_records = 1 + choose(world, 30);
	if (chance(world, 15))
		config.max_lingering = 1 + choose(world, 4);
	return config;
}

static void start(struct node *node)
{
	static const struct host_hooks hooks = { net_send, app_event, action_fails };
	struct world *world = node->world;
	struct ucm_cm_config config = choose_config(world, node->number);

	if (world->host_count == WORLD_HOSTS)
		return;
	node->host = host_start(&config, &hooks, &world->clock.now);
	if (!node->host)
		return;
	world->hosts[world->host_count++] = node->host;
	node->host->user = node;
	if (!node->crashed_at || chance(world, 10))
		node->udapl = chance(world, 15);
	node->was_udapl |= node->udapl;
	node->was_extended |= !node->udapl;
	node->exited = false;
	for (uint32_t slot = 0; slot < WORLD_LISTENERS; slot++) {
		node->listeners[slot] = NULL;
		if (!slot || chance(world, 40))
			app_listen(node, slot);
	}
}

static void crash(struct node *node)
{
	host_stop(node->host);
	node->host = NULL;
	node->crashed_at = node->world->clock.now;
}

static void cut(struct node *node, uint64_t until)
{
	struct world *world = node->world;

	node->cut_until = until;
	if (world->outage_until < world->clock.now)
		world->outage_since = world->clock.now;
	world->outage_until = MAX(world->outage_until, until);
	world->longest_outage = MAX(world->longest_outage, until - world->outage_since);
}

static void make_trouble(struct node *node)
{
	struct world *world = node->world;
	uint32_t what = choose(world, 8);
	uint64_t now = world->clock.now;
	uint64_t until = now + (choose_time(world, 10) << 16);

	if (world->verbose)
		printf("%11" PRIu64 " %u   trouble %u\n", now - START_TIME, node->number, what);
	if (!node->host) {
		start(node);
	} else if (what < 2) {
		crash(node);
		if (chance(world, 70))
			start(node);
	} else if (what < 4) {
		cut(node, until);
	} else if (what < 5) {
		node->paused_until = MAX(node->paused_until, until);
	} else if (what < 6 && node->paused_until <= now) {
		node->exited = true;
		host_exit(node->host);
	} else {
		heap.fail_in = 1 + choose(world, 6);
	}
	net_rearm(node);
}

static void run_for(struct world *world, uint64_t time)
{
	uint64_t until = world->clock.now + time;

	for (long tasks = 0; clock_step(&world->clock, until); tasks++)
		check(tasks < TASKS_MAX, "no exchange goes on without end");
	world->clock.now = until;
}

static void begin(struct world *world)
{
	world->clock.now = START_TIME;
	world->faults = true;
	world->weather = choose(world, world->script ? 3 : 2);
	world->lid_routed = chance(world, 50);
	world->keepalive = chance(world, 15) ? 0 : 4000 + choose(world, 26000);
	if (chance(world, 85))
		world->probe_time = world->keepalive * (58 + choose(world, 26)) / 100;
	world->loss = choose(world, world->weather == CALM ? 11 : 50);
	world->duplication = choose(world, 30);
	world->delay = 1U << choose(world, 16);
	world->node_count = 1 + choose(world, WORLD_NODES);
	for (uint32_t i = 0; i < world->node_count; i++) {
		world->nodes[i] =
		        (struct node){ .timer.run = net_expire, .world = world, .number = i };
		start(&world->nodes[i]);
	}
}

static void live(struct world *world)
{
	for (uint32_t steps = choose(world, STEPS_MAX); steps; steps--) {
		struct node *node = &world->nodes[choose(world, world->node_count)];

		if (stormy(world) && chance(world, 10))
			make_trouble(node);
		else
			app_act(node);
		run_for(world, choose_time(world, chance(world, 8) ? 25 : 16));
	}
	run_for(world, choose_time(world, 25));
	world->faults = false;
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
		net_rearm(&world->nodes[i]);
	}
	run_for(world, DRAIN_TIME);
	check(!world->clock.tasks.first, "all work ends once faults stop");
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

	world->random.key[0] = ucm_stir(seed);
	world->script = script;
	world->script_len = script_len;
	world->verbose = verbose;
	begin(world);
	live(world);
	drain(world, totals);
	check(heap.blocks == blocks, "no memory leaks");
	test_free(world);
}
