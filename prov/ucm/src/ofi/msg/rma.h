/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA on the RC QP of an FI_EP_MSG endpoint. */
#ifndef UCM_OFI_MSG_RMA_H
#define UCM_OFI_MSG_RMA_H

#include "ofi/ep/transmit.h"

ssize_t ucm_msg_rma(struct ucm_ep *base, const struct ucm_transmit *op, uint64_t addr,
                    uint64_t key);

#endif
