/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues: reading a software CQ, and waiting for it. */
#ifndef UCM_OFI_CORE_CQ_H
#define UCM_OFI_CORE_CQ_H

#include "agent/task.h"
#include "ofi/core/domain.h"
#include "ofi/core/error_log.h"
#include "wq/swcq.h"

/* A block of memory that is freed when the CQ has no entry left. */
struct ucm_deferred_free {
	SLIST_ENTRY(ucm_deferred_free) link;
	void *block;
};

struct ucm_cq {
	struct fid_cq fid;
	struct ucm_domain *domain;
	enum fi_wait_obj wait_obj;
	size_t entry_size;
	atomic_size_t refs;
	struct ucm_task send_check;
	struct ucm_sources sources;

	struct ucm_swcq swcq; /* its lock guards the rest */
	int wait_fd;          /* an epoll set of the channel and the wake-up; -1 until asked for */
	bool signalled;
	bool overrun; /* an entry was lost, until a read has reported that */
	SLIST_HEAD(, ucm_deferred_free) deferred_frees;
	struct ucm_error_log error_log;
};

int ucm_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
                void *context);
/* The CQ behind @fid, or NULL if it is no CQ of @domain. */
struct ucm_cq *ucm_cq_of(struct fid *fid, const struct ucm_domain *domain);
int ucm_cq_trywait(struct fid *fid);
/* Frees @block, which holds @deferred, once a read finds the CQ empty or it is closed. */
void ucm_cq_free_later(struct ucm_cq *cq, struct ucm_deferred_free *deferred, void *block);

#endif
