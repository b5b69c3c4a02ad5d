/* SPDX-License-Identifier: BSD-2-Clause */
/* The callbacks that an FI_EP_MSG endpoint gives its connection and its work queues. */
#ifndef UCM_OFI_MSG_EVENTS_H
#define UCM_OFI_MSG_EVENTS_H

#include "ofi/msg/ep.h"

extern const struct ucm_agent_conn_ops ucm_msg_conn_ops;
extern const struct ucm_wq_ops ucm_msg_send_wq_ops;
extern const struct ucm_wq_ops ucm_msg_recv_wq_ops;

#endif
