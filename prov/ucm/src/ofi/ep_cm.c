/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep_cm.h"

#include <string.h>

#include "ofi/handle.h"
#include "ofi/nosys.h"
#include "util/log.h"
#include "util/macros.h"

_Static_assert(FI_UCM_CM_DATA_SIZE == UCM_CM_DATA_MAX, "the public limit is the protocol's");

int ucm_cm_data_check(const void *data, size_t len)
{
	if (len > FI_UCM_CM_DATA_SIZE)
		return ucm_fail(-FI_EINVAL, "%zu bytes of private data; the limit is %d", len,
		                FI_UCM_CM_DATA_SIZE);
	return len && !data ? ucm_fail(-FI_EINVAL, "the private data is NULL") : 0;
}

int ucm_ep_adopt(struct ucm_ep *ep, const struct fid *handle)
{
	struct ucm_connection *conn;
	int err;

	if (!ep->datagram && (ep->conn || ep->peer_connect))
		return ucm_fail(-FI_EISCONN, "the endpoint is in use for another connection");
	err = ucm_handle_claim(handle, ep->domain->agent, ep->datagram, &conn);
	if (err)
		return err;
	if (ep->conn) {
		ucm_handle_settle(ep->conn, false);
		ucm_connection_discard(ep->conn);
	}
	conn->ep = ep;
	ep->conn = conn;
	if (!ep->datagram) {
		ep->name = conn->name;
		ep->peer = conn->peer;
		ep->depth = conn->depth;
	}
	return 0;
}

/* A handshake that has ended needs no further care, so it is freed when the next one starts. */
static void handshakes_reap(struct ucm_ep *ep)
{
	struct ucm_connection *conn = atomic_exchange(&ep->ended_handshakes, NULL), *next;

	for (; conn; conn = next) {
		next = conn->next_ended;
		TAILQ_REMOVE(&ep->handshakes, conn, entry);
		ucm_connection_discard(conn);
	}
}

static void handshakes_discard(struct ucm_ep *ep)
{
	for (struct ucm_connection *conn = TAILQ_FIRST(&ep->handshakes), *next; conn; conn = next) {
		next = TAILQ_NEXT(conn, entry);
		ucm_connection_discard(conn);
	}
}

/* What a connect and an accept have in common. */
static int offer_prepare(struct ucm_ep *ep, const void *data, size_t len,
                         struct ucm_cm_conn_param *offer)
{
	struct ucm_eq *fallback = ep->domain->eq;
	int err = ucm_cm_data_check(data, len);

	if (!err && !ep->eq && fallback)
		err = ucm_eq_hold(&fallback->fid.fid, &ep->eq);
	if (err)
		return err;
	if (!ep->eq)
		return ucm_fail(-FI_ENOEQ, "the endpoint has no EQ");
	if (!ep->datagram && ep->state == UCM_EP_ENDED)
		return ucm_fail(-FI_EOPBADSTATE, "an endpoint connects only once");
	if (!ep->datagram && ep->state > UCM_EP_ENABLED)
		return ucm_fail(-FI_EISCONN, "the endpoint is already connected or connecting");
	err = ucm_ep_enable(ep);
	if (err)
		return err;
	handshakes_reap(ep);
	*offer = (struct ucm_cm_conn_param){
		.data_qpn = ep->qp->qp->qp_num,
		.data = data,
		.data_len = len,
	};
	if (!ep->datagram)
		offer->depth = ep->depth;
	return 0;
}

static int dial_prepare(struct ucm_ep *ep, const void *addr, struct ucm_dial *dial)
{
	int err = 0;

	if (addr)
		err = ucm_peer_decode(addr, &dial->to);
	else if (ep->default_peer.port)
		dial->to = ep->default_peer;
	else
		err = ucm_fail(-FI_EINVAL, "fi_connect was given no address");
	if (!err && !ep->datagram && !ucm_name_is_plain(&ep->name) && ep->name.native.port)
		err = ucm_ep_reserve_port(ep);
	if (err)
		return err;
	dial->name = ep->name.shown;
	dial->reserved_port = ep->reserved_port;
	dial->peer_connect = ep->peer_connect;
	memcpy(dial->local_gid, ep->name.native.gid, sizeof(dial->local_gid));
	return 0;
}

static int dgram_connect(struct ucm_ep *ep, struct ucm_connection *conn,
                         const struct ucm_dial *dial, const struct ucm_cm_conn_param *offer)
{
	const int err = ucm_link_connect(&conn->link, dial, NULL, offer);

	if (!err)
		TAILQ_INSERT_TAIL(&ep->handshakes, conn, entry);
	return err;
}

static int msg_connect(struct ucm_ep *ep, struct ucm_connection *conn, const struct ucm_dial *dial,
                       const struct ucm_cm_conn_param *offer)
{
	int err;

	/* The connection may be up before the call returns. */
	ep->peer = dial->to;
	ep->conn = conn;
	ep->state = UCM_EP_CONNECTING;
	conn->link.single_path = ep->single_path;
	err = ucm_link_connect(&conn->link, dial, ep->qp, offer);
	if (err) {
		ep->state = UCM_EP_ENABLED;
		ep->conn = NULL;
	}
	return err;
}

static int connect_locked(struct ucm_ep *ep, const void *addr, const void *data, size_t len)
{
	struct ucm_cm_conn_param offer;
	struct ucm_dial dial;
	struct ucm_connection *conn;
	int err = offer_prepare(ep, data, len, &offer);

	if (!err && !ep->datagram && ep->conn)
		err = ucm_fail(-FI_EOPBADSTATE, "the endpoint was opened to accept a request");
	if (!err)
		err = dial_prepare(ep, addr, &dial);
	if (err)
		return err;
	conn = ucm_connection_create(ep->domain->agent, ep->datagram);
	if (!conn)
		return -FI_ENOMEM;
	conn->ep = ep;
	conn->peer = dial.to;
	conn->short_peer = addr ? ucm_sockaddr_is_short(addr) : ep->name.short_form;
	conn->name = ep->name;
	err = (ep->datagram ? dgram_connect : msg_connect)(ep, conn, &dial, &offer);
	if (err)
		ucm_connection_put(conn);
	return err;
}

static int ep_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	int err;

	ucm_lock(&ep->lock);
	err = connect_locked(ep, addr, data, len);
	ucm_unlock(&ep->lock);
	return err;
}

static int accept_locked(struct ucm_ep *ep, const void *data, size_t len)
{
	struct ucm_connection *conn = ep->conn;
	struct ucm_cm_conn_param offer;
	int err = offer_prepare(ep, data, len, &offer);

	if (err)
		return err;
	if (!conn)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint has no request to accept");
	if (!ep->datagram)
		ep->state = UCM_EP_CONNECTING;
	conn->link.single_path = ep->single_path;
	err = ucm_link_accept(&conn->link, ep->datagram ? NULL : ep->qp, &offer);
	if (err && !ep->datagram)
		ep->state = UCM_EP_ENABLED;
	if (err)
		return err;
	ucm_handle_settle(conn, true);
	if (ep->datagram) {
		TAILQ_INSERT_TAIL(&ep->handshakes, conn, entry);
		ep->conn = NULL;
	}
	return 0;
}

static int ep_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	int err;

	ucm_lock(&ep->lock);
	err = accept_locked(ep, data, len);
	ucm_unlock(&ep->lock);
	return err;
}

/* Returns whether the connection's final event has yet to be posted. */
static bool ep_end(struct ucm_ep *ep)
{
	struct ucm_connection *conn = ep->conn;
	bool owed = false;

	if (ep->state == UCM_EP_READY)
		ucm_queue_finish(&ep->tx.queue);
	if (conn) {
		ucm_handle_settle(conn, false);
		owed = ucm_link_close(&conn->link);
	}
	ucm_ep_stop(ep);
	return owed;
}

static int ep_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	int err = 0;

	if (flags)
		return ucm_fail(-FI_EBADFLAGS, "fi_shutdown takes no flags");
	ucm_lock(&ep->lock);
	if (ep->datagram || !ep->conn)
		err = ucm_fail(-FI_ENOTCONN, "the endpoint has no connection to shut down");
	else if (ep_end(ep))
		ucm_connection_report_end(ep->conn);
	ucm_unlock(&ep->lock);
	return err;
}

void ucm_ep_disconnect(struct ucm_ep *ep)
{
	struct ucm_agent *agent = ep->domain->agent;
	struct ucm_connection *conn = ep->conn;
	struct ucm_qp *qp;

	handshakes_discard(ep);
	ep_end(ep);
	qp = ucm_ep_take_qp(ep);
	/* Peers go on sending to a datagram QP's number for as long as they like. */
	if (qp && (ep->datagram || !conn)) {
		ucm_pool_discard(ucm_agent_pool(agent), qp);
		qp = NULL;
	}
	if (conn)
		ucm_link_retire(&conn->link, qp);
}

static int ep_setname(fid_t fid, void *addr, size_t len)
{
	struct ucm_ep *ep = ucm_container_of(fid, struct ucm_ep, fid.fid);
	struct ucm_name name;
	int err = ucm_name_from_sockaddr(ep->domain->agent, addr, len, &name);

	if (err)
		return err;
	ucm_lock(&ep->lock);
	if (ep->state == UCM_EP_IDLE ? ep->conn && !ep->datagram
	                             : ep->state > UCM_EP_ENABLED || ep->peer_connect || ep->conn)
		err = ucm_fail(-FI_EOPBADSTATE, "the endpoint's name is already in use");
	else
		err = ucm_ep_rename(ep, &name);
	ucm_unlock(&ep->lock);
	return err;
}

/* A connected endpoint takes a port of its own only if it is asked for its name beforehand. */
static int name_complete(struct ucm_ep *ep)
{
	struct ucm_connection *conn = ep->conn;
	int err;

	if (ep->datagram || ep->peer_connect)
		return ep->state != UCM_EP_IDLE
		               ? 0
		               : ucm_fail(-FI_EOPBADSTATE,
		                          "the endpoint is named when it is enabled");
	if (!ep->name.shown.port && conn)
		ucm_name_set_port(&ep->name, ucm_link_local_port(&conn->link, 0));
	if (ep->name.shown.port)
		return 0;
	err = ucm_ep_reserve_port(ep);
	/* The link is still looking its peer up, and must dial under the name given here. */
	if (!err && conn)
		ucm_name_set_port(&ep->name, ucm_link_local_port(&conn->link, ep->reserved_port));
	return err;
}

static int ep_getname(fid_t fid, void *addr, size_t *len)
{
	struct ucm_ep *ep = ucm_container_of(fid, struct ucm_ep, fid.fid);
	int err;

	ucm_lock(&ep->lock);
	/* Asking for the length alone binds nothing. */
	err = addr && len && *len ? name_complete(ep) : 0;
	if (!err)
		err = ucm_addr_copy_out(&ep->name.shown, ep->name.short_form, addr, len);
	ucm_unlock(&ep->lock);
	return err;
}

static int ep_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	int err;

	ucm_lock(&ep->lock);
	if (ep->datagram || !ep->conn)
		err = ucm_fail(-FI_ENOTCONN, "the endpoint has no peer");
	else
		err = ucm_addr_copy_out(&ep->peer, ep->name.short_form, addr, len);
	ucm_unlock(&ep->lock);
	return err;
}

struct fi_ops_cm ucm_ep_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ep_setname,
	.getname = ep_getname,
	.getpeer = ep_getpeer,
	.connect = ep_connect,
	.listen = ucm_no_cm_listen,
	.accept = ep_accept,
	.reject = ucm_no_cm_reject,
	.shutdown = ep_shutdown,
	.join = ucm_no_cm_join,
};
