/* SPDX-License-Identifier: BSD-2-Clause */
/* How long to go on polling for work that a peer must finish. */
#ifndef UCM_UTIL_TIMEOUT_H
#define UCM_UTIL_TIMEOUT_H

#include <stdbool.h>

#include "base/macros.h"
#include "util/os.h"

/* A gap between two polls counts for at most this: the rest was a pause of this process. */
#define UCM_TIMEOUT_STEP (50 * UCM_MSEC)

/* Set the two limits and zero the rest. */
struct ucm_timeout {
	uint64_t silence; /* without progress */
	uint64_t total;
	uint64_t looked_at;
	uint64_t waited;
	uint64_t progress_at; /* in terms of waited */
	size_t least;
};

/* Whether to poll again, given how much work is @left. */
static inline bool ucm_timeout_lasts(struct ucm_timeout *timeout, size_t left, uint64_t now)
{
	if (timeout->looked_at)
		timeout->waited += MIN(now - timeout->looked_at, UCM_TIMEOUT_STEP);
	if (!timeout->looked_at || left < timeout->least) {
		timeout->least = left;
		timeout->progress_at = timeout->waited;
	}
	timeout->looked_at = now;
	return left && timeout->waited - timeout->progress_at < timeout->silence &&
	       timeout->waited < timeout->total;
}

/* The time to sleep before the next poll, which doubles up to 1 ms. *@pause starts as 0. */
static inline uint64_t ucm_next_pause(uint64_t *pause)
{
	*pause = MIN(MAX(2 * *pause, 20), UCM_MSEC);
	return *pause;
}

#endif
