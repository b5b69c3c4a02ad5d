/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "util/lock.h"
#include "util/os.h"

#define LINE_MAX_BYTES 400
/* fi_log() cuts at 1024 bytes, which would lose the end of the line. */
#define ESCAPED_MAX_BYTES 960
#define LINES_PER_SECOND 20
#define SITES 509

/* Found by a hash of the place that logs. Two places that collide share an allowance. */
static struct site {
	_Atomic uint64_t second;
	atomic_uint lines;
} sites[SITES];

static const struct fi_provider *log_provider;

void ucm_log_init(const struct fi_provider *provider)
{
	log_provider = provider;
}

/* Counts a line against this second's allowance. Threads that race may let a few more through. */
static unsigned int site_charge(const char *func, int line)
{
	struct site *site = &sites[((uintptr_t)func + (uintptr_t)line) % SITES];
	const uint64_t second = ucm_now() / UCM_SECOND;

	if (atomic_exchange(&site->second, second) != second)
		atomic_store(&site->lines, 0);
	return atomic_fetch_add(&site->lines, 1) + 1;
}

void ucm_escape(const char *in, char *out)
{
	static const char hex[] = "0123456789abcdef";

	for (; *in; in++) {
		const unsigned char c = (unsigned char)*in;

		if (c >= ' ' && c <= '~') {
			*out++ = *in;
		} else {
			*out++ = '\\';
			*out++ = 'x';
			*out++ = hex[c >> 4];
			*out++ = hex[c & 15];
		}
	}
	*out = '\0';
}

void ucm_log_write(enum fi_log_level level, const char *func, int line, const char *format, ...)
{
	char raw[LINE_MAX_BYTES], text[4 * LINE_MAX_BYTES];
	const int saved_errno = errno;
	unsigned int lines;
	va_list args;
	UCM_DEFER_CANCEL;

	if (!log_provider || !fi_log_enabled(log_provider, level, FI_LOG_CORE))
		return;
	lines = site_charge(func, line);
	if (lines > LINES_PER_SECOND)
		return;

	va_start(args, format);
	(void)vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	ucm_escape(raw, text);
	fi_log(log_provider, level, FI_LOG_CORE, func, line, "%.*s%s\n", ESCAPED_MAX_BYTES, text,
	       lines == LINES_PER_SECOND ? " (no more of these for a second)" : "");
	errno = saved_errno;
}
