/* SPDX-License-Identifier: BSD-2-Clause */
/* An active endpoint, connected or datagram: its resources, from binding to close. */
#ifndef UCM_EP_H
#define UCM_EP_H

#include "ofi/av.h"
#include "ofi/cq.h"
#include "ofi/eq.h"
#include "ofi/queue.h"
#include "ofi/srx.h"
#include "util/lock.h"
#include "util/macros.h"

/* A datagram endpoint is found by its QP number; its port only has to be other than 0. */
#define UCM_DGRAM_PORT 1

enum ucm_ep_state {
	UCM_EP_IDLE,
	UCM_EP_ENABLED, /* has a QP, and takes receives */
	UCM_EP_CONNECTING,
	UCM_EP_READY, /* takes sends too; an enabled datagram endpoint is ready */
	UCM_EP_ENDED, /* takes operations only to cancel them */
};

/* One direction of an endpoint. */
struct ucm_ep_side {
	struct ucm_queue queue;
	struct ucm_cq *cq;
	_Atomic uint64_t op_flags;
	size_t iov_limit;
};

/* rxm's flow control, in receives. */
struct ucm_flow {
	atomic_long credits;   /* that the peer has for this side's messages */
	atomic_long owed;      /* posted here, of which the peer has yet to be told */
	atomic_long threshold; /* 0 until enabled */
};

struct ucm_ep {
	struct fid_ep fid;

	/* Fixed once the endpoint is enabled; until then under the lock. */
	struct ucm_domain *domain;
	bool datagram;
	bool peer_connect;
	bool single_path;
	bool wants_srx;
	uint64_t caps;
	size_t inject_size;
	size_t max_msg_size;
	size_t prefix_size;
	struct ucm_ep_side tx;
	struct ucm_ep_side rx;
	struct ucm_eq *eq;
	struct ucm_av *av;
	struct ucm_srx *srx;
	struct ucm_qp *qp;
	struct ibv_mr *headers; /* a GRH for each datagram receive, then room for overflow */

	_Atomic enum ucm_ep_state state;
	struct ucm_task failure; /* of a datagram endpoint: its QP or the device has failed */
	/* Its handshakes that have ended, pushed under the agent's lock. */
	struct ucm_connection *_Atomic ended_handshakes;
	struct ucm_flow flow;
	struct ucm_cq_keepsake remains;
	struct ucm_event_source events; /* under the EQ's lock */
	/* These two change only before state becomes UCM_EP_READY. */
	struct ucm_addr peer;
	struct ucm_cm_depth agreed_depth;
	bool stopped; /* by the link's job, or after the link was closed */

	struct ucm_lock lock; /* guards the rest */
	struct ucm_name name;
	uint16_t reserved_port;
	struct ucm_service *service;
	struct ucm_cm_depth depth;
	struct ucm_addr default_peer; /* dest_addr of its fi_info; zeros if none */
	/* The connection; of a datagram endpoint, the request that fi_accept() will answer. */
	struct ucm_connection *_Atomic conn;
	TAILQ_HEAD(, ucm_connection) handshakes; /* of a datagram endpoint, oldest first */
};

static inline struct ucm_ep *ucm_ep_of(struct fid_ep *fid)
{
	return ucm_container_of(fid, struct ucm_ep, fid);
}

/* Whether an operation with @flags is reported when it succeeds: FI_COMPLETION or 0. */
static inline uint64_t ucm_ep_reports(const struct ucm_ep_side *side, uint64_t flags)
{
	return side->queue.selective ? flags & FI_COMPLETION : FI_COMPLETION;
}

/* These need the endpoint's lock. */
int ucm_ep_bind_resource(struct ucm_ep *ep, struct fid *fid, uint64_t flags);
/* Does nothing to an endpoint that is enabled already, unless it is a failed datagram one. */
int ucm_ep_enable(struct ucm_ep *ep);
/* Reserves the port of a connected endpoint's name, choosing one if it has none. */
int ucm_ep_reserve_port(struct ucm_ep *ep);
/* On failure the old name stays. */
int ucm_ep_rename(struct ucm_ep *ep, const struct ucm_name *name);

/* The run function of a datagram endpoint's failure task. */
void ucm_dgram_fail(struct ucm_task *task);
/* Stops the QP and returns every operation. The second call does nothing. */
void ucm_ep_stop(struct ucm_ep *ep);
/* Detaches the stopped QP, if any, which is then the caller's. */
struct ucm_qp *ucm_ep_take_qp(struct ucm_ep *ep);
/* Lets go of the name and of all that was bound. The QP must be back with the pool. */
void ucm_ep_release(struct ucm_ep *ep);

#endif
