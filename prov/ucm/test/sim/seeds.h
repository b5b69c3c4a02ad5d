/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line of a simulator: runs a range of seeds, and says how to replay a failure. */
#ifndef UCM_TEST_SEEDS_H
#define UCM_TEST_SEEDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct seeds {
	/* Aborts if a rule is broken. Adds the engines' counters to @totals. */
	void (*run)(uint64_t seed, bool verbose, uint64_t *totals);
	uint64_t default_count;
	const char *const *counter_names;
	size_t counters;
};

/* Returns the exit status. */
int seeds_main(const struct seeds *seeds, int argc, char **argv);

#endif
