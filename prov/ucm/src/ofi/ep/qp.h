/* SPDX-License-Identifier: BSD-2-Clause */
/* The QP of an endpoint whose operations go straight to the adapter, with its two work queues. */
#ifndef UCM_OFI_EP_QP_H
#define UCM_OFI_EP_QP_H

#include "ofi/ep/ep.h"
#include "wq/wq.h"

struct ucm_ep_qp {
	struct ucm_qp *qp; /* NULL until the endpoint is enabled */
	struct ucm_wq send;
	struct ucm_wq recv;
	/* Only one thread at a time stops the QP. */
	enum {
		UCM_QP_RUNNING,
		UCM_QP_FLUSHING,
		UCM_QP_STOPPED,
	} phase;
	struct ucm_timeout flush_timeout;
};

/* Fails if @info asks for larger queues or more inline data than a QP of @port can have. */
int ucm_ep_qp_check(const struct ucm_port *port, const struct fi_info *info);
/* The attributes that @ep's sizes and CQs call for. The caller may adjust them. */
struct ucm_qp_attr ucm_ep_qp_attr(const struct ucm_ep *ep, enum ibv_qp_type type);
/*
 * Takes a QP in INIT from the pool. The caller has set the ops and peer of both work queues. @dest
 * is the address that the QP is likely to connect to, or NULL.
 */
int ucm_ep_qp_open(struct ucm_ep_qp *qp, const struct ucm_ep *ep, const struct ucm_qp_attr *qp_attr,
                   const uint8_t *dest);
/*
 * Precedes a connect or accept. If the QP cannot reach @dest, this replaces it and posts its
 * receives again. A failure leaves the QP as it was, or else stopped.
 */
int ucm_ep_qp_bind(struct ucm_ep_qp *qp, const struct ucm_ep *ep, const uint8_t dest[16]);
/*
 * Moves the QP to the error state, and returns whether every operation is back on its CQ. It never
 * sleeps; call it again until it says so, which takes 250 ms at most.
 */
bool ucm_ep_qp_stop(struct ucm_ep_qp *qp);
/* The same, sleeping until it is done. */
void ucm_ep_qp_stop_wait(struct ucm_ep_qp *qp);
/* Waits for the sends that were accepted, for as long as they make progress. */
void ucm_ep_qp_finish(struct ucm_ep_qp *qp);
/* Detaches the stopped QP, if any, which is then the caller's. */
struct ucm_qp *ucm_ep_qp_take(struct ucm_ep_qp *qp);

#endif
