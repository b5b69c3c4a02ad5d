/* SPDX-License-Identifier: BSD-2-Clause */
/* Connection storms in simulated time, which no load on this machine can change. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "cluster.h"
#include "host.h"

#define ADAPTER .datagram_cost = 2, .qp_cost = 400
#define EMULATED .datagram_cost = 100, .qp_cost = 1000, .accept_spread = 9000, .hiccup = 50000
#define CLIENTS(count) .hosts = (count) + 1, .connects = 1, ADAPTER, .loss = 1
#define PAIR(count) .hosts = 2, .connects = (count)

/* A limit of 0 is none. Where one acceptor is the bottleneck, the p99 is held near its work. */
struct scenario {
	const char *name;
	struct cluster_plan plan;
	double datagrams_max; /* for one connection */
	uint64_t p99_max;
	double idle_max; /* pings and answers for one connection, in the idle time */
	bool large;
};

/* clang-format off */
static const struct scenario scenarios[] = {
	{ "1,000 at once, slow host", { PAIR(1000), EMULATED }, .datagrams_max = 3.1 },
	{ "10,000 at once, slow host", { PAIR(10000), EMULATED }, .datagrams_max = 3.1 },
	{ "10,000 at once, backlog 16", { PAIR(10000), ADAPTER, .accept_spread = 400, .backlog = 16 },
	  .datagrams_max = 6, .p99_max = 7 * UCM_SECOND },
	{ "1,000 held undecided", { PAIR(1000), ADAPTER, .hold = 1000 },
	  .datagrams_max = 4.5, .p99_max = UCM_SECOND },
	{ "one at a time, 5% loss", { PAIR(2000), EMULATED, .one_at_a_time = true, .loss = 5 },
	  .datagrams_max = 4, .p99_max = 250 * UCM_MSEC },
	{ "1,000 at once, 20% loss", { PAIR(1000), EMULATED, .loss = 20 }, .datagrams_max = 5 },
	{ "128 all-to-all, 1% loss", { .hosts = 128, .all_to_all = true, ADAPTER, .loss = 1,
	  .idle = 60 }, .datagrams_max = 4, .idle_max = 32 },
	{ "the same, with data", { .hosts = 128, .all_to_all = true, ADAPTER, .loss = 1,
	  .idle = 60, .busy = true }, .datagrams_max = 4, .idle_max = 0.5 },
	{ "5,000 clients, 1% loss", { CLIENTS(5000) },
	  .datagrams_max = 6.5, .p99_max = 2100 * UCM_MSEC },
	{ "the same, half of them old", { CLIENTS(5000), .old = 50 },
	  .datagrams_max = 9, .p99_max = 2100 * UCM_MSEC },
	{ "2,000 clients, slow host", { .hosts = 2001, .connects = 1, EMULATED },
	  .datagrams_max = 10, .p99_max = 12 * UCM_SECOND },
	{ "2,048 all-to-all, 1% loss", { .hosts = 2048, .all_to_all = true, ADAPTER, .loss = 1,
	  .idle = 60 }, .datagrams_max = 4, .idle_max = 32, .large = true },
	{ "100,000 clients, 1% loss", { CLIENTS(100000) },
	  .datagrams_max = 10, .p99_max = 42 * UCM_SECOND, .large = true },
};
/* clang-format on */

static bool run(const struct scenario *scenario)
{
	struct cluster_result result = cluster_run(&scenario->plan);
	double each = 1.0 / (double)result.wanted;
	double datagrams = (double)result.datagrams * each;
	double idle = (double)result.idle_pings * each;
	bool passed = result.connected == result.wanted && !result.lost &&
	              (scenario->idle_max == 0 || idle < scenario->idle_max) &&
	              (scenario->datagrams_max == 0 || datagrams < scenario->datagrams_max) &&
	              (!scenario->p99_max || result.p99 < scenario->p99_max);

	printf("%-27s %9" PRIu64 " %6" PRIu64 " %9.2f %6.2f %7.3f %8.3f %8.3f %8.3f%s\n",
	       scenario->name, result.connected, result.wanted - result.connected, datagrams,
	       (double)result.pings * each, (double)result.resends * each,
	       (double)result.overruns * each, (double)result.time / UCM_SECOND,
	       (double)result.p99 / UCM_SECOND, passed ? "" : "  FAILED");
	if (scenario->plan.idle)
		printf("  then in %" PRIu32 " s: %.2f pings and %.4f probes\n", scenario->plan.idle,
		       idle, (double)result.idle_probes * each);
	fflush(stdout);
	return passed;
}

static bool is_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
		if (!strcmp(name, scenarios[i].name))
			return true;
	}
	return false;
}

int main(int argc, char **argv)
{
	bool large = argc == 2 && !strcmp(argv[1], "--large");
	bool passed = true;

	if (argc > 2 || (argc == 2 && !large && !is_named(argv[1]))) {
		fputs("Usage: scale [--large | SCENARIO]\n", stderr);
		return 2;
	}
	printf("%-27s %9s %6s %9s %6s %7s %8s %8s %8s\n", "Scenario", "connected", "failed",
	       "datagrams", "pings", "resends", "overruns", "all (s)", "p99 (s)");
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
		if (argc == 1 ? !scenarios[i].large : large || !strcmp(argv[1], scenarios[i].name))
			passed &= run(&scenarios[i]);
	}
	puts("Counts but the first two are for one connection. Pings include their answers, and "
	     "are\n"
	     "not among the datagrams. An overrun is a datagram that found no receive.");
	return !passed;
}
