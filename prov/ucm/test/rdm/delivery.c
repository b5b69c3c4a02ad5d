/* SPDX-License-Identifier: BSD-2-Clause */
/* Sequence, resends, windows and completion levels. */
#include "rig.h"

TestSuite(delivery, .init = rig_begin, .fini = rig_end);

static uint8_t landing[sizeof(pattern)];

Test(delivery, the_first_packet_carries_data)
{
	struct op recv = { 0 };

	post(&b, NULL, 7, 0, landing, 64, &recv);
	inject(&a, &b, 7, 64);
	run_for(RIG_DELAY);
	expect_done(recv, 0);
	cr_assert_arr_eq(landing, pattern, 64);
	cr_assert_eq(counted(a, packets_sent) + counted(b, packets_sent), 1);
	cr_assert_eq(recv.last.message.peer->source, UINT64_MAX);
}

Test(delivery, sends_wait_for_their_route_and_hold_up_no_other)
{
	struct op slow = { 0 }, quick = { 0 }, doomed = { 0 };

	a.route = -EINPROGRESS;
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &slow);
	send_to(&a, peer_of(&a, &a), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &doomed);
	a.route = 0;
	send_to(&a, peer_of(&a, &c), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &quick);
	run_for(2 * RIG_KEEPALIVE);
	expect_done(quick, 0);
	cr_assert_eq(slow.completions + doomed.completions, 0);
	ucm_rdm_route_ready(a.host.rdm, peer_of(&a, &b), 0);
	ucm_rdm_route_ready(a.host.rdm, peer_of(&a, &a), -ENETUNREACH);
	run_for(UCM_MSEC);
	expect_done(slow, 0);
	expect_done(doomed, -ENETUNREACH);
}

Test(delivery, every_size_around_the_packet_and_eager_limits_arrives)
{
	static const size_t edges[] = { 20, 900, 1000, 2000, 16384, sizeof(pattern) - 20 };

	for (size_t edge = 0; edge < ARRAY_SIZE(edges); edge++) {
		for (size_t len = edges[edge] - 20; len <= edges[edge] + 20; len++) {
			struct op send = { 0 }, recv = { 0 };

			memset(landing, 0, len);
			post(&b, NULL, 0, 0, landing, sizeof(landing), &recv);
			send_to(&a, peer_of(&a, &b), 0, len, UCM_RDM_DELIVERY_COMPLETE, &send);
			run_for(10 * UCM_MSEC);
			expect_done(send, 0);
			expect_done(recv, 0);
			cr_assert(recv.last.len == len && !memcmp(landing, pattern, len));
		}
	}
	cr_assert_eq(counted(a, packets_resent), 0);
}

Test(delivery, a_gap_takes_one_nack_and_no_timeout)
{
	acquaint(&a, &b);
	a.lose = 1 << 2;
	for (int i = 0; i < 10; i++)
		inject(&a, &b, i, 8);
	run_for(UCM_MSEC);
	cr_assert_eq(counted(b, messages_unexpected), 10);
	cr_assert_eq(counted(b, nacks_sent), 1);
	cr_assert_eq(counted(a, timeouts), 0);
}

Test(delivery, a_timeout_resends_one_packet_and_backs_off)
{
	acquaint(&a, &b);
	b.deaf = true;
	for (int i = 0; i < 10; i++)
		inject(&a, &b, i, 8);
	run_for(UCM_SECOND);
	cr_assert_eq(counted(a, packets_resent), counted(a, timeouts));
	cr_assert(counted(a, timeouts) >= 6 && counted(a, timeouts) <= 8);
	b.deaf = false;
	run_for(UCM_SECOND);
	cr_assert_eq(counted(b, messages_unexpected), 10);
}

Test(delivery, sequence_numbers_wrap)
{
	struct rdm_peer *peer = rdm_peer_of(peer_of(&a, &b));
	struct op recv = { 0 };

	peer->local.key = peer->unacked = UINT32_MAX - 20;
	a.lose = 1 << 19 | 1 << 23;
	post(&b, NULL, 0, 0, landing, 100000, &recv);
	cr_assert_eq(send_to(&a, &peer->public, 0, 100000, UCM_RDM_INJECT_COMPLETE, NULL), 0);
	run_for(UCM_SECOND);
	expect_done(recv, 0);
	cr_assert_arr_eq(landing, pattern, 100000);
	cr_assert_lt(peer->unacked, 200);
}

Test(delivery, each_level_completes_at_its_moment)
{
	struct op ops[4] = { 0 };

	b.deaf = true;
	for (int level = 0; level < 4; level++)
		send_to(&a, peer_of(&a, &b), level, 100, level, &ops[level]);
	run_for(UCM_MSEC);
	expect_done(ops[UCM_RDM_INJECT_COMPLETE], 0);
	cr_assert_eq(ops[1].completions + ops[2].completions + ops[3].completions, 0);
	b.deaf = false;
	run_for(UCM_SECOND);
	expect_done(ops[UCM_RDM_TRANSMIT_COMPLETE], 0);
	expect_done(ops[UCM_RDM_DELIVERY_COMPLETE], 0);
	cr_assert_eq(ops[UCM_RDM_MATCH_COMPLETE].completions, 0);
	post(&b, NULL, UCM_RDM_MATCH_COMPLETE, 0, landing, 100, NULL);
	run_for(UCM_MSEC);
	expect_done(ops[UCM_RDM_MATCH_COMPLETE], 0);
}

Test(delivery, an_acknowledgement_that_is_awaited_is_not_delayed)
{
	struct op send = { 0 };

	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(2 * RIG_DELAY);
	expect_done(send, 0);
}

Test(delivery, one_delayed_acknowledgement_serves_several_messages)
{
	for (int i = 0; i < 5; i++)
		inject(&a, &b, 0, 8);
	run_for(RDM_ACK_DELAY / 2);
	cr_assert_eq(counted(b, packets_sent), 0);
	run_for(RDM_ACK_DELAY);
	cr_assert_eq(counted(b, packets_sent), 1);
	run_for(UCM_SECOND);
	cr_assert_eq(counted(a, packets_sent) + counted(b, packets_sent), 6);
}

static void ping_pong(int rounds)
{
	for (int i = 0; i < 2 * rounds; i++) {
		struct station *from = i % 2 ? &b : &a, *to = i % 2 ? &a : &b;
		struct op recv = { 0 };

		post(to, peer_of(to, from), i, 1ULL << 60, landing, 64, &recv);
		inject(from, to, i, 64);
		run_for(RIG_DELAY + 1);
		expect_done(recv, 0);
	}
}

Test(delivery, a_ping_pong_needs_no_allocation_and_few_acks_or_clock_reads)
{
	ping_pong(100);
	a.clock_reads = 0;
	heap.fail_in = UCM_FREE_LIST_MAX ? 1 : 0;
	ping_pong(5000);
	cr_assert_eq(heap.fail_in, UCM_FREE_LIST_MAX ? 1 : 0);
	heap.fail_in = 0;
	cr_assert_lt(counted(a, acks_sent), 5000 / 20);
	cr_assert_lt(a.clock_reads, 5000 / 8);
	cr_assert_eq(counted(a, timeouts), 0);
}

Test(delivery, silent_peers_do_not_use_up_the_cap)
{
	struct ucm_rdm_status status;
	struct ucm_rdm_peer *peer;
	struct op send = { 0 };

	for (uint32_t number = 10; number < 1010; number++) {
		cr_assert_eq(host_peer(&a.host, number, &peer), 0);
		send_to(&a, peer, 0, 8, UCM_RDM_INJECT_COMPLETE, NULL);
	}
	ucm_rdm_status(a.host.rdm, &status);
	cr_assert_eq(status.in_flight, UCM_RDM_DEFAULT_RECV_DEPTH / 2);
	cr_assert_eq(counted(a, packets_sent), status.in_flight);
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(100 * UCM_MSEC);
	expect_done(send, 0);
}

Test(delivery, a_full_queue_puts_off_sends_to_that_peer_alone)
{
	b.deaf = true;
	for (int i = 0; i < UCM_RDM_DEFAULT_QUEUE_SIZE; i++)
		inject(&a, &b, 0, 8);
	cr_assert_eq(send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_INJECT_COMPLETE, NULL), -EAGAIN);
	inject(&a, &c, 0, 8);
	b.deaf = false;
	run_for(UCM_SECOND);
	inject(&a, &b, 0, 8);
}

/* Just past a power of two, where the tables are emptiest. The count includes malloc()'s word. */
Test(delivery, a_peer_that_was_spoken_to_and_is_idle_takes_at_most_192_bytes_and_no_timer)
{
	const uint32_t peers = 16384 + 2;
	long before, each;

	acquaint(&a, &b);
	c.lose = 1;
	inject(&c, &a, 0, 0);
	host_stop(&c.host);
	before = heap.bytes + heap.blocks * (long)sizeof(size_t);
	for (uint32_t number = 10; number < 10 + peers; number++) {
		/* The first packet of c, under another name */
		memcpy(c.last + sizeof(struct ucm_rdm_wire_header) +
		               sizeof(struct ucm_rdm_wire_hello),
		       &number, sizeof(number));
		post(&a, NULL, 0, 0, NULL, 0, NULL);
		ucm_rdm_receive(a.host.rdm, &number, c.last, c.last_len);
		run_for(100 * UCM_MSEC);
	}
	cr_assert_eq(counted(a, sessions), peers + 1);
	cr_assert_eq(ucm_rdm_next_timer(a.host.rdm), UCM_NEVER);
	each = (heap.bytes + heap.blocks * (long)sizeof(size_t) - before) / peers;
	cr_log_info("%ld bytes", each);
	cr_assert_leq(each, 192);
}

Test(delivery, bad_arguments_are_refused)
{
	struct iovec iov[UCM_RDM_IOV_MAX + 1] = { { pattern, SIZE_MAX }, { pattern, 2 } };
	struct ucm_rdm_send send = { .peer = peer_of(&a, &b), .iov = iov, .iov_count = 2 };
	struct ucm_rdm_recv recv = { .iov = iov, .iov_count = 2, .multi = true };
	struct ucm_rdm_config config = a.config;
	struct ucm_rdm *rdm;

	cr_assert_eq(ucm_rdm_send(a.host.rdm, &send), -EMSGSIZE);
	iov[0].iov_len = UCM_RDM_DEFAULT_EAGER_SIZE;
	send.inject = true;
	cr_assert_eq(ucm_rdm_send(a.host.rdm, &send), -EMSGSIZE);
	send.iov_count = ARRAY_SIZE(iov);
	cr_assert_eq(ucm_rdm_send(a.host.rdm, &send), -EINVAL);
	cr_assert_eq(ucm_rdm_recv(a.host.rdm, &recv), -EINVAL);
	config.mtu = UCM_RDM_MTU_MIN - 1;
	cr_assert_eq(ucm_rdm_create(&config, &host_actions, &a, &rdm), -EINVAL);
	cr_assert_eq(counted(a, packets_sent), 0);
}
