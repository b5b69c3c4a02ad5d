/* SPDX-License-Identifier: BSD-2-Clause */
/* A send from its call to its completion, and what requests share with it. */
#ifndef UCM_RDM_SEND_H
#define UCM_RDM_SEND_H

#include "rdm/channel.h"

#define RDM_SMALL_COPY 256 /* bytes of data in a send from the free list */

/* Has room to copy @copy bytes. The caller sets all but @large. NULL without memory. */
RDM_INLINE struct rdm_send *ucm_rdm_send_new(struct ucm_rdm *rdm, size_t copy)
{
	bool large = copy > RDM_SMALL_COPY;
	struct rdm_send *send =
	        large ? malloc(sizeof(*send) + copy)
	              : ucm_free_list_get(&rdm->free_sends, sizeof(*send) + RDM_SMALL_COPY);

	if (send)
		send->large = large;
	return send;
}

RDM_INLINE void ucm_rdm_send_free(struct ucm_rdm *rdm, struct rdm_send *send)
{
	if (send->large)
		free(send);
	else
		ucm_free_list_put(&rdm->free_sends, send);
}

/* ucm_rdm_send() in every case. */
int ucm_rdm_send_any(struct ucm_rdm *rdm, const struct ucm_rdm_send *args);
/* Takes a new request and sends what it can. Without memory it frees @send, and gives -ENOMEM. */
int ucm_rdm_send_start(struct ucm_rdm *rdm, struct rdm_peer *peer, struct rdm_send *send);
/* Completes and frees @send, which is in no list. Returns whether it had been reported. */
bool ucm_rdm_send_finish(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_send *send,
                         int err);
/* Gives @send a region if RDMA can serve it. Returns whether it did. */
bool ucm_rdm_send_register(struct ucm_rdm *rdm, const struct rdm_peer *peer, struct rdm_send *send,
                           unsigned int access);
void ucm_rdm_send_deregister(struct ucm_rdm *rdm, struct rdm_send *send);

/* Turns a message into the offer of it: the data stays here until the peer pulls it. */
void ucm_rdm_send_make_offer(struct ucm_rdm *rdm, struct rdm_item *item);
/* @item has left the channel's queue. */
void ucm_rdm_item_acked(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_item *item);
/* Returns false if no such message is on offer. */
bool ucm_rdm_take_pull(struct ucm_rdm *rdm, struct rdm_channel *channel,
                       const struct ucm_rdm_packet *packet);

/* Queues the held calls that may go now. */
void ucm_rdm_sends_release(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* Gives the calls of a placeholder's channel to @to. */
void ucm_rdm_sends_move(struct ucm_rdm *rdm, struct rdm_channel *from, struct rdm_channel *to);
/* Empties the channel's queues and offers. Returns how many sends had been reported. */
size_t ucm_rdm_sends_fail(struct ucm_rdm *rdm, struct rdm_channel *channel, int err);

/* The oldest send that waits for its work completion is left to its acknowledgement. */
static inline void ucm_rdm_forget_signal(struct rdm_channel *channel)
{
	STAILQ_REMOVE_HEAD(&channel->signaled, signaled_entry);
	channel->peer->conn->spent_signals++;
}

/* Something has completed, for which a held call or a close may have waited. */
static inline void ucm_rdm_sends_resume(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	if (!STAILQ_EMPTY(&channel->held))
		ucm_rdm_sends_release(rdm, channel);
	if (rdm->closing)
		ucm_rdm_channel_drain(rdm, channel);
}

#endif
