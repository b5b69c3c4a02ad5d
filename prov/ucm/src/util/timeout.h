/* SPDX-License-Identifier: BSD-2-Clause */
/* How long to go on polling for work that a peer must finish. */
#ifndef UCM_UTIL_TIMEOUT_H
#define UCM_UTIL_TIMEOUT_H

#include <stdbool.h>

#include "base/macros.h"
#include "util/os.h"

/* A longer gap between two looks was a pause of this process, which is not the peer's silence. */
#define UCM_PATIENCE_STEP (50 * UCM_MSEC)

/* Set the two limits and zero the rest. */
struct ucm_patience {
	uint64_t silence; /* without progress */
	uint64_t total;
	uint64_t looked_at;
	uint64_t waited;
	uint64_t progress_at; /* in terms of waited */
	size_t least;
};

/* Whether to look again, given how much work is @left. */
static inline bool ucm_patience_lasts(struct ucm_patience *patience, size_t left, uint64_t now)
{
	if (patience->looked_at)
		patience->waited += MIN(now - patience->looked_at, UCM_PATIENCE_STEP);
	if (!patience->looked_at || left < patience->least) {
		patience->least = left;
		patience->progress_at = patience->waited;
	}
	patience->looked_at = now;
	return left && patience->waited - patience->progress_at < patience->silence &&
	       patience->waited < patience->total;
}

/* The time to sleep before the next look, which doubles up to 1 ms. *@pause starts as 0. */
static inline uint64_t ucm_next_pause(uint64_t *pause)
{
	*pause = MIN(MAX(2 * *pause, 20), UCM_MSEC);
	return *pause;
}

#endif
