/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The flow-control extension of ofi_rxm: a sender stays within the receives that its peer has
 * posted, and so never waits for the adapter's receiver-not-ready timer.
 */
#ifndef UCM_FLOW_H
#define UCM_FLOW_H

#include "ofi/ep.h"

#define UCM_FLOW_OPS "ofix_flow_ctrl_v1"
/* rxm's mark on a message that carries credits: bit 22 in libfabric 1, bit 62 in 2. */
#define UCM_FLOW_PRIORITY (UINT64_C(1) << 22 | UINT64_C(1) << 62)

/* libfabric keeps this table in a private header; the name above versions it. */
struct ucm_flow_ops {
	size_t size;
	bool (*available)(struct fid_ep *ep);
	int (*enable)(struct fid_ep *ep, uint64_t threshold);
	void (*add_credits)(struct fid_ep *ep, uint64_t credits);
	void (*set_send_handler)(struct fid_domain *domain,
	                         ssize_t (*handler)(struct fid_ep *ep, uint64_t credits));
};

extern struct ucm_flow_ops ucm_flow_ops;

void ucm_flow_init(struct ucm_flow *flow);

static inline bool ucm_flow_in_use(const struct ucm_ep *ep)
{
	return ep->domain->send_credits && !ep->datagram;
}

/* Takes a credit for a message with @flags. False if it has to wait for one. */
bool ucm_flow_take(struct ucm_ep *ep, uint64_t flags);
/* Gives back the credit of a message that was not sent after all. */
void ucm_flow_refund(struct ucm_ep *ep);
/* Counts @count new receives, and may send them as credits through rxm. Hold no lock. */
void ucm_flow_grant(struct ucm_ep *ep, long count);

#endif
