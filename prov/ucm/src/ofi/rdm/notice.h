/* SPDX-License-Identifier: BSD-2-Clause */
/* How the agent's threads, which may not take an endpoint's lock, hand it work. */
#ifndef UCM_OFI_RDM_NOTICE_H
#define UCM_OFI_RDM_NOTICE_H

#include "ofi/rdm/state.h"

void ucm_rdm_notices_init(struct ucm_rdm_notices *notices);
void ucm_rdm_notices_destroy(struct ucm_rdm_notices *notices);

/* Has @notice run once more, and wakes the endpoint's thread. Needs no lock. */
void ucm_rdm_notice_post(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice);
/* For a notice that nobody can post any more. */
void ucm_rdm_notice_cancel(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice);
void ucm_rdm_notices_run(struct ucm_rdm_ep *ep);

#endif
