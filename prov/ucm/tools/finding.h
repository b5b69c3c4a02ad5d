/* SPDX-License-Identifier: BSD-2-Clause */
/* The outcomes of doctor's checks, kept until it reports them. */
#ifndef FI_UCM_FINDING_H
#define FI_UCM_FINDING_H

#include <stdbool.h>

enum verdict {
	VERDICT_OK,
	VERDICT_WARNING, /* the provider can be used all the same */
	VERDICT_FAILED,
};

/* @check and @remedy are constants, and only VERDICT_OK goes without a remedy. */
void finding_add(const char *check, enum verdict verdict, const char *remedy, const char *format,
                 ...) __attribute__((format(printf, 4, 5)));
/* Reports and forgets them. Returns whether none failed. */
bool findings_report(void);

#endif
