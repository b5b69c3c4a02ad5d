/* SPDX-License-Identifier: BSD-2-Clause */
/* The one-element atomics that an adapter has, on an FI_EP_MSG endpoint. */
#ifndef UCM_OFI_MSG_ATOMIC_H
#define UCM_OFI_MSG_ATOMIC_H

#include "ofi/ep/atomic_calls.h"
#include "ofi/ep/ep.h"

ssize_t ucm_msg_atomic(struct ucm_ep *base, uint64_t family, const struct fi_msg_atomic *msg,
                       const struct ucm_operands *operands, uint64_t flags);
int ucm_msg_atomic_query(const struct ucm_domain *domain, uint64_t family,
                         enum fi_datatype datatype, enum fi_op op, struct fi_atomic_attr *attr);

#endif
