/* SPDX-License-Identifier: BSD-2-Clause */
#include "seeds.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "heap.h"

static const char usage[] =
        "Usage: sim [--seed FIRST] [--count N] [--verbose] [--counters]\n"
        "Runs the quick set, or the seed given, or N seeds. --verbose shows every datagram\n"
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

static void run(const struct seeds *seeds, const char *program, uint64_t first, uint64_t count,
                bool verbose, uint64_t *totals)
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
		seeds->run(seed, verbose, totals);
	}
	printf("%" PRIu64 " seeds from %" PRIu64 " passed\n", count, first);
}

int seeds_main(const struct seeds *seeds, int argc, char **argv)
{
	static const struct option options[] = {
		{ "seed", required_argument, NULL, 's' }, { "count", required_argument, NULL, 'n' },
		{ "verbose", no_argument, NULL, 'v' },    { "counters", no_argument, NULL, 'c' },
		{ "help", no_argument, NULL, 'h' },       { 0 },
	};
	uint64_t *totals;
	uint64_t first = 1, count = 0, default_count = seeds->default_count;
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
	totals = test_alloc(seeds->counters * sizeof(*totals));
	run(seeds, argv[0], first, count ? count : default_count, verbose, totals);
	for (size_t i = 0; counters && i < seeds->counters; i++)
		printf("%-22s %" PRIu64 "\n", seeds->counter_names[i], totals[i]);
	test_free(totals);
	return 0;
}
