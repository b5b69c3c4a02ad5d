/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/rxm.h"

#include <stdlib.h>
#include <string.h>

/* libfabric keeps this table in a private header, and its name versions it. */
#define FLOW_OPS_NAME "ofix_flow_ctrl_v1"
struct flow_ops {
	size_t size;
	bool (*available)(struct fid_ep *ep);
	int (*enable)(struct fid_ep *ep, uint64_t threshold);
	void (*add_credits)(struct fid_ep *ep, uint64_t credits);
	void (*set_send_handler)(struct fid_domain *domain,
	                         ssize_t (*handler)(struct fid_ep *ep, uint64_t credits));
};

/* rxm's private flag on a message that carries credits: bit 22 in libfabric 1, bit 62 in 2. */
#define FLAG_PRIORITY (UINT64_C(1) << 22 | UINT64_C(1) << 62)

/*
 * rxm posts its receives before it connects or accepts. So each side starts with a few credits,
 * which the other deducts from its first grant, and the first message waits for no round trip.
 * Both ends must agree on this number.
 */
#define ADVANCE 8

void ucm_rxm_credits_init(struct ucm_rxm_credits *credits)
{
	credits->available = ADVANCE;
	credits->owed = -ADVANCE;
}

bool ucm_rxm_take_credit(struct ucm_msg_ep *ep, uint64_t flags)
{
	/* Credits must get through whatever happens; the adapter retries if they come early. */
	if (atomic_fetch_sub(&ep->credits.available, 1) > 0 || (flags & FLAG_PRIORITY) ||
	    !ep->credits.threshold || ep->base.state == UCM_EP_ENDED)
		return true;
	ucm_rxm_refund_credit(ep);
	/* If rxm could not send the last grant, both sides may be waiting. */
	ucm_rxm_grant_credits(ep, 0);
	return false;
}

void ucm_rxm_refund_credit(struct ucm_msg_ep *ep)
{
	atomic_fetch_add(&ep->credits.available, 1);
}

void ucm_rxm_grant_credits(struct ucm_msg_ep *ep, long count)
{
	const long threshold = ep->credits.threshold;
	long owed = atomic_fetch_add(&ep->credits.owed, count) + count;

	if (!threshold || owed < threshold || ep->base.state != UCM_EP_READY ||
	    !atomic_compare_exchange_strong(&ep->credits.owed, &owed, 0))
		return;
	if (ep->base.domain->send_credits(&ep->base.fid, (uint64_t)owed))
		atomic_fetch_add(&ep->credits.owed, owed);
}

/*
 * rxm closes an endpoint, then drains the CQ, and for each message that it finds there posts on
 * that endpoint again. So the endpoint stays allocated until the CQ is empty, and posts on it
 * complete with FI_ECANCELED.
 */
void ucm_rxm_free_ep(struct ucm_msg_ep *ep)
{
	struct ucm_cq *cq = ep->base.rx.cq;

	if (ep->qp.phase == UCM_QP_STOPPED && cq == ep->base.tx.cq) {
		ep->qp.send.swcq = ep->qp.recv.swcq = &cq->swcq;
		ucm_cq_free_later(cq, &ep->deferred, ep);
	} else {
		free(ep);
	}
}

static bool flow_available(struct fid_ep *fid)
{
	const struct ucm_msg_ep *ep = ucm_msg_ep_of(&fid->fid);

	return ep->base.domain->under_rxm && !ep->srx;
}

static int flow_enable(struct fid_ep *fid, uint64_t threshold)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(&fid->fid);

	if (!flow_available(fid))
		return -FI_ENOSYS;
	/* A grant uses a receive itself, so at a threshold of 1 grants would answer each other. */
	ep->credits.threshold = (long)MAX(MIN(threshold, INT32_MAX), 2);
	ucm_rxm_grant_credits(ep, 0);
	return 0;
}

static void flow_add_credits(struct fid_ep *fid, uint64_t credits)
{
	atomic_fetch_add(&ucm_msg_ep_of(&fid->fid)->credits.available,
	                 (long)MIN(credits, INT32_MAX));
}

/* rxm calls this as it opens the domain, and nothing else does. */
static void flow_set_send_handler(struct fid_domain *fid,
                                  ssize_t (*handler)(struct fid_ep *ep, uint64_t credits))
{
	struct ucm_domain *domain = ucm_domain_of(fid);

	domain->send_credits = handler;
	domain->under_rxm = handler;
}

void *ucm_rxm_ops(const char *name)
{
	static struct flow_ops ops = {
		.size = sizeof(ops),
		.available = flow_available,
		.enable = flow_enable,
		.add_credits = flow_add_credits,
		.set_send_handler = flow_set_send_handler,
	};

	return strcmp(name, FLOW_OPS_NAME) ? NULL : &ops;
}
