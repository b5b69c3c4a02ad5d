/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared by the runner and the checks. */
#ifndef TEST_OUTPUT_H
#define TEST_OUTPUT_H

#include <stdio.h>
#include <sys/types.h>

#define EXIT_SKIP 77

/* The process that runs the body of the test; 0 in the runner. */
extern pid_t test_pid;

/* Reads the file behind @fd from its start, without moving the position of its writers. */
FILE *output_open(int fd);

#endif
