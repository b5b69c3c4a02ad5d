/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a channel, and its one timer: resends, liveness, closing and going idle. */
#ifndef UCM_RDM_CHANNEL_H
#define UCM_RDM_CHANNEL_H

#include "rdm/engine.h"

struct rdm_channel *ucm_rdm_channel_new(struct ucm_rdm *rdm, struct rdm_peer *peer);
/* The channel holds no item and no message. */
void ucm_rdm_channel_free(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* Sets the timer for a resend, counted from now. */
void ucm_rdm_channel_watch(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* Sets it for a peer that is now connected. */
void ucm_rdm_channel_slow_down(struct ucm_rdm *rdm, struct rdm_channel *channel, uint64_t now);
void ucm_rdm_channel_delay_ack(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* While the engine closes: queues the CLOSE, once the peer has all that it is owed. */
void ucm_rdm_channel_drain(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* The same for every peer. Does nothing unless the engine is closing. */
void ucm_rdm_channels_drain(struct ucm_rdm *rdm);

/* NULL without memory. */
static inline struct rdm_channel *ucm_rdm_channel_get(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	return peer->channel ? peer->channel : ucm_rdm_channel_new(rdm, peer);
}

static inline void ucm_rdm_channel_wait(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                        enum rdm_wait wait)
{
	if (!channel->waits[wait]) {
		channel->waits[wait] = true;
		TAILQ_INSERT_TAIL(&rdm->waiting[wait], channel, wait_entry[wait]);
	}
}

static inline void ucm_rdm_channel_unwait(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                          enum rdm_wait wait)
{
	if (channel->waits[wait]) {
		channel->waits[wait] = false;
		TAILQ_REMOVE(&rdm->waiting[wait], channel, wait_entry[wait]);
	}
}

/* Has the next flush send a packet with @flags, alone if no data goes. */
static inline void ucm_rdm_channel_signal(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                          uint16_t flags)
{
	channel->signals |= flags;
	channel->ack_now = true;
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
}

/* The same for a connected peer, as a datagram: RC may be what is failing. */
static inline void ucm_rdm_channel_signal_ud(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                             uint16_t flags)
{
	channel->datagram_flags |= flags;
	channel->datagram_due = true;
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
}

static inline void ucm_rdm_channel_ping(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	if (channel->peer->connected)
		ucm_rdm_channel_signal_ud(rdm, channel, UCM_RDM_F_ACK_NOW);
	else
		ucm_rdm_channel_signal(rdm, channel, UCM_RDM_F_ACK_NOW);
}

#endif
