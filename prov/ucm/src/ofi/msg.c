/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg.h"

#include "ofi/attr.h"
#include "ofi/flow.h"
#include "ofi/transmit.h"
#include "util/log.h"
#include "util/macros.h"
#include "verbs/buffer.h"

void ucm_dgram_received(struct ucm_queue *queue, struct ucm_op *op, const struct ibv_wc *wc)
{
	const struct ucm_ep *ep = ucm_container_of(queue, struct ucm_ep, rx.queue);
	const size_t len = MAX(wc->byte_len, UCM_GRH_SIZE) - UCM_GRH_SIZE;
	struct ucm_path from;

	if (len > op->len) {
		op->overflow = len - op->len;
		op->err = FI_ETRUNC;
		op->status = IBV_WC_LOC_LEN_ERR;
		op->peer = (struct ucm_addr){ 0 };
	}
	op->len = len - op->overflow + ep->prefix_size;
	ucm_dev_note_sender(ep->domain->dev, wc);
	if ((ep->caps & FI_SOURCE) && ucm_dev_path_from(ep->domain->dev, wc, op->grh, &from))
		op->source = ucm_av_source(ep->av, &from, wc->src_qp);
}

static ssize_t receive(struct ucm_ep *ep, const struct ucm_buffers *buffers, void *context,
                       uint64_t flags)
{
	struct ibv_sge entries[UCM_IOV_MAX + 2];
	struct ibv_recv_wr wr = { .sg_list = entries };
	struct ucm_post post = { .context = context, .flags = FI_MSG | FI_RECV };
	struct ucm_sges sges;
	ssize_t ret;

	if (ep->state == UCM_EP_IDLE || ep->srx || !ep->rx.cq)
		return ucm_fail(-FI_EOPBADSTATE,
		                "receives need an enabled endpoint with its own queue and a CQ");
	if (flags & UCM_RX_UNSUPPORTED_FLAGS)
		return ucm_fail(-FI_EBADFLAGS, "the receive has flags that are not supported");
	ret = ucm_sges_fill_keyed(buffers, ep->rx.iov_limit, ep->prefix_size,
	                          &entries[ep->datagram], &sges);
	if (ret)
		return ret;
	wr.num_sge = sges.count;
	post.flags |= ucm_ep_reports(&ep->rx, flags);
	post.len = sges.len;
	post.buf = buffers->count ? buffers->iov[0].iov_base : NULL;

	/* A datagram that overflowed its receive would put the QP in error. */
	if (ep->datagram) {
		entries[1 + sges.count] = ucm_buffer_sge(
		        ep->headers, (size_t)ep->rx.queue.size * UCM_GRH_SIZE, UCM_MTU_MAX);
		wr.num_sge += 2;
	}
	ret = ucm_queue_recv(&ep->rx.queue, &wr, &post, ep->headers);
	if (!ret && ucm_flow_in_use(ep))
		ucm_flow_grant(ep, 1);
	return ret;
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t source, void *context)
{
	struct ucm_ep *ep = ucm_ep_of(fid);

	return receive(ep, &(struct ucm_buffers){ iov, desc, count }, context, ep->rx.op_flags);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t source,
                        void *context)
{
	return msg_recvv(fid, &(struct iovec){ buf, len }, &desc, 1, source, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	return receive(ucm_ep_of(fid),
	               &(struct ucm_buffers){ msg->msg_iov, msg->desc, msg->iov_count },
	               msg->context, flags);
}

static ssize_t message_send(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND };
	const struct ucm_transmit op = {
		.buffers = { msg->msg_iov, msg->desc, msg->iov_count },
		.kind = FI_MSG | FI_SEND,
		.flags = flags,
		.data = msg->data,
		.dest = msg->addr,
		.context = msg->context,
	};

	return ucm_transmit(ucm_ep_of(fid), &wr, &op);
}

static ssize_t buffer_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                           uint64_t data, fi_addr_t dest, void *context, uint64_t flags)
{
	const struct iovec iov = { (void *)buf, len };

	return message_send(fid, &(struct fi_msg){ &iov, &desc, 1, dest, context, data }, flags);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	return message_send(fid, msg, flags & ~UCM_SILENT);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t dest, void *context)
{
	return message_send(fid, &(struct fi_msg){ iov, desc, count, dest, context, 0 },
	                    ucm_ep_of(fid)->tx.op_flags);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t dest,
                        void *context)
{
	return buffer_send(fid, buf, len, desc, 0, dest, context, ucm_ep_of(fid)->tx.op_flags);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                            uint64_t data, fi_addr_t dest, void *context)
{
	return buffer_send(fid, buf, len, desc, data, dest, context,
	                   ucm_ep_of(fid)->tx.op_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest)
{
	return buffer_send(fid, buf, len, NULL, 0, dest, NULL, UCM_INJECT);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
                              fi_addr_t dest)
{
	return buffer_send(fid, buf, len, NULL, data, dest, NULL, UCM_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg ucm_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};
