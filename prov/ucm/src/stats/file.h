/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The layout of the file that an agent writes and `fi_ucm stat` reads, in the host's byte order.
 * The file names its own counters and states and says where its tables are, so those may change
 * and fields may be added at the end of the header or of a connection. Any other change needs a
 * new version. Nothing is locked, so a reader may see a row in the middle of an update.
 */
#ifndef UCM_STATS_FILE_H
#define UCM_STATS_FILE_H

#include "util/addr.h"

#define UCM_STATS_FILE_NAME "fi_ucm-stats"
#define UCM_STATS_MAGIC UINT64_C(0x75434d7374617473) /* "uCMstats" */
#define UCM_STATS_VERSION 1
#define UCM_STATS_NAME_MAX 40
#define UCM_STATS_DOMAIN_MAX 72
#define UCM_STATS_STATES 32
#define UCM_STATS_LISTENERS 256
#define UCM_STATS_CONNECTIONS (1U << 22)

/* Times are microseconds on the monotonic clock. */
struct ucm_stats_listener {
	struct ucm_addr name;
	uint64_t created;
	uint32_t backlog;
	uint32_t pending;
	uint32_t in_use;
	uint32_t reserved;
};

struct ucm_stats_connection {
	uint8_t gid[16];
	uint64_t created;
	uint64_t changed; /* when it entered its state */
	uint32_t qpn;
	uint32_t local_port;
	uint32_t remote_port;
	uint16_t lid;
	uint8_t sl;
	uint8_t state; /* 0 in a free row */
	uint8_t retries;
	uint8_t active;
	uint8_t reserved[6];
};

struct ucm_stats_header {
	uint64_t magic;
	uint32_t version;
	uint32_t pid; /* a forked child has the descriptor too */
	char domain[UCM_STATS_DOMAIN_MAX];
	struct ucm_addr name;
	uint32_t counter_count;
	uint32_t counter_names_offset;  /* char[UCM_STATS_NAME_MAX] each */
	uint32_t counter_values_offset; /* uint64_t each */
	uint32_t connections_offset;
	uint32_t connection_size;
	uint32_t connection_count; /* rows ever used */
	uint64_t omissions;        /* updates that found no row */
	char states[UCM_STATS_STATES][UCM_STATS_NAME_MAX];
	struct ucm_stats_listener listeners[UCM_STATS_LISTENERS];
};

#endif
