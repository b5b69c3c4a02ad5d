/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens a domain with the tables that lead to every type of endpoint. */
#ifndef UCM_OFI_DOMAIN_OPS_H
#define UCM_OFI_DOMAIN_OPS_H

#include <rdma/fi_domain.h>

int ucm_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
                    void *context);

#endif
