/* SPDX-License-Identifier: BSD-2-Clause */
#include "buffer.h"

#define GUARD_INSTALL 102

/* Where the kernel has guard pages any page fault ends a hit, so no test could count on one. */
__attribute__((constructor)) static void ignore_guard_pages(void)
{
	if (!madvise(NULL, 0, GUARD_INSTALL))
		setenv("FI_UCM_MR_CACHE_CHECK", "1", 0);
}

struct pair p;

uint8_t *map(void *at, size_t size, int flags)
{
	uint8_t *memory =
	        mmap(at, size, PROT_READ | PROT_WRITE, flags | (at ? MAP_FIXED : 0), -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

struct fid_mr *reg(const void *buf, size_t len, uint64_t access, uint64_t key, uint64_t flags)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(p.client.domain, buf, len, access, 0, key, flags, &mr, NULL));
	return mr;
}

uint64_t hits(void)
{
	return counter(&p.client, "mr_cache_hits");
}

bool is_hit_as(const void *buf, size_t len, uint64_t access, uint64_t key, uint64_t flags)
{
	const uint64_t before = hits();

	CLOSE(reg(buf, len, access, key, flags));
	return hits() > before;
}

bool is_hit(const void *buf, size_t len)
{
	return is_hit_as(buf, len, FI_SEND, 0, 0);
}

bool send_fresh(uint8_t *buf)
{
	static unsigned int seed;
	const uint64_t before = hits();
	struct fid_mr *mr;

	fill(buf, SIZE, ++seed);
	mr = reg(buf, SIZE, FI_SEND, 0, 0);
	OK(fi_recv(p.server_ep, p.server.buf, SIZE, p.server.desc, 0, CTX(1)));
	OK(fi_send(p.client_ep, buf, SIZE, fi_mr_desc(mr), 0, CTX(2)));
	expect_completion(p.server.cq, CTX(1));
	expect_completion(p.client.cq, CTX(2));
	CHECK(is_filled(p.server.buf, SIZE, seed));
	CLOSE(mr);
	return hits() > before;
}

uint8_t *open_with_cached_buffer(void)
{
	uint8_t *buf = map(NULL, SIZE, PRIVATE);

	pair_open(&p);
	CHECK(!send_fresh(buf));
	CHECK(send_fresh(buf));
	return buf;
}

void expect_invalidated(uint8_t *buf)
{
	CHECK(!send_fresh(buf));
	CHECK(send_fresh(buf));
}

void expect_no_cache(void)
{
	uint8_t *buf = map(NULL, SIZE, PRIVATE);

	pair_open(&p);
	CHECK(!send_fresh(buf) && !send_fresh(buf));
	CHECK(!send_fresh(map(buf, SIZE, PRIVATE)));
	CHECK_EQ(count_fds("userfaultfd"), 0);
	pair_close(&p);
}
