/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/conn.h"

#include <endian.h>
#include <errno.h>
#include <linux/types.h>
#include <stdlib.h>
#include <string.h>

#include "agent/progress.h"
#include "ofi/rdm/conn_data.h"
#include "ofi/rdm/notice.h"
#include "ofi/rdm/peer.h"
#include "ofi/rdm/route.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"
#include "verbs/qp.h"

#define RECV_DEPTH 256U
#define SEND_BUFFERS 128U
#define READ_DEPTH 16
#define BACKLOG 256
/* Slots beyond the cap, for connections that the engine has let go and that still have a QP. */
#define CLOSING_SLOTS 16U

enum event {
	EVENT_REQUESTED = 1,
	EVENT_OPENED = 2, /* the shared queue exists */
	EVENT_UP = 4,
	EVENT_DOWN = 8,
	EVENT_CLOSED = 16,
};

/* What an invitation carries: the listener's CM QP and port. A later version may add bytes. */
struct token {
	__be32 qpn;
	__be16 port;
} __attribute__((packed));

static struct ucm_rdm_conn *conn_of(struct ucm_agent_conn *agent_conn)
{
	return ucm_container_of(agent_conn, struct ucm_rdm_conn, agent_conn);
}

static void event_post(struct ucm_rdm_conn *conn, enum event event)
{
	conn->events |= event;
	ucm_rdm_notice_post(conn->ep, &conn->notice);
}

void ucm_rdm_conn_fail(struct ucm_rdm_conn *conn, int err)
{
	conn->err = err;
	event_post(conn, EVENT_DOWN);
}

static void agent_connected(struct ucm_agent_conn *agent_conn, uint32_t remote_qpn,
                            const uint8_t *data, size_t len)
{
	event_post(conn_of(agent_conn), EVENT_UP);
}

static void agent_ended(struct ucm_agent_conn *agent_conn)
{
	ucm_rdm_conn_fail(conn_of(agent_conn),
	                  agent_conn->end.err ? -agent_conn->end.err : -ECONNRESET);
}

static void agent_free(struct ucm_agent_conn *agent_conn)
{
	free(conn_of(agent_conn));
}

static bool agent_stop(struct ucm_agent_conn *agent_conn)
{
	(void)ucm_qp_stop(conn_of(agent_conn)->qp.qp);
	return true;
}

/* A silent peer loses its connection, and the RDM engine then finds out whether it is dead. */
static void agent_probe(struct ucm_agent_conn *agent_conn)
{
}

static const struct ucm_agent_conn_ops agent_ops = {
	.connected = agent_connected,
	.ended = agent_ended,
	.free = agent_free,
	.stop = agent_stop,
	.probe = agent_probe,
};

static int shared_open(struct ucm_rdm_ep *ep)
{
	struct ucm_rdm_conns *conns = &ep->conns;
	const struct ucm_packet_srq_attr attr = {
		.pd = ep->base.domain->pd,
		.channel = ep->qp.channel,
		.packet_size = UCM_RDM_DEFAULT_CONN_PACKET,
		.recv_depth = RECV_DEPTH,
		.send_buffers = SEND_BUFFERS,
		.qp_depth = UCM_RDM_CONN_DEPTH,
		.qp_count = conns->slot_count,
	};
	int err;

	ucm_lock(&conns->open_lock);
	err = conns->srq.srq ? 0 : ucm_packet_srq_open(ep->base.domain->dev, &attr, &conns->srq);
	ucm_unlock(&conns->open_lock);
	return err;
}

static int handshake_start(struct ucm_rdm_conn *conn)
{
	const struct ucm_domain *domain = conn->ep->base.domain;
	const struct ibv_device_attr *device = &domain->dev->port.attr;
	struct ucm_cm_conn_param param = {
		.depth = { .responder = (uint8_t)MIN(device->max_qp_rd_atom, READ_DEPTH),
		           .initiator = (uint8_t)MIN(device->max_qp_init_rd_atom, READ_DEPTH) },
		.data = conn->cookie,
		.data_len = conn->passive ? 0 : sizeof(conn->cookie),
	};
	int err;

	if (shared_open(conn->ep))
		return -ENOSPC;
	event_post(conn, EVENT_OPENED);
	if (ucm_packet_srq_create_qp(&conn->ep->conns.srq, &conn->qp, &conn->qp.qp))
		return -ENOSPC;
	param.data_qpn = conn->qp.qp->qp_num;
	err = conn->passive ? ucm_agent_conn_accept(&conn->agent_conn, &conn->qp, &param)
	                    : ucm_agent_conn_connect(&conn->agent_conn, &conn->connect_addr,
	                                             &conn->qp, &param);
	/* This thread will not be back for the answer. */
	ucm_agent_yield(domain->agent);
	return err;
}

/* Tells the peer and stops the QP. Returns whether the QP has let go of the shared queue. */
static bool handshake_end(struct ucm_rdm_conn *conn)
{
	const struct ucm_domain *domain = conn->ep->base.domain;

	if (!conn->stopped_at) {
		ucm_agent_conn_close(&conn->agent_conn);
		ucm_agent_yield(domain->agent);
		if (conn->qp.qp)
			(void)ucm_qp_stop(conn->qp.qp);
		conn->stopped_at = ucm_now();
	}
	return !conn->qp.qp || conn->qp.last_wqe_reached ||
	       domain->dev->port.driver->no_last_wqe_event ||
	       ucm_now() - conn->stopped_at > UCM_QP_FLUSH_MAX;
}

static void task_run(struct ucm_task *task)
{
	struct ucm_rdm_conn *conn = ucm_container_of(task, struct ucm_rdm_conn, task);

	if (conn->closing) {
		if (handshake_end(conn))
			event_post(conn, EVENT_CLOSED);
		else
			ucm_task_schedule(task, ucm_now() + UCM_MSEC);
	} else if (!conn->started) {
		const int err = handshake_start(conn);

		conn->started = true;
		if (err)
			ucm_rdm_conn_fail(conn, err);
	}
}

static void close_begin(struct ucm_rdm_conn *conn)
{
	conn->closing = true;
	ucm_task_schedule(&conn->task, 0);
}

/* The QP has stopped, and its completions have been taken. */
static void conn_destroy(struct ucm_rdm_conn *conn)
{
	struct ucm_rdm_ep *ep = conn->ep;

	ucm_rdm_notice_cancel(ep, &conn->notice);
	if (conn->qp.qp) {
		ucm_assert_may_block();
		ibv_destroy_qp(conn->qp.qp);
		ucm_count(&ep->base.domain->dev->counters->qp_destroyed);
	}
	if (conn->id) {
		ep->conns.slots[ucm_rdm_conn_slot(conn->id)] = NULL;
		ep->conns.slots_used--;
	}
	LIST_REMOVE(conn, link);
	ucm_agent_conn_retire(&conn->agent_conn, NULL);
}

static bool slot_take(struct ucm_rdm_conns *conns, struct ucm_rdm_conn *conn)
{
	uint32_t slot = 0;

	if (conns->slots_used == conns->slot_count)
		return false;
	while (conns->slots[slot])
		slot++;
	conns->slots[slot] = conn;
	conns->slots_used++;
	conn->id = ucm_rdm_conn_id(slot, ++conns->serial);
	return true;
}

static void request_decide(struct ucm_rdm_ep *ep, struct ucm_rdm_conn *conn)
{
	LIST_INSERT_HEAD(&ep->conns.all, conn, link);
	conn->peer = ucm_rdm_conn_accept(ep->engine, conn->cookie, sizeof(conn->cookie), conn);
	if (!conn->peer)
		close_begin(conn);
	else if (slot_take(&ep->conns, conn))
		ucm_task_schedule(&conn->task, 0);
	else
		ucm_rdm_conn_down(ep->engine, conn->peer, -ENOSPC);
}

static void notice_run(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice)
{
	struct ucm_rdm_conn *conn = ucm_container_of(notice, struct ucm_rdm_conn, notice);
	const unsigned int events = atomic_exchange(&conn->events, 0);

	if (events & EVENT_REQUESTED)
		request_decide(ep, conn);
	if (events & EVENT_OPENED)
		ep->conns.cq = ep->conns.srq.cq;
	if ((events & EVENT_UP) && conn->peer) {
		ucm_rdm_conn_start(conn);
		ucm_rdm_conn_up(ep->engine, conn->peer);
	}
	if ((events & EVENT_DOWN) && conn->peer) {
		/* What has arrived need not be sent again. */
		ucm_rdm_conns_drain(ep);
		if (conn->peer)
			ucm_rdm_conn_down(ep->engine, conn->peer, conn->err);
	}
	if (events & EVENT_CLOSED) {
		ucm_task_cancel(&conn->task);
		ucm_rdm_conns_drain(ep);
		conn_destroy(conn);
	}
}

static struct ucm_rdm_conn *conn_create(struct ucm_rdm_ep *ep, const void *cookie)
{
	struct ucm_rdm_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	conn->ep = ep;
	conn->notice.run = notice_run;
	memcpy(conn->cookie, cookie, sizeof(conn->cookie));
	ucm_task_init(&conn->task, ep->base.domain->agent, task_run);
	ucm_agent_conn_init(&conn->agent_conn, ep->base.domain->agent, &agent_ops);
	conn->agent_conn.single_path = true;
	conn->agent_conn.has_fallback = true;
	return conn;
}

/* Runs under the agent's lock. A request that is not ours gets a cookie that nobody was given. */
static struct ucm_agent_conn *requested(struct ucm_listener *listener,
                                        const struct ucm_cm_request *request)
{
	static const uint8_t none[UCM_RDM_COOKIE_SIZE];
	struct ucm_rdm_ep *ep = ucm_container_of(listener, struct ucm_rdm_ep, conns.listener);
	struct ucm_rdm_conn *conn = conn_create(
	        ep, request->datagram || request->data_len < sizeof(none) ? none : request->data);

	if (!conn)
		return NULL;
	conn->passive = true;
	event_post(conn, EVENT_REQUESTED);
	return &conn->agent_conn;
}

int ucm_rdm_on_listen(void *host, struct ucm_rdm_peer *peer, void *token)
{
	struct ucm_rdm_ep *ep = host;
	struct ucm_agent *agent = ep->base.domain->agent;
	struct ucm_addr *name = &ep->conns.listener_name;
	struct token wire;

	if (!name->port) {
		static const struct ucm_cm_binding any;
		int err;

		ucm_agent_name(agent, ep->base.name.native.gid, name);
		err = ucm_listener_bind(agent, &ep->conns.listener, &any, name, NULL);
		if (err) {
			name->port = 0;
			return err;
		}
		ucm_listener_start(agent, &ep->conns.listener, BACKLOG);
	}
	wire = (struct token){ htobe32(name->qpn), htobe16(name->port) };
	memcpy(token, &wire, sizeof(wire));
	return sizeof(wire);
}

/* The connection takes the path of the datagrams. */
static int target_read(const struct ucm_rdm_ep *ep, const struct ucm_rdm_peer *peer,
                       const void *token, size_t len, struct ucm_connect_addr *connect_addr)
{
	const struct ucm_rdm_remote *remote = peer->user;
	struct ucm_addr *to = &connect_addr->to;
	struct token wire;

	if (!remote || len < sizeof(wire))
		return -EINVAL;
	memcpy(&wire, token, sizeof(wire));
	ucm_rdm_peer_name(ep, peer, to);
	memcpy(to->gid, remote->route->path.gid, sizeof(to->gid));
	to->qpn = be32toh(wire.qpn);
	to->port = be16toh(wire.port);
	ucm_agent_name(ep->base.domain->agent, remote->route->path.local_gid, &connect_addr->name);
	memcpy(connect_addr->local_gid, connect_addr->name.gid, sizeof(connect_addr->local_gid));
	return to->port && to->qpn && to->qpn <= UCM_QPN_MAX ? 0 : -EINVAL;
}

int ucm_rdm_on_connect(void *host, struct ucm_rdm_peer *peer, const void *token, size_t token_len,
                       const void *cookie, void **handle)
{
	struct ucm_rdm_ep *ep = host;
	struct ucm_rdm_conn *conn = conn_create(ep, cookie);
	int err = conn ? target_read(ep, peer, token, token_len, &conn->connect_addr) : -ENOMEM;

	if (!err && !slot_take(&ep->conns, conn))
		err = -ENOSPC;
	if (err) {
		free(conn);
		return err;
	}
	conn->peer = peer;
	LIST_INSERT_HEAD(&ep->conns.all, conn, link);
	ucm_task_schedule(&conn->task, 0);
	*handle = conn;
	return 0;
}

void ucm_rdm_on_disconnect(void *host, void *handle)
{
	struct ucm_rdm_conn *conn = handle;
	UCM_DEFER_CANCEL;

	if (conn->up)
		ucm_rdm_conn_stop(conn);
	conn->peer = NULL;
	close_begin(conn);
}

int ucm_rdm_conns_open(struct ucm_rdm_ep *ep, uint32_t *cap)
{
	const struct ucm_port *port = &ep->base.domain->dev->port;
	const uint32_t cq_room =
	        (uint32_t)MAX(port->attr.max_cqe - (int)RECV_DEPTH, 0) / UCM_RDM_CONN_DEPTH;
	struct ucm_rdm_conns *conns = &ep->conns;

	conns->listener.request = requested;
	*cap = (uint32_t)MIN(ucm_settings()->rdm_connections,
	                     MAX(cq_room, CLOSING_SLOTS) - CLOSING_SLOTS);
	if (!port->attr.max_srq || (uint32_t)port->attr.max_srq_wr < RECV_DEPTH)
		*cap = 0;
	if (*cap < ucm_settings()->rdm_connections)
		ucm_warn("%s lets an RDM endpoint have %u connections, fewer than "
		         "FI_UCM_RDM_CONNECTIONS",
		         port->name, *cap);
	conns->slot_count = *cap + CLOSING_SLOTS;
	conns->slots = calloc(conns->slot_count, sizeof(struct ucm_rdm_conn *));
	return conns->slots ? 0 : -FI_ENOMEM;
}

void ucm_rdm_conns_unbind(struct ucm_rdm_ep *ep)
{
	ucm_listener_unbind(ep->base.domain->agent, &ep->conns.listener);
	ep->conns.listener_name.port = 0;
}

void ucm_rdm_conns_close(struct ucm_rdm_ep *ep)
{
	struct ucm_rdm_conns *conns = &ep->conns;
	struct ucm_rdm_conn *next;

	/* The shared queue goes too, so no QP is waited for. */
	for (struct ucm_rdm_conn *conn = LIST_FIRST(&conns->all); conn; conn = next) {
		next = LIST_NEXT(conn, link);
		ucm_task_cancel(&conn->task);
		(void)handshake_end(conn);
		conn_destroy(conn);
	}
	ucm_packet_srq_close(&conns->srq);
	conns->cq = NULL;
	free(conns->slots);
	conns->slots = NULL;
}
