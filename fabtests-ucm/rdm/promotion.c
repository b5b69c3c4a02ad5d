/* SPDX-License-Identifier: BSD-2-Clause */
/* Which peers get an RC connection, and what happens when one cannot be had or kept. */
#include <stdatomic.h>
#include <unistd.h>

#include "side.h"

#define SPOKES 4

/* One endpoint on the client's adapter, and several on the server's. */
struct star {
	struct side hub;
	struct side spokes[SPOKES];
};

static void star_open(struct star *star)
{
	side_open(&star->hub, client_adapter);
	for (size_t i = 0; i < SPOKES; i++) {
		side_open(&star->spokes[i], server_adapter);
		CHECK_EQ(av_add(star->hub.av, &star->spokes[i].name), i);
	}
}

static void star_close(struct star *star)
{
	side_close(&star->hub);
	for (size_t i = 0; i < SPOKES; i++)
		side_close(&star->spokes[i]);
}

static uint64_t live_qps(const struct side *side)
{
	return counter(&side->node, "qp_created") - counter(&side->node, "qp_destroyed");
}

/* Whether `fi_ucm stat` shows so many peers of this process in @state. */
static void stat_shows(const char *state, int count)
{
	shell("test $(\"$UCM_BUILD/fi_ucm\" stat %d --json | grep -o '\"state\": *\"%s\"' | wc -l) "
	      "= %d",
	      getpid(), state, count);
}

TEST(only_the_busy_peer_is_promoted, .on = TWO)
{
	struct star star;

	star_open(&star);
	for (size_t i = 0; i < SPOKES; i++)
		transfer(&star.hub, i, &star.spokes[i], 64);
	CHECK_EQ(counter(&star.hub.node, "rdm_invitations"), 0);
	stat_shows("UD", 2 * SPOKES);
	promote(&star.hub, 2, &star.spokes[2]);
	transfer(&star.hub, 2, &star.spokes[2], LARGE_SIZE);
	CHECK_EQ(counter(&star.spokes[2].node, "rdm_transfers"), 1);
	CHECK_EQ(counter(&star.hub.node, "qp_created"), 1);
	stat_shows("RC", 2);
	star_close(&star);
}

TEST(a_cap_of_0_makes_no_qp, .env = UD_ONLY " " RC_AT_ONCE)
{
	struct duo duo;

	side_open(&duo.a, client_adapter);
	side_open(&duo.b, server_adapter);
	duo.a.peer = av_add(duo.a.av, &duo.b.name);
	for (int i = 0; i < 20; i++)
		transfer(&duo.a, duo.a.peer, &duo.b, 2 * EAGER_SIZE);
	CHECK_EQ(counter(&duo.a.node, "rdm_invitations") + counter(&duo.a.node, "qp_created"), 0);
	duo_close(&duo);
}

TEST(an_idle_connection_gives_way_at_the_cap, .on = TWO,
     .env = RC_AT_ONCE " FI_UCM_RDM_CONNECTIONS=1 FI_UCM_RDM_IDLE=200")
{
	struct star star;

	star_open(&star);
	for (size_t i = 0; i < SPOKES + 1; i++) {
		promote(&star.hub, i % SPOKES, &star.spokes[i % SPOKES]);
		transfer(&star.hub, i % SPOKES, &star.spokes[i % SPOKES], LARGE_SIZE);
		EVENTUALLY(live_qps(&star.hub) == 1 && live_qps(&star.spokes[0]) == 1);
	}
	CHECK_EQ(counter(&star.hub.node, "rdm_evictions"), SPOKES);
	CHECK_EQ(counter(&star.hub.node, "rdm_conns_broken"), 0);
	star_close(&star);
}

TEST(a_broken_connection_loses_nothing, .on = TWO, .env = RC_AT_ONCE)
{
	const uint64_t count = 200;
	struct duo duo;

	shim_tap_install();
	duo_open(&duo);
	for (uint64_t i = 0; i < count; i++) {
		if (i == count / 2)
			force_qp_error(shim_tap_connected_qp(client_adapter->name).qp);
		POST(fi_injectdata(duo.a.ep, duo.a.node.buf, i * 10, i, duo.a.peer));
	}
	for (uint64_t i = 0; i < count; i++) {
		OK(fi_recv(duo.b.ep, duo.b.node.buf, NODE_BUF_SIZE, NULL, duo.b.peer, CTX(1)));
		CHECK_EQ(expect_entry(&duo.b, CTX(1), 0).cq.data, i);
	}
	CHECK_EQ(counter(&duo.a.node, "rdm_conns_broken"), 1);
	duo_close(&duo);
}

static struct shim_verbs next;
/* The RC post that takes this from 1 to 0 is refused. */
static atomic_int posts_until_refusal;

static int refusing_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (qp->qp_type != IBV_QPT_RC || atomic_fetch_sub(&posts_until_refusal, 1) != 1)
		return next.post_send(qp, wr, bad);
	*bad = wr;
	return ENOMEM;
}

/* Sends several messages of @len at once, of whose posts on either side the @nth is refused. */
static void send_past_refusal(size_t len, int nth)
{
	enum {
		COUNT = 4
	};
	uint8_t *out = filled(COUNT * len, 1), *in = filled(COUNT * len, 2);
	struct duo duo;

	duo_open(&duo);
	for (size_t i = 0; i < COUNT; i++)
		OK(fi_recv(duo.b.ep, in + i * len, len, NULL, duo.b.peer, CTX(1)));
	posts_until_refusal = nth;
	for (size_t i = 0; i < COUNT; i++)
		POST(fi_send(duo.a.ep, out + i * len, len, NULL, duo.a.peer, CTX(2)));
	for (size_t i = 0; i < COUNT; i++) {
		expect_entry(&duo.b, CTX(1), 0);
		expect_entry(&duo.a, CTX(2), 0);
	}
	CHECK(is_filled(in, COUNT * len, 1));
	CHECK_LE(posts_until_refusal, 0);
	EVENTUALLY(counter(&duo.a.node, "rdm_conns_broken") +
	           counter(&duo.b.node, "rdm_conns_broken"));
	duo_close(&duo);
	free(out);
	free(in);
}

/* The requests behind the refused one succeed, and their completions must not pass for its own. */
TEST(a_refused_post_loses_nothing, .on = TWO, .env = RC_AT_ONCE)
{
	next = *shim_top();
	shim_top()->post_send = refusing_post_send;
	for (int nth = 1; nth <= 4; nth++)
		send_past_refusal(64, nth);
	for (int nth = 1; nth <= 8; nth++)
		send_past_refusal(LARGE_SIZE, nth);
}

/* After the endpoints are open, the next @call fails, as on an adapter that has run out. */
static void promotion_fails(enum shim_call call, uint64_t nth)
{
	struct duo duo;

	side_open(&duo.a, client_adapter);
	side_open(&duo.b, server_adapter);
	duo.a.peer = av_add(duo.a.av, &duo.b.name);
	shim_calls_fail(call, nth);
	EVENTUALLY((transfer(&duo.a, duo.a.peer, &duo.b, 8),
	            counter(&duo.a.node, "rdm_promotions_failed")));
	transfer(&duo.a, duo.a.peer, &duo.b, LARGE_SIZE);
	duo_close(&duo);
	CHECK_EQ(shim_calls_live_objects(), 0);
}

TEST(without_a_qp_or_a_shared_queue_all_goes_over_ud, .env = RC_AT_ONCE)
{
	shim_calls_install();
	promotion_fails(SHIM_create_qp, 1);
	promotion_fails(SHIM_create_qp, 2);
	promotion_fails(SHIM_create_srq, 1);
	promotion_fails(SHIM_reg_mr_iova2, 2);
}

TEST(a_buffer_that_cannot_be_registered_goes_in_packets,
     .env = RC_AT_ONCE " FI_UCM_MR_CACHE_COUNT=0")
{
	struct duo duo;

	shim_calls_install();
	duo_open(&duo);
	for (uint64_t nth = 1; nth <= 2; nth++) {
		shim_calls_fail(SHIM_reg_mr_iova2, nth);
		transfer(&duo.a, duo.a.peer, &duo.b, LARGE_SIZE);
	}
	CHECK_EQ(counter(&duo.a.node, "rdm_transfers"), 0);
	transfer(&duo.a, duo.a.peer, &duo.b, LARGE_SIZE);
	CHECK_EQ(counter(&duo.a.node, "rdm_transfers"), 1);
	duo_close(&duo);
}
