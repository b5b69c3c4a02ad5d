/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that stop, die, restart and close. */
#include "rig.h"

TestSuite(sessions, .init = rig_begin, .fini = rig_end);

static uint8_t landing[100000];

static enum ucm_rdm_state state_of(struct station *station, const struct station *other)
{
	struct ucm_rdm_peer_status status;

	ucm_rdm_peer_status(peer_of(station, other), &status);
	return status.state;
}

Test(sessions, a_stopped_peer_is_waited_for)
{
	struct op send = { 0 };

	a.verdict = UCM_RDM_ALIVE;
	b.deaf = true;
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(50 * RIG_KEEPALIVE);
	cr_assert_eq(send.completions, 0);
	cr_assert_str_eq(ucm_rdm_state_name(state_of(&a, &b)), "SILENT");
	b.deaf = false;
	run_for(2 * UCM_SECOND);
	expect_done(send, 0);
	cr_assert_null(a.probed);
	cr_assert_eq(state_of(&a, &b), UCM_RDM_OPEN);
}

Test(sessions, a_dead_peer_fails_its_own_operations_within_the_keepalive)
{
	struct op offered = { 0 }, pulling = { 0 }, other = { 0 }, posted = { 0 };

	send_to(&a, peer_of(&a, &b), 0, 50000, UCM_RDM_DELIVERY_COMPLETE, &offered);
	send_to(&a, peer_of(&a, &c), 0, 50000, UCM_RDM_DELIVERY_COMPLETE, &other);
	send_to(&b, peer_of(&b, &a), 1, 50000, UCM_RDM_DELIVERY_COMPLETE, NULL);
	inject(&b, &a, 2, 10);
	post(&a, peer_of(&a, &b), 3, 0, NULL, 0, &posted);
	run_for(3 * RIG_KEEPALIVE);
	cr_assert_eq(counted(a, probes), 0);
	host_stop(&b.host);
	post(&a, NULL, 1, 0, landing, 50000, &pulling);
	inject(&a, &b, 0, 10);
	run_for(RIG_KEEPALIVE);
	expect_done(offered, -ETIMEDOUT);
	expect_done(pulling, -ETIMEDOUT);
	cr_assert(a.lost == 1 && !other.completions && !posted.completions);
	post(&a, peer_of(&a, &b), 2, 0, landing, 10, &posted);
	expect_done(posted, 0);
}

Test(sessions, a_large_send_alone_notices_a_death)
{
	struct op send = { 0 };

	send_to(&a, peer_of(&a, &b), 0, 50000, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(UCM_MSEC);
	host_stop(&b.host);
	run_for(RIG_KEEPALIVE);
	expect_done(send, -ETIMEDOUT);
}

Test(sessions, a_verdict_of_death_ends_the_wait_and_a_stranger_has_its_own_error)
{
	struct op send = { 0 };

	a.verdict = UCM_RDM_DEAD;
	b.deaf = true;
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(RIG_KEEPALIVE / 2);
	expect_done(send, -EHOSTUNREACH);
}

Test(sessions, without_a_keepalive_no_peer_is_given_up)
{
	struct op send = { 0 };

	a.config.keepalive = 0;
	restart(&a);
	b.deaf = true;
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(50 * RIG_KEEPALIVE);
	b.deaf = false;
	run_for(2 * UCM_SECOND);
	expect_done(send, 0);
}

Test(sessions, a_pause_of_this_process_is_not_the_peers_silence)
{
	struct op send = { 0 };

	a.lose = 1;
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	rig_clock.now += 10 * RIG_KEEPALIVE;
	host_expire(&a.host.timer);
	run_for(UCM_SECOND);
	expect_done(send, 0);
	cr_assert_eq(counted(a, probes), 0);
}

Test(sessions, a_successor_gets_only_its_own_messages)
{
	struct op old = { 0 }, new = { 0 };

	acquaint(&a, &b);
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &old);
	restart(&b);
	run_for(UCM_MSEC);
	expect_done(old, -ECONNRESET);
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &new);
	run_for(UCM_MSEC);
	expect_done(new, 0);
	cr_assert_eq(counted(b, messages_unexpected), 1);
}

Test(sessions, a_successor_refuses_a_first_message_that_is_older_than_it)
{
	for (int speaks_first = 0; speaks_first < 2; speaks_first++) {
		struct op send = { 0 };

		restart(&a);
		b.deaf = true;
		send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
		run_for(UCM_SECOND);
		restart(&b);
		if (speaks_first)
			inject(&b, &a, 0, 8);
		run_for(2 * UCM_SECOND);
		expect_done(send, -ECONNRESET);
		cr_assert_eq(counted(b, messages_received), 0);
	}
}

Test(sessions, a_successor_that_speaks_first_sees_no_error)
{
	struct op send = { 0 };

	acquaint(&a, &b);
	restart(&a);
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(100 * UCM_MSEC);
	expect_done(send, 0);
	cr_assert_eq(b.ended, -ECONNRESET);
}

Test(sessions, a_late_first_packet_is_not_delivered_again_and_ends_nothing)
{
	uint8_t late[UCM_RDM_MTU_MAX];
	size_t len;

	inject(&a, &b, 0, 8);
	len = a.last_len;
	memcpy(late, a.last, len);
	for (uint64_t session = 1; session <= 3; session++) {
		for (int closed = 0; closed < 2; closed++) {
			run_for(UCM_SECOND);
			ucm_rdm_receive(b.host.rdm, &a.host.number, late, len);
			ucm_rdm_flush(b.host.rdm);
			run_for(UCM_SECOND);
			cr_assert_eq(counted(b, messages_received), session);
			cr_assert_eq(state_of(&b, &a), closed ? UCM_RDM_IDLE : UCM_RDM_OPEN);
			ucm_rdm_close(a.host.rdm);
		}
		restart(&a);
		inject(&a, &b, 0, 8);
	}
}

Test(sessions, closing_delivers_what_was_reported_sent)
{
	struct op posted = { 0 };

	post(&a, NULL, 0, 0, NULL, 0, &posted);
	a.lose = 0x2d;
	b.lose = 0x5;
	for (int i = 0; i < 5; i++)
		inject(&a, &b, i, 2000);
	ucm_rdm_close(a.host.rdm);
	expect_done(posted, -ECANCELED);
	cr_assert_eq(send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_INJECT_COMPLETE, NULL), -ESHUTDOWN);
	cr_assert_not(ucm_rdm_closed(a.host.rdm));
	run_for(2 * UCM_SECOND);
	cr_assert(ucm_rdm_closed(a.host.rdm));
	cr_assert(counted(b, messages_received) == 5 && !a.lost && b.ended == -ESHUTDOWN);
}

Test(sessions, closing_waits_for_a_name_that_is_being_resolved)
{
	struct ucm_rdm_peer *placeholder;

	acquaint(&a, &b);
	cr_assert_eq(ucm_rdm_peer_get(a.host.rdm, NULL, &placeholder), 0);
	send_to(&a, placeholder, 0, 8, UCM_RDM_INJECT_COMPLETE, NULL);
	ucm_rdm_close(a.host.rdm);
	cr_assert_eq(ucm_rdm_peer_move(a.host.rdm, placeholder, peer_of(&a, &b)), 0);
	run_for(UCM_SECOND);
	cr_assert(ucm_rdm_closed(a.host.rdm) && counted(b, messages_unexpected) == 1);
}

Test(sessions, closing_does_not_reset_a_peer_that_a_name_may_turn_out_to_be)
{
	struct ucm_rdm_peer *placeholder;

	cr_assert_eq(ucm_rdm_peer_get(a.host.rdm, NULL, &placeholder), 0);
	send_to(&a, placeholder, 0, 8, UCM_RDM_INJECT_COMPLETE, NULL);
	ucm_rdm_close(a.host.rdm);
	/* The first packet of b comes before the name is resolved, and the second after. */
	inject(&b, &a, 0, 8);
	run_for(RIG_DELAY / 2);
	inject(&b, &a, 0, 8);
	run_for(RIG_DELAY * 3 / 4);
	a.lose = 0x1;
	cr_assert_eq(ucm_rdm_peer_move(a.host.rdm, placeholder, peer_of(&a, &b)), 0);
	ucm_rdm_flush(a.host.rdm);
	run_for(UCM_SECOND);
	cr_assert(ucm_rdm_closed(a.host.rdm));
	cr_assert(!a.lost && counted(b, messages_unexpected) == 1);
}

Test(sessions, closing_makes_up_for_a_lost_last_acknowledgement)
{
	struct op send = { 0 };

	b.lose = 0x3; /* the acknowledgement and the first CLOSE */
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(RIG_DELAY);
	a.lose = 0x1;
	ucm_rdm_close(b.host.rdm);
	while (!ucm_rdm_closed(b.host.rdm))
		cr_assert(clock_step(&rig_clock, UCM_NEVER));
	host_stop(&b.host);
	run_for(RIG_KEEPALIVE);
	expect_done(send, 0);
}

Test(sessions, closing_does_not_wait_long_for_a_peer_that_is_owed_nothing)
{
	acquaint(&a, &b);
	b.deaf = true;
	ucm_rdm_close(a.host.rdm);
	run_for(100 * UCM_MSEC);
	cr_assert(ucm_rdm_closed(a.host.rdm));
}

Test(sessions, two_that_close_with_no_room_for_each_other_both_finish)
{
	a.config.unexpected_max = b.config.unexpected_max = 0;
	restart(&a);
	restart(&b);
	inject(&a, &b, 0, 8);
	inject(&b, &a, 0, 8);
	run_for(UCM_SECOND);
	ucm_rdm_close(a.host.rdm);
	run_for(UCM_SECOND);
	cr_assert_not(ucm_rdm_closed(a.host.rdm));
	ucm_rdm_close(b.host.rdm);
	run_for(UCM_SECOND);
	cr_assert(ucm_rdm_closed(a.host.rdm) && ucm_rdm_closed(b.host.rdm));
}

Test(sessions, unused_peers_give_way_and_held_ones_do_not)
{
	struct ucm_rdm_peer *peer;
	uint32_t cursor = 0, count = 0;

	a.config.max_peers = 8;
	a.config.max_unused = 4;
	restart(&a);
	for (uint32_t number = 10; number < 110; number++) {
		cr_assert_eq(host_peer(&a.host, number, &peer), 0);
		ucm_rdm_peer_put(a.host.rdm, peer);
	}
	cr_assert_eq(a.peers_closed, 96);
	for (uint32_t number = 200; number < 208; number++)
		cr_assert_eq(host_peer(&a.host, number, &peer), 0);
	cr_assert_eq(host_peer(&a.host, 300, &peer), -ENOSPC);
	while ((peer = ucm_rdm_peer_next(a.host.rdm, &cursor)))
		count += peer->addr.qpn >= 200;
	cr_assert_eq(count, 8);
	inject(&b, &a, 0, 8);
	run_for(UCM_MSEC);
	cr_assert_eq(counted(a, drop_limit), 1);
}
