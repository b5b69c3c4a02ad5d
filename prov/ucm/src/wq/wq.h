/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting to a work queue, and winding it down. Each call takes the software CQ's lock. */
#ifndef UCM_WQ_WQ_H
#define UCM_WQ_WQ_H

#include "util/timeout.h"
#include "wq/swcq.h"

/* The caller has set size, and whichever of selective, sparse_signals, peer and ops it needs. */
int ucm_wq_attach(struct ucm_wq *wq, struct ucm_swcq *swcq, struct ibv_qp *qp, bool receive);
/* The queue must have been flushed. Does nothing if it is not attached. */
void ucm_wq_detach(struct ucm_wq *wq);

/* From now on a receive queue keeps what ucm_wq_move() needs to post its requests again. */
int ucm_wq_save(struct ucm_wq *wq);
void ucm_wq_forget(struct ucm_wq *wq);
/*
 * Moves a queue, which is empty or has saved its requests, to @qp from a QP that was never
 * connected. After a failure the queue is on @qp, and can only be cancelled and detached.
 */
int ucm_wq_move(struct ucm_wq *wq, struct ibv_qp *qp);

/* What the application is told of an operation. */
struct ucm_post {
	void *context;
	uint64_t flags; /* as in struct ucm_wr */
	size_t len;
	void *buf;
	struct ucm_ah *ah; /* a reference, which a call that succeeds takes over */
};

/* These return -FI_EAGAIN if the queue is full. */
ssize_t ucm_wq_send(struct ucm_wq *wq, struct ibv_send_wr *ibv_wr, const struct ucm_post *post);
ssize_t ucm_wq_recv(struct ucm_wq *wq, struct ibv_recv_wr *ibv_wr, const struct ucm_post *post);

/*
 * Posts a zero-length write to test the peer's adapter, or polls for the one already posted. The
 * result goes to ops->probe_done or ops->failed. Returns whether a new probe began.
 */
bool ucm_wq_probe(struct ucm_wq *wq);
/*
 * For a close: is_done says whether the sends that were accepted have finished, or have made no
 * progress for too long. @timeout is their state. Neither call sleeps.
 */
void ucm_wq_finish_begin(struct ucm_wq *wq, struct ucm_timeout *timeout);
bool ucm_wq_finish_is_done(struct ucm_wq *wq, struct ucm_timeout *timeout);

/* Precedes moving the QP to the error state. From then on, what is posted is cancelled at once. */
void ucm_wq_set_error(struct ucm_wq *wq);
/* Also true after the adapter has failed a request. */
bool ucm_wq_in_error(struct ucm_wq *wq);
void ucm_wq_clear_error(struct ucm_wq *wq);
/* Takes the completions that the queue has, and returns how many requests are still pending. */
size_t ucm_wq_collect(struct ucm_wq *wq);
/* Cancels those. Their completions, should they still come, are ignored. */
void ucm_wq_cancel(struct ucm_wq *wq);

/* For send_check.c. Unlike the rest, these two do not take the lock. */
bool ucm_wq_post_zero_write(struct ucm_wq *wq);
void ucm_wq_stop_checks(struct ucm_wq *wq);

#endif
