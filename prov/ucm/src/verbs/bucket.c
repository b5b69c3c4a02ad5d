/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/bucket.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/random.h"

void ucm_buckets_init(struct ucm_buckets *buckets)
{
	*buckets = (struct ucm_buckets){ 0 };
	TAILQ_INIT(&buckets->all);
	TAILQ_INIT(&buckets->with_work);
	TAILQ_INIT(&buckets->timewait);
	ucm_hash_init(&buckets->by_attr);
	ucm_hash_init(&buckets->by_resource);
}

void ucm_buckets_destroy(struct ucm_buckets *buckets)
{
	ucm_hash_destroy(&buckets->by_attr, NULL, NULL);
	ucm_hash_destroy(&buckets->by_resource, NULL, NULL);
}

/* A bijection, so the uses that have one hash have one resource. */
static uint64_t resource_hash(const void *resource)
{
	return ucm_stir((uintptr_t)resource);
}

static uint64_t attr_hash(const struct ucm_qp_attr *attr)
{
	const uint64_t sizes = (uint64_t)attr->cap.max_send_wr << 32 | attr->cap.max_recv_wr;

	return ucm_stir(ucm_stir(resource_hash(attr->send_set) ^ (uintptr_t)attr->recv_set) ^
	                (uintptr_t)attr->srq ^ sizes);
}

static bool attr_equal(const struct ucm_qp_attr *a, const struct ucm_qp_attr *b)
{
	return a->pd == b->pd && a->send_set == b->send_set && a->recv_set == b->recv_set &&
	       a->srq == b->srq && a->type == b->type && !memcmp(&a->cap, &b->cap, sizeof(a->cap));
}

static struct ucm_bucket *bucket_create(struct ucm_buckets *buckets,
                                        const struct ucm_qp_attr *qp_attr)
{
	const void *const resources[] = { qp_attr->send_set, qp_attr->recv_set, qp_attr->srq };
	struct ucm_bucket *bucket = calloc(1, sizeof(*bucket));

	if (!bucket)
		return NULL;
	bucket->qp_attr = *qp_attr;
	TAILQ_INIT(&bucket->ready);
	TAILQ_INIT(&bucket->dirty);
	TAILQ_INIT(&bucket->timewait);
	TAILQ_INSERT_HEAD(&buckets->all, bucket, link);
	ucm_hash_add(&buckets->by_attr, &bucket->node, attr_hash(qp_attr));
	for (size_t i = 0; i < ARRAY_SIZE(resources); i++) {
		if (!resources[i])
			continue;
		bucket->uses[i].bucket = bucket;
		ucm_hash_add(&buckets->by_resource, &bucket->uses[i].node,
		             resource_hash(resources[i]));
	}
	return bucket;
}

struct ucm_bucket *ucm_bucket_get(struct ucm_buckets *buckets, const struct ucm_qp_attr *qp_attr)
{
	const uint64_t hash = attr_hash(qp_attr);
	struct ucm_hash_node *node = NULL;

	while ((node = ucm_hash_next(&buckets->by_attr, hash, node))) {
		struct ucm_bucket *bucket = ucm_container_of(node, struct ucm_bucket, node);

		if (attr_equal(&bucket->qp_attr, qp_attr)) {
			TAILQ_REMOVE(&buckets->all, bucket, link);
			TAILQ_INSERT_HEAD(&buckets->all, bucket, link);
			return bucket;
		}
	}
	return bucket_create(buckets, qp_attr);
}

struct ucm_bucket *ucm_bucket_using(const struct ucm_buckets *buckets, const void *resource)
{
	struct ucm_hash_node *node =
	        ucm_hash_next(&buckets->by_resource, resource_hash(resource), NULL);

	return node ? ucm_container_of(node, struct ucm_bucket_use, node)->bucket : NULL;
}

void ucm_bucket_free(struct ucm_buckets *buckets, struct ucm_bucket *bucket)
{
	for (size_t i = 0; i < ARRAY_SIZE(bucket->uses); i++)
		if (bucket->uses[i].bucket)
			ucm_hash_remove(&buckets->by_resource, &bucket->uses[i].node);
	ucm_hash_remove(&buckets->by_attr, &bucket->node);
	TAILQ_REMOVE(&buckets->all, bucket, link);
	free(bucket);
}

static void work_update(struct ucm_buckets *buckets, struct ucm_bucket *bucket)
{
	const bool has_work = bucket->stale || !TAILQ_EMPTY(&bucket->dirty);

	if (has_work && !bucket->has_work)
		TAILQ_INSERT_TAIL(&buckets->with_work, bucket, work_link);
	else if (!has_work && bucket->has_work)
		TAILQ_REMOVE(&buckets->with_work, bucket, work_link);
	bucket->has_work = has_work;
}

void ucm_bucket_add(struct ucm_buckets *buckets, struct ucm_qp_list *list, struct ucm_qp *qp)
{
	struct ucm_bucket *bucket = qp->bucket;

	TAILQ_INSERT_TAIL(list, qp, link);
	bucket->idle_count++;
	if (list == &bucket->ready) {
		bucket->ready_count++;
		buckets->ready_count++;
	} else if (list == &bucket->timewait) {
		TAILQ_INSERT_TAIL(&buckets->timewait, qp, timewait_link);
		buckets->timewait_count++;
	}
	work_update(buckets, bucket);
}

struct ucm_qp *ucm_bucket_take(struct ucm_buckets *buckets, struct ucm_qp_list *list,
                               struct ucm_qp *qp)
{
	struct ucm_bucket *bucket;

	if (!qp)
		return NULL;
	bucket = qp->bucket;
	TAILQ_REMOVE(list, qp, link);
	bucket->idle_count--;
	if (list == &bucket->ready) {
		bucket->stale -= bucket->stale != 0;
		bucket->ready_count--;
		buckets->ready_count--;
	} else if (list == &bucket->timewait) {
		TAILQ_REMOVE(&buckets->timewait, qp, timewait_link);
		buckets->timewait_count--;
	}
	work_update(buckets, bucket);
	return qp;
}

void ucm_bucket_renew(struct ucm_buckets *buckets, struct ucm_bucket *bucket)
{
	bucket->stale = bucket->ready_count;

	work_update(buckets, bucket);
}
