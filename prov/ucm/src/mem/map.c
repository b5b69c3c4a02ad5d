/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/map.h"

#include <errno.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

uintptr_t ucm_page_size(void)
{
	return (uintptr_t)getpagesize();
}

struct ucm_range ucm_range_pages(struct ucm_range range)
{
	const uintptr_t mask = ucm_page_size() - 1;

	return (struct ucm_range){ range.start & ~mask, (range.end + mask) & ~mask };
}

void *ucm_map_unreadable_page(int sharing)
{
	/* cppcheck-suppress invalidFunctionArg ; an anonymous mapping takes -1 for its descriptor
	 */
	return mmap(NULL, ucm_page_size(), PROT_NONE, sharing | MAP_ANONYMOUS, -1, 0);
}

/*
 * Reading /proc/self/maps costs time for every mapping, and each QP has some. So ask mremap() to
 * grow the range in place over the top page of the first stack, which can never succeed. It gives
 * EFAULT unless the range is in one mapping, and otherwise ENOMEM, or EAGAIN for locked memory.
 * The raw system call keeps other libraries' memory hooks from taking this for a change.
 */
static bool in_one_mapping(uintptr_t start, uintptr_t end)
{
	const uintptr_t top = getauxval(AT_EXECFN) & -ucm_page_size();

	return start < end && end <= top &&
	       syscall(SYS_mremap, start, end - start, top + ucm_page_size() - start, 0UL, 0UL) <
	               0 &&
	       (errno == ENOMEM || errno == EAGAIN);
}

/* Moves one end of @range, which is in one mapping, to that mapping's edge. */
static struct ucm_range widen(struct ucm_range range, bool upwards)
{
	bool overshot = false;

	for (uintptr_t step = ucm_page_size(); step >= ucm_page_size();) {
		struct ucm_range wider = range;

		if (upwards)
			wider.end += step;
		else
			wider.start -= step;
		if (ucm_range_contains(wider, range) && in_one_mapping(wider.start, wider.end))
			range = wider;
		else
			overshot = true;
		step = overshot ? step / 2 : step * 2;
	}
	return range;
}

bool ucm_mapping_prefix(struct ucm_range pages, struct ucm_range *prefix)
{
	const struct ucm_range first = { pages.start, pages.start + ucm_page_size() };

	*prefix = pages;
	if (in_one_mapping(pages.start, pages.end))
		return true;
	if (!in_one_mapping(first.start, first.end))
		return false;
	*prefix = widen(first, true);
	return prefix->end <= pages.end;
}

bool ucm_mapping_find(struct ucm_range pages, struct ucm_range *mapping)
{
	const uintptr_t page = ucm_page_size();

	*mapping = widen(widen(pages, true), false);
	/* A neighbour that merged with it during the search would otherwise be cut in two. */
	return in_one_mapping(mapping->start, mapping->end) &&
	       !in_one_mapping(mapping->start - page, mapping->end) &&
	       !in_one_mapping(mapping->start, mapping->end + page);
}

/* With no bytes, madvise() only checks that it knows the advice. */
bool ucm_mem_has_guard_pages(void)
{
	return !syscall(SYS_madvise, 0UL, 0UL, MADV_GUARD_INSTALL);
}

bool ucm_mem_populate(struct ucm_range pages)
{
	return !syscall(SYS_madvise, pages.start, pages.end - pages.start, MADV_POPULATE_READ);
}

uint64_t ucm_mem_faults(void)
{
	struct rusage usage = { 0 };

	getrusage(RUSAGE_SELF, &usage);
	return (uint64_t)usage.ru_minflt + (uint64_t)usage.ru_majflt;
}
