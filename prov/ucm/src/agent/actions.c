/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/actions.h"

#include <errno.h>
#include <string.h>

#include "agent/listener.h"
#include "agent/progress.h"
#include "agent/remote_port.h"
#include "base/macros.h"
#include "util/log.h"
#include "util/os.h"
#include "util/timeout.h"
#include "verbs/qp.h"

/* The slow calls that a connection can be waiting for. The lowest goes first. */
enum {
	WORK_STOP = 1 << 0,
	WORK_CONNECT = 1 << 1,
	WORK_PATH = 1 << 2,
	WORK_PROBE = 1 << 3,
};

static void listener_count(struct ucm_agent_conn *conn, struct ucm_listener *listener, int change)
{
	listener->pending_count += (uint32_t)change;
	ucm_stats_listener_update(conn->agent->stats, listener->stats_row, listener->backlog,
	                          listener->pending_count);
}

static bool state_is_handshake(enum ucm_agent_conn_state state)
{
	return state == UCM_AGENT_CONN_REQUESTED || state == UCM_AGENT_CONN_CONNECTING;
}

void ucm_agent_conn_set_state(struct ucm_agent_conn *conn, enum ucm_agent_conn_state state)
{
	struct ucm_agent *agent = conn->agent;

	ucm_assert_held(&agent->lock);
	if (conn->state == UCM_AGENT_CONN_NEW)
		LIST_INSERT_HEAD(&agent->conns, conn, entry);
	if (state == UCM_AGENT_CONN_ENDED && conn->state != UCM_AGENT_CONN_ENDED)
		LIST_REMOVE(conn, entry);
	if (conn->listener && state != UCM_AGENT_CONN_REQUESTED) {
		LIST_REMOVE(conn, pending);
		listener_count(conn, conn->listener, -1);
		conn->listener = NULL;
	}
	agent->handshakes += state_is_handshake(state);
	agent->handshakes -= state_is_handshake(conn->state);
	conn->state = state;
}

void ucm_agent_conn_unref(struct ucm_agent_conn *conn)
{
	ucm_assert_held(&conn->agent->lock);
	if (--conn->refs)
		return;
	if (conn->timewait)
		ucm_pool_recycle(conn->agent->pool, conn->timewait);
	conn->ops->free(conn);
}

void ucm_agent_conn_hang_up(struct ucm_agent_conn *conn)
{
	const uint32_t id = conn->id;

	ucm_assert_held(&conn->agent->lock);
	conn->id = 0;
	conn->work = 0;
	if (id)
		ucm_cm_close(conn->agent->cm, id, conn->agent->now);
}

static void work_add(struct ucm_agent_conn *conn, unsigned int work)
{
	conn->work |= work;
	ucm_job_submit(&conn->agent->jobs, &conn->job,
	               !conn->remote || ucm_remote_port_is_quick(conn->remote));
}

static void conn_ended(struct ucm_agent_conn *conn)
{
	ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_ENDED);
	conn->ops->ended(conn);
}

/* The one exit for connections that the owner did not close. The engine's id is already 0. */
static void conn_end(struct ucm_agent_conn *conn, int cause, int err)
{
	ucm_resolver_cancel(conn->agent->resolver, &conn->lookup);
	conn->end.cause = cause;
	conn->end.err = conn->state == UCM_AGENT_CONN_CONNECTED ? 0 : err;
	conn->work = 0;
	if (conn->state == UCM_AGENT_CONN_REQUESTED) {
		ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_ABANDONED);
	} else if (conn->qp) {
		ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_STOPPING);
		work_add(conn, WORK_STOP);
	} else {
		conn_ended(conn);
	}
}

void ucm_agent_conn_fail(struct ucm_agent_conn *conn, int cause, int err)
{
	ucm_assert_held(&conn->agent->lock);
	if (conn->state != UCM_AGENT_CONN_STOPPING && conn->state != UCM_AGENT_CONN_ENDED) {
		ucm_agent_conn_hang_up(conn);
		conn_end(conn, cause, err);
	}
}

bool ucm_agent_conn_stop_qp(struct ucm_agent_conn *conn)
{
	struct ucm_agent *agent = conn->agent;
	bool stopped;

	ucm_unlock(&agent->lock);
	stopped = conn->ops->stop(conn);
	ucm_agent_lock(agent);
	if (stopped && conn->qp_id) {
		ucm_cm_qp_stopped(agent->cm, conn->qp_id, agent->now);
		conn->qp_id = 0;
	}
	return stopped;
}

void ucm_agent_conn_qp_event(void *user, enum ibv_event_type type)
{
	struct ucm_agent_conn *conn = user;
	struct ucm_agent *agent = conn->agent;

	ucm_assert_held(&agent->lock);
	if (!conn->id)
		return;
	if (type == IBV_EVENT_COMM_EST) {
		ucm_cm_data_seen(agent->cm, conn->id, agent->now);
	} else if (type == IBV_EVENT_PATH_MIG) {
		conn->ops->migrated(conn);
	} else {
		ucm_warn("QP %#x: %s", conn->qp->qp->qp_num, ibv_event_type_str(type));
		ucm_cm_qp_failed(agent->cm, conn->id, agent->now);
	}
}

static void work_stop(struct ucm_agent_conn *conn)
{
	struct ucm_agent *agent = conn->agent;
	const bool stopped = ucm_agent_conn_stop_qp(conn);

	if (conn->closed)
		return;
	if (stopped) {
		conn_ended(conn);
		return;
	}
	/* Come back later: this may be a thread in fi_eq_read(), which must not sleep. */
	conn->work |= WORK_STOP;
	ucm_job_submit_at(&agent->jobs, &conn->job, agent->now + ucm_next_pause(&conn->stop_pause));
}

static void work_connect(struct ucm_agent_conn *conn)
{
	struct ucm_agent *agent = conn->agent;
	const struct ucm_qp_peer peer = {
		.path = conn->remote->path,
		.qpn = conn->qp_params.remote_qpn,
		.send_psn = conn->qp_params.send_psn,
		.recv_psn = conn->qp_params.recv_psn,
		.mtu = conn->qp_params.mtu,
		.responder_resources = conn->qp_params.depth.responder,
		.initiator_depth = conn->qp_params.depth.initiator,
		.has_fallback = conn->has_fallback,
	};
	uint64_t cost;
	int err;

	ucm_unlock(&agent->lock);
	cost = ucm_now();
	err = ucm_qp_start_rc(&agent->dev, conn->qp->qp, &peer);
	cost = ucm_now() - cost;
	ucm_agent_lock(agent);
	ucm_remote_port_note_cost(conn->remote, cost);
	if (conn->id) {
		conn->end.err = -err;
		ucm_cm_qp_ready(agent->cm, conn->id, err, agent->now);
	}
}

static void work_path(struct ucm_agent_conn *conn)
{
	struct ucm_agent *agent = conn->agent;
	struct ucm_path path = { .lid = conn->alt_path.lid, .sl = conn->alt_path.sl };
	const uint16_t local_lid = conn->alt_path.local_lid;
	int err;

	memcpy(path.gid, conn->alt_path.gid, sizeof(path.gid));
	ucm_unlock(&agent->lock);
	err = conn->single_path ? -ECONNREFUSED
	                        : ucm_qp_load_alt(&agent->dev, conn->qp->qp, local_lid, &path);
	ucm_agent_lock(agent);
	if (conn->id)
		ucm_cm_path_ready(agent->cm, conn->id, err, agent->now);
}

static void work_probe(struct ucm_agent_conn *conn)
{
	ucm_unlock(&conn->agent->lock);
	conn->ops->probe(conn);
	ucm_agent_lock(conn->agent);
}

void ucm_agent_conn_work(struct ucm_job *job)
{
	struct ucm_agent_conn *conn = ucm_container_of(job, struct ucm_agent_conn, job);

	while (conn->work) {
		const unsigned int work = conn->work & -conn->work;

		conn->work &= ~work;
		if (work == WORK_STOP) {
			work_stop(conn);
			return;
		}
		if (work == WORK_CONNECT)
			work_connect(conn);
		else if (work == WORK_PATH)
			work_path(conn);
		else
			work_probe(conn);
	}
}

/* A cached answer may be stale. If the question cannot be sent, the handshake goes on without. */
static void look_up_again(struct ucm_agent_conn *conn)
{
	struct ucm_agent *agent = conn->agent;
	struct ucm_addr native;

	if (conn->lookup.entry)
		return;
	ucm_resolver_forget(agent->resolver, &conn->connect_addr.to);
	(void)ucm_resolver_lookup(agent->resolver, &conn->connect_addr.to, &conn->lookup,
	                          agent->now, &native);
}

static bool conn_was_looked_up(const struct ucm_agent_conn *conn)
{
	return conn->target.qpn && !ucm_addr_is_native(&conn->connect_addr.to);
}

static void *on_request(void *host, void *listener_owner, const struct ucm_cm_request *request)
{
	struct ucm_listener *listener = listener_owner;
	struct ucm_agent_conn *conn = listener->request(listener, request);

	if (!conn)
		return NULL;
	conn->id = request->id;
	conn->refs++;
	ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_REQUESTED);
	conn->listener = listener;
	LIST_INSERT_HEAD(&listener->pending, conn, pending);
	listener_count(conn, listener, 1);
	return conn;
}

static void on_qp_connect(void *host, void *owner, void *peer, const struct ucm_cm_qp_params *qp)
{
	struct ucm_agent_conn *conn = owner;

	ucm_resolver_cancel(conn->agent->resolver, &conn->lookup);
	conn->qp_id = conn->id;
	conn->qp_params = *qp;
	conn->peer = peer;
	conn->peer->refs++;
	conn->remote = conn->peer->remote;
	conn->activity = &conn->peer->activity;
	conn->job.group = &conn->remote->group;
	work_add(conn, WORK_CONNECT);
}

static void on_established(void *host, void *owner, uint32_t remote_qpn, const uint8_t *data,
                           size_t len)
{
	struct ucm_agent *agent = host;
	struct ucm_agent_conn *conn = owner;

	ucm_resolver_cancel(agent->resolver, &conn->lookup);
	if (conn->remote)
		ucm_remote_port_note_handshake(conn->remote);
	if (conn->started_at)
		ucm_stats_connect_time(agent->stats, agent->now - conn->started_at);
	ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_CONNECTED);
	conn->ops->connected(conn, remote_qpn, data, len);
}

static int cause_error(const struct ucm_agent_conn *conn, enum ucm_cm_cause cause)
{
	switch (cause) {
	case UCM_CM_REJECTED:
	case UCM_CM_NO_LISTENER:
	case UCM_CM_INCOMPATIBLE:
		return ECONNREFUSED;
	case UCM_CM_TIMED_OUT:
	case UCM_CM_PEER_DEAD:
		return ETIMEDOUT;
	case UCM_CM_PEER_RESTARTED:
		return ECONNRESET;
	case UCM_CM_QP_FAILED:
		return conn->end.err ? conn->end.err : EIO;
	default:
		return ECONNABORTED;
	}
}

static void on_closed(void *host, void *owner, enum ucm_cm_cause cause, const uint8_t *data,
                      size_t len)
{
	struct ucm_agent_conn *conn = owner;

	conn->id = 0;
	/* A restarted server may have its old QP number, with the service on another port. */
	if (cause == UCM_CM_NO_LISTENER && !conn->qp_id && conn_was_looked_up(conn) &&
	    !conn->target_is_fresh) {
		look_up_again(conn);
		if (conn->lookup.entry)
			return;
	}
	if (len)
		memcpy(conn->end.data, data, len);
	conn->end.data_len = len;
	conn_end(conn, (int)cause, cause_error(conn, cause));
}

static void on_released(void *host, void *owner)
{
	ucm_agent_conn_unref(owner);
}

static void on_unanswered(void *host, void *owner)
{
	if (conn_was_looked_up(owner))
		look_up_again(owner);
}

static bool on_data_arrived(void *host, void *peer)
{
	return atomic_exchange(&((struct ucm_peer_handle *)peer)->activity, false);
}

static void on_probe(void *host, void *owner)
{
	work_add(owner, WORK_PROBE);
}

static void on_path_load(void *host, void *owner, const struct ucm_cm_path *path)
{
	struct ucm_agent_conn *conn = owner;

	conn->alt_path = *path;
	work_add(conn, WORK_PATH);
}

static void on_path_done(void *host, void *owner, int err)
{
	struct ucm_agent_conn *conn = owner;

	conn->ops->path_done(conn, err);
}

static void on_trace(void *host, const struct ucm_cm_status *status)
{
	struct ucm_agent *agent = host;

	ucm_stats_connection(agent->stats, status, agent->now);
}

const struct ucm_cm_actions ucm_agent_actions = {
	.peer_open = ucm_peer_handle_open,
	.peer_close = ucm_peer_handle_close,
	.peer_mtu = ucm_peer_handle_mtu,
	.send = ucm_peer_handle_send,
	.request = on_request,
	.qp_connect = on_qp_connect,
	.established = on_established,
	.closed = on_closed,
	.released = on_released,
	.repeating = ucm_peer_handle_repeating,
	.unanswered = on_unanswered,
	.data_arrived = on_data_arrived,
	.probe = on_probe,
	.path_load = on_path_load,
	.path_done = on_path_done,
	.trace = on_trace,
};
