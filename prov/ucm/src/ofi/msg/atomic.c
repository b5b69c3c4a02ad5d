/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/atomic.h"

#include <string.h>

#include "base/macros.h"
#include "ofi/msg/transfer.h"
#include "util/log.h"

#define FAMILY_PLAIN 0

/* An operation, with the family of calls that has it. Arithmetic is on 64-bit integers only. */
static const struct operation {
	uint64_t family;
	enum fi_op op;
	enum ibv_wr_opcode opcode;
	bool arithmetic;
} operations[] = {
	{ FAMILY_PLAIN, FI_ATOMIC_WRITE, IBV_WR_RDMA_WRITE, false },
	{ FI_FETCH_ATOMIC, FI_ATOMIC_READ, IBV_WR_RDMA_READ, false },
	{ FI_FETCH_ATOMIC, FI_SUM, IBV_WR_ATOMIC_FETCH_AND_ADD, true },
	{ FI_COMPARE_ATOMIC, FI_CSWAP, IBV_WR_ATOMIC_CMP_AND_SWP, true },
};

/* The operands of one call. A count of 0 marks one that its family does not have. */
struct operands {
	const struct fi_ioc *compare;
	size_t compare_count;
	const struct fi_ioc *result;
	void **result_desc;
	size_t result_count;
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

int ucm_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                     struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags != FAMILY_PLAIN && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return flags & FI_TAGGED ? -FI_ENOSYS : -FI_EBADFLAGS;
	if (!operation_find(ucm_domain_of(domain), flags, datatype, op))
		return -FI_EOPNOTSUPP;
	if (attr)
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
                          const struct operands *operands)
{
	int err = 0;

	if (msg->rma_iov_count != 1 || !msg->rma_iov)
		return ucm_fail(-FI_EINVAL, "an atomic has exactly one target");
	if (msg->rma_iov->addr % element_size(msg->datatype))
		return ucm_fail(-FI_EINVAL, "the target of an atomic is not aligned");
	if (operation->op != FI_ATOMIC_READ)
		err = operand_check(msg->msg_iov, msg->iov_count);
	if (!err && operation->family != FAMILY_PLAIN)
		err = operand_check(operands->result, operands->result_count);
	if (!err && operation->family == FI_COMPARE_ATOMIC)
		err = operand_check(operands->compare, operands->compare_count);
	return err;
}

static void target_fill(const struct operation *operation, const struct fi_msg_atomic *msg,
                        const struct operands *operands, struct ibv_send_wr *wr)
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

static ssize_t atomic_post(struct fid_ep *fid, uint64_t family, const struct fi_msg_atomic *msg,
                           const struct operands *operands, uint64_t flags)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&fid->fid);
	const struct operation *operation =
	        msg ? operation_find(ep->base.domain, family, msg->datatype, msg->op) : NULL;
	const bool fetches = family != FAMILY_PLAIN;
	struct ibv_send_wr wr = { 0 };
	struct iovec local;
	int err;

	if (!operation)
		return ucm_fail(msg ? -FI_EOPNOTSUPP : -FI_EINVAL,
		                "that atomic operation or datatype is not supported");
	if (flags & FI_TAGGED)
		return ucm_fail(-FI_EBADFLAGS,
		                "the target of an atomic cannot be a tagged receive");
	if (fetches && (flags & FI_REMOTE_CQ_DATA))
		return ucm_fail(-FI_EBADFLAGS, "an atomic that fetches carries no CQ data");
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

static ssize_t vector_post(struct fid_ep *fid, uint64_t family, const struct fi_ioc *iov,
                           void **desc, size_t count, const struct operands *operands,
                           uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                           void *context, uint64_t flags)
{
	const struct fi_rma_ioc target = { addr, 1, key };
	const struct fi_msg_atomic msg = {
		.msg_iov = iov,
		.desc = desc,
		.iov_count = count,
		.rma_iov = &target,
		.rma_iov_count = 1,
		.datatype = datatype,
		.op = op,
		.context = context,
	};

	return atomic_post(fid, family, &msg, operands, flags);
}

static ssize_t atomic_writev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
                             size_t count, fi_addr_t peer, uint64_t addr, uint64_t key,
                             enum fi_datatype datatype, enum fi_op op, void *context)
{
	return vector_post(fid, FAMILY_PLAIN, iov, desc, count, &(struct operands){ 0 }, addr, key,
	                   datatype, op, context, ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t atomic_write(struct fid_ep *fid, const void *buf, size_t count, void *desc,
                            fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
                            enum fi_op op, void *context)
{
	return atomic_writev(fid, &(struct fi_ioc){ (void *)buf, count }, &desc, 1, peer, addr, key,
	                     datatype, op, context);
}

static ssize_t atomic_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return atomic_post(fid, FAMILY_PLAIN, msg, &(struct operands){ 0 }, flags & ~UCM_SILENT);
}

static ssize_t atomic_inject(struct fid_ep *fid, const void *buf, size_t count, fi_addr_t peer,
                             uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return vector_post(fid, FAMILY_PLAIN, &(struct fi_ioc){ (void *)buf, count }, NULL, 1,
	                   &(struct operands){ 0 }, addr, key, datatype, op, NULL, UCM_INJECT);
}

static ssize_t atomic_readwritev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
                                 size_t count, struct fi_ioc *result, void **result_desc,
                                 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
                                 enum fi_datatype datatype, enum fi_op op, void *context)
{
	const struct operands operands = { NULL, 0, result, result_desc, result_count };

	return vector_post(fid, FI_FETCH_ATOMIC, iov, desc, count, &operands, addr, key, datatype,
	                   op, context, ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t atomic_readwrite(struct fid_ep *fid, const void *buf, size_t count, void *desc,
                                void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
                                uint64_t key, enum fi_datatype datatype, enum fi_op op,
                                void *context)
{
	return atomic_readwritev(fid, &(struct fi_ioc){ (void *)buf, count }, &desc, 1,
	                         &(struct fi_ioc){ result, count }, &result_desc, 1, peer, addr,
	                         key, datatype, op, context);
}

static ssize_t atomic_readwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
                                   struct fi_ioc *result, void **result_desc, size_t result_count,
                                   uint64_t flags)
{
	const struct operands operands = { NULL, 0, result, result_desc, result_count };

	return atomic_post(fid, FI_FETCH_ATOMIC, msg, &operands, flags & ~UCM_SILENT);
}

static ssize_t atomic_compwritev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
                                 size_t count, const struct fi_ioc *compare, void **compare_desc,
                                 size_t compare_count, struct fi_ioc *result, void **result_desc,
                                 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
                                 enum fi_datatype datatype, enum fi_op op, void *context)
{
	const struct operands operands = { compare, compare_count, result, result_desc,
		                           result_count };

	return vector_post(fid, FI_COMPARE_ATOMIC, iov, desc, count, &operands, addr, key, datatype,
	                   op, context, ucm_ep_of(&fid->fid)->tx.op_flags);
}

static ssize_t atomic_compwrite(struct fid_ep *fid, const void *buf, size_t count, void *desc,
                                const void *compare, void *compare_desc, void *result,
                                void *result_desc, fi_addr_t peer, uint64_t addr, uint64_t key,
                                enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_compwritev(fid, &(struct fi_ioc){ (void *)buf, count }, &desc, 1,
	                         &(struct fi_ioc){ (void *)compare, count }, &compare_desc, 1,
	                         &(struct fi_ioc){ result, count }, &result_desc, 1, peer, addr,
	                         key, datatype, op, context);
}

static ssize_t atomic_compwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
                                   const struct fi_ioc *compare, void **compare_desc,
                                   size_t compare_count, struct fi_ioc *result, void **result_desc,
                                   size_t result_count, uint64_t flags)
{
	const struct operands operands = { compare, compare_count, result, result_desc,
		                           result_count };

	return atomic_post(fid, FI_COMPARE_ATOMIC, msg, &operands, flags & ~UCM_SILENT);
}

static int family_valid(struct fid_ep *fid, uint64_t family, enum fi_datatype datatype,
                        enum fi_op op, size_t *count)
{
	if (!operation_find(ucm_ep_of(&fid->fid)->domain, family, datatype, op))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = 1;
	return 0;
}

static int atomic_writevalid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
                             size_t *count)
{
	return family_valid(fid, FAMILY_PLAIN, datatype, op, count);
}

static int atomic_readwritevalid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
                                 size_t *count)
{
	return family_valid(fid, FI_FETCH_ATOMIC, datatype, op, count);
}

static int atomic_compwritevalid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
                                 size_t *count)
{
	return family_valid(fid, FI_COMPARE_ATOMIC, datatype, op, count);
}

struct fi_ops_atomic ucm_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
