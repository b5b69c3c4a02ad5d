/* SPDX-License-Identifier: BSD-2-Clause */
/* What srun and mpirun tell a process about its job, through the environment. */
#ifndef FI_UCM_LAUNCHER_H
#define FI_UCM_LAUNCHER_H

#include <stddef.h>

#include "../command.h"

struct job {
	uint32_t rank;
	uint32_t size; /* 0 without a launcher, and in a job of one process */
};

/* Complains of a value that is wrong. */
enum status launcher_read(struct job *job);
/* The first host of a Slurm job step, which runs rank 0. False if there is none, or no room. */
bool launcher_first_host(char *host, size_t size);

#endif
