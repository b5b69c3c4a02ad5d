/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/task.h"

#include "agent/progress.h"
#include "agent/state.h"
#include "base/macros.h"
#include "util/log.h"

static void job_run(struct ucm_job *job)
{
	struct ucm_task *task = ucm_container_of(job, struct ucm_task, job);

	ucm_unlock(&task->agent->lock);
	task->run(task);
	ucm_agent_lock(task->agent);
}

static void task_submit(struct ucm_task *task)
{
	ucm_job_submit(&task->agent->jobs, &task->job, false);
}

static void qp_event(void *user, enum ibv_event_type type)
{
	struct ucm_task *task = user;

	if (type == IBV_EVENT_COMM_EST)
		return;
	ucm_warn("QP %#x: %s", task->qp->qp->qp_num, ibv_event_type_str(type));
	task_submit(task);
}

void ucm_task_init(struct ucm_task *task, struct ucm_agent *agent,
                   void (*run)(struct ucm_task *task))
{
	*task = (struct ucm_task){ .agent = agent, .run = run, .job.run = job_run };
}

void ucm_task_schedule(struct ucm_task *task, uint64_t due)
{
	struct ucm_agent *agent = task->agent;

	ucm_agent_lock(agent);
	if (!task->cancelled)
		ucm_job_submit_at(&agent->jobs, &task->job, due);
	ucm_agent_unlock(agent);
}

void ucm_task_watch(struct ucm_task *task, struct ucm_qp *qp)
{
	struct ucm_agent *agent = task->agent;

	ucm_agent_lock(agent);
	LIST_INSERT_HEAD(&agent->watchers, task, entry);
	task->watching = true;
	task->qp = qp;
	if (qp) {
		qp->event = qp_event;
		qp->user = task;
	}
	if (agent->dead)
		task_submit(task);
	ucm_agent_unlock(agent);
}

void ucm_task_cancel(struct ucm_task *task)
{
	struct ucm_agent *agent = task->agent;

	ucm_agent_lock(agent);
	task->cancelled = true;
	if (task->watching)
		LIST_REMOVE(task, entry);
	if (task->qp)
		task->qp->user = NULL;
	task->watching = false;
	task->qp = NULL;
	ucm_job_cancel(&agent->jobs, &task->job);
	ucm_agent_unlock(agent);
}

void ucm_tasks_device_lost(struct ucm_agent *agent)
{
	struct ucm_task *task;

	ucm_assert_held(&agent->lock);
	LIST_FOREACH(task, &agent->watchers, entry)
		task_submit(task);
}
