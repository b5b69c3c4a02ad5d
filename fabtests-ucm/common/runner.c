/* SPDX-License-Identifier: BSD-2-Clause */
#include "runner.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fabric.h>

#include "machine.h"
#include "output.h"

#define DEFAULT_DEADLINE 120
#define MAX_RUNS 1024
#define MAX_LINES_SHOWN 150
#define STAGGER_POLLS 60
#define STAGGER_POLL_MS 50

/* One test in one placement. */
struct run {
	const struct test *test;
	bool two;
	char name[128];
	const char *lack; /* why it cannot run on this machine */
	pid_t pid;        /* 0 until it has started */
	int output;
	uint64_t start;
};

static struct test *tests, **last_test = &tests;
static struct run runs[MAX_RUNS];
static size_t run_count;

#if SANITIZED
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return "atexit_sleep_ms=0:die_after_fork=0";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#endif

void test_register(struct test *test)
{
	*last_test = test;
	last_test = &test->next;
}

static void plan_run(const struct test *test, bool two, char *const *patterns)
{
	struct run run = { .test = test, .two = two };
	const char *file = basename(test->file);
	bool chosen = !*patterns;

	(void)snprintf(run.name, sizeof(run.name), "%.*s/%s%s", (int)strcspn(file, "."), file,
	               test->name, two ? "/two" : "");
	for (; *patterns && !chosen; patterns++)
		chosen = strstr(run.name, *patterns) || !fnmatch(*patterns, run.name, 0);
	if (!chosen)
		return;
	CHECK(run_count < MAX_RUNS);
	runs[run_count++] = run;
}

static bool runs_in(const struct test *test, enum placement placement)
{
	const char *only = getenv("TEST_PLACEMENT");

	if (test->on != BOTH || !only)
		return test->on == placement || test->on == BOTH;
	if (strcmp(only, "one") != 0 && strcmp(only, "two") != 0)
		FAIL("TEST_PLACEMENT is \"%s\", and not one or two", only);
	return strcmp(only, placement == ONE ? "one" : "two") == 0;
}

static void plan_group(bool concurrent, char *const *patterns)
{
	for (const struct test *test = tests; test; test = test->next) {
		if (test->concurrent != concurrent)
			continue;
		if (runs_in(test, ONE))
			plan_run(test, false, patterns);
		if (runs_in(test, TWO))
			plan_run(test, true, patterns);
	}
}

static void plan(char *const *patterns)
{
	plan_group(true, patterns);
	plan_group(false, patterns);
}

/* Returns whether the loader or libfabric would already have read one of the variables. */
static bool set_environment(const char *words)
{
	char *copy = strdup(words ? words : ""), *rest = NULL;
	bool too_late = false;

	CHECK(copy);
	for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
		char *value = strchr(word, '=');

		CHECK(value);
		*value++ = '\0';
		OK(setenv(word, value, 1));
		too_late |= strncmp(word, "FI_UCM_", strlen("FI_UCM_")) != 0;
	}
	free(copy);
	return too_late;
}

static _Noreturn void run_body(const struct run *run)
{
	const char *lack = machine_lacks(run->test, run->two);

	if (lack)
		test_skip(lack);
	machine_place(run->two);
	test_pid = getpid();
	run->test->run();
	exit(EXIT_SUCCESS);
}

static _Noreturn void run_child(const struct run *run, int output)
{
	OK(setpgid(0, 0));
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	CHECK(dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0);
	if (set_environment(run->test->env) || run->test->fresh) {
		execl("/proc/self/exe", "test", "--in-process", run->name, (char *)NULL);
		FAIL("exec: %m");
	}
	run_body(run);
}

/* Returns the exit status, or -1 after writing to @output why there is none. */
static int supervise(pid_t pid, unsigned int seconds, int output)
{
	struct pollfd end = { .fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN };
	bool late;
	int status;

	CHECK(end.fd >= 0);
	late = poll(&end, 1, (int)seconds * 1000) == 0;
	close(end.fd);
	kill(-pid, SIGKILL);
	CHECK_EQ(waitpid(pid, &status, 0), pid);
	/* The next test must not see the QPs and ports of this one's peers. */
	while (waitpid(-pid, NULL, 0) > 0)
		;

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	if (late)
		(void)dprintf(output, "still running after %u s\n", seconds);
	else
		(void)dprintf(output, "killed: %s\n", strsignal(WTERMSIG(status)));
	return -1;
}

static void show_output(int output)
{
	FILE *file = output_open(output);
	char line[4096];
	size_t total = 0;

	while (fgets(line, sizeof(line), file))
		total++;
	CHECK_EQ(fseek(file, 0, SEEK_SET), 0);
	for (size_t i = 0; fgets(line, sizeof(line), file); i++) {
		if (i < MAX_LINES_SHOWN / 2 || i + MAX_LINES_SHOWN / 2 >= total)
			printf("# %.*s\n", (int)strcspn(line, "\n"), line);
	}
	OK(fclose(file));
}

/* test_skip() ends the output with the reason. */
static void show_last_line(int output)
{
	FILE *file = output_open(output);
	char line[4096] = "";

	while (fgets(line, sizeof(line), file))
		;
	printf("%.*s\n", (int)strcspn(line, "\n"), line);
	OK(fclose(file));
}

static void start_run(struct run *run)
{
	run->lack = machine_lacks(run->test, run->two);
	if (run->lack)
		return;
	run->output = memfd_create("output", MFD_CLOEXEC);
	run->start = now_ms();
	CHECK(run->output >= 0);
	OK(fcntl(run->output, F_SETFL, O_APPEND));
	run->pid = fork();
	CHECK(run->pid >= 0);
	if (!run->pid)
		run_child(run, run->output);
}

static bool finish_run(const struct run *run, size_t number)
{
	const struct test *test = run->test;
	const int output = run->output;
	const int status =
	        supervise(run->pid, test->deadline ? test->deadline : DEFAULT_DEADLINE, output);
	bool passed;

	if (test->restore)
		test->restore();

	passed = status == EXIT_SUCCESS || status == EXIT_SKIP;
	printf("%s %zu - %s # ", passed ? "ok" : "not ok", number, run->name);
	if (status == EXIT_SKIP) {
		printf("SKIP ");
		show_last_line(output);
	} else {
		printf("%.2f s\n", (double)(now_ms() - run->start) / 1000);
	}
	if (!passed || getenv("TEST_VERBOSE"))
		show_output(output);
	close(output);
	return passed;
}

static long runnable_threads(void)
{
	FILE *file = fopen("/proc/loadavg", "re");
	char count[16];

	CHECK(file && fscanf(file, "%*s %*s %*s %15[0-9]", count) == 1);
	OK(fclose(file));
	return strtol(count, NULL, 10);
}

/*
 * Concurrent tests work at first and then wait. If dozens began at once, they would starve each
 * other until handshakes timed out. The wait is bounded because a test may poll throughout.
 */
static void await_idle_processor(void)
{
	const long processors = sysconf(_SC_NPROCESSORS_ONLN);

	for (int i = 0; i < STAGGER_POLLS && runnable_threads() > processors; i++)
		sleep_ms(STAGGER_POLL_MS);
}

/* libfabric is slow to start, so it starts once, here. The provider reads its settings later. */
static void start_libfabric(void)
{
	struct fi_param *params;
	int count;

	OK(setenv("FI_PROVIDER", "ucm", 0));
	OK(setenv("FI_LOG_LEVEL", "warn", 0));
	OK(setenv("FI_LOG_PROV", "ucm", 0));
	/* rxm clears thousands of buffers for each endpoint, which takes a sanitizer seconds. */
	if (SANITIZED)
		OK(setenv("FI_OFI_RXM_BUFFER_SIZE", "1024", 0));
	OK(fi_getparams(&params, &count));
	fi_freeparams(params);
}

/* For a new program image, and for a debugger. */
static _Noreturn void run_in_process(char *const *name)
{
	CHECK(*name);
	plan(name);
	for (size_t i = 0; i < run_count; i++) {
		if (strcmp(runs[i].name, *name) == 0)
			run_body(&runs[i]);
	}
	FAIL("no test is named %s", *name);
}

int main(int argc, char **argv)
{
	const bool list = argc > 1 && strcmp(argv[1], "--list") == 0;
	size_t failures = 0;

	OK(setvbuf(stdout, NULL, _IOLBF, 0));
	if (argc == 3 && strcmp(argv[1], "--in-process") == 0)
		run_in_process(&argv[2]);
	plan(&argv[list ? 2 : 1]);
	if (list) {
		for (size_t i = 0; i < run_count; i++)
			puts(runs[i].name);
		return EXIT_SUCCESS;
	}

	OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	if (run_count)
		start_libfabric();
	printf("1..%zu%s\n", run_count, run_count ? "" : " # SKIP no test matches");
	for (size_t i = 0; i < run_count && runs[i].test->concurrent; i++) {
		await_idle_processor();
		start_run(&runs[i]);
	}
	for (size_t i = 0; i < run_count; i++) {
		if (!runs[i].pid)
			start_run(&runs[i]);
		if (runs[i].lack)
			printf("ok %zu - %s # SKIP %s\n", i + 1, runs[i].name, runs[i].lack);
		else
			failures += !finish_run(&runs[i], i + 1);
	}
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
