/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_cm(3) on an FI_EP_MSG endpoint. */
#ifndef UCM_OFI_MSG_CM_H
#define UCM_OFI_MSG_CM_H

#include <rdma/fi_cm.h>

#include "ofi/msg/ep.h"

extern struct fi_ops_cm ucm_msg_cm_ops;

/*
 * Lets accepted sends finish, ends the connection and stops the QP. Returns whether the
 * connection's final event has yet to be posted.
 */
bool ucm_msg_disconnect(struct ucm_msg_ep *ep);

#endif
