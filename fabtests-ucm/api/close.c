/* SPDX-License-Identifier: BSD-2-Clause */
/* Ending connections: shutdown, and close in every state. */
#include "../common/harness.h"

enum {
	POSTED = 5
};

static void post_receives(const struct node *node, struct fid_ep *ep)
{
	for (uintptr_t n = 1; n <= POSTED; n++)
		start_recv(node, ep, 8, n);
}

/* Does not wait: the entries must be there already. */
static void check_receives_cancelled(const struct node *node)
{
	struct completion got;

	for (uintptr_t n = 1; n <= POSTED; n++) {
		CHECK(next_completion(node->cq, 0, &got));
		CHECK(got.err == FI_ECANCELED && got.context == CTX(n));
		CHECK_EQ(got.flags & (FI_RECV | FI_SEND), FI_RECV);
	}
	CHECK(!next_completion(node->cq, 0, &got));
}

static void shut_down(const struct node *near, struct fid_ep *near_ep, const struct node *far,
                      struct fid_ep *far_ep)
{
	post_receives(near, near_ep);
	post_receives(far, far_ep);
	OK(fi_shutdown(near_ep, 0));
	check_receives_cancelled(near);
	expect_event(near->eq, FI_SHUTDOWN, &near_ep->fid);
	expect_event(far->eq, FI_SHUTDOWN, &far_ep->fid);
	check_receives_cancelled(far);

	OK(fi_shutdown(near_ep, 0));
	OK(fi_shutdown(far_ep, 0));
	await_cm_traffic();
	check_no_event(near->eq);
	check_no_event(far->eq);
}

TEST(shutdown_by_the_client, .on = BOTH)
{
	struct pair p;

	pair_open(&p);
	shut_down(&p.client, p.client_ep, &p.server, p.server_ep);
	pair_close(&p);
}

TEST(shutdown_by_the_server, .on = BOTH)
{
	struct pair p;

	pair_open(&p);
	shut_down(&p.server, p.server_ep, &p.client, p.client_ep);
	pair_close(&p);
}

TEST(shutdown_by_both_at_once, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	for (int round = 0; round < 20; round++) {
		pair_disconnect(&p);
		pair_connect(&p);
		OK(fi_shutdown(p.client_ep, 0));
		OK(fi_shutdown(p.server_ep, 0));
		expect_event(p.client.eq, FI_SHUTDOWN, &p.client_ep->fid);
		expect_event(p.server.eq, FI_SHUTDOWN, &p.server_ep->fid);
	}
	await_cm_traffic();
	check_no_event(p.client.eq);
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(shutdown_keeps_earlier_completions)
{
	struct pair p;

	pair_open(&p);
	start_recv(&p.server, p.server_ep, 8, 100);
	post_receives(&p.server, p.server_ep);
	start_send(&p.client, p.client_ep, 8, 1);
	expect_completion(p.client.cq, CTX(1));
	OK(fi_shutdown(p.server_ep, 0));
	CHECK_EQ(expect_completion(p.server.cq, CTX(100)).len, 8);
	check_receives_cancelled(&p.server);
	pair_close(&p);
}

TEST(shutdown_returns_sends_that_cannot_finish, .concurrent = true)
{
	struct completion got;
	struct pair p;

	pair_open(&p);
	for (uintptr_t n = 1; n <= POSTED; n++)
		start_send(&p.client, p.client_ep, 1000, n);
	OK(fi_shutdown(p.client_ep, 0));
	for (uintptr_t n = 1; n <= POSTED; n++) {
		CHECK(next_completion(p.client.cq, 0, &got));
		CHECK(got.err == FI_ECANCELED && got.context == CTX(n) && (got.flags & FI_SEND));
	}
	check_no_completion(p.client.cq);
	pair_close(&p);
}

TEST(posts_after_shutdown_are_cancelled)
{
	struct pair p;

	pair_open(&p);
	OK(fi_shutdown(p.client_ep, 0));
	expect_event(p.server.eq, FI_SHUTDOWN, NULL);
	for (int i = 0; i < 2; i++) {
		const struct node *node = i ? &p.client : &p.server;
		struct fid_ep *ep = i ? p.client_ep : p.server_ep;

		start_recv(node, ep, 8, 1);
		start_send(node, ep, 8, 2);
		expect_each_once(node->cq, FI_ECANCELED, 1, 2);
		check_no_completion(node->cq);
	}
	pair_close(&p);
}

TEST(shutdown_while_connecting, .on = BOTH)
{
	struct fi_info *request;
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	post_receives(&p.client, p.client_ep);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	OK(fi_shutdown(p.client_ep, 0));
	check_receives_cancelled(&p.client);
	expect_error(p.client.eq, FI_ECONNABORTED, &p.client_ep->fid);
	reject(p.pep, request, NULL, 0);
	await_cm_traffic();
	check_no_event(p.client.eq);
	pair_close(&p);
}

TEST(close_before_any_connection)
{
	struct pair p;

	pair_listen(&p);
	CLOSE(pep_create(&p.server));
	CLOSE(ep_create(&p.client, NULL));
	p.client_ep = ep_open(&p.client, NULL);
	post_receives(&p.client, p.client_ep);
	pair_disconnect(&p);
	check_no_event(p.client.eq);
	pair_close(&p);
}

TEST(close_while_the_request_is_undecided, .on = BOTH)
{
	struct fi_info *request;
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	pair_disconnect(&p);
	EVENTUALLY(counter(&p.server, "received_rej_cm") + counter(&p.server, "received_rej_user"));

	p.server_ep = ep_open(&p.server, request);
	fi_freeinfo(request);
	OK(fi_accept(p.server_ep, NULL, 0));
	expect_error(p.server.eq, FI_ECONNABORTED, &p.server_ep->fid);
	await_cm_traffic();
	check_no_event(p.server.eq);
	check_no_event(p.client.eq);
	pair_close(&p);
}

/* Whether the handshake won the race or not, the other side hears of the end exactly once. */
static void expect_one_ending(const struct node *node, const struct fid_ep *ep)
{
	struct event event;

	CHECK(next_event(node->eq, PATIENCE_MS, &event));
	CHECK(event.fid == &ep->fid);
	if (event.err) {
		CHECK(event.err == FI_ECONNABORTED || event.err == FI_ECONNREFUSED);
	} else {
		CHECK_EQ(event.type, FI_CONNECTED);
		expect_event(node->eq, FI_SHUTDOWN, &ep->fid);
	}
	CHECK(!next_event(node->eq, 5, &event));
}

TEST(close_during_the_accept, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	for (unsigned int round = 0; round < 24; round++) {
		struct fid_ep **closer = round % 2 ? &p.client_ep : &p.server_ep;

		p.client_ep = connect_to(&p.client, &p.name);
		p.server_ep = accept_next(&p.server);
		if (round >= 8)
			sleep_ms(round / 8);
		CLOSE(*closer);
		*closer = NULL;
		if (p.client_ep)
			expect_one_ending(&p.client, p.client_ep);
		else
			expect_one_ending(&p.server, p.server_ep);
		pair_disconnect(&p);
	}
	await_cm_traffic();
	check_no_event(p.client.eq);
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(close_without_accepting_refuses, .on = BOTH)
{
	struct fi_info *request;
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	CLOSE(ep_open(&p.server, request));
	fi_freeinfo(request);
	expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid);
	pair_close(&p);
}

TEST(close_tells_the_peer_once, .on = BOTH)
{
	struct pair p;

	pair_open(&p);
	post_receives(&p.server, p.server_ep);
	CLOSE(p.client_ep);
	p.client_ep = NULL;
	expect_event(p.server.eq, FI_SHUTDOWN, &p.server_ep->fid);
	check_receives_cancelled(&p.server);
	await_cm_traffic();
	check_no_event(p.server.eq);
	check_no_event(p.client.eq);
	pair_close(&p);
}

/* rxm drains the CQ once after a close, and then frees the buffers' owner. */
TEST(close_returns_receives_before_it_returns)
{
	struct pair p;

	pair_listen(&p);
	for (int connected = 0; connected < 2; connected++) {
		p.client_ep = ep_open(&p.client, NULL);
		post_receives(&p.client, p.client_ep);
		if (connected)
			pair_connect(&p);
		pair_disconnect(&p);
		check_receives_cancelled(&p.client);
		check_no_completion(p.client.cq);
	}
	pair_close(&p);
}

TEST(close_purges_the_endpoints_events)
{
	struct fid_ep *refused;
	struct name nobody;
	struct pair p;

	pair_listen(&p);
	nobody = vacant_name(p.name);
	refused = connect_to(&p.client, &nobody);
	p.client_ep = connect_to(&p.client, &p.name);
	p.server_ep = accept_next(&p.server);
	expect_event(p.server.eq, FI_CONNECTED, NULL);
	OK(fi_shutdown(p.server_ep, 0));
	EVENTUALLY(counter(&p.server, "received_drep") && counter(&p.client, "received_rej_cm"));
	CLOSE(refused);
	pair_disconnect(&p);
	await_cm_traffic();
	check_no_event(p.client.eq);
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(closing_a_listener_refuses_its_requests, .on = BOTH)
{
	struct fid_ep *clients[3];
	struct pair p;

	pair_open(&p);
	for (size_t i = 0; i < COUNT_OF(clients); i++)
		clients[i] = connect_to(&p.client, &p.name);
	EVENTUALLY(counter(&p.server, "requests") == 1 + COUNT_OF(clients));
	fi_freeinfo(expect_event(p.server.eq, FI_CONNREQ, NULL).info);
	CLOSE(p.pep);
	p.pep = NULL;

	await_cm_traffic();
	check_no_event(p.server.eq);
	for (size_t i = 0; i < COUNT_OF(clients); i++)
		expect_error(p.client.eq, FI_ECONNREFUSED, NULL);
	for (size_t i = 0; i < COUNT_OF(clients); i++)
		CLOSE(clients[i]);
	expect_connect_error(&p.client, &p.name, FI_ECONNREFUSED);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(an_endpoint_accepts_after_its_listener_closed)
{
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	p.server_ep = ep_for_request(&p.server);
	CLOSE(p.pep);
	p.pep = NULL;
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(objects_in_use_refuse_to_close)
{
	struct pair p;

	pair_open(&p);
	CHECK_EQ(fi_close(&p.client.cq->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&p.client.eq->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&p.client.domain->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&p.client.fabric->fid), -FI_EBUSY);
	pair_exchange(&p);
	pair_disconnect(&p);
	CHECK_EQ(fi_close(&p.server.eq->fid), -FI_EBUSY);
	pair_close(&p);
}

/* An MPI's last messages are injects that nothing waits for. */
TEST(close_lets_accepted_sends_finish, .on = BOTH)
{
	enum {
		SENDS = 100
	};
	struct pair p;

	pair_open(&p);
	for (uintptr_t n = 0; n < SENDS; n++)
		start_recv(&p.server, p.server_ep, NODE_BUF_SIZE, n);
	for (uintptr_t n = 0; n < SENDS; n++) {
		if (n < 10)
			start_send(&p.client, p.client_ep, NODE_BUF_SIZE, n);
		else
			OK(fi_inject(p.client_ep, &n, sizeof(n), 0));
	}
	CLOSE(p.client_ep);
	p.client_ep = NULL;
	expect_event(p.server.eq, FI_SHUTDOWN, NULL);
	expect_each_once(p.server.cq, 0, 0, SENDS);
	pair_close(&p);
}

TEST(close_gives_up_on_sends_that_cannot_finish, .concurrent = true)
{
	struct pair p;

	pair_open(&p);
	OK(fi_inject(p.client_ep, "x", 1, 0));
	CLOSE(p.client_ep);
	p.client_ep = NULL;
	expect_event(p.server.eq, FI_SHUTDOWN, &p.server_ep->fid);
	pair_close(&p);
}

TEST(closing_everything_still_tells_the_peer, .on = TWO)
{
	struct pair p;

	pair_open(&p);
	CLOSE(p.client_ep);
	node_close(&p.client);
	expect_event(p.server.eq, FI_SHUTDOWN, &p.server_ep->fid);
	CHECK_GE(counter(&p.server, "received_dreq"), 1);
	CLOSE(p.server_ep);
	CLOSE(p.pep);
	node_close(&p.server);
}
