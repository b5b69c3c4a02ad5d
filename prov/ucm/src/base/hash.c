/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/hash.h"

#include <stdlib.h>

void ucm_hash_init(struct ucm_hash *table)
{
	*table = (struct ucm_hash){ .buckets = &table->only_bucket, .size = 1 };
}

void ucm_hash_destroy(struct ucm_hash *table, void (*drop)(struct ucm_hash_node *node, void *arg),
                      void *arg)
{
	for (size_t i = 0; i < table->size; i++) {
		struct ucm_hash_node *next;

		for (struct ucm_hash_node *node = table->buckets[i]; node; node = next) {
			next = node->next;
			drop(node, arg);
		}
	}
	if (table->buckets != &table->only_bucket)
		free(table->buckets);
}

static struct ucm_hash_node **bucket(const struct ucm_hash *table, uint64_t hash)
{
	return &table->buckets[hash & (table->size - 1)];
}

static void push(struct ucm_hash_node *node, void *table)
{
	struct ucm_hash_node **head = bucket(table, node->hash);

	node->next = *head;
	*head = node;
}

static void grow(struct ucm_hash *table)
{
	struct ucm_hash bigger = { .size = table->size * 4, .count = table->count };

	bigger.buckets = calloc(bigger.size, sizeof(struct ucm_hash_node *));
	if (!bigger.buckets)
		return;
	ucm_hash_destroy(table, push, &bigger);
	*table = bigger;
}

void ucm_hash_add(struct ucm_hash *table, struct ucm_hash_node *node, uint64_t hash)
{
	if (table->count >= 2 * table->size)
		grow(table);
	node->hash = hash;
	push(node, table);
	table->count++;
}

void ucm_hash_remove(struct ucm_hash *table, struct ucm_hash_node *node)
{
	struct ucm_hash_node **link = bucket(table, node->hash);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	table->count--;
}

struct ucm_hash_node *ucm_hash_next(const struct ucm_hash *table, uint64_t hash,
                                    const struct ucm_hash_node *previous)
{
	struct ucm_hash_node *node = previous ? previous->next : *bucket(table, hash);

	while (node && node->hash != hash)
		node = node->next;
	return node;
}
