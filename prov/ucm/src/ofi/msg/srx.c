/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/srx.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"
#include "ofi/core/nosys.h"
#include "ofi/ep/sge.h"
#include "ofi/info/attr.h"
#include "util/errors.h"
#include "util/log.h"

/* A slot stays taken until its completion is polled, which bounds what a CQ can be sent. */
static void slot_claim(struct ucm_srq_owner *owner, uint64_t wr_id, struct ucm_wr *wr)
{
	struct ucm_srx *srx = ucm_container_of(owner, struct ucm_srx, owner);
	struct ucm_srx_slot *slot = &srx->slots[wr_id];

	ucm_lock(&srx->lock);
	wr->context = slot->context;
	wr->buf = slot->buf;
	wr->flags = slot->flags;
	slot->next_free = srx->first_free;
	srx->first_free = (uint32_t)wr_id;
	ucm_unlock(&srx->lock);
}

static ssize_t srx_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct ucm_srx *srx = ucm_container_of(fid, struct ucm_srx, fid);
	struct ibv_sge entries[UCM_IOV_MAX];
	struct ibv_recv_wr wr = { .sg_list = entries }, *bad;
	struct ucm_sges sges;
	int err;

	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	if (flags & UCM_RX_UNSUPPORTED_FLAGS)
		return ucm_fail(-FI_EBADFLAGS, "the receive has flags that are not supported");
	err = ucm_sges_fill_keyed(&(struct ucm_buffers){ msg->msg_iov, msg->desc, msg->iov_count },
	                          srx->iov_limit, 0, entries, &sges);
	if (err)
		return err;
	wr.num_sge = sges.count;

	ucm_lock(&srx->lock);
	wr.wr_id = srx->first_free;
	if (wr.wr_id == srx->size) {
		err = -FI_EAGAIN;
	} else if ((err = ibv_post_srq_recv(srx->srq, &wr, &bad))) {
		err = ucm_verbs_error("ibv_post_srq_recv", err);
	} else {
		struct ucm_srx_slot *slot = &srx->slots[wr.wr_id];

		srx->first_free = slot->next_free;
		slot->context = msg->context;
		slot->buf = msg->iov_count ? msg->msg_iov[0].iov_base : NULL;
		slot->flags = FI_MSG | FI_RECV | (flags & FI_COMPLETION);
	}
	ucm_unlock(&srx->lock);
	return err;
}

static ssize_t srx_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t source, void *context)
{
	return srx_recvmsg(fid, &(struct fi_msg){ iov, desc, count, source, context, 0 },
	                   ucm_container_of(fid, struct ucm_srx, fid)->op_flags);
}

static ssize_t srx_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t source,
                        void *context)
{
	return srx_recvv(fid, &(struct iovec){ buf, len }, &desc, 1, source, context);
}

static int srx_close(struct fid *fid)
{
	struct ucm_srx *srx = ucm_container_of(fid, struct ucm_srx, fid.fid);
	UCM_DEFER_CANCEL;

	if (srx->refs)
		return ucm_fail(-FI_EBUSY, "endpoints still use the shared receive context");
	ucm_pool_evict(ucm_agent_pool(srx->domain->agent), srx->srq);
	ucm_assert_may_block();
	ibv_destroy_srq(srx->srq);
	ucm_lock_destroy(&srx->lock);
	srx->domain->refs--;
	free(srx);
	return 0;
}

/* The context takes receives from the start, so FI_ENABLE has nothing to do. */
static int srx_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops srx_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = srx_close,
	.bind = ucm_no_bind,
	.control = srx_control,
	.ops_open = ucm_no_ops_open,
};

static struct fi_ops_ep srx_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ucm_no_cancel,
	.getopt = ucm_no_getopt,
	.setopt = ucm_no_setopt,
	.tx_ctx = ucm_no_tx_ctx,
	.rx_ctx = ucm_no_rx_ctx,
	.rx_size_left = ucm_no_size_left,
	.tx_size_left = ucm_no_size_left,
};

static struct fi_ops_msg srx_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = srx_recv,
	.recvv = srx_recvv,
	.recvmsg = srx_recvmsg,
	.send = ucm_no_msg_send,
	.sendv = ucm_no_msg_vector,
	.sendmsg = ucm_no_msg_message,
	.inject = ucm_no_msg_inject,
	.senddata = ucm_no_msg_senddata,
	.injectdata = ucm_no_msg_injectdata,
};

static int srx_init(struct ucm_srx *srx, void *context)
{
	struct ibv_srq_init_attr attr = {
		.srq_context = &srx->owner,
		.attr = { .max_wr = srx->size, .max_sge = (uint32_t)srx->iov_limit },
	};

	ucm_assert_may_block();
	srx->srq = ibv_create_srq(srx->domain->pd, &attr);
	if (!srx->srq)
		return ucm_verbs_error("ibv_create_srq", errno);
	srx->fid = (struct fid_ep){
		.fid = { FI_CLASS_SRX_CTX, context, &srx_fid_ops },
		.ops = &srx_ops,
		.cm = &ucm_no_cm_ops,
		.msg = &srx_msg_ops,
		.rma = &ucm_no_rma_ops,
		.tagged = &ucm_no_tagged_ops,
		.atomic = &ucm_no_atomic_ops,
		.collective = &ucm_no_collective_ops,
	};
	srx->owner.claim = slot_claim;
	ucm_lock_init(&srx->lock, UCM_RANK_LEAF);
	for (uint32_t i = 0; i < srx->size; i++)
		srx->slots[i].next_free = i + 1;
	srx->domain->refs++;
	return 0;
}

int ucm_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
                 void *context)
{
	const struct ucm_port *port = &ucm_domain_of(domain)->dev->port;
	const size_t limit = MIN(ucm_wq_limit(port), (size_t)port->attr.max_srq_wr);
	const size_t size = attr && attr->size ? attr->size : UCM_QUEUE_DEFAULT;
	struct ucm_srx *srx;
	int err;

	if (!attr || !fid || size > limit || attr->iov_limit > UCM_IOV_MAX)
		return ucm_fail(-FI_EINVAL,
		                "a shared receive context has at most %zu entries of %d buffers",
		                limit, UCM_IOV_MAX);
	srx = calloc(1, sizeof(*srx) + size * sizeof(srx->slots[0]));
	if (!srx)
		return -FI_ENOMEM;
	srx->domain = ucm_domain_of(domain);
	srx->size = (uint32_t)size;
	srx->iov_limit = MAX(attr->iov_limit, 1);
	srx->op_flags = attr->op_flags;
	err = srx_init(srx, context);
	if (err)
		free(srx);
	else
		*fid = &srx->fid;
	return err;
}

int ucm_srx_hold(struct fid *fid, const struct ucm_domain *domain, struct ucm_srx **srx)
{
	struct ucm_srx *found = ucm_container_of(fid, struct ucm_srx, fid.fid);

	if (*srx || fid->ops != &srx_fid_ops || found->domain != domain)
		return ucm_fail(-FI_EINVAL,
		                "an endpoint takes one shared receive context, of its own domain");
	found->refs++;
	*srx = found;
	return 0;
}
