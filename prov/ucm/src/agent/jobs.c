/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/jobs.h"

#include "base/macros.h"
#include "util/lock.h"
#include "util/os.h"

#define GROUP_WIDTH 4

static void job_queue(struct ucm_job_list *list, struct ucm_job *job)
{
	TAILQ_INSERT_TAIL(list, job, link);
	job->list = list;
}

static struct ucm_job *job_unqueue(struct ucm_job *job)
{
	TAILQ_REMOVE(job->list, job, link);
	job->list = NULL;
	return job;
}

static unsigned int group_room(const struct ucm_job_group *group)
{
	const unsigned int width = group->serial ? 1 : GROUP_WIDTH;

	return width - MIN(group->running, width);
}

static void group_admit(struct ucm_jobs *jobs, struct ucm_job_group *group)
{
	for (unsigned int room = group ? group_room(group) : 0;
	     room && !TAILQ_EMPTY(&group->waiting); room--)
		job_queue(&jobs->slow, job_unqueue(TAILQ_FIRST(&group->waiting)));
}

static void job_run(struct ucm_jobs *jobs, struct ucm_job *job, bool on_worker)
{
	struct ucm_job_group *group = job->group;

	job->running = true;
	if (group)
		group->running += on_worker;
	if (on_worker)
		ucm_jobs_hand_over(jobs, false);
	job->run(job);
	if (group)
		group->running -= on_worker;
	group_admit(jobs, group);
	job->running = false;
	if (job->again) {
		job->again = false;
		ucm_job_submit(jobs, job, job->quick);
	} else if (job->done) {
		job->done(job);
	}
	pthread_cond_broadcast(&jobs->done);
}

/* The first slow job that may run now. Those before it go to wait in their groups. */
static struct ucm_job *slow_first(struct ucm_jobs *jobs)
{
	struct ucm_job *job;

	while ((job = TAILQ_FIRST(&jobs->slow)) && job->group && !group_room(job->group))
		job_queue(&job->group->waiting, job_unqueue(job));
	return job;
}

static void *worker_run(void *arg);

static int worker_call(struct ucm_jobs *jobs)
{
	int err = 0;

	if (jobs->waking || jobs->stopping)
		return 0;
	jobs->called_at = ucm_now();
	if (jobs->idle) {
		pthread_cond_signal(&jobs->work);
		jobs->waking++;
	} else if (jobs->count < UCM_WORKERS_MAX) {
		err = ucm_thread_start(&jobs->workers[jobs->count], "ucm-worker", worker_run, jobs);
		jobs->count += !err;
		jobs->waking += !err;
	}
	return err;
}

static void worker_woke(struct ucm_jobs *jobs)
{
	const uint64_t sample = ucm_now() - jobs->called_at;

	if (jobs->waking)
		jobs->hand_over_time =
		        jobs->hand_over_time ? (7 * jobs->hand_over_time + sample) / 8 : sample;
	jobs->waking = 0;
}

/* Workers are called one at a time, each by the one before, for as long as work is left over. */
static void *worker_run(void *arg)
{
	struct ucm_jobs *jobs = arg;

	ucm_lock(jobs->lock);
	worker_woke(jobs);
	while (!jobs->stopping) {
		struct ucm_job *job = slow_first(jobs);

		if (!job) {
			jobs->idle++;
			ucm_cond_wait(&jobs->work, jobs->lock);
			jobs->idle--;
			worker_woke(jobs);
			continue;
		}
		ucm_count(&jobs->counters->jobs_handed_over);
		job_run(jobs, job_unqueue(job), true);
		/* This worker takes the next job itself, so after_job need call no other. */
		jobs->waking++;
		jobs->after_job(jobs);
		jobs->waking--;
	}
	ucm_unlock(jobs->lock);
	return NULL;
}

int ucm_jobs_start(struct ucm_jobs *jobs, struct ucm_lock *lock, struct ucm_counters *counters,
                   void (*after_job)(struct ucm_jobs *))
{
	int err;

	*jobs = (struct ucm_jobs){ .lock = lock, .counters = counters, .after_job = after_job };
	TAILQ_INIT(&jobs->quick);
	TAILQ_INIT(&jobs->slow);
	pthread_cond_init(&jobs->work, NULL);
	pthread_cond_init(&jobs->done, NULL);
	ucm_lock(lock);
	err = worker_call(jobs);
	ucm_unlock(lock);
	return err;
}

void ucm_jobs_stop(struct ucm_jobs *jobs)
{
	ucm_lock(jobs->lock);
	jobs->stopping = true;
	pthread_cond_broadcast(&jobs->work);
	ucm_unlock(jobs->lock);
	ucm_assert_may_block();
	while (jobs->count)
		pthread_join(jobs->workers[--jobs->count], NULL);
}

void ucm_job_submit(struct ucm_jobs *jobs, struct ucm_job *job, bool quick)
{
	ucm_assert_held(jobs->lock);
	job->quick = quick;
	if (job->running)
		job->again = true;
	else if (!job->list)
		job_queue(quick ? &jobs->quick : &jobs->slow, job);
}

void ucm_job_submit_at(struct ucm_jobs *jobs, struct ucm_job *job, uint64_t due)
{
	ucm_assert_held(jobs->lock);
	if (!job->timer.link || due < job->timer.due)
		ucm_timer_arm(&jobs->timers, &job->timer, due);
}

void ucm_jobs_expire(struct ucm_jobs *jobs, uint64_t now)
{
	struct ucm_timer *timer;

	ucm_assert_held(jobs->lock);
	while ((timer = ucm_timers_pop(&jobs->timers, now)))
		ucm_job_submit(jobs, ucm_container_of(timer, struct ucm_job, timer), false);
}

void ucm_job_cancel(struct ucm_jobs *jobs, struct ucm_job *job)
{
	ucm_assert_held(jobs->lock);
	while (job->running) {
		job->again = false;
		ucm_cond_wait(&jobs->done, jobs->lock);
	}
	ucm_timer_cancel(&jobs->timers, &job->timer);
	if (job->list) {
		job_unqueue(job);
		/* It may have held its group's turn. */
		group_admit(jobs, job->group);
	}
}

void ucm_jobs_run_quick(struct ucm_jobs *jobs)
{
	ucm_assert_held(jobs->lock);
	ucm_count(&jobs->counters->jobs_inline);
	job_run(jobs, job_unqueue(TAILQ_FIRST(&jobs->quick)), false);
}

void ucm_jobs_hand_over(struct ucm_jobs *jobs, bool all)
{
	ucm_assert_held(jobs->lock);
	while (all && !TAILQ_EMPTY(&jobs->quick))
		job_queue(&jobs->slow, job_unqueue(TAILQ_FIRST(&jobs->quick)));
	/* If no further worker can be had, those that exist get to the job in time. */
	if (slow_first(jobs))
		(void)worker_call(jobs);
}
