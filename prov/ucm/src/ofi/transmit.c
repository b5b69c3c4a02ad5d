/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/transmit.h"

#include <endian.h>

#include "ofi/flow.h"
#include "util/log.h"

#define UNSUPPORTED_FLAGS (FI_TRIGGER | FI_MULTICAST | FI_COMMIT_COMPLETE)

static int state_check(const struct ucm_ep *ep, const struct ibv_send_wr *wr, uint64_t flags)
{
	const enum ucm_ep_state state = ep->state;

	if (state == UCM_EP_CONNECTING)
		return -FI_EAGAIN;
	if (state == UCM_EP_IDLE)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint is not enabled");
	if (state == UCM_EP_ENABLED)
		return ucm_fail(-FI_ENOTCONN, "the endpoint is not connected");
	if (!ep->tx.cq)
		return ucm_fail(-FI_ENOCQ, "the endpoint has no CQ for FI_TRANSMIT");
	if (flags & UNSUPPORTED_FLAGS)
		return ucm_fail(-FI_EBADFLAGS, "the operation has flags that are not supported");
	if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_RDMA_WRITE && state == UCM_EP_READY &&
	    !ep->agreed_depth.initiator)
		return ucm_fail(-FI_EOPNOTSUPP, "the connection's read depth is 0");
	return 0;
}

static int payload_fill(const struct ucm_ep *ep, struct ibv_send_wr *wr,
                        const struct ucm_transmit *op, size_t *len)
{
	const bool outbound = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_RDMA_WRITE;
	struct ucm_sges sges;
	const int err =
	        ucm_sges_fill(&op->buffers, ep->tx.iov_limit, ep->prefix_size, wr->sg_list, &sges);

	if (err)
		return err;
	wr->num_sge = sges.count;
	*len = sges.len;
	/* An inline send is copied now, before a read that it is fenced behind has filled it. */
	if (outbound && sges.len <= ep->inject_size &&
	    ((op->flags & (FI_FENCE | FI_INJECT)) != FI_FENCE || !sges.keyed)) {
		wr->send_flags |= IBV_SEND_INLINE;
		return 0;
	}
	if (outbound && (op->flags & FI_INJECT))
		return ucm_fail(-FI_EMSGSIZE, "%zu bytes to inject; the limit is %zu", sges.len,
		                ep->inject_size);
	if (sges.len > ep->max_msg_size)
		return ucm_fail(-FI_EMSGSIZE, "a message of %zu bytes; the limit is %zu", sges.len,
		                ep->max_msg_size);
	return sges.keyed ? 0 : ucm_fail(-FI_EINVAL, "a buffer has no descriptor (FI_MR_LOCAL)");
}

static ssize_t dgram_post(struct ucm_ep *ep, struct ibv_send_wr *wr, struct ucm_post *post,
                          fi_addr_t dest)
{
	ssize_t ret = ucm_av_route(ep->av, dest, &post->ah, &wr->wr.ud.remote_qpn);

	if (ret)
		return ret;
	wr->wr.ud.ah = post->ah->ah;
	wr->wr.ud.remote_qkey = UCM_QKEY;
	ret = ucm_queue_send(&ep->tx.queue, wr, post);
	if (ret)
		ucm_ah_put(post->ah);
	return ret;
}

static ssize_t credited_post(struct ucm_ep *ep, struct ibv_send_wr *wr, const struct ucm_post *post,
                             uint64_t flags)
{
	ssize_t ret;

	if (!ucm_flow_take(ep, flags))
		return -FI_EAGAIN;
	ret = ucm_queue_send(&ep->tx.queue, wr, post);
	if (ret)
		ucm_flow_refund(ep);
	return ret;
}

static ssize_t post_choose(struct ucm_ep *ep, struct ibv_send_wr *wr, const struct ucm_transmit *op)
{
	struct ucm_post post = { .context = op->context, .flags = op->kind };
	bool uses_receive = wr->opcode == IBV_WR_SEND;
	const int err = payload_fill(ep, wr, op, &post.len);

	if (err)
		return err;
	if (!(op->flags & UCM_SILENT))
		post.flags |= ucm_ep_reports(&ep->tx, op->flags);
	if ((op->flags & FI_REMOTE_CQ_DATA) && (uses_receive || wr->opcode == IBV_WR_RDMA_WRITE)) {
		wr->opcode = uses_receive ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
		wr->imm_data = htobe32((uint32_t)op->data);
		uses_receive = true;
	}
	if (ep->datagram)
		return dgram_post(ep, wr, &post, op->dest);
	/* Everything else is in order already; only reads and atomics can be overtaken. */
	if (op->flags & FI_FENCE)
		wr->send_flags |= IBV_SEND_FENCE;
	if (uses_receive && ucm_flow_in_use(ep))
		return credited_post(ep, wr, &post, op->flags);
	return ucm_queue_send(&ep->tx.queue, wr, &post);
}

ssize_t ucm_transmit(struct ucm_ep *ep, struct ibv_send_wr *wr, const struct ucm_transmit *op)
{
	struct ibv_sge sges[UCM_IOV_MAX];
	ssize_t ret = state_check(ep, wr, op->flags);

	if (ret)
		return ret;
	wr->sg_list = sges;
	ret = post_choose(ep, wr, op);
	wr->sg_list = NULL;
	return ret;
}
