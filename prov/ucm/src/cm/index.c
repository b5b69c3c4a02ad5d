/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/index.h"

#include <stdlib.h>

#define BLOCK_SLOTS 64

static uint32_t round_value(uint64_t key, uint32_t half)
{
	return (uint32_t)(ucm_stir(key + half) >> 48);
}

/* A Feistel network on 16-bit halves. */
static uint32_t scramble(const struct ucm_index *index, uint32_t value)
{
	for (int i = 0; i < UCM_INDEX_ROUNDS; i++)
		value = value << 16 | ((value >> 16) ^ round_value(index->keys[i], value & 0xffff));
	return value;
}

static uint32_t unscramble(const struct ucm_index *index, uint32_t value)
{
	for (int i = UCM_INDEX_ROUNDS - 1; i >= 0; i--)
		value = value >> 16 | (value ^ round_value(index->keys[i], value >> 16)) << 16;
	return value;
}

void ucm_index_init(struct ucm_index *index, struct ucm_random *random)
{
	*index = (struct ucm_index){ 0 };
	TAILQ_INIT(&index->free);
	for (int i = 0; i < UCM_INDEX_ROUNDS; i++)
		index->keys[i] = ucm_random_next(random);
}

void ucm_index_destroy(struct ucm_index *index)
{
	for (uint32_t slot = 0; slot < index->slots; slot += BLOCK_SLOTS)
		free(index->blocks[slot / BLOCK_SLOTS]);
	free(index->blocks);
}

struct ucm_cm_conn *ucm_index_at(const struct ucm_index *index, uint32_t slot)
{
	return &index->blocks[slot / BLOCK_SLOTS][slot % BLOCK_SLOTS];
}

static bool add_block(struct ucm_index *index)
{
	uint32_t block = index->slots / BLOCK_SLOTS;

	if (block == index->block_room) {
		uint32_t room = 2 * block + 1;
		struct ucm_cm_conn **blocks =
		        realloc(index->blocks, room * sizeof(struct ucm_cm_conn *));

		if (!blocks)
			return false;
		index->blocks = blocks;
		index->block_room = room;
	}
	index->blocks[block] = malloc(BLOCK_SLOTS * sizeof(struct ucm_cm_conn));
	return index->blocks[block];
}

struct ucm_cm_conn *ucm_index_get(struct ucm_index *index)
{
	struct ucm_cm_conn *conn = TAILQ_FIRST(&index->free);
	uint32_t place, id;

	if (conn) {
		TAILQ_REMOVE(&index->free, conn, link);
		place = conn->place;
	} else {
		if (index->slots % BLOCK_SLOTS == 0 && !add_block(index))
			return NULL;
		place = index->slots++;
		conn = ucm_index_at(index, place);
	}
	/* The generation is the top of the place, and wraps with it. */
	do {
		place += UCM_INDEX_SLOTS;
		id = scramble(index, place);
	} while (!id);
	*conn = (struct ucm_cm_conn){ .place = place, .id = id };
	return conn;
}

void ucm_index_put(struct ucm_index *index, struct ucm_cm_conn *conn)
{
	conn->id = 0;
	TAILQ_INSERT_TAIL(&index->free, conn, link);
}

struct ucm_cm_conn *ucm_index_find(const struct ucm_index *index, uint32_t id)
{
	uint32_t slot = unscramble(index, id) % UCM_INDEX_SLOTS;
	struct ucm_cm_conn *conn;

	if (!id || slot >= index->slots)
		return NULL;
	conn = ucm_index_at(index, slot);
	return conn->id == id ? conn : NULL;
}
