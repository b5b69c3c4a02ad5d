/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters of one port, apart from the protocol's own in cm/counters.h. Names are public. */
#ifndef UCM_UTIL_COUNTERS_H
#define UCM_UTIL_COUNTERS_H

#include <stdatomic.h>
#include <stdint.h>

#define UCM_COUNTER_LIST(X)                                                                  \
	X(ah_requests, "address handles asked for")                                          \
	X(ah_created, "address handles made")                                                \
	X(ah_errors, "address handles that could not be made")                               \
	X(send_queue_full, "datagrams that waited for room on the CM QP")                    \
	X(drop_unsent, "datagrams dropped before sending: no path, memory or room")          \
	X(drop_bad_completion, "CM QP completions with an error status or no usable header") \
	X(cm_qp_recoveries, "times that the CM QP was brought back from an error")           \
	X(rdm_qp_errors, "times that the UD QP of an RDM endpoint failed")                   \
	X(port_events, "changes of port state, LID, GID or P_Key")                           \
	X(probes, "zero-length writes sent to test a silent peer")                           \
	X(thread_wakeups, "times that the progress thread woke")                             \
	X(jobs_inline, "slow verbs calls made by an application thread")                     \
	X(jobs_handed_over, "slow verbs calls made by a worker thread")                      \
	X(qp_created, "data QPs made")                                                       \
	X(qp_destroyed, "data QPs destroyed")                                                \
	X(qp_recycled, "data QPs reset for another connection")                              \
	X(pool_hits, "endpoints that got a ready QP")                                        \
	X(pool_misses, "endpoints that had to make a QP")                                    \
	X(mr_cache_hits, "registrations served from the cache")                              \
	X(mr_cache_misses, "registrations made in the adapter")                              \
	X(mr_cache_invalidations, "cached registrations whose memory went away")             \
	X(resolver_questions, "host and port questions sent")                                \
	X(resolver_answers, "host and port questions answered")                              \
	X(resolver_cache_hits, "host and port look-ups served from the cache")               \
	X(drop_resolver, "malformed or unexpected resolver datagrams")

/* Any thread may count; no lock guards these. */
struct ucm_counters {
#define UCM_COUNTER_FIELD(name, help) _Atomic uint64_t name;
	UCM_COUNTER_LIST(UCM_COUNTER_FIELD)
#undef UCM_COUNTER_FIELD
};

static inline void ucm_count(_Atomic uint64_t *counter)
{
	atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

#endif
