/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The RDM engine's connections, made by a real uCM engine over the same bad network. No action of
 * that engine calls the RDM engine: it sets a flag, which the host's next poll acts on.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"
#include "world.h"

#define PORT 7
#define FIRST_QPN 100U

static uint64_t now_of(const struct node *node)
{
	return node->host.clock->now;
}

static void wake_by(struct node *node, uint64_t time)
{
	if (node->cm && (!node->poll.timer.link || time < node->poll.timer.due))
		clock_at(node->host.clock, &node->poll, time);
}

void conn_wake(struct node *node, uint64_t delay)
{
	wake_by(node, now_of(node) + delay);
}

static struct ucm_cm_route route_to(uint32_t to, uint32_t from)
{
	return (struct ucm_cm_route){
		.gid = { 0xfd, [15] = (uint8_t)to },
		.local_gid = { 0xfd, [15] = (uint8_t)from },
		.qpn = FIRST_QPN + to,
	};
}

static struct ucm_cm_conn_param param_of(const struct qp *qp)
{
	return (struct ucm_cm_conn_param){
		.data_qpn = 2 * FIRST_QPN + (uint32_t)(qp - qp->node->world->qps),
		.depth = { 4, 4 },
	};
}

static void *cm_peer_open(void *host, const struct ucm_cm_route *route)
{
	return &((struct node *)host)->world->nodes[route->qpn - FIRST_QPN];
}

static void cm_ignore(void *host, void *what)
{
}

static void cm_send(void *host, void *peer, const void *datagram, size_t len)
{
	struct node *from = host, *to = peer;

	if (net_joins(&from->net, &to->net))
		net_send(&from->cm_net, &to->cm_net, datagram, len);
}

static void *cm_request(void *host, void *listener, const struct ucm_cm_request *request)
{
	struct node *node = host;
	struct qp *qp = qp_new(node, cm_peer_open(host, &request->route));

	if (!qp)
		return NULL;
	check(request->data_len >= sizeof(qp->cookie), "a request has the cookie");
	memcpy(qp->cookie, request->data, sizeof(qp->cookie));
	qp->id = request->id;
	qp->open = qp->requested = true;
	return qp;
}

static void cm_qp_connect(void *host, void *owner, void *peer,
                          const struct ucm_cm_qp_params *params)
{
	struct qp *qp = owner;

	qp->other = &qp->node->world->qps[params->remote_qpn - 2 * FIRST_QPN];
	qp->connected = qp->to_connect = true;
	conn_wake(host, 1);
}

static void cm_established(void *host, void *owner, uint32_t qpn, const uint8_t *data, size_t len)
{
	((struct qp *)owner)->established = true;
	conn_wake(host, 1);
}

static void cm_closed(void *host, void *owner, enum ucm_cm_cause cause, const uint8_t *data,
                      size_t len)
{
	struct qp *qp = owner;

	qp->open = false;
	qp_break(qp);
	conn_wake(host, 1);
}

static void close_qp(struct qp *qp)
{
	struct node *node = qp->node;

	qp_break(qp);
	/* A process that is killed tells nobody. */
	if (node->destroying)
		return;
	if (qp->open)
		check(!ucm_cm_close(node->cm, qp->id, now_of(node)), "a connection closes");
	if (qp->connected)
		check(!ucm_cm_qp_stopped(node->cm, qp->id, now_of(node)), "its QP stops");
	qp->open = qp->connected = false;
	conn_wake(node, 1);
}

static int listen_for(void *host, struct ucm_rdm_peer *peer, void *token)
{
	struct node *node = host;
	int len = 1 + (int)choose(&node->world->sim, UCM_RDM_TOKEN_MAX);

	if (node->world->sim.faults && chance(&node->world->sim, 3))
		return -EADDRINUSE;
	memset(token, (int)node->host.number, (size_t)len);
	return len;
}

static void take_qp(struct qp *qp, struct ucm_rdm_peer *peer)
{
	struct world *world = qp->node->world;
	uint32_t held = 0;

	for (const struct qp *q = world->qps; q < world->qps + world->qp_count; q++) {
		check(q->peer != peer, "a peer has one connection");
		held += q->node == qp->node && q->peer;
	}
	check(held < qp->node->config.max_conns, "QPs are limited by the cap");
	check(world->weather == HOSTILE || peer->addr.qpn == qp->remote->host.number,
	      "a connection belongs to the peer at its other end");
	qp->peer = peer;
}

static int connect_to(void *host, struct ucm_rdm_peer *peer, const void *token, size_t len,
                      const void *cookie, void **conn)
{
	struct node *node = host;
	const uint8_t *number = token;
	struct ucm_cm_connect_attr attr = { .port = PORT };
	struct ucm_cm_conn_param param;
	struct qp *qp;
	uint16_t port;
	int err;

	if (!len || *number != peer->addr.qpn || number[len - 1] != *number) {
		check(node->world->weather == HOSTILE, "a token arrives as it was made");
		return -EINVAL;
	}
	qp = qp_new(node, &node->world->nodes[*number]);
	if (!qp)
		return -ENOSPC;
	attr.route = route_to(*number, node->host.number);
	param = param_of(qp);
	param.data = cookie;
	param.data_len = UCM_RDM_COOKIE_SIZE;
	err = ucm_cm_connect(node->cm, &attr, &param, qp, now_of(node), &qp->id, &port);
	if (err)
		return err;
	qp->open = true;
	take_qp(qp, peer);
	conn_wake(node, 1);
	*conn = qp;
	return 0;
}

static void disconnect(void *host, void *conn)
{
	struct qp *qp = conn;

	check(qp->peer, "a connection is disconnected once");
	qp->peer = NULL;
	close_qp(qp);
}

static void answer_request(struct node *node, struct qp *qp)
{
	struct ucm_rdm_peer *peer =
	        ucm_rdm_conn_accept(node->host.rdm, qp->cookie, sizeof(qp->cookie), qp);
	struct ucm_cm_conn_param param = param_of(qp);

	if (!peer) {
		qp->open = false;
		check(!ucm_cm_reject(node->cm, qp->id, NULL, 0, now_of(node)),
		      "a request is rejected");
		return;
	}
	take_qp(qp, peer);
	if (chance(&node->world->sim, 3) || ucm_cm_accept(node->cm, qp->id, &param, now_of(node)))
		ucm_rdm_conn_down(node->host.rdm, peer, -ENOSPC);
}

static bool take(bool *flag)
{
	bool was = *flag;

	*flag = false;
	return was;
}

static void poll_qp(struct node *node, struct qp *qp)
{
	struct ucm_rdm *rdm = node->host.rdm;

	if (take(&qp->requested) && qp->open)
		answer_request(node, qp);
	if (take(&qp->to_connect) && qp->open) {
		qp->receives = true;
		ucm_cm_qp_ready(node->cm, qp->id, 0, now_of(node));
	}
	if (take(&qp->data_seen) && qp->open && !qp->up && chance(&node->world->sim, 50))
		ucm_cm_data_seen(node->cm, qp->id, now_of(node));
	if (take(&qp->established) && qp->peer) {
		qp->up = true;
		ucm_rdm_conn_up(rdm, qp->peer);
	}
	/* Completions before a failure may be lost with it. */
	if (qp->peer && qp->error && chance(&node->world->sim, 50))
		qp->signals = qp->transfers = 0;
	for (; qp->peer && qp->signals; qp->signals--)
		ucm_rdm_conn_sent(rdm, qp->peer);
	for (; qp->peer && qp->transfers; qp->transfers--)
		ucm_rdm_transferred(rdm, qp->peer);
	if (qp->peer && qp->error) {
		ucm_rdm_conn_down(rdm, qp->peer, -ECONNRESET);
		check(!qp->peer, "a connection that is down is disconnected");
	}
}

static struct packet *next_packet(struct node *node)
{
	struct packet *packet = STAILQ_FIRST(&node->shared_queue);

	if (packet) {
		STAILQ_REMOVE_HEAD(&node->shared_queue, entry);
		node->shared_count--;
	}
	return packet;
}

static void poll_all(struct task *task)
{
	struct node *node = ucm_container_of(task, struct node, poll);
	struct world *world = node->world;
	struct packet *packet;

	if (node_is_stopped(node)) {
		wake_by(node, node->net.paused_until);
		return;
	}
	if (ucm_cm_next_timer(node->cm) <= now_of(node))
		ucm_cm_expire(node->cm, now_of(node));
	while ((packet = next_packet(node))) {
		node_deliver(node, packet, false);
		test_free(packet);
	}
	for (struct qp *qp = world->qps; qp < world->qps + world->qp_count; qp++) {
		if (qp->node == node && (qp->open || qp->peer))
			poll_qp(node, qp);
	}
	ucm_rdm_flush(node->host.rdm);
	model_check_status(node);
	wake_by(node, ucm_cm_next_timer(node->cm));
	node_leave_if_closed(node);
}

void conn_receive_cm(struct packet *packet)
{
	struct node *node = ucm_container_of(packet->to, struct node, cm_net);
	struct ucm_cm_route from = route_to(packet->from, node->host.number);

	if (!node->cm)
		return;
	ucm_cm_receive(node->cm, &from, packet->bytes, packet->len, now_of(node));
	conn_wake(node, 1);
}

/* It has no keepalive, so that a quiet world has no timer. */
static void start_cm(struct node *node)
{
	static const struct ucm_cm_actions actions = {
		.peer_open = cm_peer_open,
		.peer_close = cm_ignore,
		.send = cm_send,
		.request = cm_request,
		.qp_connect = cm_qp_connect,
		.established = cm_established,
		.closed = cm_closed,
		.released = cm_ignore,
		.unanswered = cm_ignore,
		.probe = cm_ignore,
	};
	struct ucm_cm_config config = {
		.seed = { node->config.seed[0], node->process },
		.qpn = FIRST_QPN + node->host.number,
		.mtu = 3,
		.depth = { 4, 4 },
		.recv_depth = 1024,
		.retry = UCM_CM_UNSET,
		.rep_time = UCM_CM_UNSET,
		.rtu_time = UCM_CM_UNSET,
		.drep_time = UCM_CM_UNSET,
		.wait_time = UCM_CM_UNSET,
		.counters = node->cm_counters,
	};
	struct ucm_cm_listener *listener;
	uint16_t port = PORT;

	check(!ucm_cm_create(&config, &actions, node, &node->cm) &&
	              !ucm_cm_bind(node->cm, &(struct ucm_cm_binding){ 0 }, node, &port, &listener),
	      "a uCM engine starts");
	ucm_cm_listen(listener, NODES_MAX);
}

void conn_start(struct node *node, struct ucm_rdm_actions *actions)
{
	unsigned long fail_in = heap.fail_in;

	actions->listen = listen_for;
	actions->connect = connect_to;
	actions->disconnect = disconnect;
	node->poll.run = poll_all;
	heap.fail_in = 0;
	start_cm(node);
	heap.fail_in = fail_in;
}

void conn_stop(struct node *node)
{
	struct world *world = node->world;
	struct packet *packet;

	for (struct qp *qp = world->qps; qp < world->qps + world->qp_count; qp++) {
		if (qp->node != node)
			continue;
		check(!qp->peer, "an engine disconnects all that it has");
		qp->open = false;
		qp->error = true;
	}
	while ((packet = next_packet(node)))
		test_free(packet);
	ucm_cm_destroy(node->cm);
	node->cm = NULL;
	clock_at(node->host.clock, &node->poll, UCM_NEVER);
}
