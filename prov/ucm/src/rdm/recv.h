/* SPDX-License-Identifier: BSD-2-Clause */
/* A receive from its call to its last completion. */
#ifndef UCM_RDM_RECV_H
#define UCM_RDM_RECV_H

#include "rdm/engine.h"
#include "rdm/match.h"

static inline bool ucm_rdm_recv_is_spent(const struct rdm_recv *recv)
{
	return recv->size - recv->used < recv->min_left;
}

/* Gives a message of @len bytes the room that it returns, from the receive's @used on. */
static inline uint64_t ucm_rdm_recv_reserve(struct ucm_rdm *rdm, struct rdm_recv *recv,
                                            uint64_t len)
{
	uint64_t room = MIN(len, recv->size - recv->used);

	recv->used += room;
	recv->filling++;
	if (ucm_rdm_recv_is_spent(recv))
		ucm_rdm_unpost(rdm, recv);
	return room;
}

/* Ends a reservation, and frees the receive with its last. */
void ucm_rdm_recv_complete(struct ucm_rdm *rdm, struct rdm_recv *recv,
                           const struct ucm_rdm_message *message, uint64_t offset, uint64_t room,
                           int err);
void ucm_rdm_recvs_redirect(struct ucm_rdm *rdm, struct rdm_peer *from, struct rdm_peer *to);
/* Cancels the posted receives, and discards the unexpected and the claimed messages. */
void ucm_rdm_recvs_close(struct ucm_rdm *rdm);

#endif
