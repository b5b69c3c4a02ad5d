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
RDM_INLINE uint64_t ucm_rdm_recv_reserve(struct ucm_rdm *rdm, struct rdm_recv *recv, uint64_t len)
{
	uint64_t room = MIN(len, recv->size - recv->used);

	recv->used += room;
	recv->filling++;
	if (ucm_rdm_recv_is_spent(recv))
		ucm_rdm_unpost(rdm, recv);
	return room;
}

/* Completes and frees a receive that was cancelled. */
void ucm_rdm_recv_cancelled(struct ucm_rdm *rdm, struct rdm_recv *recv);

/* Ends a reservation, and frees the receive with its last. */
RDM_INLINE void ucm_rdm_recv_complete(struct ucm_rdm *rdm, struct rdm_recv *recv,
                                      const struct ucm_rdm_message *message, uint64_t offset,
                                      uint64_t room, int err)
{
	bool done = !--recv->filling && !recv->posted;
	struct ucm_rdm_completion completion = {
		.message = *message,
		.context = recv->context,
		.cookie = recv->cookie,
		.buf = offset ? (uint8_t *)recv->iov[0].iov_base + offset : recv->iov[0].iov_base,
		.len = err ? 0 : room,
		.err = !err && room < message->len ? -EMSGSIZE : err,
		.last = done && !recv->cancelled,
	};

	rdm->actions.received(rdm->host, &completion);
	if (done && recv->cancelled)
		ucm_rdm_recv_cancelled(rdm, recv);
	else if (done)
		ucm_free_list_put(&rdm->free_recvs, recv);
}
void ucm_rdm_recvs_redirect(struct ucm_rdm *rdm, struct rdm_peer *from, struct rdm_peer *to);
/* Cancels the posted receives, and discards the unexpected and the claimed messages. */
void ucm_rdm_recvs_close(struct ucm_rdm *rdm);

#endif
