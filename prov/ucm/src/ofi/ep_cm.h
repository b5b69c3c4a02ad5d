/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_cm(3) on an active endpoint. */
#ifndef UCM_EP_CM_H
#define UCM_EP_CM_H

#include <rdma/fi_cm.h>

#include "ofi/ep.h"

extern struct fi_ops_cm ucm_ep_cm_ops;

/* Checks the private data of a connect, accept or reject. */
int ucm_cm_data_check(const void *data, size_t len);
/* Makes the request @handle the one that fi_accept() answers. Needs the endpoint's lock. */
int ucm_ep_adopt(struct ucm_ep *ep, const struct fid *handle);
/* For fi_close(): ends all connections with no event, and gives the QP back to the pool. */
void ucm_ep_disconnect(struct ucm_ep *ep);

#endif
