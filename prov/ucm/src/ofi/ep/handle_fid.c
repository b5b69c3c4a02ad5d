/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/handle_fid.h"

#include <sys/mman.h>
#include <unistd.h>

#define PAGES_PER_MAPPING 256

/* A page goes back to the kernel when all its fids have been given out and put. */
struct page {
	size_t returned;
	struct fid fids[];
};

static struct page *current;
static size_t pages_left; /* after the current one, in its mapping */

static size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t page_capacity(void)
{
	return (page_size() - sizeof(struct page)) / sizeof(struct fid);
}

static struct page *page_next(void)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	void *mapping;

	if (pages_left) {
		pages_left--;
		return (void *)((char *)current + page_size());
	}
	/* cppcheck-suppress invalidFunctionArg */
	mapping = mmap(NULL, PAGES_PER_MAPPING * page_size(), PROT_READ | PROT_WRITE, flags, -1, 0);
	if (mapping == MAP_FAILED)
		return NULL;
	/* Mappings merge, and a huge page would fill in what was given back. */
	(void)madvise(mapping, PAGES_PER_MAPPING * page_size(), MADV_NOHUGEPAGE);
	pages_left = PAGES_PER_MAPPING - 1;
	return mapping;
}

struct fid *ucm_handle_fid_get(void)
{
	/* A page that was given back reads as zeros, so it cannot say that it is full. */
	static size_t fids_left;

	if (!fids_left) {
		struct page *page = page_next();

		if (!page)
			return NULL;
		current = page;
		fids_left = page_capacity();
	}
	return &current->fids[--fids_left];
}

void ucm_handle_fid_put(struct fid *fid)
{
	struct page *page = (void *)((char *)fid - (uintptr_t)fid % page_size());

	if (++page->returned == page_capacity())
		(void)madvise(page, page_size(), MADV_DONTNEED);
}
