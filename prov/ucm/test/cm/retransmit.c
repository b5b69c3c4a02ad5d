/* SPDX-License-Identifier: BSD-2-Clause */
/* Resends, windows, waits and the lifetime of records. */
#include "cm/peer.h"
#include "rig.h"

TestSuite(retransmit, .init = rig_start, .fini = rig_stop);

static void learn_round_trip(uint64_t time)
{
	for (int i = 0; i < 50; i++) {
		struct link *link = begin_connect();

		pass(time);
		hear(UCM_OP_REP);
		link_qp_ready(link, 0);
	}
	rig_log();
}

static void expect_between(uint64_t time, uint64_t least, uint64_t most)
{
	cr_expect(time >= least && time <= most, "%.1f ms is not from %.1f to %.1f",
	          (double)time / UCM_MSEC, (double)least / UCM_MSEC, (double)most / UCM_MSEC);
}

Test(retransmit, resends_follow_the_round_trip)
{
	rig.config.keepalive = 0;
	rig_restart();
	link_close(reach(UCM_REQ_SENT, true));
	reach(UCM_REQ_SENT, true);
	expect_between(await("REQ"), 30 * UCM_MSEC, 47 * UCM_MSEC);
	link_close(rig.link);

	learn_round_trip(100);
	reach(UCM_REQ_SENT, true);
	expect_between(await("REQ"), 5 * UCM_MSEC, 9 * UCM_MSEC);
	rig_log();
	expect_between(await("REQ"), 10 * UCM_MSEC, 17 * UCM_MSEC);
	link_close(rig.link);

	learn_round_trip(100 * UCM_MSEC);
	reach(UCM_REQ_SENT, true);
	expect_between(await("REQ"), 140 * UCM_MSEC, 250 * UCM_MSEC);
}

Test(retransmit, udapl_is_given_longer)
{
	rig.far.incarnation = UDAPL;
	learn_round_trip(100);
	reach(UCM_REQ_SENT, true);
	expect_between(await("REQ"), 200 * UCM_MSEC, 302 * UCM_MSEC);
}

Test(retransmit, udapl_settings_fix_the_schedule)
{
	rig.config.retry = 3;
	rig.config.rep_time = 50;
	rig.config.rtu_time = 100;
	rig.config.drep_time = 200;
	rig_restart();
	begin_connect();
	cr_expect_eq(await("timed_out"), 350 * UCM_MSEC);
	expect_log("REQ REQ REQ REJ_CM timed_out released");
	reach(UCM_REP_SENT, false);
	cr_expect_eq(await("timed_out"), 700 * UCM_MSEC);
	expect_log("REP REP REJ_CM timed_out");
	await("released");
	reach(UCM_DREQ_SENT, true);
	expect_between(await("released"), 1400 * UCM_MSEC + 400 * UCM_MSEC,
	               1400 * UCM_MSEC + 470 * UCM_MSEC);
	expect_log("DREQ DREQ released");
}

Test(retransmit, extreme_settings_still_end)
{
	static const uint32_t values[] = { 0, 1, 300, UCM_CM_UNSET - 1 };

	for (size_t i = 0; i < ARRAY_SIZE(values) * ARRAY_SIZE(values); i++) {
		struct link *link;

		rig.config.retry = values[i / ARRAY_SIZE(values)];
		rig.config.rep_time = values[i % ARRAY_SIZE(values)];
		rig_restart();
		link = begin_connect();
		for (int ticks = 0; ticks < 300 && !link->closed; ticks++)
			tick();
		cr_expect(link->closed && link->cause == UCM_CM_TIMED_OUT);
	}
}

Test(retransmit, mra_outlasts_the_deadline_and_rtns_never_wraps)
{
	struct link *link = reach(UCM_MRA_RCVD, true);

	for (int i = 0; i < 300; i++) {
		cr_assert_leq(await("REQ"), 13 * UCM_SECOND);
		cr_assert_eq(rig.sent.rtns, MIN(i + 1, 255));
		hear(UCM_OP_MRA);
		rig_log();
	}
	cr_expect_eq(link->unanswered, 0);
	expect_between(await("timed_out"), 30 * UCM_SECOND, 43 * UCM_SECOND);
}

Test(retransmit, a_requester_that_has_asked_255_times_is_still_answered)
{
	struct ucm_msg req = new_req();

	req.rtns = 255;
	deliver(&req);
	deliver(&req);
	expect_log("request MRA");
}

Test(retransmit, a_slow_listener_says_so_at_once)
{
	struct link *link = get_request();

	pass(4 * UCM_SECOND);
	get_request();
	expect_log("request request MRA");
	link_reject(link, NULL, 0);
	link_reject(rig.link, NULL, 0);
	get_request();
	cr_expect_eq(rig.sent.op, UCM_OP_MRA);
	expect_between(ucm_wire_time(rig.sent.wait), UCM_SECOND, 3 * UCM_SECOND);
}

Test(retransmit, an_mra_frees_the_window)
{
	struct ucm_msg mra;

	begin_connect();
	mra = far_msg(UCM_OP_MRA);
	for (int i = 0; i < 64; i++)
		begin_connect();
	rig_log();
	hear(UCM_OP_MRA); /* for the one that is queued, which cannot have drawn it */
	expect_log("");
	deliver(&mra);
	expect_log("REQ");
}

Test(retransmit, a_peer_that_cannot_say_wait_does_not_keep_the_window)
{
	for (int i = 0; i < 100; i++)
		begin_connect();
	pass(UCM_SECOND);
	cr_expect_eq(counted(sent_req) - counted(resent_req), 100);
}

Test(retransmit, a_queue_does_not_time_out_while_it_moves)
{
	struct ucm_msg reps[10];

	rig.config.recv_depth = 16;
	rig.config.keepalive = 0;
	rig_restart();
	reach(UCM_ESTABLISHED, true);
	for (size_t i = 0; i < ARRAY_SIZE(reps); i++) {
		begin_connect();
		reps[i] = far_msg(UCM_OP_REP);
	}
	for (size_t i = 0; i < ARRAY_SIZE(reps); i++) {
		pass(20 * UCM_SECOND);
		deliver(&reps[i]);
	}
	cr_expect(logged("qp") == ARRAY_SIZE(reps) && !counted(timeouts));
}

Test(retransmit, a_queue_behind_a_silent_peer_shares_one_deadline)
{
	rig.config.keepalive = 0;
	rig_restart();
	reach(UCM_ESTABLISHED, true);
	for (int i = 0; i < 1000; i++)
		begin_connect();
	pass(30 * UCM_SECOND);
	cr_expect_eq(counted(timeouts), 1000);
	cr_expect_eq(counted(sent_rej_cm), 64);
}

Test(retransmit, a_queued_rep_draws_an_mra_and_is_withdrawn_by_a_reject)
{
	struct ucm_msg req;

	for (int i = 0; i <= 64; i++)
		reach(UCM_REP_SENT, false);
	req = far_msg(UCM_OP_REQ);
	req.rtns = 1;
	deliver(&req);
	link_close(rig.link);
	expect_log("MRA REJ_CM");
}

Test(retransmit, our_own_pause_is_not_the_peers_silence)
{
	struct link *link = reach(UCM_REQ_SENT, true);

	rig.now += 300 * UCM_SECOND;
	ucm_cm_expire(rig.cm, rig.now);
	expect_log("REQ");
	cr_expect(!link->closed);
}

Test(retransmit, a_short_pause_costs_none_of_the_sends_that_were_set)
{
	rig.config.retry = 3;
	rig.config.rep_time = 50;
	rig_restart();
	begin_connect();
	rig.now += 400 * UCM_MSEC;
	await("timed_out");
	expect_log("REQ REQ REQ REJ_CM timed_out released");
}

Test(retransmit, a_clock_that_steps_back_does_no_harm)
{
	begin_connect();
	rig.now -= UCM_SECOND;
	hear(UCM_OP_REP);
	rig.now += UCM_SECOND;
	reach(UCM_REQ_SENT, true);
	expect_between(await("REQ"), 5 * UCM_MSEC, 9 * UCM_MSEC);
}

Test(retransmit, timewait_follows_lifetime_and_the_larger_ack_delay)
{
	static const uint8_t delays[][2] = { { 0, 15 }, { 18, 18 }, { 255, 20 } };

	for (size_t i = 0; i < ARRAY_SIZE(delays); i++) {
		uint64_t least = 2 * ucm_wire_time(15) + ucm_wire_time(delays[i][1]);
		struct link *link = begin_connect();
		struct ucm_msg rep = far_msg(UCM_OP_REP);

		rep.ack_delay = delays[i][0];
		deliver(&rep);
		link_qp_ready(link, 0);
		hear(UCM_OP_DREQ);
		rig_log();
		expect_between(await("released"), least, least + 66 * UCM_MSEC);
	}
}

Test(retransmit, wait_time_keeps_the_record_but_not_the_qp)
{
	struct link *link;

	rig.config.wait_time = 10000;
	rig_restart();
	link = reach(UCM_TIMEWAIT, true);
	cr_expect_lt(await("released"), 500 * UCM_MSEC);
	pass(9 * UCM_SECOND);
	cr_expect_str_eq(state_of(link), "TIMEWAIT");
	pass(UCM_SECOND);
	cr_expect_str_eq(state_of(link), "FREE");
}

Test(retransmit, timewait_wakes_once_for_many)
{
	int wakeups = 0;

	for (int i = 0; i < 1000; i++, rig.now += 100)
		reach(UCM_TIMEWAIT, true);
	for (; ucm_cm_next_timer(rig.cm) != UCM_NEVER; wakeups++)
		tick();
	cr_expect_leq(wakeups, 5);
}

Test(retransmit, exit_closes_everything_and_refuses_more)
{
	struct ucm_cm_connect_attr to = far_attr();
	struct ucm_msg req;
	struct link *link;

	reach(UCM_ESTABLISHED, true);
	for (int i = 0; i < 100; i++)
		begin_connect();
	rig_log();
	host_exit(rig.host);
	cr_expect(logged("DREQ") == 1 && logged("REJ_CM") == 64 && !logged("REQ"));
	cr_expect_eq(ucm_cm_closing(rig.cm), 1);
	rig_log();
	cr_expect_eq(host_connect(rig.host, &to, &near_param, &link), -ESHUTDOWN);
	req = new_req();
	deliver(&req);
	expect_log("REJ_CM");
}

Test(retransmit, at_the_limit_the_oldest_ended_record_gives_way)
{
	struct ucm_cm_connect_attr to = far_attr();
	struct link *first, *link;
	struct ucm_msg req;

	rig.config.max_records = 3;
	rig.config.max_lingering = 2;
	rig_restart();
	first = reach(UCM_REJECTED, false);
	reach(UCM_REJECTED, false);
	reach(UCM_REJECTED, false);
	cr_expect_str_eq(state_of(first), "FREE");
	for (int i = 0; i < 3; i++)
		reach(UCM_ESTABLISHED, true);
	cr_expect_eq(counted(records_cut_short), 3);
	cr_expect_eq(host_connect(rig.host, &to, &near_param, &link), -ENOSPC);
	req = new_req();
	deliver(&req);
	expect_log("MRA");
	cr_expect_eq(counted(drop_limit), 1);
}

Test(retransmit, strangers_hold_a_bounded_number_of_handles)
{
	struct ucm_msg ping = far_msg(UCM_OP_PING);

	for (int i = 0; i < 2 * UCM_PEER_IDLE_MAX; i++, ping.src.cm_qpn++)
		deliver(&ping);
	cr_expect_eq(rig.host->peers, UCM_PEER_IDLE_MAX);
	pass(3 * UCM_SECOND);
	cr_expect_eq(rig.host->peers, 0);
}

Test(retransmit, a_first_contact_is_given_longer_while_many_peers_are_awaited)
{
	struct link *links[20];

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		struct ucm_cm_connect_attr attr = far_attr();

		attr.route.qpn += i;
		links[i] = begin_connect_with(&attr);
	}
	rig_log();
	expect_between(await("REQ"), 600 * UCM_MSEC, 902 * UCM_MSEC);

	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		link_close(links[i]);
	reach(UCM_REQ_SENT, true);
	expect_between(await("REQ"), 30 * UCM_MSEC, 47 * UCM_MSEC);
}
