/* SPDX-License-Identifier: BSD-2-Clause */
/* Passive endpoints. */
#ifndef UCM_OFI_EP_PEP_H
#define UCM_OFI_EP_PEP_H

#include <rdma/fi_endpoint.h>

int ucm_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
                 void *context);

#endif
