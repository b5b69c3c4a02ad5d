/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What ofi_rxm needs of an FI_EP_MSG endpoint beyond the manual. With its flow-control extension a
 * sender stays within the receives that its peer has posted, and so never waits for the adapter's
 * receiver-not-ready timer.
 */
#ifndef UCM_OFI_MSG_RXM_H
#define UCM_OFI_MSG_RXM_H

#include "ofi/msg/ep.h"

/* Returns the extension's table if @name is that of the extension, or else NULL. */
void *ucm_rxm_ops(const char *name);

void ucm_rxm_credits_init(struct ucm_rxm_credits *credits);
/* Takes a credit for a message with @flags. False if it has to wait for one. */
bool ucm_rxm_take_credit(struct ucm_msg_ep *ep, uint64_t flags);
/* Gives back the credit of a message that was not sent after all. */
void ucm_rxm_refund_credit(struct ucm_msg_ep *ep);
/* Counts @count new receives, and may send them as credits through rxm. Hold no lock. */
void ucm_rxm_grant_credits(struct ucm_msg_ep *ep, long count);

/* Frees a closed endpoint, once rxm can no longer post on it. */
void ucm_rxm_free_ep(struct ucm_msg_ep *ep);

#endif
