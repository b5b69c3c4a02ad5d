/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef UCM_TEST_CHECK_H
#define UCM_TEST_CHECK_H

#include <stdio.h>
#include <stdlib.h>

/* Like assert(), but never compiled out, and with the rule that was broken in words. */
#define check(condition, rule) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, rule))

static inline _Noreturn void check_failed(const char *file, int line, const char *rule)
{
	fprintf(stderr, "%s:%d: broken: %s\n", file, line, rule);
	abort();
}

#endif
