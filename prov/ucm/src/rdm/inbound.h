/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A message from its first packet to its completion. The functions that take a packet return 0,
 * -ENOMEM, -EPROTO, or -ENOBUFS if the message may come only as an offer.
 */
#ifndef UCM_RDM_INBOUND_H
#define UCM_RDM_INBOUND_H

#include "rdm/engine.h"

int ucm_rdm_take_message(struct ucm_rdm *rdm, struct rdm_channel *channel,
                         const struct ucm_rdm_packet *packet);
int ucm_rdm_take_data(struct ucm_rdm *rdm, struct rdm_channel *channel,
                      const struct ucm_rdm_packet *packet);
int ucm_rdm_take_more(struct ucm_rdm *rdm, struct rdm_channel *channel,
                      const struct ucm_rdm_packet *packet);

/* These take an unexpected or claimed message. The caller flushes. */
void ucm_rdm_inbound_match(struct ucm_rdm *rdm, struct rdm_inbound *inbound, struct rdm_recv *recv,
                           uint64_t offset, uint64_t room);
void ucm_rdm_inbound_discard(struct ucm_rdm *rdm, struct rdm_inbound *inbound);

/* Completes a message that was read by RDMA, or pulls it if that is not @done. */
void ucm_rdm_inbound_transferred(struct ucm_rdm *rdm, struct rdm_inbound *inbound, bool done);

/* Ends the messages that the channel's peer has not finished sending. */
void ucm_rdm_inbounds_fail(struct ucm_rdm *rdm, struct rdm_channel *channel, int err);
/* Accounts for @bytes more of unexpected data, and tells peers whether there is room for more. */
void ucm_rdm_hold_bytes(struct ucm_rdm *rdm, int64_t bytes);

#endif
