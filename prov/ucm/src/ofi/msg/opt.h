/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getopt() and fi_setopt() of an FI_EP_MSG endpoint. */
#ifndef UCM_OFI_MSG_OPT_H
#define UCM_OFI_MSG_OPT_H

#include <rdma/fi_endpoint.h>

extern struct fi_ops_ep ucm_msg_opt_ops;

#endif
