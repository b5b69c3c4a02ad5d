/* SPDX-License-Identifier: BSD-2-Clause */
/* The pool of ready QPs. Each side has an adapter, and so a set of counters, of its own. */
#include "../common/crowd.h"

static uint64_t qps_held(const struct node *node)
{
	const uint64_t destroyed = counter(node, "qp_destroyed");

	return counter(node, "qp_created") - destroyed;
}

static void connect_and_close(struct pair *p, size_t count)
{
	struct crowd crowd;

	crowd_connect(&crowd, p, count, 16);
	crowd_close(&crowd);
}

TEST(an_idle_process_holds_no_data_qp, .on = TWO)
{
	struct pair p;

	pair_listen(&p);
	sleep_ms(QUIET_MS);
	CHECK_EQ(qps_held(&p.client) + qps_held(&p.server), 0);
	pair_close(&p);
}

TEST(closed_qps_are_used_again, .on = TWO)
{
	uint64_t hits;
	struct pair p;

	pair_listen(&p);
	/* A QP is counted just before it is ready, so the last to be counted may not be yet. */
	connect_and_close(&p, 9);
	EVENTUALLY(counter(&p.client, "qp_recycled") >= 9);
	hits = counter(&p.client, "pool_hits");
	connect_and_close(&p, 8);
	CHECK_EQ(counter(&p.client, "pool_hits"), hits + 8);
	pair_close(&p);
}

TEST(the_pool_keeps_to_its_cap, .on = TWO, .env = "FI_UCM_QP_POOL=3")
{
	struct pair p;
	size_t before;

	pair_listen(&p);
	before = count_rdma("qp");
	connect_and_close(&p, 20);
	EVENTUALLY(qps_held(&p.client) <= 3 && qps_held(&p.server) <= 3);
	EVENTUALLY(count_rdma("qp") <= before + 6);
	CHECK_GE(qps_held(&p.client), 1);
	pair_close(&p);
}

TEST(a_chosen_cap_is_filled_ahead_of_demand, .on = TWO, .env = "FI_UCM_QP_POOL=10")
{
	struct fid_ep *eps[8]; /* the connection has one, and the last may not be ready yet */
	struct pair p;

	pair_open(&p);
	EVENTUALLY(qps_held(&p.client) == 10);
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		eps[i] = ep_open(&p.client, NULL);
	CHECK_EQ(counter(&p.client, "pool_hits"), COUNT_OF(eps));
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		CLOSE(eps[i]);
	pair_close(&p);
}

TEST(the_pool_can_be_turned_off, .on = TWO, .env = "FI_UCM_QP_POOL=0")
{
	struct pair p;

	pair_listen(&p);
	for (int round = 0; round < 2; round++) {
		connect_and_close(&p, 4);
		EVENTUALLY(qps_held(&p.client) == 0);
	}
	CHECK_EQ(counter(&p.client, "qp_created"), 8);
	CHECK_EQ(counter(&p.client, "pool_hits") + counter(&p.client, "qp_recycled"), 0);
	pair_close(&p);
}

TEST(closing_a_cq_frees_its_qps, .on = TWO)
{
	struct pair p;

	pair_listen(&p);
	connect_and_close(&p, 8);
	node_reopen_cq(&p.client,
	               (struct fi_cq_attr){ .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD });
	CHECK_EQ(qps_held(&p.client), 0);
	pair_connect(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(a_ready_qp_is_never_too_small, .on = TWO)
{
	struct pair p;

	pair_listen(&p);
	connect_and_close(&p, 2);
	EVENTUALLY(counter(&p.client, "qp_recycled") >= 2);
	p.client_ep = ep_open(&p.client, NULL);
	for (size_t n = 0; n < p.client.info->rx_attr->size; n++)
		start_recv(&p.client, p.client_ep, 8, n);
	pair_close(&p);
}

/*
 * The first life ends with receives posted, completions unread and, since the client has no
 * receive, a send that the server's adapter keeps repeating.
 */
static void end_a_life_untidily(struct pair *p)
{
	struct completion got;

	pair_connect(p);
	for (uintptr_t n = 1; n <= 4; n++)
		start_recv(&p->server, p->server_ep, 64, n);
	start_send(&p->client, p->client_ep, 64, 1);
	start_send(&p->server, p->server_ep, 64, 5);
	CLOSE(p->client_ep);
	p->client_ep = NULL;
	expect_event(p->server.eq, FI_SHUTDOWN, NULL);
	pair_disconnect(p);
	while (next_completion(p->client.cq, 0, &got) || next_completion(p->server.cq, 0, &got))
		;
}

/* Each side's one QP comes back for the @nth time, and nothing comes with it. */
static void await_recycling(const struct pair *p, uint64_t nth)
{
	EVENTUALLY(counter(&p->client, "qp_recycled") == nth);
	EVENTUALLY(counter(&p->server, "qp_recycled") == nth);
	check_no_completion(p->client.cq);
	check_no_completion(p->server.cq);
}

TEST(nothing_of_an_earlier_life_reaches_the_next, .on = TWO, .env = "FI_UCM_QP_POOL=1")
{
	struct pair p;

	pair_listen(&p);
	for (uint64_t round = 0; round < 3; round++) {
		end_a_life_untidily(&p);
		await_recycling(&p, 2 * round + 1);

		p.client_ep = ep_open(&p.client, NULL);
		start_recv(&p.client, p.client_ep, 64, 100);
		pair_connect(&p);
		start_send(&p.client, p.client_ep, 32, 101);
		expect_no_completion(p.client.cq);
		expect_no_completion(p.server.cq);

		start_recv(&p.server, p.server_ep, 64, 102);
		CHECK_EQ(expect_completion(p.server.cq, CTX(102)).len, 32);
		expect_completion(p.client.cq, CTX(101));
		pair_disconnect(&p);
		expect_cq_error(p.client.cq, FI_ECANCELED, CTX(100));
		await_recycling(&p, 2 * round + 2);
	}
	CHECK_EQ(counter(&p.client, "qp_created"), 1);
	CHECK_EQ(counter(&p.server, "qp_created"), 1);
	pair_close(&p);
}

/* Uses one connection within the port of @watched, and waits until both its QPs have been reset. */
static void use_once(struct pair *p, const struct node *watched)
{
	const uint64_t recycled = counter(watched, "qp_recycled");

	pair_connect(p);
	pair_exchange(p);
	pair_disconnect(p);
	EVENTUALLY(counter(watched, "qp_recycled") >= recycled + 2);
}

/* Soft-RoCE keeps a QP's first route, and one to this host leads to no other. */
TEST(an_accept_after_a_local_peer_reaches_a_remote_one, .on = TWO, .concurrent = true)
{
	struct pair remote, local;

	pair_listen(&remote);
	local = (struct pair){ .server = remote.server, .name = remote.name };
	node_open(&local.client, server_adapter);
	use_once(&local, &local.server);
	pair_connect(&remote);
	pair_exchange(&remote);
	node_close(&local.client);
	pair_close(&remote);
}

TEST(a_connect_after_a_local_peer_reaches_a_remote_one, .on = TWO, .concurrent = true)
{
	struct pair remote, local;
	uint64_t created;

	pair_listen(&remote);
	local = (struct pair){ .client = remote.client };
	node_open(&local.server, client_adapter);
	local.pep = listen_on(&local.server, &local.name);
	use_once(&local, &local.client);

	/* The endpoint gets its QP, and receives, before it names its peer. */
	remote.client_ep = ep_open(&remote.client, NULL);
	for (uintptr_t n = 0; n < 3; n++)
		OK(fi_recv(remote.client_ep, remote.client.buf + 100 * n, 100, remote.client.desc,
		           0, CTX(n)));
	pair_connect(&remote);
	for (uintptr_t n = 0; n < 3; n++) {
		fill(remote.server.buf, 100, (unsigned int)n);
		start_send(&remote.server, remote.server_ep, 100, n);
		expect_completion(remote.server.cq, CTX(n));
		expect_completion(remote.client.cq, CTX(n));
		CHECK(is_filled(remote.client.buf + 100 * n, 100, (unsigned int)n));
	}
	pair_exchange(&remote);

	/* The QP that did not suit is still there for a local peer. */
	created = counter(&local.client, "qp_created");
	pair_connect(&local);
	pair_exchange(&local);
	if (is_soft_roce(client_adapter))
		CHECK_EQ(counter(&local.client, "qp_created"), created);
	pair_disconnect(&local);
	CLOSE(local.pep);
	node_close(&local.server);
	pair_close(&remote);
}
