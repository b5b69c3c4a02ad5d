/* SPDX-License-Identifier: BSD-2-Clause */
#include <criterion/criterion.h>

#include "util/close_wait.h"

static uint64_t now = UCM_SECOND;

/* Returns how long it took. */
static uint64_t close_stuck(size_t endpoints)
{
	const uint64_t start = now;

	while (endpoints--) {
		const uint64_t wait = ucm_close_wait_allowed(now);

		now += wait;
		ucm_close_wait_charge(wait, now);
	}
	return now - start;
}

Test(close_wait, the_first_close_gets_the_whole_silence)
{
	cr_assert_eq(close_stuck(1), UCM_CLOSE_SILENCE);
}

Test(close_wait, many_stuck_closes_take_under_three_seconds)
{
	cr_assert_lt(close_stuck(100), 3 * UCM_SECOND);
}

Test(close_wait, the_allowance_grows_back)
{
	close_stuck(100);
	cr_assert_gt(ucm_close_wait_allowed(now), 0);
	cr_assert_lt(ucm_close_wait_allowed(now + UCM_SECOND), UCM_SECOND);
	cr_assert_eq(ucm_close_wait_allowed(now + 3 * UCM_SECOND), UCM_CLOSE_SILENCE);
}
