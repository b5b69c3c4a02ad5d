/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A function of a libfabric object that one of the agent's workers runs with no lock held: at a
 * given time, or when the adapter reports a failure. Calls take the agent's lock themselves.
 */
#ifndef UCM_AGENT_TASK_H
#define UCM_AGENT_TASK_H

#include "agent/agent.h"
#include "agent/jobs.h"

/* Embedded in its owner. The first two fields are fixed, and the agent's lock guards the rest. */
struct ucm_task {
	struct ucm_agent *agent;
	void (*run)(struct ucm_task *task);
	struct ucm_job job;
	bool cancelled;
	bool watching;
	struct ucm_qp *qp;
	LIST_ENTRY(ucm_task) entry; /* among the agent's watchers */
};

void ucm_task_init(struct ucm_task *task, struct ucm_agent *agent,
                   void (*run)(struct ucm_task *task));
/* Runs the task at @due, unless it is to run sooner. May be called with a CQ's lock held. */
void ucm_task_schedule(struct ucm_task *task, uint64_t due);
/* Runs the task when the device is lost, and when @qp has a fatal event unless that is NULL. */
void ucm_task_watch(struct ucm_task *task, struct ucm_qp *qp);
/* On return the task never runs again. Hold no lock that it takes. */
void ucm_task_cancel(struct ucm_task *task);

/* For thread.c: runs the tasks that watch the device. */
void ucm_tasks_device_lost(struct ucm_agent *agent);

#endif
