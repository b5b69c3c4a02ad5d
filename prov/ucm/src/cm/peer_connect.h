/* SPDX-License-Identifier: BSD-2-Clause */
/* Peer connect: both sides send a REQ, and one of them yields and accepts the other's. */
#ifndef UCM_CM_PEER_CONNECT_H
#define UCM_CM_PEER_CONNECT_H

#include "cm/engine.h"

/* For a REQ with UCM_FLAG_PEER_CONNECT that matches no passive record. */
void ucm_peer_connect_request(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *req);

#endif
