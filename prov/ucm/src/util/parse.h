/* SPDX-License-Identifier: BSD-2-Clause */
/* Numbers as people type them. Nothing here depends on the locale. */
#ifndef UCM_UTIL_PARSE_H
#define UCM_UTIL_PARSE_H

#include <stddef.h>
#include <stdint.h>

const char *ucm_skip_blanks(const char *text);

/*
 * Reads decimal or 0x hex, in any case and between any blanks. There is no sign, and a leading
 * zero does not mean octal. Returns 0, -EINVAL, or -ERANGE for a number above @max.
 */
int ucm_parse_number(const char *text, uint64_t max, uint64_t *value);
/* The same for the first @len bytes of @text. */
int ucm_parse_span(const char *text, size_t len, uint64_t max, uint64_t *value);

#endif
