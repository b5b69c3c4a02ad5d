/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the simulated world for a range of seeds. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "world.h"

#define QUICK_SEEDS 2000

static const char usage[] =
        "Usage: sim [--seed FIRST] [--count N] [--verbose] [--counters]\n"
        "Runs seeds 1 to 2000, or the one given, or N of them. --verbose shows every datagram\n"
        "and event; --counters shows what the engines counted, summed over the seeds.\n";

static char replay[256];
static size_t replay_len;

void report_seed(void) __asm__("__asan_on_error");

void report_seed(void)
{
	if (write(STDERR_FILENO, replay, replay_len) < 0)
		_exit(EXIT_FAILURE);
}

static void on_crash(int signal)
{
	report_seed();
	raise(signal);
}

static bool parse(const char *text, uint64_t *value)
{
	char *end;

	errno = 0;
	*value = strtoull(text, &end, 0);
	return !errno && end != text && !*end && !strchr(text, '-');
}

static void run(const char *program, uint64_t first, uint64_t count, bool verbose, uint64_t *totals)
{
	struct sigaction action = { .sa_handler = on_crash, .sa_flags = SA_RESETHAND };

	sigaction(SIGABRT, &action, NULL);
	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGALRM, &action, NULL);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (uint64_t seed = first; seed - first < count; seed++) {
		snprintf(replay, sizeof(replay),
		         "replay with: %.180s --verbose --seed %" PRIu64 "\n", program, seed);
		replay_len = strlen(replay);
		alarm(120); /* an endless loop inside one call */
		world_run(seed, NULL, 0, verbose, totals);
	}
	printf("%" PRIu64 " seeds from %" PRIu64 " passed\n", count, first);
}

int main(int argc, char **argv)
{
#define COUNTER_NAME(name, help) #name,
	static const char *const names[] = { UCM_CM_COUNTER_LIST(COUNTER_NAME) };
	static const struct option options[] = {
		{ "seed", required_argument, NULL, 's' }, { "count", required_argument, NULL, 'n' },
		{ "verbose", no_argument, NULL, 'v' },    { "counters", no_argument, NULL, 'c' },
		{ "help", no_argument, NULL, 'h' },       { 0 },
	};
	uint64_t totals[UCM_CM_COUNTERS] = { 0 };
	uint64_t first = 1, count = 0, default_count = QUICK_SEEDS;
	bool verbose = false, counters = false, valid = true;
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		if (option == 'h')
			return fputs(usage, stdout) < 0;
		if (option == 's')
			default_count = 1;
		if (option == 's' || option == 'n')
			valid &= parse(optarg, option == 's' ? &first : &count);
		verbose |= option == 'v';
		counters |= option == 'c';
		valid &= option != '?';
	}
	if (!valid || optind < argc) {
		fputs(usage, stderr);
		return 2;
	}
	run(argv[0], first, count ? count : default_count, verbose, totals);
	for (int i = 0; counters && i < UCM_CM_COUNTERS; i++)
		printf("%-22s %" PRIu64 "\n", names[i], totals[i]);
	return 0;
}
