/* SPDX-License-Identifier: BSD-2-Clause */
/* Questions about this process's mappings and pages. None takes a lock or allocates. */
#ifndef UCM_MEM_MAP_H
#define UCM_MEM_MAP_H

#include <stdbool.h>
#include <stdint.h>

struct ucm_range {
	uintptr_t start;
	uintptr_t end; /* one past the last byte */
};

static inline bool ucm_range_contains(struct ucm_range outer, struct ucm_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

static inline bool ucm_range_overlaps(struct ucm_range a, struct ucm_range b)
{
	return a.start < b.end && b.start < a.end;
}

uintptr_t ucm_page_size(void);
/* The whole pages that @range touches. */
struct ucm_range ucm_range_pages(struct ucm_range range);

/* Maps a page with PROT_NONE. @sharing is MAP_PRIVATE or MAP_SHARED. Returns as mmap(). */
void *ucm_map_unreadable_page(int sharing);

/* Gives the longest start of @pages that lies in one mapping. False if there is none. */
bool ucm_mapping_prefix(struct ucm_range pages, struct ucm_range *prefix);
/* Gives the whole mapping that holds @pages. False if none does, or if it changed meanwhile. */
bool ucm_mapping_find(struct ucm_range pages, struct ucm_range *mapping);

/* Whether the kernel has MADV_GUARD_INSTALL, which drops pages and tells no userfaultfd. */
bool ucm_mem_has_guard_pages(void);
/* Faults in those of @pages that are absent. Returns whether all are now present. */
bool ucm_mem_populate(struct ucm_range pages);
/* The page faults of all the threads that this process has had. */
uint64_t ucm_mem_faults(void);

#endif
