/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/parse.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

static bool is_blank(char c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

/* 16 for anything that is not a hex digit. */
static unsigned int digit_value(char c)
{
	if (c >= '0' && c <= '9')
		return (unsigned int)(c - '0');
	if (c >= 'a' && c <= 'f')
		return (unsigned int)(c - 'a') + 10;
	if (c >= 'A' && c <= 'F')
		return (unsigned int)(c - 'A') + 10;
	return 16;
}

const char *ucm_skip_blanks(const char *text)
{
	while (is_blank(*text))
		text++;
	return text;
}

int ucm_parse_span(const char *text, size_t len, uint64_t max, uint64_t *value)
{
	const char *end = text + len;
	unsigned int base = 10;
	bool overflow = false;
	uint64_t number = 0;

	while (text < end && is_blank(*text))
		text++;
	while (text < end && is_blank(end[-1]))
		end--;
	if (end - text >= 2 && text[0] == '0' && (text[1] == 'x' || text[1] == 'X')) {
		base = 16;
		text += 2;
	}
	if (text == end)
		return -EINVAL;

	for (; text < end; text++) {
		const unsigned int digit = digit_value(*text);

		if (digit >= base)
			return -EINVAL;
		if (__builtin_mul_overflow(number, base, &number) ||
		    __builtin_add_overflow(number, digit, &number))
			overflow = true;
	}
	if (overflow || number > max)
		return -ERANGE;
	*value = number;
	return 0;
}

int ucm_parse_number(const char *text, uint64_t max, uint64_t *value)
{
	return ucm_parse_span(text, strlen(text), max, value);
}
