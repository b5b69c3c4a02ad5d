/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/dgram/cm.h"

#include "ofi/core/nosys.h"
#include "ofi/ep/handle.h"
#include "util/log.h"

/* The header of the data in a handshake's event. @data_qpn is 0 in an error. */
static struct fi_ucm_dgram_peer peer_describe(const struct ucm_ep_conn *conn, uint32_t data_qpn)
{
	struct ucm_addr data_addr = conn->passive ? conn->peer_native : conn->agent_conn.target;
	union ucm_sockaddr name = { .in6 = { 0 } }, data = { .in6 = { 0 } };

	ucm_addr_encode(&conn->peer, conn->short_peer, &name);
	data_addr.qpn = data_qpn;
	data_addr.port = UCM_DGRAM_PORT;
	if (data_qpn)
		ucm_addr_encode(&data_addr, false, &data);
	return (struct fi_ucm_dgram_peer){ name.in6, data.in6 };
}

static void conn_connected(struct ucm_agent_conn *agent_conn, uint32_t remote_qpn,
                           const uint8_t *data, size_t len)
{
	struct ucm_ep_conn *conn = ucm_ep_conn_of(agent_conn);
	const struct fi_ucm_dgram_peer peer = peer_describe(conn, remote_qpn);

	ucm_ep_conn_report_connected(conn, &peer, sizeof(peer), data, len);
}

static void conn_ended(struct ucm_agent_conn *agent_conn)
{
	struct ucm_ep_conn *conn = ucm_ep_conn_of(agent_conn);
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&conn->ep->fid.fid);

	/* After a success, FI_CONNECTED was the final event. */
	if (agent_conn->end.err) {
		const struct fi_ucm_dgram_peer peer = peer_describe(conn, 0);

		ucm_ep_conn_report_end(conn, &peer, sizeof(peer));
	}
	conn->next_ended = ep->ended;
	while (!atomic_compare_exchange_weak(&ep->ended, &conn->next_ended, conn))
		continue;
}

static const struct ucm_agent_conn_ops conn_ops = {
	.connected = conn_connected,
	.ended = conn_ended,
	.free = ucm_ep_conn_free,
};

/* Frees the handshakes that have ended. Their callbacks cannot, since they run under the agent's
 * lock and so may not take the endpoint's.
 */
static void ended_free(struct ucm_dgram_ep *ep)
{
	for (struct ucm_ep_conn *conn = atomic_exchange(&ep->ended, NULL), *next; conn;
	     conn = next) {
		next = conn->next_ended;
		TAILQ_REMOVE(&ep->handshakes, conn, entry);
		ucm_ep_conn_discard(conn);
	}
}

static void request_discard(struct ucm_dgram_ep *ep)
{
	if (ep->request) {
		ucm_handle_settle(ep->request, false);
		ucm_ep_conn_discard(ep->request);
	}
}

void ucm_dgram_discard_handshakes(struct ucm_dgram_ep *ep)
{
	request_discard(ep);
	for (struct ucm_ep_conn *conn = TAILQ_FIRST(&ep->handshakes), *next; conn; conn = next) {
		next = TAILQ_NEXT(conn, entry);
		ucm_ep_conn_discard(conn);
	}
}

int ucm_dgram_adopt(struct ucm_dgram_ep *ep, const struct fid *handle)
{
	struct ucm_ep_conn *conn;
	const int err = ucm_handle_claim(handle, ep->base.domain->agent, FI_EP_DGRAM, &conn);

	if (err)
		return err;
	request_discard(ep);
	ucm_ep_conn_assign(conn, &ep->base, &conn_ops);
	ep->request = conn;
	return 0;
}

/* What a connect and an accept have in common. */
static int param_prepare(struct ucm_dgram_ep *ep, const void *data, size_t len,
                         struct ucm_cm_conn_param *param)
{
	int err = ucm_ep_cm_check(&ep->base, data, len);

	if (!err)
		err = ep->base.ops->enable(&ep->base);
	if (err)
		return err;
	ended_free(ep);
	*param = (struct ucm_cm_conn_param){ .data_qpn = ep->qp.qp->qp->qp_num,
		                             .data = data,
		                             .data_len = len };
	return 0;
}

static int connect_locked(struct ucm_dgram_ep *ep, const void *addr, const void *data, size_t len)
{
	struct ucm_cm_conn_param param;
	struct ucm_ep_conn *conn;
	struct ucm_connect_addr connect_addr;
	int err = param_prepare(ep, data, len, &param);

	if (!err)
		err = ucm_ep_conn_prepare(&ep->base, FI_EP_DGRAM, addr, &connect_addr, &conn);
	if (err)
		return err;
	ucm_ep_conn_assign(conn, &ep->base, &conn_ops);
	err = ucm_agent_conn_connect(&conn->agent_conn, &connect_addr, NULL, &param);
	if (err)
		ucm_ep_conn_put(conn);
	else
		TAILQ_INSERT_TAIL(&ep->handshakes, conn, entry);
	return err;
}

static int dgram_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&fid->fid);
	int err;

	ucm_lock(&ep->base.lock);
	err = connect_locked(ep, addr, data, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

static int accept_locked(struct ucm_dgram_ep *ep, const void *data, size_t len)
{
	struct ucm_ep_conn *conn = ep->request;
	struct ucm_cm_conn_param param;
	int err = param_prepare(ep, data, len, &param);

	if (err)
		return err;
	if (!conn)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint has no request to accept");
	err = ucm_agent_conn_accept(&conn->agent_conn, NULL, &param);
	if (err)
		return err;
	ucm_handle_settle(conn, true);
	TAILQ_INSERT_TAIL(&ep->handshakes, conn, entry);
	ep->request = NULL;
	return 0;
}

static int dgram_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&fid->fid);
	int err;

	ucm_lock(&ep->base.lock);
	err = accept_locked(ep, data, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

static int dgram_shutdown(struct fid_ep *fid, uint64_t flags)
{
	if (flags)
		return ucm_fail(-FI_EBADFLAGS, "fi_shutdown takes no flags");
	return ucm_fail(-FI_ENOTCONN, "a datagram endpoint has no connection to shut down");
}

static int dgram_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	return ucm_fail(-FI_ENOTCONN, "a datagram endpoint has no peer");
}

struct fi_ops_cm ucm_dgram_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ucm_ep_setname,
	.getname = ucm_ep_getname,
	.getpeer = dgram_getpeer,
	.connect = dgram_connect,
	.listen = ucm_no_cm_listen,
	.accept = dgram_accept,
	.reject = ucm_no_cm_reject,
	.shutdown = dgram_shutdown,
	.join = ucm_no_cm_join,
};
