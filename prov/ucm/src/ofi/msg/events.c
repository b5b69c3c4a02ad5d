/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/events.h"

#include "util/log.h"

static struct ucm_msg_ep *ep_of(struct ucm_agent_conn *agent_conn)
{
	return ucm_container_of(ucm_ep_conn_of(agent_conn)->ep, struct ucm_msg_ep, base);
}

static void conn_connected(struct ucm_agent_conn *agent_conn, uint32_t remote_qpn,
                           const uint8_t *data, size_t len)
{
	struct ucm_msg_ep *ep = ep_of(agent_conn);

	ep->agreed_depth = agent_conn->qp_params.depth;
	ep->qp.send.activity = ep->qp.recv.activity = agent_conn->activity;
	ep->base.state = UCM_EP_READY;
	ucm_ep_conn_report_connected(ucm_ep_conn_of(agent_conn), NULL, 0, data, len);
}

static void conn_ended(struct ucm_agent_conn *agent_conn)
{
	ucm_ep_conn_report_end(ucm_ep_conn_of(agent_conn), NULL, 0);
}

static void path_event_post(struct ucm_ep *ep, struct ucm_eq_entry *entry, uint32_t type, int err)
{
	if (!entry) {
		ucm_warn("no memory for an event about an alternate path");
		return;
	}
	ucm_eq_entry_set(entry, type, &ep->fid.fid, (uint64_t)err);
	ucm_eq_post(ep->eq, &ep->events, entry);
}

static void conn_path_done(struct ucm_agent_conn *agent_conn, int err)
{
	struct ucm_ep_conn *conn = ucm_ep_conn_of(agent_conn);
	struct ucm_eq_entry *entry = atomic_exchange(&conn->path_done, NULL);

	path_event_post(conn->ep, entry ? entry : ucm_eq_entry_create(), FI_UCM_ALT_PATH_DONE,
	                -err);
}

static void conn_migrated(struct ucm_agent_conn *agent_conn)
{
	path_event_post(ucm_ep_conn_of(agent_conn)->ep, ucm_eq_entry_create(), FI_UCM_PATH_MIGRATED,
	                0);
}

static bool conn_stop(struct ucm_agent_conn *agent_conn)
{
	struct ucm_msg_ep *ep = ep_of(agent_conn);
	const bool done = ucm_ep_qp_stop(&ep->qp);

	ep->base.state = UCM_EP_ENDED;
	return done;
}

static void conn_probe(struct ucm_agent_conn *agent_conn)
{
	struct ucm_msg_ep *ep = ep_of(agent_conn);

	if (ucm_wq_probe(&ep->qp.send))
		ucm_count(&ep->base.domain->dev->counters->probes);
}

const struct ucm_agent_conn_ops ucm_msg_conn_ops = {
	.connected = conn_connected,
	.ended = conn_ended,
	.path_done = conn_path_done,
	.migrated = conn_migrated,
	.free = ucm_ep_conn_free,
	.stop = conn_stop,
	.probe = conn_probe,
};

static void conn_notify(struct ucm_msg_ep *ep, enum ucm_agent_conn_event event)
{
	struct ucm_ep_conn *conn = ep->conn;

	if (conn)
		ucm_agent_conn_notify(&conn->agent_conn, event);
}

static void send_failed(struct ucm_wq *wq)
{
	conn_notify(ucm_container_of(wq, struct ucm_msg_ep, qp.send), UCM_AGENT_CONN_QP_FAILED);
}

static void probe_done(struct ucm_wq *wq)
{
	conn_notify(ucm_container_of(wq, struct ucm_msg_ep, qp.send), UCM_AGENT_CONN_PROBE_OK);
}

const struct ucm_wq_ops ucm_msg_send_wq_ops = {
	.failed = send_failed,
	.probe_done = probe_done,
};

static void recv_failed(struct ucm_wq *wq)
{
	conn_notify(ucm_container_of(wq, struct ucm_msg_ep, qp.recv), UCM_AGENT_CONN_QP_FAILED);
}

static void first_received(struct ucm_wq *wq)
{
	struct ucm_msg_ep *ep = ucm_container_of(wq, struct ucm_msg_ep, qp.recv);

	/* It matters only while the RTU is missing. Once connected, avoid the agent's lock. */
	if (ep->base.state == UCM_EP_CONNECTING)
		conn_notify(ep, UCM_AGENT_CONN_DATA_SEEN);
}

const struct ucm_wq_ops ucm_msg_recv_wq_ops = {
	.failed = recv_failed,
	.first_received = first_received,
};
