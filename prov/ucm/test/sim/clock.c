/* SPDX-License-Identifier: BSD-2-Clause */
#include "clock.h"

#include "base/macros.h"

void clock_at(struct clock *clock, struct task *task, uint64_t time)
{
	if (time == UCM_NEVER)
		ucm_timer_cancel(&clock->tasks, &task->timer);
	else
		ucm_timer_arm(&clock->tasks, &task->timer, MAX(time, clock->now));
}

bool clock_step(struct clock *clock, uint64_t limit)
{
	struct ucm_timer *timer = ucm_timers_pop(&clock->tasks, limit);
	struct task *task;

	if (!timer)
		return false;
	clock->now = timer->due;
	task = ucm_container_of(timer, struct task, timer);
	task->run(task);
	return true;
}
