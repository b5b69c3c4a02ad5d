/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/dgram/transfer.h"

#include "ofi/core/av_route.h"
#include "ofi/ep/receive.h"
#include "ofi/ep/transmit.h"
#include "verbs/buffer.h"

/* Where the GRH of @slot goes. With the queue's size as @slot, it gives the overflow area. */
static size_t header_offset(uint32_t slot)
{
	return (size_t)slot * UCM_GRH_SIZE;
}

int ucm_dgram_headers_create(struct ucm_dgram_ep *ep)
{
	return ucm_buffer_create(ep->base.domain->pd, header_offset(ep->base.rx.size) + UCM_MTU_MAX,
	                         &ep->headers);
}

static void recv_posting(struct ucm_wq *wq, const struct ucm_wr *wr, struct ibv_recv_wr *ibv_wr)
{
	const struct ucm_dgram_ep *ep = ucm_container_of(wq, struct ucm_dgram_ep, qp.recv);

	ibv_wr->sg_list[0] = ucm_buffer_sge(ep->headers, header_offset(wr->slot), UCM_GRH_SIZE);
}

static void received(struct ucm_wq *wq, struct ucm_wr *wr, const struct ibv_wc *wc)
{
	const struct ucm_dgram_ep *ep = ucm_container_of(wq, struct ucm_dgram_ep, qp.recv);
	const size_t len = MAX(wc->byte_len, UCM_GRH_SIZE) - UCM_GRH_SIZE;
	struct ucm_dev *dev = ep->base.domain->dev;
	struct ucm_path from;

	if (len > wr->len) {
		wr->overflow = len - wr->len;
		wr->err = FI_ETRUNC;
		wr->status = IBV_WC_LOC_LEN_ERR;
		wr->peer = (struct ucm_addr){ 0 };
	}
	wr->len = len - wr->overflow + ep->prefix_size;
	ucm_dev_note_sender(dev, wc);
	if ((ep->base.caps & FI_SOURCE) &&
	    ucm_dev_path_from(dev, wc, ucm_buffer_at(ep->headers, header_offset(wr->slot)), &from))
		wr->source = ucm_av_source(ep->av, &from, wc->src_qp);
}

const struct ucm_wq_ops ucm_dgram_recv_wq_ops = {
	.posting = recv_posting,
	.received = received,
};

ssize_t ucm_dgram_recv(struct ucm_ep *base, const struct ucm_buffers *buffers, void *context,
                       uint64_t flags)
{
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&base->fid.fid);
	struct ibv_sge sges[UCM_IOV_MAX + UCM_DGRAM_EXTRA_SGES];
	struct ucm_post post;
	const int count =
	        ucm_receive_build(base, buffers, context, flags, ep->prefix_size, &sges[1], &post);
	struct ibv_recv_wr wr = { .sg_list = sges, .num_sge = count + UCM_DGRAM_EXTRA_SGES };

	if (count < 0)
		return count;
	sges[1 + count] = ucm_buffer_sge(ep->headers, header_offset(base->rx.size), UCM_MTU_MAX);
	return ucm_wq_recv(&ep->qp.recv, &wr, &post);
}

ssize_t ucm_dgram_send(struct ucm_ep *base, const struct ucm_transmit *op)
{
	struct ucm_dgram_ep *ep = ucm_dgram_ep_of(&base->fid.fid);
	struct ibv_sge sges[UCM_IOV_MAX];
	struct ibv_send_wr wr = { .sg_list = sges, .opcode = IBV_WR_SEND };
	struct ucm_post post;
	ssize_t ret = ucm_transmit_check(base, base->state, op->flags);

	if (!ret)
		ret = ucm_transmit_build(base, op, ep->prefix_size, &wr, &post);
	if (!ret)
		ret = ucm_av_route(ep->av, op->dest, &post.ah, &wr.wr.ud.remote_qpn);
	if (ret)
		return ret;
	wr.wr.ud.ah = post.ah->ah;
	wr.wr.ud.remote_qkey = UCM_QKEY;
	ret = ucm_wq_send(&ep->qp.send, &wr, &post);
	if (ret)
		ucm_ah_put(post.ah);
	return ret;
}
