/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting on the UD QP of an FI_EP_DGRAM endpoint. */
#ifndef UCM_OFI_DGRAM_TRANSFER_H
#define UCM_OFI_DGRAM_TRANSFER_H

#include "ofi/dgram/ep.h"

extern const struct ucm_wq_ops ucm_dgram_recv_wq_ops;

/* Registers the memory behind the UCM_DGRAM_EXTRA_SGES entries of each receive. */
int ucm_dgram_headers_create(struct ucm_dgram_ep *ep);

/* The send and recv functions of the endpoint. */
ssize_t ucm_dgram_send(struct ucm_ep *base, const struct ucm_transmit *op);
ssize_t ucm_dgram_recv(struct ucm_ep *base, const struct ucm_buffers *buffers, void *context,
                       uint64_t flags);

#endif
