/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/rma.h"

#include "ofi/rdm/atomic_op.h"
#include "ofi/rdm/post.h"

ssize_t ucm_rdm_post_rma(struct ucm_ep *base, const struct ucm_transmit *op, uint64_t addr,
                         uint64_t key)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);
	const bool writes = op->kind & FI_WRITE;
	struct ucm_rdm_rma rma = {
		.iov = op->buffers.iov,
		.iov_count = op->buffers.count,
		.addr = addr,
		.key = key,
		.data = op->data,
		.context = op->context,
		.cookie = ucm_rdm_transmit_cookie(ep, op->kind, op->flags, op->dest),
		.has_data = writes && (op->flags & FI_REMOTE_CQ_DATA),
		.inject = writes && (op->flags & FI_INJECT),
		.fence = op->flags & FI_FENCE,
	};
	int err = ucm_rdm_iov_check(rma.iov, rma.iov_count);

	if (!err)
		err = ucm_rdm_transmit_begin(ep, op->dest, op->flags, &rma.peer);
	if (err)
		return err;
	return ucm_rdm_transmit_end(ep, writes ? ucm_rdm_write(ep->engine, &rma)
	                                       : ucm_rdm_read(ep->engine, &rma));
}

/* Turns a list of elements of @size bytes, which must not be empty, into iovecs. */
static int elements_convert(const struct fi_ioc *ioc, size_t count, size_t size,
                            struct iovec iov[UCM_RDM_IOV_MAX], size_t *iov_count)
{
	size_t total = 0;

	if (!ioc || !count || count > UCM_RDM_IOV_MAX)
		return ucm_fail(-FI_EINVAL, "an operand of an atomic is a list of 1 to %d buffers",
		                UCM_RDM_IOV_MAX);
	for (size_t i = 0; i < count; i++) {
		if (ioc[i].count > UCM_RDM_ATOMIC_MAX / size - total)
			return ucm_fail(-FI_EMSGSIZE, "an atomic works on at most %d bytes",
			                UCM_RDM_ATOMIC_MAX);
		iov[i] = (struct iovec){ ioc[i].addr, ioc[i].count * size };
		total += ioc[i].count;
	}
	*iov_count = count;
	return ucm_rdm_iov_check(iov, count);
}

ssize_t ucm_rdm_post_atomic(struct ucm_ep *base, uint64_t family, const struct fi_msg_atomic *msg,
                            const struct ucm_operands *operands, uint64_t flags)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);
	const uint64_t kind = FI_ATOMIC | (family == UCM_PLAIN_ATOMIC ? FI_WRITE : FI_READ);
	struct iovec operand[UCM_RDM_IOV_MAX], compare[UCM_RDM_IOV_MAX], result[UCM_RDM_IOV_MAX];
	struct ucm_rdm_atomic atomic = {
		.rma = { .iov = operand,
		         .addr = msg->rma_iov->addr,
		         .key = msg->rma_iov->key,
		         .data = msg->data,
		         .context = msg->context,
		         .cookie = ucm_rdm_transmit_cookie(ep, kind, flags, msg->addr),
		         .has_data = flags & FI_REMOTE_CQ_DATA,
		         .fence = flags & FI_FENCE },
		.compare = compare,
		.result = result,
		.datatype = (uint8_t)msg->datatype,
		.op = (uint8_t)msg->op,
	};
	struct fi_atomic_attr attr;
	int err = ucm_rdm_atomic_query(family, msg->datatype, msg->op, &attr);

	if (err)
		return ucm_fail(err, "that atomic operation or datatype is not supported");
	if (msg->op != FI_ATOMIC_READ)
		err = elements_convert(msg->msg_iov, msg->iov_count, attr.size, operand,
		                       &atomic.rma.iov_count);
	if (!err && family != UCM_PLAIN_ATOMIC)
		err = elements_convert(operands->result, operands->result_count, attr.size, result,
		                       &atomic.result_count);
	if (!err && family == FI_COMPARE_ATOMIC)
		err = elements_convert(operands->compare, operands->compare_count, attr.size,
		                       compare, &atomic.compare_count);
	if (!err)
		err = ucm_rdm_transmit_begin(ep, msg->addr, flags, &atomic.rma.peer);
	return err ? err : ucm_rdm_transmit_end(ep, ucm_rdm_atomic(ep->engine, &atomic));
}

void *ucm_rdm_on_map(void *host, uint64_t key, uint64_t addr, uint64_t len, unsigned int access)
{
	const struct ucm_rdm_ep *ep = host;
	const uint64_t wanted = (access & UCM_RDM_REMOTE_READ ? FI_REMOTE_READ : 0) |
	                        (access & UCM_RDM_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);

	return ucm_region_map(&ep->base.domain->regions, key, addr, len, wanted);
}
