/* SPDX-License-Identifier: BSD-2-Clause */
/* Gets a REQ, REP or DREQ answered: the window per peer, round trips, resends and the deadline. */
#ifndef UCM_CM_PACE_H
#define UCM_CM_PACE_H

#include "cm/engine.h"

#define UCM_PACE_PATIENCE (30 * UCM_SECOND)

void ucm_pace_init(struct ucm_cm *cm);
/* How long to wait for an answer after @tries timeouts. */
uint64_t ucm_pace_interval(struct ucm_cm *cm, const struct ucm_peer *peer, enum ucm_lane_kind lane,
                           unsigned int tries);

/* Sends the lane's message for @conn, now or when the window has room. */
void ucm_pace_start(struct ucm_cm *cm, struct ucm_conn *conn, enum ucm_lane_kind lane);
/* Frees the record's timer and its place in the window. Harmless if nothing is under way. */
void ucm_pace_stop(struct ucm_cm *cm, struct ucm_conn *conn);
/* Learns from a final answer, and stops. */
void ucm_pace_answered(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_msg *answer);
/* The peer sent an MRA: leaves the window, and asks again later. */
void ucm_pace_wait(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_msg *mra);
/* The peer has shown that it lacks the message. Returns false if that still waits its turn. */
bool ucm_pace_repeat(struct ucm_cm *cm, struct ucm_conn *conn);
/* For the record's timer. Returns false once the deadline has passed. */
bool ucm_pace_expire(struct ucm_cm *cm, struct ucm_conn *conn);

#endif
