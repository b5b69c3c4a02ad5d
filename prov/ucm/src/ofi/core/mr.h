/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. */
#ifndef UCM_OFI_CORE_MR_H
#define UCM_OFI_CORE_MR_H

#include <rdma/fi_domain.h>

/* The fid that these take is a struct ucm_domain. */
extern struct fi_ops_mr ucm_mr_ops;

/* A region's descriptor is its local key, so the data path follows no pointer. */
static inline uint32_t ucm_mr_lkey(const void *desc)
{
	return (uint32_t)(uintptr_t)desc;
}

#endif
