/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting on the RC QP of an FI_EP_MSG endpoint. */
#ifndef UCM_OFI_MSG_TRANSFER_H
#define UCM_OFI_MSG_TRANSFER_H

#include "ofi/ep/transmit.h"
#include "ofi/msg/ep.h"

/* The send and recv functions of the endpoint. */
ssize_t ucm_msg_send(struct ucm_ep *base, const struct ucm_transmit *op);
ssize_t ucm_msg_recv(struct ucm_ep *base, const struct ucm_buffers *buffers, void *context,
                     uint64_t flags);

/* Replaces the commonest of @calls with versions that are compiled for one buffer. */
void ucm_msg_calls_specialise(struct fi_ops_msg *calls);

/* Posts RMA or an atomic. @wr has the opcode, without CQ data, and the remote address. */
ssize_t ucm_msg_transmit(struct ucm_msg_ep *ep, struct ibv_send_wr *wr,
                         const struct ucm_transmit *op);

#endif
