/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The hardware CQs behind one libfabric CQ. A QP reserves an entry for every work request that
 * it can hold, and the set adds a shard when none has room, so no shard can overrun.
 */
#ifndef UCM_VERBS_HWCQ_H
#define UCM_VERBS_HWCQ_H

#include "util/lock.h"
#include "verbs/dev.h"

struct ucm_shard {
	struct ucm_shard *_Atomic next; /* shards are only appended, so readers need no lock */
	struct ibv_cq *cq;
	bool shared; /* for life: it takes the receives of one SRQ at a time, and nothing else */
	struct ibv_srq *_Atomic srq; /* that SRQ, while the shard is reserved */
	atomic_uint reserved;        /* entries, or QPs if shared; written under the lock */
	atomic_bool armed;
};

struct ucm_cq_set {
	struct ucm_dev *dev;
	struct ibv_comp_channel *channel; /* NULL if nothing can wait on the set */
	struct ucm_lock lock;             /* serialises reservations */
	struct ucm_shard *_Atomic shards;
};

int ucm_cq_set_open(struct ucm_dev *dev, bool waitable, struct ucm_cq_set *set);
/* No QP may use the set any more. */
void ucm_cq_set_close(struct ucm_cq_set *set);

/* With @srq, @entries is its size, and all the QPs that share it share one reservation. */
int ucm_cq_set_reserve(struct ucm_cq_set *set, uint32_t entries, struct ibv_srq *srq,
                       struct ucm_shard **shard);
/* The last release of a shard discards the completions that are left in it. */
void ucm_cq_set_release(struct ucm_cq_set *set, struct ucm_shard *shard, uint32_t entries);

/* Takes the channel's events and arms every shard. Poll afterwards. One thread at a time. */
int ucm_cq_set_arm(struct ucm_cq_set *set);

#endif
