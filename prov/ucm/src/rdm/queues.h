/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A hash table of first-in, first-out queues, one for each key. Only the oldest node of a queue is
 * on a bucket's chain, so a thousand receives with one tag do not slow the search for another.
 * Adding cannot fail: without memory to grow, the chains get longer.
 */
#ifndef UCM_RDM_QUEUES_H
#define UCM_RDM_QUEUES_H

#include <stddef.h>
#include <stdint.h>

struct ucm_queue_key {
	uint64_t tag;
	const void *peer;
	const void *pattern;
};

struct ucm_queue_node {
	struct ucm_queue_key key;
	struct ucm_queue_node *chain;
	struct ucm_queue_node **link; /* what points at this node; NULL unless it is the oldest */
	struct ucm_queue_node *next;  /* a ring of the nodes with this key */
	struct ucm_queue_node *prev;
};

struct ucm_queues {
	struct ucm_queue_node **buckets;
	uint64_t factor; /* secret and odd, so that a peer cannot choose tags that collide */
	size_t count;    /* keys */
	size_t grow_at;
	unsigned int shift;
};

int ucm_queues_init(struct ucm_queues *table, uint64_t secret);
void ucm_queues_destroy(struct ucm_queues *table);
void ucm_queues_grow(struct ucm_queues *table);

static inline struct ucm_queue_node **ucm_queues_bucket(const struct ucm_queues *table,
                                                        const struct ucm_queue_key *key)
{
	uint64_t hash = (key->tag + (uintptr_t)key->pattern) * table->factor;

	hash = (hash ^ hash >> 32 ^ (uintptr_t)key->peer) * table->factor;
	return &table->buckets[hash >> table->shift];
}

static inline struct ucm_queue_node *ucm_queues_search(struct ucm_queue_node *node,
                                                       const struct ucm_queue_key *key)
{
	while (node && (node->key.tag != key->tag || node->key.peer != key->peer ||
	                node->key.pattern != key->pattern))
		node = node->chain;
	return node;
}

static inline struct ucm_queue_node *ucm_queues_first(const struct ucm_queues *table,
                                                      const struct ucm_queue_key *key)
{
	return ucm_queues_search(*ucm_queues_bucket(table, key), key);
}

static inline void ucm_queues_chain(struct ucm_queue_node **link, struct ucm_queue_node *node)
{
	node->link = link;
	node->chain = *link;
	if (node->chain)
		node->chain->link = &node->chain;
	*link = node;
}

/* The caller has set the node's key. */
static inline void ucm_queues_append(struct ucm_queues *table, struct ucm_queue_node *node)
{
	struct ucm_queue_node **bucket = ucm_queues_bucket(table, &node->key);
	struct ucm_queue_node *first = ucm_queues_search(*bucket, &node->key);

	if (first) {
		node->link = NULL;
		node->next = first;
		node->prev = first->prev;
		first->prev->next = node;
		first->prev = node;
		return;
	}
	node->next = node->prev = node;
	ucm_queues_chain(bucket, node);
	if (++table->count > table->grow_at)
		ucm_queues_grow(table);
}

static inline void ucm_queues_remove(struct ucm_queues *table, struct ucm_queue_node *node)
{
	if (node->link) {
		*node->link = node->chain;
		if (node->chain)
			node->chain->link = node->link;
		if (node->next == node) {
			table->count--;
			return;
		}
		ucm_queues_chain(node->link, node->next);
	}
	node->next->prev = node->prev;
	node->prev->next = node->next;
}

#endif
