/* SPDX-License-Identifier: BSD-2-Clause */
#include "spelling.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

static bool same(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* How many letters must be added, removed, changed, or swapped with the next. */
static unsigned int edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
	unsigned int cost[SPELLING_MAX + 1][SPELLING_MAX + 1];

	for (size_t i = 0; i <= a_len; i++) {
		for (size_t j = 0; j <= b_len; j++) {
			unsigned int best = (unsigned int)(i + j);

			if (i && j) {
				best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
				best = MIN(best, cost[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
			}
			if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[a_len][b_len];
}

void spelling_start(struct spelling *spelling, const char *typed)
{
	/* Two slips in a short name make it any other. */
	*spelling = (struct spelling){ .typed = typed, .distance = strlen(typed) > 4 ? 3 : 2 };
}

void spelling_offer(struct spelling *spelling, const char *name)
{
	const size_t typed_len = strlen(spelling->typed), name_len = strlen(name);
	unsigned int distance;

	if (typed_len > SPELLING_MAX || name_len > SPELLING_MAX)
		return;
	distance = edit_distance(spelling->typed, typed_len, name, name_len);
	if (distance >= spelling->distance)
		return;
	spelling->distance = distance;
	spelling->known = !distance;
	(void)snprintf(spelling->hint, sizeof(spelling->hint), "; did you mean %.*s?", SPELLING_MAX,
	               name);
}
