/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Learns from userfaultfd when watched memory is unmapped, moved or discarded. The kernel holds
 * the thread that does so, with whatever locks it has, until the event is read. So the one thread
 * that reads takes no lock and allocates nothing: it writes a log, which each user replays.
 *
 * Nothing stops that thread at exit, which may come from a signal handler while any lock is held.
 * The library stays mapped, so it is safe to leave running.
 */
#ifndef UCM_MEM_MONITOR_H
#define UCM_MEM_MONITOR_H

#include "mem/uffd.h"

/* A user that falls further behind than this must take all memory for changed. */
#define UCM_MONITOR_LOG 1024U
/*
 * A discard in a watched mapping waits for the monitor's thread. So each spends a credit, which a
 * cache hit earns back, and with none left it ends the watch of its mapping. This is the most.
 */
#define UCM_MONITOR_CREDITS 16

struct ucm_monitor;

/* One user's place in the logs. The user serialises its calls. */
struct ucm_monitor_reader {
	struct ucm_monitor *monitor;
	uint64_t next_event;
	uint64_t next_watch;
};

/*
 * The first reader starts the thread and the last stops it. Returns 0 or a negative errno, which
 * ucm_uffd_strerror() explains.
 */
int ucm_monitor_open(struct ucm_monitor_reader *reader);
void ucm_monitor_close(struct ucm_monitor_reader *reader);

/* The descriptor, for the questions of uffd.h; -1 if the thread has stopped. */
int ucm_monitor_uffd(const struct ucm_monitor_reader *reader);
/* As ucm_uffd_anyone_watches(). */
int ucm_monitor_anyone_watches(const struct ucm_monitor_reader *reader, uintptr_t address);
/*
 * Starts to watch a whole mapping, and logs it as changed, since a watch that it had before may
 * have ended unannounced. Returns 0 or a negative errno, which is -EAGAIN if it is too soon.
 */
int ucm_monitor_watch(const struct ucm_monitor_reader *reader, struct ucm_range mapping);
/* Ends that watch, and logs the mapping again for those who have seen it watched. */
void ucm_monitor_unwatch(const struct ucm_monitor_reader *reader, struct ucm_range mapping);
void ucm_monitor_earn_credit(const struct ucm_monitor_reader *reader);

/*
 * Calls @changed for each range that may have had new pages since the last call. That is all of
 * them, up to the last time that ucm_uffd_settled() was true.
 */
void ucm_monitor_replay(struct ucm_monitor_reader *reader,
                        void (*changed)(void *arg, struct ucm_range range), void *arg);

#endif
