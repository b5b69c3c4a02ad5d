/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The adapters: RC QPs that deliver in order or fail, a shared receive queue, and RDMA. They go on
 * while their process is stopped.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"
#include "world.h"

#define SHARED_DEPTH 8
#define RETRY_TIME (100 * UCM_MSEC)
#define RETRIES 7
#define FORGERY_ROOM 320

static void after(struct qp *qp, uint64_t delay)
{
	struct clock *clock = qp->node->host.clock;

	clock_at(clock, &qp->task, clock->now + delay);
}

static void drop_oldest(struct qp *qp)
{
	struct work *work = STAILQ_FIRST(&qp->queue);

	STAILQ_REMOVE_HEAD(&qp->queue, entry);
	qp->queued--;
	test_free(work->packet);
	test_free(work);
}

/* The oldest work request may be on the wire already, and then it still arrives. */
void qp_break(struct qp *qp)
{
	if (qp->error)
		return;
	say(qp->node, "QP %td fails", qp - qp->node->world->qps);
	qp->error = true;
	conn_wake(qp->node, 1 + choose_time(&qp->node->world->sim, 12));
}

void adapter_break_any(struct node *node)
{
	struct world *world = node->world;

	for (struct qp *qp = world->qps; qp < world->qps + world->qp_count; qp++) {
		if (qp->node == node && qp->peer && chance(&world->sim, 70))
			qp_break(qp);
	}
}

static struct call *region_at(const struct qp *qp, const struct ucm_rdm_transfer *transfer)
{
	const struct world *world = qp->node->world;
	struct call *call =
	        transfer->rkey < world->call_count ? world->calls[transfer->rkey] : NULL;

	if (call && call->from == qp->remote &&
	    call->registered == (transfer->write ? UCM_RDM_REMOTE_WRITE : UCM_RDM_REMOTE_READ) &&
	    transfer->remote_addr == (uintptr_t)call->buffer.bytes &&
	    transfer->len <= call->buffer.len)
		return call;
	check(world->weather == HOSTILE || (qp->error && !transfer->write),
	      "RDMA touches a buffer only while it is registered");
	return NULL;
}

static bool do_rdma(struct qp *qp, const struct work *work)
{
	const struct ucm_rdm_transfer *transfer = &work->transfer;
	struct world *world = qp->node->world;
	struct call *call = region_at(qp, transfer);
	size_t len = transfer->len;

	if (!call || qp->error ||
	    (transfer->mapped &&
	     work->closes != qp->node->contacts[qp->remote->host.number].region->closes))
		return false;
	if (world->sim.faults && chance(&world->sim, 5))
		len = choose(&world->sim, (uint32_t)len);
	if (transfer->write)
		memcpy(call->buffer.bytes, transfer->buf, len);
	else
		memcpy(transfer->buf, call->buffer.bytes, len);
	if (len < transfer->len)
		return false;
	qp->transfers++;
	return true;
}

static void do_send(struct qp *qp, struct work *work)
{
	struct node *to = qp->remote;

	STAILQ_INSERT_TAIL(&to->shared_queue, work->packet, entry);
	to->shared_count++;
	work->packet = NULL;
	qp->other->data_seen = true;
	conn_wake(to, 1 + choose(&to->world->sim, to->world->net.delay));
	if (work->signaled) {
		work->signaled->signaled = true;
		qp->signals++;
	}
}

/* Returns when to try again, or 0 if the oldest work request is over. */
static uint64_t try_oldest(struct qp *qp)
{
	struct work *work = STAILQ_FIRST(&qp->queue);
	uint64_t now = qp->node->host.clock->now;

	if (!qp->other->receives || qp->other->error ||
	    !net_joins(&qp->node->net, &qp->remote->net)) {
		if (qp->retries++ < RETRIES)
			return RETRY_TIME;
		qp_break(qp);
		return 0;
	}
	qp->retries = 0;
	if (!work->packet) {
		if (!do_rdma(qp, work))
			qp_break(qp);
	} else if (qp->remote->shared_count >= SHARED_DEPTH) {
		return MAX(qp->remote->net.paused_until, now) - now + qp->node->world->net.delay;
	} else {
		do_send(qp, work);
	}
	return 0;
}

static void run(struct task *task)
{
	struct qp *qp = ucm_container_of(task, struct qp, task);
	struct world *world = qp->node->world;
	uint64_t delay = try_oldest(qp);

	if (!delay)
		drop_oldest(qp);
	while (qp->error && qp->queued)
		drop_oldest(qp);
	if (qp->queued)
		after(qp, delay ? delay : 1 + choose(&world->sim, world->net.delay));
	if (!delay && qp->peer)
		conn_wake(qp->node, 1 + choose(&world->sim, 2 * world->net.delay));
}

struct qp *qp_new(struct node *node, struct node *remote)
{
	struct world *world = node->world;
	struct qp *qp;

	if (world->qp_count == QPS_MAX || (world->sim.faults && chance(&world->sim, 3)))
		return NULL;
	qp = &world->qps[world->qp_count++];
	*qp = (struct qp){ .task.run = run, .node = node, .remote = remote };
	STAILQ_INIT(&qp->queue);
	return qp;
}

static struct work *post(struct qp *qp)
{
	struct work *work = test_alloc(sizeof(*work));
	struct world *world = qp->node->world;

	STAILQ_INSERT_TAIL(&qp->queue, work, entry);
	if (!qp->queued++)
		after(qp, world->sim.faults && chance(&world->sim, 2)
		                  ? choose_time(&world->sim, 20)
		                  : 1 + choose(&world->sim, world->net.delay));
	return work;
}

static bool has_room(const struct qp *qp)
{
	check(qp->peer && qp->up, "only a connection that is up carries anything");
	return !qp->error && qp->queued < qp->node->qp_depth;
}

static void *conn_buffer(void *host, void *conn, size_t len)
{
	struct node *node = host;

	check(!node->has_buffer, "a buffer is sent before another is asked for");
	check(len <= node->config.conn_packet, "a buffer is no longer than the host's");
	node->has_buffer = has_room(conn);
	node->conn_room = len;
	return node->has_buffer ? host_actions.buffer(host) : NULL;
}

static struct work *post_packet(struct qp *qp, void *bytes, size_t len)
{
	struct node *node = qp->node;
	struct work *work = post(qp);
	uint64_t delay;

	check(len <= node->conn_room, "a packet fits its buffer");
	check(node->world->weather == HOSTILE || len <= qp->remote->config.conn_packet,
	      "and the peer's");
	say(node, "posts on QP %td", qp - node->world->qps);
	len = node_stamp(node, qp->peer, bytes, len);
	work->packet =
	        packet_new(&qp->remote->net, node->host.number, bytes, len, MAX(len, FORGERY_ROOM));
	node_forge(work->packet, &delay);
	return work;
}

static void conn_transmit(void *host, void *conn, void *bytes, size_t len)
{
	post_packet(conn, bytes, len);
}

static void conn_transmit_signaled(void *host, void *conn, void *bytes, size_t len)
{
	struct work *work = post_packet(conn, bytes, len);

	work->signaled = node_message_of(host, ((struct qp *)conn)->peer, bytes);
}

/* An rkey is the index of the call. */
static int reg(void *host, void *buf, size_t len, unsigned int access,
               struct ucm_rdm_region *region)
{
	struct world *world = ((struct node *)host)->world;
	struct call *call = world->calls[world->call_count - 1];

	check(buf == call->buffer.bytes && len == call->buffer.len,
	      "a call registers its own buffer");
	if (chance(&world->sim, 5))
		return -ENOMEM;
	call->registered = access;
	*region = (struct ucm_rdm_region){ call, (uintptr_t)buf, world->call_count - 1 };
	return 0;
}

static void dereg(void *host, void *handle)
{
	struct call *call = handle;

	check(call->registered, "a buffer is deregistered once");
	call->registered = 0;
}

static int transfer(void *host, void *conn, const struct ucm_rdm_transfer *args)
{
	struct node *node = host;
	struct qp *qp = conn;
	struct work *work;

	check(args->len, "a transfer has bytes");
	if (!has_room(qp))
		return -EAGAIN;
	if (node->world->sim.faults && chance(&node->world->sim, 10))
		return -ENOMEM;
	say(node, "posts RDMA for call %u on QP %td", args->rkey, qp - node->world->qps);
	work = post(qp);
	work->transfer = *args;
	if (args->mapped)
		work->closes = node->contacts[qp->remote->host.number].region->closes;
	return 0;
}

void adapter_start(struct node *node, struct ucm_rdm_actions *actions)
{
	STAILQ_INIT(&node->shared_queue);
	node->shared_count = 0;
	actions->conn_buffer = conn_buffer;
	actions->conn_transmit = conn_transmit;
	if (node->signals)
		actions->conn_transmit_signaled = conn_transmit_signaled;
	if (node->rdma) {
		actions->reg = reg;
		actions->dereg = dereg;
		actions->transfer = transfer;
	}
}
