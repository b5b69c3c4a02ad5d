/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The hardware CQs behind one libfabric CQ. A QP reserves an entry for every work request that
 * it can hold, and the set adds a hardware CQ when none has room, so no hardware CQ can overrun.
 */
#ifndef UCM_VERBS_HWCQ_H
#define UCM_VERBS_HWCQ_H

#include <sys/queue.h>

#include "util/lock.h"
#include "verbs/dev.h"

/* While at most this many are in use, a poll visits them all. */
#define UCM_HWCQS_FEW 4

struct ucm_hwcq {
	TAILQ_ENTRY(ucm_hwcq) link;
	struct ibv_cq *cq;
	struct ibv_srq *srq; /* if set, it takes the receives of this SRQ and nothing else */
	uint32_t reserved;   /* entries, or QPs if it has an SRQ */
	atomic_uint users;   /* queues of QPs that an endpoint has, and the SRQ */
	atomic_bool armed;
	bool chosen;
	SLIST_ENTRY(ucm_hwcq) chosen_link;
	uint64_t completed_at; /* the set's polled_at when a poll last found something here */
};

struct ucm_hwcq_set {
	struct ucm_dev *dev;
	struct ibv_comp_channel *channel; /* NULL if nothing can wait on the set */
	int comp_vector; /* 0, unless the owner sets it before the first reservation */
	/* Set by the owner. Takes every completion that the set holds. Call it without the lock. */
	void (*drain)(struct ucm_hwcq_set *set);

	struct ucm_lock *lock;        /* the owner's; guards the rest, and the hardware CQs */
	TAILQ_HEAD(, ucm_hwcq) hwcqs; /* oldest first */
	size_t count;
	atomic_size_t used_count; /* those that have users */
	atomic_size_t capacity;   /* in entries, as is reserved; both leave out those of SRQs */
	atomic_size_t reserved;
	SLIST_HEAD(, ucm_hwcq) chosen; /* for the present poll */
	struct ucm_hwcq *next_in_turn;
	uint64_t polled_at;
};

int ucm_hwcq_set_open(struct ucm_dev *dev, bool waitable, struct ucm_lock *lock,
                      struct ucm_hwcq_set *set);
/* No QP may use the set any more. */
void ucm_hwcq_set_close(struct ucm_hwcq_set *set);

/*
 * With @srq, @entries is its size, and all the QPs that share it share one reservation. This call
 * and the next take the lock themselves.
 */
int ucm_hwcq_set_reserve(struct ucm_hwcq_set *set, uint32_t entries, struct ibv_srq *srq,
                         struct ucm_hwcq **hwcq);
/* The last release of a hardware CQ discards the completions left in it, and may destroy it. */
void ucm_hwcq_set_release(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq, uint32_t entries);
/*
 * Adds @change, 1 or -1, to the users of @hwcq. Needs no lock. A hardware CQ that has no users, as
 * when its QPs are all spares, is not polled.
 */
void ucm_hwcq_set_count_user(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq, int change);
/* Whether much memory is held for few reservations. Needs no lock. */
bool ucm_hwcq_set_is_sparse(const struct ucm_hwcq_set *set);

/*
 * Chooses the hardware CQs to poll at @now: those that have had completions lately, and one other
 * in turn. It chooses all if the caller has been away for longer than polling them all takes.
 */
void ucm_hwcq_set_choose(struct ucm_hwcq_set *set, uint64_t now);
/* Takes the channel's events and arms every hardware CQ. The next choice is of all of them. */
int ucm_hwcq_set_arm(struct ucm_hwcq_set *set);

#endif
