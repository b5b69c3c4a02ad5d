/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/ep.h"

#include <stdlib.h>

#include "agent/listener.h"
#include "ofi/ep/handle.h"
#include "ofi/ep/rma_calls.h"
#include "ofi/msg/atomic.h"
#include "ofi/msg/cm.h"
#include "ofi/msg/events.h"
#include "ofi/msg/opt.h"
#include "ofi/msg/rma.h"
#include "ofi/msg/rxm.h"
#include "ofi/msg/transfer.h"
#include "util/log.h"

#define READ_DEPTH_DEFAULT 16

int ucm_msg_ep_reserve_port(struct ucm_msg_ep *ep)
{
	struct ucm_name *name = &ep->base.name;
	/* A plain name's port is only shown to the peer, so any service port can go with it. */
	const bool shown_only = ucm_name_is_plain(name) && name->shown.port;
	uint16_t port = shown_only ? 0 : name->native.port;
	int err;

	ucm_assert_held(&ep->base.lock);
	if (ep->reserved_port)
		return 0;
	err = ucm_agent_reserve_port(ep->base.domain->agent, &port);
	if (err)
		return err;
	ep->reserved_port = name->native.port = port;
	if (!shown_only)
		name->shown.port = port;
	return 0;
}

/* Makes the request @handle the one that fi_accept() answers. */
static int request_adopt(struct ucm_msg_ep *ep, const struct fid *handle)
{
	struct ucm_ep_conn *conn;
	int err;

	if (ep->conn || ep->peer_connect)
		return ucm_fail(-FI_EISCONN, "the endpoint is in use for another connection");
	err = ucm_handle_claim(handle, ep->base.domain->agent, FI_EP_MSG, &conn);
	if (err)
		return err;
	ucm_ep_conn_assign(conn, &ep->base, &ucm_msg_conn_ops);
	ep->conn = conn;
	ep->base.name = conn->name;
	ep->peer = conn->peer;
	ep->depth = conn->depth;
	return 0;
}

static int msg_bind(struct ucm_ep *base, struct fid *fid)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&base->fid.fid);
	int err;

	if (fid->fclass == FI_CLASS_CONNREQ)
		return request_adopt(ep, fid);
	err = ucm_ep_check_idle(base);
	if (err)
		return err;
	if (fid->fclass == FI_CLASS_SRX_CTX)
		return ucm_srx_hold(fid, base->domain, &ep->srx);
	return ucm_fail(-FI_EINVAL, "that kind of object cannot be bound to this endpoint");
}

static const uint8_t *likely_dest(const struct ucm_msg_ep *ep)
{
	if (ep->conn)
		return ep->conn->peer_native.gid;
	return ep->base.default_peer.port ? ep->base.default_peer.gid : NULL;
}

static int qp_open(struct ucm_msg_ep *ep)
{
	struct ucm_qp_attr qp_attr = ucm_ep_qp_attr(&ep->base, IBV_QPT_RC);
	int err;

	if (ep->srx) {
		qp_attr.srq = ep->srx->srq;
		qp_attr.cap.max_recv_wr = ep->srx->size;
	}
	err = ucm_ep_qp_open(&ep->qp, &ep->base, &qp_attr, likely_dest(ep));
	if (err || !ep->peer_connect)
		return err;
	/* The other side connects to this endpoint's own name. */
	err = ucm_msg_ep_reserve_port(ep);
	if (!err)
		err = ucm_ep_publish(&ep->base);
	if (err)
		ucm_pool_discard(ucm_agent_pool(ep->base.domain->agent), ucm_ep_qp_take(&ep->qp));
	return err;
}

static int msg_enable(struct ucm_ep *base)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&base->fid.fid);
	int err;

	if (base->state != UCM_EP_IDLE)
		return 0;
	err = ucm_ep_check_cqs(base);
	if (!err && ep->wants_srx && !ep->srx)
		err = ucm_fail(-FI_EINVAL, "the endpoint needs its shared receive context");
	if (!err)
		err = qp_open(ep);
	if (!err)
		base->state = UCM_EP_ENABLED;
	return err;
}

static void msg_close(struct ucm_ep *base)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&base->fid.fid);
	struct ucm_agent *agent = base->domain->agent;
	const bool under_rxm = base->domain->under_rxm;
	struct ucm_ep_conn *conn = ep->conn;
	struct ucm_qp *qp;

	ucm_msg_disconnect(ep);
	qp = ucm_ep_qp_take(&ep->qp);
	if (conn)
		ucm_agent_conn_retire(&conn->agent_conn, qp);
	else if (qp)
		ucm_pool_discard(ucm_agent_pool(agent), qp);
	if (ep->reserved_port)
		ucm_agent_release_port(agent, ep->reserved_port);
	if (ep->srx)
		ep->srx->refs--;
	ucm_ep_destroy(base);
	if (under_rxm)
		ucm_rxm_free_ep(ep);
	else
		free(ep);
}

static const struct ucm_ep_ops msg_ops = {
	.bind = msg_bind,
	.enable = msg_enable,
	.close = msg_close,
	.send = ucm_msg_send,
	.recv = ucm_msg_recv,
	.rma = ucm_msg_rma,
	.atomic = ucm_msg_atomic,
};

static void attr_apply(struct ucm_msg_ep *ep, const struct fi_info *info)
{
	struct ucm_domain *domain = ep->base.domain;
	const struct ibv_device_attr *device = &domain->dev->port.attr;

	ep->base.fid.ops = &ucm_msg_opt_ops;
	ep->msg_calls = *ep->base.fid.msg;
	ucm_msg_calls_specialise(&ep->msg_calls);
	ep->base.fid.msg = &ep->msg_calls;
	ep->base.fid.cm = &ucm_msg_cm_ops;
	ep->base.fid.rma = &ucm_ep_rma_calls;
	ep->base.fid.atomic = &ucm_ep_atomic_calls;
	ep->base.max_msg_size = ucm_dev_port_attr(domain->dev).max_msg_sz;
	ep->wants_srx = info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT;
	ep->depth.responder = (uint8_t)MIN(device->max_qp_rd_atom, READ_DEPTH_DEFAULT);
	ep->depth.initiator = (uint8_t)MIN(device->max_qp_init_rd_atom, READ_DEPTH_DEFAULT);
	ep->qp.send.ops = &ucm_msg_send_wq_ops;
	ep->qp.recv.ops = &ucm_msg_recv_wq_ops;
	ep->qp.send.peer = ep->qp.recv.peer = &ep->peer;
	/*
	 * A close can see that sends are moving only if they are signalled. Under rxm they never
	 * wait for the peer's application, which makes it safe to save most completions.
	 */
	ep->qp.send.sparse_signals = domain->under_rxm;
	ucm_rxm_credits_init(&ep->credits);
}

int ucm_msg_ep_open(struct ucm_domain *domain, const struct fi_info *info, struct fid_ep **fid,
                    void *context)
{
	struct ucm_msg_ep *ep;
	int err = ucm_ep_qp_check(&domain->dev->port, info);

	if (err)
		return err;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	err = ucm_ep_init(&ep->base, domain, info, &msg_ops, context);
	if (err)
		goto free_ep;
	attr_apply(ep, info);
	if (info->handle && !ucm_handle_is_pep(info->handle))
		err = request_adopt(ep, info->handle);
	else
		err = ucm_ep_take_name(&ep->base, info);
	if (err)
		goto destroy_base;
	*fid = &ep->base.fid;
	return 0;

destroy_base:
	ucm_ep_destroy(&ep->base);
free_ep:
	free(ep);
	return err;
}
