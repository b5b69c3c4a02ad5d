/* SPDX-License-Identifier: BSD-2-Clause */
/* The sending half of the sequence: items become datagrams, or packets on a connection. */
#ifndef UCM_RDM_TRANSMIT_H
#define UCM_RDM_TRANSMIT_H

#include "rdm/engine.h"

static inline void ucm_rdm_enqueue(struct rdm_channel *channel, struct rdm_item *item)
{
	item->span = 0;
	STAILQ_INSERT_TAIL(&channel->items, item, entry);
	channel->queued++;
	if (!channel->next_item)
		channel->next_item = item;
}

/* Every header carries the acknowledgement, so none is owed after it. */
static inline void ucm_rdm_note_ack_sent(struct rdm_channel *channel)
{
	channel->signals = 0;
	channel->to_ack = 0;
	channel->ack_now = false;
}

/* Returns the flags for a packet of @count numbers, at whose end a completion may be @awaited. */
RDM_INLINE uint16_t ucm_rdm_ask_on_conn(const struct ucm_rdm *rdm, struct rdm_channel *channel,
                                        struct rdm_item *item, uint32_t count, bool awaited)
{
	if (awaited && item->signaled) {
		STAILQ_INSERT_TAIL(&channel->signaled, rdm_send_of(item), signaled_entry);
		awaited = false;
	}
	channel->unasked += count;
	if (channel->unasked < rdm->ask_every && !awaited)
		return 0;
	channel->unasked = 0;
	return UCM_RDM_F_ACK_NOW;
}

RDM_INLINE void ucm_rdm_conn_post(struct ucm_rdm *rdm, const struct rdm_peer *peer, uint8_t *buffer,
                                  const uint8_t *end, bool signaled)
{
	rdm_count(rdm, packets_sent);
	rdm_count(rdm, conn_packets_sent);
	(signaled ? rdm->actions.conn_transmit_signaled : rdm->actions.conn_transmit)(
	        rdm->host, peer->conn->handle, buffer, (size_t)(end - buffer));
}

/* Sends what the windows allow. Frees the channel if its route fails. */
void ucm_rdm_transmit(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* Sends a RESET or a CHALLENGE if that is possible now. The peer's next resend asks again. */
void ucm_rdm_answer(struct ucm_rdm *rdm, struct rdm_peer *peer, uint8_t op,
                    struct ucm_rdm_incarnation src, struct ucm_rdm_incarnation dst);

#endif
