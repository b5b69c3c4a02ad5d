/* SPDX-License-Identifier: BSD-2-Clause */
/* A copy of one statistics file. Its writer is not trusted, so every size and text is checked. */
#ifndef FI_UCM_SNAPSHOT_H
#define FI_UCM_SNAPSHOT_H

#include "stats/file.h"

#define SNAPSHOT_COUNTERS 1024

struct snapshot {
	int fd;
	struct ucm_stats_header header; /* its texts are terminated */
	char counter_names[SNAPSHOT_COUNTERS][UCM_STATS_NAME_MAX];
	uint64_t counter_values[SNAPSHOT_COUNTERS];
};

/*
 * Reads all but the connections from @fd, which stays the caller's. Returns 0, -EAGAIN if the file
 * is not yet filled in, -EPROTONOSUPPORT for another version, or -EBADMSG.
 */
int snapshot_take(int fd, struct snapshot *snapshot);
/* Calls @visit for each connection that the file holds now. */
void snapshot_connections(const struct snapshot *snapshot,
                          void (*visit)(const struct snapshot *snapshot,
                                        const struct ucm_stats_connection *connection, void *arg),
                          void *arg);

#endif
