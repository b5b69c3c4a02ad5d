/* SPDX-License-Identifier: BSD-2-Clause */
/* The likely cause of a pair's failure, from where it failed and from how its ports are set. */
#ifndef FI_UCM_DIAGNOSIS_H
#define FI_UCM_DIAGNOSIS_H

#include "survey.h"

enum cause {
	CAUSE_PROCESS,
	CAUSE_MEMORY,
	CAUSE_CORRUPTION,
	CAUSE_PARTITION,
	CAUSE_ADDRESS,
	CAUSE_CLASS,
	CAUSE_ROCE_PORT,
	CAUSE_PATH,
	CAUSE_MTU,
	CAUSE_LOSS,
	CAUSE_LOOKUP_PORT,
	CAUSE_COUNT
};

struct cause_text {
	const char *name;
	const char *remedy;
};

extern const struct cause_text cause_texts[CAUSE_COUNT];

/* The traffic classes and service levels that have carried a pair's data. */
struct proven {
	bool tclass[UINT8_MAX + 1];
	bool sl[UCM_SL_MAX + 1];
};

void diagnosis_prepare(const struct survey *survey, struct proven *proven);
enum cause diagnose(const struct survey *survey, const struct proven *proven,
                    const struct failure *failure);

#endif
