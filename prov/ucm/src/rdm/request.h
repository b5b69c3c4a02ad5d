/* SPDX-License-Identifier: BSD-2-Clause */
/* A read, a write or an atomic at its initiator. These return 0 or -EPROTO. */
#ifndef UCM_RDM_REQUEST_H
#define UCM_RDM_REQUEST_H

#include "rdm/engine.h"

int ucm_rdm_take_result(struct ucm_rdm *rdm, struct rdm_channel *channel,
                        const struct ucm_rdm_packet *packet);
/* While the channel is fetching. */
int ucm_rdm_take_more_result(struct ucm_rdm *rdm, struct rdm_channel *channel,
                             const struct ucm_rdm_packet *packet);

#endif
