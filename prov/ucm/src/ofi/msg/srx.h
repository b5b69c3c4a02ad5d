/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared receive contexts. A receive completes on the CQ of the endpoint that took it. */
#ifndef UCM_OFI_MSG_SRX_H
#define UCM_OFI_MSG_SRX_H

#include "ofi/core/domain.h"
#include "util/lock.h"
#include "wq/swcq.h"

struct ucm_srx {
	struct fid_ep fid;
	struct ucm_domain *domain;
	struct ibv_srq *srq;
	struct ucm_srq_owner owner;
	uint32_t size;
	size_t iov_limit;
	uint64_t op_flags;
	atomic_size_t refs;

	/* Guards the slots, and may be taken under a CQ's lock. A wr_id is the index of one. */
	struct ucm_lock lock;
	uint32_t first_free; /* equal to size if no slot is free */
	struct ucm_srx_slot {
		void *context;
		void *buf;
		uint64_t flags;
		uint32_t next_free;
	} slots[];
};

int ucm_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
                 void *context);
/* Takes a reference to the context behind @fid, which must belong to @domain. */
int ucm_srx_hold(struct fid *fid, const struct ucm_domain *domain, struct ucm_srx **srx);

#endif
