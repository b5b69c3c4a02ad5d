/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the RC QPs of one packet protocol share: a receive queue, a CQ for both directions, and
 * registered buffers. So memory does not grow with the connections. The caller serialises all
 * calls, but for making a QP.
 */
#ifndef UCM_VERBS_PACKET_SRQ_H
#define UCM_VERBS_PACKET_SRQ_H

#include "verbs/packet_qp.h"

/* Set in the wr_id of a receive, so it must be clear in that of a send. */
#define UCM_PACKET_SRQ_RECV 1U

struct ucm_packet_srq_attr {
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	uint32_t packet_size;
	uint32_t recv_depth;
	uint32_t send_buffers;
	uint32_t qp_depth; /* of each send queue */
	uint32_t qp_count; /* the most that exist at once, for which the CQ has room */
};

struct ucm_packet_srq {
	struct ucm_dev *dev;
	struct ucm_packet_srq_attr attr;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_mr *buffer;
	uint32_t max_inline;
	void **spare; /* a stack of send buffers */
	uint32_t spare_count;
};

/* These return 0 or a negative errno. After a failure there is nothing to close. */
int ucm_packet_srq_open(struct ucm_dev *dev, const struct ucm_packet_srq_attr *attr,
                        struct ucm_packet_srq *srq);
/* Every QP must have been destroyed. Accepts one that is all zeros. */
void ucm_packet_srq_close(struct ucm_packet_srq *srq);
/* Gives an RC QP in INIT, whose qp_context is @context. */
int ucm_packet_srq_create_qp(const struct ucm_packet_srq *srq, void *context, struct ibv_qp **qp);

static inline void *ucm_packet_srq_payload(uint64_t wr_id)
{
	return (void *)(uintptr_t)(wr_id - UCM_PACKET_SRQ_RECV);
}

/* Posts the receive of a completion again. Returns 0 or a positive errno. */
static inline int ucm_packet_srq_repost(const struct ucm_packet_srq *srq, uint64_t wr_id)
{
	struct ibv_sge sge = { wr_id - UCM_PACKET_SRQ_RECV, srq->attr.packet_size,
		               srq->buffer->lkey };
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 }, *bad;

	return ibv_post_srq_recv(srq->srq, &wr, &bad);
}

#endif
