/* SPDX-License-Identifier: BSD-2-Clause */
#include <criterion/criterion.h>

#include "agent/jobs.h"
#include "base/macros.h"

/* A job that stays in its slow call until the test opens its gate. */
struct gated {
	struct ucm_job job;
	bool open;
	int begun;
	int ended;
};

static struct ucm_lock lock = UCM_LOCK_INITIALIZER(UCM_RANK_AGENT);
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct ucm_counters counters;
static struct ucm_jobs jobs;

#define AWAIT(condition)     \
	while (!(condition)) \
	ucm_cond_wait(&changed, &lock)

static void gated_run(struct ucm_job *job)
{
	struct gated *gated = ucm_container_of(job, struct gated, job);

	gated->begun++;
	pthread_cond_broadcast(&changed);
	AWAIT(gated->open);
	gated->ended++;
	pthread_cond_broadcast(&changed);
}

static void gate_open(struct gated *gated)
{
	gated->open = true;
	pthread_cond_broadcast(&changed);
}

static void after_job(struct ucm_jobs *all)
{
	ucm_jobs_hand_over(all, true);
}

static void submit(struct gated *gated, struct ucm_job_group *group)
{
	gated->job.run = gated_run;
	gated->job.group = group;
	ucm_job_submit(&jobs, &gated->job, false);
	after_job(&jobs);
}

static void setup(void)
{
	cr_assert_eq(ucm_jobs_start(&jobs, &lock, &counters, after_job), 0);
	ucm_lock(&lock);
}

static void teardown(void)
{
	ucm_unlock(&lock);
	ucm_jobs_stop(&jobs);
}

TestSuite(jobs, .init = setup, .fini = teardown);

Test(jobs, a_stalled_group_leaves_workers_for_other_jobs)
{
	static struct gated stalled[2 * UCM_WORKERS_MAX], other = { .open = true };
	static struct ucm_job_group group = { .waiting = TAILQ_HEAD_INITIALIZER(group.waiting) };

	for (size_t i = 0; i < ARRAY_SIZE(stalled); i++)
		submit(&stalled[i], &group);
	submit(&other, NULL);
	AWAIT(other.ended);
	cr_assert_eq(group.running, 4);

	/* A job that is cancelled while it waits must not take the group's turn with it. */
	ucm_job_cancel(&jobs, &stalled[4].job);
	for (size_t i = 0; i < ARRAY_SIZE(stalled); i++)
		gate_open(&stalled[i]);
	for (size_t i = 0; i < ARRAY_SIZE(stalled); i++)
		AWAIT(i == 4 || stalled[i].ended);
	cr_assert_eq(stalled[4].begun, 0);
}

Test(jobs, a_serial_group_takes_one_worker_until_it_is_found_to_be_slow)
{
	static struct gated gated[8];
	static struct ucm_job_group group = { .waiting = TAILQ_HEAD_INITIALIZER(group.waiting),
		                              .serial = true };

	for (size_t i = 0; i < ARRAY_SIZE(gated); i++)
		submit(&gated[i], &group);
	AWAIT(gated[0].begun);
	gate_open(&gated[0]);
	AWAIT(gated[1].begun);
	cr_assert_eq(group.running, 1);
	cr_assert_eq(jobs.count, 1);

	group.serial = false;
	gate_open(&gated[1]);
	AWAIT(group.running == 4);
	for (size_t i = 0; i < ARRAY_SIZE(gated); i++)
		gate_open(&gated[i]);
	for (size_t i = 0; i < ARRAY_SIZE(gated); i++)
		AWAIT(gated[i].ended);
}

Test(jobs, a_job_submitted_while_it_runs_runs_once_more_afterwards)
{
	static struct gated gated, other = { .open = true };

	submit(&gated, NULL);
	AWAIT(gated.begun);
	submit(&gated, NULL);
	submit(&gated, NULL);
	submit(&other, NULL);
	AWAIT(other.ended);
	cr_assert_eq(gated.begun, 1);
	gate_open(&gated);
	AWAIT(gated.ended == 2);
	cr_assert_not(ucm_job_is_pending(&gated.job));
}

Test(jobs, cancelling_waits_for_the_run_and_prevents_the_next)
{
	static struct gated gated;

	submit(&gated, NULL);
	AWAIT(gated.begun);
	submit(&gated, NULL);
	gate_open(&gated);
	ucm_job_cancel(&jobs, &gated.job);
	cr_assert_eq(gated.ended, 1);
	cr_assert_not(ucm_job_is_pending(&gated.job));
}
