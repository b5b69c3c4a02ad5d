/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_msg(3), for both kinds of endpoint. */
#ifndef UCM_MSG_H
#define UCM_MSG_H

#include "ofi/ep.h"

extern struct fi_ops_msg ucm_msg_ops;

/* The received function of a datagram endpoint's queue. */
void ucm_dgram_received(struct ucm_queue *queue, struct ucm_op *op, const struct ibv_wc *wc);

#endif
