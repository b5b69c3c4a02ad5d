/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_EP_DGRAM endpoint: one UD QP, and any number of handshakes through which peers find it. */
#ifndef UCM_OFI_DGRAM_EP_H
#define UCM_OFI_DGRAM_EP_H

#include "agent/task.h"
#include "ofi/core/av.h"
#include "ofi/ep/conn.h"
#include "ofi/ep/qp.h"

struct ucm_dgram_ep {
	struct ucm_ep base;

	/* Fixed once the endpoint is enabled; until then under its lock. */
	size_t prefix_size;
	struct ucm_av *av;
	struct ucm_ep_qp qp;
	struct ibv_mr *headers; /* a GRH for each receive, then room for overflow */

	struct ucm_task failure; /* runs when the QP or the device has failed */
	/* The handshakes that have ended, pushed under the agent's lock. */
	struct ucm_ep_conn *_Atomic ended;

	/* Under the endpoint's lock. */
	struct ucm_ep_conn *request; /* the one that fi_accept() will answer */
	TAILQ_HEAD(, ucm_ep_conn) handshakes;
};

static inline struct ucm_dgram_ep *ucm_dgram_ep_of(struct fid *fid)
{
	return ucm_container_of(fid, struct ucm_dgram_ep, base.fid.fid);
}

int ucm_dgram_ep_open(struct ucm_domain *domain, const struct fi_info *info, struct fid_ep **fid,
                      void *context);

#endif
