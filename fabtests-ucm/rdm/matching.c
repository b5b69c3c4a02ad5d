/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages of every size and shape, and which receive takes which. */
#include "side.h"

static uint64_t number_in(const struct side *side, size_t slot)
{
	uint64_t number;

	memcpy(&number, side->node.buf + slot * sizeof(number), sizeof(number));
	return number;
}

/* The receive has the context CTX(@slot), and takes a number into that slot of the buffer. */
static void number_recv(const struct side *side, size_t slot, fi_addr_t source, uint64_t tag,
                        uint64_t ignore)
{
	OK(fi_trecv(side->ep, side->node.buf + slot * sizeof(uint64_t), sizeof(uint64_t), NULL,
	            source, tag, ignore, CTX(slot)));
}

static void number_send(const struct side *side, uint64_t tag, uint64_t number)
{
	POST(fi_tinject(side->ep, &number, sizeof(number), side->peer, tag));
}

ON_BOTH_PATHS(every_size_arrives_whole, .on = BOTH)
{
	static const size_t sizes[] = { 0,      1,    150,  193,        990,
		                        1025,   4070, 4097, EAGER_SIZE, EAGER_SIZE + 1,
		                        1 << 20 };
	struct duo duo;

	duo_open(&duo);
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		CHECK_EQ(transfer(&duo.a, duo.a.peer, &duo.b, sizes[i]).source, duo.b.peer);
	transfer(&duo.b, duo.b.peer, &duo.a, LARGE_SIZE);
	duo_close(&duo);
}

ON_BOTH_PATHS(an_endpoint_sends_to_itself, .on = ONE)
{
	struct side side;

	side_open(&side, client_adapter);
	side.peer = av_add(side.av, &side.name);
	for (size_t len = 0; len <= LARGE_SIZE; len = 4 * len + 1)
		CHECK_EQ(transfer(&side, side.peer, &side, len).source, side.peer);
	side_close(&side);
}

ON_BOTH_PATHS(vectors_are_gathered_and_scattered, .on = ONE)
{
	uint8_t *out = filled(LARGE_SIZE, 1), *in = filled(LARGE_SIZE, 2);
	struct duo duo;

	duo_open(&duo);
	for (size_t len = 100; len < LARGE_SIZE; len *= 30) {
		const struct iovec from[] = {
			{ out, 7 }, { NULL, 0 }, { out + 7, len - 8 }, { out + len - 1, 1 }
		};
		const struct iovec to[] = { { in, len / 2 }, { in + len / 2, len - len / 2 } };

		OK(fi_recvv(duo.b.ep, to, NULL, COUNT_OF(to), FI_ADDR_UNSPEC, CTX(1)));
		OK(fi_sendv(duo.a.ep, from, NULL, COUNT_OF(from), duo.a.peer, CTX(2)));
		CHECK_EQ(expect_entry(&duo.b, CTX(1), 0).cq.flags, FI_MSG | FI_RECV);
		CHECK_EQ(expect_entry(&duo.a, CTX(2), 0).cq.flags, FI_MSG | FI_SEND);
		CHECK(is_filled(in, len, 1));
	}
	duo_close(&duo);
	free(out);
	free(in);
}

ON_BOTH_PATHS(a_stream_keeps_its_order, .on = BOTH)
{
	const size_t count = SANITIZED ? 300 : 1500;
	struct duo duo;

	duo_open(&duo);
	for (size_t i = 0; i < count / 2; i++)
		number_recv(&duo.b, i, FI_ADDR_UNSPEC, 0, UINT64_MAX);
	for (size_t i = 0; i < count; i++)
		number_send(&duo.a, i % 7, i);
	for (size_t i = count / 2; i < count; i++)
		number_recv(&duo.b, i, FI_ADDR_UNSPEC, 0, UINT64_MAX);
	for (size_t i = 0; i < count; i++) {
		CHECK_EQ(expect_entry(&duo.b, CTX(i), 0).cq.tag, i % 7);
		CHECK_EQ(number_in(&duo.b, i), i);
	}
	duo_close(&duo);
}

TEST(a_message_takes_the_oldest_receive_that_fits)
{
	struct side third;
	struct duo duo;

	duo_open(&duo);
	side_open(&third, client_adapter);
	number_recv(&duo.b, 0, av_add(duo.b.av, &third.name), 5, 0);
	number_recv(&duo.b, 1, FI_ADDR_UNSPEC, 6, 0);
	OK(fi_recv(duo.b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(9)));
	number_recv(&duo.b, 2, FI_ADDR_UNSPEC, 4, 1);
	number_recv(&duo.b, 3, duo.b.peer, 5, 0);
	number_recv(&duo.b, 4, FI_ADDR_UNSPEC, 5, 0);
	for (size_t slot = 2; slot <= 4; slot++) {
		number_send(&duo.a, 5, slot);
		expect_entry(&duo.b, CTX(slot), 0);
	}
	third.peer = av_add(third.av, &duo.b.name);
	number_send(&third, 5, 0);
	CHECK_EQ(expect_entry(&duo.b, CTX(0), 0).source, 1);
	side_close(&third);
	duo_close(&duo);
}

TEST(without_the_capability_a_source_is_ignored)
{
	struct fi_info *hints = rdm_hints(server_adapter);
	struct duo duo;

	hints->caps &= ~(FI_DIRECTED_RECV | FI_SOURCE);
	side_open(&duo.a, client_adapter);
	side_create(&duo.b, info_for(hints, NULL, NULL, 0));
	side_enable(&duo.b, 0);
	duo_join(&duo);
	number_recv(&duo.b, 1, 12345, 0, 0);
	number_send(&duo.a, 0, 1);
	CHECK_EQ(expect_entry(&duo.b, CTX(1), 0).source, FI_ADDR_NOTAVAIL);
	duo_close(&duo);
}

ON_BOTH_PATHS(an_unmatched_large_message_holds_up_no_other, .on = ONE)
{
	uint8_t *out = filled(LARGE_SIZE, 1), *in = filled(LARGE_SIZE, 2);
	struct duo duo;
	struct entry entry;

	duo_open(&duo);
	OK(fi_tsenddata(duo.a.ep, out, LARGE_SIZE, NULL, UINT64_MAX - 1, duo.a.peer, 1, CTX(1)));
	await_arrival(&duo.a, &duo.b);
	check_no_completion(duo.a.node.cq);
	OK(fi_trecv(duo.b.ep, in, LARGE_SIZE, NULL, duo.b.peer, 1, 0, CTX(2)));
	entry = expect_entry(&duo.b, CTX(2), 0);
	CHECK_EQ(entry.cq.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
	CHECK(entry.cq.data == UINT64_MAX - 1);
	expect_entry(&duo.a, CTX(1), 0);
	CHECK(is_filled(in, LARGE_SIZE, 1));
	duo_close(&duo);
	free(out);
	free(in);
}

ON_BOTH_PATHS(a_short_receive_gets_the_start_and_an_error, .on = ONE)
{
	uint8_t *out = filled(LARGE_SIZE, 1), *in = filled(LARGE_SIZE, 2);
	struct duo duo;

	duo_open(&duo);
	for (size_t len = 100; len < LARGE_SIZE; len *= 30) {
		struct entry entry;

		in[len / 2] = 0x5a;
		OK(fi_trecv(duo.b.ep, in, len / 2, NULL, FI_ADDR_UNSPEC, 0, 0xff, CTX(1)));
		OK(fi_tsenddata(duo.a.ep, out, len, NULL, 77, duo.a.peer, 3, CTX(2)));
		entry = expect_entry(&duo.b, CTX(1), FI_ETRUNC);
		CHECK_EQ(entry.cq.len, len / 2);
		CHECK_EQ(entry.cq.olen, len - len / 2);
		CHECK_EQ(entry.cq.tag, 3);
		CHECK_EQ(entry.cq.data, 77);
		CHECK_HAS(entry.text, "longer than the receive");
		CHECK(is_filled(in, len / 2, 1) && in[len / 2] == 0x5a);
		expect_entry(&duo.a, CTX(2), 0);
	}
	duo_close(&duo);
	free(out);
	free(in);
}

static void peek(const struct side *side, uint64_t tag, uintptr_t context, uint64_t flags)
{
	OK(fi_trecvmsg(side->ep,
	               &(struct fi_msg_tagged){
	                       .addr = FI_ADDR_UNSPEC, .tag = tag, .context = CTX(context) },
	               flags));
}

ON_BOTH_PATHS(peek_claim_and_discard, .on = ONE)
{
	uint8_t *out = filled(LARGE_SIZE, 1), *in = filled(LARGE_SIZE, 2);
	const struct iovec iov = { in, LARGE_SIZE };
	struct entry entry;
	struct duo duo;

	duo_open(&duo);
	peek(&duo.b, 1, 10, FI_PEEK);
	expect_entry(&duo.b, CTX(10), FI_ENOMSG);
	for (uint64_t tag = 1; tag <= 3; tag++)
		OK(fi_tsenddata(duo.a.ep, out, LARGE_SIZE, NULL, 40 + tag, duo.a.peer, tag,
		                CTX(tag)));
	await_arrival(&duo.a, &duo.b);

	peek(&duo.b, 1, 11, FI_PEEK);
	entry = expect_entry(&duo.b, CTX(11), 0);
	CHECK(entry.cq.len == LARGE_SIZE && entry.cq.data == 41 && entry.cq.tag == 1 &&
	      entry.source == duo.b.peer);
	peek(&duo.b, 1, 12, FI_PEEK | FI_CLAIM);
	expect_entry(&duo.b, CTX(12), 0);
	peek(&duo.b, 1, 13, FI_PEEK);
	expect_entry(&duo.b, CTX(13), FI_ENOMSG);
	OK(fi_trecvmsg(duo.b.ep,
	               &(struct fi_msg_tagged){
	                       .msg_iov = &iov, .iov_count = 1, .addr = 99, .context = CTX(12) },
	               FI_CLAIM));
	CHECK_EQ(expect_entry(&duo.b, CTX(12), 0).cq.len, LARGE_SIZE);
	CHECK(is_filled(in, LARGE_SIZE, 1));

	peek(&duo.b, 2, 14, FI_PEEK | FI_DISCARD);
	expect_entry(&duo.b, CTX(14), 0);
	peek(&duo.b, 3, 15, FI_PEEK | FI_CLAIM);
	expect_entry(&duo.b, CTX(15), 0);
	peek(&duo.b, 0, 15, FI_CLAIM | FI_DISCARD);
	expect_entry(&duo.b, CTX(15), 0);
	expect_each_once(duo.a.node.cq, 0, 1, 3);
	duo_close(&duo);
	free(out);
	free(in);
}

TEST(a_cancelled_receive_gets_one_entry_and_no_message)
{
	struct duo duo;

	duo_open(&duo);
	number_recv(&duo.b, 1, duo.b.peer, 8, 0);
	number_recv(&duo.b, 2, duo.b.peer, 8, 0);
	OK(fi_cancel(&duo.b.ep->fid, CTX(1)));
	CHECK_EQ(expect_entry(&duo.b, CTX(1), FI_ECANCELED).cq.flags, FI_TAGGED | FI_RECV);
	number_send(&duo.a, 8, 80);
	expect_entry(&duo.b, CTX(2), 0);
	OK(fi_cancel(&duo.b.ep->fid, CTX(2)));
	check_no_completion(duo.b.node.cq);
	duo_close(&duo);
}

ON_BOTH_PATHS(a_multi_receive_packs_messages_and_is_released_once, .on = ONE)
{
	size_t least = 100, got = 0, len = sizeof(got);
	struct iovec iov = { NULL, 1000 };
	struct duo duo;

	duo_open(&duo);
	iov.iov_base = duo.b.node.buf;
	OK(fi_setopt(&duo.b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
	             sizeof(least)));
	OK(fi_getopt(&duo.b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &got, &len));
	CHECK_EQ(got, least);
	fill(duo.a.node.buf, 301, 1);
	POST(fi_inject(duo.a.ep, duo.a.node.buf, 301, duo.a.peer));
	await_arrival(&duo.a, &duo.b);
	OK(fi_recvmsg(duo.b.ep,
	              &(struct fi_msg){ .msg_iov = &iov,
	                                .iov_count = 1,
	                                .addr = FI_ADDR_UNSPEC,
	                                .context = CTX(1) },
	              FI_MULTI_RECV));
	for (size_t i = 0; i < 3; i++) {
		const struct entry entry = expect_entry(&duo.b, CTX(1), 0);

		CHECK(entry.cq.buf == duo.b.node.buf + i * 301 && entry.cq.len == 301);
		CHECK(is_filled(entry.cq.buf, 301, 1));
		CHECK_EQ(entry.cq.flags, FI_MSG | FI_RECV | (i == 2 ? FI_MULTI_RECV : 0));
		POST(fi_inject(duo.a.ep, duo.a.node.buf, 301, duo.a.peer));
	}
	await_arrival(&duo.a, &duo.b);
	duo_close(&duo);
}

TEST(past_the_limit_unexpected_data_stays_with_its_sender, .env = "FI_UCM_RDM_UNEXPECTED=0x10000")
{
	const size_t count = 40, len = 8000;
	struct duo duo;

	duo_open(&duo);
	for (size_t i = 0; i < count; i++) {
		fill(duo.a.node.buf, len, (unsigned int)i);
		POST(fi_tinject(duo.a.ep, duo.a.node.buf, len, duo.a.peer, i));
	}
	await_arrival(&duo.a, &duo.b);
	CHECK_GE(counter(&duo.a.node, "rdm_messages_offered"), count - 0x10000 / len);
	for (size_t i = count; i--;) {
		OK(fi_trecv(duo.b.ep, duo.b.node.buf, len, NULL, duo.b.peer, i, 0, CTX(1)));
		expect_entry(&duo.b, CTX(1), 0);
		CHECK(is_filled(duo.b.node.buf, len, (unsigned int)i));
	}
	duo_close(&duo);
}
