/* SPDX-License-Identifier: BSD-2-Clause */
/* The registration cache under real guard pages. It needs Linux 6.13, and no adapter. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "mem/mr_cache.h"

#define SIZE ((size_t)1 << 18)
#define GUARD_INSTALL 102
#define GUARD_REMOVE 103

static struct ucm_counters counters;
static struct ucm_mr_cache *cache;
static unsigned int registrations;
static char *buf;

/* This stands in for the adapter. Only the count of its calls matters. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
	registrations++;
	return calloc(1, sizeof(struct ibv_mr));
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	free(mr);
	return 0;
}

static bool is_hit(void)
{
	const unsigned int before = registrations;
	struct ucm_registration *registration;

	return !ucm_mr_cache_get(cache, buf, SIZE, 0, true, &registration) &&
	       !ucm_mr_cache_put(cache, registration) && registrations == before;
}

/* The first calls fault in code and heap. */
static void await_hit(void)
{
	for (int tries = 0; !is_hit(); tries++)
		cr_assert_lt(tries, 100);
}

static void guard_and_unguard(char *page)
{
	cr_assert_eq(madvise(page, 1, GUARD_INSTALL), 0, "needs Linux 6.13: %s", strerror(errno));
	cr_assert_eq(madvise(page, 1, GUARD_REMOVE), 0);
}

Test(guard_pages, a_page_that_was_guarded_is_registered_anew)
{
	buf = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	cr_assert_neq(buf, MAP_FAILED);
	memset(buf, 1, SIZE);
	cr_assert_eq(ucm_mr_cache_create(NULL, 8, SIZE, &counters, &cache), 0);
	for (int round = 0; round < 20; round++) {
		await_hit();
		guard_and_unguard(buf + SIZE / 2);
		if (round % 2)
			buf[SIZE / 2] = 2;
		cr_assert_not(is_hit(), "round %d", round);
	}
	ucm_mr_cache_destroy(cache);
}
