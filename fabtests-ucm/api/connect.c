/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, refusing and naming connections. */
#include "../common/harness.h"

TEST(connect_and_accept, .on = BOTH)
{
	struct pair p;

	pair_open(&p);
	pair_exchange(&p);
	await_cm_traffic();
	check_no_event(p.client.eq);
	check_no_event(p.server.eq);
	pair_close(&p);
}

static void connect_once(struct peer *parent)
{
	struct node node;
	struct name name;
	struct fid_ep *ep;

	node_open(&node, client_adapter);
	peer_recv(parent, &name, sizeof(name));
	ep = connect_to(&node, &name);
	expect_event(node.eq, FI_CONNECTED, &ep->fid);
	peer_sync(parent);
	CLOSE(ep);
	node_close(&node);
}

TEST(connect_from_another_process, .on = BOTH)
{
	struct peer client = peer_start(connect_once);
	struct node node;
	struct name name;
	struct fid_pep *pep;
	struct fid_ep *ep;

	node_open(&node, server_adapter);
	pep = listen_on(&node, &name);
	peer_send(&client, &name, sizeof(name));
	ep = accept_next(&node);
	expect_event(node.eq, FI_CONNECTED, &ep->fid);
	peer_sync(&client);
	expect_event(node.eq, FI_SHUTDOWN, &ep->fid);
	peer_join(&client);
	CLOSE(ep);
	CLOSE(pep);
	node_close(&node);
}

TEST(private_data_of_every_length)
{
	uint8_t data[FI_UCM_CM_DATA_SIZE];
	const size_t lengths[] = { 0, 1, 7, 24, sizeof(data) - 1, sizeof(data) };
	struct pair p;

	pair_listen(&p);
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		const size_t len = lengths[i];
		struct event event;

		p.client_ep = ep_open(&p.client, NULL);
		fill(data, len, 1);
		OK(fi_connect(p.client_ep, &p.name.sa, data, len));
		event = expect_event(p.server.eq, FI_CONNREQ, &p.pep->fid);
		CHECK(event.len == len && is_filled(event.data, len, 1));

		p.server_ep = ep_open(&p.server, event.info);
		fi_freeinfo(event.info);
		fill(data, len, 2);
		OK(fi_accept(p.server_ep, data, len));
		event = expect_event(p.client.eq, FI_CONNECTED, &p.client_ep->fid);
		CHECK(event.len == len && is_filled(event.data, len, 2));
		CHECK_EQ(expect_event(p.server.eq, FI_CONNECTED, &p.server_ep->fid).len, 0);
		pair_disconnect(&p);
	}
	pair_close(&p);
}

TEST(oversize_private_data_is_refused_and_changes_nothing)
{
	const uint8_t data[FI_UCM_CM_DATA_SIZE + 1] = { 0 };
	struct fi_info *request;
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_open(&p.client, NULL);
	CHECK_EQ(fi_connect(p.client_ep, &p.name.sa, data, sizeof(data)), -FI_EINVAL);
	CHECK_EQ(fi_connect(p.client_ep, &p.name.sa, NULL, 1), -FI_EINVAL);
	OK(fi_connect(p.client_ep, &p.name.sa, NULL, 0));

	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	CHECK_EQ(fi_reject(p.pep, request->handle, data, sizeof(data)), -FI_EINVAL);
	p.server_ep = ep_open(&p.server, request);
	fi_freeinfo(request);
	CHECK_EQ(fi_accept(p.server_ep, data, sizeof(data)), -FI_EINVAL);
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	pair_close(&p);
}

TEST(both_kinds_of_endpoint_report_the_private_data_size)
{
	struct pair p;

	pair_open(&p);
	for (int i = 0; i < 2; i++) {
		fid_t fid = i ? &p.pep->fid : &p.client_ep->fid;
		size_t size = 0, len = sizeof(size);

		OK(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size, &len));
		CHECK(size == FI_UCM_CM_DATA_SIZE && len == sizeof(size));
		len = 1;
		CHECK_EQ(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size, &len),
		         -FI_ETOOSMALL);
		len = sizeof(size);
		CHECK_EQ(fi_getopt(fid, FI_OPT_ENDPOINT, 12345, &size, &len), -FI_ENOPROTOOPT);
		CHECK_EQ(fi_setopt(fid, FI_OPT_ENDPOINT, 12345, &size, len), -FI_ENOPROTOOPT);
	}
	pair_close(&p);
}

TEST(reject_with_data, .on = BOTH)
{
	uint8_t data[FI_UCM_CM_DATA_SIZE];
	struct event event;
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	start_recv(&p.client, p.client_ep, 8, 1);
	fill(data, sizeof(data), 3);
	reject(p.pep, expect_event(p.server.eq, FI_CONNREQ, NULL).info, data, sizeof(data));

	event = expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid);
	CHECK(event.len == sizeof(data) && is_filled(event.data, event.len, 3));
	expect_cq_error(p.client.cq, FI_ECANCELED, CTX(1));
	await_cm_traffic();
	check_no_event(p.client.eq);
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(no_listener, .on = BOTH)
{
	struct fid_pep *idle;
	struct name name;
	struct pair p;

	pair_listen(&p);
	name = vacant_name(p.name);
	CHECK_EQ(expect_connect_error(&p.client, &name, FI_ECONNREFUSED).len, 0);

	idle = pep_create(&p.server);
	name = name_of(&idle->fid);
	expect_connect_error(&p.client, &name, FI_ECONNREFUSED);
	CLOSE(idle);
	await_cm_traffic();
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(connect_to_nothing_ends_in_one_error, .on = TWO, .env = "FI_UCM_RETRY=3 FI_UCM_REP_TIME=50")
{
	struct event event;
	struct pair p;

	pair_listen(&p);
	CLOSE(p.pep);
	node_close(&p.server);
	p.client_ep = connect_to(&p.client, &p.name);
	start_recv(&p.client, p.client_ep, 8, 1);
	event = expect_error(p.client.eq, FI_ETIMEDOUT, &p.client_ep->fid);
	CHECK_HAS(event.text, server_adapter->ip);
	CHECK_HAS(event.text, "answer");
	expect_cq_error(p.client.cq, FI_ECANCELED, CTX(1));
	check_no_event(p.client.eq);
	CHECK_EQ(counter(&p.client, "timeouts"), 1);
	CHECK_EQ(counter(&p.client, "resent_req"), 2);
	CLOSE(p.client_ep);
	node_close(&p.client);
}

TEST(an_endpoint_connects_once)
{
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	CHECK_LE(fi_connect(p.client_ep, &p.name.sa, NULL, 0), -1);
	p.server_ep = accept_next(&p.server);
	pair_await(&p);
	CHECK_EQ(fi_connect(p.client_ep, &p.name.sa, NULL, 0), -FI_EISCONN);
	CHECK_EQ(fi_accept(p.server_ep, NULL, 0), -FI_EISCONN);
	pair_exchange(&p);

	OK(fi_shutdown(p.client_ep, 0));
	expect_event(p.server.eq, FI_SHUTDOWN, NULL);
	CHECK_LE(fi_connect(p.client_ep, &p.name.sa, NULL, 0), -1);
	CHECK_LE(fi_accept(p.server_ep, NULL, 0), -1);
	await_cm_traffic();
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(connect_and_accept_enable_the_endpoint)
{
	struct fi_info *request;
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_create(&p.client, NULL);
	OK(fi_ep_bind(p.client_ep, &p.client.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_connect(p.client_ep, &p.name.sa, NULL, 0));
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	p.server_ep = ep_create(&p.server, request);
	fi_freeinfo(request);
	OK(fi_ep_bind(p.server_ep, &p.server.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(bad_destinations_are_refused_at_once)
{
	const struct sockaddr_in6 zeros = { 0 }, any = { .sin6_family = AF_INET6 };
	const struct sockaddr_in6 foreign = { .sin6_family = AF_UNIX };
	const void *const bad[] = { NULL, &zeros, &any, &foreign };
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_open(&p.client, NULL);
	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		const size_t lines = logged(":ucm:");

		CHECK_EQ(fi_connect(p.client_ep, bad[i], NULL, 0), -FI_EINVAL);
		CHECK_EQ(logged(":ucm:"), lines + 1);
	}
	pair_connect(&p);
	pair_close(&p);
}

TEST(calls_out_of_order_are_refused)
{
	struct fid_pep *pep;
	struct fid_mc *mc;
	struct fid_ep *ep;
	struct pair p;

	pair_listen(&p);
	OK(fi_passive_ep(p.server.fabric, p.server.info, &pep, NULL));
	CHECK_EQ(fi_listen(pep), -FI_ENOEQ);
	CHECK_EQ(fi_pep_bind(pep, &p.server.cq->fid, 0), -FI_EINVAL);
	CLOSE(pep);

	OK(fi_endpoint(p.client.domain, p.client.info, &ep, NULL));
	CHECK_LE(fi_recv(ep, p.client.buf, 1, p.client.desc, 0, NULL), -1);
	OK(fi_ep_bind(ep, &p.client.cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_EQ(fi_connect(ep, &p.name.sa, NULL, 0), -FI_ENOEQ);
	CLOSE(ep);

	ep = ep_create(&p.client, NULL);
	CHECK_EQ(fi_enable(ep), -FI_ENOCQ);
	CHECK_EQ(fi_ep_bind(ep, &p.server.cq->fid, FI_TRANSMIT), -FI_EINVAL);
	CLOSE(ep);

	p.client_ep = ep_open(&p.client, NULL);
	CHECK_LE(fi_ep_bind(p.client_ep, &p.client.cq->fid, FI_RECV), -1);
	CHECK_LE(fi_accept(p.client_ep, NULL, 0), -1);
	CHECK_LE(fi_send(p.client_ep, p.client.buf, 1, p.client.desc, 0, NULL), -1);
	CHECK_EQ(fi_join(p.client_ep, &p.name.sa, 0, &mc, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_reject(p.pep, NULL, NULL, 0), -FI_EINVAL);
	CHECK_EQ(fi_reject(p.pep, &p.server.cq->fid, NULL, 0), -FI_EINVAL);
	pair_connect(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(request_info_describes_the_connection, .on = BOTH)
{
	struct fi_info *request;
	struct name client;
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	client = name_of(&p.client_ep->fid);
	request = expect_event(p.server.eq, FI_CONNREQ, &p.pep->fid).info;

	OK(strcmp(request->fabric_attr->prov_name, "ucm"));
	OK(strcmp(request->fabric_attr->name, p.server.info->fabric_attr->name));
	OK(strcmp(request->domain_attr->name, server_adapter->name));
	CHECK_EQ(request->fabric_attr->api_version, TEST_API);
	CHECK_EQ(request->ep_attr->type, FI_EP_MSG);
	CHECK_EQ(request->addr_format, FI_SOCKADDR_IN6);
	CHECK_EQ(request->handle->fclass, FI_CLASS_CONNREQ);
	CHECK(request->src_addrlen == p.name.len && same_name(&p.name, request->src_addr));
	CHECK(request->dest_addrlen == client.len && same_name(&client, request->dest_addr));
	CHECK(!request->next);
	reject(p.pep, request, NULL, 0);
	pair_close(&p);
}

TEST(names_of_a_connection, .on = BOTH)
{
	struct name peer = { .len = sizeof(peer.in6) }, name;
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_open(&p.client, NULL);
	CHECK_LE(fi_getpeer(p.client_ep, &peer.sa, &peer.len), -1);
	pair_connect(&p);

	name = name_of(&p.server_ep->fid);
	CHECK(same_name(&p.name, &name.sa));
	peer.len = sizeof(peer.in6);
	OK(fi_getpeer(p.client_ep, &peer.sa, &peer.len));
	CHECK(peer.len == p.name.len && same_name(&p.name, &peer.sa));
	name = name_of(&p.client_ep->fid);
	OK(fi_getpeer(p.server_ep, &peer.sa, &peer.len));
	CHECK(name.in6.sin6_port && same_name(&name, &peer.sa));
	pair_close(&p);
}

TEST(short_name_buffers_are_truncated)
{
	struct pair p;

	pair_open(&p);
	for (int i = 0; i < 3; i++) {
		fid_t fid = i ? &p.server_ep->fid : &p.pep->fid;
		uint8_t part[12] = { [10] = 0xee };
		size_t len = 10;

		CHECK_EQ(i < 2 ? fi_getname(fid, part, &len) : fi_getpeer(p.client_ep, part, &len),
		         -FI_ETOOSMALL);
		CHECK(len == p.name.len && part[10] == 0xee);
		CHECK_MEM(part, &p.name.sa, 10);
		len = 0;
		CHECK_EQ(fi_getname(fid, NULL, &len), -FI_ETOOSMALL);
		CHECK_EQ(len, p.name.len);
	}
	pair_close(&p);
}

TEST(a_listener_address_is_unique)
{
	struct fid_pep *second;
	struct name name;
	struct pair p;

	pair_listen(&p);
	second = pep_create(&p.server);
	name = name_of(&second->fid);
	CHECK(name.in6.sin6_port && name.in6.sin6_port != p.name.in6.sin6_port);
	CHECK_EQ(fi_setname(&second->fid, &p.name.sa, p.name.len), -FI_EADDRINUSE);
	CHECK_EQ(fi_setname(&second->fid, &p.name.sa, 3), -FI_EINVAL);
	CHECK_LE(fi_setname(&p.pep->fid, &name.sa, name.len), -1);

	CLOSE(p.pep);
	p.pep = second;
	OK(fi_setname(&second->fid, &p.name.sa, p.name.len));
	OK(fi_listen(second));
	pair_connect(&p);
	pair_close(&p);
}

TEST(an_active_endpoint_takes_a_chosen_port)
{
	struct fi_info *request;
	struct name name;
	struct pair p;

	pair_listen(&p);
	name = vacant_name(p.name);
	p.client_ep = ep_open(&p.client, NULL);
	CHECK_EQ(fi_setname(&p.client_ep->fid, &p.name.sa, p.name.len), -FI_EADDRINUSE);
	OK(fi_setname(&p.client_ep->fid, &name.sa, name.len));
	OK(fi_connect(p.client_ep, &p.name.sa, NULL, 0));
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	CHECK(same_name(&name, request->dest_addr));
	reject(p.pep, request, NULL, 0);
	pair_close(&p);
}

TEST(a_passive_endpoint_needs_no_domain)
{
	struct node bare = { .info = info_for(hints_for(FI_EP_MSG, server_adapter), NULL, NULL,
		                              0) };
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct node client;
	struct fid_pep *pep;
	struct fid_ep *ep;
	struct name name;

	OK(fi_fabric(bare.info->fabric_attr, &bare.fabric, NULL));
	OK(fi_eq_open(bare.fabric, &attr, &bare.eq, NULL));
	pep = listen_on(&bare, &name);
	node_open(&client, client_adapter);
	ep = connect_to(&client, &name);
	reject(pep, expect_event(bare.eq, FI_CONNREQ, &pep->fid).info, NULL, 0);
	expect_error(client.eq, FI_ECONNREFUSED, &ep->fid);
	CLOSE(ep);
	node_close(&client);
	CLOSE(pep);
	CLOSE(bare.eq);
	CLOSE(bare.fabric);
	fi_freeinfo(bare.info);
}

TEST(the_handle_outlives_its_info)
{
	struct fi_info *request;
	struct pair p;
	fid_t handle;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	handle = request->handle;
	fi_freeinfo(request);
	OK(fi_reject(p.pep, handle, "no", 2));
	CHECK_EQ(expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid).len, 2);
	pair_close(&p);
}

/* rxm does this when it cannot set an endpoint up. */
TEST(reject_after_closing_the_endpoint)
{
	struct fi_info *request;
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	CLOSE(ep_open(&p.server, request));
	reject(p.pep, request, NULL, 0);
	expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid);
	await_cm_traffic();
	check_no_event(p.client.eq);
	pair_close(&p);
}

TEST(a_request_makes_one_endpoint)
{
	struct fi_info *request;
	struct fid_ep *second;
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	p.server_ep = ep_open(&p.server, request);
	CHECK_LE(fi_endpoint(p.server.domain, request, &second, NULL), -1);
	fi_freeinfo(request);
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	pair_close(&p);
}

TEST(a_full_backlog_delays_clients, .on = BOTH)
{
	enum {
		BACKLOG = 2,
		CLIENTS = 6
	};
	struct fi_info *held[BACKLOG];
	struct fid_ep *clients[CLIENTS];
	int backlog = -1;
	struct pair p;

	pair_listen(&p);
	CHECK_EQ(fi_control(&p.pep->fid, FI_BACKLOG, NULL), -FI_EINVAL);
	CHECK_EQ(fi_control(&p.pep->fid, FI_BACKLOG, &backlog), -FI_EINVAL);
	backlog = BACKLOG;
	OK(fi_control(&p.pep->fid, FI_BACKLOG, &backlog));
	for (size_t i = 0; i < CLIENTS; i++)
		clients[i] = connect_to(&p.client, &p.name);
	for (size_t i = 0; i < BACKLOG; i++)
		held[i] = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	EVENTUALLY(counter(&p.server, "drop_backlog") >= CLIENTS - BACKLOG);
	await_cm_traffic();
	check_no_event(p.server.eq);
	check_no_event(p.client.eq);

	for (size_t i = 0; i < CLIENTS; i++)
		reject(p.pep,
		       i < BACKLOG ? held[i] : expect_event(p.server.eq, FI_CONNREQ, NULL).info,
		       "seen", 4);
	for (size_t i = 0; i < CLIENTS; i++)
		CHECK_EQ(expect_error(p.client.eq, FI_ECONNREFUSED, NULL).len, 4);
	for (size_t i = 0; i < CLIENTS; i++)
		CLOSE(clients[i]);
	pair_close(&p);
}

/* Without an answer, the client would give up after 4.5 s. The accept's own limit is far off. */
TEST(a_slow_acceptor_keeps_its_client_waiting, .on = TWO,
     .env = "FI_UCM_RETRY=4 FI_UCM_REP_TIME=300 FI_UCM_RTU_TIME=3000", .concurrent = true)
{
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	EVENTUALLY(counter(&p.client, "received_mra"));
	sleep_ms(5000);
	CHECK_EQ(counter(&p.server, "requests"), 1);
	CHECK_EQ(counter(&p.server, "qp_created"), 0);
	p.server_ep = accept_next(&p.server);
	pair_await(&p);
	pair_exchange(&p);
	await_cm_traffic();
	check_no_event(p.server.eq);
	pair_close(&p);
}

TEST(the_handshake_goes_on_while_the_application_computes, .on = TWO)
{
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	p.server_ep = accept_next(&p.server);
	expect_event(p.server.eq, FI_CONNECTED, &p.server_ep->fid);
	expect_event(p.client.eq, FI_CONNECTED, &p.client_ep->fid);
	CLOSE(p.server_ep);
	p.server_ep = NULL;
	EVENTUALLY(counter(&p.server, "received_drep") >= 1);
	pair_close(&p);
}
