/* SPDX-License-Identifier: BSD-2-Clause */
/* What the registration cache relies on the kernel for. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mem/watch.h"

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
	bool added;

	take_change();
	subject = (struct ucm_range){ (uintptr_t)memory, (uintptr_t)memory + size };
	added = ucm_mem_watch_add(&watch, subject);
	/* A new watch counts as a change. */
	subject_changed = false;
	return added;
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
	for (unsigned int i = 0; i < 2 * UCM_MONITOR_LOG; i++) {
		ucm_mem_watch_hit(&watch);
		cr_assert_eq(madvise(busy, 1, MADV_DONTNEED), 0);
	}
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

Test(mem_watch, the_edges_of_a_mapping_are_found_exactly)
{
	const uintptr_t page = ucm_page_size();

	for (uintptr_t pages = 1; pages < 40; pages++) {
		char *fenced = map(NULL, (pages + 2) * page, PRIVATE);
		const uintptr_t start = (uintptr_t)fenced + page, end = start + pages * page;
		struct ucm_range found;

		cr_assert_eq(mprotect(fenced, page, PROT_NONE), 0);
		cr_assert_eq(munmap(fenced + (pages + 1) * page, page), 0);
		for (uintptr_t at = start; at < end; at += page) {
			cr_assert(ucm_mapping_find((struct ucm_range){ at, at + page }, &found));
			cr_assert(found.start == start && found.end == end);
			cr_assert(ucm_mapping_prefix((struct ucm_range){ at, end + page }, &found));
			cr_assert(found.start == at && found.end == end);
		}
		cr_assert_not(ucm_mapping_find((struct ucm_range){ start - page, end }, &found));
		cr_assert_not(ucm_mapping_prefix((struct ucm_range){ end, end + page }, &found));
		cr_assert_not(ucm_mapping_prefix((struct ucm_range){ -page, 0 }, &found));
	}
}

Test(mem_watch, data_stack_locked_memory_and_two_mappings_can_be_watched)
{
	static char data[4 * SIZE];
	char *two = map(NULL, 2 * SIZE, PRIVATE), *locked = map(NULL, SIZE, PRIVATE | MAP_LOCKED);
	char stack[SIZE];

	cr_assert_eq(mprotect(two, SIZE, PROT_READ), 0);
	cr_assert(add(data + SIZE, SIZE) && add(stack, SIZE / 2) && add(locked, SIZE));
	cr_assert(add(two, 2 * SIZE));
	ucm_mem_watch_confirm(&watch, subject);
	cr_assert_not(take_change());
	cr_assert_eq(munmap(two + SIZE, SIZE), 0);
	cr_assert(take_change());
}

Test(mem_watch, a_watch_that_shmat_ended_is_not_confirmed)
{
	const int id = shmget(IPC_PRIVATE, SIZE, 0600);
	char *memory = map_and_add();
	const void *attached = shmat(id, memory, SHM_REMAP);

	cr_assert_eq(shmctl(id, IPC_RMID, NULL), 0);
	cr_assert_eq(attached, memory);
	ucm_mem_watch_confirm(&watch, subject);
	cr_assert(take_change());
	cr_assert_not(add(memory, SIZE));
}

Test(mem_watch, discards_end_a_watch_that_does_not_pay_for_them)
{
	char *memory = map(NULL, 3 * SIZE, PRIVATE);

	cr_assert(add(memory + SIZE, SIZE));
	for (int i = 0; i < 3 * UCM_MONITOR_CREDITS; i++) {
		ucm_mem_watch_hit(&watch);
		cr_assert_eq(madvise(memory, 1, MADV_DONTNEED), 0);
		cr_assert_not(take_change());
	}
	for (int i = 0; i <= UCM_MONITOR_CREDITS; i++)
		cr_assert_eq(madvise(memory, 1, MADV_DONTNEED), 0);
	cr_assert(take_change());
	cr_assert_eq(ucm_monitor_anyone_watches(&watch.reader, (uintptr_t)memory), 0);
	cr_assert_neq(mremap(memory, 3 * SIZE, 64 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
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
