/* SPDX-License-Identifier: BSD-2-Clause */
/* A send from its call to its completion. */
#ifndef UCM_RDM_SEND_H
#define UCM_RDM_SEND_H

#include "rdm/engine.h"

/* Turns a message into the offer of it: the data stays here until the peer pulls it. */
void ucm_rdm_send_make_offer(struct ucm_rdm *rdm, struct rdm_item *item);
/* @item has left the channel's queue. */
void ucm_rdm_item_acked(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_item *item);
/* Returns false if no such message is on offer. */
bool ucm_rdm_take_pull(struct ucm_rdm *rdm, struct rdm_channel *channel,
                       const struct ucm_rdm_packet *packet);
/* Empties the channel's queue and offers. Returns how many sends had been reported. */
size_t ucm_rdm_sends_fail(struct ucm_rdm *rdm, struct rdm_channel *channel, int err);

#endif
