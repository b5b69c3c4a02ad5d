/* SPDX-License-Identifier: BSD-2-Clause */
/* Retransmits a REQ, REP or DREQ: the window for each peer, round trips, timeouts and deadline. */
#ifndef UCM_CM_RETRANSMIT_H
#define UCM_CM_RETRANSMIT_H

#include "cm/engine.h"

#define UCM_RETRANSMIT_DEADLINE (30 * UCM_SECOND)

void ucm_retransmit_init(struct ucm_cm *cm);
/* How long to wait for an answer after @tries timeouts. */
uint64_t ucm_retransmit_interval(struct ucm_cm *cm, const struct ucm_peer *peer,
                                 enum ucm_cm_window_kind window, unsigned int tries);

/* Sends the window's message for @conn, now or when the window has room. */
void ucm_retransmit_start(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                          enum ucm_cm_window_kind window);
/* Cancels the timer and leaves the window. Harmless if no message is outstanding. */
void ucm_retransmit_stop(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* For an answer other than an MRA: takes a round-trip sample, and stops. */
void ucm_retransmit_answered(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                             const struct ucm_msg *answer);
/* The peer sent an MRA: leaves the window, and asks again later. */
void ucm_retransmit_wait(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_msg *mra);
/* Resends now, since the peer lacks the message. Returns false if that is still queued. */
bool ucm_retransmit_repeat(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* For the record's timer. Returns false once the deadline has passed. */
bool ucm_retransmit_expire(struct ucm_cm *cm, struct ucm_cm_conn *conn);

#endif
