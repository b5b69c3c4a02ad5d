/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 0 of a qualification: it gathers the members, hands out pairs, and reports. */
#ifndef FI_UCM_COORDINATOR_H
#define FI_UCM_COORDINATOR_H

#include "../command.h"

#define PROCESSES_MAX 4096
/* Up to this many, each tries every other. Past it, those 1, 2, 4... ranks ahead. */
#define ALL_PAIRS_DEFAULT_MAX 32
#define ALL_PAIRS_MAX 512

struct coordinator_setup {
	uint32_t size;
	bool all_pairs;
	uint64_t timeout;
	int listener;
	int own_fd; /* to this process's member */
};

/* Takes both sockets over. */
enum status coordinator_run(const struct coordinator_setup *setup);

#endif
