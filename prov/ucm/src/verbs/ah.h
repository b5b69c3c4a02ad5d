/* SPDX-License-Identifier: BSD-2-Clause */
/* Counted address handles. Every send in flight holds one, since the adapter may yet read it. */
#ifndef UCM_VERBS_AH_H
#define UCM_VERBS_AH_H

#include <sys/queue.h>

#include "verbs/dev.h"

struct ucm_ah {
	struct ibv_ah *ah;
	unsigned int generation;
	uint16_t bare_lid; /* its LID if it has no GRH but could have; otherwise 0 */
	atomic_uint refs;
	SLIST_ENTRY(ucm_ah) link; /* once it has no reference */
};

SLIST_HEAD(ucm_ah_list, ucm_ah);

/* Gives one reference. On RoCE this blocks while the kernel resolves the neighbour. */
int ucm_ah_create(struct ucm_dev *dev, struct ibv_pd *pd, const struct ucm_path *path,
                  struct ucm_ah **ah);
/* Accepts NULL. */
void ucm_ah_put(struct ucm_ah *ah);
/* The same for a caller that must not block: the last reference moves the handle to @unused. */
void ucm_ah_put_later(struct ucm_ah *ah, struct ucm_ah_list *unused);
/* Destroys those handles, and leaves the list empty. */
void ucm_ah_list_destroy(struct ucm_ah_list *unused);

static inline struct ucm_ah *ucm_ah_hold(struct ucm_ah *ah)
{
	atomic_fetch_add_explicit(&ah->refs, 1, memory_order_relaxed);
	return ah;
}

/* False for NULL, and for a handle made before the port last changed or its peer sent a GRH. */
static inline bool ucm_ah_is_current(const struct ucm_ah *ah, const struct ucm_dev *dev)
{
	return ah &&
	       ah->generation == atomic_load_explicit(&dev->generation, memory_order_relaxed) &&
	       !ucm_dev_lid_needs_grh(dev, ah->bare_lid);
}

#endif
