/* SPDX-License-Identifier: BSD-2-Clause */
/* The host of a simulated endpoint: its datagrams, routes and probes. */
#include <inttypes.h>

#include "../check.h"
#include "../heap.h"
#include "rdm/engine.h"
#include "world.h"

#define STORM 100000 /* packets from one node */

/* Follows each datagram, for the checks. */
struct trailer {
	uint64_t message; /* index + 1 of the message that it starts, or 0 */
	uint64_t sent;
};

bool node_is_stopped(const struct node *node)
{
	return node->net.paused_until > node->world->sim.clock.now;
}

void node_pause(struct node *node, uint64_t until)
{
	node->net.paused_until = node->cm_net.paused_until = until;
}

static void after(struct node *node, struct task *task, uint64_t delay)
{
	clock_at(node->host.clock, task, node->host.clock->now + delay);
}

/* Returns whether the task must wait for the process to be continued. */
static bool put_off(struct node *node, struct task *task)
{
	if (node_is_stopped(node))
		clock_at(node->host.clock, task, node->net.paused_until);
	return node_is_stopped(node);
}

void node_leave_if_closed(struct node *node)
{
	if (ucm_rdm_closed(node->host.rdm))
		node_stop(node);
}

static void *buffer(void *host)
{
	struct node *node = host;

	check(!node->has_buffer, "a buffer is sent before another is asked for");
	if (node->world->sim.faults && chance(&node->world->sim, node->world->shortage)) {
		after(node, &node->flush, 5);
		return NULL;
	}
	node->has_buffer = true;
	return host_actions.buffer(host);
}

/* Messages to a peer take their numbers in the order of the calls. */
static struct message *message_in(struct node *node, const struct ucm_rdm_peer *peer, uint32_t seq)
{
	struct world *world = node->world;

	for (struct message *m = world->messages; m < world->messages + world->message_count; m++) {
		if (m->call.sender != node->process || m->call.peer != peer ||
		    (m->call.numbered && m->seq != seq))
			continue;
		m->seq = seq;
		model_number(&m->call);
		return m;
	}
	check(world->weather == HOSTILE, "only messages that were sent are on the wire");
	return NULL;
}

struct message *node_message_of(struct node *node, const struct ucm_rdm_peer *peer,
                                const void *bytes)
{
	uint32_t seq = be32toh(((const struct ucm_rdm_wire_header *)bytes)->seq);
	struct world *world = node->world;
	struct message *last = NULL;

	for (struct message *m = world->messages; m < world->messages + world->message_count; m++) {
		if (m->call.sender == node->process && m->call.peer == peer && m->call.numbered &&
		    !rdm_before(seq, m->seq))
			last = m;
	}
	return last;
}

size_t node_stamp(struct node *node, struct ucm_rdm_peer *peer, void *bytes, size_t len)
{
	struct trailer trailer = { .sent = node->host.clock->now };
	struct ucm_rdm_packet packet;
	struct message *message = NULL;

	check(node->has_buffer && peer->user, "a packet has a buffer and a route");
	check(!node->destroying, "destroying sends nothing");
	check(node->counters[UCM_COUNT_rdm_packets_sent] < STORM,
	      "resends do not feed on themselves");
	check(!ucm_rdm_decode(bytes, len, &packet), "what is sent is well formed");
	check(len - packet.payload_len <= UCM_RDM_HEADROOM, "the headroom is enough");
	node->has_buffer = false;
	if (ucm_rdm_is_message(packet.op))
		message = message_in(node, peer, packet.seq);
	else if (packet.op >= UCM_RDM_OP_WRITE && packet.op <= UCM_RDM_OP_ATOMIC)
		model_number(&node->world->requests[packet.key].call);
	if (message)
		trailer.message = (uint64_t)(message - node->world->messages) + 1;
	say(node, "to %u op %u flags %04x key %08x seq %08x+%u ack %08x, %zu bytes, message %d",
	    peer->addr.qpn, packet.op, packet.flags, packet.dst.key, packet.seq, packet.span,
	    packet.ack, len, (int)trailer.message - 1);
	memcpy((uint8_t *)bytes + len, &trailer, sizeof(trailer));
	return len + sizeof(trailer);
}

static void transmit(void *host, struct ucm_rdm_peer *peer, void *bytes, size_t len)
{
	struct node *node = host, *to = &node->world->nodes[peer->addr.qpn];

	check(len <= node->config.mtu, "a packet fits the MTU");
	check(node->world->weather == HOSTILE || len <= to->config.mtu, "and the peer's");
	net_send(&node->net, &to->net, bytes, node_stamp(node, peer, bytes, len));
}

/* Starting from a real packet gets a forgery past the keys, which a fuzzer could not guess. */
void node_forge(struct packet *packet, uint64_t *delay)
{
	struct world *world = ucm_container_of(packet->to, struct node, net)->world;
	struct sim *sim = &world->sim;

	if (!sim->faults || world->weather != HOSTILE || !chance(sim, 20))
		return;
	if (chance(sim, 30))
		packet->bytes[1] = (uint8_t)choose(sim, UCM_RDM_OP_END + 1);
	if (chance(sim, 30))
		packet->bytes[2 + choose(sim, 2)] ^= (uint8_t)(1U << choose(sim, 8));
	for (uint32_t i = choose(sim, 3); i; i--)
		packet->bytes[choose(sim, MIN(packet->len, 128))] += (uint8_t)choose(sim, 256);
	if (chance(sim, 20))
		packet->len = sizeof(struct trailer) + choose(sim, 300);
	if (chance(sim, 5))
		packet->to = &world->nodes[choose(sim, world->node_count)].net;
	if (chance(sim, 20))
		*delay = choose_time(sim, 22);
}

static void note_progress(struct node *node, struct contact *contact)
{
	struct ucm_rdm_addr addr = { .qpn = contact->number };
	const struct rdm_peer *peer = rdm_peer_of(ucm_rdm_peer_find(node->host.rdm, &addr));

	if (contact->arriving && !(peer->channel && peer->channel->arriving)) {
		contact->arriving->whole = true;
		contact->arriving = NULL;
	}
}

/*
 * The protocol's one blind spot: a first packet for a predecessor, which has been on its way or in
 * the receive queue for so long that it seems younger than this process.
 */
static bool hides_its_age(const struct node *node, const struct ucm_rdm_packet *packet,
                          uint64_t sent)
{
	uint64_t uptime = node->host.clock->now - node->born, age;

	if (!(packet->flags & UCM_RDM_F_HELLO) || (packet->dst.key && !packet->age))
		return false;
	age = packet->age * UCM_MSEC;
	if (sent < node->born)
		return !packet->dst.key;
	return sent - age + RESTART_MARGIN / 2 < node->born && age <= uptime + uptime / 1024;
}

void node_deliver(struct node *node, struct packet *packet, bool datagram)
{
	size_t len = packet->len - sizeof(struct trailer);
	struct world *world = node->world;
	struct ucm_rdm_packet decoded;
	struct trailer trailer;
	uint8_t *exact;

	memcpy(&trailer, packet->bytes + len, sizeof(trailer));
	if (world->weather != HOSTILE && !ucm_rdm_decode(packet->bytes, len, &decoded)) {
		if (datagram && hides_its_age(node, &decoded, trailer.sent))
			return;
		node->incoming = trailer.message ? &world->messages[trailer.message - 1] : NULL;
		node->incoming_offer = decoded.flags & UCM_RDM_F_OFFER;
	}
	say(node, "from %u on %s, %zu bytes, message %d", packet->from, datagram ? "UD" : "RC", len,
	    (int)trailer.message - 1);
	exact = memcpy(test_alloc(len ? len : 1), packet->bytes, len);
	if (datagram)
		ucm_rdm_receive(node->host.rdm, &packet->from, exact, len);
	else
		ucm_rdm_conn_receive(node->host.rdm, exact, len);
	test_free(exact);
	model_arrival(node);
	node->incoming = NULL;
	note_progress(node, &node->contacts[packet->from]);
}

void node_receive(struct packet *packet)
{
	struct node *node = ucm_container_of(packet->to, struct node, net);
	struct world *world = node->world;

	if (!node->host.rdm)
		return;
	node_deliver(node, packet, true);
	if (chance(&world->sim, 25) && world->sim.faults)
		after(node, &node->flush, 3);
	else
		ucm_rdm_flush(node->host.rdm);
	model_check_status(node);
	node_leave_if_closed(node);
}

static int route_result(struct node *node)
{
	struct world *world = node->world;

	return world->weather != CALM && world->sim.faults && chance(&world->sim, 10) ? -ENETUNREACH
	                                                                              : 0;
}

static int route(void *host, struct ucm_rdm_peer *peer)
{
	struct node *node = host;
	struct contact *contact = &node->contacts[peer->addr.qpn];
	int err;

	check(!peer->user && !contact->routing, "a route is asked for once");
	if (chance(&node->world->sim, 50)) {
		contact->routing = peer;
		after(node, &contact->task, choose_time(&node->world->sim, 15));
		return -EINPROGRESS;
	}
	err = route_result(node);
	peer->user = err ? NULL : contact;
	return err;
}

static void resolve(struct node *node, struct contact *contact)
{
	struct ucm_rdm_peer *peer, *placeholder = contact->held;
	int err = route_result(node);

	if (err)
		ucm_rdm_route_ready(node->host.rdm, placeholder, err);
	if (err || host_peer(&node->host, contact->number, &peer)) {
		after(node, &contact->task, UCM_MSEC);
		return;
	}
	/* The model moves first, so the engine must not fail. */
	heap.fail_in = 0;
	say(node, "resolves %u", contact->number);
	model_move(node, placeholder, peer);
	contact->held = peer;
	contact->placeholder = false;
	check(!ucm_rdm_peer_move(node->host.rdm, placeholder, peer), "a placeholder moves");
	ucm_rdm_peer_put(node->host.rdm, placeholder);
}

/* As docs/rdm-protocol.md has it: the kernel answers for a stopped process. */
static enum ucm_rdm_verdict verdict_on(struct node *node, const struct node *peer)
{
	if (node->world->weather != CALM &&
	    (!net_joins(&node->net, &peer->net) || chance(&node->world->sim, 70)))
		return UCM_RDM_UNKNOWN;
	if (!peer->host.rdm)
		return UCM_RDM_DEAD;
	return node_is_stopped(peer) ? UCM_RDM_ALIVE : UCM_RDM_UNKNOWN;
}

static void answer(struct task *task)
{
	struct contact *contact = ucm_container_of(task, struct contact, task);
	struct ucm_rdm_peer *peer = contact->routing;
	struct node *node = contact->node;

	if (put_off(node, task))
		return;
	if (peer) {
		int err = route_result(node);

		contact->routing = NULL;
		peer->user = err ? NULL : contact;
		ucm_rdm_route_ready(node->host.rdm, peer, err);
	}
	if (contact->placeholder)
		resolve(node, contact);
	if (contact->probing)
		ucm_rdm_probed(node->host.rdm, contact->probing,
		               verdict_on(node, &node->world->nodes[contact->number]));
	node_leave_if_closed(node);
}

static void probe(void *host, struct ucm_rdm_peer *peer, bool start)
{
	struct node *node = host;
	struct contact *contact = &node->contacts[peer->addr.qpn];

	check(start || contact->probing, "only a probe that began ends");
	contact->probing = start ? peer : NULL;
	if (start)
		after(node, &contact->task, 100);
}

static void peer_close(void *host, struct ucm_rdm_peer *peer)
{
	struct node *node = host;

	for (struct contact *c = node->contacts; c < node->contacts + NODES_MAX; c++) {
		check(node->destroying || (c->held != peer && c->routing != peer),
		      "a peer that is held or awaits its route stays");
		check(c->probing != peer, "a probe ends before its peer");
	}
}

struct ucm_rdm_peer *node_peer(struct node *node, uint32_t number)
{
	struct contact *contact = &node->contacts[number];

	if (contact->held)
		return contact->held;
	if (!chance(&node->world->sim, 25)) {
		host_peer(&node->host, number, &contact->held);
	} else if (!ucm_rdm_peer_get(node->host.rdm, NULL, &contact->held)) {
		contact->placeholder = true;
		after(node, &contact->task, choose_time(&node->world->sim, 16));
	}
	return contact->held;
}

void node_forget(struct node *node, uint32_t number)
{
	struct contact *contact = &node->contacts[number];

	if (!contact->held || contact->placeholder)
		return;
	ucm_rdm_peer_put(node->host.rdm, contact->held);
	contact->held = NULL;
}

static void flush(struct task *task)
{
	struct node *node = ucm_container_of(task, struct node, flush);

	if (put_off(node, task))
		return;
	ucm_rdm_flush(node->host.rdm);
	node_leave_if_closed(node);
}

static void expire(struct task *task)
{
	struct node *node = ucm_container_of(task, struct node, host.timer);

	if (put_off(node, task))
		return;
	host_expire(task);
	node_leave_if_closed(node);
}

void node_start(struct node *node)
{
	struct ucm_rdm_actions actions = host_actions;

	actions.buffer = buffer;
	actions.transmit = transmit;
	actions.route = route;
	actions.probe = probe;
	actions.ended = model_ended;
	actions.peer_close = peer_close;
	actions.sent = model_sent;
	actions.received = model_received;
	node->process = ++node->world->processes;
	node->born = node->world->sim.clock.now;
	node->closing = node->destroying = false;
	node->config.seed[0] = ucm_random_next(&node->world->sim.random);
	node->flush.run = flush;
	node->host.timer.run = expire;
	for (uint32_t i = 0; i < NODES_MAX; i++)
		node->contacts[i] =
		        (struct contact){ .task.run = answer, .node = node, .number = i };
	say(node, "starts as process %u", node->process);
	rma_start(&actions);
	adapter_start(node, &actions);
	conn_start(node, &actions);
	if (host_start(&node->host, &node->config, &actions))
		conn_stop(node);
}

void node_stop(struct node *node)
{
	say(node, "ends as process %u", node->process);
	node->destroying = true;
	node->died = node->world->sim.clock.now;
	node_pause(node, 0);
	model_close(node);
	host_stop(&node->host);
	conn_stop(node);
	rma_stop(node);
	clock_at(node->host.clock, &node->flush, UCM_NEVER);
	for (uint32_t i = 0; i < NODES_MAX; i++)
		clock_at(node->host.clock, &node->contacts[i].task, UCM_NEVER);
}
