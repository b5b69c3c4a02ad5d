/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo(): chooses the ports and addresses for what the application gave. */
#ifndef UCM_OFI_INFO_INFO_H
#define UCM_OFI_INFO_INFO_H

#include <rdma/fabric.h>

int ucm_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                const struct fi_info *hints, struct fi_info **info);

#endif
