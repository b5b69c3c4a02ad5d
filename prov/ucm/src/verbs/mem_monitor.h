/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Learns from userfaultfd when watched memory is unmapped, moved or discarded. The kernel holds
 * the thread that does so, with whatever locks it has, until the event is read. So the one thread
 * that reads takes no lock and allocates nothing: it writes a log, which each user replays.
 */
#ifndef UCM_MEM_MONITOR_H
#define UCM_MEM_MONITOR_H

#include "verbs/mem_map.h"

/* A user that falls further behind than this must take all memory for changed. */
#define UCM_MONITOR_LOG 1024U

struct ucm_monitor;

/* One user's place in the log. The user serialises its calls. */
struct ucm_monitor_reader {
	struct ucm_monitor *monitor;
	uint64_t next;
	unsigned int forks;
};

/* The first reader starts the thread and the last stops it. Returns 0 or a negative errno. */
int ucm_monitor_open(struct ucm_monitor_reader *reader);
void ucm_monitor_close(struct ucm_monitor_reader *reader);
/* Stops the thread although it has readers. They are never up to date again. */
void ucm_monitor_unload(void);

/* Watches whole pages until they are unmapped or the thread stops. 0 or a negative errno. */
int ucm_monitor_watch(const struct ucm_monitor_reader *reader, struct ucm_range range);
/*
 * Calls @changed for each range that may have new pages since the last call. Returns whether that
 * was all: false while another thread is in the middle of a change.
 */
bool ucm_monitor_replay(struct ucm_monitor_reader *reader,
                        void (*changed)(void *arg, struct ucm_range range), void *arg);

#endif
