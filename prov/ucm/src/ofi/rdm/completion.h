/* SPDX-License-Identifier: BSD-2-Clause */
/* From the engine's results to CQ entries and counters. */
#ifndef UCM_OFI_RDM_COMPLETION_H
#define UCM_OFI_RDM_COMPLETION_H

#include "ofi/rdm/state.h"

/*
 * An operation's cookie holds the flags of its entry, FI_COMPLETION if success is to be reported,
 * and in its upper half the fi_addr_t that an error names.
 */
static inline uint64_t ucm_rdm_cookie(uint64_t flags, fi_addr_t addr)
{
	return flags | addr << 32;
}

/*
 * Writes the entry of a peek or a discard, for which one was reserved. @message is NULL for none.
 */
void ucm_rdm_report_peek(struct ucm_rdm_ep *ep, const struct ucm_rdm_recv *recv,
                         const struct ucm_rdm_message *message);

/* Actions of the engine. */
void ucm_rdm_on_sent(void *host, void *context, uint64_t cookie, int err);
void ucm_rdm_on_received(void *host, const struct ucm_rdm_completion *completion);
void ucm_rdm_on_applied(void *host, const struct ucm_rdm_applied *applied);

#endif
