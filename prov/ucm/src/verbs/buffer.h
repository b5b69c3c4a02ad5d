/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered memory for the provider's own use. */
#ifndef UCM_VERBS_BUFFER_H
#define UCM_VERBS_BUFFER_H

#include <infiniband/verbs.h>

/* The memory is (*@mr)->addr. Returns 0 or a negative errno. */
int ucm_buffer_create(struct ibv_pd *pd, size_t size, struct ibv_mr **mr);
/* Accepts NULL. */
void ucm_buffer_destroy(struct ibv_mr *mr);

static inline uint8_t *ucm_buffer_at(const struct ibv_mr *mr, size_t offset)
{
	return (uint8_t *)mr->addr + offset;
}

static inline struct ibv_sge ucm_buffer_sge(const struct ibv_mr *mr, size_t offset, size_t len)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr + offset, (uint32_t)len, mr->lkey };
}

#endif
