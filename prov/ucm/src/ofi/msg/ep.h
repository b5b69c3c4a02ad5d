/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_EP_MSG endpoint: one RC QP and the one connection that it makes or accepts. */
#ifndef UCM_OFI_MSG_EP_H
#define UCM_OFI_MSG_EP_H

#include "ofi/ep/conn.h"
#include "ofi/ep/qp.h"
#include "ofi/msg/srx.h"

/* rxm's flow control, in receives. */
struct ucm_rxm_credits {
	atomic_long available; /* that the peer has posted for this side's messages */
	atomic_long owed;      /* posted here, of which the peer has yet to be told */
	atomic_long threshold; /* 0 until enabled */
};

struct ucm_msg_ep {
	struct ucm_ep base;
	struct fi_ops_msg msg_calls;

	/* Fixed once the endpoint is enabled; until then under its lock. */
	bool peer_connect;
	bool single_path;
	bool wants_srx;
	struct ucm_srx *srx;
	struct ucm_ep_qp qp;

	struct ucm_rxm_credits credits;
	struct ucm_deferred_free deferred;
	/* These two change only before the state becomes UCM_EP_READY. */
	struct ucm_addr peer;
	struct ucm_cm_depth agreed_depth;

	/* Under the endpoint's lock. The work queues' callbacks read conn without it. */
	uint16_t reserved_port;
	struct ucm_cm_depth depth;
	struct ucm_ep_conn *_Atomic conn;
};

static inline struct ucm_msg_ep *ucm_msg_ep_of(struct fid *fid)
{
	return ucm_container_of(fid, struct ucm_msg_ep, base.fid.fid);
}

int ucm_msg_ep_open(struct ucm_domain *domain, const struct fi_info *info, struct fid_ep **fid,
                    void *context);

/* Reserves the service port of the endpoint's name, choosing one if it has none. */
int ucm_msg_ep_reserve_port(struct ucm_msg_ep *ep);

#endif
