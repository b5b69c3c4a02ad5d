/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/close_wait.h"

#include <stdatomic.h>

#include "base/macros.h"

/* What the first stuck close leaves for those that follow it. */
#define RESERVE (300 * UCM_MSEC)
#define ALLOWANCE (UCM_CLOSE_SILENCE + RESERVE)
#define LEAST (2 * UCM_MSEC)

/* When the allowance is whole again. Threads that race lose a charge, which only adds waiting. */
static _Atomic uint64_t whole_at;

static uint64_t spent_at(uint64_t time)
{
	const uint64_t whole = whole_at;

	return whole > time ? MIN(whole - time, ALLOWANCE) : 0;
}

uint64_t ucm_close_wait_allowed(uint64_t now)
{
	const uint64_t left = ALLOWANCE - spent_at(now);

	return MAX(left - MIN(left / 2, RESERVE), LEAST);
}

void ucm_close_wait_charge(uint64_t waited, uint64_t now)
{
	whole_at = now + MIN(spent_at(now - waited) + waited, ALLOWANCE);
}
