/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds, among known names, the one that a typed name most likely means. */
#ifndef FI_UCM_SPELLING_H
#define FI_UCM_SPELLING_H

#include <stdbool.h>

#define SPELLING_MAX 80

struct spelling {
	const char *typed;
	bool known;                   /* some name is the typed one, but for case */
	unsigned int distance;        /* of the best so far */
	char hint[SPELLING_MAX + 20]; /* "; did you mean NAME?", or empty if none is close */
};

void spelling_start(struct spelling *spelling, const char *typed);
void spelling_offer(struct spelling *spelling, const char *name);

#endif
