/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The posted receives and the unexpected messages, and the search of each for the oldest that fits.
 * MPI ignores some bits of every tag, so receives are hashed by the bits that they do not ignore.
 */
#ifndef UCM_RDM_MATCH_H
#define UCM_RDM_MATCH_H

#include "rdm/peer.h"

struct rdm_pattern *ucm_rdm_pattern_add(struct rdm_class *class, uint64_t mask, bool directed);
void ucm_rdm_patterns_destroy(struct ucm_rdm *rdm);

/* NULL without memory. It is valid while it has a receive posted, or until the next call. */
static inline struct rdm_pattern *ucm_rdm_pattern_get(struct ucm_rdm *rdm,
                                                      const struct ucm_rdm_recv *args)
{
	struct rdm_class *class = &rdm->classes[args->tagged];
	uint64_t mask = args->tagged ? ~args->ignore : 0;
	bool directed = args->peer;

	for (struct rdm_pattern *pattern = class->patterns; pattern; pattern = pattern->next) {
		if (pattern->mask == mask && pattern->directed == directed)
			return pattern;
	}
	return ucm_rdm_pattern_add(class, mask, directed);
}

RDM_INLINE struct ucm_queue_key ucm_rdm_key_of(const struct rdm_pattern *pattern, const void *peer,
                                               uint64_t tag)
{
	return (struct ucm_queue_key){ tag & pattern->mask, pattern->directed ? peer : NULL,
		                       pattern };
}

RDM_INLINE void ucm_rdm_hash_recv(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	recv->node.key = ucm_rdm_key_of(recv->pattern, recv->peer, recv->tag);
	ucm_queues_append(&rdm->recv_queues, &recv->node);
	if (recv->peer) {
		ucm_rdm_peer_hold(rdm, recv->peer);
		recv->peer->directed++;
	}
}

RDM_INLINE void ucm_rdm_unhash_recv(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	ucm_queues_remove(&rdm->recv_queues, &recv->node);
	if (recv->peer) {
		recv->peer->directed--;
		ucm_rdm_peer_release(rdm, recv->peer);
	}
}

RDM_INLINE void ucm_rdm_post(struct ucm_rdm *rdm, struct rdm_recv *recv,
                             struct rdm_pattern *pattern)
{
	recv->pattern = pattern;
	recv->order = ++rdm->order;
	recv->by_context = false;
	pattern->posted++;
	rdm->posted_count++;
	TAILQ_INSERT_TAIL(&rdm->posted, recv, entry);
	ucm_rdm_hash_recv(rdm, recv);
}

RDM_INLINE void ucm_rdm_unpost(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	ucm_rdm_unhash_recv(rdm, recv);
	if (recv->by_context)
		ucm_queues_remove(&rdm->recv_queues, &recv->context_node);
	TAILQ_REMOVE(&rdm->posted, recv, entry);
	rdm->posted_count--;
	recv->pattern->posted--;
	recv->pattern = NULL;
}

RDM_INLINE struct rdm_recv *ucm_rdm_find_recv(const struct ucm_rdm *rdm,
                                              const struct ucm_rdm_message *message)
{
	const struct rdm_pattern *pattern = rdm->classes[message->tagged].patterns;
	struct rdm_recv *oldest = NULL;

	for (; pattern; pattern = pattern->next) {
		struct ucm_queue_key key;
		struct rdm_recv *recv;

		if (!pattern->posted)
			continue;
		key = ucm_rdm_key_of(pattern, message->peer, message->tag);
		recv = (struct rdm_recv *)ucm_queues_first(&rdm->recv_queues, &key);
		if (recv && (!oldest || recv->order < oldest->order))
			oldest = recv;
	}
	return oldest;
}

/* Directs a posted receive at @peer, behind the others with its tag. */
void ucm_rdm_repost(struct ucm_rdm *rdm, struct rdm_recv *recv, struct rdm_peer *peer);

struct rdm_recv *ucm_rdm_find_context(struct ucm_rdm *rdm, const void *context);

void ucm_rdm_add_unexpected(struct ucm_rdm *rdm, struct rdm_inbound *inbound);
/* Takes a message out of the unexpected or the claimed ones, and gives it to @owner. */
void ucm_rdm_remove_unexpected(struct ucm_rdm *rdm, struct rdm_inbound *inbound,
                               enum rdm_owner owner);
struct rdm_inbound *ucm_rdm_find_unexpected(struct ucm_rdm *rdm, bool tagged,
                                            struct rdm_pattern *pattern,
                                            const struct rdm_peer *peer, uint64_t tag);
int ucm_rdm_claim(struct ucm_rdm *rdm, struct rdm_inbound *inbound, const void *context);
struct rdm_inbound *ucm_rdm_find_claimed(const struct ucm_rdm *rdm, const void *context);

#endif
