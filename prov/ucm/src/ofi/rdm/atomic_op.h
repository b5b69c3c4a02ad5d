/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The arithmetic of fi_atomic(3), done by the target's processor. An adapter lacks most operands,
 * and its atomics need not be atomic against those that serve the peers on UD.
 */
#ifndef UCM_OFI_RDM_ATOMIC_OP_H
#define UCM_OFI_RDM_ATOMIC_OP_H

#include <rdma/fi_atomic.h>

#include "rdm/rdm.h"

/* Returns 0 or -FI_EOPNOTSUPP. @family is as in atomic_calls.h. */
int ucm_rdm_atomic_query(uint64_t family, enum fi_datatype datatype, enum fi_op op,
                         struct fi_atomic_attr *attr);

/* An action of the engine. It is atomic against every other RDM endpoint of the process. */
bool ucm_rdm_on_atomic(void *host, const struct ucm_rdm_operands *operands);

#endif
