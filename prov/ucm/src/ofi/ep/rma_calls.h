/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_rma(3), which all end in the rma function of the endpoint's type. */
#ifndef UCM_OFI_EP_RMA_CALLS_H
#define UCM_OFI_EP_RMA_CALLS_H

#include <rdma/fi_rma.h>

extern struct fi_ops_rma ucm_ep_rma_calls;

#endif
