/* SPDX-License-Identifier: BSD-2-Clause */
/* The bytes of docs/rdm-protocol.md, and what becomes of bad ones. */
#include "rig.h"

TestSuite(wire, .init = rig_begin, .fini = rig_end);

static void feed(const uint8_t *bytes, size_t len)
{
	uint8_t *exact = memcpy(test_alloc(len ? len : 1), bytes, len);

	ucm_rdm_receive(b.host.rdm, &a.host.number, exact, len);
	test_free(exact);
}

/* Released builds must go on reading and writing exactly this. */
Test(wire, a_first_packet_is_as_specified)
{
	static const char expected[] = "\x01\x05\x01\x01" /* version, TAGGED, CQ_DATA | HELLO */
	                               "\0\0\0\0\0\0\0\0" /* destination */
	                               "\xa1\xa2\xa3\xa4" /* sequence number */
	                               "\0\0\0\0"         /* acknowledgement */
	                               "\0\0\0\0\xa1\xa2\xa3\xa4" /* source */
	                               "\0\0\0\0\0\0\0\0"         /* features, age */
	                               "\x04\x00\x02\x00ID"       /* MTU, lengths, name */
	                               "\0\0\0\0\0\0\x01\x02"     /* tag */
	                               "\0\0\0\0\0\0\x03\x04"     /* CQ data */
	                               "hi";
	struct iovec iov = { (char[]){ "hi" }, 2 };
	struct ucm_rdm_send send = { .iov = &iov, .iov_count = 1, .tag = 0x102, .data = 0x304 };

	memcpy(a.config.name, "ID", 2);
	a.config.name_len = 2;
	restart(&a);
	send.peer = peer_of(&a, &b);
	send.tagged = send.has_data = true;
	rdm_peer_of(send.peer)->local.key = rdm_peer_of(send.peer)->unacked = 0xa1a2a3a4;
	cr_assert_eq(ucm_rdm_send(a.host.rdm, &send), 0);
	cr_assert_eq(a.last_len, sizeof(expected) - 1);
	cr_assert_arr_eq(a.last, expected, a.last_len);
	run_for(RIG_DELAY);
	cr_assert_eq(counted(b, drop_source), 1, "this host takes no name of two bytes");
}

Test(wire, a_later_builds_features_flags_and_longer_hello_are_ignored)
{
	const size_t hello_end = 40 + a.config.name_len;
	uint8_t bytes[256] = { 0 }, landing[8];
	struct op recv = { 0 };

	a.lose = 1;
	inject(&a, &b, 9, 8);
	memcpy(bytes, a.last, hello_end);
	memcpy(bytes + hello_end + 12, a.last + hello_end, 16);
	bytes[2] |= 0xf0;
	bytes[3] |= 0xc0;
	memset(bytes + 28, 0xff, 4);
	bytes[39] = 12;
	post(&b, NULL, 9, 0, landing, 8, &recv);
	feed(bytes, a.last_len + 12);
	expect_done(recv, 0);
	cr_assert_arr_eq(landing, pattern, 8);
}

Test(wire, every_cut_of_an_offer_is_a_counted_drop)
{
	a.lose = 1;
	send_to(&a, peer_of(&a, &b), 0, 50000, UCM_RDM_DELIVERY_COMPLETE, NULL);
	for (size_t len = 0; len < a.last_len; len++)
		feed(a.last, len);
	feed(pattern, UCM_RDM_MTU_MAX + 1);
	cr_assert_eq(counted(b, drop_length), a.last_len + 1);
	cr_assert_eq(counted(b, sessions), 0);
}

Test(wire, each_bad_field_is_counted_and_the_session_lives_on)
{
	static const struct {
		size_t offset;
		uint8_t flip;
		enum ucm_rdm_counter counter;
	} cases[] = {
		{ 0, 3, UCM_COUNT_rdm_drop_version },
		{ 1, UCM_RDM_OP_TAGGED, UCM_COUNT_rdm_drop_op },
		{ 1, 0x40, UCM_COUNT_rdm_drop_op },
		{ 1, UCM_RDM_OP_TAGGED ^ UCM_RDM_OP_RESET, UCM_COUNT_rdm_drop_field },
		{ 1, UCM_RDM_OP_TAGGED ^ UCM_RDM_OP_MORE, UCM_COUNT_rdm_drop_unexpected },
		{ 1, UCM_RDM_OP_TAGGED ^ UCM_RDM_OP_PULL, UCM_COUNT_rdm_drop_unexpected },
		{ 1, UCM_RDM_OP_TAGGED ^ UCM_RDM_OP_DATA, UCM_COUNT_rdm_drop_unexpected },
		{ 2, UCM_RDM_F_LENGTH >> 8, UCM_COUNT_rdm_drop_field },
		{ 2, UCM_RDM_F_OFFER >> 8, UCM_COUNT_rdm_drop_field },
		{ 4, 0x80, UCM_COUNT_rdm_drop_stale },
		{ 8, 0x01, UCM_COUNT_rdm_drop_stale },
	};
	uint8_t bytes[UCM_RDM_MTU_MAX];

	acquaint(&a, &b);
	a.lose = 1;
	inject(&a, &b, 0, 64);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t before = b.counters[cases[i].counter];

		memcpy(bytes, a.last, a.last_len);
		bytes[cases[i].offset] ^= cases[i].flip;
		feed(bytes, a.last_len);
		cr_assert_eq(b.counters[cases[i].counter], before + 1, "case %zu", i);
	}
	memcpy(bytes, a.last, a.last_len);
	ucm_rdm_put32(bytes + 16, rdm_peer_of(peer_of(&b, &a))->unacked + 1);
	feed(bytes, a.last_len);
	cr_assert_eq(counted(b, drop_field), 4, "an acknowledgement of what was never sent");
	cr_assert_eq(counted(b, messages_unexpected), 0);
	run_for(UCM_SECOND);
	cr_assert(counted(b, messages_unexpected) == 1 && !a.ended && !b.ended);
}
