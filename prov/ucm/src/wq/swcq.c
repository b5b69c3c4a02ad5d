/* SPDX-License-Identifier: BSD-2-Clause */
#include "wq/swcq.h"

#include <endian.h>
#include <stdlib.h>

#include "base/macros.h"

#define BATCH 32
#define BLOCK_OPS 128
#define DONE_LIMIT_MIN 1024

struct ucm_op_block {
	struct ucm_op_block *next;
	struct ucm_op ops[BLOCK_OPS];
};

int ucm_ledger_open(struct ucm_ledger *ledger, struct ucm_dev *dev, enum fi_wait_obj wait_obj,
                    size_t size)
{
	int err;

	*ledger = (struct ucm_ledger){ .done_limit = MAX(size, DONE_LIMIT_MIN) };
	err = ucm_wakeup_open(&ledger->wakeup, wait_obj);
	if (err)
		return err;
	err = ucm_cq_set_open(dev, wait_obj != FI_WAIT_NONE, &ledger->set);
	if (err) {
		ucm_wakeup_close(&ledger->wakeup);
		return err;
	}
	ucm_lock_init(&ledger->lock, UCM_RANK_CQ);
	STAILQ_INIT(&ledger->done);
	STAILQ_INIT(&ledger->spare);
	return 0;
}

void ucm_ledger_close(struct ucm_ledger *ledger)
{
	for (struct ucm_op_block *block = ledger->blocks, *next; block; block = next) {
		next = block->next;
		free(block);
	}
	ucm_ah_list_destroy(&ledger->unused_ahs);
	ucm_cq_set_close(&ledger->set);
	ucm_wakeup_close(&ledger->wakeup);
	ucm_lock_destroy(&ledger->lock);
}

/* Adapters number QPs in sequence, so the key is its own hash. */
int ucm_ledger_add_queue(struct ucm_ledger *ledger, struct ucm_queue *queue)
{
	HASH_ADD_BYHASHVALUE(hh, ledger->queues, key, sizeof(queue->key), queue->key >> 1, queue);
	return queue->hh.tbl ? 0 : -FI_ENOMEM;
}

void ucm_ledger_remove_queue(struct ucm_ledger *ledger, struct ucm_queue *queue)
{
	HASH_DEL(ledger->queues, queue);
}

static inline struct ucm_queue *queue_find(const struct ucm_ledger *ledger, uint32_t qpn,
                                           bool receive)
{
	const uint32_t key = qpn << 1 | receive;
	struct ucm_queue *queue;

	HASH_FIND_BYHASHVALUE(hh, ledger->queues, &key, sizeof(key), qpn, queue);
	return queue;
}

bool ucm_ledger_grow(struct ucm_ledger *ledger)
{
	struct ucm_op_block *block = malloc(sizeof(*block));

	if (!block)
		return false;
	block->next = ledger->blocks;
	ledger->blocks = block;
	for (size_t i = 0; i < BLOCK_OPS; i++)
		ucm_op_put(ledger, &block->ops[i]);
	return true;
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

void ucm_ledger_want_check(struct ucm_ledger *ledger)
{
	ucm_assert_held(&ledger->lock);
	if (!ledger->check_scheduled)
		ledger->schedule_check(ledger);
	ledger->check_scheduled = true;
}

/* Destroying the handle may block, so it is left to the check. */
static void ah_release(struct ucm_ledger *ledger, struct ucm_ah *ah)
{
	ucm_ah_put_later(ah, &ledger->unused_ahs);
	if (!SLIST_EMPTY(&ledger->unused_ahs))
		ucm_ledger_want_check(ledger);
}

/* @queue is NULL for a shared receive whose endpoint has been closed. */
static inline void op_finish(struct ucm_ledger *ledger, const struct ucm_queue *queue,
                             struct ucm_op *op, enum ibv_wc_status status)
{
	static const struct ucm_addr unknown;

	if (op->ah)
		ah_release(ledger, op->ah);
	if (status != IBV_WC_SUCCESS) {
		op->status = status;
		op->err = status_error(status, op->id & 1);
		op->peer = queue && queue->peer ? *queue->peer : unknown;
	}
	if (op->err ? op->marker || (!op->context && ledger->needs_context)
	            : !(op->flags & FI_COMPLETION)) {
		ucm_op_put(ledger, op);
		return;
	}
	op->flags &= ~FI_COMPLETION;
	STAILQ_INSERT_TAIL(&ledger->done, op, link);
	ledger->done_count++;
}

static struct ucm_op *pending_take(struct ucm_queue *queue)
{
	struct ucm_op *op = STAILQ_FIRST(&queue->pending);

	STAILQ_REMOVE_HEAD(&queue->pending, link);
	if (op->marker)
		queue->markers--;
	else
		queue->count--;
	return op;
}

void ucm_op_cancel(struct ucm_queue *queue, struct ucm_op *op)
{
	op->len = 0;
	op_finish(queue->ledger, queue, op, IBV_WC_WR_FLUSH_ERR);
}

void ucm_queue_cancel_pending(struct ucm_queue *queue)
{
	while (!STAILQ_EMPTY(&queue->pending))
		ucm_op_cancel(queue, pending_take(queue));
}

static inline void activity_note(const struct ucm_queue *queue)
{
	atomic_bool *activity = atomic_load_explicit(&queue->activity, memory_order_acquire);

	/* Many threads may share the flag, so it is written only when it changes. */
	if (activity && !atomic_load_explicit(activity, memory_order_relaxed))
		atomic_store_explicit(activity, true, memory_order_relaxed);
}

static inline void receive_succeeded(struct ucm_queue *queue, struct ucm_op *op,
                                     const struct ibv_wc *wc)
{
	if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		op->flags = FI_RMA | FI_REMOTE_WRITE;
	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		/* The data would be lost if the entry were suppressed. */
		op->flags |= FI_REMOTE_CQ_DATA | FI_COMPLETION;
		op->data = be32toh(wc->imm_data);
	}
	if (queue && queue->ops->received)
		queue->ops->received(queue, op, wc);
	else
		op->len = wc->byte_len;
	if (queue && !queue->has_received) {
		queue->has_received = true;
		if (queue->ops->first_received)
			queue->ops->first_received(queue);
	}
}

static inline void op_complete(struct ucm_ledger *ledger, struct ucm_queue *queue,
                               struct ucm_op *op, const struct ibv_wc *wc)
{
	if (wc->status != IBV_WC_SUCCESS) {
		op->len = 0;
		if (queue && !queue->sealed) {
			queue->sealed = true;
			if (queue->ops->failed)
				queue->ops->failed(queue);
		}
	} else if (op->id & 1) {
		receive_succeeded(queue, op, wc);
	} else if (op->marker && queue->probing) {
		queue->probing = false;
		queue->ops->probe_done(queue);
	}
	if (queue && wc->status == IBV_WC_SUCCESS)
		activity_note(queue);
	op_finish(ledger, queue, op, wc->status);
}

static void own_complete(struct ucm_ledger *ledger, const struct ibv_wc *wc)
{
	struct ucm_queue *queue = queue_find(ledger, wc->qp_num, wc->wr_id & 1);
	struct ucm_op *op;

	/*
	 * Unsignalled sends before this one have succeeded. A completion of a cancelled operation,
	 * or of the QP's earlier life, has an id below all that are pending and matches nothing.
	 */
	while (queue && (op = STAILQ_FIRST(&queue->pending)) && op->id <= wc->wr_id) {
		pending_take(queue);
		if (op->id == wc->wr_id) {
			op_complete(ledger, queue, op, wc);
			break;
		}
		op_finish(ledger, queue, op, IBV_WC_SUCCESS);
	}
}

static void shared_complete(struct ucm_ledger *ledger, const struct ibv_srq *srq,
                            const struct ibv_wc *wc)
{
	struct ucm_srq_owner *owner = srq->srq_context;
	struct ucm_queue *queue = queue_find(ledger, wc->qp_num, true);
	struct ucm_op *op = ucm_op_get(ledger, true, NULL, 0);

	owner->claim(owner, wc->wr_id, op);
	if (!queue || !queue->selective)
		op->flags |= FI_COMPLETION;
	op_complete(ledger, queue, op, wc);
}

/* Takes a batch of completions. Returns true if there may be more. */
static inline bool shard_drain(struct ucm_ledger *ledger, const struct ucm_shard *shard)
{
	const struct ibv_srq *srq;
	struct ibv_wc wcs[BATCH];
	int count;

	if (!shard->reserved ||
	    (shard->shared && ledger->spare_count < BATCH && !ucm_ledger_grow(ledger)))
		return false;
	count = ibv_poll_cq(shard->cq, BATCH, wcs);
	if (count < 0)
		ledger->poll_failed = true;
	/* Only now, since the pool may have given the shard to another SRQ meanwhile. */
	srq = shard->srq;
	for (int i = 0; i < count; i++) {
		if (!shard->shared)
			own_complete(ledger, &wcs[i]);
		else if (srq)
			shared_complete(ledger, srq, &wcs[i]);
	}
	return count == BATCH;
}

bool ucm_ledger_drain(struct ucm_ledger *ledger)
{
	bool more = false;

	for (const struct ucm_shard *shard = ledger->set.shards; shard; shard = shard->next)
		more |= shard_drain(ledger, shard);
	return more;
}

void ucm_ledger_drain_all(struct ucm_ledger *ledger)
{
	int left = ledger->set.dev->port.attr.max_cqe;

	/* No shard holds more. The bound keeps new traffic from holding the lock for ever. */
	while (left > 0 && ucm_ledger_drain(ledger))
		left -= BATCH;
}
