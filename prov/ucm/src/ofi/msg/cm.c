/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/cm.h"

#include "agent/listener.h"
#include "ofi/core/nosys.h"
#include "ofi/ep/handle.h"
#include "ofi/msg/events.h"
#include "util/log.h"

/* The checks that a connect and an accept have in common. Both enable the endpoint. */
static int handshake_prepare(struct ucm_msg_ep *ep, const void *data, size_t len)
{
	struct ucm_ep *base = &ep->base;
	const int err = ucm_ep_cm_check(base, data, len);

	if (err)
		return err;
	if (base->state == UCM_EP_ENDED)
		return ucm_fail(-FI_EOPBADSTATE, "an endpoint connects only once");
	if (base->state > UCM_EP_ENABLED)
		return ucm_fail(-FI_EISCONN, "the endpoint is already connected or connecting");
	return base->ops->enable(base);
}

/* Gives the endpoint a QP that can reach @dest, and describes that QP in @param. */
static int param_prepare(struct ucm_msg_ep *ep, const uint8_t dest[16], const void *data,
                         size_t len, struct ucm_cm_conn_param *param)
{
	const int err = ucm_ep_qp_bind(&ep->qp, &ep->base, dest);

	if (err) {
		if (ep->qp.phase == UCM_QP_STOPPED)
			ep->base.state = UCM_EP_ENDED;
		return err;
	}
	*param = (struct ucm_cm_conn_param){
		.data_qpn = ep->qp.qp->qp->qp_num,
		.depth = ep->depth,
		.data = data,
		.data_len = len,
	};
	return 0;
}

static int connect_locked(struct ucm_msg_ep *ep, const void *addr, const void *data, size_t len)
{
	struct ucm_ep *base = &ep->base;
	struct ucm_cm_conn_param param;
	struct ucm_ep_conn *conn;
	struct ucm_connect_addr connect_addr;
	int err = handshake_prepare(ep, data, len);

	if (!err && ep->conn)
		err = ucm_fail(-FI_EOPBADSTATE, "the endpoint was opened to accept a request");
	if (!err && !ucm_name_is_plain(&base->name) && base->name.native.port)
		err = ucm_msg_ep_reserve_port(ep);
	if (!err)
		err = ucm_ep_conn_prepare(base, FI_EP_MSG, addr, &connect_addr, &conn);
	if (err)
		return err;
	err = param_prepare(ep, connect_addr.to.gid, data, len, &param);
	if (err) {
		ucm_ep_conn_put(conn);
		return err;
	}
	connect_addr.reserved_port = ep->reserved_port;
	connect_addr.peer_connect = ep->peer_connect;
	ucm_ep_conn_assign(conn, base, &ucm_msg_conn_ops);
	conn->agent_conn.single_path = ep->single_path;

	/* The connection may be up before the call returns. */
	ep->peer = connect_addr.to;
	ep->conn = conn;
	base->state = UCM_EP_CONNECTING;
	err = ucm_agent_conn_connect(&conn->agent_conn, &connect_addr, ep->qp.qp, &param);
	if (err) {
		base->state = UCM_EP_ENABLED;
		ep->conn = NULL;
		ucm_ep_conn_put(conn);
	} else {
		ucm_wq_forget(&ep->qp.recv);
	}
	return err;
}

static int msg_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&fid->fid);
	int err;

	ucm_lock(&ep->base.lock);
	err = connect_locked(ep, addr, data, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

static int accept_locked(struct ucm_msg_ep *ep, const void *data, size_t len)
{
	struct ucm_ep_conn *conn = ep->conn;
	struct ucm_cm_conn_param param;
	int err = handshake_prepare(ep, data, len);

	if (err)
		return err;
	if (!conn)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint has no request to accept");
	err = param_prepare(ep, conn->peer_native.gid, data, len, &param);
	if (err)
		return err;
	ucm_wq_forget(&ep->qp.recv);
	ep->base.state = UCM_EP_CONNECTING;
	conn->agent_conn.single_path = ep->single_path;
	err = ucm_agent_conn_accept(&conn->agent_conn, ep->qp.qp, &param);
	if (err)
		ep->base.state = UCM_EP_ENABLED;
	else
		ucm_handle_settle(conn, true);
	return err;
}

static int msg_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&fid->fid);
	int err;

	ucm_lock(&ep->base.lock);
	err = accept_locked(ep, data, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

bool ucm_msg_disconnect(struct ucm_msg_ep *ep)
{
	struct ucm_ep_conn *conn = ep->conn;
	bool owed = false;

	if (ep->base.state == UCM_EP_READY)
		ucm_ep_qp_finish(&ep->qp);
	if (conn) {
		ucm_handle_settle(conn, false);
		owed = ucm_agent_conn_close(&conn->agent_conn);
	}
	ucm_ep_qp_stop_wait(&ep->qp);
	if (ep->qp.qp)
		ep->base.state = UCM_EP_ENDED;
	return owed;
}

static int msg_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&fid->fid);
	int err = 0;

	if (flags)
		return ucm_fail(-FI_EBADFLAGS, "fi_shutdown takes no flags");
	ucm_lock(&ep->base.lock);
	if (!ep->conn)
		err = ucm_fail(-FI_ENOTCONN, "the endpoint has no connection to shut down");
	else if (ucm_msg_disconnect(ep))
		ucm_ep_conn_report_end(ep->conn, NULL, 0);
	ucm_unlock(&ep->base.lock);
	return err;
}

/* On failure the old name stays. */
static int rename_locked(struct ucm_msg_ep *ep, const struct ucm_name *name)
{
	struct ucm_agent *agent = ep->base.domain->agent;
	const enum ucm_ep_state state = ep->base.state;
	uint16_t port = ucm_name_is_plain(name) ? 0 : name->native.port;

	if (ep->conn || state > UCM_EP_ENABLED || (state == UCM_EP_ENABLED && ep->peer_connect))
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint's name is already in use");
	if (port != ep->reserved_port) {
		const int err = port ? ucm_agent_reserve_port(agent, &port) : 0;

		if (err)
			return err;
		if (ep->reserved_port)
			ucm_agent_release_port(agent, ep->reserved_port);
		ep->reserved_port = port;
	}
	ep->base.name = *name;
	return 0;
}

static int msg_setname(fid_t fid, void *addr, size_t len)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(fid);
	struct ucm_name name;
	int err = ucm_name_from_sockaddr(ep->base.domain->agent, addr, len, &name);

	if (err)
		return err;
	ucm_lock(&ep->base.lock);
	err = rename_locked(ep, &name);
	ucm_unlock(&ep->base.lock);
	return err;
}

/* The endpoint takes a port of its own only if it is asked for its name before it connects. */
static int name_complete(struct ucm_msg_ep *ep)
{
	struct ucm_ep_conn *conn = ep->conn;
	struct ucm_name *name = &ep->base.name;
	int err;

	if (ep->peer_connect)
		return ucm_ep_check_named(&ep->base);
	if (!name->shown.port && conn)
		ucm_name_set_port(name, ucm_agent_conn_local_port(&conn->agent_conn, 0));
	if (name->shown.port)
		return 0;
	err = ucm_msg_ep_reserve_port(ep);
	/* A connect that is still looking its peer up must use the port that is given out here. */
	if (!err && conn)
		ucm_name_set_port(name,
		                  ucm_agent_conn_local_port(&conn->agent_conn, ep->reserved_port));
	return err;
}

static int msg_getname(fid_t fid, void *addr, size_t *len)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(fid);
	const struct ucm_name *name = &ep->base.name;
	int err;

	ucm_lock(&ep->base.lock);
	/* Asking for the length alone binds nothing. */
	err = addr && len && *len ? name_complete(ep) : 0;
	if (!err)
		err = ucm_addr_copy_out(&name->shown, name->short_form, addr, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

static int msg_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&fid->fid);
	int err;

	ucm_lock(&ep->base.lock);
	if (ep->conn)
		err = ucm_addr_copy_out(&ep->peer, ep->base.name.short_form, addr, len);
	else
		err = ucm_fail(-FI_ENOTCONN, "the endpoint has no peer");
	ucm_unlock(&ep->base.lock);
	return err;
}

struct fi_ops_cm ucm_msg_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = msg_setname,
	.getname = msg_getname,
	.getpeer = msg_getpeer,
	.connect = msg_connect,
	.listen = ucm_no_cm_listen,
	.accept = msg_accept,
	.reject = ucm_no_cm_reject,
	.shutdown = msg_shutdown,
	.join = ucm_no_cm_join,
};
