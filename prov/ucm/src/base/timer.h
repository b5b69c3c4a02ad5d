/* SPDX-License-Identifier: BSD-2-Clause */
/* Timers in a pairing heap. It is intrusive, so arming one cannot fail. Zeroed is idle or empty. */
#ifndef UCM_TIMER_H
#define UCM_TIMER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/units.h"

struct ucm_timer {
	struct ucm_timer *child;
	struct ucm_timer *next;
	struct ucm_timer **link; /* what points at this timer; NULL while it is idle */
	uint64_t due;
};

struct ucm_timers {
	struct ucm_timer *first;
};

/* Moves @timer if it is already armed. */
void ucm_timer_arm(struct ucm_timers *timers, struct ucm_timer *timer, uint64_t due);
/* Does nothing to an idle timer. */
void ucm_timer_cancel(struct ucm_timers *timers, struct ucm_timer *timer);
/* Takes out the earliest timer if it is due at @now. */
struct ucm_timer *ucm_timers_pop(struct ucm_timers *timers, uint64_t now);

static inline uint64_t ucm_timers_next(const struct ucm_timers *timers)
{
	return timers->first ? timers->first->due : UCM_NEVER;
}

/* Rounds @time up to a multiple of @grain, a power of two, so that neighbours share a wake-up. */
static inline uint64_t ucm_timer_round(uint64_t time, uint64_t grain)
{
	return (time + grain - 1) & ~(grain - 1);
}

#endif
