/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/events.h"

#include "util/log.h"

static struct ucm_msg_ep *ep_of(struct ucm_link *link)
{
	return ucm_container_of(ucm_connection_of(link)->ep, struct ucm_msg_ep, base);
}

static void link_connected(struct ucm_link *link, uint32_t remote_qpn, const uint8_t *data,
                           size_t len)
{
	struct ucm_msg_ep *ep = ep_of(link);

	ep->agreed_depth = link->qp_params.depth;
	ep->qp.send.activity = ep->qp.recv.activity = link->activity;
	ep->base.state = UCM_EP_READY;
	ucm_connection_report_connected(ucm_connection_of(link), NULL, 0, data, len);
}

static void link_ended(struct ucm_link *link)
{
	ucm_connection_report_end(ucm_connection_of(link), NULL, 0);
}

static void path_event_post(struct ucm_ep *ep, struct ucm_event *event, uint32_t type, int err)
{
	if (!event) {
		ucm_warn("no memory for an event about an alternate path");
		return;
	}
	ucm_event_set_entry(event, type, &ep->fid.fid, (uint64_t)err);
	ucm_eq_post(ep->eq, &ep->events, event);
}

static void link_path_done(struct ucm_link *link, int err)
{
	struct ucm_connection *conn = ucm_connection_of(link);
	struct ucm_event *event = atomic_exchange(&conn->path_done, NULL);

	path_event_post(conn->ep, event ? event : ucm_event_create(), FI_UCM_ALT_PATH_DONE, -err);
}

static void link_migrated(struct ucm_link *link)
{
	path_event_post(ucm_connection_of(link)->ep, ucm_event_create(), FI_UCM_PATH_MIGRATED, 0);
}

static bool link_stop(struct ucm_link *link)
{
	struct ucm_msg_ep *ep = ep_of(link);
	const bool done = ucm_ep_qp_stop(&ep->qp);

	ep->base.state = UCM_EP_ENDED;
	return done;
}

static void link_probe(struct ucm_link *link)
{
	struct ucm_msg_ep *ep = ep_of(link);

	if (ucm_queue_probe(&ep->qp.send))
		ucm_count(&ep->base.domain->dev->counters->probes);
}

const struct ucm_link_ops ucm_msg_link_ops = {
	.connected = link_connected,
	.ended = link_ended,
	.path_done = link_path_done,
	.migrated = link_migrated,
	.free = ucm_connection_link_free,
	.stop = link_stop,
	.probe = link_probe,
};

static void link_tell(struct ucm_msg_ep *ep, enum ucm_link_news news)
{
	struct ucm_connection *conn = ep->conn;

	if (conn)
		ucm_link_tell(&conn->link, news);
}

static void send_failed(struct ucm_queue *queue)
{
	link_tell(ucm_container_of(queue, struct ucm_msg_ep, qp.send), UCM_LINK_QP_FAILED);
}

static void probe_done(struct ucm_queue *queue)
{
	link_tell(ucm_container_of(queue, struct ucm_msg_ep, qp.send), UCM_LINK_PROBE_OK);
}

const struct ucm_queue_ops ucm_msg_send_queue_ops = {
	.failed = send_failed,
	.probe_done = probe_done,
};

static void recv_failed(struct ucm_queue *queue)
{
	link_tell(ucm_container_of(queue, struct ucm_msg_ep, qp.recv), UCM_LINK_QP_FAILED);
}

static void first_received(struct ucm_queue *queue)
{
	struct ucm_msg_ep *ep = ucm_container_of(queue, struct ucm_msg_ep, qp.recv);

	/* It matters only while the RTU is missing. Once connected, avoid the agent's lock. */
	if (ep->base.state == UCM_EP_CONNECTING)
		link_tell(ep, UCM_LINK_DATA_SEEN);
}

const struct ucm_queue_ops ucm_msg_recv_queue_ops = {
	.failed = recv_failed,
	.first_received = first_received,
};
