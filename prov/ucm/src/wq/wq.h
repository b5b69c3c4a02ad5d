/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting to a work queue, and winding it down. Each call takes the ledger's lock. */
#ifndef UCM_WQ_WQ_H
#define UCM_WQ_WQ_H

#include "util/timeout.h"
#include "wq/swcq.h"

/* The caller has set size, and whichever of selective, sparse_signals, peer and ops it needs. */
int ucm_queue_attach(struct ucm_queue *queue, struct ucm_ledger *ledger, struct ibv_qp *qp,
                     bool receive);
/* The queue must have been flushed. Does nothing if it is not attached. */
void ucm_queue_detach(struct ucm_queue *queue);

/* What the application is told of an operation. */
struct ucm_post {
	void *context;
	uint64_t flags; /* as in struct ucm_op */
	size_t len;
	void *buf;
	struct ucm_ah *ah; /* a reference, which a call that succeeds takes over */
};

/* These return -FI_EAGAIN if the queue is full. */
ssize_t ucm_queue_send(struct ucm_queue *queue, struct ibv_send_wr *wr,
                       const struct ucm_post *post);
ssize_t ucm_queue_recv(struct ucm_queue *queue, struct ibv_recv_wr *wr,
                       const struct ucm_post *post);

/*
 * Has the adapter test a connected send queue, and collects the result of an earlier test. The
 * queue's ops get the result. Returns whether a new test began.
 */
bool ucm_queue_probe(struct ucm_queue *queue);
/*
 * For a close: is_done says whether the sends that were accepted have finished, or have made no
 * progress for too long. @timeout is their state. Neither call sleeps.
 */
void ucm_queue_finish_begin(struct ucm_queue *queue, struct ucm_patience *timeout);
bool ucm_queue_finish_is_done(struct ucm_queue *queue, struct ucm_patience *timeout);

/* Precedes moving the QP to the error state. From then on, what is posted is cancelled at once. */
void ucm_queue_seal(struct ucm_queue *queue);
/* Also true after the adapter has failed a request. */
bool ucm_queue_is_sealed(struct ucm_queue *queue);
void ucm_queue_unseal(struct ucm_queue *queue);
/* Takes the completions that the queue has, and returns how many requests are still pending. */
size_t ucm_queue_collect(struct ucm_queue *queue);
/* Cancels those. Their completions, should they still come, are ignored. */
void ucm_queue_cancel(struct ucm_queue *queue);

/* These two are for send_check.c, which holds the lock. */
bool ucm_queue_post_marker(struct ucm_queue *queue);
void ucm_queue_stop_checks(struct ucm_queue *queue);

#endif
