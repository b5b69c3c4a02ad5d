/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/connection.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/macros.h"

static struct ucm_connection *conn_of(struct ucm_link *link)
{
	return ucm_container_of(link, struct ucm_connection, link);
}

static void event_post(struct ucm_connection *conn, struct ucm_event **event)
{
	ucm_eq_post(conn->ep->eq, &conn->ep->events, *event);
	*event = NULL;
}

/* @data_qpn is 0 in an error. */
static void dgram_peer_append(const struct ucm_connection *conn, uint32_t data_qpn,
                              struct ucm_event *event)
{
	struct ucm_addr data_addr = conn->passive ? conn->peer_native : conn->link.target;
	union ucm_sockaddr name = { .in6 = { 0 } }, data = { .in6 = { 0 } };
	struct fi_ucm_dgram_peer peer;

	ucm_addr_encode(&conn->peer, conn->short_peer, &name);
	data_addr.qpn = data_qpn;
	data_addr.port = UCM_DGRAM_PORT;
	if (data_qpn)
		ucm_addr_encode(&data_addr, false, &data);
	peer = (struct fi_ucm_dgram_peer){ name.in6, data.in6 };
	ucm_event_append(event, &peer, sizeof(peer));
}

static void link_connected(struct ucm_link *link, uint32_t remote_qpn, const uint8_t *data,
                           size_t len)
{
	struct ucm_connection *conn = conn_of(link);
	struct ucm_ep *ep = conn->ep;

	ucm_event_set_cm(conn->connected, FI_CONNECTED, &ep->fid.fid, NULL);
	if (conn->datagram) {
		dgram_peer_append(conn, remote_qpn, conn->connected);
	} else {
		ep->agreed_depth = link->qp_params.depth;
		ep->state = UCM_EP_READY;
	}
	ucm_event_append(conn->connected, data, len);
	event_post(conn, &conn->connected);
}

static void end_log(const struct ucm_connection *conn)
{
	const int cause = conn->link.end.cause;
	const bool routine = cause == UCM_CM_DISCONNECTED || cause == UCM_CM_REJECTED ||
	                     cause == UCM_CM_CANCELLED || cause == UCM_CAUSE_SHUTDOWN;
	char text[UCM_ADDR_TEXT_MAX];

	if (!routine)
		ucm_warn("%s: %s", ucm_addr_format(&conn->peer, text), ucm_cause_text(cause));
}

void ucm_connection_report_end(struct ucm_connection *conn)
{
	const struct ucm_link_end *end = &conn->link.end;
	struct ucm_event *event = conn->final;

	end_log(conn);
	if (end->err) {
		event->err = end->err;
		event->cause = end->cause;
		event->fid = &conn->ep->fid.fid;
		event->peer = conn->peer;
		if (conn->datagram)
			dgram_peer_append(conn, 0, event);
		ucm_event_append(event, end->data, end->data_len);
	} else {
		ucm_event_set_cm(event, FI_SHUTDOWN, &conn->ep->fid.fid, NULL);
	}
	event_post(conn, &conn->final);
}

static void link_ended(struct ucm_link *link)
{
	struct ucm_connection *conn = conn_of(link);

	/* For a UD handshake, FI_CONNECTED was the final event. */
	if (!conn->datagram || link->end.err)
		ucm_connection_report_end(conn);
	if (conn->datagram) {
		struct ucm_connection *_Atomic *ended = &conn->ep->ended_handshakes;

		conn->next_ended = *ended;
		while (!atomic_compare_exchange_weak(ended, &conn->next_ended, conn))
			continue;
	}
}

static void path_event_post(struct ucm_connection *conn, struct ucm_event *event, uint32_t type,
                            int err)
{
	if (!event) {
		ucm_warn("no memory for an event about an alternate path");
		return;
	}
	ucm_event_set_entry(event, type, &conn->ep->fid.fid, (uint64_t)err);
	event_post(conn, &event);
}

static void link_path_done(struct ucm_link *link, int err)
{
	struct ucm_connection *conn = conn_of(link);
	struct ucm_event *event = atomic_exchange(&conn->path_done, NULL);

	path_event_post(conn, event ? event : ucm_event_create(), FI_UCM_ALT_PATH_DONE, -err);
}

static void link_migrated(struct ucm_link *link)
{
	path_event_post(conn_of(link), ucm_event_create(), FI_UCM_PATH_MIGRATED, 0);
}

static void link_stop(struct ucm_link *link)
{
	ucm_ep_stop(conn_of(link)->ep);
}

static void link_probe(struct ucm_link *link)
{
	struct ucm_ep *ep = conn_of(link)->ep;

	if (ucm_queue_probe(&ep->tx.queue))
		ucm_count(&ep->domain->dev->counters->probes);
}

void ucm_connection_put(struct ucm_connection *conn)
{
	if (atomic_fetch_sub(&conn->refs, 1) > 1)
		return;
	free(conn->connected);
	free(conn->final);
	free(conn->path_done);
	free(conn);
}

static void link_free(struct ucm_link *link)
{
	ucm_connection_put(conn_of(link));
}

static const struct ucm_link_ops link_ops = {
	.connected = link_connected,
	.ended = link_ended,
	.path_done = link_path_done,
	.migrated = link_migrated,
	.free = link_free,
	.stop = link_stop,
	.probe = link_probe,
};

struct ucm_connection *ucm_connection_create(struct ucm_agent *agent, bool datagram)
{
	struct ucm_connection *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	ucm_link_init(&conn->link, agent, &link_ops);
	conn->refs = 1;
	conn->datagram = datagram;
	conn->connected = ucm_event_create();
	conn->final = ucm_event_create();
	if (conn->connected && conn->final)
		return conn;
	ucm_connection_put(conn);
	return NULL;
}

void ucm_connection_discard(struct ucm_connection *conn)
{
	ucm_link_close(&conn->link);
	ucm_link_retire(&conn->link, NULL);
}

static void ep_tell(struct ucm_ep *ep, enum ucm_link_news news)
{
	struct ucm_connection *conn = ep->conn;

	/* The agent's lock is spared the first receive of a connection that is known to be up. */
	if (conn && (news != UCM_LINK_DATA_SEEN || ep->state == UCM_EP_CONNECTING))
		ucm_link_tell(&conn->link, news);
}

void ucm_connection_tell_tx(struct ucm_queue *queue, enum ucm_link_news news)
{
	ep_tell(ucm_container_of(queue, struct ucm_ep, tx.queue), news);
}

void ucm_connection_tell_rx(struct ucm_queue *queue, enum ucm_link_news news)
{
	ep_tell(ucm_container_of(queue, struct ucm_ep, rx.queue), news);
}
