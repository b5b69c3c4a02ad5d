/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The posted receives and the unexpected messages, and the search of each for the oldest that fits.
 * Most messages take the oldest receive, so a receive is hashed only once a message has passed it.
 * MPI ignores some bits of every tag, so it is hashed by the bits that it does not ignore.
 */
#ifndef UCM_RDM_MATCH_H
#define UCM_RDM_MATCH_H

#include "rdm/peer.h"

void ucm_rdm_patterns_destroy(struct ucm_rdm *rdm);

RDM_INLINE uint64_t ucm_rdm_mask_of(const struct ucm_rdm_recv *args)
{
	return args->tagged ? ~args->ignore : 0;
}

RDM_INLINE void ucm_rdm_direct(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	ucm_rdm_peer_hold(rdm, peer);
	peer->directed++;
}

RDM_INLINE void ucm_rdm_undirect(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	peer->directed--;
	ucm_rdm_peer_release(rdm, peer);
}

RDM_INLINE void ucm_rdm_post(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	recv->posted = true;
	rdm->posted_count++;
	TAILQ_INSERT_TAIL(&rdm->posted, recv, entry);
	if (!rdm->unhashed)
		rdm->unhashed = recv;
	if (recv->peer)
		ucm_rdm_direct(rdm, recv->peer);
}

/* Takes a receive out of the hash tables that it is in. */
void ucm_rdm_unhash(struct ucm_rdm *rdm, struct rdm_recv *recv);

RDM_INLINE void ucm_rdm_unpost(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	if (recv->pattern || recv->by_context)
		ucm_rdm_unhash(rdm, recv);
	if (recv == rdm->unhashed)
		rdm->unhashed = TAILQ_NEXT(recv, entry);
	if (recv->peer)
		ucm_rdm_undirect(rdm, recv->peer);
	TAILQ_REMOVE(&rdm->posted, recv, entry);
	rdm->posted_count--;
	recv->posted = false;
}

RDM_INLINE bool ucm_rdm_recv_fits(const struct rdm_recv *recv,
                                  const struct ucm_rdm_message *message)
{
	return recv->tagged == message->tagged && !((recv->tag ^ message->tag) & recv->mask) &&
	       (!recv->peer || &recv->peer->public == message->peer);
}

struct rdm_recv *ucm_rdm_search_recvs(struct ucm_rdm *rdm, const struct ucm_rdm_message *message);

RDM_INLINE struct rdm_recv *ucm_rdm_find_recv(struct ucm_rdm *rdm,
                                              const struct ucm_rdm_message *message)
{
	struct rdm_recv *oldest = TAILQ_FIRST(&rdm->posted);

	return !oldest || ucm_rdm_recv_fits(oldest, message) ? oldest
	                                                     : ucm_rdm_search_recvs(rdm, message);
}

/* Directs a posted receive at @peer, behind the others with its tag. It was directed before. */
void ucm_rdm_repost(struct ucm_rdm *rdm, struct rdm_recv *recv, struct rdm_peer *peer);
struct rdm_recv *ucm_rdm_find_context(struct ucm_rdm *rdm, const void *context);

void ucm_rdm_add_unexpected(struct ucm_rdm *rdm, struct rdm_inbound *inbound);
/* Takes a message out of the unexpected or the claimed ones, and gives it to @owner. */
void ucm_rdm_remove_unexpected(struct ucm_rdm *rdm, struct rdm_inbound *inbound,
                               enum rdm_owner owner);
struct rdm_inbound *ucm_rdm_find_unexpected(struct ucm_rdm *rdm, bool tagged, uint64_t mask,
                                            const struct rdm_peer *peer, uint64_t tag);
int ucm_rdm_claim(struct ucm_rdm *rdm, struct rdm_inbound *inbound, const void *context);
struct rdm_inbound *ucm_rdm_find_claimed(const struct ucm_rdm *rdm, const void *context);

#endif
