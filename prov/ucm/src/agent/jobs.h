/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Verbs calls that can take milliseconds, made without the agent's lock. One that is expected to
 * be quick runs on the application thread that caused it, which saves waking a worker. The rest
 * go to worker threads, where they overlap and one that stalls holds up no other.
 *
 * The agent's lock guards everything here. Only ucm_jobs_start() and ucm_jobs_stop() take it.
 */
#ifndef UCM_AGENT_JOBS_H
#define UCM_AGENT_JOBS_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "base/timer.h"
#include "util/counters.h"
#include "util/lock.h"

#define UCM_WORKERS_MAX 32

struct ucm_job;
TAILQ_HEAD(ucm_job_list, ucm_job);

/* Jobs that would stall together. Only a few run at once, so they cannot occupy every worker. */
struct ucm_job_group {
	struct ucm_job_list waiting;
	unsigned int running; /* on workers */
	bool serial;          /* its jobs are too short to gain from a second worker */
};

struct ucm_job {
	/* Entered with the lock held; drops it around the slow call. */
	void (*run)(struct ucm_job *job);
	/* Optional. Follows a run after which the job is not queued again, and may free it. */
	void (*done)(struct ucm_job *job);
	struct ucm_job_group *group; /* may be NULL; must outlive a run */
	struct ucm_job_list *list;
	TAILQ_ENTRY(ucm_job) link;
	struct ucm_timer timer;
	bool running;
	bool again;
	bool quick;
};

struct ucm_jobs {
	struct ucm_lock *lock;
	struct ucm_counters *counters;
	/* Called by a worker after each job, to act on what the job caused. */
	void (*after_job)(struct ucm_jobs *jobs);
	struct ucm_job_list quick;
	struct ucm_job_list slow;
	struct ucm_timers timers;
	pthread_cond_t work;
	pthread_cond_t done;
	unsigned int idle;   /* workers asleep */
	unsigned int waking; /* workers called that have yet to look for work */
	unsigned int count;
	bool stopping;
	uint64_t called_at;
	uint64_t hand_over_time; /* smoothed: from calling a worker until it looks for work */
	pthread_t workers[UCM_WORKERS_MAX];
};

/* Starts the first worker. Returns 0 or a negative errno; ucm_jobs_stop() follows either way. */
int ucm_jobs_start(struct ucm_jobs *jobs, struct ucm_lock *lock, struct ucm_counters *counters,
                   void (*after_job)(struct ucm_jobs *));
/* Joins the workers. Jobs that have not begun stay queued. */
void ucm_jobs_stop(struct ucm_jobs *jobs);

/* Makes @job run once more. It never runs twice at the same time. */
void ucm_job_submit(struct ucm_jobs *jobs, struct ucm_job *job, bool quick);
/* Gives @job to the workers at @due, unless it is already due sooner. */
void ucm_job_submit_at(struct ucm_jobs *jobs, struct ucm_job *job, uint64_t due);
/* Submits the jobs that are due. */
void ucm_jobs_expire(struct ucm_jobs *jobs, uint64_t now);
/* On return @job is neither due, queued nor running. May drop the lock to wait. */
void ucm_job_cancel(struct ucm_jobs *jobs, struct ucm_job *job);

static inline bool ucm_job_is_pending(const struct ucm_job *job)
{
	return job->list || job->running;
}

/* Runs the first quick job on this thread. There must be one. */
void ucm_jobs_run_quick(struct ucm_jobs *jobs);
/* Gives the slow jobs to the workers, and with @all the quick ones too. */
void ucm_jobs_hand_over(struct ucm_jobs *jobs, bool all);

#endif
