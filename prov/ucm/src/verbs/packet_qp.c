/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/packet_qp.h"

#include <errno.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/log.h"
#include "util/os.h"
#include "verbs/buffer.h"
#include "verbs/qp.h"

#define SIGNAL_EVERY 16U

static void fail(struct ucm_packet_qp *qp, const char *why)
{
	if (!qp->broken) {
		ucm_count(&qp->dev->counters->rdm_qp_errors);
		ucm_warn("%s: the RDM endpoint's QP failed: %s", qp->dev->port.name, why);
	}
	qp->broken = true;
}

/*
 * A datagram that overflows its receive can put the QP in error. So below the largest MTU, every
 * receive ends in one shared area that takes the rest.
 */
static void recv_wr_fill(const struct ucm_packet_qp *qp, uint64_t slot, struct ibv_sge sges[2],
                         struct ibv_recv_wr *wr)
{
	const struct ibv_mr *buffer = qp->buffer;

	sges[0] = (struct ibv_sge){ slot, UCM_GRH_SIZE + qp->attr.mtu, buffer->lkey };
	*wr = (struct ibv_recv_wr){ .wr_id = slot, .next = wr + 1, .sg_list = sges, .num_sge = 1 };
	if (qp->attr.mtu < UCM_MTU_MAX)
		sges[wr->num_sge++] =
		        ucm_buffer_sge(buffer, buffer->length - UCM_MTU_MAX, UCM_MTU_MAX);
}

void ucm_packet_qp_post_idle(struct ucm_packet_qp *qp)
{
	struct ibv_recv_wr wrs[UCM_PACKET_BATCH], *bad;
	struct ibv_sge sges[UCM_PACKET_BATCH][2];

	for (uint32_t i = 0; i < qp->idle_count; i++)
		recv_wr_fill(qp, qp->idle[i], sges[i], &wrs[i]);
	wrs[qp->idle_count - 1].next = NULL;
	qp->idle_count = 0;
	if (ibv_post_recv(qp->qp, wrs, &bad))
		fail(qp, "ibv_post_recv");
}

/* Takes the QP from INIT into service. */
static int start(struct ucm_packet_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .qkey = qp->attr.qkey };
	const int err = ibv_modify_qp(qp->qp, &attr, IBV_QP_STATE | IBV_QP_QKEY);

	if (err)
		return ucm_verbs_error("ibv_modify_qp with a Q_Key", err);
	qp->pkey_index = ucm_dev_pkey_index(qp->dev);
	qp->broken = false;
	qp->idle_count = 0;
	for (uint32_t i = 0; i < qp->attr.recv_depth; i++)
		ucm_packet_qp_repost(
		        qp, (uintptr_t)ucm_buffer_at(qp->buffer,
		                                     qp->recv_offset + i * qp->recv_stride));
	return qp->broken ? -EIO : ucm_qp_start_ud(qp->qp);
}

static int queues_create(struct ucm_packet_qp *qp)
{
	struct ibv_context *context = qp->dev->context;
	struct ibv_qp_init_attr attr = {
		.cap = { qp->attr.send_depth, qp->attr.recv_depth, 1, 2, qp->max_inline },
		.qp_type = IBV_QPT_UD,
	};

	ucm_assert_may_block();
	qp->channel = ibv_create_comp_channel(context);
	if (!qp->channel)
		return ucm_verbs_error("ibv_create_comp_channel", errno);
	qp->recv_cq = ibv_create_cq(context, (int)qp->attr.recv_depth, NULL, qp->channel,
	                            ucm_dev_comp_vector(qp->dev));
	if (qp->recv_cq)
		qp->send_cq = ibv_create_cq(context, (int)qp->attr.send_depth, NULL, NULL, 0);
	if (!qp->send_cq)
		return ucm_verbs_error("ibv_create_cq", errno);
	attr.send_cq = qp->send_cq;
	attr.recv_cq = qp->recv_cq;
	qp->qp = ibv_create_qp(qp->attr.pd, &attr);
	if (!qp->qp)
		return ucm_verbs_error("ibv_create_qp", errno);
	return ucm_set_nonblocking(qp->channel->fd);
}

int ucm_packet_qp_open(struct ucm_dev *dev, const struct ucm_packet_qp_attr *attr,
                       struct ucm_packet_qp *qp)
{
	int err;

	*qp = (struct ucm_packet_qp){
		.dev = dev,
		.attr = *attr,
		.recv_offset = (size_t)attr->send_depth * attr->mtu,
		.recv_stride = roundup(UCM_GRH_SIZE + attr->mtu, UCM_CACHE_LINE),
		.max_inline = MIN(dev->port.max_inline, UCM_PACKET_INLINE_MAX),
		.wr = { .sg_list = &qp->sge,
		        .num_sge = 1,
		        .opcode = IBV_WR_SEND,
		        .wr.ud.remote_qkey = attr->qkey },
	};
	err = queues_create(qp);
	if (!err)
		err = ucm_buffer_create(attr->pd,
		                        qp->recv_offset + attr->recv_depth * qp->recv_stride +
		                                UCM_MTU_MAX,
		                        &qp->buffer);
	if (!err)
		err = ucm_qp_init(dev, qp->qp);
	if (err)
		return err;
	qp->sge.lkey = qp->buffer->lkey;
	return start(qp);
}

void ucm_packet_qp_close(struct ucm_packet_qp *qp)
{
	ucm_assert_may_block();
	if (qp->qp)
		ibv_destroy_qp(qp->qp);
	if (qp->send_cq)
		ibv_destroy_cq(qp->send_cq);
	if (qp->recv_cq)
		ibv_destroy_cq(qp->recv_cq);
	if (qp->channel)
		ibv_destroy_comp_channel(qp->channel);
	ucm_buffer_destroy(qp->buffer);
	ucm_ah_list_destroy(&qp->retired);
	*qp = (struct ucm_packet_qp){ 0 };
}

static void cq_discard(struct ibv_cq *cq)
{
	struct ibv_wc wcs[UCM_PACKET_BATCH];

	while (ibv_poll_cq(cq, UCM_PACKET_BATCH, wcs) > 0)
		continue;
}

int ucm_packet_qp_recover(struct ucm_packet_qp *qp)
{
	int err = ucm_qp_recover(qp->dev, qp->qp);

	if (!err) {
		cq_discard(qp->send_cq);
		cq_discard(qp->recv_cq);
		qp->sent = qp->completed = qp->slots_used = 0;
		ucm_ah_list_destroy(&qp->retired);
		err = start(qp);
	}
	qp->broken = err;
	return err;
}

void ucm_packet_qp_reclaim(struct ucm_packet_qp *qp)
{
	struct ibv_wc wcs[UCM_PACKET_BATCH];
	const int count = qp->broken ? 0 : ibv_poll_cq(qp->send_cq, UCM_PACKET_BATCH, wcs);

	if (count < 0)
		fail(qp, "ibv_poll_cq");
	for (int i = 0; i < count; i++) {
		if (wcs[i].status == IBV_WC_SUCCESS)
			qp->completed = (uint32_t)wcs[i].wr_id;
		else
			fail(qp, ibv_wc_status_str(wcs[i].status));
	}
	if (!SLIST_EMPTY(&qp->retired) && (int32_t)(qp->completed - qp->retired_at) >= 0)
		ucm_ah_list_destroy(&qp->retired);
}

void ucm_packet_qp_retire(struct ucm_packet_qp *qp, struct ucm_ah *ah)
{
	ucm_ah_put_later(ah, &qp->retired);
	qp->retired_at = qp->sent;
}

void ucm_packet_qp_send(struct ucm_packet_qp *qp, struct ibv_ah *ah, uint32_t qpn, void *slot,
                        size_t len)
{
	const bool inline_data = len <= qp->max_inline;
	struct ibv_send_wr *bad;

	if (qp->broken)
		return;
	qp->slots_used += !inline_data;
	qp->sge.addr = (uintptr_t)slot;
	qp->sge.length = (uint32_t)len;
	qp->wr.wr_id = ++qp->sent;
	qp->wr.send_flags = (inline_data ? IBV_SEND_INLINE : 0) |
	                    (qp->sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED);
	qp->wr.wr.ud.ah = ah;
	qp->wr.wr.ud.remote_qpn = qpn;
	if (ibv_post_send(qp->qp, &qp->wr, &bad))
		fail(qp, "ibv_post_send");
}

int ucm_packet_qp_poll(struct ucm_packet_qp *qp, struct ibv_wc wcs[UCM_PACKET_BATCH])
{
	const int count = ibv_poll_cq(qp->recv_cq, UCM_PACKET_BATCH, wcs);

	if (count < 0) {
		fail(qp, "ibv_poll_cq");
		return 0;
	}
	/* Only flushed receives follow a failed one. */
	for (int i = 0; i < count; i++) {
		if (wcs[i].status != IBV_WC_SUCCESS) {
			fail(qp, ibv_wc_status_str(wcs[i].status));
			return i;
		}
	}
	return count;
}
