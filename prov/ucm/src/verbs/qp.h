/* SPDX-License-Identifier: BSD-2-Clause */
/* QP state transitions. Each may take milliseconds, and returns 0 or a negative errno. */
#ifndef UCM_VERBS_QP_H
#define UCM_VERBS_QP_H

#include "base/units.h"
#include "verbs/dev.h"

/* The longest wait for a stopped QP's flushed requests, or for its LAST_WQE_REACHED. */
#define UCM_QP_FLUSH_MAX (250 * UCM_MSEC)

/* The far end of an RC connection, and what was agreed with it. */
struct ucm_qp_peer {
	struct ucm_path path;
	uint32_t qpn;
	uint32_t send_psn;
	uint32_t recv_psn;
	uint8_t mtu;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	/* A failure of the QP loses nothing, so it may resend and give up soon. */
	bool has_fallback;
};

/* Microseconds until an RC QP resends a packet that is not acknowledged, and until it gives up. */
uint64_t ucm_qp_ack_timeout(struct ucm_dev *dev);
uint64_t ucm_qp_retry_time(struct ucm_dev *dev);

/* RESET to INIT, for either type. */
int ucm_qp_init(struct ucm_dev *dev, struct ibv_qp *qp);
/* INIT to RTS. */
int ucm_qp_start_rc(struct ucm_dev *dev, struct ibv_qp *qp, const struct ucm_qp_peer *peer);
int ucm_qp_start_ud(struct ibv_qp *qp);
/* Any state to ERR, which flushes the queues. */
int ucm_qp_stop(struct ibv_qp *qp);
/* Any state through RESET to INIT. The QP keeps its number. */
int ucm_qp_recover(struct ucm_dev *dev, struct ibv_qp *qp);
/* The same for a QP that can be replaced. Fails quietly if the driver cannot be trusted with it. */
int ucm_qp_reset(struct ucm_dev *dev, struct ibv_qp *qp);

/* Whether connections of @dev can have alternate paths at all. */
bool ucm_qp_can_migrate(const struct ucm_dev *dev);
/* Sets the LID and local_gid of an alternate path that leaves from @port. */
int ucm_qp_alt_source(struct ucm_dev *dev, uint8_t port, uint16_t *lid, uint8_t gid[16]);
/* Loads @path, from the port that has @local_lid, and arms migration to it. */
int ucm_qp_load_alt(struct ucm_dev *dev, struct ibv_qp *qp, uint16_t local_lid,
                    const struct ucm_path *path);

#endif
