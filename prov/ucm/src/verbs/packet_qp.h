/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A UD QP with its own registered buffers, for a protocol that builds and reads every packet in
 * place. The caller serialises all calls.
 */
#ifndef UCM_VERBS_PACKET_QP_H
#define UCM_VERBS_PACKET_QP_H

#include "verbs/ah.h"

#define UCM_PACKET_BATCH 16
#define UCM_CACHE_LINE 64
/* A small message with the longest header. More would only enlarge the send queues. */
#define UCM_PACKET_INLINE_MAX 192U

struct ucm_packet_qp_attr {
	struct ibv_pd *pd;
	uint32_t qkey;
	uint32_t mtu;        /* bytes */
	uint32_t send_depth; /* a power of two, at least 16 */
	uint32_t recv_depth;
};

struct ucm_packet_qp {
	struct ucm_dev *dev;
	struct ucm_packet_qp_attr attr;
	struct ibv_comp_channel *channel; /* of the receives; nothing waits for a send */
	struct ibv_cq *recv_cq;
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;
	struct ibv_mr *buffer; /* the send slots, the receive slots, then room for an overflow */
	size_t recv_offset;
	size_t recv_stride;
	uint32_t max_inline;
	uint16_t pkey_index;
	bool broken; /* nothing is sent or received until it is recovered */

	/* These count for ever. An inline send takes an entry of the queue, but no slot. */
	uint32_t sent;
	uint32_t completed;
	uint32_t slots_used;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	uint64_t idle[UCM_PACKET_BATCH]; /* receives that wait to be posted again, by wr_id */
	uint32_t idle_count;

	struct ucm_ah_list retired; /* in use until completed reaches retired_at */
	uint32_t retired_at;
};

/* These return 0 or a negative errno. Close also follows an open that failed. */
int ucm_packet_qp_open(struct ucm_dev *dev, const struct ucm_packet_qp_attr *attr,
                       struct ucm_packet_qp *qp);
void ucm_packet_qp_close(struct ucm_packet_qp *qp);
/* Brings a broken QP back under its old number. */
int ucm_packet_qp_recover(struct ucm_packet_qp *qp);

/* Takes the send completions, which is also how a failed send is noticed. */
void ucm_packet_qp_reclaim(struct ucm_packet_qp *qp);
/* Drops a reference to @ah once no send can be using it. Accepts NULL. */
void ucm_packet_qp_retire(struct ucm_packet_qp *qp, struct ucm_ah *ah);

/* Room for the next packet, or NULL while the queue is full. */
static inline void *ucm_packet_qp_slot(struct ucm_packet_qp *qp)
{
	const uint32_t depth = qp->attr.send_depth;

	if (qp->sent - qp->completed == depth) {
		ucm_packet_qp_reclaim(qp);
		if (qp->sent - qp->completed == depth)
			return NULL;
	}
	return (uint8_t *)qp->buffer->addr + (size_t)(qp->slots_used & (depth - 1)) * qp->attr.mtu;
}

/* Sends the first @len bytes of the slot that was last given. A failure is a lost packet. */
void ucm_packet_qp_send(struct ucm_packet_qp *qp, struct ibv_ah *ah, uint32_t qpn, void *slot,
                        size_t len);

/* Takes up to UCM_PACKET_BATCH good receives. The caller reads them, then posts them again. */
int ucm_packet_qp_poll(struct ucm_packet_qp *qp, struct ibv_wc wcs[UCM_PACKET_BATCH]);
/* Posts the receives that wait in idle[], of which there is at least one. */
void ucm_packet_qp_post_idle(struct ucm_packet_qp *qp);

/* Takes back the receive of a completion, and posts them by the batch. */
static inline void ucm_packet_qp_repost(struct ucm_packet_qp *qp, uint64_t wr_id)
{
	qp->idle[qp->idle_count++] = wr_id;
	if (qp->idle_count == UCM_PACKET_BATCH)
		ucm_packet_qp_post_idle(qp);
}

/* The GRH of a receive, which its payload follows. Only attr.mtu bytes of that are there. */
static inline const uint8_t *ucm_packet_qp_grh(const struct ucm_packet_qp *qp,
                                               const struct ibv_wc *wc)
{
	return (const uint8_t *)(uintptr_t)wc->wr_id;
}

#endif
