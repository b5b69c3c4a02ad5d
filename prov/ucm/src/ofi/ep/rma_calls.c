/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/rma_calls.h"

#include "ofi/ep/transmit.h"
#include "util/log.h"

/* @direction is FI_READ or FI_WRITE. */
static ssize_t transfer(struct fid_ep *fid, uint64_t direction, struct ucm_buffers buffers,
                        fi_addr_t peer, uint64_t addr, uint64_t key, uint64_t data, void *context,
                        uint64_t flags)
{
	struct ucm_ep *ep = ucm_ep_of(&fid->fid);
	const struct ucm_transmit op = {
		.buffers = buffers,
		.kind = FI_RMA | direction,
		.flags = flags,
		.data = data,
		.dest = peer,
		.context = context,
	};

	return ep->ops->rma(ep, &op, addr, key);
}

static ssize_t message_transfer(struct fid_ep *fid, uint64_t direction,
                                const struct fi_msg_rma *msg, uint64_t flags)
{
	if (!msg || msg->rma_iov_count != 1 || !msg->rma_iov)
		return ucm_fail(-FI_EINVAL, "an RMA message has exactly one remote buffer");
	return transfer(fid, direction,
	                (struct ucm_buffers){ msg->msg_iov, msg->desc, msg->iov_count }, msg->addr,
	                msg->rma_iov->addr, msg->rma_iov->key, msg->data, msg->context,
	                flags & ~UCM_SILENT);
}

static ssize_t buffer_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                            fi_addr_t peer, uint64_t addr, uint64_t key, uint64_t data,
                            void *context, uint64_t flags)
{
	const struct iovec iov = { (void *)buf, len };

	return transfer(fid, FI_WRITE, (struct ucm_buffers){ &iov, &desc, 1 }, peer, addr, key,
	                data, context, flags);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return transfer(fid, FI_READ, (struct ucm_buffers){ iov, desc, count }, peer, addr, key, 0,
	                context, ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t peer,
                        uint64_t addr, uint64_t key, void *context)
{
	return rma_readv(fid, &(struct iovec){ buf, len }, &desc, 1, peer, addr, key, context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return message_transfer(fid, FI_READ, msg, flags);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                         fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return buffer_write(fid, buf, len, desc, peer, addr, key, 0, context,
	                    ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                          fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return transfer(fid, FI_WRITE, (struct ucm_buffers){ iov, desc, count }, peer, addr, key, 0,
	                context, ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return message_transfer(fid, FI_WRITE, msg, flags);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t peer,
                          uint64_t addr, uint64_t key)
{
	return buffer_write(fid, buf, len, NULL, peer, addr, key, 0, NULL, UCM_INJECT);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                             uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
                             void *context)
{
	return buffer_write(fid, buf, len, desc, peer, addr, key, data, context,
	                    ucm_ep_of(&fid->fid)->tx.op_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
                              fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return buffer_write(fid, buf, len, NULL, peer, addr, key, data, NULL,
	                    UCM_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma ucm_ep_rma_calls = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
