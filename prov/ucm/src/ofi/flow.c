/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/flow.h"

#include "util/macros.h"

/*
 * rxm posts its receives before it connects or accepts. So each side starts with a few credits,
 * which the other deducts from its first grant, and the first message waits for no round trip.
 * Both ends must agree on this number.
 */
#define ADVANCE 8

void ucm_flow_init(struct ucm_flow *flow)
{
	flow->credits = ADVANCE;
	flow->owed = -ADVANCE;
}

bool ucm_flow_take(struct ucm_ep *ep, uint64_t flags)
{
	/* Credits must get through whatever happens; the adapter retries if they come early. */
	if (atomic_fetch_sub(&ep->flow.credits, 1) > 0 || (flags & UCM_FLOW_PRIORITY) ||
	    !ep->flow.threshold || ep->state == UCM_EP_ENDED)
		return true;
	ucm_flow_refund(ep);
	/* If rxm could not send the last grant, both sides may be waiting. */
	ucm_flow_grant(ep, 0);
	return false;
}

void ucm_flow_refund(struct ucm_ep *ep)
{
	atomic_fetch_add(&ep->flow.credits, 1);
}

void ucm_flow_grant(struct ucm_ep *ep, long count)
{
	const long threshold = ep->flow.threshold;
	long owed = atomic_fetch_add(&ep->flow.owed, count) + count;

	if (!threshold || owed < threshold || ep->state != UCM_EP_READY ||
	    !atomic_compare_exchange_strong(&ep->flow.owed, &owed, 0))
		return;
	if (ep->domain->send_credits(&ep->fid, (uint64_t)owed))
		atomic_fetch_add(&ep->flow.owed, owed);
}

static bool flow_available(struct fid_ep *fid)
{
	const struct ucm_ep *ep = ucm_ep_of(fid);

	return ucm_flow_in_use(ep) && !ep->srx;
}

static int flow_enable(struct fid_ep *fid, uint64_t threshold)
{
	struct ucm_ep *ep = ucm_ep_of(fid);

	if (!flow_available(fid))
		return -FI_ENOSYS;
	/* A grant uses a receive itself, so at a threshold of 1 grants would answer each other. */
	ep->flow.threshold = (long)MAX(MIN(threshold, INT32_MAX), 2);
	ucm_flow_grant(ep, 0);
	return 0;
}

static void flow_add_credits(struct fid_ep *fid, uint64_t credits)
{
	atomic_fetch_add(&ucm_ep_of(fid)->flow.credits, (long)MIN(credits, INT32_MAX));
}

static void flow_set_send_handler(struct fid_domain *domain,
                                  ssize_t (*handler)(struct fid_ep *ep, uint64_t credits))
{
	ucm_domain_of(domain)->send_credits = handler;
}

struct ucm_flow_ops ucm_flow_ops = {
	.size = sizeof(struct ucm_flow_ops),
	.available = flow_available,
	.enable = flow_enable,
	.add_credits = flow_add_credits,
	.set_send_handler = flow_set_send_handler,
};
