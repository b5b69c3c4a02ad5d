/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads, writes and fences. The target makes no call, so its thread serves them all. */
#include <sys/mman.h>

#include "side.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fid_mr *region(const struct side *side, void *buf, size_t len, uint64_t access,
                             uint64_t key)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(side->node.domain, buf, len, access, 0, key, 0, &mr, NULL));
	return mr;
}

ON_BOTH_PATHS(writes_and_reads_of_every_size, .on = BOTH)
{
	static const size_t sizes[] = { 0, 1, 1000, 4097, EAGER_SIZE + 1, LARGE_SIZE };
	uint8_t *out = filled(LARGE_SIZE, 0), *in = filled(LARGE_SIZE, 0),
	        *target = filled(LARGE_SIZE, 0);
	struct fid_mr *mr;
	struct duo duo;

	duo_open(&duo);
	mr = region(&duo.b, target, LARGE_SIZE, REMOTE, 0);
	for (unsigned int i = 0; i < COUNT_OF(sizes); i++) {
		const uint64_t addr = (uintptr_t)target + LARGE_SIZE - sizes[i];

		fill(out, sizes[i], i + 1);
		OK(fi_write(duo.a.ep, out, sizes[i], NULL, duo.a.peer, addr, fi_mr_key(mr),
		            CTX(1)));
		CHECK_EQ(expect_entry(&duo.a, CTX(1), 0).cq.flags, FI_RMA | FI_WRITE);
		OK(fi_read(duo.a.ep, in, sizes[i], NULL, duo.a.peer, addr, fi_mr_key(mr), CTX(2)));
		CHECK_EQ(expect_entry(&duo.a, CTX(2), 0).cq.flags, FI_RMA | FI_READ);
		CHECK(is_filled(in, sizes[i], i + 1));
	}
	CLOSE(mr);
	CHECK(is_filled(target, LARGE_SIZE, COUNT_OF(sizes)));
	CHECK_EQ(counter(&duo.b.node, "rdm_transfers"), getenv("FI_UCM_RDM_PROMOTE") ? 4 : 0);
	duo_close(&duo);
	free(out);
	free(in);
	free(target);
}

ON_BOTH_PATHS(cq_data_of_a_write_takes_no_receive, .on = ONE)
{
	struct entry entry;
	struct duo duo;

	duo_open(&duo);
	OK(fi_recv(duo.b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(1)));
	OK(fi_inject_writedata(duo.a.ep, "written", 8, UINT64_C(1) << 60, duo.a.peer,
	                       (uintptr_t)duo.b.node.buf, fi_mr_key(duo.b.node.mr)));
	entry = expect_entry(&duo.b, NULL, 0);
	CHECK_EQ(entry.cq.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	CHECK(entry.cq.data == UINT64_C(1) << 60 && entry.cq.len == 8 &&
	      entry.source == duo.b.peer);
	CHECK_MEM(duo.b.node.buf, "written", 8);
	OK(fi_inject(duo.a.ep, NULL, 0, duo.a.peer));
	expect_entry(&duo.b, CTX(1), 0);
	duo_close(&duo);
}

ON_BOTH_PATHS(a_bad_access_fails_that_operation_alone, .on = ONE)
{
	uint8_t *local = filled(LARGE_SIZE, 1), *target = filled(LARGE_SIZE, 2);
	const uint64_t addr = (uintptr_t)target;
	struct fid_mr *readable, *closed;
	uint64_t key, stale;
	struct duo duo;

	duo_open(&duo);
	readable = region(&duo.b, target, LARGE_SIZE - 1, FI_REMOTE_READ, 0);
	closed = region(&duo.b, target, LARGE_SIZE, REMOTE, 0);
	key = fi_mr_key(readable);
	stale = fi_mr_key(closed);
	CLOSE(closed);
	for (size_t len = 8; len < LARGE_SIZE; len *= 10000) {
		struct fid_ep *ep = duo.a.ep;

		OK(fi_write(ep, local, len, NULL, duo.a.peer, addr, key, CTX(1)));
		OK(fi_write(ep, local, len, NULL, duo.a.peer, addr, stale, CTX(2)));
		OK(fi_read(ep, local, len, NULL, duo.a.peer, addr - 1, key, CTX(3)));
		OK(fi_read(ep, local, len, NULL, duo.a.peer, addr + LARGE_SIZE - len, key, CTX(4)));
		OK(fi_read(ep, local, len, NULL, duo.a.peer, UINT64_MAX - 3, key, CTX(5)));
		expect_each_once(duo.a.node.cq, FI_EACCES, 1, 5);
	}
	CHECK(is_filled(local, LARGE_SIZE, 1) && is_filled(target, LARGE_SIZE, 2));
	OK(fi_read(duo.a.ep, local, LARGE_SIZE - 1, NULL, duo.a.peer, addr, key, CTX(6)));
	expect_entry(&duo.a, CTX(6), 0);
	CHECK(is_filled(local, LARGE_SIZE - 1, 2));
	CHECK_EQ(counter(&duo.a.node, "rdm_conns_broken"), 0);
	CLOSE(readable);
	duo_close(&duo);
	free(local);
	free(target);
}

TEST(with_no_mode_the_program_chooses_keys_and_addresses_are_offsets)
{
	struct fi_info *hints = rdm_hints(server_adapter);
	char target[16] = "";
	struct fid_mr *mr, *second;
	struct duo duo;

	hints->domain_attr->mr_mode = 0;
	side_open(&duo.a, client_adapter);
	side_create(&duo.b, info_for(hints, NULL, NULL, 0));
	side_enable(&duo.b, 0);
	duo_join(&duo);
	mr = region(&duo.b, target, sizeof(target), REMOTE, 42);
	CHECK_EQ(fi_mr_key(mr), 42);
	CHECK_EQ(fi_mr_reg(duo.b.node.domain, target, 1, REMOTE, 0, 42, 0, &second, NULL),
	         -FI_ENOKEY);
	OK(fi_write(duo.a.ep, "offset!", 8, NULL, duo.a.peer, 8, 42, CTX(1)));
	expect_entry(&duo.a, CTX(1), 0);
	CLOSE(mr);
	CHECK_MEM(target + 8, "offset!", 8);
	duo_close(&duo);
}

TEST(memory_that_is_not_mapped_cannot_be_registered)
{
	struct fid_mr *mr;
	struct side side;

	side_open(&side, client_adapter);
	CHECK_EQ(fi_mr_reg(side.node.domain, CTX(4096), 8, REMOTE, 0, 0, 0, &mr, NULL), -FI_EFAULT);
	side_close(&side);
}

ON_BOTH_PATHS(a_fenced_send_follows_a_large_write, .on = BOTH)
{
	const size_t len = 1 << 19;
	uint8_t *out = filled(len, 1), *target = filled(len, 2);
	struct fid_mr *mr;
	struct duo duo;

	duo_open(&duo);
	mr = region(&duo.b, target, len, REMOTE, 0);
	OK(fi_recv(duo.b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(3)));
	OK(fi_write(duo.a.ep, out, len, NULL, duo.a.peer, (uintptr_t)target, fi_mr_key(mr),
	            CTX(1)));
	OK(fi_sendmsg(duo.a.ep, &(struct fi_msg){ .addr = duo.a.peer, .context = CTX(2) },
	              FI_FENCE));
	expect_entry(&duo.b, CTX(3), 0);
	CHECK(is_filled(target, len, 1));
	expect_entry(&duo.a, CTX(1), 0);
	expect_entry(&duo.a, CTX(2), 0);
	CLOSE(mr);
	duo_close(&duo);
	free(out);
	free(target);
}

/* The region is unmapped at once, so a later copy would crash. */
ON_BOTH_PATHS(a_region_can_be_closed_under_a_transfer, .on = TWO, .restore = heal)
{
	const size_t len = 1 << 20;
	uint8_t *out = filled(len, 1);
	uint8_t *target =
	        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct fid_mr *mr;
	struct duo duo;

	CHECK(target != MAP_FAILED);
	duo_open(&duo);
	mr = region(&duo.b, target, len, REMOTE, 0);
	impair("rate 1mbit");
	OK(fi_write(duo.a.ep, out, len, NULL, duo.a.peer, (uintptr_t)target, fi_mr_key(mr),
	            CTX(1)));
	EVENTUALLY(counter(&duo.b.node, "rdm_requests_served"));
	CLOSE(mr);
	OK(munmap(target, len));
	heal();
	expect_entry(&duo.a, CTX(1), FI_EACCES);
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	duo_close(&duo);
	free(out);
}
