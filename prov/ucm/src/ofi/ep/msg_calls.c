/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/msg_calls.h"

#include "ofi/ep/transmit.h"

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t source, void *context)
{
	struct ucm_ep *ep = ucm_ep_of(&fid->fid);

	return ep->ops->recv(ep, &(struct ucm_buffers){ iov, desc, count }, context,
	                     ep->rx.op_flags);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t source,
                        void *context)
{
	return msg_recvv(fid, &(struct iovec){ buf, len }, &desc, 1, source, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct ucm_ep *ep = ucm_ep_of(&fid->fid);

	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	return ep->ops->recv(ep, &(struct ucm_buffers){ msg->msg_iov, msg->desc, msg->iov_count },
	                     msg->context, flags);
}

static ssize_t message_send(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct ucm_ep *ep = ucm_ep_of(&fid->fid);
	const struct ucm_transmit op = {
		.buffers = { msg->msg_iov, msg->desc, msg->iov_count },
		.kind = FI_MSG | FI_SEND,
		.flags = flags,
		.data = msg->data,
		.dest = msg->addr,
		.context = msg->context,
	};

	return ep->ops->send(ep, &op);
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
	                    ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t dest,
                        void *context)
{
	return buffer_send(fid, buf, len, desc, 0, dest, context,
	                   ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                            uint64_t data, fi_addr_t dest, void *context)
{
	return buffer_send(fid, buf, len, desc, data, dest, context,
	                   ucm_ep_of(&fid->fid)->tx.op_flags | FI_REMOTE_CQ_DATA);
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

struct fi_ops_msg ucm_ep_msg_calls = {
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
