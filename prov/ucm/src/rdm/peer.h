/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of peers, their references and their routes. */
#ifndef UCM_RDM_PEER_H
#define UCM_RDM_PEER_H

#include "rdm/engine.h"

/* Takes no reference. A peer without one is freed only by a later call of this function. */
int ucm_rdm_peer_obtain(struct ucm_rdm *rdm, const struct ucm_rdm_addr *addr,
                        struct rdm_peer **peer);
/* Gives the peer a new incarnation, and the state of one that was never spoken to. */
void ucm_rdm_peer_renew(struct ucm_rdm *rdm, struct rdm_peer *peer);
/* Asks the host if need be. Returns 0, -EINPROGRESS or its error. */
int ucm_rdm_peer_route(struct ucm_rdm *rdm, struct rdm_peer *peer);
void ucm_rdm_peer_trace(struct ucm_rdm *rdm, struct rdm_peer *peer);
void ucm_rdm_peers_destroy(struct ucm_rdm *rdm);

static inline void ucm_rdm_peer_hold(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	if (!peer->refs++) {
		TAILQ_REMOVE(&rdm->unused, peer, unused);
		rdm->unused_count--;
	}
}

static inline void ucm_rdm_peer_release(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	if (!--peer->refs) {
		TAILQ_INSERT_TAIL(&rdm->unused, peer, unused);
		rdm->unused_count++;
	}
}

/* The peer whose present incarnation is @local, or NULL. */
static inline struct rdm_peer *ucm_rdm_peer_at(const struct ucm_rdm *rdm,
                                               struct ucm_rdm_incarnation local)
{
	if (local.slot >= rdm->slot_count || rdm->slots[local.slot]->local.key != local.key)
		return NULL;
	return rdm->slots[local.slot];
}

#endif
