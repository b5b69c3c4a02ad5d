/* SPDX-License-Identifier: BSD-2-Clause */
#include "wq/wq.h"

#include "base/macros.h"
#include "util/close_wait.h"
#include "util/errors.h"
#include "util/os.h"
#include "util/timeout.h"
#include "verbs/qp.h"
#include "wq/limits.h"

#define UNSIGNALLED_MAX 64

int ucm_queue_attach(struct ucm_queue *queue, struct ucm_ledger *ledger, struct ibv_qp *qp,
                     bool receive)
{
	static const struct ucm_queue_ops no_ops;
	int err;

	if (!queue->ops)
		queue->ops = &no_ops;
	queue->qp = qp;
	queue->key = qp->qp_num << 1 | receive;
	STAILQ_INIT(&queue->pending);
	ucm_ledger_lock(ledger);
	err = ucm_ledger_add_queue(ledger, queue);
	queue->ledger = err ? NULL : ledger;
	ucm_ledger_unlock(ledger);
	return err;
}

static void checks_start(struct ucm_queue *queue)
{
	struct ucm_ledger *ledger = queue->ledger;

	LIST_INSERT_HEAD(&ledger->sending, queue, sending_entry);
	queue->sending = true;
	ucm_ledger_want_check(ledger);
}

void ucm_queue_stop_checks(struct ucm_queue *queue)
{
	ucm_assert_held(&queue->ledger->lock);
	if (queue->sending)
		LIST_REMOVE(queue, sending_entry);
	queue->sending = queue->draining = false;
	queue->checked_id = 0;
}

void ucm_queue_detach(struct ucm_queue *queue)
{
	struct ucm_ledger *ledger = queue->ledger;

	if (!ledger)
		return;
	ucm_ledger_lock(ledger);
	ucm_queue_stop_checks(queue);
	ucm_ledger_remove_queue(ledger, queue);
	queue->ledger = NULL;
	ucm_ledger_unlock(ledger);
}

/* Injects must not clog the queue of an application that has no reason to read its CQ. */
static inline bool room_make(struct ucm_queue *queue)
{
	struct ucm_ledger *ledger = queue->ledger;

	if (queue->sealed)
		return ledger->done_count < ledger->done_limit + queue->size;
	if (queue->count == queue->size && ledger->done_count < ledger->done_limit)
		ucm_ledger_drain_all(ledger);
	return queue->count < queue->size;
}

/* Returns 0 with a record to post, 1 if the operation was cancelled instead, or an error. */
static inline int op_begin(struct ucm_queue *queue, const struct ucm_post *post, struct ucm_op **op)
{
	if (!room_make(queue))
		return -FI_EAGAIN;
	*op = ucm_op_get(queue->ledger, queue->key & 1, post->context, post->flags);
	if (!*op)
		return -FI_ENOMEM;
	(*op)->len = post->len;
	(*op)->buf = post->buf;
	(*op)->ah = post->ah;
	if (!queue->sealed)
		return 0;
	/* As an adapter would: the application may not have heard yet that the connection ended. */
	ucm_op_cancel(queue, *op);
	return 1;
}

static inline int op_end(struct ucm_queue *queue, struct ucm_op *op, int err, const char *call)
{
	if (err) {
		ucm_op_put(queue->ledger, op);
		return ucm_verbs_error(call, err);
	}
	STAILQ_INSERT_TAIL(&queue->pending, op, link);
	if (op->marker)
		queue->markers++;
	else
		queue->count++;
	return 0;
}

static inline int send_post(struct ucm_queue *queue, struct ibv_send_wr *wr, struct ucm_op *op)
{
	const bool signalled = (op->flags & FI_COMPLETION) || op->marker ||
	                       !queue->sparse_signals ||
	                       queue->unsignalled + 1 >= MIN(queue->size / 2, UNSIGNALLED_MAX);
	struct ibv_send_wr *bad;
	int err;

	wr->wr_id = op->id;
	if (signalled)
		wr->send_flags |= IBV_SEND_SIGNALED;
	err = op_end(queue, op, ibv_post_send(queue->qp, wr, &bad), "ibv_post_send");
	if (!err)
		queue->unsignalled = signalled ? 0 : queue->unsignalled + 1;
	return err;
}

ssize_t ucm_queue_send(struct ucm_queue *queue, struct ibv_send_wr *wr, const struct ucm_post *post)
{
	struct ucm_op *op;
	int ret;

	ucm_ledger_lock_fast(queue->ledger);
	ret = op_begin(queue, post, &op);
	if (!ret)
		ret = send_post(queue, wr, op);
	if (!queue->sending && queue->ops->probe_done && !queue->sealed)
		checks_start(queue);
	ucm_ledger_unlock_fast(queue->ledger);
	return MIN(ret, 0);
}

ssize_t ucm_queue_recv(struct ucm_queue *queue, struct ibv_recv_wr *wr, const struct ucm_post *post)
{
	struct ibv_recv_wr *bad;
	struct ucm_op *op;
	int ret;

	ucm_ledger_lock_fast(queue->ledger);
	ret = op_begin(queue, post, &op);
	if (!ret) {
		op->slot = queue->next_slot;
		if (queue->ops->posting)
			queue->ops->posting(queue, op, wr);
		wr->wr_id = op->id;
		ret = op_end(queue, op, ibv_post_recv(queue->qp, wr, &bad), "ibv_post_recv");
		if (!ret && ++queue->next_slot == queue->size)
			queue->next_slot = 0;
	}
	ucm_ledger_unlock_fast(queue->ledger);
	return MIN(ret, 0);
}

/* A write of no bytes needs no key and nothing of the peer's software. */
bool ucm_queue_post_marker(struct ucm_queue *queue)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE };
	struct ucm_op *op;

	if (queue->sealed || queue->markers == UCM_MARKERS_MAX)
		return false;
	op = ucm_op_get(queue->ledger, false, NULL, 0);
	if (!op)
		return false;
	op->marker = true;
	return !send_post(queue, &wr, op);
}

/*
 * An adapter may take up to four times its ack timeout for each try, so a probe that only the
 * peer's adapter can be holding up is given up here. One behind a send may wait for a receive.
 */
static bool probe_is_overdue(struct ucm_queue *queue)
{
	const uint64_t limit = ucm_qp_retry_time(queue->ledger->set.dev);
	const struct ucm_op *oldest = STAILQ_FIRST(&queue->pending);
	const uint64_t now = ucm_now();

	if (!queue->probing || queue->sealed || !oldest || !oldest->marker)
		return false;
	/* A long gap between two looks was a pause of this machine, or the peer spoke meanwhile. */
	if (queue->probe_looked_at)
		queue->probe_waited += MIN(now - queue->probe_looked_at, limit / 16);
	queue->probe_looked_at = now;
	return queue->probe_waited > limit;
}

bool ucm_queue_probe(struct ucm_queue *queue)
{
	bool began = false;

	ucm_ledger_lock(queue->ledger);
	if (!queue->probing) {
		/* A marker that has already completed says nothing about the present. */
		ucm_ledger_drain_all(queue->ledger);
		began = queue->probing = queue->markers || ucm_queue_post_marker(queue);
		queue->probe_looked_at = queue->probe_waited = 0;
	}
	ucm_ledger_drain_all(queue->ledger);
	if (probe_is_overdue(queue))
		queue->ops->failed(queue);
	ucm_ledger_unlock(queue->ledger);
	return began;
}

/* How long a close waits for the queue's next completion. */
static uint64_t finish_silence(const struct ucm_queue *queue, uint64_t now)
{
	const uint64_t allowed = ucm_close_wait_allowed(now);
	const struct ucm_op *oldest = STAILQ_FIRST(&queue->pending);
	uint64_t rest;

	if (allowed == UCM_CLOSE_SILENCE || !queue->checked_id)
		return allowed;
	if (oldest->id != queue->checked_id)
		return UCM_CLOSE_SILENCE;
	/* Other closes have waited in vain, and the time that this queue stood still counts too. */
	rest = UCM_CLOSE_SILENCE - MIN(now - queue->moved_at, UCM_CLOSE_SILENCE);
	return queue->draining ? rest : MIN(rest, allowed);
}

void ucm_queue_finish_begin(struct ucm_queue *queue, struct ucm_patience *timeout)
{
	*timeout = (struct ucm_patience){ .total = UCM_CLOSE_MAX };
	ucm_ledger_lock(queue->ledger);
	if (queue->unsignalled)
		ucm_queue_post_marker(queue);
	if (queue->count)
		ucm_ledger_drain_all(queue->ledger);
	if (queue->count)
		timeout->silence = finish_silence(queue, ucm_now());
	ucm_ledger_unlock(queue->ledger);
}

bool ucm_queue_finish_is_done(struct ucm_queue *queue, struct ucm_patience *timeout)
{
	size_t left;

	if (!timeout->silence || ucm_queue_is_sealed(queue))
		return true;
	left = ucm_queue_collect(queue);
	if (ucm_patience_lasts(timeout, left, ucm_now())) {
		if (timeout->progress_at)
			timeout->silence = UCM_CLOSE_SILENCE;
		return false;
	}
	if (left)
		ucm_close_wait_charge(timeout->waited - timeout->progress_at, ucm_now());
	return true;
}

void ucm_queue_seal(struct ucm_queue *queue)
{
	ucm_ledger_lock(queue->ledger);
	/* Only a later completion shows which unsignalled sends had succeeded. */
	if (queue->unsignalled)
		ucm_queue_post_marker(queue);
	queue->sealed = true;
	queue->activity = NULL;
	ucm_ledger_unlock(queue->ledger);
}

bool ucm_queue_is_sealed(struct ucm_queue *queue)
{
	bool sealed;

	ucm_ledger_lock(queue->ledger);
	sealed = queue->sealed;
	ucm_ledger_unlock(queue->ledger);
	return sealed;
}

void ucm_queue_unseal(struct ucm_queue *queue)
{
	ucm_ledger_lock(queue->ledger);
	queue->sealed = false;
	ucm_ledger_unlock(queue->ledger);
}

size_t ucm_queue_collect(struct ucm_queue *queue)
{
	size_t left;

	ucm_ledger_lock(queue->ledger);
	/* The shared receives that this QP took are not counted as pending here. */
	if (queue->count || queue->qp->srq)
		ucm_ledger_drain_all(queue->ledger);
	left = queue->count;
	ucm_ledger_unlock(queue->ledger);
	return left;
}

void ucm_queue_cancel(struct ucm_queue *queue)
{
	ucm_ledger_lock(queue->ledger);
	ucm_queue_cancel_pending(queue);
	ucm_ledger_unlock(queue->ledger);
}
