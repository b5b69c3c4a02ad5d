/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA and atomics: posting them, and finding their memory at the target. */
#ifndef UCM_OFI_RDM_RMA_H
#define UCM_OFI_RDM_RMA_H

#include "ofi/ep/atomic_calls.h"
#include "ofi/rdm/state.h"

/* The rma and atomic functions of the endpoint. They take its lock. */
ssize_t ucm_rdm_post_rma(struct ucm_ep *base, const struct ucm_transmit *op, uint64_t addr,
                         uint64_t key);
ssize_t ucm_rdm_post_atomic(struct ucm_ep *base, uint64_t family, const struct fi_msg_atomic *msg,
                            const struct ucm_operands *operands, uint64_t flags);

/* An action of the engine. */
void *ucm_rdm_on_map(void *host, uint64_t key, uint64_t addr, uint64_t len, unsigned int access);

#endif
