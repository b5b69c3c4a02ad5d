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
	/* Set under the lock when a source leaves something to read. If clear, a read needs no
	 * lock. */
	atomic_bool written;

	struct ucm_swcq swcq; /* its lock guards the rest */
	int wait_fd;          /* an epoll set of the channel and the wake-up; -1 until asked for */
	bool signalled;
	bool overrun; /* an entry was lost, until a read has reported that */
	SLIST_HEAD(, ucm_deferred_free) deferred_frees;
	struct ucm_error_log error_log;
};

/* A call of fi_cq_readfrom() that is under way. */
struct ucm_cq_read {
	const struct ucm_cq *cq;
	void *buf;
	fi_addr_t *sources; /* may be NULL */
	size_t count;
	size_t taken;
};

/* Gives the reader the entry of @wr. Each format is a prefix of the next. */
static inline void ucm_cq_read_add(struct ucm_cq_read *read, const struct ucm_wr *wr)
{
	const size_t size = read->cq->entry_size;
	void *out = (char *)read->buf + read->taken * size;

	((struct fi_cq_entry *)out)->op_context = wr->context;
	if (size >= sizeof(struct fi_cq_msg_entry)) {
		((struct fi_cq_msg_entry *)out)->flags = wr->flags;
		((struct fi_cq_msg_entry *)out)->len = wr->len;
	}
	if (size >= sizeof(struct fi_cq_data_entry)) {
		((struct fi_cq_data_entry *)out)->buf = wr->buf;
		((struct fi_cq_data_entry *)out)->data = wr->data;
	}
	if (size >= sizeof(struct fi_cq_tagged_entry))
		((struct fi_cq_tagged_entry *)out)->tag = wr->flags & FI_TAGGED ? wr->tag : 0;
	if (read->sources)
		read->sources[read->taken] = wr->source;
	read->taken++;
}

int ucm_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
                void *context);
/* The CQ behind @fid, or NULL if it is no CQ of @domain. */
struct ucm_cq *ucm_cq_of(struct fid *fid, const struct ucm_domain *domain);
int ucm_cq_trywait(struct fid *fid);
/* Frees @block, which holds @deferred, once a read finds the CQ empty or it is closed. */
void ucm_cq_free_later(struct ucm_cq *cq, struct ucm_deferred_free *deferred, void *block);

#endif
