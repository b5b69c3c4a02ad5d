/* SPDX-License-Identifier: BSD-2-Clause */
#include "scarcity.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "../common/harness.h"

#define MAX_BLOCKS 4096

struct import {
	const char *name;
	void (*replacement)(void);
};

struct patch {
	const char *library;
	const struct import *imports;
	size_t count;
	size_t done;
};

static atomic_size_t requests, doomed;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks[MAX_BLOCKS];
static size_t block_count;

static bool refuse(void)
{
	if (++requests != doomed)
		return false;
	errno = ENOMEM;
	return true;
}

static void *follow(void *block)
{
	pthread_mutex_lock(&blocks_lock);
	CHECK(block_count < MAX_BLOCKS);
	if (block)
		blocks[block_count++] = block;
	pthread_mutex_unlock(&blocks_lock);
	return block;
}

static void forget(const void *block)
{
	pthread_mutex_lock(&blocks_lock);
	for (size_t i = block_count; i--;) {
		if (blocks[i] == block) {
			blocks[i] = blocks[--block_count];
			break;
		}
	}
	pthread_mutex_unlock(&blocks_lock);
}

static void scarce_free(void *block)
{
	forget(block);
	free(block);
}

static void *scarce_malloc(size_t size)
{
	return refuse() ? NULL : follow(malloc(size));
}

static void *scarce_calloc(size_t count, size_t size)
{
	return refuse() ? NULL : follow(calloc(count, size));
}

static void *scarce_reallocarray(void *block, size_t count, size_t size)
{
	if (refuse())
		return NULL;
	forget(block);
	return follow(reallocarray(block, count, size));
}

static void *scarce_realloc(void *block, size_t size)
{
	return scarce_reallocarray(block, 1, size);
}

static void *scarce_aligned_alloc(size_t alignment, size_t size)
{
	return refuse() ? NULL : follow(aligned_alloc(alignment, size));
}

static int scarce_posix_memalign(void **block, size_t alignment, size_t size)
{
	return refuse() || posix_memalign(block, alignment, size) || !follow(*block) ? ENOMEM : 0;
}

static char *scarce_strdup(const char *text)
{
	return refuse() ? NULL : follow(strdup(text));
}

static struct fi_info *scarce_fi_dupinfo(const struct fi_info *info)
{
	return refuse() ? NULL : follow(fi_dupinfo(info));
}

static void *scarce_mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
	return refuse() ? MAP_FAILED : mmap(addr, len, prot, flags, fd, offset);
}

static int scarce_memfd_create(const char *name, unsigned int flags)
{
	return refuse() ? -1 : memfd_create(name, flags);
}

static int scarce_eventfd(unsigned int count, int flags)
{
	return refuse() ? -1 : eventfd(count, flags);
}

static int scarce_timerfd_create(int clock, int flags)
{
	return refuse() ? -1 : timerfd_create(clock, flags);
}

static int scarce_epoll_create1(int flags)
{
	return refuse() ? -1 : epoll_create1(flags);
}

static int scarce_epoll_ctl(int epoll, int op, int fd, struct epoll_event *event)
{
	return op == EPOLL_CTL_ADD && refuse() ? -1 : epoll_ctl(epoll, op, fd, event);
}

static int scarce_pthread_create(pthread_t *thread, const pthread_attr_t *attr,
                                 void *(*body)(void *), void *arg)
{
	return refuse() ? EAGAIN : pthread_create(thread, attr, body, arg);
}

static uintptr_t dynamic_value(const Elf64_Dyn *entry, Elf64_Sxword tag)
{
	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_un.d_val;
}

static void overwrite(uintptr_t slot, void (*replacement)(void))
{
	const uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);

	OK(mprotect((void *)(slot & ~(page_size - 1)), page_size, PROT_READ | PROT_WRITE));
	memcpy((void *)slot, &replacement, sizeof(replacement));
}

static void patch_table(struct patch *patch, uintptr_t base, const Elf64_Dyn *dynamic,
                        Elf64_Sxword table_tag, Elf64_Sxword size_tag)
{
	const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_value(dynamic, DT_SYMTAB);
	const char *names = (const char *)dynamic_value(dynamic, DT_STRTAB);
	const Elf64_Rela *entry = (const Elf64_Rela *)dynamic_value(dynamic, table_tag);

	for (size_t left = dynamic_value(dynamic, size_tag) / sizeof(*entry); left--; entry++) {
		const char *name = names + symbols[ELF64_R_SYM(entry->r_info)].st_name;

		for (size_t i = 0; i < patch->count; i++) {
			if (strcmp(name, patch->imports[i].name) != 0)
				continue;
			overwrite(base + entry->r_offset, patch->imports[i].replacement);
			patch->done++;
		}
	}
}

static int patch_object(struct dl_phdr_info *object, size_t size, void *arg)
{
	struct patch *patch = arg;

	if (!strstr(object->dlpi_name, patch->library))
		return 0;
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const void *start =
		        (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);

		if (object->dlpi_phdr[i].p_type != PT_DYNAMIC)
			continue;
		patch_table(patch, object->dlpi_addr, start, DT_JMPREL, DT_PLTRELSZ);
		patch_table(patch, object->dlpi_addr, start, DT_RELA, DT_RELASZ);
	}
	return 1;
}

static void patch_library(const char *library, const struct import *imports, size_t count)
{
	struct patch patch = { library, imports, count, 0 };

	if (sizeof(void *) != sizeof(Elf64_Addr))
		test_skip("needs a 64-bit system");
	dl_iterate_phdr(patch_object, &patch);
	CHECK(patch.done);
}

void replace_import(const char *name, void (*replacement)(void))
{
	patch_library("/libucm-fi.so", &(struct import){ name, replacement }, 1);
}

#define IMPORT(name)                                 \
	{                                            \
#name, (void (*)(void))scarce_##name \
	}

void scarcity_start(size_t nth)
{
	static const struct import imports[] = {
		IMPORT(free),           IMPORT(malloc),        IMPORT(calloc),
		IMPORT(realloc),        IMPORT(reallocarray),  IMPORT(aligned_alloc),
		IMPORT(posix_memalign), IMPORT(strdup),        IMPORT(fi_dupinfo),
		IMPORT(mmap),           IMPORT(memfd_create),  IMPORT(eventfd),
		IMPORT(timerfd_create), IMPORT(epoll_create1), IMPORT(epoll_ctl),
		IMPORT(pthread_create),
	};

	doomed = nth;
	patch_library("/libucm-fi.so", imports, COUNT_OF(imports));
	/* fi_freeinfo() frees what the provider put in an fi_info. */
	patch_library("/libfabric.so", imports, 1);
}

bool scarcity_stop(void)
{
	const size_t nth = atomic_exchange(&doomed, 0);

	return nth && requests >= nth;
}

size_t scarcity_live_blocks(void)
{
	return block_count;
}
