/* SPDX-License-Identifier: BSD-2-Clause */
/* Decides which memory can be trusted to keep its pages unless the monitor says otherwise. */
#ifndef UCM_MEM_WATCH_H
#define UCM_MEM_WATCH_H

#include <stddef.h>

#include "verbs/mem_monitor.h"

#define UCM_WATCH_AREAS 32

/* A recent verdict on some mappings, which saves reading the process's map again. */
struct ucm_mem_watch_area {
	struct ucm_range range;
	/* 0 if it is watched. Otherwise nothing says when it goes, so the verdict wears out. */
	unsigned int refusals_left;
};

/* Zero it and set @changed before use. The owner serialises the calls. */
struct ucm_mem_watch {
	void (*changed)(struct ucm_mem_watch *watch, struct ucm_range range);
	struct ucm_monitor_reader reader;
	bool unavailable;
	struct ucm_mem_watch_area areas[UCM_WATCH_AREAS];
	size_t next_area;
	size_t fruitless; /* unknown ranges met since the owner last gained from a watch; it zeroes
	                     this */
};

/* Reports changes, starting the monitor if need be. After false, trust and add nothing for now. */
bool ucm_mem_watch_update(struct ucm_mem_watch *watch);
/* After a successful update: returns whether changes to @range will be reported from now on. */
bool ucm_mem_watch_add(struct ucm_mem_watch *watch, struct ucm_range range);
void ucm_mem_watch_close(struct ucm_mem_watch *watch);

#endif
