/* SPDX-License-Identifier: BSD-2-Clause */
#include "wq/swcq.h"

#include <endian.h>
#include <stdlib.h>

#include "base/macros.h"
#include "util/os.h"

#define BATCH 32
#define BLOCK_WRS 128
/* Spare records are not worth freeing up to this many. */
#define WRS_KEPT 1024
#define DONE_LIMIT_MIN 1024

struct ucm_wr_block {
	struct ucm_wr_block *next;
	struct ucm_wr wrs[BLOCK_WRS];
};

static void set_drain(struct ucm_hwcq_set *set)
{
	struct ucm_swcq *swcq = ucm_container_of(set, struct ucm_swcq, set);

	ucm_swcq_lock(swcq);
	ucm_swcq_drain_all(swcq);
	ucm_swcq_unlock(swcq);
}

int ucm_swcq_open(struct ucm_swcq *swcq, struct ucm_dev *dev, enum fi_wait_obj wait_obj,
                  size_t size)
{
	int err;

	*swcq = (struct ucm_swcq){ .done_limit = MAX(size, DONE_LIMIT_MIN) };
	swcq->wakeup.fd = -1;
	err = wait_obj == FI_WAIT_NONE ? 0 : ucm_wakeup_open(&swcq->wakeup, wait_obj);
	if (err)
		return err;
	err = ucm_hwcq_set_open(dev, wait_obj != FI_WAIT_NONE, &swcq->lock, &swcq->set);
	if (err) {
		ucm_wakeup_close(&swcq->wakeup);
		return err;
	}
	swcq->set.drain = set_drain;
	ucm_lock_init(&swcq->lock, UCM_RANK_CQ);
	STAILQ_INIT(&swcq->done);
	STAILQ_INIT(&swcq->spare);
	return 0;
}

void ucm_swcq_close(struct ucm_swcq *swcq)
{
	for (struct ucm_wr_block *block = swcq->blocks, *next; block; block = next) {
		next = block->next;
		free(block);
	}
	ucm_ah_list_destroy(&swcq->unused_ahs);
	ucm_hwcq_set_close(&swcq->set);
	ucm_wakeup_close(&swcq->wakeup);
	ucm_lock_destroy(&swcq->lock);
}

/* Adapters number QPs in sequence, so the key is its own hash. */
int ucm_swcq_add_wq(struct ucm_swcq *swcq, struct ucm_wq *wq)
{
	ucm_assert_held(&swcq->lock);
	HASH_ADD_BYHASHVALUE(hh, swcq->wqs, key, sizeof(wq->key), wq->key >> 1, wq);
	return wq->hh.tbl ? 0 : -FI_ENOMEM;
}

void ucm_swcq_remove_wq(struct ucm_swcq *swcq, struct ucm_wq *wq)
{
	ucm_assert_held(&swcq->lock);
	if (wq->hh.tbl)
		HASH_DEL(swcq->wqs, wq);
	wq->hh.tbl = NULL;
	/* A trim visits every record, so it waits for closes that could have used half of them. */
	swcq->closed_wrs += wq->size;
	swcq->trim_due = swcq->wr_count > WRS_KEPT && 2 * swcq->closed_wrs >= swcq->wr_count;
}

static inline struct ucm_wq *wq_find(const struct ucm_swcq *swcq, uint32_t qpn, bool receive)
{
	const uint32_t key = qpn << 1 | receive;
	struct ucm_wq *wq;

	HASH_FIND_BYHASHVALUE(hh, swcq->wqs, &key, sizeof(key), qpn, wq);
	return wq;
}

bool ucm_swcq_grow(struct ucm_swcq *swcq)
{
	struct ucm_wr_block *block = calloc(1, sizeof(*block));

	ucm_assert_held(&swcq->lock);
	if (!block)
		return false;
	block->next = swcq->blocks;
	swcq->blocks = block;
	swcq->wr_count += BLOCK_WRS;
	for (size_t i = 0; i < BLOCK_WRS; i++)
		ucm_wr_put(swcq, &block->wrs[i]);
	return true;
}

static bool block_is_spare(const struct ucm_wr_block *block)
{
	for (size_t i = 0; i < BLOCK_WRS; i++)
		if (!block->wrs[i].marked)
			return false;
	return true;
}

/* Frees the blocks that hold only spare records. */
static __attribute__((noinline)) void blocks_trim(struct ucm_swcq *swcq)
{
	struct ucm_wr_block *block;
	struct ucm_wr *wr;

	STAILQ_FOREACH(wr, &swcq->spare, link)
		wr->marked = true;
	STAILQ_INIT(&swcq->spare);
	swcq->spare_count = swcq->closed_wrs = 0;
	swcq->trim_due = false;
	for (struct ucm_wr_block **at = &swcq->blocks; (block = *at);) {
		if (swcq->wr_count > WRS_KEPT && block_is_spare(block)) {
			*at = block->next;
			swcq->wr_count -= BLOCK_WRS;
			free(block);
			continue;
		}
		for (size_t i = 0; i < BLOCK_WRS; i++) {
			if (block->wrs[i].marked)
				ucm_wr_put(swcq, &block->wrs[i]);
			block->wrs[i].marked = false;
		}
		at = &block->next;
	}
}

static int status_error(enum ibv_wc_status status, bool receive)
{
	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
		return FI_ECANCELED;
	case IBV_WC_LOC_LEN_ERR:
		return receive ? FI_ETRUNC : FI_EMSGSIZE;
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
	case IBV_WC_REM_ACCESS_ERR:
		return FI_EACCES;
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return FI_EREMOTEIO;
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return FI_ETIMEDOUT;
	default:
		return FI_EIO;
	}
}

void ucm_swcq_want_check(struct ucm_swcq *swcq)
{
	ucm_assert_held(&swcq->lock);
	if (!swcq->check_scheduled)
		swcq->schedule_check(swcq);
	swcq->check_scheduled = true;
}

/* Destroying the handle may block, so ucm_send_check() does it outside the lock. */
static void ah_release(struct ucm_swcq *swcq, struct ucm_ah *ah)
{
	ucm_ah_put_later(ah, &swcq->unused_ahs);
	if (!SLIST_EMPTY(&swcq->unused_ahs))
		ucm_swcq_want_check(swcq);
}

/* @wq is NULL for a shared receive whose endpoint has been closed. */
static inline void wr_finish(struct ucm_swcq *swcq, const struct ucm_wq *wq, struct ucm_wr *wr,
                             enum ibv_wc_status status)
{
	static const struct ucm_addr unknown;

	if (wr->ah)
		ah_release(swcq, wr->ah);
	if (status != IBV_WC_SUCCESS) {
		wr->status = status;
		wr->err = status_error(status, wr->id & 1);
		wr->peer = wq && wq->peer ? *wq->peer : unknown;
	}
	if (wr->err ? wr->zero_write || (!wr->context && swcq->needs_context)
	            : !(wr->flags & FI_COMPLETION)) {
		ucm_wr_put(swcq, wr);
		return;
	}
	wr->flags &= ~FI_COMPLETION;
	STAILQ_INSERT_TAIL(&swcq->done, wr, link);
	swcq->done_count++;
}

static struct ucm_wr *pending_take(struct ucm_wq *wq)
{
	struct ucm_wr *wr = STAILQ_FIRST(&wq->pending);

	STAILQ_REMOVE_HEAD(&wq->pending, link);
	if (wr->zero_write)
		wq->zero_writes--;
	else
		wq->count--;
	return wr;
}

void ucm_wr_cancel(struct ucm_wq *wq, struct ucm_wr *wr)
{
	ucm_assert_held(&wq->swcq->lock);
	wr->len = 0;
	wr_finish(wq->swcq, wq, wr, IBV_WC_WR_FLUSH_ERR);
}

void ucm_wq_cancel_pending(struct ucm_wq *wq)
{
	ucm_assert_held(&wq->swcq->lock);
	while (!STAILQ_EMPTY(&wq->pending))
		ucm_wr_cancel(wq, pending_take(wq));
}

static inline void activity_note(const struct ucm_wq *wq)
{
	atomic_bool *activity = atomic_load_explicit(&wq->activity, memory_order_acquire);

	/* Many threads may share the flag, so it is written only when it changes. */
	if (activity && !atomic_load_explicit(activity, memory_order_relaxed))
		atomic_store_explicit(activity, true, memory_order_relaxed);
}

static inline void receive_succeeded(struct ucm_wq *wq, struct ucm_wr *wr, const struct ibv_wc *wc)
{
	if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		wr->flags = FI_RMA | FI_REMOTE_WRITE;
	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		/* The data would be lost if the entry were suppressed. */
		wr->flags |= FI_REMOTE_CQ_DATA | FI_COMPLETION;
		wr->data = be32toh(wc->imm_data);
	}
	if (wq && wq->ops->received)
		wq->ops->received(wq, wr, wc);
	else
		wr->len = wc->byte_len;
	if (wq && !wq->has_received) {
		wq->has_received = true;
		if (wq->ops->first_received)
			wq->ops->first_received(wq);
	}
}

static inline __attribute__((always_inline)) void
wr_complete(struct ucm_swcq *swcq, struct ucm_wq *wq, struct ucm_wr *wr, const struct ibv_wc *wc)
{
	if (wc->status != IBV_WC_SUCCESS) {
		wr->len = 0;
		if (wq && !wq->in_error) {
			wq->in_error = true;
			if (wq->ops->failed)
				wq->ops->failed(wq);
		}
	} else if (wr->id & 1) {
		receive_succeeded(wq, wr, wc);
	} else if (wr->zero_write && wq->probing) {
		wq->probing = false;
		wq->ops->probe_done(wq);
	}
	if (wq && wc->status == IBV_WC_SUCCESS)
		activity_note(wq);
	wr_finish(swcq, wq, wr, wc->status);
}

static inline __attribute__((always_inline)) void own_complete(struct ucm_swcq *swcq,
                                                               const struct ibv_wc *wc)
{
	struct ucm_wq *wq = wq_find(swcq, wc->qp_num, wc->wr_id & 1);
	struct ucm_wr *wr;

	/*
	 * Unsignalled sends before this one have succeeded. A completion of a cancelled operation,
	 * or of the QP's earlier life, has an id below all that are pending and matches nothing.
	 */
	while (wq && (wr = STAILQ_FIRST(&wq->pending)) && wr->id <= wc->wr_id) {
		pending_take(wq);
		if (wr->id == wc->wr_id) {
			wr_complete(swcq, wq, wr, wc);
			break;
		}
		wr_finish(swcq, wq, wr, IBV_WC_SUCCESS);
	}
}

static void shared_complete(struct ucm_swcq *swcq, const struct ibv_srq *srq,
                            const struct ibv_wc *wc)
{
	struct ucm_srq_owner *owner = srq->srq_context;
	struct ucm_wq *wq = wq_find(swcq, wc->qp_num, true);
	struct ucm_wr *wr = ucm_wr_get(swcq, true, NULL, 0);

	owner->claim(owner, wc->wr_id, wr);
	if (!wq || !wq->selective)
		wr->flags |= FI_COMPLETION;
	wr_complete(swcq, wq, wr, wc);
}

/* Takes a batch of completions. Returns true if there may be more. */
static inline __attribute__((always_inline)) bool hwcq_drain(struct ucm_swcq *swcq,
                                                             struct ucm_hwcq *hwcq)
{
	struct ibv_wc wcs[BATCH];
	int count;

	if (hwcq->srq && swcq->spare_count < BATCH && !ucm_swcq_grow(swcq))
		return false;
	count = ibv_poll_cq(hwcq->cq, BATCH, wcs);
	if (count <= 0) {
		swcq->poll_failed |= count < 0;
		return false;
	}
	hwcq->completed_at = swcq->set.polled_at;
	for (int i = 0; i < count; i++) {
		if (hwcq->srq)
			shared_complete(swcq, hwcq->srq, &wcs[i]);
		else
			own_complete(swcq, &wcs[i]);
	}
	return count == BATCH;
}

static inline __attribute__((always_inline)) bool hwcq_drain_if_used(struct ucm_swcq *swcq,
                                                                     struct ucm_hwcq *hwcq)
{
	return atomic_load_explicit(&hwcq->users, memory_order_relaxed) && hwcq_drain(swcq, hwcq);
}

static __attribute__((noinline)) bool chosen_drain(struct ucm_swcq *swcq)
{
	struct ucm_hwcq *hwcq;
	bool more = false;

	ucm_hwcq_set_choose(&swcq->set, ucm_now());
	SLIST_FOREACH(hwcq, &swcq->set.chosen, chosen_link)
		more |= hwcq_drain_if_used(swcq, hwcq);
	return more;
}

bool ucm_swcq_drain(struct ucm_swcq *swcq)
{
	struct ucm_hwcq *hwcq;
	bool more = false;

	ucm_assert_held(&swcq->lock);
	if (swcq->trim_due && !swcq->done_count)
		blocks_trim(swcq);
	if (atomic_load_explicit(&swcq->set.used_count, memory_order_relaxed) > UCM_HWCQS_FEW)
		return chosen_drain(swcq);
	TAILQ_FOREACH(hwcq, &swcq->set.hwcqs, link)
		more |= hwcq_drain_if_used(swcq, hwcq);
	return more;
}

void ucm_swcq_drain_all(struct ucm_swcq *swcq)
{
	struct ucm_hwcq *hwcq;

	ucm_assert_held(&swcq->lock);
	TAILQ_FOREACH(hwcq, &swcq->set.hwcqs, link) {
		/* The bound keeps new traffic from holding the lock for ever. */
		for (int left = hwcq->cq->cqe; left > 0 && hwcq_drain(swcq, hwcq); left -= BATCH)
			continue;
	}
}
