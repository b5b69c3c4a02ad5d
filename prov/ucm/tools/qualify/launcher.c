/* SPDX-License-Identifier: BSD-2-Clause */
#include "launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "util/parse.h"

/* Slurm is last: the ranks of an mpirun inside a Slurm job inherit its daemon's variables. */
static const struct {
	const char *rank;
	const char *size;
} variables[] = {
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
	{ "PMI_RANK", "PMI_SIZE" },
	{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" },
};

enum status launcher_read(struct job *job)
{
	*job = (struct job){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *rank_text = getenv(variables[i].rank),
		           *size_text = getenv(variables[i].size);
		uint64_t rank, size;

		if (!rank_text || !size_text)
			continue;
		if (ucm_parse_number(rank_text, UINT32_MAX, &rank) ||
		    ucm_parse_number(size_text, UINT32_MAX, &size) || rank >= size)
			return complain(STATUS_USAGE, "%s=\"%.32s\" is no rank of %s=\"%.32s\"",
			                variables[i].rank, rank_text, variables[i].size, size_text);
		if (size > 1)
			*job = (struct job){ (uint32_t)rank, (uint32_t)size };
		break;
	}
	return STATUS_OK;
}

/* The first host of "rack[2-3]n[07,09],login" is rack2n07. */
bool launcher_first_host(char *host, size_t size)
{
	const char *list = getenv("SLURM_STEP_NODELIST");
	size_t len = 0;

	while (list && *list && *list != ',') {
		const bool range = *list == '[';
		const size_t part = range ? strspn(++list, "0123456789") : strcspn(list, "[,");

		if (len + part >= size)
			return false;
		memcpy(host + len, list, part);
		len += part;
		list = range ? strchr(list, ']') : list + part;
		if (!list)
			return false;
		list += range;
	}
	host[len] = '\0';
	return len;
}
