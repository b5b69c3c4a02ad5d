/* SPDX-License-Identifier: BSD-2-Clause */
/* The native FI_EP_RDM endpoint: opening, binding, enabling and closing it. */
#ifndef UCM_OFI_RDM_EP_H
#define UCM_OFI_RDM_EP_H

#include "ofi/core/domain.h"

int ucm_rdm_ep_open(struct ucm_domain *domain, const struct fi_info *info, struct fid_ep **fid,
                    void *context);

#endif
