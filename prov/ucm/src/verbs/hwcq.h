/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The hardware CQs behind one libfabric CQ. A QP reserves an entry for every work request that
 * it can hold, and the set adds a hardware CQ when none has room, so no hardware CQ can overrun.
 */
#ifndef UCM_VERBS_HWCQ_H
#define UCM_VERBS_HWCQ_H

#include "util/lock.h"
#include "verbs/dev.h"

struct ucm_hwcq {
	struct ucm_hwcq *_Atomic next; /* hardware CQs are only appended, so readers need no lock */
	struct ibv_cq *cq;
	bool shared; /* for life: it takes the receives of one SRQ at a time, and nothing else */
	struct ibv_srq *_Atomic srq; /* that SRQ, while the hardware CQ is reserved */
	atomic_uint reserved;        /* entries, or QPs if shared; written under the lock */
	atomic_bool armed;
};

struct ucm_hwcq_set {
	struct ucm_dev *dev;
	struct ibv_comp_channel *channel; /* NULL if nothing can wait on the set */
	int comp_vector; /* 0, unless the owner sets it before the first reservation */
	/* Set by the owner. Takes every completion that the set holds. Call it with no lock of a
	 * CQ. */
	void (*drain)(struct ucm_hwcq_set *set);
	struct ucm_lock lock; /* serialises reservations */
	struct ucm_hwcq *_Atomic hwcqs;
};

int ucm_hwcq_set_open(struct ucm_dev *dev, bool waitable, struct ucm_hwcq_set *set);
/* No QP may use the set any more. */
void ucm_hwcq_set_close(struct ucm_hwcq_set *set);

/* With @srq, @entries is its size, and all the QPs that share it share one reservation. */
int ucm_hwcq_set_reserve(struct ucm_hwcq_set *set, uint32_t entries, struct ibv_srq *srq,
                         struct ucm_hwcq **hwcq);
/* The last release of a hardware CQ discards the completions that are left in it. */
void ucm_hwcq_set_release(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq, uint32_t entries);

/* Takes the channel's events and arms every hardware CQ. Poll afterwards. One thread at a time. */
int ucm_hwcq_set_arm(struct ucm_hwcq_set *set);

#endif
