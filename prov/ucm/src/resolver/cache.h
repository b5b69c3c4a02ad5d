/* SPDX-License-Identifier: BSD-2-Clause */
/* The resolver's answers, or its refusals. When a cache is full the one unused for longest goes. */
#ifndef UCM_RESOLVER_CACHE_H
#define UCM_RESOLVER_CACHE_H

#include <sys/queue.h>

#include "util/addr.h"

#define UCM_NAME_CACHE_MAX 65536U

struct ucm_cached_name;

struct ucm_refusals {
	uint64_t last;
	unsigned int count;
};

struct ucm_name_cache {
	struct ucm_cached_name *by_plain;
	TAILQ_HEAD(ucm_name_queue, ucm_cached_name) by_use;
};

void ucm_name_cache_init(struct ucm_name_cache *cache);
void ucm_name_cache_clear(struct ucm_name_cache *cache);
bool ucm_name_cache_get(struct ucm_name_cache *cache, const struct ucm_addr *plain,
                        struct ucm_addr *native);
/* @plain is not in the cache. Without memory it stays so. */
void ucm_name_cache_put(struct ucm_name_cache *cache, const struct ucm_addr *plain,
                        const struct ucm_addr *native);
void ucm_name_cache_drop(struct ucm_name_cache *cache, const struct ucm_addr *plain);

/* For a cache of refusals. A name that is not in it has a count of 0. */
struct ucm_refusals ucm_name_cache_refusals(const struct ucm_name_cache *cache,
                                            const struct ucm_addr *plain);
void ucm_name_cache_set_refusals(struct ucm_name_cache *cache, const struct ucm_addr *plain,
                                 struct ucm_refusals refusals);

#endif
