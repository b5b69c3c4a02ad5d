/* SPDX-License-Identifier: BSD-2-Clause */
/* Decides which memory can be trusted to keep its pages unless the monitor says otherwise. */
#ifndef UCM_MEM_WATCH_H
#define UCM_MEM_WATCH_H

#include <stddef.h>

#include "mem/monitor.h"

#define UCM_WATCH_REFUSALS 32

/* Memory that could not be watched. No event tells when it is unmapped, so the entry expires. */
struct ucm_mem_watch_refusal {
	struct ucm_range range;
	unsigned int uses_left;
};

/* Zero it and set @changed before use. The owner serialises the calls. */
struct ucm_mem_watch {
	void (*changed)(struct ucm_mem_watch *watch, struct ucm_range range);
	struct ucm_monitor_reader reader;
	bool unavailable;
	struct ucm_mem_watch_refusal refusals[UCM_WATCH_REFUSALS];
	size_t next_refusal;
	size_t fruitless; /* unwatched mappings met since the last cache hit */
};

/* Reports changes, starting the monitor if need be. After false, trust and add nothing for now. */
bool ucm_mem_watch_update(struct ucm_mem_watch *watch);
/* The same with no system call, so it misses a change that another thread has under way. */
bool ucm_mem_watch_replay(struct ucm_mem_watch *watch);

/* These follow a successful update, and the first two may report more changes. */

/* Returns whether changes to @range will be reported from now on. */
bool ucm_mem_watch_add(struct ucm_mem_watch *watch, struct ucm_range range);
/*
 * A watch can end with no event: shmat() may replace the mapping, and another userfaultfd may
 * unregister it. If that has happened to @range, which was added, this reports it as changed.
 */
void ucm_mem_watch_confirm(struct ucm_mem_watch *watch, struct ucm_range range);
/* Notes a cache hit, which shows that watching is worth its cost. */
void ucm_mem_watch_hit(struct ucm_mem_watch *watch);

void ucm_mem_watch_close(struct ucm_mem_watch *watch);

#endif
