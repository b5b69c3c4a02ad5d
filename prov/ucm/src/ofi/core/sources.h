/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoints that move data in software for a CQ, a counter, an address vector or a domain.
 * Reading or changing such an object has to call them, before it takes its own lock.
 */
#ifndef UCM_OFI_CORE_SOURCES_H
#define UCM_OFI_CORE_SOURCES_H

#include <rdma/fabric.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "util/addr.h"
#include "util/lock.h"

struct ucm_cq_read;
struct ucm_ep;
struct ucm_region;

/* Each is called with the list's lock, and takes the endpoint's. */
struct ucm_source_ops {
	/* Does what is due, without blocking. */
	void (*progress)(struct ucm_ep *ep);
	/* The same for a read of a CQ, to which it may hand entries; see ucm_cq_hand_over(). */
	void (*read)(struct ucm_ep *ep, struct ucm_cq_read *read);
	/* The caller is about to sleep, so the endpoint's thread must take over now. */
	void (*yield)(struct ucm_ep *ep);
	/* @name has been removed from the address vector, where it was @addr. */
	void (*name_removed)(struct ucm_ep *ep, fi_addr_t addr, const struct ucm_addr *name);
	/* @region can no longer be found by its key. On return the endpoint is done with it. */
	void (*region_closed)(struct ucm_ep *ep, const struct ucm_region *region);
};

/* One endpoint's place on one list. */
struct ucm_source {
	const struct ucm_source_ops *ops;
	struct ucm_ep *ep;
	struct ucm_sources *list; /* NULL unless it is on one */
	LIST_ENTRY(ucm_source) link;
};

struct ucm_sources {
	struct ucm_lock lock;
	LIST_HEAD(, ucm_source) all;
	atomic_bool any; /* lets an object with none skip the lock */
};

void ucm_sources_init(struct ucm_sources *sources);
void ucm_sources_destroy(struct ucm_sources *sources);

/* Puts @source, which has its ops and endpoint, on the list, unless that endpoint is there. */
void ucm_sources_add(struct ucm_sources *sources, struct ucm_source *source);
/* On return no call through @source is running. Accepts one that is on no list. */
void ucm_source_remove(struct ucm_source *source);

static inline bool ucm_sources_exist(const struct ucm_sources *sources)
{
	return atomic_load_explicit(&sources->any, memory_order_relaxed);
}

static inline void ucm_sources_progress(struct ucm_sources *sources)
{
	const struct ucm_source *source;

	if (!ucm_sources_exist(sources))
		return;
	ucm_lock_fast(&sources->lock);
	LIST_FOREACH(source, &sources->all, link)
		source->ops->progress(source->ep);
	ucm_unlock_fast(&sources->lock);
}

void ucm_sources_yield(struct ucm_sources *sources);

#endif
