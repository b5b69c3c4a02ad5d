/* SPDX-License-Identifier: BSD-2-Clause */
/* Failure, time and results. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "bench.h"

struct options opt;

void die(const char *format, ...)
{
	char text[512];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "fi_bench%s: %s\n", opt.server ? " (server)" : "", text);
	/* A provider's exit handlers may wait for objects that are still open. */
	_exit(EXIT_FAILURE);
}

long check(long ret, const char *what)
{
	if (ret < 0)
		die("%s: %s", what, fi_strerror((int)-ret));
	return ret;
}

void *zalloc(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		die("out of memory");
	return memory;
}

double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

void sleep_ms(unsigned int ms)
{
	struct timespec left = { .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

void report(const char *name, double value)
{
	if (opt.server)
		return;
	printf("%s %.3f\n", name, value);
	fflush(stdout);
}

static int compare(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

/* By nearest rank, so the result is always a time that was observed. */
static double percentile(const double *sorted, size_t count, size_t percent)
{
	return sorted[(count * percent + 99) / 100 - 1];
}

double median(double *samples, unsigned int count)
{
	qsort(samples, count, sizeof(*samples), compare);
	return percentile(samples, count, 50);
}

void report_spread(double *samples, unsigned int count)
{
	report("median_us", median(samples, count));
	report("p99_us", percentile(samples, count, 99));
}
