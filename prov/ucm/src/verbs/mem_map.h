/* SPDX-License-Identifier: BSD-2-Clause */
/* What kind of mapping lies under a range of this process's addresses. */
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

/*
 * Whether all of @range is private anonymous memory. If so *@extent spans the mappings that it
 * touches; if not, *@extent overlaps @range and holds nothing known to be such memory.
 */
bool ucm_mem_is_private(struct ucm_range range, struct ucm_range *extent);

#endif
