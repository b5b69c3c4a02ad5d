/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/ah_table.h"

#include <errno.h>
#include <stdlib.h>
#include <uthash.h>

#include "agent/progress.h"
#include "agent/state.h"
#include "base/macros.h"
#include "util/os.h"

/*
 * Programs expect a first send to a live host to succeed, so it waits this long for the worker.
 * The wait is counted in steps, so that a pause of this process uses up only one.
 */
#define WAIT_STEP (10 * UCM_MSEC)
#define WAIT_STEPS 25

struct ucm_ah_slot {
	struct ucm_path path;
	struct ucm_ah_table *table;
	struct ucm_job job; /* under the agent's lock */
	UT_hash_handle hh;
	LIST_ENTRY(ucm_ah_slot) link; /* on the unused list once refs is 0 */
	size_t refs;
	struct ucm_ah *ah;
	int err;     /* of the last attempt, until a caller has been told */
	bool making; /* an attempt is queued or running */
	bool silent; /* a wait timed out, so no send waits again until an attempt succeeds */
};

void ucm_ah_table_init(struct ucm_ah_table *table, struct ucm_agent *agent, struct ibv_pd *pd,
                       struct ucm_lock *lock)
{
	*table = (struct ucm_ah_table){ .agent = agent, .pd = pd, .lock = lock };
	TAILQ_INIT(&table->first_attempts.waiting);
	TAILQ_INIT(&table->retries.waiting);
	pthread_cond_init(&table->made, NULL);
}

static void slots_free(struct ucm_ah_table *table, bool all)
{
	struct ucm_ah_slots doomed = LIST_HEAD_INITIALIZER(doomed);
	struct ucm_ah_slot *next;

	ucm_lock(table->lock);
	for (struct ucm_ah_slot *slot = LIST_FIRST(&table->unused); slot; slot = next) {
		next = LIST_NEXT(slot, link);
		if (all || !slot->making) {
			LIST_REMOVE(slot, link);
			LIST_INSERT_HEAD(&doomed, slot, link);
		}
	}
	table->has_unused = false;
	ucm_unlock(table->lock);

	for (struct ucm_ah_slot *slot = LIST_FIRST(&doomed); slot; slot = next) {
		next = LIST_NEXT(slot, link);
		/* Even a job that has made its handle may not have returned yet. */
		ucm_agent_lock(table->agent);
		ucm_job_cancel(&table->agent->jobs, &slot->job);
		ucm_agent_unlock(table->agent);
		ucm_ah_put(slot->ah);
		free(slot);
	}
}

void ucm_ah_table_reap(struct ucm_ah_table *table)
{
	if (atomic_load_explicit(&table->has_unused, memory_order_relaxed))
		slots_free(table, false);
}

void ucm_ah_table_close(struct ucm_ah_table *table)
{
	slots_free(table, true);
	pthread_cond_destroy(&table->made);
}

static void handle_make(struct ucm_ah_slot *slot)
{
	struct ucm_ah_table *table = slot->table;
	struct ucm_ah *ah = NULL, *old;
	const int err = ucm_ah_create(&table->agent->dev, table->pd, &slot->path, &ah);

	ucm_lock(table->lock);
	old = slot->ah;
	slot->ah = ah;
	slot->err = err;
	slot->making = false;
	if (!err)
		slot->silent = false;
	if (!slot->refs)
		table->has_unused = true;
	pthread_cond_broadcast(&table->made);
	ucm_unlock(table->lock);
	ucm_ah_put(old);
}

static void job_run(struct ucm_job *job)
{
	struct ucm_ah_slot *slot = ucm_container_of(job, struct ucm_ah_slot, job);
	struct ucm_agent *agent = slot->table->agent;

	ucm_unlock(&agent->lock);
	handle_make(slot);
	ucm_agent_lock(agent);
}

struct ucm_ah_slot *ucm_ah_slot_attach(struct ucm_ah_table *table, const struct ucm_path *path)
{
	struct ucm_ah_slot *slot;

	ucm_assert_held(table->lock);
	HASH_FIND(hh, table->by_path, path, sizeof(*path), slot);
	if (slot) {
		slot->refs++;
		return slot;
	}
	slot = malloc(sizeof(*slot));
	if (!slot)
		return NULL;
	*slot = (struct ucm_ah_slot){
		.path = *path, .table = table, .job.run = job_run, .refs = 1
	};
	HASH_ADD(hh, table->by_path, path, sizeof(slot->path), slot);
	if (slot->hh.tbl)
		return slot;
	free(slot);
	return NULL;
}

void ucm_ah_slot_detach(struct ucm_ah_slot *slot)
{
	struct ucm_ah_table *table = slot->table;

	ucm_assert_held(table->lock);
	if (--slot->refs)
		return;
	HASH_DEL(table->by_path, slot);
	LIST_INSERT_HEAD(&table->unused, slot, link);
	table->has_unused = true;
}

/* Drops the table's lock meanwhile. */
static void attempt_start(struct ucm_ah_slot *slot)
{
	struct ucm_ah_table *table = slot->table;
	struct ucm_job_group *group = slot->silent ? &table->retries : &table->first_attempts;
	struct ucm_agent *agent = table->agent;

	slot->making = true;
	ucm_unlock(table->lock);
	if (!ucm_dev_path_needs_neighbour(&agent->dev, &slot->path)) {
		handle_make(slot);
	} else {
		ucm_agent_lock(agent);
		slot->job.group = group;
		ucm_job_submit(&agent->jobs, &slot->job, false);
		ucm_agent_unlock(agent);
	}
	ucm_lock(table->lock);
}

static int handle_await(struct ucm_ah_slot *slot, struct ucm_ah **ah)
{
	struct ucm_ah_table *table = slot->table;
	int err;

	if (!slot->making && !slot->err)
		attempt_start(slot);
	for (int steps = 0; slot->making && !slot->silent;) {
		if (steps == WAIT_STEPS)
			slot->silent = true;
		else if (!ucm_cond_wait_until(&table->made, table->lock, ucm_now() + WAIT_STEP))
			steps++;
	}
	if (!slot->making && slot->ah) {
		*ah = ucm_ah_hold(slot->ah);
		return 0;
	}
	err = slot->err ? slot->err : -EAGAIN;
	slot->err = 0;
	return err;
}

int ucm_ah_slot_get(struct ucm_ah_slot *slot, struct ucm_ah **ah)
{
	int err;

	ucm_assert_held(slot->table->lock);
	if (ucm_ah_is_current(slot->ah, &slot->table->agent->dev)) {
		*ah = ucm_ah_hold(slot->ah);
		return 0;
	}
	slot->refs++;
	err = handle_await(slot, ah);
	ucm_ah_slot_detach(slot);
	return err;
}
