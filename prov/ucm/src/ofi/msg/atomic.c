/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/atomic.h"

#include <string.h>

#include "base/macros.h"
#include "ofi/msg/transfer.h"
#include "util/log.h"

/* An operation, with the family of calls that has it. Arithmetic is on 64-bit integers only. */
static const struct operation {
	uint64_t family;
	enum fi_op op;
	enum ibv_wr_opcode opcode;
	bool arithmetic;
} operations[] = {
	{ UCM_PLAIN_ATOMIC, FI_ATOMIC_WRITE, IBV_WR_RDMA_WRITE, false },
	{ FI_FETCH_ATOMIC, FI_ATOMIC_READ, IBV_WR_RDMA_READ, false },
	{ FI_FETCH_ATOMIC, FI_SUM, IBV_WR_ATOMIC_FETCH_AND_ADD, true },
	{ FI_COMPARE_ATOMIC, FI_CSWAP, IBV_WR_ATOMIC_CMP_AND_SWP, true },
};

static size_t element_size(enum fi_datatype datatype)
{
	return datatype == FI_FLOAT ? sizeof(float) : sizeof(uint64_t);
}

static const struct operation *operation_find(const struct ucm_domain *domain, uint64_t family,
                                              enum fi_datatype datatype, enum fi_op op)
{
	const bool integer = datatype == FI_INT64 || datatype == FI_UINT64;

	if (domain->dev->port.attr.atomic_cap == IBV_ATOMIC_NONE ||
	    (!integer && datatype != FI_DOUBLE && datatype != FI_FLOAT))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		if (operations[i].family == family && operations[i].op == op &&
		    (integer || !operations[i].arithmetic))
			return &operations[i];
	return NULL;
}

int ucm_msg_atomic_query(const struct ucm_domain *domain, uint64_t family,
                         enum fi_datatype datatype, enum fi_op op, struct fi_atomic_attr *attr)
{
	if (!operation_find(domain, family, datatype, op))
		return -FI_EOPNOTSUPP;
	*attr = (struct fi_atomic_attr){ .count = 1, .size = element_size(datatype) };
	return 0;
}

static int operand_check(const struct fi_ioc *ioc, size_t count)
{
	if (count > 1 || (count && ioc && ioc->count > 1))
		return ucm_fail(-FI_EMSGSIZE, "an atomic works on one element");
	if (!count || !ioc || !ioc->count || !ioc->addr)
		return ucm_fail(-FI_EINVAL, "an operand of the atomic is missing");
	return 0;
}

static int operands_check(const struct operation *operation, const struct fi_msg_atomic *msg,
                          const struct ucm_operands *operands)
{
	int err = 0;

	if (msg->rma_iov->addr % element_size(msg->datatype))
		return ucm_fail(-FI_EINVAL, "the target of an atomic is not aligned");
	if (operation->op != FI_ATOMIC_READ)
		err = operand_check(msg->msg_iov, msg->iov_count);
	if (!err && operation->family != UCM_PLAIN_ATOMIC)
		err = operand_check(operands->result, operands->result_count);
	if (!err && operation->family == FI_COMPARE_ATOMIC)
		err = operand_check(operands->compare, operands->compare_count);
	return err;
}

static void target_fill(const struct operation *operation, const struct fi_msg_atomic *msg,
                        const struct ucm_operands *operands, struct ibv_send_wr *wr)
{
	if (!operation->arithmetic) {
		wr->wr.rdma.remote_addr = msg->rma_iov->addr;
		wr->wr.rdma.rkey = (uint32_t)msg->rma_iov->key;
		return;
	}
	wr->wr.atomic.remote_addr = msg->rma_iov->addr;
	wr->wr.atomic.rkey = (uint32_t)msg->rma_iov->key;
	if (operands->compare) {
		memcpy(&wr->wr.atomic.compare_add, operands->compare->addr, sizeof(uint64_t));
		memcpy(&wr->wr.atomic.swap, msg->msg_iov->addr, sizeof(uint64_t));
	} else {
		memcpy(&wr->wr.atomic.compare_add, msg->msg_iov->addr, sizeof(uint64_t));
	}
}

ssize_t ucm_msg_atomic(struct ucm_ep *base, uint64_t family, const struct fi_msg_atomic *msg,
                       const struct ucm_operands *operands, uint64_t flags)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&base->fid.fid);
	const struct operation *operation =
	        operation_find(base->domain, family, msg->datatype, msg->op);
	const bool fetches = family != UCM_PLAIN_ATOMIC;
	struct ibv_send_wr wr = { 0 };
	struct iovec local;
	int err;

	if (!operation)
		return ucm_fail(-FI_EOPNOTSUPP,
		                "that atomic operation or datatype is not supported");
	err = operands_check(operation, msg, operands);
	if (err)
		return err;
	wr.opcode = operation->opcode;
	target_fill(operation, msg, operands, &wr);
	local.iov_base = fetches ? operands->result->addr : msg->msg_iov->addr;
	local.iov_len = element_size(msg->datatype);
	return ucm_msg_transmit(
	        ep, &wr,
	        &(struct ucm_transmit){
	                .buffers = { &local, fetches ? operands->result_desc : msg->desc, 1 },
	                .kind = FI_ATOMIC | (fetches ? FI_READ : FI_WRITE),
	                .flags = flags,
	                .data = msg->data,
	                .context = msg->context,
	        });
}
