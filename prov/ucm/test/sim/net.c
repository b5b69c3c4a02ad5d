/* SPDX-License-Identifier: BSD-2-Clause */
#include "net.h"

#include <string.h>

#include "base/macros.h"
#include "check.h"
#include "heap.h"

struct packet *packet_new(void *to, uint32_t from, const void *bytes, size_t len, size_t room)
{
	struct packet *packet = test_alloc(sizeof(*packet) + room);

	check(len <= room, "a datagram fits the MTU");
	packet->to = to;
	packet->from = from;
	packet->len = (uint32_t)len;
	memcpy(packet->bytes, bytes, len);
	return packet;
}

void net_cut(struct net_node *node, uint64_t until)
{
	struct net *net = node->net;

	node->cut_until = until;
	if (net->outage_until < net->sim->clock.now)
		net->outage_since = net->sim->clock.now;
	net->outage_until = MAX(net->outage_until, until);
	net->longest_outage = MAX(net->longest_outage, until - net->outage_since);
}

bool net_joins(const struct net_node *a, const struct net_node *b)
{
	return a == b || MAX(a->cut_until, b->cut_until) <= a->net->sim->clock.now;
}

static void arrive(struct task *task)
{
	struct packet *packet = ucm_container_of(task, struct packet, task);
	const struct net_node *node = packet->to;
	struct clock *clock = &node->net->sim->clock;

	if (node->paused_until > clock->now) {
		clock_at(clock, task, node->paused_until);
		return;
	}
	node->net->receive(packet);
	test_free(packet);
}

static void post(const struct net_node *from, struct net_node *to, const void *bytes, size_t len)
{
	const struct net *net = from->net;
	struct sim *sim = net->sim;
	struct packet *packet = packet_new(to, from->number, bytes, len, net->mtu);
	uint64_t delay = 1 + choose(sim, net->delay);

	if (sim->faults && chance(sim, 3))
		delay = 1 + choose(sim, NET_DELAY_MAX);
	if (net->leaving)
		net->leaving(packet, &delay);
	packet->task.run = arrive;
	clock_at(&sim->clock, &packet->task, sim->clock.now + delay);
}

static bool loses(const struct net *net)
{
	if (!net->sim->faults)
		return false;
	if (net->random_loss)
		return ucm_random_below(&net->sim->random, 100) >= 100 - net->loss;
	return chance(net->sim, net->loss);
}

void net_send(const struct net_node *from, struct net_node *to, const void *bytes, size_t len)
{
	const struct net *net = from->net;

	if (!net_joins(from, to) || loses(net))
		return;
	do
		post(from, to, bytes, len);
	while (net->sim->faults && chance(net->sim, net->duplication));
}
