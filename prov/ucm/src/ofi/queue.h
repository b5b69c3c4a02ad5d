/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting to a work queue, and winding it down. Each call takes the ledger's lock. */
#ifndef UCM_QUEUE_H
#define UCM_QUEUE_H

#include "ofi/ledger.h"

/* The caller has set size, selective, peer and the callbacks. */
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
/* With @headers, the first entry of @wr is pointed at the next free slot for a GRH in there. */
ssize_t ucm_queue_recv(struct ucm_queue *queue, struct ibv_recv_wr *wr, const struct ucm_post *post,
                       const struct ibv_mr *headers);

/*
 * Has the adapter test a connected send queue, and collects the result of an earlier test. The
 * queue's tell function gets the result. Returns whether a new test began.
 */
bool ucm_queue_probe(struct ucm_queue *queue);
/* Waits for the sends that were accepted, for as long as they make progress. */
void ucm_queue_finish(struct ucm_queue *queue);
/* Before the QP is moved to the error state. */
void ucm_queue_seal(struct ucm_queue *queue);
/* Afterwards: on return every operation is on the CQ. @flushing is whether the move succeeded. */
void ucm_queue_flush(struct ucm_queue *queue, bool flushing);

/* These two are for send_check.c, which holds the lock. */
bool ucm_queue_post_marker(struct ucm_queue *queue);
void ucm_queue_stop_checks(struct ucm_queue *queue);

#endif
