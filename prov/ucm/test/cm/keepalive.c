/* SPDX-License-Identifier: BSD-2-Clause */
#include "rig.h"

TestSuite(keepalive, .init = rig_start, .fini = rig_stop);

/* What a peer that agrees with the engine would say. */
static struct ucm_msg pong(void)
{
	struct ucm_msg msg = far_msg(UCM_OP_PONG);

	msg.dst.id = rig.sent.src.id;
	msg.token = -rig.sent.token;
	msg.flags = UCM_FLAG_HOLDS;
	return msg;
}

static void establish(struct link **links, int count)
{
	for (int i = 0; i < count; i++)
		links[i] = reach(UCM_ESTABLISHED, i % 2);
}

Test(keepalive, an_idle_peer_costs_one_ping_whatever_it_holds)
{
	int wakeups = 0;

	for (int i = 0; i < 10000; i++)
		reach(UCM_ESTABLISHED, true);
	for (; rig.now < START_TIME + 100 * UCM_SECOND; wakeups++) {
		struct ucm_msg answer;

		tick();
		answer = pong();
		deliver(&answer);
	}
	cr_expect(wakeups <= 26 && logged("PING") == wakeups && !logged("probe"));
}

Test(keepalive, a_peer_that_pings_is_not_pinged)
{
	struct ucm_msg ping;

	reach(UCM_ESTABLISHED, true);
	ping = far_msg(UCM_OP_PING);
	ping.token = rig.far.id - rig.near.id;
	for (int i = 0; i < 10; i++) {
		pass(3 * UCM_SECOND);
		deliver(&ping);
		expect_log("PONG");
		cr_expect(rig.sent.flags == UCM_FLAG_HOLDS && rig.sent.dst.id == ping.src.id);
	}
}

static void answer_next_ping(void)
{
	struct ucm_msg answer;

	cr_expect_leq(await("PING"), 5 * UCM_SECOND);
	answer = pong();
	deliver(&answer);
	expect_log("PING");
}

Test(keepalive, a_peer_whose_data_arrives_is_pinged_once_after_each_change)
{
	rig.data_until = UCM_NEVER;
	for (int i = 0; i < 2; i++) {
		reach(UCM_ESTABLISHED, true);
		answer_next_ping();
		pass(600 * UCM_SECOND);
		expect_log("");
	}
}

Test(keepalive, the_silence_counts_from_the_last_data)
{
	for (uint64_t lasts = 10 * UCM_SECOND; lasts < 15 * UCM_SECOND; lasts += 100 * UCM_MSEC) {
		rig_restart();
		rig.data_until = rig.now + lasts;
		reach(UCM_ESTABLISHED, true);
		answer_next_ping();
		await("PING");
		cr_expect(rig.now > rig.data_until && rig.now <= rig.data_until + 5 * UCM_SECOND);
	}
}

Test(keepalive, data_does_not_hide_a_disagreement)
{
	rig.data_until = UCM_NEVER;
	reach(UCM_ESTABLISHED, true);
	answer_next_ping();
	pass(60 * UCM_SECOND);
	hear(UCM_OP_PING);
	expect_log("PONG");
	cr_expect_leq(await("PING"), 5 * UCM_SECOND);
}

Test(keepalive, one_unconfirmed_probe_has_all_the_rest_probed)
{
	struct link *links[3];
	uint64_t pinged_at;

	establish(links, 3);
	await("PING");
	pinged_at = rig.now;
	await("probe");
	tick();
	cr_expect(links[0]->probes == 2 && !links[1]->probes && !links[2]->probes);
	tick();
	cr_expect(links[0]->probes == 3 && links[1]->probes == 1 && links[2]->probes == 1);
	cr_expect_leq(rig.now - pinged_at, 800 * UCM_MSEC);
	cr_expect_eq(tick(), 20 * UCM_SECOND / 64);
}

Test(keepalive, one_failed_probe_has_all_the_rest_probed)
{
	struct link *links[3];

	establish(links, 3);
	await("probe");
	cr_expect(links[0]->probes && !links[1]->probes);
	ucm_cm_qp_failed(rig.cm, links[0]->id, rig.now);
	rig_log();
	cr_expect_eq(tick(), 0);
	expect_log("probe probe");
	cr_expect_leq(rig.now + 5 * UCM_SECOND, START_TIME + 20 * UCM_SECOND);
	ucm_cm_qp_failed(rig.cm, links[1]->id, rig.now);
	ucm_cm_probe_ok(rig.cm, links[2]->id, rig.now);
	cr_expect(links[1]->cause == UCM_CM_PEER_DEAD && !links[2]->closed);
}

Test(keepalive, a_long_probe_time_shortens_the_silence)
{
	static const uint32_t cases[][2] = {
		{ 0, 5000 }, { 12900, 5000 }, { 15000, 3000 }, { 16600, 1400 }, { 60000, 1250 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t silence;

		rig.config.probe_time = cases[i][0];
		rig_restart();
		reach(UCM_ESTABLISHED, true);
		silence = await("PING");
		cr_expect(silence <= cases[i][1] * UCM_MSEC &&
		          silence >= cases[i][1] * UCM_MSEC * 4 / 5);
	}
}

Test(keepalive, a_late_pong_ends_the_probes)
{
	struct link *links[3];
	struct ucm_msg answer;

	establish(links, 3);
	await("probe");
	pass(2 * UCM_SECOND);
	answer = pong();
	deliver(&answer);
	rig_log();
	pass(3 * UCM_SECOND);
	expect_log("");
}

Test(keepalive, the_result_of_an_earlier_probe_is_no_sign_of_life)
{
	struct link *link = reach(UCM_ESTABLISHED, false);

	await("probe");
	hear(UCM_OP_RTU);
	rig_log();
	await("probe");
	ucm_cm_probe_ok(rig.cm, link->id, rig.now);
	rig_log();
	tick();
	expect_log("probe");
	ucm_cm_probe_ok(rig.cm, link->id, rig.now);
	pass(3 * UCM_SECOND);
	expect_log("");
}

Test(keepalive, a_connection_that_passed_is_probed_again_while_another_is_pending)
{
	struct link *links[2];

	establish(links, 2);
	while (!links[1]->probes)
		tick();
	ucm_cm_probe_ok(rig.cm, links[1]->id, rig.now);
	pass(3 * UCM_SECOND);
	cr_expect_eq(links[1]->probes, 1);
	pass(2 * UCM_SECOND);
	cr_expect_gt(links[1]->probes, 1);
}

Test(keepalive, a_stopped_peer_stays_connected)
{
	struct link *link = reach(UCM_ESTABLISHED, true);

	while (rig.now < START_TIME + 600 * UCM_SECOND) {
		await("probe");
		cr_assert(!ucm_cm_probe_ok(rig.cm, link->id, rig.now));
		expect_log("PING PING PING probe");
	}
	cr_expect(!ucm_cm_probe_ok(rig.cm, link->id, rig.now), "a late verdict is harmless");
}

Test(keepalive, a_pending_probe_proves_nothing_and_stops_when_the_peer_speaks)
{
	struct link *link = reach(UCM_ESTABLISHED, false);

	pass(120 * UCM_SECOND);
	cr_expect(!link->closed);
	hear(UCM_OP_RTU);
	rig_log();
	pass(3 * UCM_SECOND);
	expect_log("");
}

Test(keepalive, closing_the_probed_connection_has_all_the_rest_probed)
{
	struct link *links[3];

	establish(links, 3);
	await("probe");
	link_close(links[0]);
	pass(400 * UCM_MSEC);
	cr_expect(links[1]->probes && links[2]->probes);
}

Test(keepalive, udapl_is_probed_in_turns_and_never_pinged)
{
	struct link *links[3];

	rig.far.incarnation = UDAPL;
	establish(links, 3);
	for (int i = 0; i < 3; i++) {
		cr_expect_leq(await("probe"), 5 * UCM_SECOND);
		expect_log("probe");
		cr_expect_eq(links[i]->probes, 1);
		ucm_cm_probe_ok(rig.cm, links[i]->id, rig.now);
	}
}

Test(keepalive, a_peer_that_holds_nothing_ends_only_what_is_older_than_the_ping)
{
	struct link *old = reach(UCM_ESTABLISHED, true), *young = reach(UCM_REP_RCVD, true);
	struct ucm_msg answer;

	await("PING");
	answer = pong();
	answer.flags = 0;
	answer.token = 0;
	link_qp_ready(young, 0);
	deliver(&answer);
	cr_expect(old->closed && old->cause == UCM_CM_DISCONNECTED && !young->closed);
}

Test(keepalive, a_disagreement_is_settled_by_probes)
{
	struct link *links[2];
	struct ucm_msg answer;

	establish(links, 2);
	await("PING");
	answer = pong();
	answer.token++;
	deliver(&answer);
	tick();
	expect_log("PING probe probe");
}

Test(keepalive, a_long_wait_does_not_hide_a_lost_connection)
{
	reach(UCM_ESTABLISHED, true);
	reach(UCM_REQ_RCVD, false);
	for (int i = 0; i < 6; i++) {
		hear(UCM_OP_REQ);
		pass(UCM_SECOND);
	}
	cr_expect(logged("PING"));
}

Test(keepalive, a_predecessors_stragglers_end_nothing)
{
	struct link *link = reach(UCM_ESTABLISHED, true);
	struct ucm_msg straggler = far_msg(UCM_OP_DREP), answer;

	straggler.src.incarnation--;
	deliver(&straggler);
	cr_expect_eq(await("PING"), 0);
	straggler = answer = pong();
	straggler.src.incarnation--;
	straggler.dst.id++;
	deliver(&straggler);
	deliver(&answer);
	pass(3 * UCM_SECOND);
	expect_log("PING");
	cr_expect(!link->closed);
}

Test(keepalive, a_successor_disowns_its_predecessors_connections)
{
	struct ucm_msg msg;

	reach(UCM_ESTABLISHED, false);
	msg = far_msg(UCM_OP_DREQ);
	msg.dst.incarnation = rig.cm->incarnation + 2;
	deliver(&msg);
	expect_log("REJ_CM");
	cr_expect(rig.sent.reason == UCM_REASON_RESTARTED && counted(drop_stale) == 1);

	rig.far.incarnation++;
	hear_because(UCM_OP_REJ_CM, UCM_REASON_RESTARTED);
	expect_log("restarted");
}

Test(keepalive, keepalive_0_sets_no_timer)
{
	rig.config.keepalive = 0;
	rig_restart();
	reach(UCM_ESTABLISHED, true);
	rig.far.incarnation = UDAPL;
	reach(UCM_ESTABLISHED, false);
	cr_expect_eq(ucm_cm_next_timer(rig.cm), UCM_NEVER);
}

Test(keepalive, a_process_with_many_peers_pings_them_in_batches_before_they_would)
{
	for (int i = 0; i < 100; i++) {
		rig.far.cm_qpn++;
		reach(UCM_ESTABLISHED, false);
	}
	cr_expect_leq(await("PING"), 4500 * UCM_MSEC);
	/* The first seven came while the process had few peers. */
	cr_expect_eq(logged("PING"), 93);
}

Test(keepalive, a_process_with_few_peers_waits_for_them_to_ping)
{
	reach(UCM_ESTABLISHED, true);
	cr_expect_gt(await("PING"), 4600 * UCM_MSEC);
}
