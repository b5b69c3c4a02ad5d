/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The data QPs of one port. A QP is bound for life to its PD, CQs and sizes, so idle QPs are kept
 * in one bucket for each ucm_qp_attr. Thread-safe; no lock is held during a verbs call.
 *
 *     in use -> timewait -> dirty (safe to reuse) -> ready (reset to INIT) -> in use
 */
#ifndef UCM_VERBS_POOL_H
#define UCM_VERBS_POOL_H

#include <sys/queue.h>

#include "verbs/hwcq.h"

struct ucm_pool;
struct ucm_bucket;

struct ucm_qp_attr {
	struct ibv_pd *pd;
	struct ucm_hwcq_set *send_set;
	struct ucm_hwcq_set *recv_set;
	struct ibv_srq *srq;
	struct ibv_qp_cap cap; /* with an SRQ, max_recv_wr is its size */
	enum ibv_qp_type type;
};

struct ucm_qp {
	struct ibv_qp *qp; /* its qp_context points back here */
	struct ucm_hwcq *send_hwcq;
	struct ucm_hwcq *recv_hwcq;
	/* Gets the QP's asynchronous events while user is set. The agent's lock guards both. */
	void (*event)(void *user, enum ibv_event_type type);
	void *user;
	atomic_bool last_wqe_reached; /* in error, it will take no more receives from its SRQ */
	/* If the driver keeps_route, a QP that is bound can reach only dest. */
	bool bound;
	uint8_t dest[16];
	/* Guarded by the pool's lock. */
	struct ucm_bucket *bucket;
	/* 0, or for a QP being destroyed, the references of the destroyer and of timewait. */
	unsigned int claims;
	TAILQ_ENTRY(ucm_qp) link;
	TAILQ_ENTRY(ucm_qp) timewait_link;
};

int ucm_pool_create(struct ucm_dev *dev, struct ucm_pool **pool);
/* Every CQ set must have been evicted and every QP in timewait recycled. */
void ucm_pool_destroy(struct ucm_pool *pool);

/*
 * Gives a QP in INIT with empty queues that can reach @dest, the GID or IP address in the peer's
 * name. With NULL it gives any QP. Either way, call ucm_pool_bind() before connecting an RC QP.
 */
int ucm_pool_get(struct ucm_pool *pool, const struct ucm_qp_attr *qp_attr, const uint8_t *dest,
                 struct ucm_qp **qp);
/* Notes that @qp is about to connect to @dest. False if it cannot reach that, so get another. */
bool ucm_pool_bind(const struct ucm_pool *pool, struct ucm_qp *qp, const uint8_t dest[16]);
/* The attributes that a QP in use was asked for with. */
const struct ucm_qp_attr *ucm_pool_attr_of(const struct ucm_qp *qp);
/* Destroys a QP in use at once, and frees @qp. */
void ucm_pool_discard(struct ucm_pool *pool, struct ucm_qp *qp);
/*
 * Takes back a stopped QP whose number must stay out of use. @qp stays valid until recycled, even
 * if the pool destroys its verbs QP, as it does to the oldest when too many wait.
 */
void ucm_pool_timewait(struct ucm_pool *pool, struct ucm_qp *qp);
/* Ends timewait: no packet for @qp can still arrive. Makes no verbs call. */
void ucm_pool_recycle(struct ucm_pool *pool, struct ucm_qp *qp);
/* Destroys the QPs that use @resource, a CQ set or an SRQ. None of them may be in use. */
void ucm_pool_evict(struct ucm_pool *pool, const void *resource);

/*
 * For a thread with nothing to do but wait: readies one QP if demand has been steady and the next
 * get would find none.
 */
void ucm_pool_prepare(struct ucm_pool *pool);

/* Whether a caller of get or prepare is waiting for the adapter. Takes no lock. */
bool ucm_pool_is_awaited(const struct ucm_pool *pool);
/* When ucm_pool_work() next has something to do, or UCM_NEVER. Takes no lock. */
uint64_t ucm_pool_next_timer(const struct ucm_pool *pool);
/* Resets, destroys or makes one QP. For one background thread. */
void ucm_pool_work(struct ucm_pool *pool);

#endif
