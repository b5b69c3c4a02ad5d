/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getopt() and fi_setopt() of an active endpoint. */
#ifndef UCM_EP_OPT_H
#define UCM_EP_OPT_H

#include <rdma/fi_endpoint.h>

extern struct fi_ops_ep ucm_ep_ops;

#endif
