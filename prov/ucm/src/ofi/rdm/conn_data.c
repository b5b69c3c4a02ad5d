/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/conn_data.h"

#include <errno.h>

#include "util/errors.h"
#include "util/log.h"
#include "util/settings.h"
#include "verbs/qp.h"

#define SIGNAL_EVERY 16U
/* The most send buffers of one connection, since a peer that is stopped keeps them. */
#define BUFFER_SHARE 32U

void ucm_rdm_conn_start(struct ucm_rdm_conn *conn)
{
	conn->up = true;
	conn->wr = (struct ibv_send_wr){ .sg_list = &conn->sge, .num_sge = 1 };
}

static struct ucm_rdm_work *work_at(struct ucm_rdm_conn *conn, uint32_t count)
{
	return &conn->work[count % UCM_RDM_CONN_DEPTH];
}

/* Retires the oldest work request. If it has @succeeded, tells the engine of one that it awaits. */
static inline void work_retire(struct ucm_rdm_conn *conn, bool succeeded)
{
	struct ucm_rdm_work *work = work_at(conn, ++conn->completed);
	struct ucm_rdm_ep *ep = conn->ep;

	if (work->buffer) {
		ep->conns.srq.spare[ep->conns.srq.spare_count++] = work->buffer;
		work->buffer = NULL;
		conn->buffers--;
	}
	if (work->awaited) {
		work->awaited = false;
		if (succeeded)
			ucm_rdm_conn_sent(ep->engine, conn->peer);
	} else if (work->registration) {
		ucm_rdm_on_dereg(ep, work->registration);
		*work = (struct ucm_rdm_work){ 0 };
		if (succeeded)
			ucm_rdm_transferred(ep->engine, conn->peer);
	}
}

void ucm_rdm_conn_stop(struct ucm_rdm_conn *conn)
{
	(void)ucm_qp_stop(conn->qp.qp);
	conn->up = false;
	while (conn->completed != conn->sent)
		work_retire(conn, false);
}

static inline void post(struct ucm_rdm_conn *conn, enum ibv_wr_opcode opcode, unsigned int flags)
{
	struct ibv_send_wr *bad;

	conn->wr.wr_id = (uint64_t)++conn->sent << 32 | conn->id << 1;
	conn->wr.opcode = opcode;
	conn->wr.send_flags = flags;
	if (ibv_post_send(conn->qp.qp, &conn->wr, &bad)) {
		conn->post_failed = true;
		ucm_rdm_conn_fail(conn, -EIO);
	}
}

static bool queue_is_full(const struct ucm_rdm_conn *conn)
{
	return conn->sent - conn->completed == UCM_RDM_CONN_DEPTH;
}

void *ucm_rdm_on_conn_buffer(void *host, void *handle, size_t len)
{
	struct ucm_rdm_conns *conns = &((struct ucm_rdm_ep *)host)->conns;
	const struct ucm_packet_srq *srq = &conns->srq;
	const struct ucm_rdm_conn *conn = handle;

	if (queue_is_full(conn))
		return NULL;
	if (len <= srq->max_inline)
		return conns->inline_packet;
	/* The last buffers are kept for the connections that have none. */
	if (!srq->spare_count || conn->buffers == BUFFER_SHARE ||
	    (conn->buffers &&
	     srq->spare_count <= MIN(conns->slots_used, srq->attr.send_buffers / 2)))
		return NULL;
	return srq->spare[srq->spare_count - 1];
}

static inline void packet_post(struct ucm_rdm_ep *ep, struct ucm_rdm_conn *conn, void *buffer,
                               size_t len, bool signaled)
{
	struct ucm_packet_srq *srq = &ep->conns.srq;

	conn->sge = (struct ibv_sge){ (uintptr_t)buffer, (uint32_t)len, srq->buffer->lkey };
	if (len <= srq->max_inline) {
		signaled |= !((conn->sent + 1) % SIGNAL_EVERY);
		post(conn, IBV_WR_SEND, IBV_SEND_INLINE | (signaled ? IBV_SEND_SIGNALED : 0));
		return;
	}
	srq->spare_count--;
	conn->buffers++;
	work_at(conn, conn->sent + 1)->buffer = buffer;
	post(conn, IBV_WR_SEND, IBV_SEND_SIGNALED);
}

void ucm_rdm_on_conn_transmit(void *host, void *handle, void *buffer, size_t len)
{
	packet_post(host, handle, buffer, len, false);
}

void ucm_rdm_on_conn_transmit_signaled(void *host, void *handle, void *buffer, size_t len)
{
	struct ucm_rdm_conn *conn = handle;

	work_at(conn, conn->sent + 1)->awaited = true;
	packet_post(host, conn, buffer, len, true);
}

static int buffer_register(const struct ucm_rdm_ep *ep, void *buf, size_t len, unsigned int access,
                           struct ucm_registration **registration)
{
	const struct ucm_domain *domain = ep->base.domain;
	/* A key that lets a peer write must die with its operation, as under ofi_rxm. */
	const bool reuse = !(access & IBV_ACCESS_REMOTE_WRITE) || ucm_settings()->mr_cache_remote;
	UCM_DEFER_CANCEL;

	if (len > ucm_dev_port_attr(domain->dev).max_msg_sz)
		return -EMSGSIZE;
	return ucm_mr_cache_get(domain->mr_cache, buf, len, access, reuse, registration);
}

int ucm_rdm_on_reg(void *host, void *buf, size_t len, unsigned int access,
                   struct ucm_rdm_region *region)
{
	const unsigned int flags =
	        (access & UCM_RDM_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	        (access & UCM_RDM_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE
	                                       : 0);
	struct ucm_registration *registration;
	const int err = buffer_register(host, buf, len, flags, &registration);

	if (!err)
		*region = (struct ucm_rdm_region){ registration, (uintptr_t)buf,
			                           ucm_registration_mr(registration)->rkey };
	return err;
}

void ucm_rdm_on_dereg(void *host, void *handle)
{
	const struct ucm_rdm_ep *ep = host;
	const int err = ucm_mr_cache_put(ep->base.domain->mr_cache, handle);

	if (err)
		(void)ucm_verbs_error("ibv_dereg_mr", err);
}

int ucm_rdm_on_transfer(void *host, void *handle, const struct ucm_rdm_transfer *transfer)
{
	struct ucm_rdm_conn *conn = handle;
	struct ucm_registration *registration;
	int err;

	if (queue_is_full(conn))
		return -EAGAIN;
	err = buffer_register(host, transfer->buf, transfer->len,
	                      transfer->write ? 0 : IBV_ACCESS_LOCAL_WRITE, &registration);
	if (err)
		return err == -EAGAIN ? -ENOMEM : err;
	*work_at(conn, conn->sent + 1) = (struct ucm_rdm_work){ .registration = registration,
		                                                .key = transfer->key,
		                                                .mapped = transfer->mapped };
	conn->sge = (struct ibv_sge){ (uintptr_t)transfer->buf, (uint32_t)transfer->len,
		                      ucm_registration_mr(registration)->lkey };
	conn->wr.wr.rdma.remote_addr = transfer->remote_addr;
	conn->wr.wr.rdma.rkey = transfer->rkey;
	post(conn, transfer->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, IBV_SEND_SIGNALED);
	return 0;
}

static __attribute__((noinline)) void send_complete(struct ucm_rdm_ep *ep, const struct ibv_wc *wc)
{
	const uint32_t id = (uint32_t)wc->wr_id >> 1;
	struct ucm_rdm_conn *conn = ep->conns.slots[ucm_rdm_conn_slot(id)];

	if (!conn || conn->id != id || !conn->up || conn->post_failed)
		return;
	if (wc->status != IBV_WC_SUCCESS) {
		if (wc->status != IBV_WC_WR_FLUSH_ERR)
			ucm_info("an RDM peer returns to UD: %s", ibv_wc_status_str(wc->status));
		ucm_rdm_conn_down(ep->engine, conn->peer, -ECONNRESET);
		return;
	}
	/* The agent need not ping a peer whose adapter answers. */
	if (conn->agent_conn.activity)
		atomic_store_explicit(conn->agent_conn.activity, true, memory_order_relaxed);
	/* The requests before it were unsignalled, and those hold nothing. */
	conn->completed = (uint32_t)(wc->wr_id >> 32) - 1;
	work_retire(conn, true);
}

int ucm_rdm_conns_poll(struct ucm_rdm_ep *ep)
{
	struct ibv_wc wcs[UCM_PACKET_BATCH];
	const int count = ibv_poll_cq(ep->conns.cq, UCM_PACKET_BATCH, wcs);

	for (int i = 0; i < count; i++) {
		const struct ibv_wc *wc = &wcs[i];
		int err;

		if (!(wc->wr_id & UCM_PACKET_SRQ_RECV)) {
			send_complete(ep, wc);
			continue;
		}
		/* A write with immediate data would take a receive too, and leave it as it was. */
		if (wc->status == IBV_WC_SUCCESS)
			ucm_rdm_conn_receive(ep->engine, ucm_packet_srq_payload(wc->wr_id),
			                     wc->opcode == IBV_WC_RECV ? wc->byte_len : 0);
		err = ucm_packet_srq_repost(&ep->conns.srq, wc->wr_id);
		if (err)
			(void)ucm_verbs_error("ibv_post_srq_recv", err);
	}
	return MAX(count, 0);
}

void ucm_rdm_conns_drain(struct ucm_rdm_ep *ep)
{
	const int entries = ep->conns.cq ? ep->conns.cq->cqe : 0;

	for (int taken = 0; taken < entries && ucm_rdm_conns_poll(ep) == UCM_PACKET_BATCH;)
		taken += UCM_PACKET_BATCH;
}

static bool uses_region(struct ucm_rdm_conn *conn, uint64_t key)
{
	for (uint32_t count = conn->completed; count != conn->sent;) {
		const struct ucm_rdm_work *work = work_at(conn, ++count);

		if (work->mapped && work->key == key)
			return true;
	}
	return false;
}

void ucm_rdm_conns_leave_region(struct ucm_rdm_ep *ep, uint64_t key)
{
	struct ucm_rdm_conn *conn;

	if (!ep->conns.cq)
		return;
	ucm_rdm_conns_drain(ep);
	LIST_FOREACH(conn, &ep->conns.all, link)
		if (conn->up && uses_region(conn, key))
			ucm_rdm_conn_down(ep->engine, conn->peer, -ECONNRESET);
	ucm_rdm_flush(ep->engine);
}
