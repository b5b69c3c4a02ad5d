/* SPDX-License-Identifier: BSD-2-Clause */
/* What every operation goes through on its way to the engine. */
#ifndef UCM_OFI_RDM_POST_H
#define UCM_OFI_RDM_POST_H

#include "ofi/ep/transmit.h"
#include "ofi/rdm/completion.h"
#include "ofi/rdm/peer.h"
#include "ofi/rdm/progress.h"

static inline int ucm_rdm_iov_check(const struct iovec *iov, size_t count)
{
	if (count > UCM_RDM_IOV_MAX || (count && !iov))
		return ucm_fail(-FI_EINVAL, "an operation takes a list of at most %d buffers",
		                UCM_RDM_IOV_MAX);
	for (size_t i = 0; i < count; i++)
		if (!iov[i].iov_base && iov[i].iov_len)
			return ucm_fail(-FI_EINVAL, "a buffer is NULL");
	return 0;
}

static inline uint64_t ucm_rdm_transmit_cookie(const struct ucm_rdm_ep *ep, uint64_t kind,
                                               uint64_t flags, fi_addr_t dest)
{
	return ucm_rdm_cookie(
	        flags & UCM_SILENT ? kind : kind | ucm_ep_reports(&ep->base.tx, flags), dest);
}

/* On success it holds the lock and a reserved entry, and ucm_rdm_transmit_end() must follow. */
static inline int ucm_rdm_transmit_begin(struct ucm_rdm_ep *ep, fi_addr_t dest, uint64_t flags,
                                         struct ucm_rdm_peer **peer)
{
	int err = ucm_transmit_check(&ep->base, ep->base.state, flags);

	if (err)
		return err;
	ucm_rdm_lock(ep);
	err = ucm_rdm_peer_for(ep, dest, true, peer);
	if (!err && !ucm_cq_reserve(&ep->tx))
		err = -FI_ENOMEM;
	if (err)
		ucm_rdm_unlock(ep);
	return err;
}

/* Takes and returns the engine's verdict on the operation. */
static inline ssize_t ucm_rdm_transmit_end(struct ucm_rdm_ep *ep, int err)
{
	if (err) {
		ucm_cq_unreserve(&ep->tx);
		if (err == -FI_EAGAIN)
			ucm_rdm_progress(ep);
		else if (err == -FI_EMSGSIZE)
			ucm_warn("the operation is longer than inject_size, max_msg_size or the "
			         "limit of an atomic");
	}
	ucm_rdm_unlock(ep);
	return err;
}

#endif
