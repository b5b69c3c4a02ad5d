/* SPDX-License-Identifier: BSD-2-Clause */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <rdma/fi_ext.h>

#include "util/log.h"

static struct fi_provider provider = { .name = "ucm" };
static char last_line[2048];
static unsigned int lines;

static int warnings_only(const struct fi_provider *from, enum fi_log_level level,
                         enum fi_log_subsys subsystem, uint64_t flags)
{
	return level == FI_LOG_WARN;
}

static void record(const struct fi_provider *from, enum fi_log_level level,
                   enum fi_log_subsys subsystem, const char *func, int line, const char *text)
{
	(void)snprintf(last_line, sizeof(last_line), "%s", text);
	lines++;
	errno = EBADF;
}

static void capture(void)
{
	static struct fi_ops_log ops = { .enabled = warnings_only, .log = record };
	static struct fid_logging logging = { .ops = &ops };

	cr_assert_eq(fi_import_log(FI_VERSION(1, 17), 0, &logging), 0);
	ucm_log_init(&provider);
}

TestSuite(log, .init = capture);

Test(log, foreign_bytes_stay_text_on_one_line)
{
	ucm_warn("got %s", "a\nb\x1b[2J\x7f\xff%n");
	cr_assert_str_eq(last_line, "got a\\x0ab\\x1b[2J\\x7f\\xff%n\n");
}

Test(log, a_long_message_is_cut_and_still_ends_its_line)
{
	char text[5000] = "";

	memset(text, 'x', sizeof(text) - 1);
	ucm_warn("%s", text);
	cr_assert_eq(strchr(last_line, '\n'), last_line + strlen(last_line) - 1);
	memset(text, '\n', sizeof(text) - 1);
	ucm_warn("%s", text);
	cr_assert_eq(strchr(last_line, '\n'), last_line + strlen(last_line) - 1);
}

Test(log, a_flood_hides_no_other_message)
{
	for (int i = 0; i < 100000; i++)
		ucm_warn("flood");
	cr_assert_lt(lines, 10000);
	ucm_warn("another");
	cr_assert_str_eq(last_line, "another\n");
}

Test(log, errno_and_the_level_are_respected)
{
	ucm_info("unwanted");
	cr_assert_eq(lines, 0);
	errno = ENOSPC;
	cr_assert_eq(ucm_fail(-EINVAL, "why"), -EINVAL);
	cr_assert_eq(errno, ENOSPC);
	cr_assert_eq(lines, 1);
}
