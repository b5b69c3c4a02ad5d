/* SPDX-License-Identifier: BSD-2-Clause */
/* The index and the timer heap, against simple models. */
#include "rig.h"

Test(structures, ids_differ_for_a_whole_cycle_of_generations)
{
	static uint32_t ids[1024];
	struct ucm_random random = { .key = { 1, 2 } };
	struct ucm_index index;
	int clashes = 0;

	ucm_index_init(&index, &random);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		struct ucm_cm_conn *conn = ucm_index_get(&index);

		ids[i] = conn->id;
		clashes += ucm_index_slot(conn) || ucm_index_find(&index, ids[i]) != conn;
		for (size_t j = 0; j < i; j++)
			clashes += !!ucm_index_find(&index, ids[j]);
		ucm_index_put(&index, conn);
	}
	cr_expect_eq(clashes, 0);
	cr_expect_eq(ucm_index_get(&index)->id, ids[0]);
	ucm_index_destroy(&index);
}

Test(structures, ids_and_first_ports_depend_on_the_secret, .init = rig_start, .fini = rig_stop)
{
	struct ucm_end first;

	begin_connect();
	first = rig.sent.src;
	rig.config.seed[1]++;
	rig_restart();
	begin_connect();
	cr_expect(first.id != rig.sent.src.id && first.port != rig.sent.src.port &&
	          first.incarnation != rig.sent.src.incarnation);
}

Test(structures, the_heap_gives_timers_in_order)
{
	static struct ucm_timer timers[200];
	struct ucm_random random = { 0 };
	struct ucm_timers heap_of_timers = { 0 };
	int wrong = 0;

	for (int step = 0; step < 20000; step++) {
		struct ucm_timer *timer = &timers[ucm_random_below(&random, ARRAY_SIZE(timers))];
		uint64_t earliest = UINT64_MAX;

		if (step % 5 == 0)
			ucm_timer_cancel(&heap_of_timers, timer);
		else if (step % 7 == 0)
			ucm_timers_pop(&heap_of_timers, 500);
		else
			ucm_timer_arm(&heap_of_timers, timer, ucm_random_below(&random, 1000));
		for (size_t i = 0; i < ARRAY_SIZE(timers); i++) {
			if (timers[i].link)
				earliest = MIN(earliest, timers[i].due);
		}
		wrong += ucm_timers_next(&heap_of_timers) != earliest;
	}
	cr_expect_eq(wrong, 0);
}

Test(structures, an_established_connection_takes_at_most_256_bytes, .init = rig_start,
     .fini = rig_stop)
{
	long before = heap.bytes;

	for (int i = 0; i < 10000; i++)
		reach(UCM_ESTABLISHED, false);
	cr_expect_leq((heap.bytes - before) / 10000, 256);
}
