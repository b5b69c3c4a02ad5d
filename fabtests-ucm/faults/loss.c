/* SPDX-License-Identifier: BSD-2-Clause */
/* Storms between two adapters, over a link that loses, duplicates and reorders packets. */
#include "storm.h"

#define CONNECTIONS 1000
#define DISORDER " duplicate 5% delay 2ms reorder 25%"

static uint64_t both(const struct pair *pair, const char *name)
{
	return counter(&pair->client, name) + counter(&pair->server, name);
}

static void survive(const char *netem)
{
	static const char *const must_happen[] = { "resent_req", "resent_rep", "resent_dreq",
		                                   "duplicate_req" };
	struct storm storm;
	const struct pair *pair = &storm.pair;

	storm_open(&storm, CONNECTIONS);
	impair(netem);
	storm_connect(&storm);
	exchange(&pair->client, storm.client.eps[0].ep, &pair->server, storm.server.eps[0].ep);
	storm_shut_down(&storm);

	for (size_t i = 0; i < COUNT_OF(must_happen); i++) {
		note("%s %llu", must_happen[i], (unsigned long long)both(pair, must_happen[i]));
		CHECK_GE(both(pair, must_happen[i]), 1);
	}
	CHECK_EQ(both(pair, "requests"), CONNECTIONS);
	/* Each shutdown came from a DREQ, not from giving the peer up. */
	CHECK_EQ(both(pair, "peers_dead"), 0);
	storm_close(&storm);
}

TEST(thousand_connects_and_shutdowns_at_5_percent_loss, .on = TWO, .destructive = true,
     .restore = heal, .deadline = 300)
{
	survive("loss 5%" DISORDER);
}

/*
 * At this rate, about one RC packet in 2,000 runs out of retries, and a last DREQ can be lost for
 * long enough to be overtaken by a probe. With no keepalive there is neither a limit nor a probe.
 */
TEST(thousand_connects_and_shutdowns_at_20_percent_loss, .on = TWO, .destructive = true,
     .restore = heal, .env = NO_KEEPALIVE, .deadline = 300)
{
	survive("loss 20%" DISORDER);
}

TEST(thousand_connects_at_total_loss_get_one_error_each, .on = TWO, .destructive = true,
     .restore = heal, .env = "FI_UCM_RETRY=4 FI_UCM_REP_TIME=100", .deadline = 300)
{
	struct storm storm;

	storm_open(&storm, CONNECTIONS);
	impair("loss 100%");
	storm_start(&storm);
	storm_run_until(&storm, &storm.client.errors);
	for (size_t i = 0; i < CONNECTIONS; i++)
		CHECK_EQ(storm.client.eps[i].err, FI_ETIMEDOUT);

	/* None of them comes back to life. */
	heal();
	expect_no_event(storm.pair.server.eq);
	CHECK_EQ(counter(&storm.pair.server, "requests"), 0);
	storm_close(&storm);
}
