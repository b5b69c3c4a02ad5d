/* SPDX-License-Identifier: BSD-2-Clause */
/* The path that every send, RMA and atomic operation takes to the send queue. */
#ifndef UCM_TRANSMIT_H
#define UCM_TRANSMIT_H

#include "ofi/ep.h"
#include "ofi/sge.h"

/* Marks an operation of the fi_inject() family, which is reported only if it fails. */
#define UCM_SILENT (UINT64_C(1) << 63)
#define UCM_INJECT (FI_INJECT | UCM_SILENT)

struct ucm_transmit {
	struct ucm_buffers buffers;
	uint64_t kind;  /* the flags of its completion */
	uint64_t flags; /* of the call */
	uint64_t data;
	fi_addr_t dest;
	void *context;
};

/* @wr has the opcode, without CQ data, and the remote address; the rest of it is zero. */
ssize_t ucm_transmit(struct ucm_ep *ep, struct ibv_send_wr *wr, const struct ucm_transmit *op);

#endif
