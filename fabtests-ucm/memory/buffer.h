/* SPDX-License-Identifier: BSD-2-Clause */
/* Buffers that tests register and send. A stale registration shows as old bytes at the receiver. */
#ifndef TEST_MEMORY_BUFFER_H
#define TEST_MEMORY_BUFFER_H

#include <sys/mman.h>

#include "../common/harness.h"

#define PAGE ((size_t)4096)
#define SIZE (4 * PAGE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

/* Its client registers. */
extern struct pair p;

uint8_t *map(void *at, size_t size, int flags);
struct fid_mr *reg(const void *buf, size_t len, uint64_t access, uint64_t key, uint64_t flags);
uint64_t hits(void);
/* These register and close, and return whether the cache served it. */
bool is_hit_as(const void *buf, size_t len, uint64_t access, uint64_t key, uint64_t flags);
bool is_hit(const void *buf, size_t len);
/* Sends new contents of @buf through a short-lived region. Returns whether the cache served it. */
bool send_fresh(uint8_t *buf);
/* Opens the pair, and returns SIZE bytes that the cache holds. */
uint8_t *open_with_cached_buffer(void);
/* @buf is registered anew, and then cached. */
void expect_invalidated(uint8_t *buf);
/* Opens and closes the pair. */
void expect_no_cache(void);

#endif
