/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_atomic(3), for the one-element operations that an adapter has. */
#ifndef UCM_OFI_MSG_ATOMIC_H
#define UCM_OFI_MSG_ATOMIC_H

#include <rdma/fi_atomic.h>

extern struct fi_ops_atomic ucm_atomic_ops;

int ucm_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                     struct fi_atomic_attr *attr, uint64_t flags);

#endif
