/* SPDX-License-Identifier: BSD-2-Clause */
#include "command.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/macros.h"
#include "util/log.h"
#include "util/os.h"

static volatile sig_atomic_t interrupt;

enum status complain(enum status status, const char *format, ...)
{
	char raw[512], text[4 * sizeof(raw)];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	ucm_escape(raw, text);
	(void)fflush(stdout);
	(void)fprintf(stderr, "fi_ucm: %s%s\n", text,
	              status == STATUS_USAGE ? " (see fi_ucm --help)" : "");
	return status;
}

static void on_interrupt(int number)
{
	interrupt = 1;
}

void catch_interrupts(void)
{
	const struct sigaction action = { .sa_handler = on_interrupt, .sa_flags = SA_RESTART };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
}

bool interrupted(void)
{
	return interrupt;
}

bool pause_for(uint64_t microseconds)
{
	const uint64_t end = ucm_now() + microseconds;

	/* In steps, since a signal that comes just before a sleep does not end it. */
	for (uint64_t now = ucm_now(); now < end && !interrupt; now = ucm_now())
		ucm_sleep(MIN(end - now, UCM_SECOND / 4));
	return !interrupt;
}
