/* SPDX-License-Identifier: BSD-2-Clause */
/* Registers memory in one protection domain, and keeps registrations for reuse. Thread-safe. */
#ifndef UCM_MEM_MR_CACHE_H
#define UCM_MEM_MR_CACHE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "util/counters.h"

struct ucm_mr_cache;
struct ucm_registration;

/* What a hit has to show. Each includes those before it. The values are FI_UCM_MR_CACHE_CHECK's. */
enum ucm_mr_check {
	UCM_MR_CHECK_EVENTS, /* userfaultfd has reported no change */
	UCM_MR_CHECK_WATCH,  /* it still watches the buffer */
	UCM_MR_CHECK_FAULTS, /* the pages are present, with no page fault since */
};

/* The setting, or else the least that this kernel needs. */
enum ucm_mr_check ucm_mr_cache_check(void);

/*
 * Keeps at most @max_count idle registrations and @max_bytes; 0 for either turns caching off.
 * It also leaves half of RLIMIT_MEMLOCK to others.
 */
int ucm_mr_cache_create(struct ibv_pd *pd, size_t max_count, size_t max_bytes,
                        struct ucm_counters *counters, struct ucm_mr_cache **cache);
void ucm_mr_cache_destroy(struct ucm_mr_cache *cache);

/*
 * Registers @len bytes, which is not 0, with exactly the verbs @access. With @reuse the keys may
 * cover more than was asked and stay valid after the put; without it they do neither.
 * Returns 0 or a negative errno, and does not log.
 */
int ucm_mr_cache_get(struct ucm_mr_cache *cache, const void *buf, size_t len, unsigned int access,
                     bool reuse, struct ucm_registration **registration);
const struct ibv_mr *ucm_registration_mr(const struct ucm_registration *registration);
/* Returns 0, or the negative errno of a failure to deregister, which changes nothing. */
int ucm_mr_cache_put(struct ucm_mr_cache *cache, struct ucm_registration *registration);
/* Gives back the memory that idle registrations lock. Returns whether there were any. */
bool ucm_mr_cache_flush(struct ucm_mr_cache *cache);

#endif
