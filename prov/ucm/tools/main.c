/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ucm: reads the command line and runs one command. */
#include "config.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"
#include "command.h"
#include "report.h"
#include "util/os.h"
#include "util/parse.h"

#define LONGEST_WAIT 86400
/* Processes of a qualification show that they live once a second. */
#define SHORTEST_TIMEOUT 2

static const char help[] =
        "Usage: fi_ucm [--json] COMMAND [ARGUMENT...]\n"
        "Examines the ucm provider of libfabric.\n"
        "\n"
        "  doctor                      check that the provider can be used on this machine\n"
        "  ping --listen [HOST] [PORT] answer pings\n"
        "  ping HOST [PORT]            time connections to a listener; HOST may be ucm://...\n"
        "  qualify --listen [PORT]     wait for other hosts, then check the fabric between them\n"
        "  qualify HOST [PORT]         take part; under srun or mpirun, HOST runs rank 0\n"
        "  stat [PID]                  show connections and counters of a process, or of all\n"
        "  addr ADDRESS                show an address in all its forms\n"
        "\n"
        "  -a, --all                   stat: show counters that are 0 too\n"
        "                              qualify: try every pair, even of over 32 processes\n"
        "  -c, --count N               ping, stat: stop after N connections or reports\n"
        "                              qualify --listen: N processes in all (default 2)\n"
        "  -d, --domain NAME           ping, qualify: use this adapter, as doctor names it\n"
        "  -i, --interval SECONDS      ping, stat: wait this long between them\n"
        "  -l, --listen                ping, qualify: be the server\n"
        "  -p, --prefix GID            addr: the GID prefix of an address that fi_info printed\n"
        "  -r, --resolve               addr: ask a host and port for its native address\n"
        "  -t, --timeout SECONDS       qualify: longest wait for a process or step (default 60)\n"
        "  -j, --json                  write each report as one line of JSON\n"
        "  -h, --help                  show this text\n"
        "  -V, --version               show the version\n"
        "\n"
        "Exit status: 0 if all is well, 1 after a failure, 2 for a wrong command line.\n"
        "See fi_ucm(1).\n";

static const struct option options[] = {
	{ "all", no_argument, NULL, 'a' },
	{ "count", required_argument, NULL, 'c' },
	{ "domain", required_argument, NULL, 'd' },
	{ "help", no_argument, NULL, 'h' },
	{ "interval", required_argument, NULL, 'i' },
	{ "json", no_argument, NULL, 'j' },
	{ "listen", no_argument, NULL, 'l' },
	{ "prefix", required_argument, NULL, 'p' },
	{ "resolve", no_argument, NULL, 'r' },
	{ "timeout", required_argument, NULL, 't' },
	{ "version", no_argument, NULL, 'V' },
	{ NULL, 0, NULL, 0 },
};

static const struct command {
	const char *name;
	enum status (*run)(const struct arguments *args);
	const char *options;
	int least_words;
	int most_words;
	const char *takes;
} commands[] = {
	{ "addr", run_addr, "jpr", 1, 1, "one address" },
	{ "doctor", run_doctor, "j", 0, 0, "no argument" },
	{ "ping", run_ping, "cdijl", 0, 2, "a host and a port at most" },
	{ "qualify", run_qualify, "acdjlt", 0, 2, "a host and a port at most" },
	{ "stat", run_stat, "acij", 0, 1, "one process id at most" },
};

static enum status read_seconds(const char *text, const char *what, int least, uint64_t *time)
{
	char *rest;
	const double seconds = strtod(text, &rest);

	if (rest == text || *ucm_skip_blanks(rest) ||
	    !(seconds >= least && seconds <= LONGEST_WAIT))
		return complain(STATUS_USAGE, "the %s must be %d to %d seconds, not \"%s\"", what,
		                least, LONGEST_WAIT, text);
	*time = (uint64_t)(seconds * (double)UCM_SECOND);
	return STATUS_OK;
}

/* Marks the letter of each option in @given. */
static enum status read_options(int argc, char **argv, struct arguments *args, bool *given)
{
	int option;

	while ((option = getopt_long(argc, argv, ":ac:d:hi:jlp:rt:V", options, NULL)) != -1) {
		if (option == ':')
			return complain(STATUS_USAGE, "%s needs a value", argv[optind - 1]);
		if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
			return complain(STATUS_USAGE, "there is no option -%c", optopt);
		if (option == '?')
			return complain(STATUS_USAGE, "there is no option %s", argv[optind - 1]);
		if (option == 'c' &&
		    (ucm_parse_number(optarg, UINT32_MAX, &args->count) || !args->count))
			return complain(STATUS_USAGE, "the count must be 1 to %u, not \"%s\"",
			                UINT32_MAX, optarg);
		if (option == 'i' && read_seconds(optarg, "interval", 0, &args->interval))
			return STATUS_USAGE;
		if (option == 't' &&
		    read_seconds(optarg, "timeout", SHORTEST_TIMEOUT, &args->timeout))
			return STATUS_USAGE;
		if (option == 'd')
			args->domain = optarg;
		if (option == 'p')
			args->prefix = optarg;
		given[option] = true;
	}
	args->has_interval = given['i'];
	args->all = given['a'];
	args->listen = given['l'];
	args->resolve = given['r'];
	return STATUS_OK;
}

static enum status run_command(const struct command *command, const struct arguments *args,
                               const bool *given)
{
	for (const struct option *option = options; option->name; option++) {
		if (given[option->val] && !strchr(command->options, option->val))
			return complain(STATUS_USAGE, "%s has no option --%s", command->name,
			                option->name);
	}
	if (args->word_count < command->least_words || args->word_count > command->most_words)
		return complain(STATUS_USAGE, "%s takes %s", command->name, command->takes);
	report_use_json(given['j']);
	return command->run(args);
}

static enum status run(int argc, char **argv)
{
	bool given[CHAR_MAX + 1] = { false };
	struct arguments args = { 0 };

	if (read_options(argc, argv, &args, given))
		return STATUS_USAGE;
	if (given['h'] || given['V']) {
		(void)fputs(given['h'] ? help : PACKAGE_STRING "\n", stdout);
		return STATUS_OK;
	}
	if (optind >= argc)
		return complain(STATUS_USAGE,
		                "name a command: doctor, ping, qualify, stat or addr");

	args.words = argv + optind + 1;
	args.word_count = argc - optind - 1;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcasecmp(argv[optind], commands[i].name))
			return run_command(&commands[i], &args, given);
	}
	return complain(STATUS_USAGE, "there is no command \"%s\"", argv[optind]);
}

int main(int argc, char **argv)
{
	const enum status status = run(argc, argv);

	if (fflush(stdout) || ferror(stdout))
		return (int)complain(STATUS_FAILED, "the output could not be written");
	return (int)status;
}
