/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared receive contexts, on the server's side. */
#include "../common/harness.h"

enum {
	CONNECTIONS = 3,
	DEPTH = 64
};

struct shared {
	struct pair pair;
	struct fid_ep *srx, *clients[CONNECTIONS], *servers[CONNECTIONS];
};

static void add_connection(struct shared *s, size_t i, struct fid_cq *cq)
{
	struct pair *p = &s->pair;
	struct fi_info *request;

	s->clients[i] = connect_to(&p->client, &p->name);
	request = expect_event(p->server.eq, FI_CONNREQ, NULL).info;
	request->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	s->servers[i] = ep_create(&p->server, request);
	fi_freeinfo(request);
	OK(fi_ep_bind(s->servers[i], &s->srx->fid, 0));
	OK(fi_ep_bind(s->servers[i], &cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_accept(s->servers[i], NULL, 0));
	expect_event(p->server.eq, FI_CONNECTED, &s->servers[i]->fid);
	expect_event(p->client.eq, FI_CONNECTED, &s->clients[i]->fid);
}

static void drop_connection(struct shared *s, size_t i)
{
	CLOSE(s->servers[i]);
	CLOSE(s->clients[i]);
}

static void shared_open(struct shared *s)
{
	struct node *server = &s->pair.server;
	struct fi_rx_attr attr;

	pair_listen(&s->pair);
	node_reopen_cq(server, (struct fi_cq_attr){ .size = 1,
	                                            .format = FI_CQ_FORMAT_DATA,
	                                            .wait_obj = FI_WAIT_FD });
	attr = *server->info->rx_attr;
	attr.size = DEPTH;
	OK(fi_srx_context(server->domain, &attr, &s->srx, NULL));
	for (size_t i = 0; i < CONNECTIONS; i++)
		add_connection(s, i, server->cq);
}

static void shared_close(struct shared *s)
{
	for (size_t i = 0; i < CONNECTIONS; i++)
		drop_connection(s, i);
	CLOSE(s->srx);
	pair_close(&s->pair);
}

TEST(connections_share_the_receives, .on = BOTH)
{
	struct shared s;
	const struct node *server = &s.pair.server;

	shared_open(&s);
	for (int round = 0; round < 3; round++) {
		for (uintptr_t n = 0; n < DEPTH; n++)
			OK(fi_recv(s.srx, server->buf + n * 8, 8, server->desc, 0, CTX(n)));
		for (uint64_t n = 0; n < DEPTH; n++)
			OK(fi_inject(s.clients[n % CONNECTIONS], "message", 8, 0));
		expect_each_once(server->cq, 0, 0, DEPTH);
	}
	for (size_t n = 0; n < DEPTH; n++)
		CHECK_MEM(server->buf + n * 8, "message", 8);
	shared_close(&s);
}

TEST(a_closed_connection_leaves_the_receives_to_the_others)
{
	struct shared s;
	const struct node *server = &s.pair.server;

	shared_open(&s);
	start_recv(server, s.srx, 8, 1);
	start_recv(server, s.srx, 8, 2);
	start_send(&s.pair.client, s.clients[0], 8, 9);
	expect_completion(s.pair.client.cq, CTX(9));
	drop_connection(&s, 0);
	expect_completion(server->cq, CTX(1));
	check_no_completion(server->cq);

	add_connection(&s, 0, server->cq);
	OK(fi_injectdata(s.clients[0], "x", 1, 42, 0));
	CHECK_EQ(expect_completion(server->cq, CTX(2)).data, 42);
	shared_close(&s);
}

TEST(a_receive_completes_on_the_cq_of_its_connection)
{
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_FD };
	struct shared s;
	const struct node *server = &s.pair.server;
	struct fid_cq *other;

	shared_open(&s);
	OK(fi_cq_open(server->domain, &attr, &other, NULL));
	drop_connection(&s, 0);
	add_connection(&s, 0, other);
	for (uintptr_t n = 0; n < 2; n++) {
		start_recv(server, s.srx, 8, n);
		OK(fi_inject(s.clients[n], "x", 1, 0));
		expect_completion(n ? server->cq : other, CTX(n));
	}
	drop_connection(&s, 0);
	CLOSE(other);
	add_connection(&s, 0, server->cq);
	shared_close(&s);
}

TEST(misuse_is_refused)
{
	struct shared s;
	const struct node *server = &s.pair.server;
	struct fi_rx_attr huge = { .size = (size_t)1 << 40 };
	struct fid_ep *srx;
	size_t posted = 0;
	ssize_t ret;

	shared_open(&s);
	CHECK_EQ(fi_close(&s.srx->fid), -FI_EBUSY);
	CHECK_LE(fi_recv(s.servers[0], server->buf, 8, server->desc, 0, NULL), -1);
	CHECK_LE(fi_send(s.srx, server->buf, 8, server->desc, 0, NULL), -1);
	CHECK_LE(fi_srx_context(server->domain, &huge, &srx, NULL), -1);
	while (!(ret = fi_recv(s.srx, server->buf, 8, server->desc, 0, NULL)))
		posted++;
	CHECK_EQ(ret, -FI_EAGAIN);
	CHECK_GE(posted, DEPTH);
	shared_close(&s);
}

TEST(null_buffer_takes_only_an_empty_message)
{
	struct shared s;
	const struct node *server = &s.pair.server;
	struct fi_cq_data_entry entry;

	shared_open(&s);
	OK(fi_recv(s.srx, NULL, 256, NULL, 0, CTX(0)));
	OK(fi_inject(s.clients[0], NULL, 0, 0));
	expect_each_once(server->cq, 0, 0, 1);
	OK(fi_recv(s.srx, NULL, 256, NULL, 0, CTX(1)));
	OK(fi_inject(s.clients[0], "message", 8, 0));
	/* Adapters differ in the error that they give. */
	CHECK_EQ(fi_cq_sread(server->cq, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	shared_close(&s);
}
