/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line of fi_bench. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

static const char usage[] =
        "usage: fi_bench [OPTION]... TEST\n"
        "\n"
        "Tests:\n"
        "  mesh        connect every two of N processes on this host\n"
        "  server      processor time of a sleeping server with N idle clients on this host\n"
        "  connect     connect one at a time, then tear down\n"
        "  storm       connect all at once, then tear down\n"
        "  start       open the objects and make the first connection\n"
        "  burst       delay of the last request of a burst, when no event is read\n"
        "  idle        a storm, then count wake-ups over five pauses\n"
        "  poll        an empty poll with 10 connections, N more, and those closed again\n"
        "  own-cq      open endpoints that each have their own CQ\n"
        "  latency     half the round trip of a message\n"
        "  stream      message rate and bandwidth\n"
        "  steps       a ping-pong with no empty poll, for counting instructions\n"
        "  first       round trip of the first message between new RDM endpoints\n"
        "  peers       heap that an RDM endpoint holds for each of N idle peers\n"
        "  register    register and close a new buffer of 64 KiB\n"
        "  reregister  register and close the same 1 MiB for remote access\n"
        "\n"
        "Both sides run on this host, unless one is given -l and the other -H:\n"
        "  -l, --listen ADDRESS     be the server, and wait for the client on this TCP address\n"
        "  -H, --host ADDRESS       be the client of that server\n"
        "  -P, --port PORT          their TCP port (18520)\n"
        "  -d, --domain NAME        the adapter (the provider's first)\n"
        "  -D, --peer-domain NAME   the server's adapter, when both run here (as -d)\n"
        "  -s, --source IP          choose the adapter by its address\n"
        "  -t, --timeout SECONDS    give up after this long (600)\n"
        "\n"
        "These must be the same on both sides:\n"
        "  -p, --provider NAME      a core provider, or 'bare' for libibverbs alone (ucm)\n"
        "  -n, --count N            processes, connections, messages or samples, by the test\n"
        "  -q, --queue N            depth of each queue (16, 128 or 384, by the test)\n"
        "  -S, --size BYTES         message size (64)\n"
        "  -e, --endpoints N        endpoints to hold open in the register test (none)\n"
        "  -w, --warm               first make and end as many connections, then pause\n"
        "  -z, --pause MS           length of a pause (2000)\n"
        "  -b, --poll               poll for connection events instead of blocking\n"
        "  -k, --keep               exit without teardown\n"
        "  -c, --syscalls           count system calls per connection (needs root)\n"
        "  -r, --rdm                send through rxm\n"
        "  -y, --layer NAME         send through rxm, rxd or the native RDM endpoint\n"
        "  -g, --tagged             send tagged messages through that\n"
        "  -o, --others N           and keep N receives for other tags posted\n"
        "  -u, --unregistered       send through rxm, and leave registration to it\n";

static const struct option long_options[] = {
	{ "listen", required_argument, NULL, 'l' },
	{ "host", required_argument, NULL, 'H' },
	{ "port", required_argument, NULL, 'P' },
	{ "domain", required_argument, NULL, 'd' },
	{ "peer-domain", required_argument, NULL, 'D' },
	{ "source", required_argument, NULL, 's' },
	{ "timeout", required_argument, NULL, 't' },
	{ "provider", required_argument, NULL, 'p' },
	{ "count", required_argument, NULL, 'n' },
	{ "queue", required_argument, NULL, 'q' },
	{ "size", required_argument, NULL, 'S' },
	{ "endpoints", required_argument, NULL, 'e' },
	{ "warm", no_argument, NULL, 'w' },
	{ "pause", required_argument, NULL, 'z' },
	{ "poll", no_argument, NULL, 'b' },
	{ "keep", no_argument, NULL, 'k' },
	{ "syscalls", no_argument, NULL, 'c' },
	{ "rdm", no_argument, NULL, 'r' },
	{ "layer", required_argument, NULL, 'y' },
	{ "tagged", no_argument, NULL, 'g' },
	{ "others", required_argument, NULL, 'o' },
	{ "unregistered", no_argument, NULL, 'u' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

#define TEST_OPTIONS "wzbkcSrueygo"

static const struct test {
	const char *name;
	void (*run)(void);
	unsigned int count;
	unsigned int queue;
	const char *options; /* those of TEST_OPTIONS that it takes */
	bool crowd;          /* it starts its own processes */
} tests[] = {
	{ "mesh", test_mesh, 24, 384, "wzb", true },
	{ "server", test_server, 100, 16, "z", true },
	{ "connect", test_connect, 200, 16, "wzbkc", false },
	{ "storm", test_storm, 1000, 16, "wzbkc", false },
	{ "start", test_start, 1, 384, "b", false },
	{ "burst", test_burst, 20, 16, "", false },
	{ "idle", test_idle, 1000, 16, "wzbkc", false },
	{ "poll", test_poll, 2000, 384, "z", false },
	{ "own-cq", test_own_cq, 4000, 16, "", false },
	{ "latency", test_latency, 2000, 128, "Sruygo", false },
	{ "stream", test_stream, 10000, 128, "Sruygo", false },
	{ "steps", test_steps, 256, 128, "Sruygo", false },
	{ "first", test_first, 5, 128, "Sruygo", false },
	{ "peers", test_peers, 64, 128, "y", false },
	{ "register", test_register, 200, 16, "e", false },
	{ "reregister", test_reregister, 100, 16, "", false },
};

/* The text given with each option, indexed by its letter; empty for a flag. */
static const char *given[128];

static unsigned int number(char letter, unsigned int fallback, unsigned int max)
{
	const char *text = given[(int)letter];
	long long value;
	char *end;

	if (!text)
		return fallback;
	value = strtoll(text, &end, strcasestr(text, "0x") ? 16 : 10);
	if (end[strspn(end, " ")] || value < 1 || value > max)
		die("-%c takes a number from 1 to %u, not '%s'", letter, max, text);
	return value;
}

static const struct test *read_arguments(int argc, char **argv)
{
	int letter;

	while ((letter = getopt_long(argc, argv, "l:H:P:d:D:s:t:p:n:q:S:e:wz:bkcruy:go:h",
	                             long_options, NULL)) != -1) {
		if (letter == '?')
			die("try --help");
		given[letter] = optarg ? optarg : "";
	}
	if (given['h']) {
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	}
	if (optind != argc - 1)
		die("name one test; try --help");
	for (size_t i = 0; i < ARRAY_SIZE(tests); i++)
		if (!strcasecmp(argv[optind], tests[i].name))
			return &tests[i];
	die("no test '%s'; try --help", argv[optind]);
}

static void refuse(const char *letters, const char *with)
{
	for (; *letters; letters++)
		if (given[(int)*letters])
			die("-%c does not go with %s", *letters, with);
}

static void set_options(const struct test *test)
{
	opt = (struct options){
		.provider = given['p'] ? given['p'] : "ucm",
		.domain = given['d'],
		.source = given['s'],
		.count = number('n', test->count, 100000000),
		.size = number('S', 64, 1U << 30),
		.queue = number('q', test->queue, 1024),
		.pause_ms = number('z', 2000, 600000),
		.endpoints = number('e', 0, 1000000),
		.poll = given['b'],
		.warm = given['w'],
		.keep = given['k'],
		.layer = given['y'] ? given['y'] : "rxm",
		.others = number('o', 0, 1000000),
		.tagged = given['g'] || given['o'],
		.rdm = given['r'] || given['u'] || given['y'] || given['g'] || given['o'] ||
		       test->run == test_first || test->run == test_peers,
		.unregistered = given['u'],
		.syscalls = given['c'],
	};
	for (const char *letter = TEST_OPTIONS; *letter; letter++)
		if (!strchr(test->options, *letter))
			refuse((const char[]){ *letter, 0 }, test->name);
	if (strcmp(opt.layer, "rxm") != 0 && strcmp(opt.layer, "rxd") != 0 &&
	    strcmp(opt.layer, "native") != 0)
		die("-y takes rxm, rxd or native, not '%s'", opt.layer);
	if (test->crowd)
		refuse("lHPD", test->name);
	if (opt.keep)
		refuse("c", "-k");
	if (given['l'])
		refuse("HD", "-l");
	if (given['H'])
		refuse("D", "-H");
}

/* Returns the server's process id if it was started here. */
static pid_t meet_peer(void)
{
	char port[8];
	pid_t child = 0;

	snprintf(port, sizeof(port), "%u", number('P', 18520, UINT16_MAX));
	if (given['l']) {
		opt.server = true;
		control_listen(given['l'], port);
	} else if (given['H']) {
		control_connect(given['H'], port);
	} else {
		child = control_fork();
		opt.server = !child;
		if (opt.server && given['D'])
			opt.domain = given['D'];
	}
	return child;
}

/* The leading number is the version of what the two sides say to each other. */
static void check_agreement(const struct test *test)
{
	char own[128] = "", peer[sizeof(own)];

	snprintf(own, sizeof(own), "1 %s %.32s %u %u %u %u %d%d%d%d%d%d%d %s", test->name,
	         opt.provider, opt.count, opt.size, opt.queue, opt.pause_ms, opt.poll, opt.warm,
	         opt.keep, opt.rdm, opt.unregistered, opt.syscalls, opt.tagged, opt.layer);
	memcpy(peer, own, sizeof(own));
	control_swap(peer, sizeof(peer));
	if (memcmp(own, peer, sizeof(own)) != 0)
		die("the other side was given a different test or options");
}

static void time_out(int signal)
{
	static const char text[] = "fi_bench: timed out; see --timeout\n";

	_exit(write(STDERR_FILENO, text, sizeof(text) - 1) < 0 ? 2 : EXIT_FAILURE);
}

int main(int argc, char **argv)
{
	const struct test *test = read_arguments(argc, argv);
	unsigned int timeout = number('t', 600, 86400);
	int status = 0;
	pid_t child = 0;

	set_options(test);
	signal(SIGALRM, time_out);
	alarm(timeout);
	if (!test->crowd) {
		child = meet_peer();
		/* A child does not inherit the alarm. */
		alarm(timeout);
		check_agreement(test);
	}
	test->run();
	if (child && waitpid(child, &status, 0) < 0)
		die("waitpid: %s", strerror(errno));
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
