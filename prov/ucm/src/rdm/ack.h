/* SPDX-License-Identifier: BSD-2-Clause */
/* What the sender makes of acknowledgements: they retire items, and set the window and timeout. */
#ifndef UCM_RDM_ACK_H
#define UCM_RDM_ACK_H

#include "rdm/engine.h"

/* Goes back to the oldest packet that is not acknowledged. */
void ucm_rdm_rewind(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* @ack is newer than the last, and of nothing that was not sent. */
void ucm_rdm_retire(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t ack);
/* @packet acknowledges nothing older than the last, and nothing that was not sent. */
void ucm_rdm_take_ack(struct ucm_rdm *rdm, struct rdm_channel *channel,
                      const struct ucm_rdm_packet *packet);

#endif
