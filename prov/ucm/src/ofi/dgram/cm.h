/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_cm(3) on an FI_EP_DGRAM endpoint: its name, and uDAPL's UD handshake. */
#ifndef UCM_OFI_DGRAM_CM_H
#define UCM_OFI_DGRAM_CM_H

#include <rdma/fi_cm.h>

#include "ofi/dgram/ep.h"

extern struct fi_ops_cm ucm_dgram_cm_ops;

/* Makes the request @handle the one that fi_accept() answers, refusing any earlier one. */
int ucm_dgram_adopt(struct ucm_dgram_ep *ep, const struct fid *handle);
/* For fi_close(): ends every handshake with no event. */
void ucm_dgram_discard_handshakes(struct ucm_dgram_ep *ep);

#endif
