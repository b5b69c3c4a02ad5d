/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * System calls, counted on kernel tracepoints. A tracer such as strace stops the process at each
 * call, which lets messages pile up and makes batching look better than it is.
 */
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bench.h"

#define EVENTS "/sys/kernel/tracing/events"

static const char *const names[] = {
	"read",          "write",           "ioctl",           "poll",   "ppoll",
	"epoll_wait",    "epoll_pwait",     "epoll_ctl",       "futex",  "mmap",
	"munmap",        "mprotect",        "madvise",         "brk",    "openat",
	"close",         "fcntl",           "socket",          "sendto", "sendmsg",
	"recvfrom",      "recvmsg",         "getrandom",       "getpid", "sched_yield",
	"clock_gettime", "clock_nanosleep", "timerfd_settime",
};

static int total_counter;
/* -1 for a call that this architecture lacks. */
static int counters[ARRAY_SIZE(names)];

static int open_counter(const char *event, const char *suffix)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_TRACEPOINT,
		.size = sizeof(attr),
		.disabled = 1,
		.inherit = 1,
	};
	char path[128], id[32];
	FILE *file;

	snprintf(path, sizeof(path), EVENTS "/%s%s/id", event, suffix);
	file = fopen(path, "re");
	if (!file)
		return -1;
	if (!fgets(id, sizeof(id), file))
		die("cannot read %s", path);
	fclose(file);
	attr.config = strtoull(id, NULL, 10);
	return (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

void syscalls_open(void)
{
	total_counter = open_counter("raw_syscalls/sys_enter", "");
	if (total_counter < 0)
		die("counting system calls needs root and " EVENTS ": %s", strerror(errno));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		counters[i] = open_counter("syscalls/sys_enter_", names[i]);
}

void syscalls_count(bool on)
{
	if (prctl(on ? PR_TASK_PERF_EVENTS_ENABLE : PR_TASK_PERF_EVENTS_DISABLE, 0, 0, 0, 0))
		die("prctl: %s", strerror(errno));
}

static double both_sides(int counter)
{
	uint64_t count = 0;

	if (counter >= 0 && read(counter, &count, sizeof(count)) != sizeof(count))
		die("reading a counter: %s", strerror(errno));
	return (double)(count + control_swap_number(count));
}

void syscalls_report(unsigned int connections)
{
	double other = both_sides(total_counter);
	char name[64];

	report("syscalls", other / connections);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		double count = both_sides(counters[i]);

		snprintf(name, sizeof(name), "syscalls.%s", names[i]);
		if (count > 0)
			report(name, count / connections);
		other -= count;
	}
	report("syscalls.other", other / connections);
}
