/* SPDX-License-Identifier: BSD-2-Clause */
#include "wq/wq.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "util/close_wait.h"
#include "util/errors.h"
#include "util/os.h"
#include "util/timeout.h"
#include "verbs/qp.h"
#include "wq/limits.h"

#define UNSIGNALLED_MAX 64

struct ucm_saved_recv {
	int count;
	struct ibv_sge sges[UCM_IOV_MAX];
};

int ucm_wq_attach(struct ucm_wq *wq, struct ucm_swcq *swcq, struct ibv_qp *qp, bool receive)
{
	static const struct ucm_wq_ops no_ops;
	int err;

	if (!wq->ops)
		wq->ops = &no_ops;
	wq->qp = qp;
	wq->key = qp->qp_num << 1 | receive;
	STAILQ_INIT(&wq->pending);
	ucm_swcq_lock(swcq);
	err = ucm_swcq_add_wq(swcq, wq);
	wq->swcq = err ? NULL : swcq;
	ucm_swcq_unlock(swcq);
	return err;
}

static void checks_start(struct ucm_wq *wq)
{
	struct ucm_swcq *swcq = wq->swcq;

	LIST_INSERT_HEAD(&swcq->sending, wq, sending_entry);
	wq->sending = true;
	ucm_swcq_want_check(swcq);
}

void ucm_wq_stop_checks(struct ucm_wq *wq)
{
	ucm_assert_held(&wq->swcq->lock);
	if (wq->sending)
		LIST_REMOVE(wq, sending_entry);
	wq->sending = wq->draining = false;
	wq->checked_id = 0;
}

void ucm_wq_detach(struct ucm_wq *wq)
{
	struct ucm_swcq *swcq = wq->swcq;

	if (!swcq)
		return;
	ucm_swcq_lock(swcq);
	ucm_wq_stop_checks(wq);
	ucm_swcq_remove_wq(swcq, wq);
	wq->swcq = NULL;
	ucm_swcq_unlock(swcq);
	free(wq->saved);
	wq->saved = NULL;
}

int ucm_wq_save(struct ucm_wq *wq)
{
	struct ucm_saved_recv *saved = reallocarray(NULL, wq->size, sizeof(*saved));

	ucm_swcq_lock(wq->swcq);
	wq->saved = saved;
	ucm_swcq_unlock(wq->swcq);
	return saved ? 0 : -FI_ENOMEM;
}

void ucm_wq_forget(struct ucm_wq *wq)
{
	if (!wq->saved)
		return;
	ucm_swcq_lock(wq->swcq);
	free(wq->saved);
	wq->saved = NULL;
	ucm_swcq_unlock(wq->swcq);
}

static int recv_repost(struct ucm_wq *wq, const struct ucm_wr *wr)
{
	struct ucm_saved_recv *saved = &wq->saved[wr->slot];
	struct ibv_recv_wr ibv_wr = { .wr_id = wr->id,
		                      .sg_list = saved->sges,
		                      .num_sge = saved->count };
	struct ibv_recv_wr *bad;
	const int err = ibv_post_recv(wq->qp, &ibv_wr, &bad);

	return err ? ucm_verbs_error("ibv_post_recv", err) : 0;
}

int ucm_wq_move(struct ucm_wq *wq, struct ibv_qp *qp)
{
	int err;

	ucm_swcq_lock(wq->swcq);
	ucm_swcq_remove_wq(wq->swcq, wq);
	wq->qp = qp;
	wq->key = qp->qp_num << 1 | (wq->key & 1);
	err = ucm_swcq_add_wq(wq->swcq, wq);
	for (const struct ucm_wr *wr = STAILQ_FIRST(&wq->pending); wr && !err;
	     wr = STAILQ_NEXT(wr, link))
		err = recv_repost(wq, wr);
	ucm_swcq_unlock(wq->swcq);
	return err;
}

/* Polls for a full queue, since an application that only injects may never read its CQ. */
static inline bool room_make(struct ucm_wq *wq)
{
	struct ucm_swcq *swcq = wq->swcq;

	if (wq->in_error)
		return swcq->done_count < swcq->done_limit + wq->size;
	if (wq->count == wq->size && swcq->done_count < swcq->done_limit)
		ucm_swcq_drain_all(swcq);
	return wq->count < wq->size;
}

/* Returns 0 with a work request to post, 1 if it was cancelled instead, or an error. */
static inline int wr_begin(struct ucm_wq *wq, const struct ucm_post *post, struct ucm_wr **wr)
{
	if (!room_make(wq))
		return -FI_EAGAIN;
	*wr = ucm_wr_get(wq->swcq, wq->key & 1, post->context, post->flags);
	if (!*wr)
		return -FI_ENOMEM;
	(*wr)->len = post->len;
	(*wr)->buf = post->buf;
	(*wr)->ah = post->ah;
	if (!wq->in_error)
		return 0;
	/* As an adapter would: the application may not have heard yet that the connection ended. */
	ucm_wr_cancel(wq, *wr);
	return 1;
}

static inline int wr_end(struct ucm_wq *wq, struct ucm_wr *wr, int err, const char *call)
{
	if (err) {
		ucm_wr_put(wq->swcq, wr);
		return ucm_verbs_error(call, err);
	}
	STAILQ_INSERT_TAIL(&wq->pending, wr, link);
	if (wr->zero_write)
		wq->zero_writes++;
	else
		wq->count++;
	return 0;
}

static inline int send_post(struct ucm_wq *wq, struct ibv_send_wr *ibv_wr, struct ucm_wr *wr)
{
	const bool signalled = (wr->flags & FI_COMPLETION) || wr->zero_write ||
	                       !wq->sparse_signals ||
	                       wq->unsignalled + 1 >= MIN(wq->size / 2, UNSIGNALLED_MAX);
	struct ibv_send_wr *bad;
	int err;

	ibv_wr->wr_id = wr->id;
	if (signalled)
		ibv_wr->send_flags |= IBV_SEND_SIGNALED;
	err = wr_end(wq, wr, ibv_post_send(wq->qp, ibv_wr, &bad), "ibv_post_send");
	if (!err)
		wq->unsignalled = signalled ? 0 : wq->unsignalled + 1;
	return err;
}

ssize_t ucm_wq_send(struct ucm_wq *wq, struct ibv_send_wr *ibv_wr, const struct ucm_post *post)
{
	struct ucm_wr *wr;
	int ret;

	ucm_swcq_lock_fast(wq->swcq);
	ret = wr_begin(wq, post, &wr);
	if (!ret)
		ret = send_post(wq, ibv_wr, wr);
	if (!wq->sending && wq->ops->probe_done && !wq->in_error)
		checks_start(wq);
	ucm_swcq_unlock_fast(wq->swcq);
	return MIN(ret, 0);
}

ssize_t ucm_wq_recv(struct ucm_wq *wq, struct ibv_recv_wr *ibv_wr, const struct ucm_post *post)
{
	struct ibv_recv_wr *bad;
	struct ucm_wr *wr;
	int ret;

	ucm_swcq_lock_fast(wq->swcq);
	ret = wr_begin(wq, post, &wr);
	if (!ret) {
		wr->slot = wq->next_slot;
		if (wq->saved) {
			wq->saved[wr->slot].count = ibv_wr->num_sge;
			memcpy(wq->saved[wr->slot].sges, ibv_wr->sg_list,
			       (size_t)ibv_wr->num_sge * sizeof(*ibv_wr->sg_list));
		}
		if (wq->ops->posting)
			wq->ops->posting(wq, wr, ibv_wr);
		ibv_wr->wr_id = wr->id;
		ret = wr_end(wq, wr, ibv_post_recv(wq->qp, ibv_wr, &bad), "ibv_post_recv");
		if (!ret && ++wq->next_slot == wq->size)
			wq->next_slot = 0;
	}
	ucm_swcq_unlock_fast(wq->swcq);
	return MIN(ret, 0);
}

/* A write of no bytes needs no key and nothing of the peer's software. */
bool ucm_wq_post_zero_write(struct ucm_wq *wq)
{
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE };
	struct ucm_wr *wr;

	ucm_assert_held(&wq->swcq->lock);
	if (wq->in_error || wq->zero_writes == UCM_ZERO_WRITES_MAX)
		return false;
	wr = ucm_wr_get(wq->swcq, false, NULL, 0);
	if (!wr)
		return false;
	wr->zero_write = true;
	return !send_post(wq, &write, wr);
}

/*
 * An adapter may take up to four times its ack timeout for each try, so the probe is timed here
 * too. Only at the head of the queue: behind a send, it may be waiting for the peer's receive.
 */
static bool probe_is_overdue(struct ucm_wq *wq)
{
	const uint64_t limit = ucm_qp_retry_time(wq->swcq->set.dev);
	const struct ucm_wr *oldest = STAILQ_FIRST(&wq->pending);
	const uint64_t now = ucm_now();

	if (!wq->probing || wq->in_error || !oldest || !oldest->zero_write)
		return false;
	/* Long gaps count little: this process was stopped, or the peer was alive meanwhile. */
	if (wq->probe_looked_at)
		wq->probe_waited += MIN(now - wq->probe_looked_at, limit / 16);
	wq->probe_looked_at = now;
	return wq->probe_waited > limit;
}

bool ucm_wq_probe(struct ucm_wq *wq)
{
	bool began = false;

	ucm_swcq_lock(wq->swcq);
	if (!wq->probing) {
		/* A zero-length write that has already completed says nothing about the present. */
		ucm_swcq_drain_all(wq->swcq);
		began = wq->probing = wq->zero_writes || ucm_wq_post_zero_write(wq);
		wq->probe_looked_at = wq->probe_waited = 0;
	}
	ucm_swcq_drain_all(wq->swcq);
	if (probe_is_overdue(wq))
		wq->ops->failed(wq);
	ucm_swcq_unlock(wq->swcq);
	return began;
}

/* How long a close waits for the queue's next completion. */
static uint64_t finish_silence(const struct ucm_wq *wq, uint64_t now)
{
	const uint64_t allowed = ucm_close_wait_allowed(now);
	const struct ucm_wr *oldest = STAILQ_FIRST(&wq->pending);
	uint64_t rest;

	if (allowed == UCM_CLOSE_SILENCE || !wq->checked_id)
		return allowed;
	if (oldest->id != wq->checked_id)
		return UCM_CLOSE_SILENCE;
	/* Other closes have used up the allowance, so deduct the time already spent stalled. */
	rest = UCM_CLOSE_SILENCE - MIN(now - wq->moved_at, UCM_CLOSE_SILENCE);
	return wq->draining ? rest : MIN(rest, allowed);
}

void ucm_wq_finish_begin(struct ucm_wq *wq, struct ucm_timeout *timeout)
{
	*timeout = (struct ucm_timeout){ .total = UCM_CLOSE_MAX };
	ucm_swcq_lock(wq->swcq);
	if (wq->unsignalled)
		ucm_wq_post_zero_write(wq);
	if (wq->count)
		ucm_swcq_drain_all(wq->swcq);
	if (wq->count)
		timeout->silence = finish_silence(wq, ucm_now());
	ucm_swcq_unlock(wq->swcq);
}

bool ucm_wq_finish_is_done(struct ucm_wq *wq, struct ucm_timeout *timeout)
{
	size_t left;

	if (!timeout->silence || ucm_wq_in_error(wq))
		return true;
	left = ucm_wq_collect(wq);
	if (ucm_timeout_lasts(timeout, left, ucm_now())) {
		if (timeout->progress_at)
			timeout->silence = UCM_CLOSE_SILENCE;
		return false;
	}
	if (left)
		ucm_close_wait_charge(timeout->waited - timeout->progress_at, ucm_now());
	return true;
}

void ucm_wq_set_error(struct ucm_wq *wq)
{
	ucm_swcq_lock(wq->swcq);
	/* Only a later completion shows which unsignalled sends had succeeded. */
	if (wq->unsignalled)
		ucm_wq_post_zero_write(wq);
	wq->in_error = true;
	wq->activity = NULL;
	ucm_swcq_unlock(wq->swcq);
}

bool ucm_wq_in_error(struct ucm_wq *wq)
{
	bool in_error;

	ucm_swcq_lock(wq->swcq);
	in_error = wq->in_error;
	ucm_swcq_unlock(wq->swcq);
	return in_error;
}

void ucm_wq_clear_error(struct ucm_wq *wq)
{
	ucm_swcq_lock(wq->swcq);
	wq->in_error = false;
	ucm_swcq_unlock(wq->swcq);
}

size_t ucm_wq_collect(struct ucm_wq *wq)
{
	size_t left;

	ucm_swcq_lock(wq->swcq);
	/* The shared receives that this QP took are not counted as pending here. */
	if (wq->count || wq->qp->srq)
		ucm_swcq_drain_all(wq->swcq);
	left = wq->count;
	ucm_swcq_unlock(wq->swcq);
	return left;
}

void ucm_wq_cancel(struct ucm_wq *wq)
{
	ucm_swcq_lock(wq->swcq);
	ucm_wq_cancel_pending(wq);
	ucm_swcq_unlock(wq->swcq);
}
