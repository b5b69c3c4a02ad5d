/* SPDX-License-Identifier: BSD-2-Clause */
/* The nic attribute of an fi_info. */
#ifndef UCM_OFI_INFO_NIC_H
#define UCM_OFI_INFO_NIC_H

#include <rdma/fabric.h>

#include "verbs/port.h"

/* Returns NULL without memory. fi_freeinfo() closes it. */
struct fid_nic *ucm_nic_create(const struct ucm_port *port);

#endif
