/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/monitor.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"
#include "util/lock.h"
#include "util/os.h"

/* Ending a watch walks the mapping's pages. None starts for this many times as long afterwards. */
#define PAUSE_FACTOR 50
#define PAUSE_MAX UCM_SECOND

#define ALL_MEMORY ((struct ucm_range){ 0, UINTPTR_MAX })

/* A ring with one writer, which never waits for the readers. */
struct change_log {
	_Atomic uint64_t count;
	struct {
		_Atomic uintptr_t start;
		_Atomic uintptr_t end;
	} ranges[UCM_MONITOR_LOG];
};

struct ucm_monitor {
	atomic_int uffd; /* -1 once stopped */
	int stop_fd;
	void *unreadable; /* a page with PROT_NONE */
	pthread_t thread;
	size_t readers;      /* under process_lock */
	atomic_uint reading; /* odd from before the thread reads events until it has logged them */
	atomic_int credits;
	_Atomic uint64_t paused_until;
	struct change_log events;  /* written by the thread */
	struct change_log watches; /* written under process_lock */
};

/* Guards the two below, and is held across fork. The monitor's thread never takes it. */
static struct ucm_lock process_lock = UCM_LOCK_INITIALIZER(UCM_RANK_LEAF);
static struct ucm_monitor *running;
static pthread_once_t fork_handlers_once = PTHREAD_ONCE_INIT;
static int fork_handlers_err;

static void log_append(struct change_log *log, struct ucm_range range)
{
	const size_t at = log->count % UCM_MONITOR_LOG;

	log->ranges[at].start = range.start;
	log->ranges[at].end = range.end;
	log->count++;
}

/* Returns the position at which the next replay starts. */
static uint64_t log_replay(const struct change_log *log, uint64_t first,
                           void (*changed)(void *arg, struct ucm_range range), void *arg)
{
	const uint64_t end = log->count;

	for (uint64_t i = first; i != end && end - first < UCM_MONITOR_LOG; i++) {
		const size_t at = i % UCM_MONITOR_LOG;

		changed(arg, (struct ucm_range){ log->ranges[at].start, log->ranges[at].end });
	}
	/* Checked last, since the writer may have overwritten slots while they were read. */
	if (log->count - first >= UCM_MONITOR_LOG)
		changed(arg, ALL_MEMORY);
	return end;
}

static void end_watch_at(struct ucm_monitor *monitor, uintptr_t address)
{
	const uint64_t start = ucm_now();
	struct ucm_range mapping;
	uint64_t end;

	if (!ucm_mapping_find((struct ucm_range){ address, address + ucm_page_size() }, &mapping))
		return;
	ucm_uffd_unwatch(monitor->uffd, mapping);
	log_append(&monitor->events, mapping);
	end = ucm_now();
	monitor->paused_until = end + MIN((end - start) * PAUSE_FACTOR, PAUSE_MAX);
}

/* The watch moves with the mapping, which may also have grown, perhaps to where one was lost. */
static void handle_move(struct ucm_monitor *monitor, uintptr_t from, uintptr_t to, uintptr_t len)
{
	const struct ucm_range moved = { to, to + len };
	struct ucm_range mapping;

	log_append(&monitor->events, (struct ucm_range){ from, from + len });
	log_append(&monitor->events, ucm_mapping_find(moved, &mapping) ? mapping : ALL_MEMORY);
}

static void handle_event(struct ucm_monitor *monitor, const struct uffd_msg *event)
{
	if (event->event == UFFD_EVENT_REMAP) {
		handle_move(monitor, (uintptr_t)event->arg.remap.from,
		            (uintptr_t)event->arg.remap.to, (uintptr_t)event->arg.remap.len);
		return;
	}
	log_append(&monitor->events, (struct ucm_range){ (uintptr_t)event->arg.remove.start,
	                                                 (uintptr_t)event->arg.remove.end });
	if (event->event != UFFD_EVENT_REMOVE)
		return;
	if (monitor->credits > 0)
		monitor->credits--;
	else
		end_watch_at(monitor, (uintptr_t)event->arg.remove.start);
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
			handle_event(monitor, &events[i]);
		monitor->reading++;
	}
	/*
	 * Close the userfaultfd first. Thread exit discards the stack, and a watched stack would
	 * block on an event that nobody reads.
	 */
	monitor->uffd = -1;
	if (!(fds[0].revents & POLLNVAL))
		close(fds[0].fd);
	return NULL;
}

static int monitor_start(void)
{
	struct ucm_monitor *monitor = calloc(1, sizeof(*monitor));
	int err;

	if (!monitor)
		return -ENOMEM;
	monitor->credits = UCM_MONITOR_CREDITS;
	monitor->uffd = err = ucm_uffd_open();
	if (err < 0)
		goto free_monitor;
	err = monitor->stop_fd = ucm_signal_open();
	if (err < 0)
		goto close_uffd;
	monitor->unreadable = ucm_map_unreadable_page(MAP_PRIVATE);
	if (monitor->unreadable == MAP_FAILED) {
		err = -ENOMEM;
		goto close_stop_fd;
	}
	err = ucm_thread_start(&monitor->thread, "ucm-memory", monitor_run, monitor);
	if (err)
		goto unmap;
	running = monitor;
	return 0;

unmap:
	munmap(monitor->unreadable, ucm_page_size());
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
	ucm_assert_may_block();
	ucm_signal_raise(running->stop_fd);
	pthread_join(running->thread, NULL);
	close(running->stop_fd);
	running = NULL;
}

static void before_fork(void)
{
	ucm_lock(&process_lock);
}

/* A kernel that shares a pinned page with the child gives the parent a new one, unannounced. */
static void after_fork_in_parent(void)
{
	if (running)
		log_append(&running->watches, ALL_MEMORY);
	ucm_unlock(&process_lock);
}

/* The child's copy of the descriptor would keep the parent's watches alive with no reader. */
static void after_fork_in_child(void)
{
	if (running) {
		close(atomic_exchange(&running->uffd, -1));
		close(running->stop_fd);
		running->reading = 0;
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
		*reader = (struct ucm_monitor_reader){ running, running->events.count,
			                               running->watches.count };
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
		munmap(reader->monitor->unreadable, ucm_page_size());
		free(reader->monitor);
	}
	ucm_unlock(&process_lock);
	reader->monitor = NULL;
}

int ucm_monitor_uffd(const struct ucm_monitor_reader *reader)
{
	return reader->monitor->uffd;
}

int ucm_monitor_anyone_watches(const struct ucm_monitor_reader *reader, uintptr_t address)
{
	return ucm_uffd_anyone_watches(reader->monitor->uffd, address, reader->monitor->unreadable);
}

static void log_watch(struct ucm_monitor *monitor, struct ucm_range mapping)
{
	ucm_lock(&process_lock);
	log_append(&monitor->watches, mapping);
	ucm_unlock(&process_lock);
}

int ucm_monitor_watch(const struct ucm_monitor_reader *reader, struct ucm_range mapping)
{
	struct ucm_monitor *monitor = reader->monitor;

	if (ucm_now() < monitor->paused_until)
		return -EAGAIN;
	/* Logged first, so that whoever finds the new watch also finds this. */
	log_watch(monitor, mapping);
	return ucm_uffd_watch(monitor->uffd, mapping);
}

void ucm_monitor_unwatch(const struct ucm_monitor_reader *reader, struct ucm_range mapping)
{
	ucm_uffd_unwatch(reader->monitor->uffd, mapping);
	log_watch(reader->monitor, mapping);
}

/* Threads that race here may pass the limit by one each, which does no harm. */
void ucm_monitor_earn_credit(const struct ucm_monitor_reader *reader)
{
	if (reader->monitor->credits < UCM_MONITOR_CREDITS)
		reader->monitor->credits++;
}

void ucm_monitor_replay(struct ucm_monitor_reader *reader,
                        void (*changed)(void *arg, struct ucm_range range), void *arg)
{
	const struct ucm_monitor *monitor = reader->monitor;
	const unsigned int reading = monitor->reading;

	while (reading % 2 && monitor->reading == reading)
		sched_yield();
	reader->next_event = log_replay(&monitor->events, reader->next_event, changed, arg);
	reader->next_watch = log_replay(&monitor->watches, reader->next_watch, changed, arg);
}
