/* SPDX-License-Identifier: BSD-2-Clause */
/* Registers memory in one protection domain, and keeps registrations for reuse. Thread-safe. */
#ifndef UCM_MR_CACHE_H
#define UCM_MR_CACHE_H

#include <infiniband/verbs.h>

#include "util/counters.h"

struct ucm_mr_cache;

/* Keeps at most @max_count idle registrations and @max_bytes; 0 for either turns caching off. */
int ucm_mr_cache_create(struct ibv_pd *pd, size_t max_count, size_t max_bytes,
                        struct ucm_counters *counters, struct ucm_mr_cache **cache);
void ucm_mr_cache_destroy(struct ucm_mr_cache *cache);
/* Stops the threads of caches that were never destroyed, before the provider is unloaded. */
void ucm_mr_cache_unload(void);

#endif
