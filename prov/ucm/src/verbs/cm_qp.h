/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD QP that carries connection management. The caller serialises all calls. */
#ifndef UCM_VERBS_CM_QP_H
#define UCM_VERBS_CM_QP_H

#include <sys/queue.h>

#include "verbs/ah.h"

#define UCM_CM_QP_SEND_MAX 256
#define UCM_CM_QP_SEND_DEPTH 128

/* A datagram on its way out, from malloc(). */
struct ucm_datagram {
	STAILQ_ENTRY(ucm_datagram) link;
	struct ucm_ah *ah;
	uint32_t qpn;
	uint32_t len;
	uint8_t bytes[];
};

STAILQ_HEAD(ucm_datagram_list, ucm_datagram);

struct ucm_cm_qp {
	struct ucm_dev *dev;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel; /* of the receives; nothing waits for a send */
	struct ibv_cq *recv_cq;
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;
	struct ibv_mr *buffer;
	uint32_t recv_depth;
	uint32_t epoch; /* tells the completions of the QP's present life from earlier ones */
	bool armed;     /* the next receive makes the channel readable, or already has */
	bool broken;
	bool recovering;         /* its queues belong to ucm_cm_qp_recover() */
	unsigned int recoveries; /* tried since it last worked */
	uint64_t recover_at;
	struct ucm_ah_list unused; /* handles of its PD, for the caller to destroy */

	struct ucm_datagram_list backlog;
	size_t backlog_count;
	uint32_t sent; /* both count for ever, modulo 2^32 */
	uint32_t completed;
	struct ucm_ah *in_flight[UCM_CM_QP_SEND_DEPTH];
};

typedef void ucm_datagram_handler(void *arg, const struct ucm_path *from, uint32_t qpn,
                                  const uint8_t *bytes, size_t len);

int ucm_cm_qp_open(struct ucm_dev *dev, struct ucm_cm_qp *cm_qp);
void ucm_cm_qp_close(struct ucm_cm_qp *cm_qp);

/* Passes on what has arrived, at most one queue's worth. Returns how many completions it took. */
size_t ucm_cm_qp_receive(struct ucm_cm_qp *cm_qp, ucm_datagram_handler *handler, void *arg);
/* After arming, receive once more: what came before raises no event. False on failure. */
bool ucm_cm_qp_arm(struct ucm_cm_qp *cm_qp);
/* Takes the event of a readable channel. */
void ucm_cm_qp_disarm(struct ucm_cm_qp *cm_qp);

/* Takes @datagram, and a reference to @ah. Nothing leaves before the next flush. */
void ucm_cm_qp_queue(struct ucm_cm_qp *cm_qp, struct ucm_datagram *datagram, struct ucm_ah *ah);
/* Posts what fits, with one call. */
void ucm_cm_qp_flush(struct ucm_cm_qp *cm_qp);
/* When a flush or a recovery is next needed even if nothing more is queued, or UCM_NEVER. */
uint64_t ucm_cm_qp_next_timer(const struct ucm_cm_qp *cm_qp, uint64_t now);
/* Whether everything queued has left the adapter. */
bool ucm_cm_qp_is_idle(struct ucm_cm_qp *cm_qp);

/* Whether the QP is broken and due for recovery. If so, the next two calls must follow. */
bool ucm_cm_qp_recovery_begin(struct ucm_cm_qp *cm_qp, uint64_t now);
/* Brings the QP back under its old number. It blocks, and may overlap any call but close. */
int ucm_cm_qp_recover(struct ucm_cm_qp *cm_qp);
/* Takes the result of that. False if the QP is past recovery. Otherwise, receive once more. */
bool ucm_cm_qp_recovery_end(struct ucm_cm_qp *cm_qp, int err, uint64_t now);

#endif
