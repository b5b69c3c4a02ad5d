/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Native and plain names as programs mix them, wildcard listeners, and the UDP ports behind them.
 */
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/dgram.h"
#include "../common/forms.h"

#define PORT 4721
#define SERVICE "4721"
#define CLIENT_SERVICE "4722"
#define CONTAINER_IP "192.0.2.9"

static size_t format_size(uint32_t format)
{
	CHECK(format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6);
	return format == FI_SOCKADDR_IN ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

static void connect_forms(enum form server, enum form client)
{
	struct pair p = { 0 };
	struct fi_info *request;
	struct name peer;

	note("server form %d, client form %d", server, client);
	node_open_info(&p.server, info_in_form(hints_for(FI_EP_MSG, server_adapter), server,
	                                       server_adapter, SERVICE));
	node_open_info(&p.client, info_in_form(hints_for(FI_EP_MSG, client_adapter), client,
	                                       client_adapter, CLIENT_SERVICE));
	p.pep = listen_on(&p.server, &p.name);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	peer.len = format_size(request->addr_format);
	CHECK_EQ(request->src_addrlen, peer.len);
	CHECK_EQ(request->dest_addrlen, peer.len);
	if (server == ANY_IPV4 &&
	    strcmp(p.server.info->nic->link_attr->network_type, "InfiniBand") != 0)
		CHECK_EQ(request->addr_format, FI_SOCKADDR_IN);
	p.server_ep = ep_open(&p.server, request);
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	OK(fi_getpeer(p.server_ep, &peer, &peer.len));
	CHECK(peer.len == request->dest_addrlen && same_name(&peer, request->dest_addr));
	fi_freeinfo(request);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(every_pairing_connects_and_requests_are_in_the_format_that_they_state, .on = TWO)
{
	struct node keepers[2];

	/* These keep the ports' agents, which would otherwise start and stop for each pairing. */
	node_open(&keepers[0], server_adapter);
	node_open(&keepers[1], client_adapter);
	for (int i = 0; i < FORMS * FORMS; i++)
		connect_forms((enum form)(i / FORMS), (enum form)(i % FORMS));
	node_close(&keepers[0]);
	node_close(&keepers[1]);
}

static void station_open_form(struct station *station, enum form form,
                              const struct adapter *adapter, const char *service)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, adapter);

	hints->caps |= FI_SOURCE;
	station_open_info(station, info_in_form(hints, form, adapter, service));
}

/* Sends one datagram, and returns the source that its receiver is told. */
static fi_addr_t source_seen(const struct station *from, fi_addr_t dest, const struct station *to)
{
	struct fi_cq_data_entry entry;
	fi_addr_t source;
	ssize_t ret;

	start_recv(&to->node, to->ep, 8, 1);
	EVENTUALLY((ret = fi_inject(from->ep, "x", 1, dest)) != -FI_EAGAIN);
	OK(ret);
	CHECK_EQ(fi_cq_sreadfrom(to->node.cq, &entry, 1, &source, NULL, PATIENCE_MS), 1);
	return source;
}

TEST(every_pairing_exchanges_datagrams_and_knows_their_source, .on = TWO)
{
	for (int i = 0; i < FORMS; i++) {
		struct station server, client;

		station_open_form(&server, (enum form)i, server_adapter, SERVICE);
		for (int j = 0; j < FORMS; j++) {
			fi_addr_t to_server, to_client;

			note("server form %d, client form %d", i, j);
			station_open_form(&client, (enum form)j, client_adapter, CLIENT_SERVICE);
			to_server = av_add(client.av, &server.name);
			to_client = av_add(server.av, &client.name);
			EVENTUALLY(source_seen(&client, to_server, &server) == to_client);
			EVENTUALLY(source_seen(&server, to_client, &client) == to_server);
			OK(fi_av_remove(server.av, &to_client, 1, 0));
			station_close(&client);
		}
		station_close(&server);
	}
}

TEST(a_sender_is_recognised_although_it_starts_or_restarts_after_its_insertion, .on = TWO)
{
	const struct name name = ip_name(client_adapter->ip, PORT);
	struct station receiver, sender;
	fi_addr_t expected;

	station_open(&receiver, server_adapter);
	expected = av_add(receiver.av, &name);
	EVENTUALLY(counter(&receiver.node, "resolver_questions"));
	sleep_ms(QUIET_MS);
	for (int life = 0; life < 2; life++) {
		fi_addr_t dest;

		station_open_form(&sender, HOST_AND_PORT, client_adapter, SERVICE);
		dest = av_add(sender.av, &receiver.name);
		EVENTUALLY(source_seen(&sender, dest, &receiver) == expected);
		station_close(&sender);
	}
	station_close(&receiver);
}

TEST(a_node_may_be_a_formatted_address)
{
	static const struct {
		const char *node, *ip;
		uint16_t port;
	} good[] = {
		{ "fi_sockaddr_in://127.0.0.1:7000", "127.0.0.1", 7000 },
		{ " FI_SOCKADDR://127.0.0.1:0x1b58?qos=3", "127.0.0.1", 7000 },
		{ "fi_sockaddr_in://127.0.0.1", "127.0.0.1", 0 },
		{ "fi_sockaddr_in://:7000", "0.0.0.0", 7000 },
		{ "fi_sockaddr_in6://[::1]:7000/more ", "::1", 7000 },
	};
	static const char *const bad[] = { "fi_sockaddr_in://127.0.0.1:70000",
		                           "fi_sockaddr_in://[::1]:7", "fi_sockaddr_in6://::1:7" };
	struct fi_info *hints = hints_for(FI_EP_MSG, server_adapter), *info;

	for (size_t i = 0; i < COUNT_OF(good); i++) {
		const struct name name = ip_name(good[i].ip, good[i].port);

		note("%s", good[i].node);
		OK(fi_getinfo(TEST_API, good[i].node, NULL, FI_SOURCE, hints, &info));
		CHECK(info->src_addrlen == name.len && same_name(&name, info->src_addr));
		fi_freeinfo(info);
	}
	for (size_t i = 0; i < COUNT_OF(bad); i++)
		CHECK_EQ(fi_getinfo(TEST_API, bad[i], NULL, FI_SOURCE, hints, &info), -FI_ENODATA);
	info = info_for(hints, good[0].node, NULL, 0);
	CHECK_MEM(info->dest_addr, &((struct name[]){ ip_name("127.0.0.1", 7000) })->in,
	          sizeof(struct sockaddr_in));
	fi_freeinfo(info);
}

TEST(a_forked_child_keeps_no_port_bound)
{
	struct fid_pep *pep;
	struct name name;
	struct node node;

	node_open_info(&node, info_in_form(hints_for(FI_EP_MSG, server_adapter), HOST_AND_PORT,
	                                   server_adapter, SERVICE));
	pep = listen_on(&node, &name);
	for (int round = 0; round < 3; round++) {
		const pid_t child = fork();

		if (!child) {
			for (;;)
				pause();
		}
		CHECK(child > 0);
		CLOSE(pep);
		pep = listen_on(&node, &name);
		OK(kill(child, SIGKILL));
		CHECK_EQ(waitpid(child, NULL, 0), child);
	}
	CLOSE(pep);
	node_close(&node);
}

static void serve_after_a_stop(struct peer *parent)
{
	struct fid_pep *pep;
	struct fid_ep *ep;
	struct name name;
	struct node node;

	node_open_info(&node, info_in_form(hints_for(FI_EP_MSG, server_adapter), HOST_AND_PORT,
	                                   server_adapter, "0"));
	pep = listen_on(&node, &name);
	peer_send(parent, &name, sizeof(name));
	ep = accept_next(&node);
	expect_event(node.eq, FI_CONNECTED, NULL);
	peer_sync(parent);
	CLOSE(ep);
	CLOSE(pep);
	node_close(&node);
}

TEST(a_server_that_is_stopped_for_15_s_is_still_found, .concurrent = true)
{
	struct peer server = peer_start(serve_after_a_stop);
	struct event event;
	struct fid_ep *ep;
	struct name name;
	struct node node;

	peer_recv(&server, &name, sizeof(name));
	OK(kill(server.pid, SIGSTOP));
	CHECK_EQ(waitpid(server.pid, NULL, WUNTRACED), server.pid);
	node_open(&node, client_adapter);
	ep = connect_to(&node, &name);
	CHECK(!next_event(node.eq, 15000, &event));
	shell("\"$UCM_BUILD/fi_ucm\" stat %d | grep 'LOOKUP.*:%u'", getpid(),
	      ntohs(name.in.sin_port));
	OK(kill(server.pid, SIGCONT));
	expect_event(node.eq, FI_CONNECTED, &ep->fid);
	peer_sync(&server);
	CLOSE(ep);
	node_close(&node);
	peer_join(&server);
}

TEST(a_client_that_retries_an_absent_server_backs_off)
{
	const struct name name = ip_name(server_adapter->ip, PORT);
	const uint64_t start = now_ms();
	struct node node;
	uint64_t asked;

	node_open(&node, client_adapter);
	do
		CHECK_HAS(expect_connect_error(&node, &name, FI_ECONNREFUSED).text, "verbs");
	while (now_ms() - start < 2000);
	asked = counter(&node, "resolver_questions");
	/* A stall of 2 s starts the backoff again, which takes 8 questions. */
	CHECK_LE(asked, 8 + (now_ms() - start) / 200);
	node_close(&node);
}

TEST(chosen_udp_ports_stay_within_the_setting, .env = "FI_UCM_UDP_PORTS=0x1280-4738")
{
	const struct name mute = ip_name("127.0.0.1", PORT);
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct fi_info *hints = hints_for(FI_EP_MSG, server_adapter);
	struct name names[3] = { { .len = 0 } };
	socklen_t len = sizeof(names[2].in);
	struct fid_pep *peps[3];
	unsigned int seen = 0;
	struct fid_ep *ep;
	struct node node;
	char byte;

	node_open_info(&node, info_in_form(hints, ANY_IPV4, server_adapter, NULL));
	peps[0] = listen_on(&node, &names[0]);
	peps[1] = listen_on(&node, &names[1]);
	OK(bind(fd, &mute.sa, (socklen_t)mute.len));
	ep = connect_to(&node, &mute);
	CHECK_EQ(recvfrom(fd, &byte, 1, 0, &names[2].sa, &len), 1);
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		const unsigned int port = ntohs(names[i].in.sin_port);

		CHECK(port >= 4736 && port <= 4738);
		seen |= 1U << (port - 4736);
	}
	CHECK_EQ(seen, 7);

	peps[2] = pep_create(&node);
	CHECK_EQ(fi_listen(peps[2]), -FI_EADDRINUSE);
	CHECK(logged("every port of FI_UCM_UDP_PORTS"));
	CLOSE(ep);
	for (size_t i = 0; i < COUNT_OF(peps); i++)
		CLOSE(peps[i]);
	close(fd);
	node_close(&node);
}

static void expect_bad_range(struct peer *parent)
{
	struct fi_info *info;

	CHECK_EQ(fi_getinfo(TEST_API, NULL, NULL, 0, NULL, &info), -FI_ENODATA);
}

TEST(a_bad_range_of_udp_ports_is_named)
{
	static const char *const bad[] = { "9-8", "0-8", "8-", "1-65536", "1-2-3", "low" };

	for (size_t i = 0; i < COUNT_OF(bad); i++)
		run_with("FI_UCM_UDP_PORTS", bad[i], expect_bad_range);
	CHECK_GE(logged("is not a range"), COUNT_OF(bad));
}

/* A listener that opens no domain of its own, as programs written for verbs do. */
struct wildcard {
	struct node node;
	struct fid_pep *pep;
};

static void wildcard_open(struct wildcard *w, const struct adapter *named)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_FD };
	struct name name;

	w->node.info = info_for(hints_for(FI_EP_MSG, named), NULL, SERVICE, FI_SOURCE);
	OK(fi_fabric(w->node.info->fabric_attr, &w->node.fabric, NULL));
	OK(fi_eq_open(w->node.fabric, &attr, &w->node.eq, NULL));
	w->pep = listen_on(&w->node, &name);
}

static void wildcard_close(struct wildcard *w)
{
	CLOSE(w->pep);
	CLOSE(w->node.eq);
	CLOSE(w->node.fabric);
	fi_freeinfo(w->node.info);
}

/* Connects to @ip from @from, and moves data through the domain that the request names. */
static void wildcard_expect(const struct wildcard *w, const struct adapter *from, const char *ip,
                            const char *domain)
{
	const struct name name = ip_name(ip, PORT);
	struct pair p = { 0 };
	struct fi_info *request;

	node_open(&p.client, from);
	p.client_ep = connect_to(&p.client, &name);
	request = expect_event(w->node.eq, FI_CONNREQ, &w->pep->fid).info;
	CHECK_HAS(request->domain_attr->name, domain);
	node_open_info(&p.server, request);
	p.server_ep = ep_open(&p.server, request);
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(a_wildcard_listener_serves_every_port, .on = TWO, .needs = NEED_VM)
{
	const struct adapter first = { .name = "rxe0" };
	struct wildcard w;

	wildcard_open(&w, NULL);
	wildcard_expect(&w, client_adapter, server_adapter->ip, server_adapter->name);
	wildcard_expect(&w, server_adapter, client_adapter->ip, client_adapter->name);
	wildcard_expect(&w, &first, "192.0.2.1", first.name);
	wildcard_expect(&w, &first, "127.0.0.1", first.name);
	wildcard_close(&w);
}

TEST(a_wildcard_listener_keeps_to_a_domain_that_was_named_or_opened, .on = TWO, .needs = NEED_VM)
{
	const struct adapter first = { .name = "rxe0" };
	struct fid_domain *domain;
	struct wildcard w;

	wildcard_open(&w, &first);
	wildcard_expect(&w, &first, server_adapter->ip, first.name);
	wildcard_close(&w);

	wildcard_open(&w, NULL);
	OK(fi_domain(w.node.fabric, w.node.info, &domain, NULL));
	wildcard_expect(&w, &first, server_adapter->ip, first.name);
	CLOSE(domain);
	wildcard_close(&w);
}

TEST(a_plain_name_is_never_that_of_another_namespace, .needs = NEED_ROOT | NEED_SOFT_ROCE)
{
	const struct name loopback = ip_name("127.0.0.1", 0);
	struct fi_info *info;

	OK(unshare(CLONE_NEWNET));
	info = info_in_form(hints_for(FI_EP_MSG, server_adapter), ANY_IPV4, server_adapter, NULL);
	CHECK(same_name(&loopback, info->src_addr));
	fi_freeinfo(info);
}

static void remove_containers_address(void)
{
	shell("ip addr flush dev dum0 to " CONTAINER_IP);
}

/* The port lists the host's address first, and the namespace lists another network's first. */
TEST(names_have_the_gid_that_this_namespace_has, .restore = remove_containers_address)
{
	const struct name expected = ip_name(CONTAINER_IP, 0);
	struct station station;
	struct fi_info *info;
	char text[128];

	shell("ip addr add " CONTAINER_IP "/24 dev dum0 && "
	      "until grep -qs ffff:c000:0209 /sys/class/infiniband/rxe0/ports/1/gids/[2-5]; do :; "
	      "done");
	OK(unshare(CLONE_NEWNET));
	shell("ip link add eth0 up type dummy && ip addr add 203.0.113.1/24 dev eth0 && "
	      "ip addr add " CONTAINER_IP "/24 dev eth0");
	info = info_in_form(hints_for(FI_EP_MSG, server_adapter), ANY_IPV4, server_adapter, NULL);
	CHECK(same_name(&expected, info->src_addr));
	fi_freeinfo(info);
	station_open(&station, server_adapter);
	fi_av_straddr(station.av, &station.name, text, &(size_t){ sizeof(text) });
	CHECK(strstr(text, "ucm://[::ffff:" CONTAINER_IP "]"));
	station_close(&station);
}
