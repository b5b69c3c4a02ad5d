/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/nosys.h"

/* libfabric calls most slots without looking, and C wants each to have its exact type. */
#define NOSYS(type, name, ...)     \
	type name(__VA_ARGS__)     \
	{                          \
		return -FI_ENOSYS; \
	}

/* clang-format off */
NOSYS(int, ucm_no_bind, struct fid *fid, struct fid *bfid, uint64_t flags)
NOSYS(int, ucm_no_control, struct fid *fid, int command, void *arg)
NOSYS(int, ucm_no_ops_open, struct fid *fid, const char *name, uint64_t flags, void **ops,
      void *context)
NOSYS(ssize_t, ucm_no_cancel, fid_t fid, void *context)
NOSYS(int, ucm_no_getopt, fid_t fid, int level, int optname, void *optval, size_t *optlen)
NOSYS(int, ucm_no_setopt, fid_t fid, int level, int optname, const void *optval, size_t optlen)
NOSYS(int, ucm_no_tx_ctx, struct fid_ep *sep, int index, struct fi_tx_attr *attr,
      struct fid_ep **tx_ep, void *context)
NOSYS(int, ucm_no_rx_ctx, struct fid_ep *sep, int index, struct fi_rx_attr *attr,
      struct fid_ep **rx_ep, void *context)
NOSYS(ssize_t, ucm_no_size_left, struct fid_ep *ep)
NOSYS(int, ucm_no_scalable_ep, struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
      void *context)
NOSYS(int, ucm_no_poll_open, struct fid_domain *domain, struct fi_poll_attr *attr,
      struct fid_poll **pollset)
NOSYS(int, ucm_no_stx_ctx, struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
      void *context)
NOSYS(int, ucm_no_query_collective, struct fid_domain *domain, enum fi_collective_op coll,
      struct fi_collective_attr *attr, uint64_t flags)
NOSYS(int, ucm_no_wait_open, struct fid_fabric *fabric, struct fi_wait_attr *attr,
      struct fid_wait **waitset)
NOSYS(int, ucm_no_insertsym, struct fid_av *av, const char *node, size_t nodecnt, const char *service,
      size_t svccnt, fi_addr_t *fi_addr, uint64_t flags, void *context)

static NOSYS(int, no_cm_setname, fid_t fid, void *addr, size_t addrlen)
static NOSYS(int, no_cm_getname, fid_t fid, void *addr, size_t *addrlen)
NOSYS(int, ucm_no_cm_getpeer, struct fid_ep *ep, void *addr, size_t *addrlen)
NOSYS(int, ucm_no_cm_connect, struct fid_ep *ep, const void *addr, const void *param,
      size_t paramlen)
NOSYS(int, ucm_no_cm_listen, struct fid_pep *pep)
NOSYS(int, ucm_no_cm_accept, struct fid_ep *ep, const void *param, size_t paramlen)
NOSYS(int, ucm_no_cm_reject, struct fid_pep *pep, fid_t handle, const void *param,
      size_t paramlen)
NOSYS(int, ucm_no_cm_shutdown, struct fid_ep *ep, uint64_t flags)
NOSYS(int, ucm_no_cm_join, struct fid_ep *ep, const void *addr, uint64_t flags,
      struct fid_mc **mc, void *context)

static NOSYS(ssize_t, no_msg_recv, struct fid_ep *ep, void *buf, size_t len, void *desc,
             fi_addr_t src_addr, void *context)
NOSYS(ssize_t, ucm_no_msg_vector, struct fid_ep *ep, const struct iovec *iov, void **desc,
             size_t count, fi_addr_t src_addr, void *context)
NOSYS(ssize_t, ucm_no_msg_message, struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
NOSYS(ssize_t, ucm_no_msg_send, struct fid_ep *ep, const void *buf, size_t len, void *desc,
      fi_addr_t dest_addr, void *context)
NOSYS(ssize_t, ucm_no_msg_inject, struct fid_ep *ep, const void *buf, size_t len,
      fi_addr_t dest_addr)
NOSYS(ssize_t, ucm_no_msg_senddata, struct fid_ep *ep, const void *buf, size_t len, void *desc,
      uint64_t data, fi_addr_t dest_addr, void *context)
NOSYS(ssize_t, ucm_no_msg_injectdata, struct fid_ep *ep, const void *buf, size_t len,
      uint64_t data, fi_addr_t dest_addr)

static NOSYS(ssize_t, no_rma_read, struct fid_ep *ep, void *buf, size_t len, void *desc,
             fi_addr_t src_addr, uint64_t addr, uint64_t key, void *context)
static NOSYS(ssize_t, no_rma_readv, struct fid_ep *ep, const struct iovec *iov, void **desc,
             size_t count, fi_addr_t src_addr, uint64_t addr, uint64_t key, void *context)
static NOSYS(ssize_t, no_rma_readmsg, struct fid_ep *ep, const struct fi_msg_rma *msg,
             uint64_t flags)
static NOSYS(ssize_t, no_rma_write, struct fid_ep *ep, const void *buf, size_t len, void *desc,
             fi_addr_t dest_addr, uint64_t addr, uint64_t key, void *context)
static NOSYS(ssize_t, no_rma_inject, struct fid_ep *ep, const void *buf, size_t len,
             fi_addr_t dest_addr, uint64_t addr, uint64_t key)
static NOSYS(ssize_t, no_rma_writedata, struct fid_ep *ep, const void *buf, size_t len, void *desc,
             uint64_t data, fi_addr_t dest_addr, uint64_t addr, uint64_t key, void *context)
static NOSYS(ssize_t, no_rma_injectdata, struct fid_ep *ep, const void *buf, size_t len,
             uint64_t data, fi_addr_t dest_addr, uint64_t addr, uint64_t key)

static NOSYS(ssize_t, no_tagged_recv, struct fid_ep *ep, void *buf, size_t len, void *desc,
             fi_addr_t src_addr, uint64_t tag, uint64_t ignore, void *context)
static NOSYS(ssize_t, no_tagged_recvv, struct fid_ep *ep, const struct iovec *iov, void **desc,
             size_t count, fi_addr_t src_addr, uint64_t tag, uint64_t ignore, void *context)
static NOSYS(ssize_t, no_tagged_recvmsg, struct fid_ep *ep, const struct fi_msg_tagged *msg,
             uint64_t flags)
static NOSYS(ssize_t, no_tagged_send, struct fid_ep *ep, const void *buf, size_t len, void *desc,
             fi_addr_t dest_addr, uint64_t tag, void *context)
static NOSYS(ssize_t, no_tagged_sendv, struct fid_ep *ep, const struct iovec *iov, void **desc,
             size_t count, fi_addr_t dest_addr, uint64_t tag, void *context)
static NOSYS(ssize_t, no_tagged_inject, struct fid_ep *ep, const void *buf, size_t len,
             fi_addr_t dest_addr, uint64_t tag)
static NOSYS(ssize_t, no_tagged_senddata, struct fid_ep *ep, const void *buf, size_t len,
             void *desc, uint64_t data, fi_addr_t dest_addr, uint64_t tag, void *context)
static NOSYS(ssize_t, no_tagged_injectdata, struct fid_ep *ep, const void *buf, size_t len,
             uint64_t data, fi_addr_t dest_addr, uint64_t tag)

static NOSYS(ssize_t, no_atomic_write, struct fid_ep *ep, const void *buf, size_t count, void *desc,
             fi_addr_t dest_addr, uint64_t addr, uint64_t key, enum fi_datatype datatype,
             enum fi_op op, void *context)
static NOSYS(ssize_t, no_atomic_writev, struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
             size_t count, fi_addr_t dest_addr, uint64_t addr, uint64_t key,
             enum fi_datatype datatype, enum fi_op op, void *context)
static NOSYS(ssize_t, no_atomic_writemsg, struct fid_ep *ep, const struct fi_msg_atomic *msg,
             uint64_t flags)
static NOSYS(ssize_t, no_atomic_inject, struct fid_ep *ep, const void *buf, size_t count,
             fi_addr_t dest_addr, uint64_t addr, uint64_t key, enum fi_datatype datatype,
             enum fi_op op)
static NOSYS(ssize_t, no_atomic_readwrite, struct fid_ep *ep, const void *buf, size_t count,
             void *desc, void *result, void *result_desc, fi_addr_t dest_addr, uint64_t addr,
             uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
static NOSYS(ssize_t, no_atomic_readwritev, struct fid_ep *ep, const struct fi_ioc *iov,
             void **desc, size_t count, struct fi_ioc *resultv, void **result_desc,
             size_t result_count, fi_addr_t dest_addr, uint64_t addr, uint64_t key,
             enum fi_datatype datatype, enum fi_op op, void *context)
static NOSYS(ssize_t, no_atomic_readwritemsg, struct fid_ep *ep, const struct fi_msg_atomic *msg,
             struct fi_ioc *resultv, void **result_desc, size_t result_count, uint64_t flags)
static NOSYS(ssize_t, no_atomic_compwrite, struct fid_ep *ep, const void *buf, size_t count,
             void *desc, const void *compare, void *compare_desc, void *result, void *result_desc,
             fi_addr_t dest_addr, uint64_t addr, uint64_t key, enum fi_datatype datatype,
             enum fi_op op, void *context)
static NOSYS(ssize_t, no_atomic_compwritev, struct fid_ep *ep, const struct fi_ioc *iov,
             void **desc, size_t count, const struct fi_ioc *comparev, void **compare_desc,
             size_t compare_count, struct fi_ioc *resultv, void **result_desc, size_t result_count,
             fi_addr_t dest_addr, uint64_t addr, uint64_t key, enum fi_datatype datatype,
             enum fi_op op, void *context)
static NOSYS(ssize_t, no_atomic_compwritemsg, struct fid_ep *ep, const struct fi_msg_atomic *msg,
             const struct fi_ioc *comparev, void **compare_desc, size_t compare_count,
             struct fi_ioc *resultv, void **result_desc, size_t result_count, uint64_t flags)
static NOSYS(int, no_atomic_writevalid, struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
             size_t *count)

static NOSYS(ssize_t, no_collective_barrier, struct fid_ep *ep, fi_addr_t coll_addr, void *context)
static NOSYS(ssize_t, no_collective_broadcast, struct fid_ep *ep, void *buf, size_t count,
             void *desc, fi_addr_t coll_addr, fi_addr_t root_addr, enum fi_datatype datatype,
             uint64_t flags, void *context)
static NOSYS(ssize_t, no_collective_alltoall, struct fid_ep *ep, const void *buf, size_t count,
             void *desc, void *result, void *result_desc, fi_addr_t coll_addr,
             enum fi_datatype datatype, uint64_t flags, void *context)
static NOSYS(ssize_t, no_collective_allreduce, struct fid_ep *ep, const void *buf, size_t count,
             void *desc, void *result, void *result_desc, fi_addr_t coll_addr,
             enum fi_datatype datatype, enum fi_op op, uint64_t flags, void *context)
static NOSYS(ssize_t, no_collective_reduce, struct fid_ep *ep, const void *buf, size_t count,
             void *desc, void *result, void *result_desc, fi_addr_t coll_addr, fi_addr_t root_addr,
             enum fi_datatype datatype, enum fi_op op, uint64_t flags, void *context)
static NOSYS(ssize_t, no_collective_scatter, struct fid_ep *ep, const void *buf, size_t count,
             void *desc, void *result, void *result_desc, fi_addr_t coll_addr, fi_addr_t root_addr,
             enum fi_datatype datatype, uint64_t flags, void *context)
static NOSYS(ssize_t, no_collective_msg, struct fid_ep *ep, const struct fi_msg_collective *msg,
             struct fi_ioc *resultv, void **result_desc, size_t result_count, uint64_t flags)
static NOSYS(ssize_t, no_collective_barrier2, struct fid_ep *ep, fi_addr_t coll_addr,
             uint64_t flags, void *context)

struct fi_ops_cm ucm_no_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = no_cm_setname,
	.getname = no_cm_getname,
	.getpeer = ucm_no_cm_getpeer,
	.connect = ucm_no_cm_connect,
	.listen = ucm_no_cm_listen,
	.accept = ucm_no_cm_accept,
	.reject = ucm_no_cm_reject,
	.shutdown = ucm_no_cm_shutdown,
	.join = ucm_no_cm_join,
};
/* clang-format on */

struct fi_ops_msg ucm_no_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = no_msg_recv,
	.recvv = ucm_no_msg_vector,
	.recvmsg = ucm_no_msg_message,
	.send = ucm_no_msg_send,
	.sendv = ucm_no_msg_vector,
	.sendmsg = ucm_no_msg_message,
	.inject = ucm_no_msg_inject,
	.senddata = ucm_no_msg_senddata,
	.injectdata = ucm_no_msg_injectdata,
};

struct fi_ops_rma ucm_no_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = no_rma_read,
	.readv = no_rma_readv,
	.readmsg = no_rma_readmsg,
	.write = no_rma_write,
	.writev = no_rma_readv,
	.writemsg = no_rma_readmsg,
	.inject = no_rma_inject,
	.writedata = no_rma_writedata,
	.injectdata = no_rma_injectdata,
};

struct fi_ops_tagged ucm_no_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = no_tagged_recv,
	.recvv = no_tagged_recvv,
	.recvmsg = no_tagged_recvmsg,
	.send = no_tagged_send,
	.sendv = no_tagged_sendv,
	.sendmsg = no_tagged_recvmsg,
	.inject = no_tagged_inject,
	.senddata = no_tagged_senddata,
	.injectdata = no_tagged_injectdata,
};

struct fi_ops_atomic ucm_no_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = no_atomic_write,
	.writev = no_atomic_writev,
	.writemsg = no_atomic_writemsg,
	.inject = no_atomic_inject,
	.readwrite = no_atomic_readwrite,
	.readwritev = no_atomic_readwritev,
	.readwritemsg = no_atomic_readwritemsg,
	.compwrite = no_atomic_compwrite,
	.compwritev = no_atomic_compwritev,
	.compwritemsg = no_atomic_compwritemsg,
	.writevalid = no_atomic_writevalid,
	.readwritevalid = no_atomic_writevalid,
	.compwritevalid = no_atomic_writevalid,
};

struct fi_ops_collective ucm_no_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = no_collective_barrier,
	.broadcast = no_collective_broadcast,
	.alltoall = no_collective_alltoall,
	.allreduce = no_collective_allreduce,
	.allgather = no_collective_alltoall,
	.reduce_scatter = no_collective_allreduce,
	.reduce = no_collective_reduce,
	.scatter = no_collective_scatter,
	.gather = no_collective_scatter,
	.msg = no_collective_msg,
	.barrier2 = no_collective_barrier2,
};
