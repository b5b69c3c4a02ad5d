/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The idle QPs of a pool, in one bucket for each ucm_qp_attr. A program may give each endpoint its
 * own CQ, so no call here visits every bucket. The pool's lock guards everything.
 */
#ifndef UCM_VERBS_BUCKET_H
#define UCM_VERBS_BUCKET_H

#include "base/hash.h"
#include "verbs/pool.h"

TAILQ_HEAD(ucm_qp_list, ucm_qp);

/* Files a bucket under one of its CQ sets, or its SRQ. */
struct ucm_bucket_use {
	struct ucm_hash_node node;
	struct ucm_bucket *bucket; /* NULL if the place is not taken */
};

struct ucm_bucket {
	TAILQ_ENTRY(ucm_bucket) link;
	TAILQ_ENTRY(ucm_bucket) work_link;
	struct ucm_hash_node node;
	struct ucm_bucket_use uses[3];
	struct ucm_qp_attr qp_attr;
	struct ucm_qp_list ready;
	struct ucm_qp_list dirty;
	struct ucm_qp_list timewait;
	size_t ready_count;
	size_t idle_count; /* on any of the three lists */
	size_t used_count;
	size_t gets;
	size_t unfit; /* gets that found a full pool, with every ready QP bound elsewhere */

	size_t stale; /* at the head of ready, and to be destroyed */
	size_t busy;  /* verbs calls in progress outside the lock */
	bool starved; /* making a spare failed; cleared by the next get */
	bool has_work;
};

struct ucm_buckets {
	TAILQ_HEAD(, ucm_bucket) all;       /* the one last asked for comes first */
	TAILQ_HEAD(, ucm_bucket) with_work; /* a dirty or a stale QP */
	struct ucm_hash by_attr;
	struct ucm_hash by_resource;
	struct ucm_qp_list timewait; /* of all buckets, oldest first */
	size_t timewait_count;
	size_t ready_count;
};

void ucm_buckets_init(struct ucm_buckets *buckets);
/* There may be no bucket left. */
void ucm_buckets_destroy(struct ucm_buckets *buckets);

/* Finds or makes the bucket, and puts it first. NULL if there is no memory. */
struct ucm_bucket *ucm_bucket_get(struct ucm_buckets *buckets, const struct ucm_qp_attr *qp_attr);
/* Any bucket whose QPs use @resource, a CQ set or an SRQ, or NULL. */
struct ucm_bucket *ucm_bucket_using(const struct ucm_buckets *buckets, const void *resource);
/* It must be empty. */
void ucm_bucket_free(struct ucm_buckets *buckets, struct ucm_bucket *bucket);

/* @list is one of the three of the QP's bucket. Taking returns @qp, which may be NULL. */
void ucm_bucket_add(struct ucm_buckets *buckets, struct ucm_qp_list *list, struct ucm_qp *qp);
struct ucm_qp *ucm_bucket_take(struct ucm_buckets *buckets, struct ucm_qp_list *list,
                               struct ucm_qp *qp);
/* Marks the QPs that are ready now as stale. */
void ucm_bucket_renew(struct ucm_buckets *buckets, struct ucm_bucket *bucket);

#endif
