/* SPDX-License-Identifier: BSD-2-Clause */
/* Promotion, the RC path, RDMA and eviction. sim/rdm/scale.c has the patterns of whole jobs. */
#include "rig.h"

#define LONG ((size_t)100000)
#define IDLE (2 * UCM_SECOND)

static void begin(void)
{
	rig_begin();
	allow_connections(1, 1);
}

TestSuite(connections, .init = begin, .fini = rig_end);

static uint8_t landing[2 * LONG];

static uint64_t packets(void)
{
	return counted(a, packets_sent) + counted(b, packets_sent);
}

static void stream(struct station *from, struct station *to, int count, uint64_t gap)
{
	for (int i = 0; i < count; i++) {
		post(to, NULL, 0, 0, NULL, 0, NULL);
		inject(from, to, 0, 0);
		run_for(gap);
	}
}

/* Posts for any tag, so that the tags show the order. */
static void send_numbered(struct op *recvs, size_t first, size_t count, size_t len)
{
	for (size_t i = first; i < first + count; i++) {
		post(&b, NULL, 0, UINT64_MAX, landing, len, &recvs[i]);
		inject(&a, &b, i, len);
	}
}

static void expect_numbered(const struct op *recvs, size_t count, size_t len)
{
	for (size_t i = 0; i < count; i++) {
		expect_done(recvs[i], 0);
		cr_assert_eq(recvs[i].last.message.tag, i);
	}
	cr_assert(!memcmp(landing, pattern, len) && !a.ended && !b.ended);
}

Test(connections, a_burst_promotes_and_a_trickle_or_one_long_message_does_not)
{
	allow_connections(4, 0);
	stream(&a, &b, 100, UCM_SECOND / 2);
	post(&c, NULL, 0, 0, landing, sizeof(landing), NULL);
	send_to(&a, peer_of(&a, &c), 0, sizeof(pattern), UCM_RDM_DELIVERY_COMPLETE, NULL);
	stream(&a, &a, 100, 100);
	run_for(UCM_SECOND);
	cr_assert_eq(counted(a, invitations), 0);
	stream(&a, &b, 32, 100);
	cr_assert(path_of(&a, &b) == UCM_RDM_PATH_RC && a.pipes.qps == 1 && b.pipes.qps == 1);
}

Test(connections, a_second_long_message_promotes_however_long_the_first_took)
{
	allow_connections(4, 0);
	for (int i = 0; i < 2; i++) {
		cr_assert_eq(path_of(&a, &b), UCM_RDM_PATH_UD);
		post(&b, NULL, 0, 0, landing, sizeof(landing), NULL);
		send_to(&a, peer_of(&a, &b), 0, sizeof(pattern), UCM_RDM_DELIVERY_COMPLETE, NULL);
		run_for(10 * UCM_SECOND);
	}
	cr_assert_eq(path_of(&a, &b), UCM_RDM_PATH_RC);
}

Test(connections, no_message_waits_for_a_handshake)
{
	struct op recvs[50] = { 0 };

	b.pipes.handshake = UCM_SECOND;
	for (size_t i = 0; i < ARRAY_SIZE(recvs); i++) {
		send_numbered(recvs, i, 1, 64);
		run_for(4 * RIG_DELAY);
		expect_done(recvs[i], 0);
	}
	cr_assert_eq(path_of(&a, &b), UCM_RDM_PATH_CONNECTING);
	run_for(2 * UCM_SECOND);
	cr_assert_eq(path_of(&a, &b), UCM_RDM_PATH_RC);
}

Test(connections, crossing_invitations_make_one_connection)
{
	inject(&a, &b, 0, 0);
	inject(&b, &a, 0, 0);
	run_for(10 * UCM_MSEC);
	cr_assert(counted(a, invitations) == 1 && counted(b, invitations) == 1);
	cr_assert(counted(a, promotions) == 1 && counted(b, promotions) == 1);
	cr_assert_eq(counted(a, promotions_failed) + counted(b, promotions_failed), 0);
}

Test(connections, datagrams_lost_before_the_switch_come_first_and_without_a_timeout)
{
	struct op recvs[8] = { 0 };

	b.pipes.handshake = UCM_MSEC;
	send_numbered(recvs, 0, 1, 3000);
	run_for(900);
	a.lose = UINT32_MAX;
	send_numbered(recvs, 1, 3, 3000);
	run_for(500);
	send_numbered(recvs, 4, 4, 3000);
	run_for(500);
	expect_numbered(recvs, 8, 3000);
	cr_assert_eq(counted(a, timeouts), 0);
}

Test(connections, a_message_goes_in_packets_of_the_smaller_size)
{
	const size_t len = UCM_RDM_DEFAULT_CONN_PACKET - UCM_RDM_HEADROOM;
	struct op recvs[2] = { 0 };
	uint64_t before;

	connect_pair(&a, &b);
	before = packets();
	send_numbered(recvs, 0, 1, len);
	run_for(UCM_MSEC);
	cr_assert_eq(packets(), before + 1);

	b.config.conn_packet = 4200;
	allow_connections(1, 1);
	run_for(UCM_SECOND);
	a.ended = b.ended = 0;
	connect_pair(&a, &b);
	before = packets();
	send_numbered(recvs, 1, 1, len);
	run_for(UCM_MSEC);
	cr_assert_eq(packets(), before + 5);
	expect_numbered(recvs, 2, len);
}

Test(connections, acknowledgements_are_rare_at_inject_and_transmit_levels)
{
	enum {
		COUNT = 2000
	};
	struct op sends = { 0 };
	uint64_t before;

	connect_pair(&a, &b);
	before = packets();
	for (int i = 0; i < COUNT; i++) {
		struct station *from = i % 2 && i < COUNT / 2 ? &b : &a, *to = from == &a ? &b : &a;

		post(to, NULL, 0, 0, landing, 64, NULL);
		cr_assert_eq(send_to(from, peer_of(from, to), 0, 64,
		                     i % 3 ? UCM_RDM_TRANSMIT_COMPLETE : UCM_RDM_INJECT_COMPLETE,
		                     &sends),
		             0);
		run_for(UCM_MSEC);
		cr_assert_eq(sends.completions, i + 1);
	}
	cr_assert_lt(packets() - before, COUNT + COUNT / 100);
}

Test(connections, delivery_completion_is_acknowledged_at_once)
{
	struct op send = { 0 };

	connect_pair(&a, &b);
	send_to(&a, peer_of(&a, &b), 0, 64, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(2 * PIPE_DELAY - 1);
	cr_assert_eq(send.completions, 0);
	run_for(1);
	expect_done(send, 0);
}

Test(connections, nothing_is_resent_to_a_receiver_that_is_away)
{
	struct op recvs[100] = { 0 };
	uint64_t resent;

	connect_pair(&a, &b);
	resent = counted(a, packets_resent);
	a.verdict = UCM_RDM_ALIVE;
	b.deaf = true;
	b.pipes.away_until = rig_clock.now + 3 * RIG_KEEPALIVE;
	send_numbered(recvs, 0, 100, 64);
	run_for(4 * RIG_KEEPALIVE);
	expect_numbered(recvs, 100, 64);
	cr_assert(counted(a, packets_resent) == resent && !counted(a, timeouts));
	cr_assert_lt(counted(a, conn_packets_sent), 100 + 16);
}

Test(connections, a_packet_dropped_for_lack_of_memory_comes_again)
{
	struct op recv = { 0 };

	connect_pair(&a, &b);
	inject(&a, &b, 1, 8);
	run_for(UCM_MSEC);
	inject(&a, &b, 2, 8);
	heap.fail_in = 1;
	run_for(2 * UCM_SECOND);
	post(&b, NULL, 2, 0, landing, 8, &recv);
	expect_done(recv, 0);
	cr_assert(counted(b, drop_no_memory) == 1 && !counted(a, conns_broken));
}

static void starve(struct pipe_host *host)
{
	heap.fail_in = 1;
}

Test(connections, a_receiver_that_stays_without_memory_is_not_flooded)
{
	connect_pair(&a, &b);
	inject(&a, &b, 1, 8);
	b.pipes.after_packet = starve;
	for (int i = 0; i < 10; i++)
		inject(&a, &b, 1, 8);
	run_for(10 * UCM_MSEC);
	cr_assert_lt(counted(a, packets_resent), 20);
	run_for(5 * UCM_SECOND);
	cr_assert_lt(counted(a, packets_resent), 100);
	b.pipes.after_packet = NULL;
	heap.fail_in = 0;
	run_for(2 * UCM_SECOND);
	cr_assert_eq(counted(b, messages_unexpected), 11);
}

Test(connections, a_full_send_queue_holds_up_only_its_peer)
{
	struct op slow = { 0 }, quick = { 0 };

	connect_pair(&a, &b);
	a.pipes.full = true;
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &slow);
	send_to(&a, peer_of(&a, &c), 0, 8000, UCM_RDM_DELIVERY_COMPLETE, &quick);
	run_for(UCM_MSEC);
	expect_done(quick, 0);
	cr_assert_eq(slow.completions, 0);
	a.pipes.full = false;
	ucm_rdm_flush(a.host.rdm);
	run_for(UCM_MSEC);
	expect_done(slow, 0);
}

Test(connections, a_broken_qp_loses_nothing_and_the_peer_is_promoted_again)
{
	struct op recvs[40] = { 0 };

	connect_pair(&a, &b);
	send_numbered(recvs, 0, 10, 10000);
	run_for(UCM_MSEC);
	send_numbered(recvs, 10, 20, 10000);
	b.pipes.mute = true;
	pipe_break(&a.pipes, peer_of(&a, &b));
	send_numbered(recvs, 30, 10, 10000);
	run_for(UCM_SECOND);
	expect_numbered(recvs, 40, 10000);
	cr_assert(counted(a, conns_broken) == 1 && counted(b, conns_broken) == 1 && !b.pipes.qps);
	b.pipes.mute = false;
	connect_pair(&a, &b);
}

Test(connections, a_peer_that_answers_over_ud_is_not_given_up_for_a_silent_qp)
{
	struct op send = { 0 };

	connect_pair(&a, &b);
	a.pipes.mute = b.pipes.mute = true;
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(3 * RIG_KEEPALIVE);
	cr_assert_eq(send.completions, 0);
	pipe_break(&a.pipes, peer_of(&a, &b));
	run_for(UCM_SECOND);
	expect_done(send, 0);
}

Test(connections, a_gap_is_reported_once_over_ud_while_the_connection_is_stuck)
{
	struct op recvs[200] = { 0 };

	connect_pair(&a, &b);
	b.pipes.full = true;
	a.pipes.mute = true;
	send_numbered(recvs, 0, ARRAY_SIZE(recvs), 64);
	a.lose = 1;
	pipe_break(&a.pipes, peer_of(&a, &b));
	run_for(UCM_SECOND);
	expect_numbered(recvs, ARRAY_SIZE(recvs), 64);
	cr_assert_eq(counted(a, nacks_received), 1);
}

Test(connections, a_dead_peer_fails_its_operations_and_frees_its_qp)
{
	struct op send = { 0 };

	connect_pair(&a, &b);
	b.deaf = a.pipes.mute = true;
	send_to(&a, peer_of(&a, &b), 0, LONG, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(RIG_KEEPALIVE);
	expect_done(send, -ETIMEDOUT);
	cr_assert_eq(a.pipes.qps + a.pipes.regions, 0);
}

Test(connections, refusals_back_off)
{
	b.config.max_conns = 0;
	restart(&b);
	stream(&a, &b, 1000, 100 * UCM_MSEC);
	cr_assert(counted(a, invitations) >= 7 && counted(a, invitations) <= 10);
	cr_assert_eq(counted(b, invitations_declined), counted(a, invitations));
	cr_assert_eq(counted(b, messages_received), 1000);
}

Test(connections, qps_that_keep_failing_slowly_back_off_too)
{
	for (int i = 0; i < 40; i++) {
		stream(&a, &b, 10, UCM_SECOND);
		if (path_of(&a, &b) == UCM_RDM_PATH_RC)
			pipe_break(&a.pipes, peer_of(&a, &b));
	}
	cr_assert(counted(a, conns_broken) > 5 && counted(a, conns_broken) < 15);
}

Test(connections, a_lack_of_qps_pauses_promotion_for_all_peers)
{
	b.pipes.connect_err = -ENOSPC;
	stream(&a, &b, 1, 10 * UCM_MSEC);
	b.pipes.connect_err = 0;
	stream(&c, &b, 1, 10 * UCM_MSEC);
	stream(&b, &c, 1, 10 * UCM_MSEC);
	cr_assert(counted(b, invitations_declined) == 1 && !counted(b, invitations) &&
	          !b.pipes.qps);
	run_for(UCM_SECOND);
	connect_pair(&c, &b);
}

Test(connections, handshakes_are_limited_and_one_that_hangs_is_given_up)
{
	a.config.max_connecting = 1;
	allow_connections(2, 1);
	b.pipes.handshake = 100 * UCM_SECOND;
	stream(&a, &b, 1, UCM_MSEC);
	stream(&a, &c, 9, UCM_SECOND);
	cr_assert_eq(counted(a, invitations), 1);
	stream(&a, &c, 4, UCM_SECOND);
	cr_assert(path_of(&a, &c) == UCM_RDM_PATH_RC && path_of(&a, &b) == UCM_RDM_PATH_UD &&
	          !b.pipes.qps);
}

Test(connections, only_the_invited_cookie_is_accepted)
{
	const struct rdm_conn *conn;
	uint8_t cookie[UCM_RDM_COOKIE_SIZE] = { 0 };

	b.pipes.handshake = UCM_SECOND;
	stream(&a, &b, 1, UCM_MSEC);
	conn = rdm_peer_of(peer_of(&a, &b))->conn;
	for (int bit = 0; bit < 64; bit++) {
		ucm_rdm_put64(cookie, conn->id ^ UINT64_C(1) << bit);
		cr_assert_null(ucm_rdm_conn_accept(a.host.rdm, cookie, sizeof(cookie), cookie));
	}
	ucm_rdm_put64(cookie, conn->id);
	cr_assert_null(ucm_rdm_conn_accept(a.host.rdm, cookie, sizeof(cookie) - 1, cookie));
	run_for(2 * UCM_SECOND);
	cr_assert_eq(path_of(&a, &b), UCM_RDM_PATH_RC);
	cr_assert_null(ucm_rdm_conn_accept(a.host.rdm, cookie, sizeof(cookie), cookie));
}

Test(connections, a_busy_connection_stays_and_an_idle_one_gives_way)
{
	connect_pair(&a, &b);
	for (int i = 0; i < 10; i++) {
		stream(&b, &a, 1, 0);
		stream(&a, &c, 10, IDLE / 20);
	}
	cr_assert(!counted(a, evictions) && path_of(&a, &c) == UCM_RDM_PATH_UD);
	stream(&a, &c, 20, IDLE / 20);
	cr_assert(path_of(&a, &c) == UCM_RDM_PATH_RC && path_of(&b, &a) == UCM_RDM_PATH_UD);
	cr_assert(counted(a, evictions) == 1 && !counted(a, conns_broken) &&
	          !counted(b, conns_broken));
}

Test(connections, an_invitation_at_the_cap_makes_room_for_the_next)
{
	connect_pair(&a, &b);
	run_for(IDLE);
	stream(&c, &a, 10, 100 * UCM_MSEC);
	cr_assert(path_of(&a, &c) == UCM_RDM_PATH_RC && counted(a, invitations_declined) == 1);
}

Test(connections, an_eviction_waits_for_the_peers_rdma_and_keeps_the_order)
{
	struct op send = { 0 }, recv = { 0 };

	connect_pair(&a, &b);
	send_to(&a, peer_of(&a, &b), 9, LONG, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(2 * IDLE);
	b.pipes.full = true;
	post(&b, NULL, 9, 0, landing, LONG, &recv);
	stream(&a, &c, 1, UCM_SECOND);
	cr_assert(path_of(&a, &b) == UCM_RDM_PATH_LEAVING && b.pipes.qps == 1);
	b.pipes.full = false;
	ucm_rdm_flush(b.host.rdm);
	run_for(UCM_MSEC);
	expect_done(send, 0);
	expect_done(recv, 0);
	cr_assert(counted(b, transfers) == 1 && !a.pipes.qps && !b.pipes.qps);
}

Test(connections, a_close_delivers_and_disconnects_without_waiting_for_a_tick)
{
	struct op recvs[3] = { 0 };

	connect_pair(&a, &b);
	send_numbered(recvs, 0, 3, 64);
	ucm_rdm_close(a.host.rdm);
	run_for(UCM_MSEC);
	expect_done(recvs[2], 0);
	cr_assert(ucm_rdm_closed(a.host.rdm) && !a.pipes.qps && !b.pipes.qps &&
	          b.ended == -ESHUTDOWN);
	cr_assert_eq(counted(a, conns_broken) + counted(b, conns_broken), 0);
}

Test(connections, long_operations_go_by_rdma_in_two_packets_each)
{
	struct op ops[4] = { 0 };
	uint64_t before;

	connect_pair(&a, &b);
	before = packets();
	post(&b, NULL, 0, 0, landing, LONG - 1, &ops[0]);
	send_to(&a, peer_of(&a, &b), 0, LONG, UCM_RDM_DELIVERY_COMPLETE, &ops[1]);
	run_for(UCM_MSEC);
	write_to(&a, &b, pattern + 1, LONG, 0, &ops[2]);
	read_from(&a, &b, landing + LONG, LONG, 0, &ops[3]);
	run_for(UCM_MSEC);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		expect_done(ops[i], i ? 0 : -EMSGSIZE);
	cr_assert(!memcmp(landing, pattern, LONG - 1) && !landing[LONG - 1]);
	cr_assert_arr_eq(landing + LONG, pattern + 1, LONG);
	cr_assert(counted(b, transfers) == 3 && packets() == before + 6 && !a.pipes.regions);
}

Test(connections, whatever_keeps_rdma_from_a_message_it_is_pulled)
{
	enum {
		NO_REGION,
		NO_TRANSFER,
		IOVECS,
		BROKEN,
		WAYS
	};

	connect_pair(&a, &b);
	for (int way = 0; way < WAYS; way++) {
		struct op send = { 0 }, recv = { 0 };
		struct iovec iov[] = { { landing, way == IOVECS ? 1 : LONG },
			               { landing + 1, LONG } };
		struct ucm_rdm_recv args = { NULL, iov, 2, .context = &recv, .tagged = true };

		memset(landing, 0, LONG);
		a.pipes.reg_err = way == NO_REGION ? -ENOMEM : 0;
		b.pipes.transfer_err = way == NO_TRANSFER ? -ENOMEM : 0;
		b.pipes.mute = way == BROKEN;
		cr_assert_eq(ucm_rdm_recv(b.host.rdm, &args), 0);
		send_to(&a, peer_of(&a, &b), 0, LONG, UCM_RDM_DELIVERY_COMPLETE, &send);
		run_for(UCM_MSEC);
		if (way == BROKEN)
			pipe_break(&b.pipes, peer_of(&b, &a));
		run_for(100 * UCM_MSEC);
		expect_done(send, 0);
		expect_done(recv, 0);
		cr_assert(!memcmp(landing, pattern, LONG) && !a.pipes.regions &&
		          !counted(b, transfers));
	}
}

Test(connections, a_reader_stops_its_qp_before_it_gives_up_a_buffer_that_was_being_written)
{
	struct op read = { 0 };

	connect_pair(&a, &b);
	b.pipes.mute = true;
	read_from(&a, &b, landing, LONG, 0, &read);
	run_for(UCM_MSEC);
	pipe_break(&b.pipes, peer_of(&b, &a));
	while (a.pipes.regions)
		run_for(1);
	cr_assert_eq(a.pipes.qps, 0);
	run_for(100 * UCM_MSEC);
	expect_done(read, 0);
}

Test(connections, a_bad_range_for_rdma_fails_alone_and_spares_the_qp)
{
	struct op write = { 0 }, read = { 0 }, good = { 0 };

	connect_pair(&a, &b);
	write_to(&a, &b, pattern, LONG, sizeof(b.memory) - 1, &write);
	write_to(&a, &b, pattern, LONG, 0, &good);
	read_from(&a, &b, landing, LONG, sizeof(b.memory) - 1, &read);
	run_for(UCM_MSEC);
	expect_done(write, -EACCES);
	expect_done(read, -EACCES);
	expect_done(good, 0);
	cr_assert(counted(b, transfers) == 1 && path_of(&a, &b) == UCM_RDM_PATH_RC);
}

Test(connections, writes_keep_their_order_when_the_first_cannot_go_by_rdma)
{
	struct op writes = { 0 }, recv = { 0 };

	connect_pair(&a, &b);
	b.pipes.transfer_err = -ENOMEM;
	write_to(&a, &b, pattern, LONG, 0, &writes);
	write_to(&a, &b, pattern + 1, LONG, 0, &writes);
	run_for(PIPE_DELAY / 2);
	write_to(&a, &b, pattern + 2, LONG - 1, 0, &writes);
	run_for(2 * PIPE_DELAY - 2); /* two have been declined, and the third not yet */
	write_to(&a, &b, pattern + 3, LONG - 2, 0, &writes);
	write_to(&a, &b, pattern, 8, 0, &writes);
	post(&b, NULL, 0, 0, NULL, 0, &recv);
	inject(&a, &b, 0, 0);
	while (!recv.completions)
		run_for(1);
	cr_assert_eq(b.applied_count, 5);
	cr_assert(!memcmp(b.memory, pattern, 8) && !memcmp(b.memory + 8, pattern + 11, LONG - 10));
	cr_assert(b.memory[LONG - 2] == pattern[LONG] && b.memory[LONG - 1] == pattern[LONG]);
}

Test(connections, a_batch_of_writes_shares_one_result)
{
	struct op writes = { 0 };
	uint64_t before;

	connect_pair(&a, &b);
	before = counted(b, packets_sent);
	for (size_t i = 0; i < 64; i++)
		write_to(&a, &b, pattern + i, 1, i, &writes);
	run_for(UCM_MSEC);
	cr_assert(writes.completions == 64 && counted(b, packets_sent) == before + 1);
	cr_assert_arr_eq(b.memory, pattern, 64);
}

Test(connections, a_configuration_that_cannot_connect_is_refused)
{
	struct ucm_rdm_actions actions = host_actions;
	struct ucm_rdm_config config = a.config;
	struct ucm_rdm *rdm;

	cr_assert_eq(ucm_rdm_create(&config, &actions, &a, &rdm), -EINVAL);
	pipe_host_init(&a.pipes, &actions);
	config.conn_packet = config.mtu - 1;
	cr_assert_eq(ucm_rdm_create(&config, &actions, &a, &rdm), -EINVAL);
	config.conn_packet = UCM_RDM_CONN_PACKET_MAX + 1;
	cr_assert_eq(ucm_rdm_create(&config, &actions, &a, &rdm), -EINVAL);
	config.conn_packet--;
	cr_assert_eq(ucm_rdm_create(&config, &actions, &a, &rdm), 0);
	ucm_rdm_destroy(rdm);
}
