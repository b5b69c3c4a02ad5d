/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The address handles of an address vector, one for each remote port. On RoCE, making one blocks
 * until the neighbour answers or the kernel gives up, so a worker of the agent does it.
 */
#ifndef UCM_AGENT_AH_TABLE_H
#define UCM_AGENT_AH_TABLE_H

#include "agent/agent.h"
#include "agent/jobs.h"
#include "verbs/ah.h"

struct ucm_ah_slot;

struct ucm_ah_table {
	struct ucm_agent *agent;
	struct ibv_pd *pd;
	/* Under the agent's lock. Silent hosts' retries do not hold up another's first attempt. */
	struct ucm_job_group first_attempts;
	struct ucm_job_group retries;

	struct ucm_lock *lock; /* the owner's; guards the rest, and the slots */
	pthread_cond_t made;
	struct ucm_ah_slot *by_path;
	LIST_HEAD(ucm_ah_slots, ucm_ah_slot) unused;
	atomic_bool has_unused; /* may be read without the lock */
};

/* These three are called with no lock held. */
void ucm_ah_table_init(struct ucm_ah_table *table, struct ucm_agent *agent, struct ibv_pd *pd,
                       struct ucm_lock *lock);
/* Every slot must have been detached. Waits for handles that are being made. */
void ucm_ah_table_close(struct ucm_ah_table *table);
/* Destroys the handles of the slots that have lost their last reference. */
void ucm_ah_table_reap(struct ucm_ah_table *table);

/* Gives a reference, or NULL without memory. */
struct ucm_ah_slot *ucm_ah_slot_attach(struct ucm_ah_table *table, const struct ucm_path *path);
void ucm_ah_slot_detach(struct ucm_ah_slot *slot);
/*
 * Gives a reference to the slot's handle, -EAGAIN while that is being made, or once the reason why
 * it could not be. May drop the lock, which must be the only one held, for a short wait.
 */
int ucm_ah_slot_get(struct ucm_ah_slot *slot, struct ucm_ah **ah);

#endif
