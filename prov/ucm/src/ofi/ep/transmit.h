/* SPDX-License-Identifier: BSD-2-Clause */
/* What a send, RMA or atomic operation goes through on its way to a QP, whatever the endpoint. */
#ifndef UCM_OFI_EP_TRANSMIT_H
#define UCM_OFI_EP_TRANSMIT_H

#include <endian.h>

#include "ofi/ep/ep.h"
#include "ofi/ep/sge.h"
#include "wq/wq.h"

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

static inline int ucm_transmit_check(const struct ucm_ep *ep, enum ucm_ep_state state,
                                     uint64_t flags)
{
	if (state < UCM_EP_READY) {
		if (state == UCM_EP_CONNECTING)
			return -FI_EAGAIN;
		if (state == UCM_EP_IDLE)
			return ucm_fail(-FI_EOPBADSTATE, "the endpoint is not enabled");
		return ucm_fail(-FI_ENOTCONN, "the endpoint is not connected");
	}
	if (!ep->tx.cq)
		return ucm_fail(-FI_ENOCQ, "the endpoint has no CQ for FI_TRANSMIT");
	if (flags & (FI_TRIGGER | FI_MULTICAST | FI_COMMIT_COMPLETE))
		return ucm_fail(-FI_EBADFLAGS, "the operation has flags that are not supported");
	return 0;
}

/*
 * Completes @wr, which has its opcode without CQ data, room for UCM_IOV_MAX entries and no flags,
 * and fills in @post. The first @prefix bytes of the buffers are not sent.
 */
static inline int ucm_transmit_build(const struct ucm_ep *ep, const struct ucm_transmit *op,
                                     size_t prefix, struct ibv_send_wr *wr, struct ucm_post *post)
{
	const bool outbound = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_RDMA_WRITE;
	struct ucm_sges sges;
	const int err = ucm_sges_fill(&op->buffers, ep->tx.iov_limit, prefix, wr->sg_list, &sges);

	if (err)
		return err;
	wr->num_sge = sges.count;
	*post = (struct ucm_post){ .context = op->context, .flags = op->kind, .len = sges.len };
	if (!(op->flags & UCM_SILENT))
		post->flags |= ucm_ep_reports(&ep->tx, op->flags);
	if ((op->flags & FI_REMOTE_CQ_DATA) && outbound) {
		wr->opcode = wr->opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_IMM
		                                       : IBV_WR_RDMA_WRITE_WITH_IMM;
		wr->imm_data = htobe32((uint32_t)op->data);
	}
	/* An inline send is copied now, before a read that it is fenced behind has filled it. */
	if (outbound && sges.len <= ep->inject_size &&
	    ((op->flags & (FI_FENCE | FI_INJECT)) != FI_FENCE || !sges.keyed)) {
		wr->send_flags |= IBV_SEND_INLINE;
		return 0;
	}
	if (outbound && (op->flags & FI_INJECT))
		return ucm_fail(-FI_EMSGSIZE, "%zu bytes to inject; the limit is %zu", sges.len,
		                ep->inject_size);
	if (sges.len > ep->max_msg_size)
		return ucm_fail(-FI_EMSGSIZE, "a message of %zu bytes; the limit is %zu", sges.len,
		                ep->max_msg_size);
	return sges.keyed ? 0 : ucm_fail(-FI_EINVAL, "a buffer has no descriptor (FI_MR_LOCAL)");
}

#endif
