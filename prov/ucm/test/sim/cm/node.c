/* SPDX-License-Identifier: BSD-2-Clause */
/* Joins each engine to the network and the clock. */
#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "cm/wire.h"
#include "world.h"

#define OP_OFFSET 3
#define EXTENSION_OFFSET 92

static struct node *receiver(const struct packet *packet)
{
	return ucm_container_of(packet->to, struct node, net);
}

void node_rearm(struct node *node)
{
	uint64_t next = node->host ? ucm_cm_next_timer(node->host->cm) : UCM_NEVER;

	clock_at(&node->world->sim.clock, &node->timer, MAX(next, node->net.paused_until));
}

void node_expire(struct task *task)
{
	struct node *node = ucm_container_of(task, struct node, timer);
	uint64_t now = node->world->sim.clock.now;

	ucm_cm_expire(node->host->cm, now);
	check(ucm_cm_next_timer(node->host->cm) > now, "expire leaves no timer due");
	node_rearm(node);
}

static void show(const struct packet *packet, const char *what)
{
	const struct node *node = receiver(packet);
	struct ucm_msg msg;

	if (!node->world->sim.verbose || ucm_wire_decode(packet->bytes, packet->len, &msg))
		return;
	printf("%11" PRIu64 " %u>%u %-8s op %u rtns %u reason %u, QP %u>%u, id %08x>%08x\n",
	       node->world->sim.clock.now - START_TIME, packet->from, node->net.number, what,
	       msg.op, msg.rtns, msg.reason, msg.src.data_qpn, msg.dst.data_qpn, msg.src.id,
	       msg.dst.id);
}

static void strip_extension(struct packet *packet)
{
	memset(packet->bytes + EXTENSION_OFFSET, 0, UCM_WIRE_HEADER - EXTENSION_OFFSET);
}

void node_receive(struct packet *packet)
{
	struct node *node = receiver(packet);

	if (!node->host)
		return;
	if (node->udapl)
		strip_extension(packet);
	show(packet, "received");
	if (chance(&node->world->sim, 10))
		verify_lookalike(node, packet);
	verify_receive(node, packet);
	node_rearm(node);
}

/* Starting from a real message gets a forgery past the ids, which a fuzzer could not guess. */
static void forge(struct world *world, struct packet *packet)
{
	if (chance(&world->sim, 50))
		packet->bytes[OP_OFFSET] = (uint8_t)choose(&world->sim, UCM_OP_END + 1);
	for (uint32_t i = choose(&world->sim, 4); i; i--)
		packet->bytes[choose(&world->sim, UCM_CM_DATAGRAM_MAX)] =
		        (uint8_t)choose(&world->sim, 256);
	if (chance(&world->sim, 20))
		packet->len = choose(&world->sim, UCM_CM_DATAGRAM_MAX + 1);
	if (chance(&world->sim, 10))
		strip_extension(packet);
	if (chance(&world->sim, 5))
		packet->to = &world->nodes[choose(&world->sim, world->node_count)].net;
}

void node_leaving(struct packet *packet, uint64_t *delay)
{
	struct world *world = receiver(packet)->world;

	if (world->nodes[packet->from].udapl)
		strip_extension(packet);
	if (world->sim.faults && world->weather == HOSTILE && chance(&world->sim, 25)) {
		forge(world, packet);
		*delay = choose_time(&world->sim, 24);
	}
	show(packet, "sent");
}

void node_send(struct host *host, const struct ucm_cm_route *to, const void *bytes, size_t len)
{
	struct node *from = host->user;
	struct world *world = from->world;
	struct node *node;

	check(host_number(to) < world->node_count, "datagrams go only to real sources");
	node = &world->nodes[host_number(to)];
	check(((const uint8_t *)bytes)[OP_OFFSET] < UCM_OP_MRA || node->was_extended ||
	              world->weather == HOSTILE,
	      "uDAPL is never sent an op that it does not know");
	if (from->muted)
		return;
	verify_sent(from, bytes, len);
	net_send(&from->net, &node->net, bytes, len);
}
