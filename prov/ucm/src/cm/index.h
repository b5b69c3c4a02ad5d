/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Records by id. An id is a slot and its generation under a secret permutation. Slots come in
 * blocks that never move, and the one that has been free longest is used next.
 */
#ifndef UCM_CM_INDEX_H
#define UCM_CM_INDEX_H

#include "base/random.h"
#include "cm/record.h"

#define UCM_INDEX_SLOT_BITS 22
#define UCM_INDEX_SLOTS (1U << UCM_INDEX_SLOT_BITS)
#define UCM_INDEX_ROUNDS 4

struct ucm_index {
	struct ucm_cm_conn **blocks;
	uint32_t block_room;
	uint32_t slots; /* that have ever been used */
	struct ucm_cm_conn_list free;
	uint64_t keys[UCM_INDEX_ROUNDS];
};

void ucm_index_init(struct ucm_index *index, struct ucm_random *random);
void ucm_index_destroy(struct ucm_index *index);
/*
 * Returns a record that is zero but for its place and id, or NULL for lack of memory. The caller
 * holds fewer than UCM_INDEX_SLOTS.
 */
struct ucm_cm_conn *ucm_index_get(struct ucm_index *index);
void ucm_index_put(struct ucm_index *index, struct ucm_cm_conn *conn);
/* Any value is safe to ask for. */
struct ucm_cm_conn *ucm_index_find(const struct ucm_index *index, uint32_t id);
/* @slot is below @index->slots. The record may be free. */
struct ucm_cm_conn *ucm_index_at(const struct ucm_index *index, uint32_t slot);

static inline uint32_t ucm_index_slot(const struct ucm_cm_conn *conn)
{
	return conn->place % UCM_INDEX_SLOTS;
}

#endif
