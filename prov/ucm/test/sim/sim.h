/* SPDX-License-Identifier: BSD-2-Clause */
/* What every simulation has: a clock, and choices that a seed or a fuzzer's input decides. */
#ifndef UCM_TEST_SIM_H
#define UCM_TEST_SIM_H

#include <stddef.h>

#include "base/random.h"
#include "clock.h"

struct sim {
	struct clock clock;
	struct ucm_random random;
	const uint8_t *script; /* choices to use before the random ones, while @faults is set */
	size_t script_len;
	bool faults; /* are still being made */
	bool verbose;
};

static inline struct sim sim_make(uint64_t seed, const uint8_t *script, size_t len, bool verbose)
{
	return (struct sim){
		.clock.now = START_TIME,
		.random.key[0] = ucm_stir(seed),
		.script = script,
		.script_len = len,
		.faults = true,
		.verbose = verbose,
	};
}

/* From 0 to @count - 1. */
static inline uint32_t choose(struct sim *sim, uint32_t count)
{
	uint64_t value = 0, range = 1;

	if (!sim->script || sim->script_len < sizeof(uint32_t) || !sim->faults)
		return (uint32_t)ucm_random_below(&sim->random, count);
	for (; range < count; range <<= 8, sim->script_len--)
		value = value << 8 | *sim->script++;
	return (uint32_t)(value % count);
}

static inline bool chance(struct sim *sim, uint32_t per_cent)
{
	return choose(sim, 100) >= 100 - per_cent;
}

/* Up to 2^@bits, with every order of magnitude as likely as any other. */
static inline uint64_t choose_time(struct sim *sim, uint32_t bits)
{
	const uint64_t magnitude = UINT64_C(1) << choose(sim, bits);

	return magnitude * (16 + choose(sim, 16)) / 16;
}

#endif
