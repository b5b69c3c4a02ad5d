/* SPDX-License-Identifier: BSD-2-Clause */
#include <criterion/criterion.h>

#include "util/timeout.h"

static struct ucm_timeout timeout = { .silence = UCM_SECOND, .total = 3 * UCM_SECOND };
static uint64_t now = UCM_SECOND;

/* Looks once a millisecond, with @progress less work left each time. Returns how often. */
static size_t look_to_the_end(size_t left, size_t progress)
{
	size_t looks = 0;

	for (; ucm_timeout_lasts(&timeout, left, now); left -= progress, now += UCM_MSEC)
		looks++;
	return looks;
}

Test(timeout, ends_with_the_work)
{
	cr_assert_eq(look_to_the_end(5, 1), 5);
}

Test(timeout, ends_after_silence)
{
	cr_assert_eq(look_to_the_end(5, 0), 1000);
}

Test(timeout, ends_at_the_total_despite_progress)
{
	cr_assert_eq(look_to_the_end(100000, 1), 3000);
}

Test(timeout, a_pause_of_this_process_is_not_the_peers_silence)
{
	cr_assert(ucm_timeout_lasts(&timeout, 5, now));
	now += 3600 * UCM_SECOND;
	cr_assert_eq(look_to_the_end(5, 0), 1000 - UCM_TIMEOUT_STEP / UCM_MSEC);
}
