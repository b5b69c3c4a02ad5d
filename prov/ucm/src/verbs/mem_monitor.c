/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/mem_monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/lock.h"
#include "util/macros.h"
#include "util/os.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

struct logged_range {
	_Atomic uintptr_t start;
	_Atomic uintptr_t end;
};

struct ucm_monitor {
	atomic_int uffd; /* -1 once stopped */
	int stop_fd;
	pthread_t thread;
	size_t readers;      /* under process_lock */
	atomic_uint forks;   /* times that the process has forked */
	atomic_uint reading; /* odd from before the thread reads events until it has logged them */
	_Atomic uint64_t logged;
	struct logged_range log[UCM_MONITOR_LOG];
};

/* Guards the two below, and is held across fork. The monitor's thread never takes it. */
static struct ucm_lock process_lock = UCM_LOCK_INITIALIZER(UCM_RANK_LEAF);
static struct ucm_monitor *running;
static pthread_once_t fork_handlers_once = PTHREAD_ONCE_INIT;
static int fork_handlers_err;

static void log_event(struct ucm_monitor *monitor, const struct uffd_msg *event)
{
	struct logged_range *slot = &monitor->log[monitor->logged % UCM_MONITOR_LOG];

	if (event->event == UFFD_EVENT_REMAP) {
		slot->start = (uintptr_t)event->arg.remap.from;
		slot->end = (uintptr_t)(event->arg.remap.from + event->arg.remap.len);
	} else {
		slot->start = (uintptr_t)event->arg.remove.start;
		slot->end = (uintptr_t)event->arg.remove.end;
	}
	monitor->logged++;
}

static void *monitor_run(void *arg)
{
	struct ucm_monitor *monitor = arg;
	struct pollfd fds[] = { { .fd = monitor->uffd, .events = POLLIN },
		                { .fd = monitor->stop_fd, .events = POLLIN } };

	while (!fds[1].revents && !(fds[0].revents & ~POLLIN)) {
		struct uffd_msg events[16];
		ssize_t len;

		if (poll(fds, ARRAY_SIZE(fds), -1) < 0)
			continue;
		monitor->reading++;
		len = read(fds[0].fd, events, sizeof(events));
		for (ssize_t i = 0; i < len / (ssize_t)sizeof(*events); i++)
			log_event(monitor, &events[i]);
		monitor->reading++;
	}
	/* This ends every watch. It cannot wait: a thread's exit discards its stack. */
	monitor->uffd = -1;
	if (!(fds[0].revents & POLLNVAL))
		close(fds[0].fd);
	return NULL;
}

static int uffd_open(void)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
		            UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP,
	};
	/* User mode needs no privilege, but kernels before 5.11 do not know it. */
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	/* Where the processor cannot write-protect, older kernels only clear the bit. */
	if (ioctl(fd, UFFDIO_API, &api) || !(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP)) {
		close(fd);
		return -EOPNOTSUPP;
	}
	return fd;
}

static int monitor_start(void)
{
	struct ucm_monitor *monitor = calloc(1, sizeof(*monitor));
	int err;

	if (!monitor)
		return -ENOMEM;
	monitor->uffd = err = uffd_open();
	if (err < 0)
		goto free_monitor;
	err = monitor->stop_fd = ucm_signal_open();
	if (err < 0)
		goto close_uffd;
	err = ucm_thread_start(&monitor->thread, "ucm-memory", monitor_run, monitor);
	if (err)
		goto close_stop_fd;
	running = monitor;
	return 0;

close_stop_fd:
	close(monitor->stop_fd);
close_uffd:
	close(monitor->uffd);
free_monitor:
	free(monitor);
	return err;
}

static void monitor_stop(void)
{
	ucm_signal_raise(running->stop_fd);
	pthread_join(running->thread, NULL);
	close(running->stop_fd);
	running = NULL;
}

static void before_fork(void)
{
	ucm_lock(&process_lock);
}

/* Before Linux 5.12 the parent's next write to a pinned page gives it a new one, unannounced. */
static void after_fork_in_parent(void)
{
	if (running)
		running->forks++;
	ucm_unlock(&process_lock);
}

/* The child's copy of the descriptor would keep the parent's watches alive with no reader. */
static void after_fork_in_child(void)
{
	if (running) {
		close(atomic_exchange(&running->uffd, -1));
		close(running->stop_fd);
		running = NULL;
	}
	ucm_unlock(&process_lock);
}

static void install_fork_handlers(void)
{
	fork_handlers_err = -pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int ucm_monitor_open(struct ucm_monitor_reader *reader)
{
	int err;

	pthread_once(&fork_handlers_once, install_fork_handlers);
	if (fork_handlers_err)
		return fork_handlers_err;

	ucm_lock(&process_lock);
	err = running ? 0 : monitor_start();
	if (running) {
		running->readers++;
		*reader = (struct ucm_monitor_reader){ running, running->logged, running->forks };
	}
	ucm_unlock(&process_lock);
	return err;
}

void ucm_monitor_close(struct ucm_monitor_reader *reader)
{
	ucm_lock(&process_lock);
	if (!--reader->monitor->readers) {
		if (reader->monitor == running)
			monitor_stop();
		free(reader->monitor);
	}
	ucm_unlock(&process_lock);
	reader->monitor = NULL;
}

void ucm_monitor_unload(void)
{
	ucm_lock(&process_lock);
	if (running)
		monitor_stop();
	ucm_unlock(&process_lock);
}

/* In write-protect mode with no page protected, events come but page faults never do. */
int ucm_monitor_watch(const struct ucm_monitor_reader *reader, struct ucm_range range)
{
	struct uffdio_register request = {
		.range = { .start = range.start, .len = range.end - range.start },
		.mode = UFFDIO_REGISTER_MODE_WP,
	};

	return ioctl(reader->monitor->uffd, UFFDIO_REGISTER, &request) ? -errno : 0;
}

/*
 * The kernel frees an address before it announces that, so a second thread can map it and come
 * here first. Only the kernel knows: from the start of a change until its event has been read it
 * answers this empty request with EAGAIN, and otherwise with EINVAL.
 */
static bool all_events_read(const struct ucm_monitor *monitor)
{
	struct uffdio_writeprotect nothing = { 0 };

	return ioctl(monitor->uffd, UFFDIO_WRITEPROTECT, &nothing) && errno == EINVAL;
}

bool ucm_monitor_replay(struct ucm_monitor_reader *reader,
                        void (*changed)(void *arg, struct ucm_range range), void *arg)
{
	const struct ucm_monitor *monitor = reader->monitor;
	const bool complete = all_events_read(monitor);
	const unsigned int reading = monitor->reading;
	const unsigned int forks = monitor->forks;
	const uint64_t first = reader->next;
	uint64_t end;

	while (complete && reading % 2 && monitor->reading == reading)
		sched_yield();

	end = monitor->logged;
	for (uint64_t i = first; i != end && end - first < UCM_MONITOR_LOG; i++) {
		const struct logged_range *slot = &monitor->log[i % UCM_MONITOR_LOG];

		changed(arg, (struct ucm_range){ slot->start, slot->end });
	}
	/* Checked last, since the thread may have overwritten slots while they were read. */
	if (monitor->logged - first >= UCM_MONITOR_LOG || forks != reader->forks)
		changed(arg, (struct ucm_range){ 0, UINTPTR_MAX });
	reader->next = end;
	reader->forks = forks;
	return complete;
}
