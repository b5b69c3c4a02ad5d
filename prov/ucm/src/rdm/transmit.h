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

/* Sends what the windows allow. Frees the channel if its route fails. */
void ucm_rdm_transmit(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* The same, quicker if all that there is to send is one short message on a connection. */
void ucm_rdm_transmit_message(struct ucm_rdm *rdm, struct rdm_channel *channel,
                              struct rdm_send *send);
/* Sends a RESET or a CHALLENGE if that is possible now. The peer's next resend asks again. */
void ucm_rdm_answer(struct ucm_rdm *rdm, struct rdm_peer *peer, uint8_t op,
                    struct ucm_rdm_incarnation src, struct ucm_rdm_incarnation dst);

#endif
