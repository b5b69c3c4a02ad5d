/* SPDX-License-Identifier: BSD-2-Clause */
/* The fid of an active endpoint: puts its parts together, and takes them apart. */
#ifndef UCM_EP_OPEN_H
#define UCM_EP_OPEN_H

#include <rdma/fi_endpoint.h>

int ucm_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
                void *context);

#endif
