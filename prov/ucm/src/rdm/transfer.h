/* SPDX-License-Identifier: BSD-2-Clause */
/* RDMA on a peer's connection. Transfers start and end in the order in which they were added. */
#ifndef UCM_RDM_TRANSFER_H
#define UCM_RDM_TRANSFER_H

#include "rdm/engine.h"

/* Has the next flush start it, or returns false if the peer cannot be served by RDMA now. */
bool ucm_rdm_transfer_add(struct ucm_rdm *rdm, struct rdm_channel *channel,
                          struct rdm_transfer *transfer);
void ucm_rdm_transfers_start(struct ucm_rdm *rdm, struct rdm_channel *channel);
/* The connection has gone, so their bytes go in packets. */
void ucm_rdm_transfers_fail(struct ucm_rdm *rdm, struct rdm_channel *channel);

static inline bool ucm_rdm_has_transfers(const struct rdm_channel *channel)
{
	return !STAILQ_EMPTY(&channel->to_transfer) || !STAILQ_EMPTY(&channel->transferring);
}

#endif
