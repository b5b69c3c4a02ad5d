/* SPDX-License-Identifier: BSD-2-Clause */
/* Options of active endpoints: peer connect, read depth and alternate paths. */
#include <rdma/fi_rma.h>

#include "../common/harness.h"

#define SET(ep, option, value) \
	fi_setopt(&(ep)->fid, FI_OPT_ENDPOINT, option, &(value), sizeof(value))

static const bool yes = true;

static struct fid_ep *peer_ep(const struct node *node)
{
	struct fid_ep *ep = ep_create(node, NULL);

	OK(SET(ep, FI_OPT_UCM_PEER_CONNECT, yes));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	return ep;
}

static void connect_peer(struct fid_ep *ep, struct fid_ep *other, const char *data)
{
	const struct name name = name_of(&other->fid);

	OK(fi_connect(ep, &name, data, strlen(data)));
}

static void expect_peer(const struct node *node, const struct fid_ep *ep, const char *data)
{
	const struct event event = expect_event(node->eq, FI_CONNECTED, &ep->fid);

	CHECK_EQ(event.len, strlen(data));
	CHECK_MEM(event.data, data, event.len);
}

static void connect_peers(struct pair *p, bool client_first, unsigned int gap_ms)
{
	p->client_ep = peer_ep(&p->client);
	p->server_ep = peer_ep(&p->server);
	/* Posted before the handshake, so it proves that the QP is the same afterwards. */
	start_recv(&p->server, p->server_ep, 8, 1);
	if (client_first)
		connect_peer(p->client_ep, p->server_ep, "from the client");
	else
		connect_peer(p->server_ep, p->client_ep, "server");
	sleep_ms(gap_ms);
	if (client_first)
		connect_peer(p->server_ep, p->client_ep, "server");
	else
		connect_peer(p->client_ep, p->server_ep, "from the client");

	expect_peer(&p->client, p->client_ep, "server");
	expect_peer(&p->server, p->server_ep, "from the client");
	OK(fi_inject(p->client_ep, "x", 1, 0));
	expect_completion(p->server.cq, CTX(1));
	pair_exchange(p);
	OK(fi_shutdown(p->client_ep, 0));
	expect_event(p->server.eq, FI_SHUTDOWN, &p->server_ep->fid);
	expect_event(p->client.eq, FI_SHUTDOWN, &p->client_ep->fid);
}

TEST(peer_connect_at_once, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	for (int round = 0; round < 10; round++) {
		pair_disconnect(&p);
		connect_peers(&p, round % 2, 0);
	}
	await_cm_traffic();
	check_no_event(p.client.eq);
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(peer_connect_seconds_apart, .on = TWO, .concurrent = true)
{
	struct pair p;

	pair_listen(&p);
	connect_peers(&p, true, 2000);
	pair_disconnect(&p);
	connect_peers(&p, false, 2000);
	pair_close(&p);
}

TEST(peer_connect_with_ipv4_names, .on = TWO)
{
	struct pair p = { 0 };

	node_open_info(&p.client,
	               info_for(hints_for(FI_EP_MSG, NULL), client_adapter->ip, NULL, FI_SOURCE));
	node_open_info(&p.server,
	               info_for(hints_for(FI_EP_MSG, NULL), server_adapter->ip, NULL, FI_SOURCE));
	connect_peers(&p, true, 0);
	pair_disconnect(&p);
	connect_peers(&p, false, QUIET_MS);
	pair_close(&p);
}

TEST(a_plain_connect_cannot_take_a_peer_endpoint)
{
	struct name name;
	struct pair p;

	pair_listen(&p);
	p.server_ep = peer_ep(&p.server);
	name = name_of(&p.server_ep->fid);
	expect_connect_error(&p.client, &name, FI_ECONNREFUSED);
	await_cm_traffic();
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(peer_connect_to_itself_is_refused_as_incompatible)
{
	struct fid_ep *ep;
	struct node node;

	node_open(&node, client_adapter);
	ep = peer_ep(&node);
	connect_peer(ep, ep, "");
	CHECK_EQ(expect_error(node.eq, FI_ECONNREFUSED, &ep->fid).cause, FI_UCM_CAUSE_INCOMPATIBLE);
	CLOSE(ep);
	node_close(&node);
}

TEST(peer_connect_to_a_peer_that_closes_instead, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	p.client_ep = peer_ep(&p.client);
	p.server_ep = peer_ep(&p.server);
	connect_peer(p.client_ep, p.server_ep, "");
	await_cm_traffic();
	check_no_event(p.client.eq);
	CLOSE(p.server_ep);
	p.server_ep = NULL;
	expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid);
	pair_close(&p);
}

TEST(peer_connect_in_a_wrong_size_or_state_changes_nothing)
{
	size_t len = sizeof(bool);
	const int wide = 1;
	bool value = true;
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_create(&p.client, NULL);
	CHECK_EQ(SET(p.client_ep, FI_OPT_UCM_PEER_CONNECT, wide), -FI_EINVAL);
	OK(fi_ep_bind(p.client_ep, &p.client.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(p.client_ep));
	CHECK_EQ(SET(p.client_ep, FI_OPT_UCM_PEER_CONNECT, yes), -FI_EOPBADSTATE);
	OK(fi_getopt(&p.client_ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_PEER_CONNECT, &value, &len));
	CHECK(!value);
	pair_connect(&p);
	pair_close(&p);
}

static struct fi_ucm_read_depth depth_of(struct fid_ep *ep)
{
	struct fi_ucm_read_depth depth;
	size_t len = sizeof(depth);

	OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_READ_DEPTH, &depth, &len));
	CHECK_EQ(len, sizeof(depth));
	return depth;
}

static void request_depth(struct pair *p, struct fi_ucm_read_depth depth)
{
	p->client_ep = ep_open(&p->client, NULL);
	OK(SET(p->client_ep, FI_OPT_UCM_READ_DEPTH, depth));
	OK(fi_connect(p->client_ep, &p->name, NULL, 0));
	p->server_ep = ep_for_request(&p->server);
}

/* The figures are the client's; the server's are their mirror image. */
static void accept_and_check_depth(struct pair *p, int responder, int initiator)
{
	OK(fi_accept(p->server_ep, NULL, 0));
	pair_await(p);
	CHECK_EQ(depth_of(p->client_ep).responder_resources, responder);
	CHECK_EQ(depth_of(p->client_ep).initiator_depth, initiator);
	CHECK_EQ(depth_of(p->server_ep).responder_resources, initiator);
	CHECK_EQ(depth_of(p->server_ep).initiator_depth, responder);
}

static ssize_t read_from_server(const struct pair *p, uintptr_t n)
{
	return fi_read(p->client_ep, p->client.buf, 2000, p->client.desc, 0,
	               (uintptr_t)p->server.buf, fi_mr_key(p->server.mr), CTX(n));
}

TEST(read_depth_follows_the_request, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	request_depth(&p, (struct fi_ucm_read_depth){ 4, 2 });
	accept_and_check_depth(&p, 4, 2);
	for (uintptr_t n = 0; n < 20; n++)
		OK(read_from_server(&p, n));
	expect_each_once(p.client.cq, 0, 0, 20);
	pair_close(&p);
}

TEST(an_accept_may_only_lower_the_read_depth)
{
	const struct fi_ucm_read_depth lower = { 1, 2 }, higher = { 16, 16 };
	struct pair p;

	pair_listen(&p);
	request_depth(&p, (struct fi_ucm_read_depth){ 8, 4 });
	OK(SET(p.server_ep, FI_OPT_UCM_READ_DEPTH, lower));
	accept_and_check_depth(&p, 2, 1);
	pair_disconnect(&p);

	request_depth(&p, (struct fi_ucm_read_depth){ 8, 4 });
	OK(SET(p.server_ep, FI_OPT_UCM_READ_DEPTH, higher));
	accept_and_check_depth(&p, 8, 4);
	pair_close(&p);
}

TEST(read_depth_is_capped_by_the_adapter)
{
	const int soft_roce_limit = 128;
	struct pair p;

	pair_listen(&p);
	request_depth(&p, (struct fi_ucm_read_depth){ 255, 255 });
	accept_and_check_depth(&p, soft_roce_limit, soft_roce_limit);
	pair_close(&p);
}

TEST(a_read_without_read_depth_fails)
{
	struct pair p;

	pair_listen(&p);
	request_depth(&p, (struct fi_ucm_read_depth){ 0, 0 });
	accept_and_check_depth(&p, 0, 0);
	pair_exchange(&p);
	CHECK_EQ(read_from_server(&p, 1), -FI_EOPNOTSUPP);
	pair_close(&p);
}

TEST(read_depth_in_a_wrong_size_or_state_changes_nothing)
{
	const struct fi_ucm_read_depth other = { 1, 1 };
	const uint32_t wide = 0x01010101;
	struct pair p;

	pair_listen(&p);
	request_depth(&p, (struct fi_ucm_read_depth){ 3, 5 });
	CHECK_EQ(SET(p.server_ep, FI_OPT_UCM_READ_DEPTH, wide), -FI_EINVAL);
	CHECK_EQ(SET(p.client_ep, FI_OPT_UCM_READ_DEPTH, other), -FI_EOPBADSTATE);
	accept_and_check_depth(&p, 3, 5);
	CHECK_EQ(SET(p.server_ep, FI_OPT_UCM_READ_DEPTH, other), -FI_EOPBADSTATE);
	CHECK_EQ(depth_of(p.server_ep).responder_resources, 5);
	pair_close(&p);
}

TEST(roce_refuses_an_alternate_path_and_stays_connected, .on = BOTH)
{
	const struct fi_ucm_alt_path path = { .remote_gid = { 0xfe, 0x80, [15] = 1 },
		                              .remote_lid = 2,
		                              .local_port = 1 };
	const uint8_t shorter[sizeof(path) - 1] = { 0 };
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_open(&p.client, NULL);
	CHECK_EQ(SET(p.client_ep, FI_OPT_UCM_ALT_PATH, path), -FI_ENOTCONN);
	pair_connect(&p);
	CHECK_EQ(SET(p.client_ep, FI_OPT_UCM_ALT_PATH, shorter), -FI_EINVAL);
	CHECK_EQ(SET(p.client_ep, FI_OPT_UCM_ALT_PATH, path), -FI_EOPNOTSUPP);
	CHECK_EQ(SET(p.server_ep, FI_OPT_UCM_ALT_PATH, path), -FI_EOPNOTSUPP);
	await_cm_traffic();
	check_no_event(p.client.eq);
	CHECK_EQ(counter(&p.client, "sent_lap"), 0);
	pair_exchange(&p);
	pair_close(&p);
}
