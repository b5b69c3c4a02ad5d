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
	uint32_t recv_depth; /* a multiple of UCM_PACKET_BATCH */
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
	/* Receives that wait to be posted again, as a chain. */
	struct ibv_recv_wr idle_wrs[UCM_PACKET_BATCH];
	struct ibv_sge idle_sges[UCM_PACKET_BATCH];
	uint32_t idle_count;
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

/* Takes back the receive of a completion, and posts them by the batch. Returns 0 or an errno. */
static inline int ucm_packet_srq_repost(struct ucm_packet_srq *srq, uint64_t wr_id)
{
	struct ibv_recv_wr *bad;

	srq->idle_wrs[srq->idle_count].wr_id = wr_id;
	srq->idle_sges[srq->idle_count].addr = wr_id - UCM_PACKET_SRQ_RECV;
	if (++srq->idle_count < UCM_PACKET_BATCH)
		return 0;
	srq->idle_count = 0;
	return ibv_post_srq_recv(srq->srq, srq->idle_wrs, &bad);
}

#endif
