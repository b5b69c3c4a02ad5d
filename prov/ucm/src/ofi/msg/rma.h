/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_rma(3). */
#ifndef UCM_OFI_MSG_RMA_H
#define UCM_OFI_MSG_RMA_H

#include <rdma/fi_rma.h>

extern struct fi_ops_rma ucm_rma_ops;

#endif
