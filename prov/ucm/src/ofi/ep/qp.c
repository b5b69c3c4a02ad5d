/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/qp.h"

#include "util/log.h"
#include "verbs/qp.h"
#include "wq/limits.h"

int ucm_ep_qp_check(const struct ucm_port *port, const struct fi_info *info)
{
	const size_t limit = ucm_wq_limit(port);

	if (info->tx_attr->size > limit || info->rx_attr->size > limit)
		return ucm_fail(-FI_EINVAL, "a queue of %s holds at most %zu entries", port->name,
		                limit);
	if (info->tx_attr->inject_size > port->max_inline)
		return ucm_fail(-FI_EINVAL, "inject_size is at most %u", port->max_inline);
	return 0;
}

/* A QP has both queues, so a direction without a CQ borrows the other's and is never posted to. */
static struct ucm_swcq *side_swcq(const struct ucm_ep_side *side, const struct ucm_ep_side *other)
{
	return &(side->cq ? side->cq : other->cq)->swcq;
}

struct ucm_qp_attr ucm_ep_qp_attr(const struct ucm_ep *ep, enum ibv_qp_type type)
{
	return (struct ucm_qp_attr){
		.pd = ep->domain->pd,
		.send_set = &side_swcq(&ep->tx, &ep->rx)->set,
		.recv_set = &side_swcq(&ep->rx, &ep->tx)->set,
		.cap = {
			.max_send_wr = ep->tx.size + UCM_ZERO_WRITES_MAX,
			.max_recv_wr = ep->rx.size,
			.max_send_sge = (uint32_t)ep->tx.iov_limit,
			.max_recv_sge = (uint32_t)ep->rx.iov_limit,
			.max_inline_data = (uint32_t)ep->inject_size,
		},
		.type = type,
	};
}

static int qp_get(const struct ucm_ep *ep, const struct ucm_qp_attr *qp_attr, const uint8_t *dest,
                  struct ucm_qp **qp)
{
	struct ucm_pool *pool = ucm_agent_pool(ep->domain->agent);
	const int err = ucm_pool_get(pool, qp_attr, dest, qp);

	/* Queues count against the same locked-memory limit as cached registrations. */
	if (err == -FI_ENOMEM && ucm_mr_cache_flush(ep->domain->mr_cache))
		return ucm_pool_get(pool, qp_attr, dest, qp);
	return err;
}

int ucm_ep_qp_open(struct ucm_ep_qp *qp, const struct ucm_ep *ep, const struct ucm_qp_attr *qp_attr,
                   const uint8_t *dest)
{
	int err = qp_get(ep, qp_attr, dest, &qp->qp);

	if (err)
		return err;
	qp->send.size = ep->tx.size;
	qp->recv.size = ep->rx.size;
	qp->recv.selective = ep->rx.selective;
	err = ucm_wq_attach(&qp->send, side_swcq(&ep->tx, &ep->rx), qp->qp->qp, false);
	if (!err)
		err = ucm_wq_attach(&qp->recv, side_swcq(&ep->rx, &ep->tx), qp->qp->qp, true);
	if (!err && ep->domain->dev->port.driver->keeps_route && qp_attr->type == IBV_QPT_RC &&
	    !qp_attr->srq)
		err = ucm_wq_save(&qp->recv);
	if (err)
		ucm_pool_discard(ucm_agent_pool(ep->domain->agent), ucm_ep_qp_take(qp));
	else
		ucm_agent_schedule_pool(ep->domain->agent);
	return err;
}

static int qp_replace(struct ucm_ep_qp *qp, const struct ucm_ep *ep, const uint8_t dest[16])
{
	struct ucm_pool *pool = ucm_agent_pool(ep->domain->agent);
	struct ucm_qp *old = qp->qp, *fit;
	int err = qp_get(ep, ucm_pool_attr_of(old), dest, &fit);
	int recv_err;

	if (err)
		return err;
	ucm_pool_bind(pool, fit, dest);
	qp->qp = fit;
	err = ucm_wq_move(&qp->send, fit->qp);
	recv_err = ucm_wq_move(&qp->recv, fit->qp);
	/* No peer knows the old number, so it needs no timewait. */
	ucm_pool_timewait(pool, old);
	ucm_pool_recycle(pool, old);
	ucm_agent_schedule_pool(ep->domain->agent);
	if (err || recv_err)
		ucm_ep_qp_stop_wait(qp);
	return err ? err : recv_err;
}

int ucm_ep_qp_bind(struct ucm_ep_qp *qp, const struct ucm_ep *ep, const uint8_t dest[16])
{
	return ucm_pool_bind(ucm_agent_pool(ep->domain->agent), qp->qp, dest)
	               ? 0
	               : qp_replace(qp, ep, dest);
}

/* How many completions and events are still to come from the adapter. */
static size_t flush_left(struct ucm_ep_qp *qp)
{
	/* A shared receive can complete until this event, so it is read before the CQ. */
	const bool may_take_receives = qp->qp->qp->srq && !qp->qp->last_wqe_reached &&
	                               !qp->recv.swcq->set.dev->port.driver->no_last_wqe_event;

	return may_take_receives + ucm_wq_collect(&qp->send) + ucm_wq_collect(&qp->recv);
}

bool ucm_ep_qp_stop(struct ucm_ep_qp *qp)
{
	if (!qp->qp || qp->phase == UCM_QP_STOPPED)
		return true;
	if (qp->phase == UCM_QP_RUNNING) {
		uint64_t limit;

		ucm_wq_set_error(&qp->send);
		ucm_wq_set_error(&qp->recv);
		limit = ucm_qp_stop(qp->qp->qp) ? 0 : UCM_QP_FLUSH_MAX;
		qp->flush_timeout = (struct ucm_timeout){ .silence = limit, .total = limit };
		qp->phase = UCM_QP_FLUSHING;
	}
	if (ucm_timeout_lasts(&qp->flush_timeout, flush_left(qp), ucm_now()))
		return false;
	/* Soft-RoCE does not flush what was posted after the QP failed. */
	ucm_wq_cancel(&qp->send);
	ucm_wq_cancel(&qp->recv);
	qp->phase = UCM_QP_STOPPED;
	return true;
}

void ucm_ep_qp_stop_wait(struct ucm_ep_qp *qp)
{
	for (uint64_t pause = 0; !ucm_ep_qp_stop(qp);)
		ucm_sleep(ucm_next_pause(&pause));
}

void ucm_ep_qp_finish(struct ucm_ep_qp *qp)
{
	struct ucm_timeout timeout;

	ucm_wq_finish_begin(&qp->send, &timeout);
	for (uint64_t pause = 0; !ucm_wq_finish_is_done(&qp->send, &timeout);)
		ucm_sleep(ucm_next_pause(&pause));
}

struct ucm_qp *ucm_ep_qp_take(struct ucm_ep_qp *qp)
{
	struct ucm_qp *taken = qp->qp;

	ucm_wq_detach(&qp->send);
	ucm_wq_detach(&qp->recv);
	qp->qp = NULL;
	return taken;
}
