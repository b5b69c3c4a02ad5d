/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep.h"

#include "agent/listener.h"
#include "ofi/attr.h"
#include "util/log.h"
#include "util/macros.h"
#include "verbs/buffer.h"
#include "verbs/qp.h"

static void side_bind(struct ucm_ep_side *side, struct ucm_cq *cq, uint64_t flags)
{
	side->cq = cq;
	side->queue.selective = flags & FI_SELECTIVE_COMPLETION;
	cq->refs++;
}

static int cq_bind(struct ucm_ep *ep, struct fid *fid, uint64_t flags)
{
	struct ucm_cq *cq = ucm_cq_of(fid, ep->domain);

	if (!cq)
		return ucm_fail(-FI_EINVAL, "that is not a CQ of the endpoint's domain");
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
		return ucm_fail(-FI_EBADFLAGS, "a CQ is bound for FI_TRANSMIT, FI_RECV or both");
	if (((flags & FI_TRANSMIT) && ep->tx.cq) || ((flags & FI_RECV) && ep->rx.cq))
		return ucm_fail(-FI_EINVAL, "a CQ is already bound for that direction");
	if (flags & FI_TRANSMIT)
		side_bind(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		side_bind(&ep->rx, cq, flags);
	return 0;
}

int ucm_ep_bind_resource(struct ucm_ep *ep, struct fid *fid, uint64_t flags)
{
	/* Only fi_connect() and fi_accept() need the EQ, so it may come after fi_enable(). */
	if (fid->fclass == FI_CLASS_EQ)
		return ucm_eq_hold(fid, &ep->eq);
	if (ep->state != UCM_EP_IDLE)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint is already enabled");
	if (fid->fclass == FI_CLASS_CQ)
		return cq_bind(ep, fid, flags);
	if (fid->fclass == FI_CLASS_AV && ep->datagram)
		return ucm_av_hold(fid, ep->domain, &ep->av);
	if (fid->fclass == FI_CLASS_SRX_CTX && !ep->datagram)
		return ucm_srx_hold(fid, ep->domain, &ep->srx);
	return ucm_fail(-FI_EINVAL, "that kind of object cannot be bound to this endpoint");
}

static int bindings_check(const struct ucm_ep *ep)
{
	const uint64_t directions = ep->caps & (FI_SEND | FI_RECV | FI_READ | FI_WRITE);

	if ((!ep->tx.cq && !ep->rx.cq) || (!ep->tx.cq && (directions & ~FI_RECV)) ||
	    (!ep->rx.cq && (directions & FI_RECV)))
		return ucm_fail(-FI_ENOCQ,
		                "the endpoint needs a CQ for each direction that it has");
	if (ep->datagram && !ep->av)
		return ucm_fail(-FI_ENOAV, "a datagram endpoint needs an address vector");
	if (ep->wants_srx && !ep->srx)
		return ucm_fail(-FI_EINVAL, "the endpoint needs its shared receive context");
	return 0;
}

/* A QP has both queues, so a direction without a CQ borrows the other's and is never posted to. */
static struct ucm_ledger *side_ledger(const struct ucm_ep_side *side,
                                      const struct ucm_ep_side *other)
{
	return &(side->cq ? side->cq : other->cq)->ledger;
}

static struct ucm_qp_shape shape_of(const struct ucm_ep *ep)
{
	return (struct ucm_qp_shape){
		.pd = ep->domain->pd,
		.send_set = &side_ledger(&ep->tx, &ep->rx)->set,
		.recv_set = &side_ledger(&ep->rx, &ep->tx)->set,
		.srq = ep->srx ? ep->srx->srq : NULL,
		.cap = {
			.max_send_wr = ep->tx.queue.size + UCM_MARKERS_MAX,
			.max_recv_wr = ep->srx ? ep->srx->size : ep->rx.queue.size,
			.max_send_sge = (uint32_t)ep->tx.iov_limit,
			.max_recv_sge = (uint32_t)ep->rx.iov_limit + (ep->datagram ? 2 : 0),
			.max_inline_data = (uint32_t)ep->inject_size,
		},
		.type = ep->datagram ? IBV_QPT_UD : IBV_QPT_RC,
	};
}

int ucm_ep_reserve_port(struct ucm_ep *ep)
{
	/* A plain name's port is only shown to the peer, so any uCM port can go with it. */
	const bool shown_only = ucm_name_is_plain(&ep->name) && ep->name.shown.port;
	uint16_t port = shown_only ? 0 : ep->name.native.port;
	int err;

	if (ep->reserved_port)
		return 0;
	err = ucm_agent_reserve_port(ep->domain->agent, &port);
	if (err)
		return err;
	ep->reserved_port = ep->name.native.port = port;
	if (!shown_only)
		ep->name.shown.port = port;
	return 0;
}

int ucm_ep_rename(struct ucm_ep *ep, const struct ucm_name *name)
{
	uint16_t port = ep->datagram || ucm_name_is_plain(name) ? 0 : name->native.port;

	if (port != ep->reserved_port) {
		const int err = port ? ucm_agent_reserve_port(ep->domain->agent, &port) : 0;

		if (err)
			return err;
		if (ep->reserved_port)
			ucm_agent_release_port(ep->domain->agent, ep->reserved_port);
		ep->reserved_port = port;
	}
	ep->name = *name;
	return 0;
}

/* Makes the name of an endpoint that others dial or send to lead to it. */
static int name_publish(struct ucm_ep *ep)
{
	struct ucm_addr socket = ucm_name_socket(&ep->name);
	struct ucm_name *name = &ep->name;
	int err = 0;

	if (ep->datagram) {
		name->native.qpn = ep->qp->qp->qp_num;
		name->native.port = MAX(name->native.port, UCM_DGRAM_PORT);
	} else {
		err = ucm_ep_reserve_port(ep);
	}
	if (err)
		return err;
	if (!ucm_name_is_plain(name)) {
		name->shown = name->native;
		return 0;
	}
	err = ucm_agent_publish(ep->domain->agent, &socket, &name->native, &ep->service);
	if (!err)
		name->shown.port = socket.port;
	return err;
}

static int qp_prepare(struct ucm_ep *ep)
{
	struct ibv_qp *qp = ep->qp->qp;
	int err = ucm_queue_attach(&ep->tx.queue, side_ledger(&ep->tx, &ep->rx), qp, false);

	if (!err)
		err = ucm_queue_attach(&ep->rx.queue, side_ledger(&ep->rx, &ep->tx), qp, true);
	if (!err && ep->datagram && !ep->headers)
		err = ucm_buffer_create(ep->domain->pd,
		                        (size_t)ep->rx.queue.size * UCM_GRH_SIZE + UCM_MTU_MAX,
		                        &ep->headers);
	if (!err && ep->datagram)
		err = ucm_qp_start_ud(qp);
	if (!err && (ep->datagram || ep->peer_connect))
		err = name_publish(ep);
	return err;
}

/* Returns every operation. The queues must be sealed. */
static void qp_stop(struct ucm_ep *ep)
{
	const bool flushing = !ucm_qp_stop(ep->qp->qp);

	ucm_queue_flush(&ep->tx.queue, flushing);
	ucm_queue_flush(&ep->rx.queue, flushing);
}

static bool queue_has_failed(struct ucm_queue *queue)
{
	bool failed;

	ucm_ledger_lock(queue->ledger);
	failed = queue->sealed;
	ucm_ledger_unlock(queue->ledger);
	return failed;
}

static void queue_unseal(struct ucm_queue *queue)
{
	ucm_ledger_lock(queue->ledger);
	queue->sealed = false;
	ucm_ledger_unlock(queue->ledger);
}

/* One failed operation disables a datagram endpoint. It comes back under its old name. */
static int dgram_revive(struct ucm_ep *ep)
{
	int err;

	if (!queue_has_failed(&ep->tx.queue) && !queue_has_failed(&ep->rx.queue))
		return 0;
	ucm_queue_seal(&ep->tx.queue);
	ucm_queue_seal(&ep->rx.queue);
	qp_stop(ep);
	err = ucm_qp_recover(ep->domain->dev, ep->qp->qp);
	if (!err)
		err = ucm_qp_start_ud(ep->qp->qp);
	if (err)
		return err;
	queue_unseal(&ep->tx.queue);
	queue_unseal(&ep->rx.queue);
	return 0;
}

static void failure_report(struct ucm_ep *ep)
{
	const bool lost = ucm_agent_is_dead(ep->domain->agent);
	struct ucm_eq *fallback = ep->domain->eq;

	if (ep->eq || (fallback && !ucm_eq_hold(&fallback->fid.fid, &ep->eq)))
		ucm_eq_post_error(ep->eq, &ep->events, &ep->fid.fid, lost ? FI_ENODEV : FI_EIO,
		                  lost ? UCM_CAUSE_DEVICE_GONE : UCM_CM_QP_FAILED,
		                  sizeof(struct fi_ucm_dgram_peer));
}

void ucm_dgram_fail(struct ucm_task *task)
{
	struct ucm_ep *ep = ucm_container_of(task, struct ucm_ep, failure);

	ucm_lock(&ep->lock);
	ucm_queue_seal(&ep->tx.queue);
	ucm_queue_seal(&ep->rx.queue);
	qp_stop(ep);
	failure_report(ep);
	ucm_unlock(&ep->lock);
}

int ucm_ep_enable(struct ucm_ep *ep)
{
	struct ucm_agent *agent = ep->domain->agent;
	struct ucm_qp_shape shape;
	int err;

	if (ep->state != UCM_EP_IDLE)
		return ep->datagram ? dgram_revive(ep) : 0;
	err = bindings_check(ep);
	if (err)
		return err;
	shape = shape_of(ep);
	err = ucm_pool_get(ucm_agent_pool(agent), &shape, &ep->qp);
	/* Queues count against the same locked-memory limit as cached registrations. */
	if (err == -FI_ENOMEM && ucm_mr_cache_flush(ep->domain->mr_cache))
		err = ucm_pool_get(ucm_agent_pool(agent), &shape, &ep->qp);
	if (err)
		return err;
	err = qp_prepare(ep);
	if (err) {
		ucm_pool_discard(ucm_agent_pool(agent), ucm_ep_take_qp(ep));
		return err;
	}
	if (ep->datagram)
		ucm_task_watch(&ep->failure, ep->qp);
	ucm_agent_attend_pool(agent);
	ep->state = ep->datagram ? UCM_EP_READY : UCM_EP_ENABLED;
	return 0;
}

void ucm_ep_stop(struct ucm_ep *ep)
{
	if (!ep->qp || ep->stopped)
		return;
	ep->stopped = true;
	ucm_queue_seal(&ep->tx.queue);
	ucm_queue_seal(&ep->rx.queue);
	ep->state = UCM_EP_ENDED;
	qp_stop(ep);
}

struct ucm_qp *ucm_ep_take_qp(struct ucm_ep *ep)
{
	struct ucm_qp *qp = ep->qp;

	ucm_queue_detach(&ep->tx.queue);
	ucm_queue_detach(&ep->rx.queue);
	ep->qp = NULL;
	return qp;
}

void ucm_ep_release(struct ucm_ep *ep)
{
	if (ep->service)
		ucm_agent_withdraw(ep->domain->agent, ep->service);
	if (ep->reserved_port)
		ucm_agent_release_port(ep->domain->agent, ep->reserved_port);
	ucm_buffer_destroy(ep->headers);
	if (ep->eq)
		ucm_eq_release(ep->eq, &ep->events);
	if (ep->tx.cq)
		ep->tx.cq->refs--;
	if (ep->rx.cq)
		ep->rx.cq->refs--;
	if (ep->av)
		ep->av->refs--;
	if (ep->srx)
		ep->srx->refs--;
}
