/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/conn.h"

#include <errno.h>
#include <string.h>

#include "agent/actions.h"
#include "agent/progress.h"
#include "agent/remote_port.h"
#include "base/macros.h"
#include "util/log.h"
#include "util/timeout.h"

/* Tells the peer what this endpoint is called, where the datagram's source would mislead it. */
static void alias_choose(const struct ucm_connect_addr *connect_addr, const struct ucm_path *path,
                         struct ucm_cm_alias *alias)
{
	if (!ucm_addr_is_native(&connect_addr->name))
		*alias = (struct ucm_cm_alias){ .kind = UCM_CM_ALIAS_IP,
			                        .port = connect_addr->name.port };
	else if (memcmp(connect_addr->name.gid, path->local_gid, sizeof(path->local_gid)) != 0 ||
	         connect_addr->name.sl != path->sl)
		*alias = (struct ucm_cm_alias){ .kind = UCM_CM_ALIAS_GID,
			                        .port = connect_addr->name.sl };
	else
		return;
	memcpy(alias->addr, connect_addr->name.gid, sizeof(alias->addr));
}

static int target_connect(struct ucm_agent_conn *conn, const struct ucm_addr *target)
{
	struct ucm_agent *agent = conn->agent;
	struct ucm_cm_connect_attr connect_addr = {
		.port = target->port,
		.local_port = conn->connect_addr.reserved_port,
		.datagram = !conn->qp,
		.peer_connect = conn->connect_addr.peer_connect,
	};
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_path path;
	int err = ucm_dev_path_to(&agent->dev, target, conn->connect_addr.local_gid, &path);

	if (err)
		return err;
	connect_addr.route = (struct ucm_cm_route){
		.qpn = target->qpn, .lid = path.lid, .sl = path.sl, .encap = path.encap
	};
	memcpy(connect_addr.route.gid, path.gid, sizeof(path.gid));
	memcpy(connect_addr.route.local_gid, path.local_gid, sizeof(path.local_gid));
	alias_choose(&conn->connect_addr, &path, &connect_addr.alias);

	conn->refs++;
	err = ucm_cm_connect(agent->cm, &connect_addr, &conn->conn_param, conn, agent->now,
	                     &conn->id, &conn->local_port);
	if (err) {
		conn->refs--;
		return ucm_fail(err, "cannot connect to %s: %s", ucm_addr_format(target, text),
		                strerror(-err));
	}
	conn->target = *target;
	return 0;
}

static void lookup_done(struct ucm_lookup *lookup, int err, const struct ucm_addr *native)
{
	struct ucm_agent_conn *conn = ucm_container_of(lookup, struct ucm_agent_conn, lookup);

	/* While a REQ is out, only a definite answer to the contrary stops it. */
	if (conn->id &&
	    (err ? err != -ECONNREFUSED : !memcmp(native, &conn->target, sizeof(*native))))
		return;
	if (err) {
		ucm_agent_conn_fail(conn,
		                    err == -ECONNREFUSED ? UCM_CAUSE_NO_SERVICE : UCM_CAUSE_NO_HOST,
		                    -err);
		return;
	}
	ucm_agent_conn_hang_up(conn);
	conn->target_is_fresh = true;
	err = target_connect(conn, native);
	if (err)
		ucm_agent_conn_fail(conn, UCM_CAUSE_LOCAL, -err);
}

void ucm_agent_conn_init(struct ucm_agent_conn *conn, struct ucm_agent *agent,
                         const struct ucm_agent_conn_ops *ops)
{
	*conn = (struct ucm_agent_conn){
		.agent = agent,
		.ops = ops,
		.refs = 1,
		.job.run = ucm_agent_conn_work,
		.lookup.done = lookup_done,
	};
}

void ucm_agent_conn_retire(struct ucm_agent_conn *conn, struct ucm_qp *qp)
{
	struct ucm_agent *agent = conn->agent;

	ucm_agent_lock(agent);
	if (qp) {
		ucm_pool_timewait(agent->pool, qp);
		conn->timewait = qp;
	}
	ucm_agent_conn_unref(conn);
	ucm_agent_unlock(agent);
}

static void conn_start(struct ucm_agent_conn *conn)
{
	if (conn->qp) {
		conn->qp->event = ucm_agent_conn_qp_event;
		conn->qp->user = conn;
	}
	ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_CONNECTING);
}

static int connect_plain(struct ucm_agent_conn *conn)
{
	struct ucm_agent *agent = conn->agent;
	struct ucm_addr native;
	char text[UCM_ADDR_TEXT_MAX];
	const int err = ucm_resolver_lookup(agent->resolver, &conn->connect_addr.to, &conn->lookup,
	                                    agent->now, &native);

	if (!err)
		return target_connect(conn, &native);
	if (err == -EINPROGRESS)
		return 0;
	return ucm_fail(err, "cannot ask %s for its name: %s",
	                ucm_addr_format(&conn->connect_addr.to, text), strerror(-err));
}

int ucm_agent_conn_connect(struct ucm_agent_conn *conn, const struct ucm_connect_addr *connect_addr,
                           struct ucm_qp *qp, const struct ucm_cm_conn_param *conn_param)
{
	struct ucm_agent *agent = conn->agent;
	int err;

	ucm_agent_lock(agent);
	conn->connect_addr = *connect_addr;
	conn->qp = qp;
	conn->conn_param = *conn_param;
	conn->conn_param.data = conn->param_data;
	if (conn_param->data_len)
		memcpy(conn->param_data, conn_param->data, conn_param->data_len);
	conn->started_at = agent->now;

	if (agent->dead)
		err = ucm_fail(-ENODEV, "%s is gone", agent->dev.port.device);
	else
		err = ucm_addr_is_native(&connect_addr->to)
		              ? target_connect(conn, &connect_addr->to)
		              : connect_plain(conn);
	if (err)
		conn->qp = NULL;
	else
		conn_start(conn);
	ucm_agent_progress_unlock(agent);
	return err;
}

int ucm_agent_conn_accept(struct ucm_agent_conn *conn, struct ucm_qp *qp,
                          const struct ucm_cm_conn_param *conn_param)
{
	struct ucm_agent *agent = conn->agent;
	int err = 0;

	ucm_agent_lock(agent);
	if (conn->state == UCM_AGENT_CONN_ABANDONED) {
		/* The caller learns it from an event, as it would have a moment later. */
		conn->qp = qp;
		conn_start(conn);
		ucm_agent_conn_fail(conn, conn->end.cause, conn->end.err);
	} else if (conn->state == UCM_AGENT_CONN_REQUESTED) {
		conn->qp = qp;
		err = ucm_cm_accept(agent->cm, conn->id, conn_param, agent->now);
		if (err)
			conn->qp = NULL;
		else if (conn->state == UCM_AGENT_CONN_REQUESTED)
			conn_start(conn);
		if (err)
			ucm_warn("cannot accept: %s",
			         err == -EINVAL ? "the requester needs a greater read depth"
			                        : strerror(-err));
	} else {
		err = ucm_fail(-EINVAL, "the request has been rejected");
	}
	ucm_agent_progress_unlock(agent);
	return err;
}

int ucm_agent_conn_reject(struct ucm_agent_conn *conn, const void *data, size_t len)
{
	struct ucm_agent *agent = conn->agent;
	int err = 0;

	ucm_agent_lock(agent);
	if (conn->state == UCM_AGENT_CONN_REQUESTED)
		err = ucm_cm_reject(agent->cm, conn->id, data, len, agent->now);
	else if (conn->state != UCM_AGENT_CONN_ABANDONED && !conn->closed)
		err = ucm_fail(-EINVAL, "the request has been accepted");
	if (!err) {
		conn->id = 0;
		ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_ENDED);
	}
	ucm_agent_progress_unlock(agent);
	return err;
}

bool ucm_agent_conn_close(struct ucm_agent_conn *conn)
{
	struct ucm_agent *agent = conn->agent;
	bool owed;

	ucm_agent_lock(agent);
	owed = conn->state == UCM_AGENT_CONN_STOPPING;
	if (conn->state == UCM_AGENT_CONN_CONNECTING || conn->state == UCM_AGENT_CONN_CONNECTED) {
		conn->end.cause = UCM_CAUSE_SHUTDOWN;
		conn->end.err = conn->state == UCM_AGENT_CONN_CONNECTED ? 0 : ECONNABORTED;
		owed = true;
	}
	conn->closed = true;
	ucm_agent_conn_set_state(conn, UCM_AGENT_CONN_ENDED);
	ucm_resolver_cancel(agent->resolver, &conn->lookup);
	ucm_agent_conn_hang_up(conn);
	ucm_job_cancel(&agent->jobs, &conn->job);
	if (conn->qp)
		conn->qp->user = NULL;
	while (conn->qp_id && !ucm_agent_conn_stop_qp(conn)) {
		ucm_agent_unlock(agent);
		ucm_sleep(ucm_next_pause(&conn->stop_pause));
		ucm_agent_lock(agent);
	}
	if (conn->peer)
		ucm_peer_handle_close(agent, conn->peer);
	conn->peer = NULL;
	conn->qp = NULL;
	conn->remote = NULL;
	conn->job.group = NULL;
	ucm_agent_progress_unlock(agent);
	return owed;
}

void ucm_agent_conn_notify(struct ucm_agent_conn *conn, enum ucm_agent_conn_event event)
{
	struct ucm_agent *agent = conn->agent;

	ucm_agent_lock(agent);
	if (conn->id && event == UCM_AGENT_CONN_DATA_SEEN)
		ucm_cm_data_seen(agent->cm, conn->id, agent->now);
	else if (conn->id && event == UCM_AGENT_CONN_PROBE_OK)
		ucm_cm_probe_ok(agent->cm, conn->id, agent->now);
	else if (conn->id && conn->qp)
		ucm_cm_qp_failed(agent->cm, conn->id, agent->now);
	ucm_agent_unlock(agent);
}

int ucm_agent_conn_propose_path(struct ucm_agent_conn *conn, const struct ucm_cm_path *path)
{
	struct ucm_agent *agent = conn->agent;
	int err = -ENOTCONN;

	ucm_agent_lock(agent);
	if (conn->id)
		err = ucm_cm_propose_path(agent->cm, conn->id, path, agent->now);
	ucm_agent_progress_unlock(agent);
	return err ? ucm_fail(err, "cannot propose an alternate path: %s", strerror(-err)) : 0;
}

uint16_t ucm_agent_conn_local_port(struct ucm_agent_conn *conn, uint16_t reserved)
{
	uint16_t port;

	ucm_agent_lock(conn->agent);
	if (!conn->local_port)
		conn->local_port = conn->connect_addr.reserved_port = reserved;
	port = conn->local_port;
	ucm_agent_unlock(conn->agent);
	return port;
}

const char *ucm_cause_text(int cause)
{
	switch (cause) {
	case UCM_CAUSE_SHUTDOWN:
		return "shut down by this side";
	case UCM_CAUSE_NO_SERVICE:
		return "no listener has that host and port; the server may be down, or running "
		       "verbs";
	case UCM_CAUSE_NO_HOST:
		return "the host does not answer on that UDP port";
	case UCM_CAUSE_LOCAL:
		return "this side could not start the handshake";
	case UCM_CAUSE_DEVICE_GONE:
		return "the adapter was removed or has failed";
	default:
		return ucm_cm_cause_text((enum ucm_cm_cause)cause);
	}
}
