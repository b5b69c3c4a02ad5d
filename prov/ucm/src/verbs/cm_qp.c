/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/cm_qp.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"
#include "verbs/buffer.h"
#include "verbs/qp.h"

/*
 * The buffer holds the send slots, a spill area, then the receive slots. A datagram that
 * overflows its receive can put the QP in error, so each has room for the largest MTU. No valid
 * one is that long, so all of them share the spill area, which keeps the pinned memory small.
 */
#define SPILL_OFFSET ((size_t)UCM_CM_QP_SEND_DEPTH * UCM_CM_QP_SEND_MAX)
#define SPILL_SIZE UCM_MTU_MAX
#define RECV_OFFSET (SPILL_OFFSET + SPILL_SIZE)
#define RECV_SLOT 384

#define BATCH 32
#define BACKLOG_MAX 65536
/* The pause between recoveries doubles, so the last comes after 1.3 s. */
#define RECOVERY_INTERVAL (10 * UCM_MSEC)
#define RECOVERIES_MAX 8
/* A QP that has been in service for this long has recovered, even if it had no traffic. */
#define RECOVERY_PROOF (2 * UCM_SECOND)

static uint64_t wr_id(const struct ucm_cm_qp *cm_qp, uint32_t value)
{
	return (uint64_t)cm_qp->epoch << 32 | value;
}

/* False for a completion to ignore. */
static bool completion_check(struct ucm_cm_qp *cm_qp, const struct ibv_wc *wc)
{
	if (wc->wr_id >> 32 != cm_qp->epoch)
		return false;
	if (wc->status == IBV_WC_SUCCESS) {
		cm_qp->recoveries = 0;
		return true;
	}
	if (!cm_qp->broken) {
		ucm_count(&cm_qp->dev->counters->drop_bad_completion);
		ucm_warn("%s: the CM QP failed: %s", cm_qp->dev->port.name,
		         ibv_wc_status_str(wc->status));
	}
	cm_qp->broken = true;
	return false;
}

static int receives_post(struct ucm_cm_qp *cm_qp, const uint32_t *slots, size_t count)
{
	struct ibv_recv_wr wrs[BATCH], *bad;
	struct ibv_sge sges[BATCH][2];
	int err;

	for (size_t i = 0; i < count; i++) {
		sges[i][0] = ucm_buffer_sge(cm_qp->buffer,
		                            RECV_OFFSET + (size_t)slots[i] * RECV_SLOT, RECV_SLOT);
		sges[i][1] = ucm_buffer_sge(cm_qp->buffer, SPILL_OFFSET, SPILL_SIZE);
		wrs[i] = (struct ibv_recv_wr){
			.wr_id = wr_id(cm_qp, slots[i]),
			.next = i + 1 < count ? &wrs[i + 1] : NULL,
			.sg_list = sges[i],
			.num_sge = 2,
		};
	}
	err = count ? ibv_post_recv(cm_qp->qp, wrs, &bad) : 0;
	return err ? ucm_verbs_error("ibv_post_recv on the CM QP", err) : 0;
}

/* Takes the QP from INIT into service. */
static int start(struct ucm_cm_qp *cm_qp)
{
	for (uint32_t slot = 0; slot < cm_qp->recv_depth; slot++) {
		const int err = receives_post(cm_qp, &slot, 1);

		if (err)
			return err;
	}
	return ucm_qp_start_ud(cm_qp->qp);
}

static int queues_create(struct ucm_cm_qp *cm_qp)
{
	struct ibv_context *context = cm_qp->dev->context;
	struct ibv_qp_init_attr attr = {
		.cap = { UCM_CM_QP_SEND_DEPTH, cm_qp->recv_depth, 1, 2, 0 },
		.qp_type = IBV_QPT_UD,
	};

	ucm_assert_may_block();
	cm_qp->pd = ibv_alloc_pd(context);
	if (!cm_qp->pd)
		return ucm_verbs_error("ibv_alloc_pd", errno);
	cm_qp->channel = ibv_create_comp_channel(context);
	if (!cm_qp->channel)
		return ucm_verbs_error("ibv_create_comp_channel", errno);
	cm_qp->recv_cq = ibv_create_cq(context, (int)cm_qp->recv_depth, NULL, cm_qp->channel,
	                               ucm_dev_comp_vector(cm_qp->dev));
	if (cm_qp->recv_cq)
		cm_qp->send_cq = ibv_create_cq(context, UCM_CM_QP_SEND_DEPTH, NULL, NULL, 0);
	if (!cm_qp->send_cq)
		return ucm_verbs_error("ibv_create_cq", errno);
	attr.send_cq = cm_qp->send_cq;
	attr.recv_cq = cm_qp->recv_cq;
	cm_qp->qp = ibv_create_qp(cm_qp->pd, &attr);
	if (!cm_qp->qp)
		return ucm_verbs_error("ibv_create_qp", errno);
	return ucm_set_nonblocking(cm_qp->channel->fd);
}

int ucm_cm_qp_open(struct ucm_dev *dev, struct ucm_cm_qp *cm_qp)
{
	const uint64_t depth = MIN(ucm_settings()->qp_size, ucm_settings()->cq_size);
	const int limit = MIN(dev->port.attr.max_qp_wr, dev->port.attr.max_cqe);
	int err;

	if (depth > (uint64_t)limit)
		return ucm_fail(-EINVAL, "FI_UCM_QP_SIZE is above %d, the most that %s allows",
		                limit, dev->port.device);
	*cm_qp = (struct ucm_cm_qp){ .dev = dev, .recv_depth = (uint32_t)depth };
	STAILQ_INIT(&cm_qp->backlog);
	err = queues_create(cm_qp);
	if (!err)
		err = ucm_buffer_create(cm_qp->pd, RECV_OFFSET + depth * RECV_SLOT, &cm_qp->buffer);
	if (!err)
		err = ucm_qp_init(dev, cm_qp->qp);
	if (!err)
		err = start(cm_qp);
	if (err)
		ucm_cm_qp_close(cm_qp);
	return err;
}

static void sends_retire(struct ucm_cm_qp *cm_qp, uint32_t end, struct ucm_ah_list *unused)
{
	while (cm_qp->completed != end)
		ucm_ah_put_later(cm_qp->in_flight[cm_qp->completed++ % UCM_CM_QP_SEND_DEPTH],
		                 unused);
}

static struct ucm_datagram *backlog_take(struct ucm_cm_qp *cm_qp)
{
	struct ucm_datagram *datagram = STAILQ_FIRST(&cm_qp->backlog);

	STAILQ_REMOVE_HEAD(&cm_qp->backlog, link);
	cm_qp->backlog_count--;
	return datagram;
}

void ucm_cm_qp_close(struct ucm_cm_qp *cm_qp)
{
	ucm_assert_may_block();
	if (cm_qp->qp)
		ibv_destroy_qp(cm_qp->qp);
	sends_retire(cm_qp, cm_qp->sent, &cm_qp->unused);
	ucm_ah_list_destroy(&cm_qp->unused);
	while (cm_qp->backlog_count) {
		struct ucm_datagram *datagram = backlog_take(cm_qp);

		ucm_ah_put(datagram->ah);
		free(datagram);
	}
	ucm_buffer_destroy(cm_qp->buffer);
	if (cm_qp->send_cq)
		ibv_destroy_cq(cm_qp->send_cq);
	if (cm_qp->recv_cq)
		ibv_destroy_cq(cm_qp->recv_cq);
	if (cm_qp->channel)
		ibv_destroy_comp_channel(cm_qp->channel);
	if (cm_qp->pd)
		ibv_dealloc_pd(cm_qp->pd);
}

static void deliver(struct ucm_cm_qp *cm_qp, const struct ibv_wc *wc, ucm_datagram_handler *handler,
                    void *arg)
{
	const uint8_t *slot =
	        ucm_buffer_at(cm_qp->buffer, RECV_OFFSET + (size_t)(uint32_t)wc->wr_id * RECV_SLOT);
	struct ucm_path from;

	ucm_dev_note_sender(cm_qp->dev, wc);
	if (wc->byte_len < UCM_GRH_SIZE || !ucm_dev_path_from(cm_qp->dev, wc, slot, &from))
		ucm_count(&cm_qp->dev->counters->drop_bad_completion);
	else
		handler(arg, &from, wc->src_qp, slot + UCM_GRH_SIZE,
		        MIN(wc->byte_len, RECV_SLOT) - UCM_GRH_SIZE);
}

size_t ucm_cm_qp_receive(struct ucm_cm_qp *cm_qp, ucm_datagram_handler *handler, void *arg)
{
	size_t total = 0;
	int count;

	if (cm_qp->recovering)
		return 0;
	do {
		struct ibv_wc wcs[BATCH];
		uint32_t slots[BATCH];
		size_t used = 0;

		count = ibv_poll_cq(cm_qp->recv_cq, BATCH, wcs);
		for (int i = 0; i < count; i++, total++) {
			if (completion_check(cm_qp, &wcs[i])) {
				deliver(cm_qp, &wcs[i], handler, arg);
				slots[used++] = (uint32_t)wcs[i].wr_id;
			}
		}
		if (count < 0 || receives_post(cm_qp, slots, used))
			cm_qp->broken = true;
	} while (count == BATCH && total < cm_qp->recv_depth);
	return total;
}

bool ucm_cm_qp_arm(struct ucm_cm_qp *cm_qp)
{
	const int err = ibv_req_notify_cq(cm_qp->recv_cq, 0);

	if (err)
		ucm_verbs_error("ibv_req_notify_cq", err);
	cm_qp->armed = !err;
	return cm_qp->armed;
}

void ucm_cm_qp_disarm(struct ucm_cm_qp *cm_qp)
{
	struct ibv_cq *cq;
	void *context;

	if (!ibv_get_cq_event(cm_qp->channel, &cq, &context)) {
		ibv_ack_cq_events(cq, 1);
		cm_qp->armed = false;
	}
}

void ucm_cm_qp_queue(struct ucm_cm_qp *cm_qp, struct ucm_datagram *datagram, struct ucm_ah *ah)
{
	if (cm_qp->backlog_count == BACKLOG_MAX) {
		ucm_count(&cm_qp->dev->counters->drop_unsent);
		free(datagram);
		return;
	}
	if (cm_qp->backlog_count >= UCM_CM_QP_SEND_DEPTH)
		ucm_count(&cm_qp->dev->counters->send_queue_full);
	datagram->ah = ucm_ah_hold(ah);
	STAILQ_INSERT_TAIL(&cm_qp->backlog, datagram, link);
	cm_qp->backlog_count++;
}

static void sends_reap(struct ucm_cm_qp *cm_qp)
{
	struct ibv_wc wcs[BATCH];
	int count;

	do {
		count = ibv_poll_cq(cm_qp->send_cq, BATCH, wcs);
		for (int i = 0; i < count; i++)
			if (completion_check(cm_qp, &wcs[i]))
				sends_retire(cm_qp, (uint32_t)wcs[i].wr_id + 1, &cm_qp->unused);
	} while (count == BATCH);
}

/* Returns how many it posted. Only the last is signalled, and its completion retires them all. */
static size_t sends_post(struct ucm_cm_qp *cm_qp)
{
	const size_t room = UCM_CM_QP_SEND_DEPTH - (cm_qp->sent - cm_qp->completed);
	const size_t count = MIN(MIN(room, cm_qp->backlog_count), BATCH);
	struct ibv_send_wr wrs[BATCH], *bad;
	struct ibv_sge sges[BATCH];
	int err;

	for (size_t i = 0; i < count; i++) {
		struct ucm_datagram *datagram = backlog_take(cm_qp);
		const size_t slot = cm_qp->sent % UCM_CM_QP_SEND_DEPTH;
		const size_t offset = slot * UCM_CM_QP_SEND_MAX;

		memcpy(ucm_buffer_at(cm_qp->buffer, offset), datagram->bytes, datagram->len);
		cm_qp->in_flight[slot] = datagram->ah;
		sges[i] = ucm_buffer_sge(cm_qp->buffer, offset, datagram->len);
		wrs[i] = (struct ibv_send_wr){
			.wr_id = wr_id(cm_qp, cm_qp->sent++),
			.next = i + 1 < count ? &wrs[i + 1] : NULL,
			.sg_list = &sges[i],
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.send_flags = i + 1 < count ? 0 : IBV_SEND_SIGNALED,
			.wr.ud = { datagram->ah->ah, datagram->qpn, UCM_QKEY },
		};
		free(datagram);
	}
	err = count ? ibv_post_send(cm_qp->qp, wrs, &bad) : 0;
	if (err) {
		ucm_verbs_error("ibv_post_send on the CM QP", err);
		cm_qp->broken = true;
	}
	return count;
}

void ucm_cm_qp_flush(struct ucm_cm_qp *cm_qp)
{
	while (cm_qp->backlog_count && !cm_qp->broken && !cm_qp->recovering) {
		sends_reap(cm_qp);
		if (cm_qp->broken || !sends_post(cm_qp))
			break;
	}
}

uint64_t ucm_cm_qp_next_timer(const struct ucm_cm_qp *cm_qp, uint64_t now)
{
	if (cm_qp->recovering)
		return UCM_NEVER;
	if (cm_qp->broken)
		return cm_qp->recover_at;
	return cm_qp->backlog_count ? now + UCM_MSEC : UCM_NEVER;
}

bool ucm_cm_qp_is_idle(struct ucm_cm_qp *cm_qp)
{
	if (cm_qp->recovering)
		return false;
	sends_reap(cm_qp);
	return !cm_qp->backlog_count && cm_qp->completed == cm_qp->sent;
}

bool ucm_cm_qp_recovery_begin(struct ucm_cm_qp *cm_qp, uint64_t now)
{
	if (!cm_qp->broken || cm_qp->recovering || now < cm_qp->recover_at)
		return false;
	if (now - cm_qp->recover_at > RECOVERY_PROOF)
		cm_qp->recoveries = 0;
	/* What breaks it from here on, such as another new P_Key, needs another recovery. */
	cm_qp->broken = false;
	cm_qp->recovering = true;
	return true;
}

int ucm_cm_qp_recover(struct ucm_cm_qp *cm_qp)
{
	struct ucm_ah_list unused = SLIST_HEAD_INITIALIZER(unused);
	struct ibv_wc wcs[BATCH];
	const int err = ucm_qp_recover(cm_qp->dev, cm_qp->qp);

	if (err)
		return err;
	/* The CQs have room for one life of the QP at a time. */
	cm_qp->epoch++;
	while (ibv_poll_cq(cm_qp->recv_cq, BATCH, wcs) > 0 ||
	       ibv_poll_cq(cm_qp->send_cq, BATCH, wcs) > 0)
		continue;
	sends_retire(cm_qp, cm_qp->sent, &unused);
	ucm_ah_list_destroy(&unused);
	return start(cm_qp);
}

bool ucm_cm_qp_recovery_end(struct ucm_cm_qp *cm_qp, int err, uint64_t now)
{
	cm_qp->recovering = false;
	cm_qp->broken |= err != 0;
	if (!err)
		ucm_count(&cm_qp->dev->counters->cm_qp_recoveries);
	/* Successes count too, since bnxt_re may report one for a QP that stays in error. */
	if (cm_qp->recoveries + 1 >= RECOVERIES_MAX)
		return false;
	cm_qp->recover_at = now + (RECOVERY_INTERVAL << cm_qp->recoveries++);
	return true;
}
