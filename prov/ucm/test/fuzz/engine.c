/* SPDX-License-Identifier: BSD-2-Clause */
/* The input makes the simulated world's choices: calls, times, faults and forged datagrams. */
#include "../sim/cm/world.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	world_run(size, data, size, false, NULL);
	return 0;
}
