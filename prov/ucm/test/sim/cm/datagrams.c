/* SPDX-License-Identifier: BSD-2-Clause */
/* The rules for single datagrams: when one may be sent, must be answered or must be ignored. */
#include "../check.h"
#include "../heap.h"
#include "cm/wire.h"
#include "world.h"

static bool decode(const struct node *node, const void *bytes, size_t len, struct ucm_msg *msg)
{
	return node->world->weather != HOSTILE && !ucm_wire_decode(bytes, len, msg);
}

/* The end of this process that @name stands for, if its QP has been connected. */
static struct end *connected_end(const struct node *node, const struct ucm_end *name)
{
	struct end *end;

	if (name->data_qpn - 1 >= node->world->end_count)
		return NULL;
	end = &node->world->ends[name->data_qpn - 1];
	if (end->link->host != node->host || end->link->id != name->id || !end->link->qp_asked)
		return NULL;
	return end;
}

void verify_sent(const struct node *node, const void *bytes, size_t len)
{
	struct ucm_msg msg;
	struct end *end;

	if (!decode(node, bytes, len, &msg) || (msg.op != UCM_OP_DREQ && msg.op != UCM_OP_DREP))
		return;
	end = connected_end(node, &msg.src);
	if (end && msg.op == UCM_OP_DREP)
		end->owes_drep = false;
	/* The successor of a peer may be told that there is no such connection. */
	if (!end || end->link->remote_qpn != msg.dst.data_qpn ||
	    !verify_partner(end)->link->host->cm)
		return;
	if (msg.op == UCM_OP_DREQ) {
		check(end->link->stopped_at || end->failed,
		      "no DREQ leaves before its QP has stopped");
	} else {
		check(end->link->stopped_at, "no DREP leaves before its QP has stopped");
	}
}

void verify_stop(struct end *end)
{
	link_stop(end->link);
	check(!end->owes_drep, "a DREP follows the stop at once");
}

void verify_receive(struct node *node, const struct packet *packet)
{
	const uint64_t dropped = HOST_COUNT(node->host, drop_no_memory);
	struct end *end = NULL;
	struct ucm_msg msg;

	if (decode(node, packet->bytes, packet->len, &msg) && msg.op == UCM_OP_DREQ)
		end = connected_end(node, &msg.dst);
	if (end && (!end->link->established_at || end->link->remote_qpn != msg.src.data_qpn))
		end = NULL;
	if (end)
		end->owes_drep = true;
	host_receive(node->host, packet);
	if (!end)
		return;
	if (HOST_COUNT(node->host, drop_no_memory) != dropped)
		end->owes_drep = false;
	check(!end->owes_drep || (end->link->ended_at && !end->link->stopped_at),
	      "every DREQ draws a DREP, at once unless the QP is still stopping");
}

static void expect_ignored(struct node *node, uint32_t from, const struct ucm_msg *msg,
                           const char *rule)
{
	const uint64_t effects = node->host->effects;
	uint8_t bytes[UCM_CM_DATAGRAM_MAX];
	const size_t len = ucm_wire_encode(msg, bytes);
	struct packet *copy = packet_new(&node->net, from, bytes, len, len);

	/* An answer to the copy would reach the sender of the original. */
	node->muted = true;
	host_receive(node->host, copy);
	node->muted = false;
	check(node->host->effects == effects, rule);
	test_free(copy);
}

/* Random ids keep real stragglers from matching, so these have the ids of a live message. */
void verify_lookalike(struct node *node, const struct packet *packet)
{
	const uint32_t what = choose(&node->world->sim, 3);
	struct ucm_msg msg;

	if (!decode(node, packet->bytes, packet->len, &msg))
		return;
	if (what == 0) {
		msg.src.cm_qpn += WORLD_NODES;
		expect_ignored(node, packet->from, &msg,
		               "a datagram that names another source QP is ignored");
	} else if (what == 1 && ucm_msg_extended(&msg) && msg.dst.incarnation) {
		msg.dst.incarnation ^= 2;
		expect_ignored(node, packet->from, &msg, "a datagram for a predecessor is ignored");
	} else if (ucm_msg_extended(&msg) && connected_end(node, &msg.dst) &&
	           msg.op != UCM_OP_REQ && msg.reason != UCM_REASON_RESTARTED) {
		msg.src.incarnation ^= 2;
		expect_ignored(node, packet->from, &msg,
		               "a datagram from the peer's predecessor is ignored");
	}
}
