/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts and fails the engine's allocations. Programs link with --wrap for malloc and its kin. */
#ifndef UCM_TEST_HEAP_H
#define UCM_TEST_HEAP_H

#include <stddef.h>

struct heap {
	long blocks;
	long bytes;
	unsigned long fail_in; /* the allocation that fails, counted from 1; 0 for none */
};

extern struct heap heap;

/* The test's own memory: zeroed, not counted, and never NULL. */
void *test_alloc(size_t size);
void test_free(void *block);

#endif
