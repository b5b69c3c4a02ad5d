/* SPDX-License-Identifier: BSD-2-Clause */
/* The sizes of work queues. */
#ifndef UCM_WQ_LIMITS_H
#define UCM_WQ_LIMITS_H

#include "base/macros.h"
#include "verbs/port.h"

#define UCM_QUEUE_DEFAULT 384
/* Send queue entries that the provider keeps for its own zero-length writes. */
#define UCM_ZERO_WRITES_MAX 2
/*
 * A datagram receive has one scatter entry before the application's for the GRH, and one after
 * them, since a datagram that overflowed its receive would put the QP in error.
 */
#define UCM_DGRAM_EXTRA_SGES 2

/* The most entries of a send or receive queue. */
static inline size_t ucm_wq_limit(const struct ucm_port *port)
{
	return (size_t)MIN(port->attr.max_qp_wr, port->attr.max_cqe) - UCM_ZERO_WRITES_MAX;
}

#endif
