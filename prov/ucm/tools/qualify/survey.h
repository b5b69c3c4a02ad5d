/* SPDX-License-Identifier: BSD-2-Clause */
/* What the coordinator of a qualification learns: who took part, and which pairs failed. */
#ifndef FI_UCM_SURVEY_H
#define FI_UCM_SURVEY_H

#include "channel.h"

struct member {
	bool joined;
	struct join join;
	struct ucm_addr native;
	const char *absence; /* why it did not last to the end; NULL if it did */
	bool has_passed;     /* some pair with it did */
};

struct failure {
	uint32_t from;
	uint32_t to;
	struct result result;
};

struct survey {
	uint32_t size;
	struct member *members; /* by rank */
	bool all_pairs;
	uint64_t planned; /* pairs */
	uint64_t passed;
	struct failure *failures;
	size_t failure_count;
	uint64_t refused; /* connections that did not become members */
	uint64_t duration;
};

static inline bool member_is_usable(const struct member *member)
{
	return member->joined && !member->join.problem[0];
}

#endif
