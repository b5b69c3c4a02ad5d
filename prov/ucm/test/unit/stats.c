/* SPDX-License-Identifier: BSD-2-Clause */
/* The statistics file, as `fi_ucm stat` shows it. */
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "cm/counters.h"
#include "names.h"
#include "stats/file.h"
#include "stats/stats.h"
#include "util/os.h"

#define expect_shown(...)                                                   \
	do {                                                                \
		char part[256];                                             \
		(void)snprintf(part, sizeof(part), __VA_ARGS__);            \
		cr_assert(strstr(shown, part), "no %s in %s", part, shown); \
	} while (0)

static struct ucm_stats *stats;
static char shown[1 << 16];

static void set_up(void)
{
	const struct ucm_addr name = native_name("ucm://[fe80::1]:0/0x11/4");

	cr_assert_eq(ucm_stats_create("hca0", &stats), 0);
	ucm_stats_set_name(stats, &name);
}

static void tear_down(void)
{
	ucm_stats_destroy(stats);
}

TestSuite(stats, .init = set_up, .fini = tear_down);

/* Runs the command on @pid, leaves all that it wrote in shown, and returns its exit status. */
static int stat_process(pid_t pid, const char *option)
{
	char number[16];
	char *argv[] = { "./fi_ucm", "stat", (char *)option, number, NULL };
	const int output = memfd_create("output", 0);
	posix_spawn_file_actions_t actions;
	pid_t child;
	ssize_t len;
	int status;

	(void)snprintf(number, sizeof(number), "%d", pid);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
	cr_assert_eq(posix_spawn(&child, argv[0], &actions, NULL, argv, environ), 0);
	posix_spawn_file_actions_destroy(&actions);
	cr_assert_eq(waitpid(child, &status, 0), child);
	len = pread(output, shown, sizeof(shown) - 1, 0);
	cr_assert(len > 0 && WIFEXITED(status));
	shown[len] = '\0';
	close(output);
	return WEXITSTATUS(status);
}

static void show(void)
{
	cr_assert_eq(stat_process(getpid(), "--json"), 0, "%s", shown);
}

static void set_connection(uint32_t slot, uint8_t state, uint8_t retries)
{
	static const struct ucm_cm_route route = { .gid = { 0xfe, 0x80, [15] = 2 },
		                                   .qpn = 0x22,
		                                   .lid = 5 };
	const struct ucm_cm_status status = { slot, state, retries, true, slot, 80, &route };

	ucm_stats_connection(stats, &status, ucm_now());
}

static uint64_t value_of(const char *name)
{
	size_t index = 0;

	while (ucm_stats_counter_name(index) && strcmp(ucm_stats_counter_name(index), name) != 0)
		index++;
	cr_assert_not_null(ucm_stats_counter_name(index), "%s", name);
	return ucm_stats_counter_value(stats, index);
}

Test(stats, counters_are_found_by_name)
{
	ucm_stats_cm_counters(stats)[UCM_CM_COUNT_drop_no_memory] = 3;
	ucm_count(&ucm_stats_counters(stats)->drop_resolver);
	cr_assert_eq(value_of("drop_no_memory"), 3);
	cr_assert_eq(value_of("drop_resolver"), 1);
	show();
	expect_shown("\"counters\":[{\"counter\":\"drop_no_memory\",\"value\":3},"
	             "{\"counter\":\"drop_resolver\",\"value\":1}]");
}

Test(stats, counter_names_are_whole_and_distinct)
{
	for (size_t i = 0; ucm_stats_counter_name(i); i++) {
		cr_assert_not_null(memchr(ucm_stats_counter_name(i), 0, UCM_STATS_NAME_MAX));
		for (size_t j = 0; j < i; j++)
			cr_assert_str_neq(ucm_stats_counter_name(i), ucm_stats_counter_name(j));
	}
}

Test(stats, connect_times_fall_into_one_bucket_each)
{
	static const uint64_t times[] = { 0,         100, 101, 10 * UCM_SECOND, 10 * UCM_SECOND + 1,
		                          UINT64_MAX };

	for (size_t i = 0; i < ARRAY_SIZE(times); i++)
		ucm_stats_connect_time(stats, times[i]);
	cr_assert_eq(value_of("connect_time_upto_100us"), 2);
	cr_assert_eq(value_of("connect_time_upto_200us"), 1);
	cr_assert_eq(value_of("connect_time_upto_10s"), 1);
	cr_assert_eq(value_of("connect_time_over_10s"), 2);
}

Test(stats, connections_come_change_and_go)
{
	set_connection(7, 1, 0);
	set_connection(7, 2, 4);
	show();
	expect_shown("\"domain\":\"hca0\",\"address\":\"ucm://[fe80::1]:0/0x11/4\"");
	expect_shown("[{\"state\":\"%s\",\"side\":\"connect\",\"port\":7,"
	             "\"peer\":\"ucm://[fe80::2]:80/0x22/5\"",
	             ucm_cm_state_name(2));
	expect_shown("\"retries\":4}]");
	set_connection(7, 0, 0);
	show();
	expect_shown("\"connections\":[]");
}

Test(stats, rows_survive_growth_to_a_million)
{
	const uint64_t *counters = ucm_stats_cm_counters(stats);

	for (uint32_t slot = 0; slot <= 1000000; slot++) {
		set_connection(slot, 1, 0);
		if (slot % 250000)
			set_connection(slot, 0, 0);
	}
	cr_assert_eq(ucm_stats_cm_counters(stats), counters);
	show();
	for (uint32_t slot = 0; slot <= 1000000; slot += 250000)
		expect_shown("\"port\":%u,", slot);
	cr_assert_null(strstr(shown, "\"note\""));
	set_connection(UINT32_MAX, 1, 0);
	show();
	expect_shown("no room");
}

Test(stats, listeners_past_the_limit_are_left_out_and_rows_are_reused)
{
	const struct ucm_addr name = native_name("ucm://[fe80::1]:80/0x11");

	for (int row = 0; row < UCM_STATS_LISTENERS; row++)
		cr_assert_eq(ucm_stats_listener_add(stats, &name, ucm_now()), row);
	cr_assert_eq(ucm_stats_listener_add(stats, &name, ucm_now()), -1);
	ucm_stats_listener_update(stats, -1, 1, 1);
	for (int row = -1; row < UCM_STATS_LISTENERS; row++)
		ucm_stats_listener_remove(stats, row);
	ucm_stats_listener_update(stats, ucm_stats_listener_add(stats, &name, ucm_now()), 9, 2);
	show();
	expect_shown("[{\"listener\":\"ucm://[fe80::1]:80/0x11\",\"backlog\":9,\"pending\":2,");
	cr_assert_null(strstr(shown, "},{\"listener\""));
}

Test(stats, a_file_size_limit_costs_the_file_but_not_the_process)
{
	struct rlimit limit, saved;

	cr_assert_eq(getrlimit(RLIMIT_FSIZE, &saved), 0);
	limit = (struct rlimit){ 0, saved.rlim_max };
	cr_assert_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);
	set_connection(0, 1, 0);
	tear_down();
	set_up();
	set_connection(0, 1, 0);
	cr_assert_eq(setrlimit(RLIMIT_FSIZE, &saved), 0);

	ucm_count(&ucm_stats_counters(stats)->probes);
	cr_assert_eq(value_of("probes"), 1);
	cr_assert_eq(stat_process(getpid(), "--json"), 1);
}

Test(stats, a_forked_child_is_not_taken_for_its_parent)
{
	const pid_t child = fork();
	int status;

	if (!child)
		_exit(pause());
	status = stat_process(child, "--json");
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	cr_assert_eq(status, 1);
	expect_shown("look at its parent");
}

/* A file of the right name, which starts valid and is otherwise full of @filler. */
static struct ucm_stats_header *forge(int filler)
{
	const size_t size = sizeof(struct ucm_stats_header) + 4096;
	const int fd = memfd_create(UCM_STATS_FILE_NAME, MFD_CLOEXEC);
	struct ucm_stats_header *header;

	cr_assert_eq(ftruncate(fd, (off_t)size), 0);
	header = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	cr_assert_neq(header, MAP_FAILED);
	memset(header, filler, size);
	memset(&header->listeners[1], 0, sizeof(header->listeners) - sizeof(*header->listeners));
	header->magic = UCM_STATS_MAGIC;
	header->version = UCM_STATS_VERSION;
	header->pid = (uint32_t)getpid();
	header->counter_count = header->connection_count = 2;
	header->counter_names_offset = header->counter_values_offset = sizeof(*header);
	header->connections_offset = sizeof(*header);
	header->connection_size = sizeof(struct ucm_stats_connection) + 8;
	return header;
}

Test(stats, hostile_bytes_stay_text)
{
	static const char *const options[] = { "--json", "--all" };

	forge('\x1b');
	forge('\xff');
	forge('"');
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		cr_assert_eq(stat_process(getpid(), options[i]), 0);
		for (const char *c = shown; *c; c++)
			cr_assert(*c == '\n' || (*c >= ' ' && *c <= '~'));
		expect_shown("%s", i ? "\\x1b\\x1b" : "\"domain\":\"\\\\x1b\\\\x1b");
		expect_shown("%s", i ? "\"\"\"" : "\"domain\":\"\\\"\\\"");
	}
}

Test(stats, impossible_sizes_and_later_versions_are_explained)
{
	struct ucm_stats_header *header = forge(1);
	uint32_t *const fields[] = { &header->counter_count,         &header->counter_names_offset,
		                     &header->counter_values_offset, &header->connection_size,
		                     &header->connection_count,      &header->version };

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const uint32_t saved = *fields[i];

		*fields[i] = UINT32_MAX;
		cr_assert_eq(stat_process(getpid(), "--json"), 1);
		expect_shown("%s", fields[i] == &header->version ? "later version" : "damaged");
		expect_shown("hca0");
		*fields[i] = saved;
	}
	header->connection_size = 0;
	cr_assert_eq(stat_process(getpid(), "--json"), 1);
}

Test(stats, a_look_up_is_shown_until_it_ends_and_gives_way_to_a_connection)
{
	const struct ucm_addr plain = plain_name("192.0.2.7", 4711);
	const int first = ucm_stats_lookups.started(stats, &plain, ucm_now());
	const int second = ucm_stats_lookups.started(stats, &plain, ucm_now());

	set_connection(0, 1, 77);
	set_connection(1, 1, 78);
	set_connection(2, 1, 79);
	ucm_stats_lookups.resent(stats, first, 55);
	ucm_stats_lookups.resent(stats, second, 56);
	ucm_stats_lookups.ended(stats, second);
	show();
	expect_shown("LOOKUP");
	expect_shown("192.0.2.7");
	cr_assert_null(strstr(strstr(shown, "LOOKUP") + 1, "LOOKUP"));
	expect_shown("\"retries\":55");

	ucm_stats_lookups.ended(stats, first);
	show();
	cr_assert_null(strstr(shown, "LOOKUP"));
	for (int retries = 77; retries <= 79; retries++)
		expect_shown("\"retries\":%d", retries);
}
