/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding a peer by host and port. */
#include <sys/socket.h>
#include <unistd.h>

#include "../common/dgram.h"

#define PORT 4711
#define SERVICE "4711"
#define IPV6 "2001:db8::1"

static struct fi_info *server_info(enum fi_ep_type type, const char *host)
{
	return info_for(hints_for(type, server_adapter), host, SERVICE, FI_SOURCE);
}

static struct fi_info *client_info(enum fi_ep_type type, const char *host)
{
	return info_for(hints_for(type, client_adapter), host, SERVICE, 0);
}

static void listen_at(struct pair *p, const char *bound, const char *target)
{
	memset(p, 0, sizeof(*p));
	node_open_info(&p->server, server_info(FI_EP_MSG, bound));
	node_open_info(&p->client, client_info(FI_EP_MSG, target));
	p->pep = listen_on(&p->server, &p->name);
	CHECK_EQ(ntohs(p->name.in.sin_port), PORT);
	p->name.len = p->client.info->dest_addrlen;
	memcpy(&p->name.sa, p->client.info->dest_addr, p->name.len);
}

static void connect_by_host(const char *bound, const char *target)
{
	struct pair p;

	listen_at(&p, bound, target);
	pair_connect(&p);
	pair_exchange(&p);
	pair_close(&p);
}

static void send_by_host(const char *bound, const char *target)
{
	struct station client, server;
	fi_addr_t addr;

	station_open_info(&server, server_info(FI_EP_DGRAM, bound));
	station_open_info(&client, client_info(FI_EP_DGRAM, target));
	deliver(&client, av_add(client.av, client.node.info->dest_addr), &server);
	deliver(&server, av_add(server.av, &client.name), &client);
	CHECK_EQ(fi_av_insertsvc(client.av, target, SERVICE, &addr, 0, NULL), 1);
	deliver(&client, addr, &server);
	station_close(&client);
	station_close(&server);
}

TEST(ipv4, .on = BOTH)
{
	connect_by_host(server_adapter->ip, server_adapter->ip);
	send_by_host(server_adapter->ip, server_adapter->ip);
}

static void remove_ipv6(void)
{
	shell("ip addr flush dev dum0 to " IPV6);
}

TEST(ipv6, .destructive = true, .restore = remove_ipv6)
{
	shell("ip addr add " IPV6 "/64 dev dum0 nodad && "
	      "until grep -qs 2001:0db8 /sys/class/infiniband/rxe0/ports/1/gids/[2-5]; do :; done");
	connect_by_host(IPV6, IPV6);
	send_by_host(IPV6, IPV6);
}

/* No adapter is on the loopback network. */
TEST(over_another_network, .on = BOTH)
{
	connect_by_host("127.0.0.1", "localhost");
	connect_by_host("::1", "::1");
	send_by_host("127.0.0.1", "127.0.0.1");
}

TEST(a_service_alone_listens_on_every_address)
{
	connect_by_host(NULL, server_adapter->ip);
	connect_by_host(NULL, "127.0.0.1");
	connect_by_host(NULL, "::1");
}

TEST(a_caller_that_asks_for_ipv4_sees_only_that, .on = BOTH)
{
	struct name client, peer = { .len = sizeof(peer.in6) };
	struct pair p = { 0 };
	struct fi_info *request;

	for (int i = 0; i < 2; i++) {
		struct fi_info *hints = hints_for(FI_EP_MSG, i ? server_adapter : client_adapter);

		hints->addr_format = FI_SOCKADDR_IN;
		node_open_info(i ? &p.server : &p.client, info_for(hints, NULL, NULL, 0));
	}
	p.pep = listen_on(&p.server, &p.name);
	peer = ip_name(server_adapter->ip, ntohs(p.name.in.sin_port));
	CHECK(p.name.in.sin_port && p.name.len == peer.len && same_name(&peer, &p.name));

	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	p.server_ep = ep_open(&p.server, request);
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	client = name_of(&p.client_ep->fid);
	CHECK(client.len == sizeof(client.in) && request->addr_format == FI_SOCKADDR_IN);
	CHECK(request->dest_addrlen == client.len && same_name(&client, request->dest_addr));
	fi_freeinfo(request);
	OK(fi_getpeer(p.client_ep, &peer, &peer.len));
	CHECK(peer.len == p.name.len && same_name(&p.name, &peer));
	pair_close(&p);
}

/* A request that has to be resent puts the answer in doubt, and asks again. */
TEST(answers_are_cached, .on = TWO, .env = "FI_UCM_REP_TIME=60000")
{
	uint64_t questions;
	struct pair p;

	listen_at(&p, server_adapter->ip, server_adapter->ip);
	pair_connect(&p);
	questions = counter(&p.client, "resolver_questions");
	CHECK_GE(questions, 1);
	pair_disconnect(&p);
	pair_connect(&p);
	CHECK_EQ(counter(&p.client, "resolver_questions"), questions);
	CHECK_GE(counter(&p.client, "resolver_cache_hits"), 1);
	pair_close(&p);
}

TEST(an_absent_server_refuses, .on = BOTH)
{
	const struct name names[] = { ip_name(server_adapter->ip, PORT), ip_name("::1", PORT) };
	struct node client;

	node_open(&client, client_adapter);
	for (size_t i = 0; i < COUNT_OF(names); i++)
		expect_connect_error(&client, &names[i], FI_ECONNREFUSED);
	await_cm_traffic();
	check_no_event(client.eq);
	node_close(&client);
}

/* The server may be just starting, so refusals are doubted for 2 s. */
TEST(a_datagram_to_an_absent_server_fails_after_a_grace)
{
	const struct name name = ip_name(server_adapter->ip, PORT);
	struct station client, server;
	uint64_t asked;
	fi_addr_t addr;
	ssize_t ret;

	station_open(&client, client_adapter);
	asked = now_ms();
	addr = av_add(client.av, &name);
	EVENTUALLY((ret = fi_inject(client.ep, "x", 1, addr)) != -FI_EAGAIN);
	CHECK_EQ(ret, -FI_ECONNREFUSED);
	CHECK_GE(now_ms() - asked, 1900);
	station_open_info(&server, server_info(FI_EP_DGRAM, server_adapter->ip));
	deliver(&client, addr, &server);
	station_close(&server);
	station_close(&client);
}

static void serve_one(struct peer *parent)
{
	struct fid_pep *pep;
	struct fid_ep *ep;
	struct name name;
	struct node node;

	peer_sync(parent);
	node_open_info(&node, server_info(FI_EP_MSG, server_adapter->ip));
	pep = listen_on(&node, &name);
	peer_sync(parent);
	ep = accept_next(&node);
	expect_event(node.eq, FI_CONNECTED, NULL);
	expect_event(node.eq, FI_SHUTDOWN, NULL);
	CLOSE(ep);
	CLOSE(pep);
	node_close(&node);
}

TEST(a_restarted_server_is_found_again, .on = BOTH)
{
	struct peer servers[] = { peer_start(serve_one), peer_start(serve_one) };
	const struct name name = ip_name(server_adapter->ip, PORT);
	struct node client;

	node_open(&client, client_adapter);
	for (size_t i = 0; i < COUNT_OF(servers); i++) {
		struct fid_ep *ep;

		peer_sync(&servers[i]);
		peer_sync(&servers[i]);
		ep = connect_to(&client, &name);
		expect_event(client.eq, FI_CONNECTED, &ep->fid);
		CLOSE(ep);
		peer_join(&servers[i]);
	}
	expect_connect_error(&client, &name, FI_ECONNREFUSED);
	node_close(&client);
}

static int bind_udp(const struct name *name)
{
	const int fd = socket(name->sa.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	CHECK(fd >= 0);
	OK(bind(fd, &name->sa, (socklen_t)name->len));
	return fd;
}

TEST(a_port_is_unique_on_the_host)
{
	const struct name name = ip_name(server_adapter->ip, PORT);
	const int fd = bind_udp(&name);
	struct fid_pep *pep;
	struct name bound;
	struct node node;
	int ret;

	node_open_info(&node, server_info(FI_EP_MSG, server_adapter->ip));
	ret = fi_passive_ep(node.fabric, node.info, &pep, NULL);
	if (!ret) {
		OK(fi_pep_bind(pep, &node.eq->fid, 0));
		ret = fi_listen(pep);
		CLOSE(pep);
	}
	CHECK_EQ(ret, -FI_EADDRINUSE);

	close(fd);
	CLOSE(listen_on(&node, &bound));
	close(bind_udp(&name));
	node_close(&node);
}

TEST(connect_does_not_wait_for_the_answer)
{
	const struct name mute = ip_name("127.0.0.1", PORT);
	const int fd = bind_udp(&mute);
	struct fid_ep *first, *second;
	struct pair p;
	char byte;

	pair_listen(&p);
	first = connect_to(&p.client, &mute);
	second = connect_to(&p.client, &mute);
	CHECK_EQ(recv(fd, &byte, 1, 0), 1);
	pair_connect(&p);

	CLOSE(first);
	OK(fi_shutdown(second, 0));
	expect_error(p.client.eq, FI_ECONNABORTED, &second->fid);
	CLOSE(second);
	close(fd);
	expect_no_event(p.client.eq);
	pair_close(&p);
}

/* Steady handshakes keep the progress thread asleep, and it alone runs the resolver's timers. */
TEST(a_question_is_repeated_amid_steady_handshakes)
{
	const struct name mute = ip_name("127.0.0.1", PORT);
	const int fd = bind_udp(&mute);
	struct fid_ep *asking;
	struct name vacant;
	struct pair p;

	pair_listen(&p);
	vacant = vacant_name(p.name);
	asking = connect_to(&p.client, &mute);
	for (const uint64_t until = now_ms() + PATIENCE_MS;
	     counter(&p.client, "resolver_questions") < 6;) {
		CHECK(now_ms() < until);
		expect_connect_error(&p.client, &vacant, FI_ECONNREFUSED);
	}
	CLOSE(asking);
	close(fd);
	pair_close(&p);
}

/* The name is usually asked for before the server's answer has come. */
TEST(the_name_given_during_a_look_up_is_the_one_that_the_peer_sees, .on = TWO)
{
	for (int round = 0; round < 3; round++) {
		struct fi_info *request;
		struct name client;
		struct pair p;

		listen_at(&p, server_adapter->ip, server_adapter->ip);
		p.client_ep = connect_to(&p.client, &p.name);
		client = name_of(&p.client_ep->fid);
		request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
		CHECK(same_name(&client, request->dest_addr));
		reject(p.pep, request, NULL, 0);
		pair_close(&p);
	}
}

TEST(a_restarted_datagram_server_is_found_again, .on = TWO)
{
	struct station client, server;
	struct completion got;
	fi_addr_t addr;

	station_open_info(&server, server_info(FI_EP_DGRAM, server_adapter->ip));
	station_open(&client, client_adapter);
	addr = av_add(client.av, &server.name);
	deliver(&client, addr, &server);
	station_close(&server);

	station_open_info(&server, server_info(FI_EP_DGRAM, server_adapter->ip));
	start_recv(&server.node, server.ep, 8, 1);
	EVENTUALLY(!fi_inject(client.ep, "x", 1, addr) &&
	           next_completion(server.node.cq, 50, &got));
	CHECK(got.context == CTX(1) && !got.err);
	station_close(&server);
	station_close(&client);
}

/* This is how a program reserves a port for an outgoing connection. */
TEST(a_passive_endpoint_hands_its_name_to_an_active_one)
{
	struct name wanted = ip_name(client_adapter->ip, PORT + 1), got;
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL), *info;
	struct fid_pep *holder;
	struct pair p;

	listen_at(&p, server_adapter->ip, server_adapter->ip);
	holder = pep_create(&p.client);
	OK(fi_setname(&holder->fid, &wanted, wanted.len));
	wanted = name_of(&holder->fid);
	CHECK_EQ(ntohs(wanted.in.sin_port), PORT + 1);

	hints->handle = &holder->fid;
	OK(fi_getinfo(TEST_API, server_adapter->ip, SERVICE, 0, hints, &info));
	hints->handle = NULL;
	fi_freeinfo(hints);
	CHECK(info->handle == &holder->fid);
	p.client_ep = ep_open(&p.client, info);
	fi_freeinfo(info);
	CLOSE(holder);
	pair_connect(&p);
	got = name_of(&p.client_ep->fid);
	CHECK(same_name(&wanted, &got));
	pair_close(&p);
}
