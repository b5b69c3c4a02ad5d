/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "output.h"
#include "runner.h"

pid_t test_pid;

static _Thread_local const char *mark_file;
static _Thread_local int mark_line;

void test_mark(const char *file, int line)
{
	mark_file = file;
	mark_line = line;
}

void note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	(void)vdprintf(STDERR_FILENO, format, args);
	va_end(args);
	(void)dprintf(STDERR_FILENO, "\n");
}

void test_fail(const char *file, int line, const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	note("%s:%d: failed: %s", basename(file), line, text);
	if (mark_file)
		note("last marked call: %s:%d", basename(mark_file), mark_line);
	/* A test need not wait for a peer that has failed. */
	if (test_pid && test_pid != getpid())
		kill(test_pid, SIGKILL);
	/* What is still open would only show up as leaks. */
	_exit(EXIT_FAILURE);
}

void test_skip(const char *reason)
{
	note("%s", reason);
	_exit(EXIT_SKIP);
}

void check_order(const char *file, int line, const char *text, int64_t left, int64_t right,
                 const char *relation)
{
	if (left == right || (*relation == '<' && left < right) ||
	    (*relation == '>' && left > right))
		return;
	if (left < 0 && left > -FI_ERRNO_MAX)
		test_fail(file, line, "%s: %" PRId64 " (%s) against %" PRId64, text, left,
		          fi_strerror((int)-left), right);
	test_fail(file, line, "%s: %" PRId64 " against %" PRId64, text, left, right);
}

void check_bytes(const char *file, int line, const char *text, const void *got, const void *want,
                 size_t len)
{
	const uint8_t *a = got, *b = want;
	size_t i = 0;

	if (!len || memcmp(got, want, len) == 0)
		return;
	while (i < len - 1 && a[i] == b[i])
		i++;
	test_fail(file, line, "%s: byte %zu of %zu is %#x, not %#x", text, i, len, a[i], b[i]);
}

void check_text(const char *file, int line, const char *text, const char *part)
{
	if (!text || !strstr(text, part))
		test_fail(file, line, "\"%s\" lacks \"%s\"", text ? text : "(null)", part);
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void sleep_ms(unsigned int ms)
{
	struct timespec left = { .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

FILE *output_open(int fd)
{
	char path[32];
	FILE *file;

	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	file = fopen(path, "re");
	CHECK(file);
	return file;
}

size_t logged(const char *part)
{
	FILE *file = output_open(STDERR_FILENO);
	char line[4096];
	size_t count = 0;

	while (fgets(line, sizeof(line), file))
		count += strstr(line, part) != NULL;
	OK(fclose(file));
	return count;
}
