/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads, writes, atomics and fences in packets. */
#include "rig.h"

TestSuite(rma, .init = rig_begin, .fini = rig_end);

static uint8_t landing[sizeof(b.memory)];
static const uint8_t zeros[sizeof(b.memory)];

static int add(uint64_t *operand, uint64_t *compare, uint64_t *result, size_t count, uint8_t op,
               struct op *context)
{
	size_t len = count * sizeof(uint64_t);
	struct iovec iov[] = { { operand, len }, { compare, len }, { result, len } };
	struct ucm_rdm_atomic atomic = {
		rma_to(&a, &b, &iov[0], 0, context),
		&iov[1],
		!!compare,
		&iov[2],
		!!result,
		.op = op,
	};

	atomic.rma.iov_count = !!operand;
	return ucm_rdm_atomic(a.host.rdm, &atomic);
}

Test(rma, every_size_around_the_limits_is_written_and_read_back)
{
	static const size_t edges[] = { 40, 960, 1990, UCM_RDM_ORDER_MAX, sizeof(b.memory) - 42 };

	for (size_t edge = 0; edge < ARRAY_SIZE(edges); edge++) {
		for (size_t len = edges[edge] - 40; len <= edges[edge] + 40; len++) {
			struct op write = { 0 }, read = { 0 };

			write_to(&a, &b, pattern + len, len, 1, &write);
			read_from(&a, &b, landing, len, 1, &read);
			run_for(10 * UCM_MSEC);
			expect_done(write, 0);
			expect_done(read, 0);
			cr_assert(!memcmp(landing, pattern + len, len) && !b.memory[0] &&
			          !b.memory[len + 1]);
		}
	}
	cr_assert_eq(counted(a, packets_resent) + counted(b, packets_resent), 0);
}

Test(rma, an_injected_write_completes_only_once_it_is_applied_and_brings_its_data)
{
	char bytes[] = "copied";
	struct op write = { 0 };
	struct iovec iov = { bytes, sizeof(bytes) };
	struct ucm_rdm_rma rma = rma_to(&a, &b, &iov, 8, &write);

	rma.inject = rma.has_data = true;
	rma.data = 77;
	a.lose = 1;
	cr_assert_eq(ucm_rdm_write(a.host.rdm, &rma), 0);
	memset(bytes, 0, sizeof(bytes));
	run_for(UCM_MSEC);
	cr_assert_eq(write.completions + b.applied_count, 0);
	run_for(UCM_SECOND);
	expect_done(write, 0);
	cr_assert_str_eq((char *)b.memory + 8, "copied");
	cr_assert(b.applied_count == 1 && b.applied.has_data && b.applied.data == 77 &&
	          b.applied.len == sizeof(bytes));
}

Test(rma, a_bad_key_range_or_access_fails_that_operation_alone)
{
	struct op ops[7] = { 0 };
	struct iovec iov = { pattern, 5000 };
	struct ucm_rdm_rma rma = rma_to(&a, &b, &iov, 0, &ops[0]);

	rma.key++;
	cr_assert_eq(ucm_rdm_write(a.host.rdm, &rma), 0);
	write_to(&a, &b, pattern, 5000, sizeof(b.memory) - 4999, &ops[1]);
	write_to(&a, &b, pattern, 8, SIZE_MAX - RIG_BASE, &ops[2]);
	read_from(&a, &b, landing, 5000, sizeof(b.memory) - 4999, &ops[3]);
	write_to(&a, &b, pattern, 0, sizeof(b.memory) + 1, &ops[5]);
	read_from(&a, &b, landing, 8, 0, &ops[6]);
	run_for(UCM_MSEC);
	b.access = UCM_RDM_REMOTE_WRITE;
	add(&(uint64_t){ 1 }, NULL, &(uint64_t){ 0 }, 1, RIG_SUM, &ops[4]);
	run_for(UCM_MSEC);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		expect_done(ops[i], i < 5 ? -EACCES : 0);
	cr_assert_arr_eq(b.memory, zeros, sizeof(zeros));
	cr_assert(counted(b, requests_denied) == 5 && !a.ended && !b.ended);
}

Test(rma, a_region_that_closes_midway_fails_the_operation_and_is_left_alone)
{
	struct op write = { 0 }, read = { 0 }, later = { 0 };

	b.maps_left = 5;
	write_to(&a, &b, pattern, 20000, 0, &write);
	run_for(UCM_MSEC);
	expect_done(write, -EACCES);
	cr_assert_arr_eq(b.memory + 4096, zeros, 20000);
	cr_assert_eq(b.applied_count, 0);

	b.access = UCM_RDM_REMOTE_READ;
	b.maps_left = 5;
	read_from(&a, &b, landing, 20000, 0, &read);
	send_to(&a, peer_of(&a, &b), 0, 8, UCM_RDM_DELIVERY_COMPLETE, &later);
	run_for(UCM_MSEC);
	expect_done(read, -EACCES);
	expect_done(later, 0);
}

Test(rma, a_resent_atomic_is_applied_once_and_fetches_the_same)
{
	uint64_t one = 1, got[16];
	struct op ops[ARRAY_SIZE(got)] = { 0 };

	acquaint(&a, &b);
	a.lose = 0x10420;
	b.lose = 0x7ff;
	for (size_t i = 0; i < ARRAY_SIZE(got); i++)
		cr_assert_eq(add(&one, NULL, &got[i], 1, RIG_SUM, &ops[i]), 0);
	run_for(5 * UCM_SECOND);
	for (size_t i = 0; i < ARRAY_SIZE(got); i++) {
		expect_done(ops[i], 0);
		cr_assert_eq(got[i], i);
	}
	cr_assert(b.memory[0] + b.memory[7] == ARRAY_SIZE(got) && counted(b, drop_duplicate));
}

Test(rma, the_longest_compare_atomic_spans_packets_and_a_bad_one_is_refused)
{
	enum {
		COUNT = UCM_RDM_ATOMIC_MAX / sizeof(uint64_t)
	};
	static uint64_t operand[COUNT + 1], compare[COUNT], before[COUNT], after[COUNT];
	struct op swap = { 0 }, read = { 0 }, unknown = { 0 };
	struct iovec iov = { before, 16 }, shorter = { operand, 8 };
	struct ucm_rdm_atomic uneven = { rma_to(&a, &b, &shorter, 0, NULL), .result = &iov,
		                         .result_count = 1 };

	for (size_t i = 0; i < COUNT; i++) {
		operand[i] = before[i] = i + 1;
		compare[i] = i % 2;
	}
	cr_assert_eq(add(operand, NULL, NULL, COUNT + 1, RIG_SUM, NULL), -EMSGSIZE);
	cr_assert_eq(ucm_rdm_atomic(a.host.rdm, &uneven), -EINVAL);
	add(operand, compare, before, COUNT, RIG_SUM, &swap);
	add(operand, NULL, NULL, COUNT, RIG_SUM + 1, &unknown);
	add(NULL, NULL, after, COUNT, RIG_SUM, &read);
	run_for(UCM_MSEC);
	expect_done(swap, 0);
	expect_done(unknown, -EOPNOTSUPP);
	expect_done(read, 0);
	for (size_t i = 0; i < COUNT; i++)
		cr_assert(!before[i] && after[i] == (i % 2 ? 0 : i + 1));
}

Test(rma, a_short_read_does_not_see_a_later_write_even_when_it_is_resent)
{
	struct op read = { 0 };

	acquaint(&a, &b);
	b.lose = 0xff;
	memset(landing, 1, UCM_RDM_ORDER_MAX);
	read_from(&a, &b, landing, UCM_RDM_ORDER_MAX, 0, &read);
	write_to(&a, &b, pattern, UCM_RDM_ORDER_MAX, 0, NULL);
	run_for(UCM_SECOND);
	expect_done(read, 0);
	cr_assert_arr_eq(landing, zeros, UCM_RDM_ORDER_MAX);
}

Test(rma, a_fence_holds_itself_and_later_calls_until_a_long_send_completes)
{
	struct op big = { 0 }, fenced = { 0 }, recv = { 0 }, other = { 0 };
	struct iovec iov = { pattern, 8 };
	struct ucm_rdm_rma rma = rma_to(&a, &b, &iov, 0, &fenced);

	send_to(&a, peer_of(&a, &b), 1, 50000, UCM_RDM_DELIVERY_COMPLETE, &big);
	rma.fence = true;
	cr_assert_eq(ucm_rdm_write(a.host.rdm, &rma), 0);
	post(&b, NULL, 2, 0, landing, 8, &recv);
	inject(&a, &b, 2, 8);
	write_to(&a, &c, pattern, 8, 0, &other);
	run_for(UCM_SECOND);
	expect_done(other, 0);
	cr_assert_eq(b.applied_count + recv.completions, 0);
	post(&b, NULL, 1, 0, landing, 50000, NULL);
	run_for(UCM_SECOND);
	expect_done(fenced, 0);
	expect_done(recv, 0);
	cr_assert(big.when < fenced.when && counted(a, held) == 2);
}

Test(rma, fences_on_both_sides_do_not_hold_up_each_others_results)
{
	struct station *sides[] = { &a, &b };
	struct op fenced[2] = { 0 };
	struct iovec iov = { pattern, 8 };

	for (int i = 0; i < 2; i++) {
		struct ucm_rdm_rma rma = rma_to(sides[i], sides[!i], &iov, 0, &fenced[i]);

		read_from(sides[i], sides[!i], landing, 8, 0, NULL);
		rma.fence = true;
		cr_assert_eq(ucm_rdm_write(sides[i]->host.rdm, &rma), 0);
	}
	run_for(UCM_MSEC);
	expect_done(fenced[0], 0);
	expect_done(fenced[1], 0);
}

Test(rma, requests_are_limited_at_both_ends)
{
	struct iovec iov = { landing, 8 };
	struct ucm_rdm_rma rma;
	struct op ops = { 0 };
	uint8_t bytes[UCM_RDM_MTU_MAX];

	a.config.queue_size = 4 * UCM_RDM_REQUESTS_MAX;
	restart(&a);
	acquaint(&a, &b);
	rma = rma_to(&a, &b, &iov, 0, &ops);
	for (int i = 0; i < UCM_RDM_REQUESTS_MAX; i++)
		cr_assert_eq(ucm_rdm_read(a.host.rdm, &rma), 0);
	cr_assert_eq(ucm_rdm_read(a.host.rdm, &rma), -EAGAIN);
	run_for(UCM_SECOND);
	cr_assert(ops.completions == UCM_RDM_REQUESTS_MAX && !counted(b, drop_unexpected));

	/* A peer that goes on asking and acknowledges nothing */
	a.lose = 1;
	cr_assert_eq(ucm_rdm_read(a.host.rdm, &rma), 0);
	memcpy(bytes, a.last, a.last_len);
	for (int i = 0; i <= UCM_RDM_REQUESTS_MAX; i++) {
		ucm_rdm_put32(bytes + offsetof(struct ucm_rdm_wire_header, seq),
		              rdm_peer_of(peer_of(&b, &a))->expected);
		ucm_rdm_receive(b.host.rdm, &a.host.number, bytes, a.last_len);
	}
	cr_assert_eq(counted(b, drop_unexpected), 1);
}

Test(rma, bad_arguments_are_refused)
{
	struct iovec iov[UCM_RDM_IOV_MAX + 1] = { { pattern, UCM_RDM_DEFAULT_EAGER_SIZE },
		                                  { pattern, 1 },
		                                  { pattern, SIZE_MAX } };
	struct ucm_rdm_rma rma = rma_to(&a, &b, iov, 0, NULL);

	rma.iov_count = ARRAY_SIZE(iov);
	cr_assert_eq(ucm_rdm_write(a.host.rdm, &rma), -EINVAL);
	cr_assert_eq(ucm_rdm_atomic(a.host.rdm, &(struct ucm_rdm_atomic){ .rma = rma }), -EINVAL);
	rma.iov_count = 3;
	cr_assert_eq(ucm_rdm_read(a.host.rdm, &rma), -EMSGSIZE);
	rma.iov_count = 2;
	rma.inject = true;
	cr_assert_eq(ucm_rdm_write(a.host.rdm, &rma), -EMSGSIZE);
	rma.iov_count = 1;
	ucm_rdm_close(a.host.rdm);
	cr_assert_eq(ucm_rdm_write(a.host.rdm, &rma), -ESHUTDOWN);
	cr_assert_eq(counted(a, packets_sent), 0);
}

Test(rma, a_close_waits_for_writes_and_a_dead_target_fails_them)
{
	struct op landed = { 0 }, doomed = { 0 };

	acquaint(&a, &b);
	acquaint(&a, &c);
	c.deaf = true;
	/* The RESULT is lost, and the copy of the write draws only an acknowledgement. */
	b.lose = 1;
	write_to(&a, &b, pattern, 8, 0, &landed);
	ucm_rdm_receive(b.host.rdm, &a.host.number, a.last, a.last_len);
	ucm_rdm_flush(b.host.rdm);
	write_to(&a, &c, pattern, 8, 0, &doomed);
	ucm_rdm_close(a.host.rdm);
	run_for(RIG_KEEPALIVE);
	expect_done(landed, 0);
	expect_done(doomed, -ETIMEDOUT);
	cr_assert(ucm_rdm_closed(a.host.rdm));
}
