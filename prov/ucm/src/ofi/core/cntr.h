/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion counters. Only FI_EP_RDM endpoints can be bound to one. */
#ifndef UCM_OFI_CORE_CNTR_H
#define UCM_OFI_CORE_CNTR_H

#include "ofi/core/domain.h"
#include "ofi/core/sources.h"
#include "util/wakeup.h"

struct ucm_cntr {
	struct fid_cntr fid;
	struct ucm_domain *domain;
	enum fi_wait_obj wait_obj;
	atomic_size_t refs;
	struct ucm_sources sources;
	_Atomic uint64_t value;
	_Atomic uint64_t errors;
	/* Threads in fi_cntr_wait(), and 1 once fi_trywait() was called. With none, no lock. */
	atomic_uint watchers;

	struct ucm_lock lock; /* guards the rest */
	pthread_cond_t changed;
	struct ucm_wakeup wakeup; /* open only if the wait object is a descriptor */
	uint64_t seen_value;      /* by the last fi_trywait() */
	uint64_t seen_errors;
};

int ucm_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
                  void *context);
/* The counter behind @fid, or NULL if it is no counter of @domain. */
struct ucm_cntr *ucm_cntr_of(struct fid *fid, const struct ucm_domain *domain);
int ucm_cntr_trywait(struct fid *fid);

void ucm_cntr_wake(struct ucm_cntr *cntr);

/* Counts one operation. Accepts NULL. */
static inline void ucm_cntr_count(struct ucm_cntr *cntr, bool failed)
{
	if (!cntr)
		return;
	atomic_fetch_add(failed ? &cntr->errors : &cntr->value, 1);
	if (cntr->watchers)
		ucm_cntr_wake(cntr);
}

#endif
