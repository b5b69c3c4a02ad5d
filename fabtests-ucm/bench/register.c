/* SPDX-License-Identifier: BSD-2-Clause */
/* The tests that register memory. Only the client works, so that it has the machine to itself. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "bench.h"

#define NEW_SIZE ((size_t)64 << 10)
#define REMOTE_SIZE ((size_t)1 << 20)
/* A cache hit takes about as long as reading the clock. */
#define BATCH 50

/* The page after it keeps it from merging with the next buffer into one mapping. */
static char *map_buffer(size_t size)
{
	char *buffer =
	        mmap(NULL, size + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (buffer == MAP_FAILED || mprotect(buffer, size, PROT_READ | PROT_WRITE))
		die("mapping a buffer: %s", strerror(errno));
	return memset(buffer, 1, size);
}

/* Returns the microseconds for each time that it registers and closes. */
static double time_regions(const char *buffer, size_t size, uint64_t access, unsigned int times)
{
	const double start = now_us();
	struct fid_mr *mr;

	for (unsigned int i = 0; i < times; i++) {
		CHECK(fi_mr_reg(fab.domain, buffer, size, access, 0, 0, 0, &mr, NULL));
		CHECK(fi_close(&mr->fid));
	}
	return (now_us() - start) / times;
}

static void register_new(double *samples)
{
	struct fid_ep **eps = zalloc(opt.endpoints + 1, sizeof(struct fid_ep *));
	char **buffers = zalloc(opt.count, sizeof(*buffers));

	/* Mapped first, so that they come after the endpoints' queues in the process's map. */
	for (unsigned int i = 0; i < opt.count; i++)
		buffers[i] = map_buffer(NEW_SIZE);
	for (unsigned int i = 0; i < opt.endpoints; i++)
		eps[i] = fabric_endpoint(fab.info, &fab.eq->fid);
	for (unsigned int i = 0; i < opt.count; i++) {
		samples[i] = time_regions(buffers[i], NEW_SIZE, FI_SEND, 1);
		/* A cache that never hits may stop caching, which would flatter it. */
		time_regions(buffers[i], NEW_SIZE, FI_SEND, 1);
	}
	for (unsigned int i = 0; i < opt.endpoints; i++)
		CHECK(fi_close(&eps[i]->fid));
	free(buffers);
	free(eps);
}

static void register_again(double *samples)
{
	const char *buffer = map_buffer(REMOTE_SIZE);

	for (unsigned int i = 0; i < opt.count; i++)
		samples[i] =
		        time_regions(buffer, REMOTE_SIZE, FI_REMOTE_READ | FI_REMOTE_WRITE, BATCH);
}

static void run(void (*measure)(double *samples))
{
	double *samples = zalloc(opt.count, sizeof(*samples));

	fabric_open();
	if (!opt.server) {
		measure(samples);
		report_spread(samples, opt.count);
	}
	control_barrier();
	fabric_close();
	free(samples);
}

void test_register(void)
{
	run(register_new);
}

void test_reregister(void)
{
	run(register_again);
}
