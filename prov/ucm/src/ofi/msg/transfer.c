/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/transfer.h"

#include "ofi/ep/receive.h"
#include "ofi/msg/rxm.h"

static ssize_t credited_post(struct ucm_msg_ep *ep, struct ibv_send_wr *wr,
                             const struct ucm_post *post, uint64_t flags)
{
	ssize_t ret;

	if (!ucm_rxm_take_credit(ep, flags))
		return -FI_EAGAIN;
	ret = ucm_wq_send(&ep->qp.send, wr, post);
	if (ret)
		ucm_rxm_refund_credit(ep);
	return ret;
}

/* @wr has room for its entries. */
static inline ssize_t transmit(struct ucm_msg_ep *ep, struct ibv_send_wr *wr,
                               const struct ucm_transmit *op)
{
	const bool reads = wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_RDMA_WRITE;
	const enum ucm_ep_state state = ep->base.state;
	struct ucm_post post;
	int err = ucm_transmit_check(&ep->base, state, op->flags);

	if (!err && reads && state == UCM_EP_READY && !ep->agreed_depth.initiator)
		err = ucm_fail(-FI_EOPNOTSUPP, "the connection's read depth is 0");
	if (!err)
		err = ucm_transmit_build(&ep->base, op, 0, wr, &post);
	if (err)
		return err;
	/* Everything else is in order already; only reads and atomics can be overtaken. */
	if (op->flags & FI_FENCE)
		wr->send_flags |= IBV_SEND_FENCE;
	/* Sends, and writes with CQ data, use up a receive of the peer. */
	if (ep->base.domain->under_rxm && !reads && wr->opcode != IBV_WR_RDMA_WRITE)
		return credited_post(ep, wr, &post, op->flags);
	return ucm_wq_send(&ep->qp.send, wr, &post);
}

ssize_t ucm_msg_send(struct ucm_ep *base, const struct ucm_transmit *op)
{
	struct ibv_sge sges[UCM_IOV_MAX];
	struct ibv_send_wr wr = { .sg_list = sges, .opcode = IBV_WR_SEND };

	return transmit(ucm_msg_ep_of(&base->fid.fid), &wr, op);
}

ssize_t ucm_msg_transmit(struct ucm_msg_ep *ep, struct ibv_send_wr *wr,
                         const struct ucm_transmit *op)
{
	struct ibv_sge sges[UCM_IOV_MAX];
	ssize_t ret;

	wr->sg_list = sges;
	ret = transmit(ep, wr, op);
	wr->sg_list = NULL;
	return ret;
}

ssize_t ucm_msg_recv(struct ucm_ep *base, const struct ucm_buffers *buffers, void *context,
                     uint64_t flags)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&base->fid.fid);
	struct ibv_sge sges[UCM_IOV_MAX];
	struct ibv_recv_wr wr = { .sg_list = sges };
	struct ucm_post post;
	ssize_t ret;

	if (ep->srx)
		return ucm_fail(-FI_EOPBADSTATE, "receives go to the endpoint's shared context");
	wr.num_sge = ucm_receive_build(base, buffers, context, flags, 0, sges, &post);
	if (wr.num_sge < 0)
		return wr.num_sge;
	ret = ucm_wq_recv(&ep->qp.recv, &wr, &post);
	if (!ret && base->domain->under_rxm)
		ucm_rxm_grant_credits(ep, 1);
	return ret;
}
