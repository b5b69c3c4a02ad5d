/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/match.h"

/* Each can cost an index entry for every unexpected message. Further patterns walk the list. */
#define INDEXED_PATTERNS 8
/* Messages are mostly taken in the order that they came, and then no index is ever built. */
#define SHORT_WALK 4

static struct ucm_queue_key key_of(const struct rdm_pattern *pattern, const void *peer,
                                   uint64_t tag)
{
	return (struct ucm_queue_key){ tag & pattern->mask, pattern->directed ? peer : NULL,
		                       pattern };
}

static struct ucm_queue_key context_key(const void *context)
{
	return (struct ucm_queue_key){ .tag = (uintptr_t)context };
}

/* A pattern with nothing indexed has no message left up to its indexed_to, so that can stay. */
static struct rdm_pattern *pattern_add(struct rdm_class *class, uint64_t mask, bool directed)
{
	struct rdm_pattern **link = &class->patterns, *pattern;
	size_t count = 0;

	for (; (pattern = *link) && (pattern->hashed || pattern->indexed); link = &pattern->next)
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

/* NULL without memory. It is valid while it has a receive or an index, or until the next call. */
static struct rdm_pattern *pattern_get(struct rdm_class *class, uint64_t mask, bool directed)
{
	for (struct rdm_pattern *pattern = class->patterns; pattern; pattern = pattern->next) {
		if (pattern->mask == mask && pattern->directed == directed)
			return pattern;
	}
	return pattern_add(class, mask, directed);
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

static void enqueue(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	recv->node.key = key_of(recv->pattern, recv->peer, recv->tag);
	ucm_queues_append(&rdm->recv_queues, &recv->node);
}

/* Without memory it stays as it is, and searches walk the list from there. */
static void hash_next(struct ucm_rdm *rdm)
{
	struct rdm_recv *recv = rdm->unhashed;

	recv->pattern = pattern_get(&rdm->classes[recv->tagged], recv->mask, recv->peer);
	if (!recv->pattern)
		return;
	recv->pattern->hashed++;
	recv->order = ++rdm->order;
	enqueue(rdm, recv);
	rdm->unhashed = TAILQ_NEXT(recv, entry);
}

void ucm_rdm_unhash(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	if (recv->by_context)
		ucm_queues_remove(&rdm->recv_queues, &recv->context_node);
	if (recv->pattern) {
		ucm_queues_remove(&rdm->recv_queues, &recv->node);
		recv->pattern->hashed--;
	}
}

void ucm_rdm_repost(struct ucm_rdm *rdm, struct rdm_recv *recv, struct rdm_peer *peer)
{
	ucm_rdm_direct(rdm, peer);
	ucm_rdm_undirect(rdm, recv->peer);
	recv->peer = peer;
	if (recv->pattern) {
		ucm_queues_remove(&rdm->recv_queues, &recv->node);
		enqueue(rdm, recv);
	}
}

static struct rdm_recv *find_hashed(const struct ucm_rdm *rdm,
                                    const struct ucm_rdm_message *message)
{
	const struct rdm_pattern *pattern = rdm->classes[message->tagged].patterns;
	struct rdm_recv *oldest = NULL;

	for (; pattern; pattern = pattern->next) {
		struct ucm_queue_key key;
		struct rdm_recv *recv;

		if (!pattern->hashed)
			continue;
		key = key_of(pattern, message->peer, message->tag);
		recv = (struct rdm_recv *)ucm_queues_first(&rdm->recv_queues, &key);
		if (recv && (!oldest || recv->order < oldest->order))
			oldest = recv;
	}
	return oldest;
}

/* Each receive is walked past once, since that hashes it. */
struct rdm_recv *ucm_rdm_search_recvs(struct ucm_rdm *rdm, const struct ucm_rdm_message *message)
{
	struct rdm_recv *recv = find_hashed(rdm, message);

	if (recv)
		return recv;
	for (recv = rdm->unhashed; recv && !ucm_rdm_recv_fits(recv, message);
	     recv = TAILQ_NEXT(recv, entry)) {
		if (recv == rdm->unhashed)
			hash_next(rdm);
	}
	return recv;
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
		          key_of(pattern, inbound->message.peer, inbound->message.tag));
		pattern->indexed++;
		pattern->indexed_to = inbound->order;
	}
	return true;
}

struct rdm_inbound *ucm_rdm_find_unexpected(struct ucm_rdm *rdm, bool tagged, uint64_t mask,
                                            const struct rdm_peer *peer, uint64_t tag)
{
	struct rdm_class *class = &rdm->classes[tagged];
	struct rdm_inbound *inbound;
	size_t walked = 0;

	TAILQ_FOREACH(inbound, &class->unexpected, entry) {
		struct rdm_pattern *pattern;

		if (!((inbound->message.tag ^ tag) & mask) &&
		    (!peer || inbound->message.peer == &peer->public))
			return inbound;
		if (++walked != SHORT_WALK)
			continue;
		pattern = pattern_get(class, mask, peer);
		if (pattern && pattern->may_index && update_index(rdm, &class->unexpected, pattern))
			return find_indexed(rdm, key_of(pattern, peer, tag));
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
