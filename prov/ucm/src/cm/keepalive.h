/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds dead and restarted peers. A silent peer is pinged. If it does not answer, an RDMA write
 * probes its connections, because the adapter of a process that is only stopped still acknowledges
 * that.
 */
#ifndef UCM_CM_KEEPALIVE_H
#define UCM_CM_KEEPALIVE_H

#include "cm/engine.h"

/* For the timer of a peer that has established connections. */
void ucm_keepalive_expire(struct ucm_cm *cm, struct ucm_peer *peer);
void ucm_keepalive_ping(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *ping);
void ucm_keepalive_pong(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *pong);
void ucm_keepalive_probe_ok(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* Only for a connection that is being probed. */
void ucm_keepalive_probe_failed(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* A REQ for an established connection: a delayed copy, or one from a restarted uDAPL. */
ucm_outcome ucm_do_suspect;

#endif
