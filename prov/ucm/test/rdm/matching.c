/* SPDX-License-Identifier: BSD-2-Clause */
/* Matching, and the limit on unexpected data. The simulator compares far more with its model. */
#include "rig.h"

TestSuite(matching, .init = rig_begin, .fini = rig_end);

Test(matching, a_receive_that_cannot_be_hashed_keeps_its_place)
{
	static const uint64_t tags[] = { 1, 2, 1, 2 };
	struct op recvs[ARRAY_SIZE(tags)] = { 0 };

	acquaint(&a, &b);
	post(&b, NULL, 0, 0, NULL, 0, NULL);
	inject(&a, &b, 0, 0);
	run_for(RIG_DELAY);
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
		post(&b, NULL, tags[i], 0, NULL, 0, &recvs[i]);
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
		inject(&a, &b, tags[i ^ 1], 0);
		heap.fail_in = !i;
		run_for(2 * (uint64_t)RIG_DELAY);
		cr_assert_eq(heap.fail_in, 0);
		expect_done(recvs[i ^ 1], 0);
	}
}

static uint8_t landing[100000];

static struct ucm_rdm_status status_of(const struct station *station)
{
	struct ucm_rdm_status status;

	ucm_rdm_status(station->host.rdm, &status);
	return status;
}

Test(matching, a_message_takes_the_oldest_receive_of_any_kind)
{
	struct op ops[4] = { 0 }, other = { 0 };

	post(&b, peer_of(&b, &c), 5, 0, NULL, 0, &other);
	post(&b, NULL, 4, 1, NULL, 0, &ops[0]);
	post(&b, peer_of(&b, &a), 5, 0, NULL, 0, &ops[1]);
	post(&b, NULL, 0, UINT64_MAX, NULL, 0, &ops[2]);
	post(&b, NULL, 5, 0, NULL, 0, &ops[3]);
	for (int i = 0; i < 4; i++) {
		cr_assert_eq(ops[i].completions, 0);
		inject(&a, &b, 5, 0);
		run_for(UCM_MSEC);
		expect_done(ops[i], 0);
	}
	cr_assert_eq(other.completions, 0);
}

/* Walking a list here would take 10^10 steps, and so run into the timeout. */
Test(matching, many_receives_messages_and_cancels_are_found_by_hash, .timeout = 60)
{
	enum {
		COUNT = 150000
	};
	struct op *ops = test_alloc(COUNT * sizeof(*ops));

	for (int i = 0; i < COUNT; i++)
		post(&b, NULL, COUNT + i, 1ULL << 62, NULL, 0, &ops[i]);
	for (int i = 0; i < COUNT; i++) {
		inject(&a, &b, i, 0);
		run_for(2 * RIG_DELAY);
	}
	for (int i = COUNT - 1; i >= 0; i--) {
		post(&b, NULL, i, 1ULL << 62, NULL, 0, NULL);
		ucm_rdm_cancel(b.host.rdm, &ops[i]);
	}
	cr_assert_eq(status_of(&b).unexpected + status_of(&b).posted, 0);
	expect_done(ops[0], -ECANCELED);
	test_free(ops);
}

Test(matching, more_patterns_than_are_indexed_still_match)
{
	for (int i = 0; i < 40; i++)
		inject(&a, &b, i, 0);
	run_for(UCM_SECOND);
	for (int i = 39; i >= 0; i--) {
		struct op recv = { 0 };

		post(&b, NULL, i, 256ULL << i, NULL, 0, &recv);
		expect_done(recv, 0);
		cr_assert_eq(recv.last.message.tag, (uint64_t)i);
	}
}

Test(matching, a_placeholder_hands_over_its_sends_and_receives)
{
	struct op first = { 0 }, second = { 0 }, send = { 0 };
	struct ucm_rdm_peer *placeholder;

	cr_assert_eq(ucm_rdm_peer_get(b.host.rdm, NULL, &placeholder), 0);
	post(&b, placeholder, 1, 0, NULL, 0, &first);
	post(&b, placeholder, 2, 0, NULL, 0, &second);
	send_to(&b, placeholder, 0, 8, UCM_RDM_DELIVERY_COMPLETE, &send);
	inject(&a, &b, 1, 0);
	run_for(UCM_SECOND);
	cr_assert_eq(first.completions + send.completions, 0);
	cr_assert_eq(ucm_rdm_peer_move(b.host.rdm, placeholder, placeholder), -EINVAL);
	cr_assert_eq(ucm_rdm_peer_move(b.host.rdm, placeholder, peer_of(&b, &a)), 0);
	expect_done(first, 0);
	inject(&a, &b, 2, 0);
	run_for(UCM_MSEC);
	expect_done(second, 0);
	expect_done(send, 0);
}

Test(matching, a_cut_message_fills_the_buffer_and_pulls_no_more)
{
	struct op send = { 0 }, recv = { 0 };

	post(&b, NULL, 0, 0, landing, 100, &recv);
	send_to(&a, peer_of(&a, &b), 0, sizeof(pattern), UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(UCM_MSEC);
	expect_done(send, 0);
	expect_done(recv, -EMSGSIZE);
	cr_assert(recv.last.len == 100 && recv.last.message.len == sizeof(pattern));
	cr_assert(!memcmp(landing, pattern, 100) && !landing[100]);
	cr_assert_leq(counted(a, packets_sent), 3);
}

Test(matching, a_claimed_message_is_hidden_and_its_discard_completes_the_sender)
{
	struct op send = { 0 }, other = { 0 };
	struct ucm_rdm_recv filter = { .tagged = true, .context = &filter };
	struct ucm_rdm_message message;

	cr_assert_eq(ucm_rdm_peek(b.host.rdm, &filter, UCM_RDM_PEEK, &message), -ENOMSG);
	send_to(&a, peer_of(&a, &b), 0, 50000, UCM_RDM_DELIVERY_COMPLETE, &send);
	run_for(UCM_MSEC);
	cr_assert_eq(ucm_rdm_peek(b.host.rdm, &filter, UCM_RDM_PEEK_CLAIM, &message), 0);
	cr_assert_eq(message.len, 50000);
	post(&b, NULL, 0, 0, landing, sizeof(landing), &other);
	run_for(UCM_MSEC);
	cr_assert_eq(send.completions + other.completions, 0);
	cr_assert_eq(ucm_rdm_discard_claimed(b.host.rdm, &filter, &message), 0);
	cr_assert_eq(ucm_rdm_recv_claimed(b.host.rdm, &filter), -ENOMSG);
	run_for(UCM_MSEC);
	expect_done(send, 0);
}

Test(matching, a_multi_receive_is_released_after_its_slowest_message)
{
	struct iovec iov = { landing, 50020 };
	struct op op = { 0 };
	struct ucm_rdm_recv recv = { .iov = &iov, .iov_count = 1, .context = &op };

	recv.multi = recv.tagged = true;
	recv.min_left = 16;
	cr_assert_eq(ucm_rdm_recv(b.host.rdm, &recv), 0);
	send_to(&a, peer_of(&a, &b), 0, 50000, UCM_RDM_DELIVERY_COMPLETE, NULL);
	inject(&a, &b, 0, 7);
	run_for(RIG_DELAY + 1);
	cr_assert(op.completions == 1 && !op.last.last && op.last.buf == landing + 50000);
	cr_assert_eq(ucm_rdm_cancel(b.host.rdm, &op), -ENOENT);
	run_for(UCM_SECOND);
	cr_assert(op.completions == 2 && op.last.last && op.last.buf == landing);
	cr_assert(!memcmp(landing, pattern, 50000) && !memcmp(landing + 50000, pattern, 7));
}

Test(matching, past_the_limit_data_stays_with_the_sender_and_nothing_deadlocks)
{
	const int count = 3 * UCM_RDM_DEFAULT_QUEUE_SIZE;

	b.config.unexpected_max = 20000;
	b.config.eager_size = 0; /* no warning comes first, so a message is refused */
	restart(&b);
	for (int i = 0; i < count; i++) {
		inject(&a, &b, i, 3000);
		run_for(100);
	}
	run_for(UCM_SECOND);
	cr_assert_eq(status_of(&b).unexpected, (size_t)count);
	cr_assert_eq(status_of(&b).unexpected_bytes, 18000);
	cr_assert_gt(counted(b, messages_refused), 0);
	for (int i = count - 1; i >= 0; i--) {
		struct op recv = { 0 };

		memset(landing, 0, 3000);
		post(&b, NULL, i, 0, landing, 3000, &recv);
		run_for(UCM_MSEC);
		expect_done(recv, 0);
		cr_assert_arr_eq(landing, pattern, 3000);
	}
	cr_assert_eq(status_of(&b).unexpected_bytes, 0);
}

Test(matching, a_sender_that_was_warned_offers_until_there_is_room_again)
{
	b.config.unexpected_max = UCM_RDM_DEFAULT_EAGER_SIZE + 4000;
	restart(&b);
	for (int i = 0; i < 20; i++) {
		inject(&a, &b, 0, 3000);
		run_for(UCM_MSEC);
	}
	cr_assert_eq(counted(a, messages_offered), 18);
	cr_assert_eq(counted(b, messages_refused), 0);
	for (int i = 0; i < 20; i++)
		post(&b, NULL, 0, 0, landing, 3000, NULL);
	run_for(UCM_SECOND);
	inject(&a, &b, 0, 3000);
	cr_assert_eq(counted(a, messages_offered), 18);
}
