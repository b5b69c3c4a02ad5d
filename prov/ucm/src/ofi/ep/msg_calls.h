/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_msg(3). Each comes down to the send or recv function of the endpoint's type. */
#ifndef UCM_OFI_EP_MSG_CALLS_H
#define UCM_OFI_EP_MSG_CALLS_H

#include <rdma/fi_endpoint.h>

extern struct fi_ops_msg ucm_ep_msg_calls;

#endif
