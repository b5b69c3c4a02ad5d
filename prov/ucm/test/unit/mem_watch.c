/* SPDX-License-Identifier: BSD-2-Clause */
/* What the registration cache relies on the kernel for. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "verbs/mem_watch.h"

#define SIZE ((size_t)1 << 18)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static struct ucm_mem_watch watch;
static struct ucm_range subject;
static bool subject_changed;

static void on_change(struct ucm_mem_watch *unused, struct ucm_range range)
{
	subject_changed |= ucm_range_overlaps(range, subject);
}

static void set_up(void)
{
	watch.changed = on_change;
	ucm_mem_watch_update(&watch);
	if (watch.unavailable)
		cr_skip_test("userfaultfd is not allowed here");
}

static void tear_down(void)
{
	ucm_mem_watch_close(&watch);
}

TestSuite(mem_watch, .init = set_up, .fini = tear_down);

static char *map(void *at, size_t size, int flags)
{
	char *memory = mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0);

	cr_assert_neq(memory, MAP_FAILED);
	return memory;
}

static bool take_change(void)
{
	bool changed;

	while (!ucm_mem_watch_update(&watch))
		sched_yield();
	changed = subject_changed;
	subject_changed = false;
	return changed;
}

static bool add(const char *memory, size_t size)
{
	take_change();
	subject = (struct ucm_range){ (uintptr_t)memory, (uintptr_t)memory + size };
	return ucm_mem_watch_add(&watch, subject);
}

static char *map_and_add(void)
{
	char *memory = map(NULL, SIZE, PRIVATE);

	cr_assert(add(memory, SIZE));
	return memory;
}

Test(mem_watch, use_of_untouched_memory_neither_waits_nor_counts)
{
	char *memory = map_and_add();
	int fds[2];

	memset(memory, 1, SIZE / 2);
	cr_assert_eq(pipe(fds), 0);
	cr_assert_eq(write(fds[1], "x", 1), 1);
	cr_assert_eq(read(fds[0], memory + SIZE - 1, 1), 1);
	cr_assert_not(take_change());
}

Test(mem_watch, every_way_of_losing_pages_is_reported)
{
	cr_assert_eq(munmap(map_and_add() + SIZE / 2, SIZE / 4), 0);
	cr_assert(take_change());
	cr_assert_eq(madvise(map_and_add(), 1, MADV_DONTNEED), 0);
	cr_assert(take_change());
	cr_assert_eq(madvise(map_and_add(), 1, MADV_FREE), 0);
	cr_assert(take_change());
	map(map_and_add(), SIZE, PRIVATE | MAP_FIXED);
	cr_assert(take_change());
	cr_assert_neq(mremap(map_and_add(), SIZE, SIZE / 2, 0), MAP_FAILED);
	cr_assert(take_change());
	cr_assert_neq(mremap(map_and_add(), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL),
	              MAP_FAILED);
	cr_assert(take_change());
}

Test(mem_watch, a_new_mapping_at_an_old_address_is_watched_anew)
{
	char *memory = map_and_add();

	map(memory, SIZE, PRIVATE | MAP_FIXED);
	cr_assert(add(memory, SIZE));
	cr_assert_eq(munmap(memory, SIZE), 0);
	cr_assert(take_change());
}

Test(mem_watch, watching_part_of_a_mapping_does_not_break_mremap)
{
	char *memory = map(NULL, 3 * SIZE, PRIVATE);

	cr_assert(add(memory + SIZE, SIZE));
	cr_assert_neq(mremap(memory, 3 * SIZE, 64 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
}

Test(mem_watch, shared_memory_and_holes_are_refused)
{
	char *memory = map(NULL, 5 * SIZE, PRIVATE);

	map(memory + SIZE, SIZE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED);
	cr_assert_eq(munmap(memory + 3 * SIZE, SIZE), 0);
	cr_assert_not(add(memory, SIZE + 1));
	cr_assert(add(memory, SIZE));
	cr_assert_not(add(memory + 2 * SIZE, 3 * SIZE));
}

Test(mem_watch, a_refusal_wears_out)
{
	char *memory = map(NULL, SIZE, MAP_SHARED | MAP_ANONYMOUS);
	int tries = 0;

	cr_assert_not(add(memory, SIZE));
	map(memory, SIZE, PRIVATE | MAP_FIXED);
	while (!add(memory, SIZE))
		cr_assert_lt(++tries, 100);
}

Test(mem_watch, a_reader_that_falls_behind_misses_nothing)
{
	char *busy = map_and_add();

	cr_assert_eq(munmap(map_and_add(), SIZE), 0);
	for (unsigned int i = 0; i < 2 * UCM_MONITOR_LOG; i++)
		cr_assert_eq(madvise(busy, 1, MADV_DONTNEED), 0);
	cr_assert(take_change());
}

Test(mem_watch, a_child_trusts_nothing_and_holds_nothing_up)
{
	char *memory = map_and_add();
	int status, gate[2];
	pid_t child;

	cr_assert_eq(pipe(gate), 0);
	child = fork();
	if (!child)
		_exit(ucm_mem_watch_update(&watch) || munmap(memory, SIZE) ||
		      read(gate[0], &status, 1) != 1);
	cr_assert(take_change());
	ucm_mem_watch_close(&watch);
	cr_assert_eq(munmap(memory, SIZE), 0);
	cr_assert_eq(write(gate[1], "x", 1), 1);
	cr_assert_eq(waitpid(child, &status, 0), child);
	cr_assert_eq(status, 0);
}

Test(mem_watch, after_an_unload_nothing_is_trusted_or_held_up)
{
	char *memory = map_and_add();

	ucm_monitor_unload();
	cr_assert_not(ucm_mem_watch_update(&watch));
	cr_assert_eq(munmap(memory, SIZE), 0);
}

static void *unmap(void *memory)
{
	munmap(memory, SIZE);
	return NULL;
}

Test(mem_watch, an_address_taken_over_before_munmap_returns_is_not_trusted)
{
	char *memory = map(NULL, SIZE, PRIVATE);

	for (int round = 0; round < 300; round++) {
		pthread_t thread;

		watch.fruitless = 0;
		cr_assert(add(memory, SIZE));
		cr_assert_eq(pthread_create(&thread, NULL, unmap, memory), 0);
		while (mmap(memory, SIZE, PROT_READ | PROT_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1,
		            0) == MAP_FAILED)
			sched_yield();
		cr_assert(!ucm_mem_watch_update(&watch) || subject_changed, "round %d", round);
		pthread_join(thread, NULL);
	}
}
