/* SPDX-License-Identifier: BSD-2-Clause */
/* The network between the nodes, and their timers. */
#include <inttypes.h>
#include <string.h>

#include "check.h"
#include "cm/wire.h"
#include "heap.h"
#include "world.h"

#define OP_OFFSET 3
#define EXTENSION_OFFSET 92

bool net_joins(const struct node *a, const struct node *b)
{
	return a == b || MAX(a->cut_until, b->cut_until) <= a->world->clock.now;
}

void net_rearm(struct node *node)
{
	uint64_t next = node->host ? ucm_cm_next_timer(node->host->cm) : UCM_NEVER;

	clock_at(&node->world->clock, &node->timer, MAX(next, node->paused_until));
}

void net_expire(struct task *task)
{
	struct node *node = ucm_container_of(task, struct node, timer);
	uint64_t now = node->world->clock.now;

	ucm_cm_expire(node->host->cm, now);
	check(ucm_cm_next_timer(node->host->cm) > now, "expire leaves no timer due");
	net_rearm(node);
}

static void show(const struct packet *packet, const char *what)
{
	const struct node *node = packet->node;
	struct ucm_msg msg;

	if (!node->world->verbose || ucm_wire_decode(packet->bytes, packet->len, &msg))
		return;
	printf("%11" PRIu64 " %u>%u %-8s op %u rtns %u reason %u, QP %u>%u, id %08x>%08x\n",
	       node->world->clock.now - START_TIME, packet->from, node->number, what, msg.op,
	       msg.rtns, msg.reason, msg.src.data_qpn, msg.dst.data_qpn, msg.src.id, msg.dst.id);
}

static void strip_extension(struct packet *packet)
{
	memset(packet->bytes + EXTENSION_OFFSET, 0, UCM_WIRE_HEADER - EXTENSION_OFFSET);
}

static void arrive(struct task *task)
{
	struct packet *packet = ucm_container_of(task, struct packet, task);
	struct node *node = packet->node;

	if (node->host && node->paused_until > node->world->clock.now) {
		clock_at(&node->world->clock, task, node->paused_until);
		return;
	}
	if (node->host) {
		if (node->udapl)
			strip_extension(packet);
		show(packet, "received");
		packet_receive(packet, node->host);
		net_rearm(node);
	}
	test_free(packet);
}

/* Starting from a real message gets a forgery past the ids, which a fuzzer could not guess. */
static void forge(struct world *world, struct packet *packet)
{
	if (chance(world, 50))
		packet->bytes[OP_OFFSET] = (uint8_t)choose(world, UCM_OP_END + 1);
	for (uint32_t i = choose(world, 4); i; i--)
		packet->bytes[choose(world, UCM_CM_DATAGRAM_MAX)] = (uint8_t)choose(world, 256);
	if (chance(world, 20))
		packet->len = choose(world, UCM_CM_DATAGRAM_MAX + 1);
	if (chance(world, 10))
		strip_extension(packet);
	if (chance(world, 5))
		packet->node = &world->nodes[choose(world, world->node_count)];
}

static void post(const struct node *from, struct node *to, const void *bytes, size_t len)
{
	struct world *world = from->world;
	struct packet *packet = packet_new(to, from->number, bytes, len);
	uint64_t delay = 1 + choose(world, world->delay);

	if (from->udapl)
		strip_extension(packet);
	if (world->faults && chance(world, 3))
		delay = 1 + choose(world, WORLD_DELAY_MAX);
	if (world->faults && world->weather == HOSTILE && chance(world, 25)) {
		forge(world, packet);
		delay = choose_time(world, 24);
	}
	show(packet, "sent");
	packet->task.run = arrive;
	clock_at(&world->clock, &packet->task, world->clock.now + delay);
}

/* A script could lose every copy of a message, which would not be calm. */
static bool loses(struct world *world)
{
	if (!world->faults)
		return false;
	if (world->weather == CALM)
		return ucm_random_below(&world->random, 100) >= 100 - world->loss;
	return chance(world, world->loss);
}

void net_send(struct host *host, const struct ucm_cm_route *to, const void *bytes, size_t len)
{
	struct node *from = host->user;
	struct world *world = from->world;
	struct node *node;

	check(host_number(to) < world->node_count, "datagrams go only to real sources");
	node = &world->nodes[host_number(to)];
	check(((const uint8_t *)bytes)[OP_OFFSET] < UCM_OP_MRA || node->was_extended ||
	              world->weather == HOSTILE,
	      "uDAPL is never sent an op that it does not know");
	if (!net_joins(from, node) || loses(world))
		return;
	post(from, node, bytes, len);
	while (world->faults && chance(world, world->duplication))
		post(from, node, bytes, len);
}
