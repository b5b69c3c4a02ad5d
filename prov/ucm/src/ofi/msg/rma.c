/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/rma.h"

#include "ofi/msg/transfer.h"

ssize_t ucm_msg_rma(struct ucm_ep *base, const struct ucm_transmit *op, uint64_t addr, uint64_t key)
{
	struct ibv_send_wr wr = {
		.opcode = op->kind & FI_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		.wr.rdma = { addr, (uint32_t)key },
	};

	return ucm_msg_transmit(ucm_msg_ep_of(&base->fid.fid), &wr, op);
}
