/* SPDX-License-Identifier: BSD-2-Clause */
/* What a receive goes through on its way to a QP, whatever the endpoint. */
#ifndef UCM_OFI_EP_RECEIVE_H
#define UCM_OFI_EP_RECEIVE_H

#include "ofi/ep/ep.h"
#include "ofi/ep/sge.h"
#include "ofi/info/attr.h"
#include "wq/wq.h"

/*
 * Writes the entries of @buffers, less their first @prefix bytes, to @sges and fills in @post.
 * Returns the number of entries or an error.
 */
static inline int ucm_receive_build(const struct ucm_ep *ep, const struct ucm_buffers *buffers,
                                    void *context, uint64_t flags, size_t prefix,
                                    struct ibv_sge *sges, struct ucm_post *post)
{
	struct ucm_sges filled;
	int err;

	if (ep->state == UCM_EP_IDLE || !ep->rx.cq)
		return ucm_fail(-FI_EOPBADSTATE, "receives need an enabled endpoint with a CQ");
	if (flags & UCM_RX_UNSUPPORTED_FLAGS)
		return ucm_fail(-FI_EBADFLAGS, "the receive has flags that are not supported");
	err = ucm_sges_fill_keyed(buffers, ep->rx.iov_limit, prefix, sges, &filled);
	if (err)
		return err;
	*post = (struct ucm_post){
		.context = context,
		.flags = FI_MSG | FI_RECV | ucm_ep_reports(&ep->rx, flags),
		.len = filled.len,
		.buf = buffers->count ? buffers->iov[0].iov_base : NULL,
	};
	return filled.count;
}

#endif
