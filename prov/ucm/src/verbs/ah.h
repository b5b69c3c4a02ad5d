/* SPDX-License-Identifier: BSD-2-Clause */
/* Counted address handles. Every send in flight holds one, since the adapter may yet read it. */
#ifndef UCM_AH_H
#define UCM_AH_H

#include "verbs/dev.h"

struct ucm_ah {
	struct ibv_ah *ah;
	unsigned int generation;
	atomic_uint refs;
};

/* Gives one reference. On RoCE this blocks while the kernel resolves the neighbour. */
int ucm_ah_create(struct ucm_dev *dev, struct ibv_pd *pd, const struct ucm_path *path,
                  struct ucm_ah **ah);
/* Accepts NULL. */
void ucm_ah_put(struct ucm_ah *ah);

static inline struct ucm_ah *ucm_ah_hold(struct ucm_ah *ah)
{
	atomic_fetch_add_explicit(&ah->refs, 1, memory_order_relaxed);
	return ah;
}

/* False for NULL, and for a handle made before the port last changed. */
static inline bool ucm_ah_is_current(const struct ucm_ah *ah, const struct ucm_dev *dev)
{
	return ah && ah->generation == atomic_load_explicit(&dev->generation, memory_order_relaxed);
}

#endif
