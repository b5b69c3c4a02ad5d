/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The software CQ: the work requests of one libfabric CQ, from posting until the application reads
 * their completions. A struct ucm_wr moves from its work queue to the done list, so completing or
 * cancelling needs no memory, and a completion outlives its endpoint. Only a shared receive gets
 * its ucm_wr when it completes.
 *
 * The software CQ's lock guards it, its work requests and every work queue that reports to it.
 */
#ifndef UCM_WQ_SWCQ_H
#define UCM_WQ_SWCQ_H

#include <uthash.h>

#include "util/lock.h"
#include "util/wakeup.h"
#include "verbs/ah.h"
#include "verbs/hwcq.h"

struct ucm_wr {
	STAILQ_ENTRY(ucm_wr) link;
	union {
		uint64_t id;  /* the wr_id: rises through the CQ's life, and is odd for a receive */
		uint64_t tag; /* of an entry that software wrote */
	};
	void *context;
	uint64_t flags; /* for the entry; with FI_COMPLETION if success is to be reported */
	size_t len;
	void *buf;
	uint64_t data;
	size_t overflow;
	fi_addr_t source;
	struct ucm_ah *ah; /* of a datagram being sent */
	uint32_t slot;     /* of a receive: its place in the queue, from 0 to size - 1 */
	bool zero_write;   /* the provider's own zero-length write */
	bool marked;       /* as spare, during a trim of the blocks */
	int err;
	enum ibv_wc_status status;
	struct ucm_addr peer; /* set on error */
};

STAILQ_HEAD(ucm_wr_list, ucm_wr);

struct ucm_wq;

/* How a work queue reports to its endpoint. All are optional, and run under the CQ's lock. */
struct ucm_wq_ops {
	/* A receive is about to be posted, and now has its slot. */
	void (*posting)(struct ucm_wq *wq, const struct ucm_wr *wr, struct ibv_recv_wr *ibv_wr);
	/* A receive has succeeded. Sets its length, which is otherwise that of @wc. */
	void (*received)(struct ucm_wq *wq, struct ucm_wr *wr, const struct ibv_wc *wc);
	void (*first_received)(struct ucm_wq *wq);
	/* The adapter has failed a request, or has not answered a probe in time. */
	void (*failed)(struct ucm_wq *wq);
	/* The peer's adapter has acknowledged a probe. Setting this turns on send_check.h. */
	void (*probe_done)(struct ucm_wq *wq);
};

/* The send or receive queue of a QP. */
struct ucm_wq {
	struct ucm_swcq *swcq;
	struct ibv_qp *qp;
	uint32_t key; /* QP number, then a bit that is set for the receive queue */
	UT_hash_handle hh;
	struct ucm_wr_list pending;
	uint32_t size;
	uint32_t count; /* pending, apart from zero-length writes */
	uint32_t zero_writes;
	uint32_t unsignalled; /* at the tail of pending */
	uint32_t next_slot;
	struct ucm_saved_recv
	        *saved; /* by slot, between ucm_wq_save() and ucm_wq_forget(); else NULL */
	bool selective;
	bool in_error; /* the QP is or will be in error; new operations are cancelled at once */
	bool has_received;
	bool sparse_signals;         /* most suppressed sends are posted unsignalled */
	const struct ucm_addr *peer; /* named in errors; may be NULL */
	const struct ucm_wq_ops *ops;
	/* Set by each successful completion, as a sign of the peer's life. NULL once in error. */
	atomic_bool *_Atomic activity;

	/* Of an RC send queue; see send_check.h. */
	bool sending; /* it is on the software CQ's list */
	LIST_ENTRY(ucm_wq) sending_entry;
	uint64_t checked_id;      /* the oldest pending request at the last check, or 0 */
	uint64_t moved_at;        /* when a check first saw that request as the oldest */
	bool draining;            /* the check before that saw an older one */
	bool probing;             /* the pending zero-length write serves as a probe */
	uint64_t probe_looked_at; /* when it was last seen with nothing before it, or 0 */
	uint64_t probe_waited;
};

/* The srq_context of an SRQ, whose receives belong to no software CQ until they complete. */
struct ucm_srq_owner {
	/* Fills in context, flags and buf. */
	void (*claim)(struct ucm_srq_owner *owner, uint64_t wr_id, struct ucm_wr *wr);
};

struct ucm_swcq {
	struct ucm_lock lock;
	struct ucm_hwcq_set set;
	struct ucm_wakeup wakeup;
	struct ucm_wq *wqs; /* hash by key */
	struct ucm_wr_list done;
	size_t done_count;
	/* With this many unread completions, a post to a full queue fails without polling. */
	size_t done_limit;
	struct ucm_wr_list spare;
	size_t spare_count;
	struct ucm_wr_block *blocks;
	size_t wr_count;   /* in those blocks */
	size_t closed_wrs; /* the sizes of the queues removed since the blocks were last trimmed */
	bool trim_due;
	uint64_t last_id;
	bool poll_failed; /* until a read has reported it */
	/* Drops errors that have no context: ofi_rxm dereferences that of every error entry. */
	bool needs_context;

	LIST_HEAD(, ucm_wq) sending;   /* RC send queues that may have work pending */
	struct ucm_ah_list unused_ahs; /* for the next check to destroy */
	bool check_scheduled;
	/* Arranges a call of ucm_send_check() from another thread. Runs under the lock. */
	void (*schedule_check)(struct ucm_swcq *swcq);
};

int ucm_swcq_open(struct ucm_swcq *swcq, struct ucm_dev *dev, enum fi_wait_obj wait_obj,
                  size_t size);
void ucm_swcq_close(struct ucm_swcq *swcq);

static inline void ucm_swcq_lock(struct ucm_swcq *swcq)
{
	ucm_lock(&swcq->lock);
}

/* For posting and reading, which reach no cancellation point of ours. */
static inline void ucm_swcq_lock_fast(struct ucm_swcq *swcq)
{
	ucm_lock_fast(&swcq->lock);
}

/* Both unlocks wake sleeping readers if the done list has entries. */
static inline void ucm_swcq_unlock(struct ucm_swcq *swcq)
{
	if (swcq->done_count)
		ucm_wakeup_raise(&swcq->wakeup);
	ucm_unlock(&swcq->lock);
}

static inline void ucm_swcq_unlock_fast(struct ucm_swcq *swcq)
{
	if (swcq->done_count)
		ucm_wakeup_raise(&swcq->wakeup);
	ucm_unlock_fast(&swcq->lock);
}

int ucm_swcq_add_wq(struct ucm_swcq *swcq, struct ucm_wq *wq);
void ucm_swcq_remove_wq(struct ucm_swcq *swcq, struct ucm_wq *wq);

/* Adds a block of spare work requests. False if there is no memory. */
bool ucm_swcq_grow(struct ucm_swcq *swcq);

/* A work request with its id set, or NULL. They are reused, so this seldom allocates. */
static inline struct ucm_wr *ucm_wr_get(struct ucm_swcq *swcq, bool receive, void *context,
                                        uint64_t flags)
{
	struct ucm_wr *wr;

	ucm_assert_held(&swcq->lock);
	if (!swcq->spare_count && !ucm_swcq_grow(swcq))
		return NULL;
	wr = STAILQ_FIRST(&swcq->spare);
	STAILQ_REMOVE_HEAD(&swcq->spare, link);
	swcq->spare_count--;
	swcq->last_id += 2;
	wr->id = swcq->last_id | receive;
	wr->context = context;
	wr->flags = flags;
	wr->len = wr->overflow = 0;
	wr->buf = NULL;
	wr->data = 0;
	wr->source = FI_ADDR_NOTAVAIL;
	wr->ah = NULL;
	wr->zero_write = false;
	wr->err = 0;
	return wr;
}

static inline void ucm_wr_put(struct ucm_swcq *swcq, struct ucm_wr *wr)
{
	ucm_assert_held(&swcq->lock);
	STAILQ_INSERT_HEAD(&swcq->spare, wr, link);
	swcq->spare_count++;
}

/* Reports a work request that is on no list as cancelled. */
void ucm_wr_cancel(struct ucm_wq *wq, struct ucm_wr *wr);
/* Cancels all that is pending. Their completions, should they still come, are ignored. */
void ucm_wq_cancel_pending(struct ucm_wq *wq);
/* Sees that ucm_send_check() runs soon. */
void ucm_swcq_want_check(struct ucm_swcq *swcq);

/* Takes a batch from each hardware CQ that ucm_hwcq_set_choose() names. Returns true if there may
 * be more. */
bool ucm_swcq_drain(struct ucm_swcq *swcq);
/* Takes at least every completion that the hardware CQs held at the call. */
void ucm_swcq_drain_all(struct ucm_swcq *swcq);

#endif
