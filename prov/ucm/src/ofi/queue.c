/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/queue.h"

#include "ofi/attr.h"
#include "util/errors.h"
#include "util/macros.h"
#include "util/os.h"
#include "util/patience.h"
#include "verbs/buffer.h"

#define UNSIGNALLED_MAX 64
/* Long enough for a lost packet to be sent again three times. */
#define FINISH_SILENCE (2 * UCM_SECOND)
#define FINISH_MAX (10 * UCM_SECOND)
#define FLUSH_MAX (250 * UCM_MSEC)

int ucm_queue_attach(struct ucm_queue *queue, struct ucm_ledger *ledger, struct ibv_qp *qp,
                     bool receive)
{
	int err;

	queue->qp = qp;
	queue->key = qp->qp_num << 1 | receive;
	STAILQ_INIT(&queue->pending);
	ucm_ledger_lock(ledger);
	err = ucm_ledger_add_queue(ledger, queue);
	queue->ledger = err ? NULL : ledger;
	ucm_ledger_unlock(ledger);
	return err;
}

void ucm_queue_detach(struct ucm_queue *queue)
{
	struct ucm_ledger *ledger = queue->ledger;

	if (!ledger)
		return;
	ucm_ledger_lock(ledger);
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
	/* A datagram QP has no marker with which to learn the fate of unsignalled sends. */
	const bool signalled = (op->flags & FI_COMPLETION) || op->marker || op->ah ||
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

	ucm_ledger_lock(queue->ledger);
	ret = op_begin(queue, post, &op);
	if (!ret)
		ret = send_post(queue, wr, op);
	ucm_ledger_unlock(queue->ledger);
	return MIN(ret, 0);
}

ssize_t ucm_queue_recv(struct ucm_queue *queue, struct ibv_recv_wr *wr, const struct ucm_post *post,
                       const struct ibv_mr *headers)
{
	struct ibv_recv_wr *bad;
	struct ucm_op *op;
	int ret;

	ucm_ledger_lock(queue->ledger);
	ret = op_begin(queue, post, &op);
	if (!ret) {
		const size_t offset = (size_t)queue->next_header * UCM_GRH_SIZE;

		if (headers) {
			wr->sg_list[0] = ucm_buffer_sge(headers, offset, UCM_GRH_SIZE);
			op->grh = ucm_buffer_at(headers, offset);
		}
		wr->wr_id = op->id;
		ret = op_end(queue, op, ibv_post_recv(queue->qp, wr, &bad), "ibv_post_recv");
		if (!ret && headers)
			queue->next_header = (queue->next_header + 1) % queue->size;
	}
	ucm_ledger_unlock(queue->ledger);
	return MIN(ret, 0);
}

/* A write of no bytes needs no key and nothing of the peer's software. */
static bool marker_post(struct ucm_queue *queue)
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

bool ucm_queue_probe(struct ucm_queue *queue)
{
	bool posted = false;

	ucm_ledger_lock(queue->ledger);
	if (!queue->markers)
		posted = marker_post(queue);
	ucm_ledger_drain_all(queue->ledger);
	ucm_ledger_unlock(queue->ledger);
	return posted;
}

/* Entered and left with the lock held. */
static void pending_await(struct ucm_queue *queue, uint64_t silence, uint64_t limit)
{
	struct ucm_patience patience = { .silence = silence, .total = limit };

	for (uint64_t pause = 20;; pause = MIN(2 * pause, UCM_MSEC)) {
		ucm_ledger_drain_all(queue->ledger);
		if (!ucm_patience_lasts(&patience, queue->count, ucm_now()))
			return;
		ucm_ledger_unlock(queue->ledger);
		ucm_sleep(pause);
		ucm_ledger_lock(queue->ledger);
	}
}

void ucm_queue_finish(struct ucm_queue *queue)
{
	ucm_ledger_lock(queue->ledger);
	if (queue->unsignalled)
		marker_post(queue);
	if (queue->count && !queue->sealed)
		pending_await(queue, FINISH_SILENCE, FINISH_MAX);
	ucm_ledger_unlock(queue->ledger);
}

void ucm_queue_seal(struct ucm_queue *queue)
{
	ucm_ledger_lock(queue->ledger);
	/* Only a later completion shows which unsignalled sends had succeeded. */
	if (queue->unsignalled)
		marker_post(queue);
	queue->sealed = true;
	ucm_ledger_unlock(queue->ledger);
}

void ucm_queue_flush(struct ucm_queue *queue, bool flushing)
{
	const uint64_t limit = flushing ? FLUSH_MAX : 0;

	ucm_ledger_lock(queue->ledger);
	/* Shared receives that this QP took must be collected before it is reset. */
	if (queue->count || queue->qp->srq)
		pending_await(queue, limit, limit);
	/* Soft-RoCE does not flush what was posted after the QP failed. */
	ucm_queue_cancel(queue);
	ucm_ledger_unlock(queue->ledger);
}
