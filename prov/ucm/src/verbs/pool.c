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
#include "verbs/qp.h"

#define DEFAULT_CAP 32
/* Spares are made ahead of demand at the rate of one for this many QPs asked for. */
#define GETS_PER_SPARE 8
/* Work that no caller is about to need waits for a pause this long, to stay out of a storm. */
#define QUIET_TIME (100 * UCM_MSEC)

TAILQ_HEAD(qp_list, ucm_qp);

/* The QPs of one shape. Guarded by the pool's lock. */
struct ucm_bin {
	TAILQ_ENTRY(ucm_bin) link;
	struct ucm_qp_shape shape;
	struct qp_list ready;
	struct qp_list dirty;
	struct qp_list parked;
	size_t ready_count;
	size_t idle_count; /* on any of the three lists */
	size_t used_count;
	size_t gets;
	size_t busy;  /* QPs in the hands of a thread that has dropped the lock */
	bool starved; /* making a spare failed; cleared by the next get */
};

struct ucm_pool {
	struct ucm_dev *dev;
	size_t cap;
	bool fill; /* the user chose the cap, and so wants that many ready */
	/* What the state under the lock last called for. */
	_Atomic uint64_t next_timer;
	atomic_bool bare;

	struct ucm_lock lock; /* guards the rest; no other lock is taken under it */
	pthread_cond_t not_busy;
	TAILQ_HEAD(, ucm_bin) bins; /* the one last asked for comes first */
	size_t ready_count;
	uint64_t last_get;
	bool working; /* ucm_pool_work() has a QP in hand */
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
	TAILQ_INIT(&made->bins);
	*pool = made;
	return 0;
}

void ucm_pool_destroy(struct ucm_pool *pool)
{
	pthread_cond_destroy(&pool->not_busy);
	ucm_lock_destroy(&pool->lock);
	free(pool);
}

/* One shard for both queues keeps a QP's completions in the order in which they happened. */
static bool shape_shares_shard(const struct ucm_qp_shape *shape)
{
	return shape->send_set == shape->recv_set && !shape->srq &&
	       shape->cap.max_send_wr + shape->cap.max_recv_wr <=
	               (uint32_t)shape->send_set->dev->port.attr.max_cqe;
}

static int shards_reserve(const struct ucm_qp_shape *shape, struct ucm_qp *qp)
{
	const struct ibv_qp_cap *cap = &shape->cap;
	int err;

	if (shape_shares_shard(shape)) {
		err = ucm_cq_set_reserve(shape->send_set, cap->max_send_wr + cap->max_recv_wr, NULL,
		                         &qp->send_shard);
		qp->recv_shard = qp->send_shard;
		return err;
	}
	err = ucm_cq_set_reserve(shape->send_set, cap->max_send_wr, NULL, &qp->send_shard);
	return err ? err
	           : ucm_cq_set_reserve(shape->recv_set, cap->max_recv_wr, shape->srq,
	                                &qp->recv_shard);
}

/* Undoes as much of qp_create() as was done. */
static void qp_destroy(struct ucm_pool *pool, const struct ucm_qp_shape *shape, struct ucm_qp *qp)
{
	if (qp->qp) {
		ibv_destroy_qp(qp->qp);
		ucm_count(&pool->dev->counters->qp_destroyed);
	}
	if (qp->send_shard)
		ucm_cq_set_release(shape->send_set, qp->send_shard, shape->cap.max_send_wr);
	if (qp->recv_shard)
		ucm_cq_set_release(shape->recv_set, qp->recv_shard, shape->cap.max_recv_wr);
}

static int qp_create(struct ucm_pool *pool, struct ucm_bin *bin, struct ucm_qp **out)
{
	const struct ucm_qp_shape *shape = &bin->shape;
	struct ucm_qp *qp = calloc(1, sizeof(*qp));
	int err;

	if (!qp)
		return -ENOMEM;
	qp->bin = bin;
	err = shards_reserve(shape, qp);
	if (!err) {
		struct ibv_qp_init_attr attr = {
			.qp_context = qp,
			.send_cq = qp->send_shard->cq,
			.recv_cq = qp->recv_shard->cq,
			.srq = shape->srq,
			.cap = shape->cap,
			.qp_type = shape->type,
		};

		if (shape->srq)
			attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
		qp->qp = ibv_create_qp(shape->pd, &attr);
		if (qp->qp)
			ucm_count(&pool->dev->counters->qp_created);
		err = qp->qp ? ucm_qp_init(pool->dev, qp->qp)
		             : ucm_verbs_error("ibv_create_qp", errno);
	}
	if (err) {
		qp_destroy(pool, shape, qp);
		free(qp);
		return err;
	}
	*out = qp;
	return 0;
}

/* Brackets verbs calls for @bin, which is not evicted meanwhile. */
static void bin_begin(struct ucm_pool *pool, struct ucm_bin *bin)
{
	bin->busy++;
	ucm_unlock(&pool->lock);
}

static void bin_end(struct ucm_pool *pool, struct ucm_bin *bin)
{
	ucm_lock(&pool->lock);
	if (!--bin->busy)
		pthread_cond_broadcast(&pool->not_busy);
}

static void bin_add(struct ucm_pool *pool, struct qp_list *list, struct ucm_qp *qp)
{
	TAILQ_INSERT_TAIL(list, qp, link);
	qp->bin->idle_count++;
	if (list == &qp->bin->ready) {
		qp->bin->ready_count++;
		pool->ready_count++;
	}
}

static struct ucm_qp *bin_take(struct ucm_pool *pool, struct qp_list *list, struct ucm_qp *qp)
{
	if (!qp)
		return NULL;
	TAILQ_REMOVE(list, qp, link);
	qp->bin->idle_count--;
	if (list == &qp->bin->ready) {
		qp->bin->ready_count--;
		pool->ready_count--;
	}
	return qp;
}

/* Destroys the first QP of @list, dropping the lock meanwhile. False if there is none. */
static bool bin_shed(struct ucm_pool *pool, struct ucm_bin *bin, struct qp_list *list)
{
	struct ucm_qp *qp = bin_take(pool, list, TAILQ_FIRST(list));

	if (!qp)
		return false;
	qp->claims = list == &bin->parked ? 2 : 1;
	bin_begin(pool, bin);
	qp_destroy(pool, &bin->shape, qp);
	bin_end(pool, bin);
	if (!--qp->claims)
		free(qp);
	return true;
}

/* The bin of the shape in demand, if it may have more spares. */
static struct ucm_bin *bin_in_demand(const struct ucm_pool *pool)
{
	struct ucm_bin *bin = TAILQ_FIRST(&pool->bins);

	if (!bin || bin->shape.type != IBV_QPT_RC || bin->starved || pool->ready_count >= pool->cap)
		return NULL;
	return bin;
}

/* When a spare should next be made in the background. */
static uint64_t spare_time(const struct ucm_pool *pool)
{
	const struct ucm_bin *bin = bin_in_demand(pool);

	/* Filling counts the QPs in use, or it would replace those that are about to come back. */
	if (bin && ((pool->fill && bin->idle_count + bin->used_count < pool->cap) ||
	            bin->idle_count < MIN(bin->gets / GETS_PER_SPARE, MIN(pool->cap, DEFAULT_CAP))))
		return pool->last_get + QUIET_TIME;
	return UCM_NEVER;
}

static bool is_bare(const struct ucm_pool *pool)
{
	const struct ucm_bin *bin = bin_in_demand(pool);

	return bin && bin->gets >= GETS_PER_SPARE && !bin->ready_count && !bin->busy;
}

static struct ucm_bin *bin_with_dirty(const struct ucm_pool *pool)
{
	struct ucm_bin *bin;

	TAILQ_FOREACH(bin, &pool->bins, link)
		if (!TAILQ_EMPTY(&bin->dirty))
			break;
	return bin;
}

static void pool_unlock(struct ucm_pool *pool)
{
	pool->next_timer = bin_with_dirty(pool) ? 0 : spare_time(pool);
	pool->bare = is_bare(pool);
	ucm_unlock(&pool->lock);
}

static bool shape_equal(const struct ucm_qp_shape *a, const struct ucm_qp_shape *b)
{
	return a->pd == b->pd && a->send_set == b->send_set && a->recv_set == b->recv_set &&
	       a->srq == b->srq && a->type == b->type && !memcmp(&a->cap, &b->cap, sizeof(a->cap));
}

static struct ucm_bin *bin_find(struct ucm_pool *pool, const struct ucm_qp_shape *shape)
{
	struct ucm_bin *bin;

	TAILQ_FOREACH(bin, &pool->bins, link)
		if (shape_equal(&bin->shape, shape))
			break;
	if (bin) {
		TAILQ_REMOVE(&pool->bins, bin, link);
	} else {
		bin = calloc(1, sizeof(*bin));
		if (!bin)
			return NULL;
		bin->shape = *shape;
		TAILQ_INIT(&bin->ready);
		TAILQ_INIT(&bin->dirty);
		TAILQ_INIT(&bin->parked);
	}
	TAILQ_INSERT_HEAD(&pool->bins, bin, link);
	return bin;
}

/* Gives the adapter back one idle QP: a parked one only as the last resort. */
static bool pool_give_way(struct ucm_pool *pool)
{
	struct ucm_bin *bin;

	TAILQ_FOREACH(bin, &pool->bins, link)
		if (bin_shed(pool, bin, &bin->dirty) || bin_shed(pool, bin, &bin->ready))
			return true;
	TAILQ_FOREACH(bin, &pool->bins, link)
		if (bin_shed(pool, bin, &bin->parked))
			return true;
	return false;
}

/* Readies a dirty QP of @bin, or a new one if it has none. Drops the lock meanwhile. */
static int bin_produce(struct ucm_pool *pool, struct ucm_bin *bin, struct ucm_qp **out)
{
	struct ucm_qp *qp =
	        pool->cap ? bin_take(pool, &bin->dirty, TAILQ_FIRST(&bin->dirty)) : NULL;
	int err = 0;

	bin_begin(pool, bin);
	if (qp && ucm_qp_reset(pool->dev, qp->qp)) {
		qp_destroy(pool, &bin->shape, qp);
		free(qp);
		qp = NULL;
	}
	if (qp) {
		ucm_count(&pool->dev->counters->qp_recycled);
		qp->last_wqe_reached = false;
		*out = qp;
	} else {
		err = qp_create(pool, bin, out);
	}
	bin_end(pool, bin);
	return err;
}

/*
 * Produces a QP, at the cost of idle ones if need be. EINVAL means a shape that the adapter cannot
 * have, but Soft-RoCE also gives it when full, so an unproven shape may cost one idle QP.
 */
static int bin_demand(struct ucm_pool *pool, struct ucm_bin *bin, struct ucm_qp **out)
{
	for (bool again = false;; again = true) {
		const uint64_t works = pool->works_ended;
		const int err = bin_produce(pool, bin, out);

		if (!err || (err == -EINVAL && again && !bin->used_count))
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

int ucm_pool_get(struct ucm_pool *pool, const struct ucm_qp_shape *shape, struct ucm_qp **qp)
{
	struct ucm_counters *counters = pool->dev->counters;
	struct ucm_bin *bin;
	int err = 0;

	ucm_lock(&pool->lock);
	bin = bin_find(pool, shape);
	if (!bin) {
		pool_unlock(pool);
		return -ENOMEM;
	}
	bin->gets++;
	bin->starved = false;
	pool->last_get = ucm_now();
	*qp = bin_take(pool, &bin->ready, TAILQ_FIRST(&bin->ready));
	ucm_count(*qp || (pool->cap && !TAILQ_EMPTY(&bin->dirty)) ? &counters->pool_hits
	                                                          : &counters->pool_misses);
	if (!*qp)
		err = bin_demand(pool, bin, qp);
	bin->used_count += !err;
	pool_unlock(pool);
	return err;
}

void ucm_pool_discard(struct ucm_pool *pool, struct ucm_qp *qp)
{
	qp_destroy(pool, &qp->bin->shape, qp);
	ucm_lock(&pool->lock);
	qp->bin->used_count--;
	pool_unlock(pool);
	free(qp);
}

void ucm_pool_park(struct ucm_pool *pool, struct ucm_qp *qp)
{
	ucm_lock(&pool->lock);
	qp->bin->used_count--;
	bin_add(pool, &qp->bin->parked, qp);
	pool_unlock(pool);
}

void ucm_pool_recycle(struct ucm_pool *pool, struct ucm_qp *qp)
{
	ucm_lock(&pool->lock);
	if (!qp->claims)
		bin_add(pool, &qp->bin->dirty, bin_take(pool, &qp->bin->parked, qp));
	else if (!--qp->claims)
		free(qp);
	pool_unlock(pool);
}

static struct ucm_bin *bin_using(const struct ucm_pool *pool, const void *resource)
{
	struct ucm_bin *bin;

	TAILQ_FOREACH(bin, &pool->bins, link)
		if (resource == bin->shape.send_set || resource == bin->shape.recv_set ||
		    resource == bin->shape.srq)
			break;
	return bin;
}

void ucm_pool_evict(struct ucm_pool *pool, const void *resource)
{
	TAILQ_HEAD(, ucm_bin) emptied = TAILQ_HEAD_INITIALIZER(emptied);
	struct ucm_bin *bin, *next;

	ucm_lock(&pool->lock);
	while ((bin = bin_using(pool, resource))) {
		bin->starved = true;
		if (bin_shed(pool, bin, &bin->ready) || bin_shed(pool, bin, &bin->dirty) ||
		    bin_shed(pool, bin, &bin->parked))
			continue;
		if (bin->busy) {
			ucm_cond_wait(&pool->not_busy, &pool->lock);
		} else {
			TAILQ_REMOVE(&pool->bins, bin, link);
			TAILQ_INSERT_TAIL(&emptied, bin, link);
		}
	}
	pool_unlock(pool);
	for (bin = TAILQ_FIRST(&emptied); bin; bin = next) {
		next = TAILQ_NEXT(bin, link);
		free(bin);
	}
}

uint64_t ucm_pool_next_timer(const struct ucm_pool *pool)
{
	return pool->next_timer;
}

static void bin_stock(struct ucm_pool *pool, struct ucm_bin *bin)
{
	struct ucm_qp *qp;

	if (bin_produce(pool, bin, &qp))
		bin->starved = true;
	else
		bin_add(pool, &bin->ready, qp);
}

void ucm_pool_prepare(struct ucm_pool *pool)
{
	if (!pool->bare)
		return;
	ucm_lock(&pool->lock);
	if (is_bare(pool))
		bin_stock(pool, bin_in_demand(pool));
	pool_unlock(pool);
}

void ucm_pool_work(struct ucm_pool *pool)
{
	struct ucm_bin *bin;

	ucm_lock(&pool->lock);
	bin = bin_with_dirty(pool);
	if (!bin && spare_time(pool) <= ucm_now())
		bin = TAILQ_FIRST(&pool->bins);
	if (bin) {
		pool->working = true;
		if (pool->ready_count >= pool->cap)
			bin_shed(pool, bin, &bin->dirty);
		else
			bin_stock(pool, bin);
		pool->working = false;
		pool->works_ended++;
		pthread_cond_broadcast(&pool->not_busy);
	}
	pool_unlock(pool);
}
