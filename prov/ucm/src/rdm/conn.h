/* SPDX-License-Identifier: BSD-2-Clause */
/* Which peers have an RC connection: promotion, eviction, and the way back to datagrams. */
#ifndef UCM_RDM_CONN_H
#define UCM_RDM_CONN_H

#include "rdm/engine.h"

#define RDM_HEAT_BYTES 16384 /* count as one more operation */

/* Invites the peer, which has no connection, if it is busy enough and there is room. */
void ucm_rdm_conn_consider(struct ucm_rdm *rdm, struct rdm_peer *peer);
/* Lets the peer's traffic count decay. */
void ucm_rdm_conn_cool(struct rdm_peer *peer, uint64_t now);
/* For an INVITE, an EVICT or a DISCONNECT. Returns 0 or -ENOMEM. */
int ucm_rdm_take_notice(struct ucm_rdm *rdm, struct rdm_channel *channel,
                        const struct ucm_rdm_packet *packet);
/* Ends a connection that the peer has evicted, once it has no transfer. */
void ucm_rdm_conn_settle(struct ucm_rdm *rdm, struct rdm_channel *channel);

/* The rest are for a peer that has a connection. */
void ucm_rdm_conn_tick(struct ucm_rdm *rdm, struct rdm_channel *channel, uint64_t now);
/* The session is about to send its CLOSE, which goes over UD. */
void ucm_rdm_conn_close(struct ucm_rdm *rdm, struct rdm_peer *peer);
/* The session ends. */
void ucm_rdm_conn_free(struct ucm_rdm *rdm, struct rdm_peer *peer);

/* Counts an operation. One alone never promotes, but a second long one does, however slow UD is. */
static inline void ucm_rdm_conn_warm(struct ucm_rdm *rdm, struct rdm_peer *peer, uint64_t len)
{
	if (!rdm->config.max_conns)
		return;
	peer->heat += MAX(MIN(1 + len / RDM_HEAT_BYTES, rdm->config.promote_after - 1), 1);
	if (peer->heat >= rdm->config.promote_after)
		ucm_rdm_conn_consider(rdm, peer);
}

#endif
