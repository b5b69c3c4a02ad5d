/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/lock.h"
#include "util/os.h"
#include "util/settings.h"
#include "verbs/bucket.h"
#include "verbs/qp.h"

#define DEFAULT_CAP 32
/* QPs in timewait hold locked memory, so there are at most this many, or the cap if greater. */
#define TIMEWAIT_CAP_MIN 256
/* Spares are made ahead of demand at the rate of one for this many QPs asked for. */
#define GETS_PER_SPARE 8
/* Spares are made only after this long without a get, so as not to slow a connection storm. */
#define QUIET_TIME (100 * UCM_MSEC)
/* Those that the user did not ask for wait longer, since the host's other ranks may be in one. */
#define QUIET_TIME_UNASKED UCM_SECOND

struct ucm_pool {
	struct ucm_dev *dev;
	size_t cap;
	bool fill;           /* the user chose the cap, and so wants that many ready */
	atomic_uint callers; /* of get and prepare, in a verbs call */
	/* Computed at each unlock, for readers that take no lock. */
	_Atomic uint64_t next_timer;
	atomic_bool bare; /* demand is steady and no QP is ready */

	struct ucm_lock lock; /* guards the rest; no other lock is taken under it */
	pthread_cond_t not_busy;
	struct ucm_buckets buckets;
	uint64_t last_get;
	uint64_t shed_at; /* when to start on the QPs that are over the timewait cap */
	bool working;     /* ucm_pool_work() is in a verbs call */
	uint64_t works_ended;
};

int ucm_pool_create(struct ucm_dev *dev, struct ucm_pool **pool)
{
	const uint64_t cap = ucm_settings()->qp_pool;
	struct ucm_pool *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	made->dev = dev;
	made->fill = cap != UCM_UNSET;
	made->cap = made->fill ? cap : DEFAULT_CAP;
	made->next_timer = UCM_NEVER;
	ucm_lock_init(&made->lock, UCM_RANK_LEAF);
	pthread_cond_init(&made->not_busy, NULL);
	ucm_buckets_init(&made->buckets);
	*pool = made;
	return 0;
}

void ucm_pool_destroy(struct ucm_pool *pool)
{
	ucm_buckets_destroy(&pool->buckets);
	pthread_cond_destroy(&pool->not_busy);
	ucm_lock_destroy(&pool->lock);
	free(pool);
}

/* One hardware CQ for both queues keeps a QP's completions in the order in which they happened. */
static bool attr_shares_hwcq(const struct ucm_qp_attr *qp_attr)
{
	return qp_attr->send_set == qp_attr->recv_set && !qp_attr->srq &&
	       qp_attr->cap.max_send_wr + qp_attr->cap.max_recv_wr <=
	               (uint32_t)qp_attr->send_set->dev->port.attr.max_cqe;
}

static int hwcqs_reserve(const struct ucm_qp_attr *qp_attr, struct ucm_qp *qp)
{
	const struct ibv_qp_cap *cap = &qp_attr->cap;
	int err;

	if (attr_shares_hwcq(qp_attr)) {
		err = ucm_hwcq_set_reserve(qp_attr->send_set, cap->max_send_wr + cap->max_recv_wr,
		                           NULL, &qp->send_hwcq);
		qp->recv_hwcq = qp->send_hwcq;
		return err;
	}
	err = ucm_hwcq_set_reserve(qp_attr->send_set, cap->max_send_wr, NULL, &qp->send_hwcq);
	return err ? err
	           : ucm_hwcq_set_reserve(qp_attr->recv_set, cap->max_recv_wr, qp_attr->srq,
	                                  &qp->recv_hwcq);
}

/* mlx5 drops a QP's unread completions at a reset or destroy, which would lose shared receives. */
static void shared_receives_collect(const struct ucm_qp_attr *qp_attr)
{
	if (qp_attr->srq)
		qp_attr->recv_set->drain(qp_attr->recv_set);
}

/* Undoes as much of qp_create() as was done. */
static void qp_destroy(struct ucm_pool *pool, const struct ucm_qp_attr *qp_attr, struct ucm_qp *qp)
{
	ucm_assert_may_block();
	if (qp->qp) {
		shared_receives_collect(qp_attr);
		ibv_destroy_qp(qp->qp);
		ucm_count(&pool->dev->counters->qp_destroyed);
	}
	if (qp->send_hwcq)
		ucm_hwcq_set_release(qp_attr->send_set, qp->send_hwcq, qp_attr->cap.max_send_wr);
	if (qp->recv_hwcq)
		ucm_hwcq_set_release(qp_attr->recv_set, qp->recv_hwcq, qp_attr->cap.max_recv_wr);
}

static int qp_create(struct ucm_pool *pool, struct ucm_bucket *bucket, struct ucm_qp **out)
{
	const struct ucm_qp_attr *qp_attr = &bucket->qp_attr;
	struct ucm_qp *qp = calloc(1, sizeof(*qp));
	int err;

	if (!qp)
		return -ENOMEM;
	qp->bucket = bucket;
	err = hwcqs_reserve(qp_attr, qp);
	if (!err) {
		struct ibv_qp_init_attr attr = {
			.qp_context = qp,
			.send_cq = qp->send_hwcq->cq,
			.recv_cq = qp->recv_hwcq->cq,
			.srq = qp_attr->srq,
			.cap = qp_attr->cap,
			.qp_type = qp_attr->type,
		};

		if (qp_attr->srq)
			attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
		ucm_assert_may_block();
		qp->qp = ibv_create_qp(qp_attr->pd, &attr);
		if (qp->qp)
			ucm_count(&pool->dev->counters->qp_created);
		err = qp->qp ? ucm_qp_init(pool->dev, qp->qp)
		             : ucm_verbs_error("ibv_create_qp", errno);
	}
	if (err) {
		qp_destroy(pool, qp_attr, qp);
		free(qp);
		return err;
	}
	*out = qp;
	return 0;
}

/* Brackets verbs calls for @bucket, which is not evicted meanwhile. */
static void bucket_begin(struct ucm_pool *pool, struct ucm_bucket *bucket)
{
	bucket->busy++;
	ucm_unlock(&pool->lock);
}

static void bucket_end(struct ucm_pool *pool, struct ucm_bucket *bucket)
{
	ucm_lock(&pool->lock);
	if (!--bucket->busy)
		pthread_cond_broadcast(&pool->not_busy);
}

static bool qp_reaches(const struct ucm_qp *qp, const uint8_t *dest)
{
	return !dest || !qp->bound || !memcmp(qp->dest, dest, sizeof(qp->dest));
}

static struct ucm_qp *qp_find(const struct ucm_qp_list *list, const uint8_t *dest)
{
	struct ucm_qp *qp = TAILQ_FIRST(list);

	while (qp && !qp_reaches(qp, dest))
		qp = TAILQ_NEXT(qp, link);
	return qp;
}

/* Destroys the first QP of @list, dropping the lock meanwhile. False if there is none. */
static bool bucket_shed(struct ucm_pool *pool, struct ucm_bucket *bucket, struct ucm_qp_list *list)
{
	struct ucm_qp *qp = ucm_bucket_take(&pool->buckets, list, TAILQ_FIRST(list));

	if (!qp)
		return false;
	qp->claims = list == &bucket->timewait ? 2 : 1;
	bucket_begin(pool, bucket);
	qp_destroy(pool, &bucket->qp_attr, qp);
	bucket_end(pool, bucket);
	if (!--qp->claims)
		free(qp);
	return true;
}

/* The bucket last asked for, if it may have more spares. */
static struct ucm_bucket *bucket_in_demand(const struct ucm_pool *pool)
{
	struct ucm_bucket *bucket = TAILQ_FIRST(&pool->buckets.all);

	if (!bucket || bucket->qp_attr.type != IBV_QPT_RC || bucket->starved ||
	    pool->buckets.ready_count >= pool->cap)
		return NULL;
	return bucket;
}

/* When a spare should next be made in the background. */
static uint64_t spare_time(const struct ucm_pool *pool)
{
	const struct ucm_bucket *bucket = bucket_in_demand(pool);

	/* Filling counts the QPs in use, or it would replace those that are about to come back. */
	if (bucket &&
	    ((pool->fill && bucket->idle_count + bucket->used_count < pool->cap) ||
	     bucket->idle_count < MIN(bucket->gets / GETS_PER_SPARE, MIN(pool->cap, DEFAULT_CAP))))
		return pool->last_get + (pool->fill ? QUIET_TIME : QUIET_TIME_UNASKED);
	return UCM_NEVER;
}

static bool is_bare(const struct ucm_pool *pool)
{
	const struct ucm_bucket *bucket = bucket_in_demand(pool);

	return bucket && bucket->gets >= GETS_PER_SPARE && !bucket->ready_count && !bucket->busy;
}

static uint64_t shed_time(const struct ucm_pool *pool)
{
	return pool->buckets.timewait_count > MAX(pool->cap, TIMEWAIT_CAP_MIN) ? pool->shed_at
	                                                                       : UCM_NEVER;
}

/* The bucket of the QP that has been in timewait longest, if it is time to destroy that. */
static struct ucm_bucket *bucket_over_timewait(const struct ucm_pool *pool)
{
	return shed_time(pool) <= ucm_now() ? TAILQ_FIRST(&pool->buckets.timewait)->bucket : NULL;
}

static void pool_unlock(struct ucm_pool *pool)
{
	pool->next_timer =
	        TAILQ_FIRST(&pool->buckets.with_work) ? 0 : MIN(shed_time(pool), spare_time(pool));
	pool->bare = is_bare(pool);
	ucm_unlock(&pool->lock);
}

/* Destroys one idle QP to free the adapter's resources. One in timewait is the last resort. */
static bool pool_give_way(struct ucm_pool *pool)
{
	struct ucm_bucket *bucket;

	TAILQ_FOREACH(bucket, &pool->buckets.all, link)
		if (bucket_shed(pool, bucket, &bucket->dirty) ||
		    bucket_shed(pool, bucket, &bucket->ready))
			return true;
	TAILQ_FOREACH(bucket, &pool->buckets.all, link)
		if (bucket_shed(pool, bucket, &bucket->timewait))
			return true;
	return false;
}

/* Resets a dirty QP that reaches @dest, or else makes one. Drops the lock meanwhile. */
static int bucket_produce(struct ucm_pool *pool, struct ucm_bucket *bucket, const uint8_t *dest,
                          struct ucm_qp **out)
{
	struct ucm_qp *qp = pool->cap ? ucm_bucket_take(&pool->buckets, &bucket->dirty,
	                                                qp_find(&bucket->dirty, dest))
	                              : NULL;
	int err = 0;

	bucket_begin(pool, bucket);
	if (qp)
		shared_receives_collect(&bucket->qp_attr);
	if (qp && ucm_qp_reset(pool->dev, qp->qp)) {
		qp_destroy(pool, &bucket->qp_attr, qp);
		free(qp);
		qp = NULL;
	}
	if (qp) {
		ucm_count(&pool->dev->counters->qp_recycled);
		qp->last_wqe_reached = false;
		*out = qp;
	} else {
		err = qp_create(pool, bucket, out);
	}
	bucket_end(pool, bucket);
	return err;
}

/*
 * Produces a QP, destroying idle ones if the adapter is full. EINVAL normally means impossible
 * attributes, but Soft-RoCE also returns it when full, so untried attributes get one more attempt.
 */
static int bucket_demand(struct ucm_pool *pool, struct ucm_bucket *bucket, const uint8_t *dest,
                         struct ucm_qp **out)
{
	for (bool again = false;; again = true) {
		const uint64_t works = pool->works_ended;
		const int err = bucket_produce(pool, bucket, dest, out);

		if (!err || (err == -EINVAL && again && !bucket->used_count))
			return err;
		if (pool_give_way(pool))
			continue;
		/* The background thread may have the last idle QP, or have just returned it. */
		while (pool->working && works == pool->works_ended)
			ucm_cond_wait(&pool->not_busy, &pool->lock);
		if (works == pool->works_ended)
			return err;
	}
}

static void qp_count_use(struct ucm_qp *qp, int change)
{
	qp->bucket->used_count += (size_t)change;
	ucm_hwcq_set_count_user(qp->bucket->qp_attr.send_set, qp->send_hwcq, change);
	ucm_hwcq_set_count_user(qp->bucket->qp_attr.recv_set, qp->recv_hwcq, change);
}

int ucm_pool_get(struct ucm_pool *pool, const struct ucm_qp_attr *qp_attr, const uint8_t *dest,
                 struct ucm_qp **qp)
{
	struct ucm_counters *counters = pool->dev->counters;
	struct ucm_bucket *bucket;
	int err = 0;

	ucm_lock(&pool->lock);
	bucket = ucm_bucket_get(&pool->buckets, qp_attr);
	if (!bucket) {
		pool_unlock(pool);
		return -ENOMEM;
	}
	bucket->gets++;
	bucket->starved = false;
	pool->last_get = ucm_now();
	pool->shed_at = 0;
	*qp = ucm_bucket_take(&pool->buckets, &bucket->ready, qp_find(&bucket->ready, dest));
	ucm_count(*qp || (pool->cap && qp_find(&bucket->dirty, dest)) ? &counters->pool_hits
	                                                              : &counters->pool_misses);
	if (!*qp) {
		if (pool->buckets.ready_count >= pool->cap && bucket->unfit < bucket->ready_count)
			bucket->unfit++;
		pool->callers++;
		err = bucket_demand(pool, bucket, dest, qp);
		pool->callers--;
	}
	if (!err)
		qp_count_use(*qp, 1);
	pool_unlock(pool);
	return err;
}

bool ucm_pool_bind(const struct ucm_pool *pool, struct ucm_qp *qp, const uint8_t dest[16])
{
	if (!qp_reaches(qp, dest))
		return false;
	qp->bound = pool->dev->port.driver->keeps_route;
	memcpy(qp->dest, dest, sizeof(qp->dest));
	return true;
}

const struct ucm_qp_attr *ucm_pool_attr_of(const struct ucm_qp *qp)
{
	return &qp->bucket->qp_attr;
}

void ucm_pool_discard(struct ucm_pool *pool, struct ucm_qp *qp)
{
	struct ucm_bucket *bucket = qp->bucket;

	ucm_lock(&pool->lock);
	qp_count_use(qp, -1);
	bucket_begin(pool, bucket);
	qp_destroy(pool, &bucket->qp_attr, qp);
	bucket_end(pool, bucket);
	pool_unlock(pool);
	free(qp);
}

void ucm_pool_timewait(struct ucm_pool *pool, struct ucm_qp *qp)
{
	ucm_lock(&pool->lock);
	qp_count_use(qp, -1);
	/* Closing takes no more memory, so a run of closes is left alone until it ends or a get
	 * comes. */
	if (shed_time(pool))
		pool->shed_at = ucm_now() + QUIET_TIME;
	ucm_bucket_add(&pool->buckets, &qp->bucket->timewait, qp);
	pool_unlock(pool);
}

void ucm_pool_recycle(struct ucm_pool *pool, struct ucm_qp *qp)
{
	ucm_lock(&pool->lock);
	if (!qp->claims)
		ucm_bucket_add(&pool->buckets, &qp->bucket->dirty,
		               ucm_bucket_take(&pool->buckets, &qp->bucket->timewait, qp));
	else if (!--qp->claims)
		free(qp);
	pool_unlock(pool);
}

void ucm_pool_evict(struct ucm_pool *pool, const void *resource)
{
	struct ucm_bucket *bucket;

	ucm_lock(&pool->lock);
	while ((bucket = ucm_bucket_using(&pool->buckets, resource))) {
		bucket->starved = true;
		if (bucket_shed(pool, bucket, &bucket->ready) ||
		    bucket_shed(pool, bucket, &bucket->dirty) ||
		    bucket_shed(pool, bucket, &bucket->timewait))
			continue;
		if (bucket->busy)
			ucm_cond_wait(&pool->not_busy, &pool->lock);
		else
			ucm_bucket_free(&pool->buckets, bucket);
	}
	pool_unlock(pool);
}

bool ucm_pool_is_awaited(const struct ucm_pool *pool)
{
	return pool->callers;
}

uint64_t ucm_pool_next_timer(const struct ucm_pool *pool)
{
	return pool->next_timer;
}

static void bucket_stock(struct ucm_pool *pool, struct ucm_bucket *bucket)
{
	struct ucm_qp *qp;

	if (bucket_produce(pool, bucket, NULL, &qp))
		bucket->starved = true;
	else
		ucm_bucket_add(&pool->buckets, &bucket->ready, qp);
}

void ucm_pool_prepare(struct ucm_pool *pool)
{
	if (!pool->bare)
		return;
	ucm_lock(&pool->lock);
	pool->callers++;
	if (is_bare(pool))
		bucket_stock(pool, bucket_in_demand(pool));
	pool->callers--;
	pool_unlock(pool);
}

/*
 * After many endpoints have closed, the few QPs that were kept may each hold a large hardware CQ.
 * Spares that are made in their place share one.
 */
static bool bucket_pins_hwcqs(const struct ucm_bucket *bucket)
{
	const bool send_sparse = ucm_hwcq_set_is_sparse(bucket->qp_attr.send_set);
	const bool recv_sparse = ucm_hwcq_set_is_sparse(bucket->qp_attr.recv_set);
	const struct ucm_qp *qp;

	if (bucket->idle_count != bucket->ready_count || !(send_sparse || recv_sparse))
		return false;
	TAILQ_FOREACH(qp, &bucket->ready, link)
		if ((send_sparse && !qp->send_hwcq->users) ||
		    (recv_sparse && !qp->recv_hwcq->users))
			return true;
	return false;
}

static void bucket_work(struct ucm_pool *pool, struct ucm_bucket *bucket)
{
	const bool had_dirty = !TAILQ_EMPTY(&bucket->dirty);
	if (bucket == bucket_over_timewait(pool)) {
		bucket_shed(pool, bucket, &bucket->timewait);
	} else if (bucket->stale) {
		bucket_shed(pool, bucket, &bucket->ready);
	} else if (pool->buckets.ready_count < pool->cap) {
		bucket_stock(pool, bucket);
	} else if (bucket->unfit) {
		/* Make room for a QP that is bound to a more recent destination. */
		bucket->unfit--;
		bucket_shed(pool, bucket, &bucket->ready);
	} else {
		bucket_shed(pool, bucket, &bucket->dirty);
	}
	if (had_dirty && bucket_pins_hwcqs(bucket))
		ucm_bucket_renew(&pool->buckets, bucket);
}

void ucm_pool_work(struct ucm_pool *pool)
{
	struct ucm_bucket *bucket;

	ucm_lock(&pool->lock);
	bucket = bucket_over_timewait(pool);
	if (!bucket)
		bucket = TAILQ_FIRST(&pool->buckets.with_work);
	if (!bucket && spare_time(pool) <= ucm_now())
		bucket = TAILQ_FIRST(&pool->buckets.all);
	if (bucket) {
		pool->working = true;
		bucket_work(pool, bucket);
		pool->working = false;
		pool->works_ended++;
		pthread_cond_broadcast(&pool->not_busy);
	}
	pool_unlock(pool);
}
