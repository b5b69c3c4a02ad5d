/* SPDX-License-Identifier: BSD-2-Clause */
/* An application and a progress thread on a fake clock, which act on the lease's decisions. */
#include <criterion/criterion.h>

#include "agent/lease.h"
#include "base/macros.h"

static struct ucm_lease lease;
static uint64_t now = UCM_SECOND;
static uint64_t alarm_at = UCM_NEVER;
static size_t backlog;
static uint64_t oldest_at;

static struct {
	uint64_t send_wait; /* the longest */
	unsigned int posts;
	unsigned int alarm_moves;
	unsigned int wakeups;
} seen;

static void post(void)
{
	lease.flushed_at = now;
	if (!backlog)
		return;
	lease.traffic_at = now;
	seen.send_wait = MAX(seen.send_wait, now - oldest_at);
	seen.posts++;
	backlog = 0;
}

static void flush(void)
{
	if (!ucm_lease_batch_spans_calls(&lease, backlog, now))
		post();
}

/* Without a lease the thread sleeps on the channel, which UCM_NEVER stands for. */
static void thread_wake(void)
{
	const uint64_t end = ucm_lease_end(&lease, now);

	seen.wakeups++;
	flush();
	alarm_at = end ? MIN(end, ucm_lease_batch_deadline(&lease, backlog)) : UCM_NEVER;
}

static void time_pass(uint64_t span)
{
	const uint64_t until = now + span;

	while (alarm_at <= until) {
		cr_assert_geq(alarm_at, now);
		now = alarm_at;
		thread_wake();
	}
	now = until;
}

static void call_end(void)
{
	uint64_t moved;

	lease.progressed_at = now;
	flush();
	if (alarm_at == UCM_NEVER) {
		thread_wake();
		return;
	}
	moved = ucm_lease_alarm(&lease, backlog, alarm_at, UCM_NEVER, now);
	seen.alarm_moves += moved != alarm_at;
	alarm_at = moved;
}

/* As fi_connect() does. */
static void call_that_sends(void)
{
	if (!backlog++)
		oldest_at = now;
	if (ucm_lease_note_call(&lease, now))
		lease.received_at = now;
	call_end();
}

/* As an fi_eq_read() that finds the EQ empty does. */
static void call_that_polls(void)
{
	lease.received_at = lease.traffic_at = now;
	lease.burst = 0;
	call_end();
}

static void burst(unsigned int calls, uint64_t gap)
{
	while (calls--) {
		call_that_sends();
		time_pass(gap);
	}
}

Test(lease, the_last_datagram_of_a_burst_waits_at_most_4_ms)
{
	for (uint64_t gap = 1; gap < 6 * UCM_MSEC; gap += 37) {
		for (unsigned int calls = 1; calls < 80; calls++) {
			burst(calls, gap);
			time_pass(calls % 3 ? UCM_SECOND : 5 * UCM_MSEC);
			cr_assert_eq(backlog, 0);
		}
	}
	cr_assert_leq(seen.send_wait, 4 * UCM_MSEC);
	cr_assert_gt(seen.send_wait, 3 * UCM_MSEC, "no burst left a datagram to the alarm");
}

Test(lease, a_few_calls_are_not_batched)
{
	burst(4, 10);
	cr_assert_eq(seen.posts, 4);
	cr_assert_eq(seen.send_wait, 0);
}

Test(lease, slow_calls_are_not_batched_and_let_the_thread_sleep)
{
	burst(1000, 900);
	cr_assert_eq(seen.posts, 1000);
	cr_assert_eq(seen.send_wait, 0);
	cr_assert_leq(seen.alarm_moves, 1000 / 7);
	cr_assert_leq(seen.wakeups, 2);
}

Test(lease, nothing_is_batched_while_a_thread_waits)
{
	lease.waiters = 1;
	burst(100, 10);
	cr_assert_eq(seen.posts, 100);
}

Test(lease, a_burst_shares_posts_and_lets_the_thread_sleep)
{
	burst(1000, 200);
	cr_assert_leq(seen.posts, 1000 / 10);
	cr_assert_leq(seen.alarm_moves, seen.posts);
	cr_assert_leq(seen.wakeups, 2);
}

Test(lease, a_batch_has_at_most_32_datagrams)
{
	burst(4 + 3 * 32, 1);
	cr_assert_eq(seen.posts, 4 + 3);
	cr_assert_eq(backlog, 0);
}

Test(lease, a_poll_posts_the_batch)
{
	burst(10, 10);
	cr_assert_gt(backlog, 0);
	call_that_polls();
	cr_assert_eq(backlog, 0);
}

Test(lease, polling_keeps_the_thread_asleep_until_10_ms_after_the_last_poll)
{
	for (int i = 0; i < 10000; i++) {
		time_pass(30);
		call_that_polls();
	}
	cr_assert_eq(seen.wakeups, 1);
	cr_assert_leq(seen.alarm_moves, 100);
	time_pass(10 * UCM_MSEC);
	cr_assert_eq(alarm_at, UCM_NEVER, "the thread must be watching the CM QP again");
}

Test(lease, the_alarm_is_not_postponed_past_a_timer_or_without_polling)
{
	lease = (struct ucm_lease){ .progressed_at = now, .received_at = now, .traffic_at = now };
	cr_assert_eq(ucm_lease_alarm(&lease, 0, now, UCM_NEVER, now), now + UCM_LEASE_TIME);
	cr_assert_eq(ucm_lease_alarm(&lease, 0, now, now + 8 * UCM_MSEC, now), now + 8 * UCM_MSEC);
	lease.received_at -= UCM_LEASE_TIME;
	cr_assert_eq(ucm_lease_alarm(&lease, 0, now, UCM_NEVER, now), now);
}

Test(lease, a_waiter_holds_it_while_datagrams_come)
{
	lease.waiters = 1;
	ucm_lease_note_datagram(&lease, true, now);
	cr_assert_eq(ucm_lease_end(&lease, now + UCM_SECOND / 2), UCM_NEVER);
	cr_assert_eq(ucm_lease_alarm(&lease, 0, UCM_NEVER, UCM_NEVER, now), UCM_NEVER);
	cr_assert_eq(ucm_lease_end(&lease, now + UCM_SECOND), 0);
}

Test(lease, the_alarm_comes_back_when_the_last_waiter_leaves)
{
	lease.progressed_at = now;
	cr_assert_eq(ucm_lease_alarm(&lease, 0, UCM_NEVER, UCM_NEVER, now), now + UCM_LEASE_TIME);
}

Test(lease, the_keepalive_gives_none)
{
	lease.progressed_at = now;
	ucm_lease_note_datagram(&lease, true, now);
	cr_assert_eq(ucm_lease_end(&lease, now), 0);
	ucm_lease_note_datagram(&lease, false, now);
	cr_assert_eq(ucm_lease_end(&lease, now), now + UCM_LEASE_TIME);
}

Test(lease, it_grows_to_a_limit_while_calls_outlast_it)
{
	lease.progressed_at = lease.traffic_at = now;
	ucm_lease_note_alarm(&lease, true, 1);
	cr_assert_eq(ucm_lease_end(&lease, now), now + 4 * UCM_LEASE_TIME);
	for (int i = 0; i < 100; i++)
		ucm_lease_note_alarm(&lease, true, 1);
	cr_assert_eq(ucm_lease_end(&lease, now), now + UCM_LEASE_TIME_MAX);

	ucm_lease_note_alarm(&lease, false, 1);
	cr_assert_eq(ucm_lease_length(&lease), 4 * UCM_LEASE_TIME);
	ucm_lease_note_alarm(&lease, true, 0);
	cr_assert_eq(ucm_lease_length(&lease), UCM_LEASE_TIME);
}
