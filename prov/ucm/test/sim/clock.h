/* SPDX-License-Identifier: BSD-2-Clause */
/* A fake clock, and the tasks that wait for it. */
#ifndef UCM_TEST_CLOCK_H
#define UCM_TEST_CLOCK_H

#include "base/timer.h"

/* An arbitrary start, so that no time is 0. */
#define START_TIME (1000 * UCM_SECOND)

struct task {
	struct ucm_timer timer;
	void (*run)(struct task *task);
};

struct clock {
	uint64_t now;
	struct ucm_timers tasks;
};

/* Moves @task if it is already waiting. UCM_NEVER cancels it. */
void clock_at(struct clock *clock, struct task *task, uint64_t time);
/* Runs the next task that is due by @limit. If there is none, returns false. */
bool clock_step(struct clock *clock, uint64_t limit);

#endif
