/* SPDX-License-Identifier: BSD-2-Clause */
/* Packets and RDMA transfers on the RC connections. */
#ifndef UCM_OFI_RDM_CONN_DATA_H
#define UCM_OFI_RDM_CONN_DATA_H

#include "ofi/rdm/conn.h"

/* A completion names its connection by an id, so that one which comes late finds no successor. */
static inline uint32_t ucm_rdm_conn_id(uint32_t slot, uint32_t serial)
{
	return (serial % 0x7fff + 1) << 16 | slot;
}

static inline uint32_t ucm_rdm_conn_slot(uint32_t id)
{
	return id & 0xffff;
}

/* Its QP has reached RTS. */
void ucm_rdm_conn_start(struct ucm_rdm_conn *conn);
/* Moves that QP to the error state, and takes back what its work requests hold. */
void ucm_rdm_conn_stop(struct ucm_rdm_conn *conn);

/* Passes a batch of completions to the engine, and returns their number. Needs ep->conns.cq. */
int ucm_rdm_conns_poll(struct ucm_rdm_ep *ep);
/* Passes on at least those that the CQ held at the call. */
void ucm_rdm_conns_drain(struct ucm_rdm_ep *ep);
/* Ends the connections that have a transfer under way in the region with @key. */
void ucm_rdm_conns_leave_region(struct ucm_rdm_ep *ep, uint64_t key);

/* Actions of the engine. */
void *ucm_rdm_on_conn_buffer(void *host, void *handle, size_t len);
void ucm_rdm_on_conn_transmit(void *host, void *handle, void *buffer, size_t len);
void ucm_rdm_on_conn_transmit_signaled(void *host, void *handle, void *buffer, size_t len);
int ucm_rdm_on_reg(void *host, void *buf, size_t len, unsigned int access,
                   struct ucm_rdm_region *region);
void ucm_rdm_on_dereg(void *host, void *handle);
int ucm_rdm_on_transfer(void *host, void *handle, const struct ucm_rdm_transfer *transfer);

#endif
