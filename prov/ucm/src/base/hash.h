/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An intrusive hash table of chains. Unlike uthash it takes 16 bytes of an entry rather than 56,
 * and adding cannot fail: without memory to grow, its chains get longer.
 */
#ifndef UCM_HASH_H
#define UCM_HASH_H

#include <stddef.h>
#include <stdint.h>

struct ucm_hash_node {
	struct ucm_hash_node *next;
	uint64_t hash;
};

struct ucm_hash {
	struct ucm_hash_node **buckets;
	size_t size; /* a power of two */
	size_t count;
	struct ucm_hash_node *only_bucket; /* until the table first grows */
};

void ucm_hash_init(struct ucm_hash *table);
/* Hands each remaining node to @drop, which may be NULL if there are none. */
void ucm_hash_destroy(struct ucm_hash *table, void (*drop)(struct ucm_hash_node *node, void *arg),
                      void *arg);
void ucm_hash_add(struct ucm_hash *table, struct ucm_hash_node *node, uint64_t hash);
void ucm_hash_remove(struct ucm_hash *table, struct ucm_hash_node *node);
/* The next node with @hash after @previous, or the first if that is NULL. */
struct ucm_hash_node *ucm_hash_next(const struct ucm_hash *table, uint64_t hash,
                                    const struct ucm_hash_node *previous);

#endif
