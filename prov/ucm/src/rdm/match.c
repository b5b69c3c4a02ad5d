/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/match.h"

/* Each can cost an index entry for every unexpected message. Further patterns walk the list. */
#define INDEXED_PATTERNS 8
/* Messages are mostly taken in the order that they came, and then no index is ever built. */
#define SHORT_WALK 4

static struct ucm_queue_key context_key(const void *context)
{
	return (struct ucm_queue_key){ .tag = (uintptr_t)context };
}

/* A pattern with nothing indexed has no message left up to its indexed_to, so that can stay. */
struct rdm_pattern *ucm_rdm_pattern_add(struct rdm_class *class, uint64_t mask, bool directed)
{
	struct rdm_pattern **link = &class->patterns, *pattern;
	size_t count = 0;

	for (; (pattern = *link) && (pattern->posted || pattern->indexed); link = &pattern->next)
		count++;
	if (!pattern) {
		pattern = calloc(1, sizeof(*pattern));
		if (!pattern)
			return NULL;
		pattern->may_index = count < INDEXED_PATTERNS;
		*link = pattern;
	}
	pattern->mask = mask;
	pattern->directed = directed;
	return pattern;
}

void ucm_rdm_patterns_destroy(struct ucm_rdm *rdm)
{
	for (size_t i = 0; i < ARRAY_SIZE(rdm->classes); i++) {
		struct rdm_pattern *next;

		for (struct rdm_pattern *pattern = rdm->classes[i].patterns; pattern;
		     pattern = next) {
			next = pattern->next;
			free(pattern);
		}
	}
}

void ucm_rdm_repost(struct ucm_rdm *rdm, struct rdm_recv *recv, struct rdm_peer *peer)
{
	ucm_rdm_unhash_recv(rdm, recv);
	recv->peer = peer;
	ucm_rdm_hash_recv(rdm, recv);
}

/* Few programs cancel, so a receive is hashed by its context only once one does. */
struct rdm_recv *ucm_rdm_find_context(struct ucm_rdm *rdm, const void *context)
{
	struct ucm_queue_key key = context_key(context);
	struct rdm_recv *recv = TAILQ_LAST(&rdm->posted, rdm_recvs), *first = NULL;
	struct ucm_queue_node *node;

	for (; recv && !recv->by_context; recv = TAILQ_PREV(recv, rdm_recvs, entry))
		first = recv;
	for (recv = first; recv; recv = TAILQ_NEXT(recv, entry)) {
		recv->by_context = true;
		recv->context_node.key = context_key(recv->context);
		ucm_queues_append(&rdm->recv_queues, &recv->context_node);
	}
	node = ucm_queues_first(&rdm->recv_queues, &key);
	return node ? ucm_container_of(node, struct rdm_recv, context_node) : NULL;
}

void ucm_rdm_add_unexpected(struct ucm_rdm *rdm, struct rdm_inbound *inbound)
{
	inbound->owner = RDM_UNEXPECTED;
	inbound->order = ++rdm->order;
	TAILQ_INSERT_TAIL(&rdm->classes[inbound->message.tagged].unexpected, inbound, entry);
	rdm->unexpected_count++;
}

void ucm_rdm_remove_unexpected(struct ucm_rdm *rdm, struct rdm_inbound *inbound,
                               enum rdm_owner owner)
{
	struct rdm_index *index;

	if (inbound->owner == RDM_CLAIMED) {
		TAILQ_REMOVE(&rdm->claimed, inbound, entry);
	} else {
		TAILQ_REMOVE(&rdm->classes[inbound->message.tagged].unexpected, inbound, entry);
		rdm->unexpected_count--;
	}
	while ((index = inbound->indexes)) {
		inbound->indexes = index->next;
		ucm_queues_remove(&rdm->inbound_queues, &index->node);
		if (index->pattern)
			index->pattern->indexed--;
		free(index);
	}
	inbound->owner = owner;
}

static void add_index(struct ucm_rdm *rdm, struct rdm_index *index, struct rdm_inbound *inbound,
                      struct rdm_pattern *pattern, struct ucm_queue_key key)
{
	*index = (struct rdm_index){
		.node.key = key,
		.next = inbound->indexes,
		.pattern = pattern,
		.inbound = inbound,
	};
	inbound->indexes = index;
	ucm_queues_append(&rdm->inbound_queues, &index->node);
}

static struct rdm_inbound *find_indexed(const struct ucm_rdm *rdm, struct ucm_queue_key key)
{
	struct ucm_queue_node *node = ucm_queues_first(&rdm->inbound_queues, &key);

	return node ? ucm_container_of(node, struct rdm_index, node)->inbound : NULL;
}

/* Adds the messages that came since the pattern was last searched. False without memory. */
static bool update_index(struct ucm_rdm *rdm, struct rdm_inbounds *list,
                         struct rdm_pattern *pattern)
{
	struct rdm_inbound *inbound = TAILQ_LAST(list, rdm_inbounds), *first = NULL;

	for (; inbound && inbound->order > pattern->indexed_to;
	     inbound = TAILQ_PREV(inbound, rdm_inbounds, entry))
		first = inbound;
	for (inbound = first; inbound; inbound = TAILQ_NEXT(inbound, entry)) {
		struct rdm_index *index = malloc(sizeof(*index));

		if (!index)
			return false;
		add_index(rdm, index, inbound, pattern,
		          ucm_rdm_key_of(pattern, inbound->message.peer, inbound->message.tag));
		pattern->indexed++;
		pattern->indexed_to = inbound->order;
	}
	return true;
}

struct rdm_inbound *ucm_rdm_find_unexpected(struct ucm_rdm *rdm, bool tagged,
                                            struct rdm_pattern *pattern,
                                            const struct rdm_peer *peer, uint64_t tag)
{
	struct rdm_inbounds *list = &rdm->classes[tagged].unexpected;
	struct rdm_inbound *inbound;
	size_t walked = 0;

	TAILQ_FOREACH(inbound, list, entry) {
		if (!((inbound->message.tag ^ tag) & pattern->mask) &&
		    (!peer || inbound->message.peer == &peer->public))
			return inbound;
		if (++walked == SHORT_WALK && pattern->may_index &&
		    update_index(rdm, list, pattern))
			return find_indexed(rdm, ucm_rdm_key_of(pattern, peer, tag));
	}
	return NULL;
}

int ucm_rdm_claim(struct ucm_rdm *rdm, struct rdm_inbound *inbound, const void *context)
{
	struct rdm_index *index = malloc(sizeof(*index));

	if (!index)
		return -ENOMEM;
	ucm_rdm_remove_unexpected(rdm, inbound, RDM_CLAIMED);
	TAILQ_INSERT_TAIL(&rdm->claimed, inbound, entry);
	add_index(rdm, index, inbound, NULL, context_key(context));
	return 0;
}

struct rdm_inbound *ucm_rdm_find_claimed(const struct ucm_rdm *rdm, const void *context)
{
	return find_indexed(rdm, context_key(context));
}
