/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors, senders that are not in them yet, and plain names. */
#include "side.h"

#define MANY_NAMES (SANITIZED ? 5000 : 100000)

static void directed_recv(const struct side *side, fi_addr_t source)
{
	OK(fi_recv(side->ep, side->node.buf, 8, NULL, source, CTX(1)));
}

static void first_packet_serves(const struct side *a, const struct side *b)
{
	CHECK_EQ(transfer(a, a->peer, b, 64).source, FI_ADDR_NOTAVAIL);
	CHECK_EQ(counter(&a->node, "rdm_packets_sent") - counter(&a->node, "rdm_packets_resent") -
	                 counter(&a->node, "rdm_acks_sent"),
	         1);
	CHECK_EQ(counter(&a->node, "qp_created"), 0);
}

TEST(a_message_waits_for_its_sender_to_be_inserted, .on = BOTH)
{
	struct duo duo;

	side_open(&duo.a, client_adapter);
	side_open(&duo.b, server_adapter);
	duo.a.peer = av_add(duo.a.av, &duo.b.name);
	first_packet_serves(&duo.a, &duo.b);
	OK(fi_inject(duo.a.ep, "early!!", 8, duo.a.peer));
	await_arrival(&duo.a, &duo.b);
	duo.b.peer = av_add(duo.b.av, &duo.a.name);
	CHECK_EQ(transfer(&duo.a, duo.a.peer, &duo.b, 8).source, duo.b.peer);
	directed_recv(&duo.b, duo.b.peer);
	expect_entry(&duo.b, CTX(1), 0);
	CHECK_MEM(duo.b.node.buf, "early!!", 8);
	duo_close(&duo);
}

TEST(inserting_many_names_makes_no_handle_and_no_peer)
{
	struct sockaddr_in6 *names = calloc(MANY_NAMES, sizeof(*names));
	uint8_t gid[16];
	struct duo duo;

	CHECK(names);
	duo_open(&duo);
	adapter_gid(client_adapter, gid);
	for (uint32_t i = 0; i < MANY_NAMES; i++)
		names[i] = i % 2 ? ip_name("2001:db8::1", (uint16_t)(1 + i / 2)).in6
		                 : make_name(client_adapter, gid, 7, 0x100000 + i, 0).in6;
	CHECK_EQ(fi_av_insert(duo.a.av, names, MANY_NAMES, NULL, 0, NULL), MANY_NAMES);
	CHECK_EQ(counter(&duo.a.node, "ah_created") + counter(&duo.a.node, "resolver_questions"),
	         0);
	CHECK_EQ(av_add(duo.a.av, &duo.a.name), MANY_NAMES + 1);
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	duo_close(&duo);
	free(names);
}

TEST(a_name_inserted_twice_has_one_number_until_removed_twice)
{
	struct duo duo;

	duo_open(&duo);
	CHECK_EQ(av_add(duo.a.av, &duo.b.name), duo.a.peer);
	OK(fi_av_remove(duo.a.av, &duo.a.peer, 1, 0));
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	OK(fi_av_remove(duo.a.av, &duo.a.peer, 1, 0));
	CHECK_EQ(fi_inject(duo.a.ep, NULL, 0, duo.a.peer), -FI_EINVAL);
	CHECK_EQ(transfer(&duo.b, duo.b.peer, &duo.a, 8).source, FI_ADDR_NOTAVAIL);
	duo_close(&duo);
}

static void reused_number(struct duo *duo, struct side *third)
{
	duo_join(duo);
	third->peer = av_add(third->av, &duo->b.name);
	transfer(&duo->b, duo->b.peer, &duo->a, 8);
	OK(fi_inject(duo->a.ep, "from a!", 8, duo->a.peer));
	await_arrival(&duo->a, &duo->b);
	OK(fi_av_remove(duo->b.av, &duo->b.peer, 1, 0));
	CHECK_EQ(av_add(duo->b.av, &third->name), duo->b.peer);
	directed_recv(&duo->b, duo->b.peer);
	transfer(&duo->b, duo->b.peer, third, 8);
	OK(fi_inject(third->ep, "third!!", 8, third->peer));
	expect_entry(&duo->b, CTX(1), 0);
	CHECK_MEM(duo->b.node.buf, "third!!", 8);
	directed_recv(&duo->b, av_add(duo->b.av, &duo->a.name));
	CHECK_EQ(expect_entry(&duo->b, CTX(1), 0).source, 1);
	CHECK_MEM(duo->b.node.buf, "from a!", 8);
	side_close(third);
	duo_close(duo);
}

TEST(a_reused_number_inherits_nothing)
{
	struct side third;
	struct duo duo;

	side_open(&duo.a, client_adapter);
	side_open(&duo.b, server_adapter);
	side_open(&third, client_adapter);
	reused_number(&duo, &third);
	side_open_plain(&duo.a, client_adapter, NULL);
	side_open_plain(&duo.b, server_adapter, NULL);
	side_open_plain(&third, client_adapter, NULL);
	reused_number(&duo, &third);
}

TEST(a_server_answers_a_plain_client_without_a_look_up, .on = TWO)
{
	struct duo duo;

	side_open_plain(&duo.a, client_adapter, NULL);
	side_open_plain(&duo.b, server_adapter, NULL);
	CHECK_EQ(duo.a.name.sa.sa_family, AF_INET);
	duo.a.peer = av_add(duo.a.av, &duo.b.name);
	first_packet_serves(&duo.a, &duo.b);
	duo.b.peer = av_add(duo.b.av, &duo.a.name);
	CHECK_EQ(transfer(&duo.a, duo.a.peer, &duo.b, LARGE_SIZE).source, duo.b.peer);
	CHECK_EQ(transfer(&duo.b, duo.b.peer, &duo.a, 8).source, duo.a.peer);
	CHECK_EQ(counter(&duo.b.node, "resolver_questions"), 0);
	duo_close(&duo);
}

TEST(a_server_with_only_a_port_is_one_peer_under_all_its_addresses)
{
	struct name loopback;
	fi_addr_t other;
	struct duo duo;

	side_open_plain(&duo.a, client_adapter, NULL);
	side_create(&duo.b, info_for(rdm_hints(server_adapter), "0.0.0.0", "0", FI_SOURCE));
	side_enable(&duo.b, 0);
	loopback = ip_name("127.0.0.1", ntohs(duo.b.name.in.sin_port));
	duo.a.peer = av_add(duo.a.av, &loopback);
	duo.b.peer = av_add(duo.b.av, &duo.a.name);
	directed_recv(&duo.a, duo.a.peer);
	OK(fi_inject(duo.b.ep, "answer!", 8, duo.b.peer));
	CHECK_EQ(expect_entry(&duo.a, CTX(1), 0).source, duo.a.peer);
	other = av_add(duo.a.av, &duo.b.name);
	transfer(&duo.a, other, &duo.b, 8);
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	CHECK_EQ(counter(&duo.a.node, "rdm_sessions"), 2);
	duo_close(&duo);
}

static void service_of(const struct name *name, char service[8])
{
	(void)snprintf(service, 8, "%u", ntohs(name->in.sin_port));
}

TEST(a_plain_name_follows_a_server_that_starts_late_or_again)
{
	char service[8];
	struct duo duo;

	side_open(&duo.a, client_adapter);
	side_open_plain(&duo.b, server_adapter, NULL);
	service_of(&duo.b.name, service);
	duo.a.peer = av_add(duo.a.av, &duo.b.name);
	side_close(&duo.b);
	for (uint64_t life = 1; life <= 2; life++) {
		const uint64_t asked = counter(&duo.a.node, "resolver_questions");

		OK(fi_senddata(duo.a.ep, NULL, 0, NULL, life, duo.a.peer, CTX(2)));
		EVENTUALLY(counter(&duo.a.node, "resolver_questions") > asked + 1);
		side_open_plain(&duo.b, server_adapter, service);
		directed_recv(&duo.b, FI_ADDR_UNSPEC);
		CHECK_EQ(expect_entry(&duo.b, CTX(1), 0).cq.data, life);
		expect_entry(&duo.a, CTX(2), 0);
		side_close(&duo.b);
		EVENTUALLY(counter(&duo.a.node, "rdm_peers_closed") == life);
	}
	side_close(&duo.a);
}

TEST(a_port_that_nobody_has_fails_the_send, .env = "FI_UCM_KEEPALIVE=1000")
{
	struct entry entry;
	struct duo duo;

	side_open(&duo.a, client_adapter);
	side_open_plain(&duo.b, server_adapter, NULL);
	duo.a.peer = av_add(duo.a.av, &duo.b.name);
	side_close(&duo.b);
	OK(fi_send(duo.a.ep, NULL, 0, NULL, duo.a.peer, CTX(1)));
	entry = expect_entry(&duo.a, CTX(1), FI_ECONNREFUSED);
	CHECK_HAS(entry.text, server_adapter->ip);
	side_close(&duo.a);
}

static void layered_peer_is_named(const char *host)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, server_adapter);
	struct station layered;
	struct side side;

	hints->fabric_attr->prov_name = strdup("ucm;ofi_rxm");
	station_open_info(&layered, info_for(hints, host, host ? "0" : NULL, host ? FI_SOURCE : 0));
	side_open(&side, client_adapter);
	OK(fi_send(side.ep, NULL, 0, NULL, av_add(side.av, &layered.name), CTX(1)));
	CHECK_HAS(expect_entry(&side, CTX(1), FI_EHOSTUNREACH).text, "FI_UCM_RDM");
	side_close(&side);
	station_close(&layered);
}

TEST(a_layered_peer_gives_an_error_that_names_the_setting,
     .env = "FI_UCM_KEEPALIVE=2000 FI_UNIVERSE_SIZE=4")
{
	layered_peer_is_named(server_adapter->ip);
	layered_peer_is_named(NULL);
}
