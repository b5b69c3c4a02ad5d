/* SPDX-License-Identifier: BSD-2-Clause */
/* The statistics files that another process holds, found through /proc. */
#ifndef FI_UCM_PROCESS_H
#define FI_UCM_PROCESS_H

#include "snapshot.h"

#define PORTS_MAX 256

struct process {
	unsigned int pid;
	uint64_t own_pid; /* as it knows itself, which differs in a container */
	char command[32];
	char state[32];
	struct snapshot *ports[PORTS_MAX];
	size_t port_count;
	int file_err; /* why a file was left out */
};

/*
 * Returns 0, -ENODATA if the process has no port, -ECHILD if it has only its parent's, or another
 * negative errno. It may have ports even after an error, so always close it.
 */
int process_open(unsigned int pid, struct process *process);
void process_close(struct process *process);

#endif
