/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of peers. One without records stays a short while, so that its handle is reused. */
#ifndef UCM_CM_PEER_H
#define UCM_CM_PEER_H

#include "cm/engine.h"

#define UCM_PEER_IDLE_TIME (2 * UCM_SECOND)
#define UCM_PEER_IDLE_MAX 4096

struct ucm_peer *ucm_peer_find(const struct ucm_cm *cm, const struct ucm_cm_route *route);
/* Finds or makes the peer; NULL for lack of memory. Valid until the next such call, unless held. */
struct ucm_peer *ucm_peer_get(struct ucm_cm *cm, const struct ucm_cm_route *route);
void ucm_peer_hold(struct ucm_cm *cm, struct ucm_peer *peer);
void ucm_peer_put(struct ucm_cm *cm, struct ucm_peer *peer);
/* For a peer that nothing holds. */
void ucm_peer_close(struct ucm_cm *cm, struct ucm_peer *peer);
void ucm_peer_close_all(struct ucm_cm *cm);

#endif
