/* SPDX-License-Identifier: BSD-2-Clause */
/* What an FI_EP_MSG endpoint does when its link or its work queues have something to report. */
#ifndef UCM_OFI_MSG_EVENTS_H
#define UCM_OFI_MSG_EVENTS_H

#include "ofi/msg/ep.h"

extern const struct ucm_link_ops ucm_msg_link_ops;
extern const struct ucm_queue_ops ucm_msg_send_queue_ops;
extern const struct ucm_queue_ops ucm_msg_recv_queue_ops;

#endif
