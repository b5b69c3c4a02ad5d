/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/domain_ops.h"

#include "ofi/core/cntr.h"
#include "ofi/core/mr.h"
#include "ofi/core/nosys.h"
#include "ofi/dgram/ep.h"
#include "ofi/msg/atomic.h"
#include "ofi/msg/rxm.h"
#include "ofi/rdm/atomic_op.h"
#include "ofi/rdm/ep.h"
#include "util/log.h"

static int ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **ep, void *context)
{
	struct ucm_domain *domain = ucm_domain_of(fid);
	UCM_DEFER_CANCEL;

	if (!info || !info->ep_attr || !info->tx_attr || !info->rx_attr)
		return ucm_fail(-FI_EINVAL, "the fi_info lacks attributes");
	if (!ep)
		return ucm_fail(-FI_EINVAL, "no place for the endpoint's fid");
	/* Their regions have different keys. */
	if ((info->ep_attr->type == FI_EP_RDM) != (domain->ep_type == FI_EP_RDM))
		return ucm_fail(
		        -FI_EINVAL,
		        "FI_EP_RDM needs a domain of its own, opened from an fi_info of that type");
	switch (info->ep_attr->type) {
	case FI_EP_RDM:
		return ucm_rdm_ep_open(domain, info, ep, context);
	case FI_EP_MSG:
		return ucm_msg_ep_open(domain, info, ep, context);
	case FI_EP_DGRAM:
		return ucm_dgram_ep_open(domain, info, ep, context);
	default:
		return ucm_fail(-FI_EINVAL,
		                "the endpoint type must be FI_EP_MSG, FI_EP_DGRAM or FI_EP_RDM");
	}
}

static int query_atomic(struct fid_domain *fid, enum fi_datatype datatype, enum fi_op op,
                        struct fi_atomic_attr *attr, uint64_t flags)
{
	const struct ucm_domain *domain = ucm_domain_of(fid);
	struct fi_atomic_attr unwanted;

	if (flags != UCM_PLAIN_ATOMIC && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return flags & FI_TAGGED ? -FI_ENOSYS : -FI_EBADFLAGS;
	if (!attr)
		attr = &unwanted;
	return domain->ep_type == FI_EP_RDM
	               ? ucm_rdm_atomic_query(flags, datatype, op, attr)
	               : ucm_msg_atomic_query(domain, flags, datatype, op, attr);
}

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = ucm_av_open,
	.cq_open = ucm_cq_open,
	.endpoint = ep_open,
	.scalable_ep = ucm_no_scalable_ep,
	.cntr_open = ucm_cntr_open,
	.poll_open = ucm_no_poll_open,
	.stx_ctx = ucm_no_stx_ctx,
	.srx_ctx = ucm_srx_open,
	.query_atomic = query_atomic,
	.query_collective = ucm_no_query_collective,
};

int ucm_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
                    void *context)
{
	static const struct ucm_domain_tables tables = { &domain_ops, &ucm_mr_ops, ucm_rxm_ops };

	return ucm_domain_create(fabric, info, &tables, fid, context);
}
