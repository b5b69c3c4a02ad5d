/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps a peer's established connections under watch. liveness.c acts on what this arranges. */
#ifndef UCM_CM_WATCH_H
#define UCM_CM_WATCH_H

#include "cm/engine.h"

void ucm_watch_add(struct ucm_cm *cm, struct ucm_conn *conn);
void ucm_watch_remove(struct ucm_cm *cm, struct ucm_conn *conn);
/* Moves @conn to the end of the probed connections, or of those that are only watched. */
void ucm_watch_move(struct ucm_conn *conn, bool probed);
void ucm_watch_probe_all(struct ucm_cm *cm, struct ucm_peer *peer);
/* Stops waiting for the results of the peer's probes. */
void ucm_watch_probe_none(struct ucm_peer *peer);
/* One of the peer's established connections, or NULL. */
struct ucm_conn *ucm_watch_any(const struct ucm_peer *peer);

/* The peer is alive as of now: ends any test and starts the silence anew. */
void ucm_watch_rest(struct ucm_cm *cm, struct ucm_peer *peer);
/* A message came from @incarnation at the peer's address. */
void ucm_watch_heard(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t incarnation);
/* The two sides may disagree about their connections: ping even if data arrives. */
void ucm_watch_must_compare(struct ucm_peer *peer);
/* Has every connection of the peer probed, at once. */
void ucm_watch_sweep(struct ucm_cm *cm, struct ucm_peer *peer);
/* Sets the peer's timer for a @divisor-th of the keepalive time after @from. */
void ucm_watch_arm(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t from, unsigned int divisor);
bool ucm_watch_silence_is_over(const struct ucm_cm *cm, const struct ucm_peer *peer);
/* Whether the peer has been silent for long enough to be tested. If not, waits on. */
bool ucm_watch_is_due(struct ucm_cm *cm, struct ucm_peer *peer);

#endif
