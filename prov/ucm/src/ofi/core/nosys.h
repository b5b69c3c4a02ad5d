/* SPDX-License-Identifier: BSD-2-Clause */
/* Entries for the slots of function tables that the provider does not implement. */
#ifndef UCM_OFI_CORE_NOSYS_H
#define UCM_OFI_CORE_NOSYS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

int ucm_no_bind(struct fid *fid, struct fid *bfid, uint64_t flags);
int ucm_no_control(struct fid *fid, int command, void *arg);
int ucm_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

ssize_t ucm_no_cancel(fid_t fid, void *context);
int ucm_no_getopt(fid_t fid, int level, int optname, void *optval, size_t *optlen);
int ucm_no_setopt(fid_t fid, int level, int optname, const void *optval, size_t optlen);
int ucm_no_tx_ctx(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **tx_ep,
                  void *context);
int ucm_no_rx_ctx(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **rx_ep,
                  void *context);
ssize_t ucm_no_size_left(struct fid_ep *ep);

int ucm_no_scalable_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
                       void *context);
int ucm_no_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr,
                     struct fid_poll **pollset);
int ucm_no_stx_ctx(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
                   void *context);
int ucm_no_query_collective(struct fid_domain *domain, enum fi_collective_op coll,
                            struct fi_collective_attr *attr, uint64_t flags);
int ucm_no_wait_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
                     struct fid_wait **waitset);
int ucm_no_insertsym(struct fid_av *av, const char *node, size_t nodecnt, const char *service,
                     size_t svccnt, fi_addr_t *fi_addr, uint64_t flags, void *context);

int ucm_no_cm_getpeer(struct fid_ep *ep, void *addr, size_t *addrlen);
int ucm_no_cm_connect(struct fid_ep *ep, const void *addr, const void *param, size_t paramlen);
int ucm_no_cm_listen(struct fid_pep *pep);
int ucm_no_cm_accept(struct fid_ep *ep, const void *param, size_t paramlen);
int ucm_no_cm_reject(struct fid_pep *pep, fid_t handle, const void *param, size_t paramlen);
int ucm_no_cm_shutdown(struct fid_ep *ep, uint64_t flags);
int ucm_no_cm_join(struct fid_ep *ep, const void *addr, uint64_t flags, struct fid_mc **mc,
                   void *context);
ssize_t ucm_no_msg_send(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                        fi_addr_t dest_addr, void *context);
ssize_t ucm_no_msg_vector(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                          fi_addr_t src_addr, void *context);
ssize_t ucm_no_msg_message(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags);
ssize_t ucm_no_msg_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t dest_addr);
ssize_t ucm_no_msg_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                            uint64_t data, fi_addr_t dest_addr, void *context);
ssize_t ucm_no_msg_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
                              fi_addr_t dest_addr);

/* Whole tables. */
extern struct fi_ops_cm ucm_no_cm_ops;
extern struct fi_ops_msg ucm_no_msg_ops;
extern struct fi_ops_rma ucm_no_rma_ops;
extern struct fi_ops_tagged ucm_no_tagged_ops;
extern struct fi_ops_atomic ucm_no_atomic_ops;
extern struct fi_ops_collective ucm_no_collective_ops;

#endif
