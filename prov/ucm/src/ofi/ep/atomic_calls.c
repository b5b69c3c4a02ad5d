/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/atomic_calls.h"

#include "ofi/ep/transmit.h"

static ssize_t atomic_post(struct fid_ep *fid, uint64_t family, const struct fi_msg_atomic *msg,
                           const struct ucm_operands *operands, uint64_t flags)
{
	struct ucm_ep *ep = ucm_ep_of(&fid->fid);

	if (!msg || msg->rma_iov_count != 1 || !msg->rma_iov)
		return ucm_fail(-FI_EINVAL, "an atomic has exactly one target");
	if (flags & FI_TAGGED)
		return ucm_fail(-FI_EBADFLAGS,
		                "the target of an atomic cannot be a tagged receive");
	if (family != UCM_PLAIN_ATOMIC && (flags & FI_REMOTE_CQ_DATA))
		return ucm_fail(-FI_EBADFLAGS, "an atomic that fetches carries no CQ data");
	return ep->ops->atomic(ep, family, msg, operands, flags);
}

static ssize_t vector_post(struct fid_ep *fid, uint64_t family, const struct fi_ioc *iov,
                           void **desc, size_t count, const struct ucm_operands *operands,
                           fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
                           enum fi_op op, void *context, uint64_t flags)
{
	const struct fi_rma_ioc target = { addr, 1, key };
	const struct fi_msg_atomic msg = {
		.msg_iov = iov,
		.desc = desc,
		.iov_count = count,
		.addr = peer,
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
	return vector_post(fid, UCM_PLAIN_ATOMIC, iov, desc, count, &(struct ucm_operands){ 0 },
	                   peer, addr, key, datatype, op, context,
	                   ucm_ep_of(&fid->fid)->tx.op_flags);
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
	return atomic_post(fid, UCM_PLAIN_ATOMIC, msg, &(struct ucm_operands){ 0 },
	                   flags & ~UCM_SILENT);
}

static ssize_t atomic_inject(struct fid_ep *fid, const void *buf, size_t count, fi_addr_t peer,
                             uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return vector_post(fid, UCM_PLAIN_ATOMIC, &(struct fi_ioc){ (void *)buf, count }, NULL, 1,
	                   &(struct ucm_operands){ 0 }, peer, addr, key, datatype, op, NULL,
	                   UCM_INJECT);
}

static ssize_t atomic_readwritev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
                                 size_t count, struct fi_ioc *result, void **result_desc,
                                 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
                                 enum fi_datatype datatype, enum fi_op op, void *context)
{
	const struct ucm_operands operands = { NULL, 0, result, result_desc, result_count };

	return vector_post(fid, FI_FETCH_ATOMIC, iov, desc, count, &operands, peer, addr, key,
	                   datatype, op, context, ucm_ep_of(&fid->fid)->tx.op_flags);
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
	const struct ucm_operands operands = { NULL, 0, result, result_desc, result_count };

	return atomic_post(fid, FI_FETCH_ATOMIC, msg, &operands, flags & ~UCM_SILENT);
}

static ssize_t atomic_compwritev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
                                 size_t count, const struct fi_ioc *compare, void **compare_desc,
                                 size_t compare_count, struct fi_ioc *result, void **result_desc,
                                 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
                                 enum fi_datatype datatype, enum fi_op op, void *context)
{
	const struct ucm_operands operands = { compare, compare_count, result, result_desc,
		                               result_count };

	return vector_post(fid, FI_COMPARE_ATOMIC, iov, desc, count, &operands, peer, addr, key,
	                   datatype, op, context, ucm_ep_of(&fid->fid)->tx.op_flags);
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
	const struct ucm_operands operands = { compare, compare_count, result, result_desc,
		                               result_count };

	return atomic_post(fid, FI_COMPARE_ATOMIC, msg, &operands, flags & ~UCM_SILENT);
}

static int family_valid(struct fid_ep *fid, uint64_t family, enum fi_datatype datatype,
                        enum fi_op op, size_t *count)
{
	struct fi_atomic_attr attr;
	const int err =
	        fi_query_atomic(&ucm_ep_of(&fid->fid)->domain->fid, datatype, op, &attr, family);

	if (!err && count)
		*count = attr.count;
	return err;
}

static int atomic_writevalid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
                             size_t *count)
{
	return family_valid(fid, UCM_PLAIN_ATOMIC, datatype, op, count);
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

struct fi_ops_atomic ucm_ep_atomic_calls = {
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
