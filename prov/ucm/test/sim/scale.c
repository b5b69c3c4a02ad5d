/* SPDX-License-Identifier: BSD-2-Clause */
/* Connection storms in simulated time, which no load on this machine can change. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cluster.h"
#include "host.h"
#include "util/macros.h"

#define ADAPTER .datagram_cost = 2, .qp_cost = 400
#define EMULATED .datagram_cost = 100, .qp_cost = 1000, .accept_spread = 9000, .hiccup = 50000
#define PAIR(count) .hosts = 2, .connects = (count)

/* A limit of 0 is none. */
struct scenario {
	const char *name;
	struct cluster_plan plan;
	double datagrams_max; /* for one connection */
	uint64_t p99_max;
	bool large;
};

static const struct scenario scenarios[] = {
	{ "1,000 at once, slow host", { PAIR(1000), EMULATED, .backlog = 1024 }, 3.1, 0, false },
	{ "10,000 at once, slow host", { PAIR(10000), EMULATED, .backlog = 1024 }, 3.1, 0, false },
	{ "10,000 at once, backlog 16",
	  { PAIR(10000), ADAPTER, .accept_spread = 400, .backlog = 16 },
	  0,
	  0,
	  false },
	{ "1,000 held undecided",
	  { PAIR(1000), ADAPTER, .hold = 1000, .backlog = 1024 },
	  4.5,
	  SECOND,
	  false },
	{ "one at a time, 5% loss",
	  { PAIR(2000), EMULATED, .one_at_a_time = true, .loss = 5, .backlog = 1024 },
	  4,
	  250 * MS,
	  false },
	{ "1,000 at once, 20% loss",
	  { PAIR(1000), EMULATED, .loss = 20, .backlog = 1024 },
	  7,
	  0,
	  false },
	{ "128 all-to-all, 1% loss",
	  { .hosts = 128, .all_to_all = true, ADAPTER, .loss = 1, .backlog = 1024 },
	  4,
	  0,
	  false },
	{ "2,048 all-to-all, 1% loss",
	  { .hosts = 2048, .all_to_all = true, ADAPTER, .loss = 1, .backlog = 1024 },
	  4,
	  0,
	  true },
	{ "100,000 clients, 1% loss",
	  { .hosts = 100001, .connects = 1, ADAPTER, .loss = 1, .backlog = 1024 },
	  0,
	  0,
	  true },
};

static bool run(const struct scenario *scenario)
{
	struct cluster_result result = cluster_run(&scenario->plan);
	double each = 1.0 / (double)result.wanted;
	double datagrams = (double)result.datagrams * each;
	bool passed = result.connected == result.wanted &&
	              (scenario->datagrams_max == 0 || datagrams < scenario->datagrams_max) &&
	              (!scenario->p99_max || result.p99 < scenario->p99_max);

	printf("%-27s %9" PRIu64 " %6" PRIu64 " %9.2f %7.3f %8.3f %8.3f %8.3f%s\n", scenario->name,
	       result.connected, result.wanted - result.connected, datagrams,
	       (double)result.resends * each, (double)result.overruns * each,
	       (double)result.time / SECOND, (double)result.p99 / SECOND, passed ? "" : "  FAILED");
	fflush(stdout);
	return passed;
}

int main(int argc, char **argv)
{
	bool large = argc == 2 && !strcmp(argv[1], "--large");
	bool passed = true;

	if (argc > 1 && !large) {
		fputs("Usage: scale [--large]\n", stderr);
		return 2;
	}
	printf("%-27s %9s %6s %9s %7s %8s %8s %8s\n", "Scenario", "connected", "failed",
	       "datagrams", "resends", "overruns", "all (s)", "p99 (s)");
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
		if (large || !scenarios[i].large)
			passed &= run(&scenarios[i]);
	}
	puts("Datagrams, resends and overruns of the receive queue are for one connection.");
	return !passed;
}
