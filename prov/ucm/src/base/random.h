/* SPDX-License-Identifier: BSD-2-Clause */
/* Keyed mixing: not cryptography, but its output cannot be guessed without seeing some. */
#ifndef UCM_RANDOM_H
#define UCM_RANDOM_H

#include <stdint.h>

struct ucm_random {
	uint64_t key[2];
	uint64_t drawn;
};

/* A bijection in which every input bit reaches every output bit. */
static inline uint64_t ucm_stir(uint64_t x)
{
	x = (x ^ x >> 32) * UINT64_C(0xd6e8feb86659fd93);
	x = (x ^ x >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return x ^ x >> 32;
}

static inline uint64_t ucm_random_next(struct ucm_random *random)
{
	return ucm_stir(ucm_stir(++random->drawn + random->key[0]) ^ random->key[1]);
}

/* From 0 to @bound - 1, for a @bound up to 2^32; 0 if @bound is 0. */
static inline uint64_t ucm_random_below(struct ucm_random *random, uint64_t bound)
{
	return (ucm_random_next(random) >> 32) * bound >> 32;
}

#endif
