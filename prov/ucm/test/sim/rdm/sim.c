/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the world of RDM endpoints for a range of seeds. */
#include "../seeds.h"
#include "world.h"

#define QUICK_SEEDS 2000

static void run(uint64_t seed, bool verbose, uint64_t *totals)
{
	world_run(seed, NULL, 0, verbose, totals);
}

int main(int argc, char **argv)
{
#define COUNTER_NAME(name, help) #name,
	static const char *const names[] = { UCM_RDM_COUNTER_LIST(COUNTER_NAME) };
	static const struct seeds seeds = {
		.run = run,
		.default_count = QUICK_SEEDS,
		.counter_names = names,
		.counters = UCM_RDM_COUNTERS,
	};

	return seeds_main(&seeds, argc, argv);
}
