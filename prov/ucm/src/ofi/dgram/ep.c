/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/dgram/ep.h"

#include <stdlib.h>

#include "ofi/core/nosys.h"
#include "ofi/dgram/cm.h"
#include "ofi/dgram/transfer.h"
#include "ofi/ep/handle.h"
#include "ofi/ep/option.h"
#include "util/log.h"
#include "verbs/buffer.h"
#include "verbs/qp.h"
#include "wq/limits.h"

static int dgram_bind(struct ucm_ep *base, struct fid *fid)
{
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&base->fid.fid);
	int err;

	if (fid->fclass == FI_CLASS_CONNREQ)
		return ucm_dgram_adopt(ep, fid);
	err = ucm_ep_check_idle(base);
	if (err)
		return err;
	if (fid->fclass == FI_CLASS_AV)
		return ucm_av_hold(fid, base->domain, &ep->av);
	return ucm_fail(-FI_EINVAL, "that kind of object cannot be bound to this endpoint");
}

static void failure_run(struct ucm_task *task)
{
	struct ucm_dgram_ep *ep = ucm_container_of(task, struct ucm_dgram_ep, failure);
	struct ucm_ep *base = &ep->base;
	const bool lost = ucm_agent_is_dead(base->domain->agent);

	ucm_lock(&base->lock);
	ucm_ep_qp_stop_wait(&ep->qp);
	if (ucm_ep_find_eq(base))
		ucm_eq_post_error(base->eq, &base->events, &base->fid.fid,
		                  lost ? FI_ENODEV : FI_EIO,
		                  lost ? UCM_CAUSE_DEVICE_GONE : UCM_CM_QP_FAILED,
		                  sizeof(struct fi_ucm_dgram_peer));
	ucm_unlock(&base->lock);
}

static int qp_start(struct ucm_dgram_ep *ep)
{
	struct ucm_ep *base = &ep->base;
	int err = ep->headers ? 0 : ucm_dgram_headers_create(ep);

	if (!err)
		err = ucm_qp_start_ud(ep->qp.qp->qp);
	if (err)
		return err;
	base->name.native.qpn = ep->qp.qp->qp->qp_num;
	base->name.native.port = MAX(base->name.native.port, UCM_DGRAM_PORT);
	return ucm_ep_publish(base);
}

static int qp_open(struct ucm_dgram_ep *ep)
{
	struct ucm_qp_attr qp_attr = ucm_ep_qp_attr(&ep->base, IBV_QPT_UD);
	int err;

	qp_attr.cap.max_recv_sge += UCM_DGRAM_EXTRA_SGES;
	err = ucm_ep_qp_open(&ep->qp, &ep->base, &qp_attr, NULL);
	if (err)
		return err;
	err = qp_start(ep);
	if (err)
		ucm_pool_discard(ucm_agent_pool(ep->base.domain->agent), ucm_ep_qp_take(&ep->qp));
	return err;
}

/* One failed operation disables the endpoint. It comes back under its old name. */
static int qp_recover(struct ucm_dgram_ep *ep)
{
	struct ucm_ep_qp *qp = &ep->qp;
	int err;

	if (!ucm_wq_in_error(&qp->send) && !ucm_wq_in_error(&qp->recv))
		return 0;
	ucm_ep_qp_stop_wait(qp);
	err = ucm_qp_recover(ep->base.domain->dev, qp->qp->qp);
	if (!err)
		err = ucm_qp_start_ud(qp->qp->qp);
	if (err)
		return err;
	qp->phase = UCM_QP_RUNNING;
	ucm_wq_clear_error(&qp->send);
	ucm_wq_clear_error(&qp->recv);
	return 0;
}

static int dgram_enable(struct ucm_ep *base)
{
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&base->fid.fid);
	int err;

	if (base->state != UCM_EP_IDLE)
		return qp_recover(ep);
	err = ucm_ep_check_cqs(base);
	if (!err && !ep->av)
		err = ucm_fail(-FI_ENOAV, "a datagram endpoint needs an address vector");
	if (!err)
		err = qp_open(ep);
	if (err)
		return err;
	ucm_task_watch(&ep->failure, ep->qp.qp);
	base->state = UCM_EP_READY;
	return 0;
}

static void dgram_close(struct ucm_ep *base)
{
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&base->fid.fid);

	ucm_task_cancel(&ep->failure);
	ucm_dgram_discard_handshakes(ep);
	if (ep->qp.qp) {
		ucm_ep_qp_finish(&ep->qp);
		ucm_ep_qp_stop_wait(&ep->qp);
		/* Peers may go on sending to its number at any time, so it is never reused. */
		ucm_pool_discard(ucm_agent_pool(base->domain->agent), ucm_ep_qp_take(&ep->qp));
	}
	ucm_buffer_destroy(ep->headers);
	if (ep->av)
		ep->av->refs--;
	ucm_ep_destroy(base);
	free(ep);
}

static const struct ucm_ep_ops dgram_ops = {
	.bind = dgram_bind,
	.enable = dgram_enable,
	.close = dgram_close,
	.send = ucm_dgram_send,
	.recv = ucm_dgram_recv,
};

static int dgram_getopt(fid_t fid, int level, int name, void *buf, size_t *len)
{
	return level == FI_OPT_ENDPOINT ? ucm_option_get_common(name, buf, len) : -FI_ENOPROTOOPT;
}

static int dgram_setopt(fid_t fid, int level, int name, const void *buf, size_t len)
{
	return -FI_ENOPROTOOPT;
}

static struct fi_ops_ep dgram_opt_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ucm_no_cancel,
	.getopt = dgram_getopt,
	.setopt = dgram_setopt,
	.tx_ctx = ucm_no_tx_ctx,
	.rx_ctx = ucm_no_rx_ctx,
	.rx_size_left = ucm_no_size_left,
	.tx_size_left = ucm_no_size_left,
};

/* As fi_getinfo() reports it: the GID's interface may have a smaller MTU than the port. */
static size_t datagram_limit(struct ucm_dev *dev)
{
	struct ucm_port port;

	ucm_dev_snapshot(dev, &port);
	return ucm_mtu_bytes(port.state.gids[0].mtu);
}

static int attr_apply(struct ucm_dgram_ep *ep, const struct fi_info *info)
{
	struct ucm_ep *base = &ep->base;
	int err;

	if (info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT)
		return ucm_fail(-FI_EINVAL, "a datagram endpoint has its own receive queue");
	base->fid.ops = &dgram_opt_ops;
	base->fid.cm = &ucm_dgram_cm_ops;
	base->max_msg_size = datagram_limit(base->domain->dev);
	ep->prefix_size = info->mode & FI_MSG_PREFIX ? UCM_GRH_SIZE : 0;
	ep->qp.recv.ops = &ucm_dgram_recv_wq_ops;
	TAILQ_INIT(&ep->handshakes);
	ucm_task_init(&ep->failure, base->domain->agent, failure_run);
	err = ucm_ep_take_name(base, info);
	if (err || !info->handle || ucm_handle_is_pep(info->handle))
		return err;
	/* The port in a request's src_addr is the listener's. */
	ucm_name_set_port(&base->name, 0);
	return ucm_dgram_adopt(ep, info->handle);
}

int ucm_dgram_ep_open(struct ucm_domain *domain, const struct fi_info *info, struct fid_ep **fid,
                      void *context)
{
	struct ucm_dgram_ep *ep;
	int err = ucm_ep_qp_check(&domain->dev->port, info);

	if (err)
		return err;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	err = ucm_ep_init(&ep->base, domain, info, &dgram_ops, context);
	if (err)
		goto free_ep;
	err = attr_apply(ep, info);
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
