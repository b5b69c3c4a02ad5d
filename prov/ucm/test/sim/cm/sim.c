/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the CM's simulated world for a range of seeds. */
#include "../seeds.h"
#include "world.h"

#define COUNTER_NAME(name, help) #name,

static void run(uint64_t seed, bool verbose, uint64_t *totals)
{
	world_run(seed, NULL, 0, verbose, totals);
}

int main(int argc, char **argv)
{
	static const char *const names[] = { UCM_CM_COUNTER_LIST(COUNTER_NAME) };
	static const struct seeds seeds = {
		.run = run,
		.default_count = 2000,
		.counter_names = names,
		.counters = ARRAY_SIZE(names),
	};

	return seeds_main(&seeds, argc, argv);
}
