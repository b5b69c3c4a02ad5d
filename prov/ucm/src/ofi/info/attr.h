/* SPDX-License-Identifier: BSD-2-Clause */
/* What a port offers, and how an application's hints narrow that. Addresses are not its concern. */
#ifndef UCM_OFI_INFO_ATTR_H
#define UCM_OFI_INFO_ATTR_H

#include <rdma/fabric.h>

#include "wq/limits.h"

#define UCM_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE)
#define UCM_RX_OP_FLAGS FI_COMPLETION
#define UCM_RDM_TX_OP_FLAGS (UCM_TX_OP_FLAGS | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define UCM_RDM_RX_OP_FLAGS (UCM_RX_OP_FLAGS | FI_MULTI_RECV)

/* What FI_EP_RDM offers. ofi/rdm/ep.c checks these against its engine. */
#define UCM_RDM_MSG_SIZE (UINT64_C(1) << 38)
#define UCM_RDM_INJECT_SIZE 32768
#define UCM_RDM_ORDER_SIZE 4096
#define UCM_RDM_QUEUE_SIZE 1024
#define UCM_RDM_QUEUE_LIMIT (1 << 20)

#define UCM_RX_UNSUPPORTED_FLAGS (FI_MULTI_RECV | FI_TRIGGER | FI_PEEK | FI_CLAIM | FI_DISCARD)

/*
 * Makes the fi_info of one kind of endpoint, without addresses. @hints may be NULL.
 * Returns -FI_ENODATA, and logs the first attribute in the way, if it cannot meet them.
 */
int ucm_attr_create(const struct ucm_port *port, enum fi_ep_type type, uint32_t version,
                    const struct fi_info *hints, struct fi_info **info);

#endif
