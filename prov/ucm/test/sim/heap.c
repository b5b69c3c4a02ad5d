/* SPDX-License-Identifier: BSD-2-Clause */
#include "heap.h"

#include <malloc.h>
#include <stdbool.h>

#include "check.h"

/* The linker fixes these names. */
void *real_malloc(size_t size) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *real_realloc(void *block, size_t size) __asm__("__real_realloc");
void real_free(void *block) __asm__("__real_free");
void *wrap_malloc(size_t size) __asm__("__wrap_malloc");
void *wrap_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *wrap_realloc(void *block, size_t size) __asm__("__wrap_realloc");
void wrap_free(void *block) __asm__("__wrap_free");

struct heap heap;

static bool fails(void)
{
	return heap.fail_in && !--heap.fail_in;
}

static void *account(void *block, long sign)
{
	if (block) {
		heap.blocks += sign;
		heap.bytes += sign * (long)malloc_usable_size(block);
	}
	return block;
}

void *wrap_malloc(size_t size)
{
	return fails() ? NULL : account(real_malloc(size), 1);
}

void *wrap_calloc(size_t count, size_t size)
{
	return fails() ? NULL : account(real_calloc(count, size), 1);
}

void *wrap_realloc(void *block, size_t size)
{
	if (fails())
		return NULL;
	block = real_realloc(account(block, -1), size);
	check(block, "the test has memory");
	return account(block, 1);
}

void wrap_free(void *block)
{
	real_free(account(block, -1));
}

void *test_alloc(size_t size)
{
	void *block = real_calloc(1, size);

	check(block, "the test has memory");
	return block;
}

void test_free(void *block)
{
	real_free(block);
}
