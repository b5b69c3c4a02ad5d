/* SPDX-License-Identifier: BSD-2-Clause */
/* Which session a packet belongs to, and how a session begins and ends. */
#ifndef UCM_RDM_SESSION_H
#define UCM_RDM_SESSION_H

#include "rdm/engine.h"

/*
 * For a packet with a hello or for no open session. Returns the peer if the packet is of its
 * session, perhaps a new one. Otherwise the packet has been handled or counted.
 */
struct rdm_peer *ucm_rdm_session_admit(struct ucm_rdm *rdm, const void *from,
                                       const struct ucm_rdm_packet *packet);
/* The one way out of a session. Fails its operations and frees the channel. */
void ucm_rdm_session_end(struct ucm_rdm *rdm, struct rdm_peer *peer, int err);
/* Ends the session if sends wait. Otherwise the peer's next packet has the host asked again. */
void ucm_rdm_route_failed(struct ucm_rdm *rdm, struct rdm_channel *channel, int err);

#endif
