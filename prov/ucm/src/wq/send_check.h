/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checks the RC send queues that have work pending, about twice a second.
 *
 * A queue that has not moved gets a zero-length write behind its last request. That retires
 * unsignalled sends, and makes the peer report a lost last packet before the ack timeout. It also
 * stops Soft-RoCE, which otherwise uses up its retries, from failing a send that waits for a
 * receive. The check records when each queue last moved, which tells a close how long to wait.
 */
#ifndef UCM_WQ_SEND_CHECK_H
#define UCM_WQ_SEND_CHECK_H

#include "wq/swcq.h"

/* Takes the software CQ's lock. Calls swcq->schedule_check() if it needs to run again. */
void ucm_send_check(struct ucm_swcq *swcq);
/* The time of the check that follows @now. All CQs of a port share one wake-up. */
uint64_t ucm_send_check_due(struct ucm_dev *dev, uint64_t now);

#endif
