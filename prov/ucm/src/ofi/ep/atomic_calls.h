/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_atomic(3), which all end in the atomic function of the endpoint's type. */
#ifndef UCM_OFI_EP_ATOMIC_CALLS_H
#define UCM_OFI_EP_ATOMIC_CALLS_H

#include <rdma/fi_atomic.h>

/* The family of calls beside FI_FETCH_ATOMIC and FI_COMPARE_ATOMIC. */
#define UCM_PLAIN_ATOMIC 0

/* The operands of one call. A count of 0 marks one that its family does not have. */
struct ucm_operands {
	const struct fi_ioc *compare;
	size_t compare_count;
	const struct fi_ioc *result;
	void **result_desc;
	size_t result_count;
};

extern struct fi_ops_atomic ucm_ep_atomic_calls;

#endif
