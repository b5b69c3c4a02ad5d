/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/queues.h"

#include <errno.h>
#include <stdlib.h>

#define FIRST_BITS 4

static size_t size_of(const struct ucm_queues *table)
{
	return (size_t)1 << (64 - table->shift);
}

int ucm_queues_init(struct ucm_queues *table, uint64_t secret)
{
	*table = (struct ucm_queues){ .factor = secret | 1, .shift = 64 - FIRST_BITS };
	table->grow_at = size_of(table) / 2;
	table->buckets = calloc(size_of(table), sizeof(struct ucm_queue_node *));
	return table->buckets ? 0 : -ENOMEM;
}

void ucm_queues_destroy(struct ucm_queues *table)
{
	free(table->buckets);
}

void ucm_queues_grow(struct ucm_queues *table)
{
	struct ucm_queues bigger = *table;

	bigger.shift -= 2;
	bigger.grow_at = size_of(&bigger) / 2;
	bigger.buckets = calloc(size_of(&bigger), sizeof(struct ucm_queue_node *));
	if (!bigger.buckets)
		return;
	for (size_t i = 0; i < size_of(table); i++) {
		struct ucm_queue_node *next;

		for (struct ucm_queue_node *node = table->buckets[i]; node; node = next) {
			next = node->chain;
			ucm_queues_chain(ucm_queues_bucket(&bigger, &node->key), node);
		}
	}
	free(table->buckets);
	*table = bigger;
}
