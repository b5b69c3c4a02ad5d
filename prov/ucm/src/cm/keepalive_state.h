/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps a peer's keepalive lists, phase and timer. keepalive.c sends the pings and probes. */
#ifndef UCM_CM_KEEPALIVE_STATE_H
#define UCM_CM_KEEPALIVE_STATE_H

#include "cm/engine.h"

void ucm_keepalive_add(struct ucm_cm *cm, struct ucm_cm_conn *conn);
void ucm_keepalive_remove(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* Moves @conn to the end of the probed list, or of the unprobed one. */
void ucm_keepalive_move(struct ucm_cm_conn *conn, bool probed);
/* Moves all to the probed list. */
void ucm_keepalive_probe_all(struct ucm_cm *cm, struct ucm_peer *peer);
/* Stops waiting for the results of the peer's probes. */
void ucm_keepalive_probe_none(struct ucm_peer *peer);
/* One of the peer's established connections, or NULL. */
struct ucm_cm_conn *ucm_keepalive_any(const struct ucm_peer *peer);

/* The peer is alive now: ends any pings and probes, and restarts the silence timer. */
void ucm_keepalive_rest(struct ucm_cm *cm, struct ucm_peer *peer);
/* A message came from @incarnation at the peer's address. */
void ucm_keepalive_heard(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t incarnation);
/* The two sides may disagree about their connections: ping even if data arrives. */
void ucm_keepalive_must_compare(struct ucm_peer *peer);
/* Makes every connection pass a probe, starting now, whatever the peer sends meanwhile. */
void ucm_keepalive_sweep(struct ucm_cm *cm, struct ucm_peer *peer);
/* Sets the peer's timer for a @divisor-th of the keepalive time after @from. */
void ucm_keepalive_arm(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t from,
                       unsigned int divisor);
bool ucm_keepalive_silence_is_over(const struct ucm_cm *cm, const struct ucm_peer *peer);
/* Whether the peer has been silent for long enough to be tested. If not, sets the timer again. */
bool ucm_keepalive_is_due(struct ucm_cm *cm, struct ucm_peer *peer);

#endif
