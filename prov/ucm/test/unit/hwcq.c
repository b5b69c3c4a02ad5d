/* SPDX-License-Identifier: BSD-2-Clause */
/* Which hardware CQs a poll visits, and the pool's index of buckets. */
#include <criterion/criterion.h>

#include "base/macros.h"
#include "base/units.h"
#include "verbs/bucket.h"

#define COUNT 100

static struct ucm_lock lock = UCM_LOCK_INITIALIZER(UCM_RANK_CQ);
static struct ucm_hwcq hwcqs[COUNT];
static struct ucm_hwcq_set set;
static uint64_t now = UCM_SECOND;

static void setup(void)
{
	cr_assert_eq(ucm_hwcq_set_open(NULL, false, &lock, &set), 0);
	for (; set.count < COUNT; set.count++)
		TAILQ_INSERT_TAIL(&set.hwcqs, &hwcqs[set.count], link);
	ucm_lock(&lock);
}

TestSuite(hwcq, .init = setup);

static size_t choose_after(uint64_t pause)
{
	const struct ucm_hwcq *hwcq;
	size_t count = 0;

	now += pause;
	ucm_hwcq_set_choose(&set, now);
	SLIST_FOREACH(hwcq, &set.chosen, chosen_link)
		count++;
	return count;
}

Test(hwcq, a_tight_loop_polls_one_at_a_time_and_each_in_turn)
{
	choose_after(0);
	for (size_t i = 0; i < (size_t)2 * COUNT; i++) {
		cr_assert_eq(choose_after(1), 1);
		cr_assert(hwcqs[i % COUNT].chosen);
	}
}

Test(hwcq, a_caller_that_was_away_polls_all)
{
	cr_assert_eq(choose_after(0), COUNT);
	cr_assert_eq(choose_after(COUNT), 1);
	cr_assert_eq(choose_after(COUNT + 1), COUNT);
}

Test(hwcq, one_that_had_a_completion_is_polled_every_time_for_10_ms)
{
	choose_after(0);
	hwcqs[7].completed_at = now;
	for (int i = 1; i < 1000; i++) {
		cr_assert_leq(choose_after(10), 2);
		cr_assert(hwcqs[7].chosen);
	}
	cr_assert_eq(choose_after(10), 1);
}

Test(bucket, thousands_are_found_by_attributes_and_by_resource)
{
	static struct ucm_hwcq_set sets[4000], shared;
	static struct ucm_bucket *made[ARRAY_SIZE(sets)];
	struct ucm_buckets buckets;

	ucm_buckets_init(&buckets);
	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
			const struct ucm_qp_attr attr = { .send_set = &sets[i],
				                          .recv_set = i % 2 ? &shared : &sets[i] };
			struct ucm_bucket *bucket = ucm_bucket_get(&buckets, &attr);

			cr_assert(bucket == TAILQ_FIRST(&buckets.all) &&
			          (!pass || bucket == made[i]));
			made[i] = bucket;
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
		cr_assert(ucm_bucket_using(&buckets, &shared));
		cr_assert_eq(ucm_bucket_using(&buckets, &sets[i]), made[i]);
		ucm_bucket_free(&buckets, made[i]);
		cr_assert_null(ucm_bucket_using(&buckets, &sets[i]));
	}
	cr_assert_null(ucm_bucket_using(&buckets, &shared));
	ucm_buckets_destroy(&buckets);
}
