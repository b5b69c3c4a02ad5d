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

static inline ssize_t buffer_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                                  void *context, uint64_t flags)
{
	const struct iovec iov = { (void *)buf, len };
	const struct ucm_transmit op = { .buffers = { &iov, &desc, 1 },
		                         .kind = FI_MSG | FI_SEND,
		                         .flags = flags,
		                         .context = context };

	return ucm_msg_send(ucm_ep_of(&fid->fid), &op);
}

/* Inlining all that these call lets the compiler drop the loops, and the tests of constants. */
static __attribute__((flatten)) ssize_t one_send(struct fid_ep *fid, const void *buf, size_t len,
                                                 void *desc, fi_addr_t dest, void *context)
{
	return buffer_send(fid, buf, len, desc, context, ucm_ep_of(&fid->fid)->tx.op_flags);
}

static __attribute__((flatten)) ssize_t one_inject(struct fid_ep *fid, const void *buf, size_t len,
                                                   fi_addr_t dest)
{
	return buffer_send(fid, buf, len, NULL, NULL, UCM_INJECT);
}

static __attribute__((flatten)) ssize_t one_recv(struct fid_ep *fid, void *buf, size_t len,
                                                 void *desc, fi_addr_t source, void *context)
{
	struct ucm_ep *ep = ucm_ep_of(&fid->fid);

	return ucm_msg_recv(ep, &(struct ucm_buffers){ &(struct iovec){ buf, len }, &desc, 1 },
	                    context, ep->rx.op_flags);
}

void ucm_msg_calls_specialise(struct fi_ops_msg *calls)
{
	calls->send = one_send;
	calls->inject = one_inject;
	calls->recv = one_recv;
}
