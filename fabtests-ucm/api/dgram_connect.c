/* SPDX-License-Identifier: BSD-2-Clause */
/* The handshake of datagram endpoints. */
#include "../common/dgram.h"

/* A station that also listens. */
struct service {
	struct station station;
	struct fid_pep *pep;
	struct name name;
};

static void service_open(struct service *service)
{
	station_open(&service->station, server_adapter);
	service->pep = listen_on(&service->station.node, &service->name);
}

static void service_close(struct service *service)
{
	CLOSE(service->pep);
	station_close(&service->station);
}

static struct fi_ucm_dgram_peer peer_in(const struct event *event, const char *data)
{
	struct fi_ucm_dgram_peer peer;

	CHECK_EQ(event->len, sizeof(peer) + strlen(data));
	memcpy(&peer, event->data, sizeof(peer));
	CHECK_MEM(event->data + sizeof(peer), data, strlen(data));
	return peer;
}

/* Accepts the next request on the service's one endpoint. */
static struct fi_ucm_dgram_peer serve(const struct service *service, const char *data)
{
	const struct station *s = &service->station;
	struct fi_info *request = expect_event(s->node.eq, FI_CONNREQ, &service->pep->fid).info;
	struct fi_ucm_dgram_peer peer;
	struct event event;

	CHECK_EQ(request->ep_attr->type, FI_EP_DGRAM);
	OK(fi_ep_bind(s->ep, request->handle, 0));
	OK(fi_accept(s->ep, data, strlen(data)));
	event = expect_event(s->node.eq, FI_CONNECTED, &s->ep->fid);
	peer = peer_in(&event, "");
	CHECK_MEM(&peer.name, request->dest_addr, request->dest_addrlen);
	fi_freeinfo(request);
	return peer;
}

TEST(both_sides_learn_the_data_address, .on = BOTH)
{
	struct fi_ucm_dgram_peer of_client, of_server;
	struct service server;
	struct station client;
	struct event event;

	service_open(&server);
	station_open(&client, client_adapter);
	OK(fi_connect(client.ep, &server.name, "hi", 2));
	of_client = serve(&server, "welcome");
	event = expect_event(client.node.eq, FI_CONNECTED, &client.ep->fid);
	of_server = peer_in(&event, "welcome");
	CHECK(same_name(&server.name, &of_server.name));

	deliver(&client, av_add(client.av, &of_server.data_addr), &server.station);
	deliver(&server.station, av_add(server.station.av, &of_client.data_addr), &client);
	CHECK_EQ(counter(&client.node, "established_datagram"),
	         client_adapter == server_adapter ? 2 : 1);
	station_close(&client);
	await_cm_traffic();
	check_no_event(server.station.node.eq);
	service_close(&server);
}

TEST(a_handshake_by_host_and_port, .on = TWO)
{
	struct fi_ucm_dgram_peer peer;
	struct service server;
	struct station client;
	struct event event;

	station_open(&server.station, server_adapter);
	server.name = ip_name(server_adapter->ip, 4711);
	server.pep = pep_create(&server.station.node);
	OK(fi_setname(&server.pep->fid, &server.name, server.name.len));
	OK(fi_listen(server.pep));
	station_open(&client, client_adapter);
	OK(fi_connect(client.ep, &server.name, NULL, 0));
	serve(&server, "");
	event = expect_event(client.node.eq, FI_CONNECTED, &client.ep->fid);
	peer = peer_in(&event, "");
	CHECK(same_name(&server.name, &peer.name));
	deliver(&client, av_add(client.av, &peer.data_addr), &server.station);
	station_close(&client);
	service_close(&server);
}

TEST(a_request_can_make_an_endpoint)
{
	struct fi_ucm_dgram_peer peer;
	struct station client, fresh;
	struct service server;
	struct event event;

	service_open(&server);
	station_open(&client, client_adapter);
	OK(fi_connect(client.ep, &server.name, "hi", 2));
	fresh = server.station;
	event = expect_event(fresh.node.eq, FI_CONNREQ, NULL);
	CHECK(event.len == 2 && memcmp(event.data, "hi", 2) == 0);
	fresh.ep = ep_create(&fresh.node, event.info);
	fi_freeinfo(event.info);
	OK(fi_ep_bind(fresh.ep, &fresh.av->fid, 0));
	OK(fi_ep_bind(fresh.ep, &fresh.node.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_accept(fresh.ep, NULL, 0));
	expect_event(fresh.node.eq, FI_CONNECTED, &fresh.ep->fid);

	event = expect_event(client.node.eq, FI_CONNECTED, NULL);
	peer = peer_in(&event, "");
	deliver(&client, av_add(client.av, &peer.data_addr), &fresh);
	CLOSE(fresh.ep);
	station_close(&client);
	service_close(&server);
}

/* Every third server rejects. */
TEST(one_endpoint_shakes_hands_with_many, .on = BOTH)
{
	struct service servers[9];
	bool heard[COUNT_OF(servers)] = { false };
	struct station client;

	station_open(&client, client_adapter);
	for (size_t i = 0; i < COUNT_OF(servers); i++) {
		service_open(&servers[i]);
		OK(fi_connect(client.ep, &servers[i].name, NULL, 0));
	}
	for (size_t i = COUNT_OF(servers); i-- > 0;) {
		if (i % 3)
			serve(&servers[i], "ok");
		else
			reject(servers[i].pep,
			       expect_event(servers[i].station.node.eq, FI_CONNREQ, NULL).info,
			       "no", 2);
	}
	for (size_t n = 0; n < COUNT_OF(servers); n++) {
		struct fi_ucm_dgram_peer peer;
		struct event event;
		size_t i = 0;

		CHECK(next_event(client.node.eq, PATIENCE_MS, &event));
		peer = peer_in(&event, event.err ? "no" : "ok");
		while (i < COUNT_OF(servers) && !same_name(&servers[i].name, &peer.name))
			i++;
		CHECK(i < COUNT_OF(servers) && !heard[i]);
		heard[i] = true;
		CHECK_EQ(event.err, i % 3 ? 0 : FI_ECONNREFUSED);
		if (!event.err)
			deliver(&client, av_add(client.av, &peer.data_addr), &servers[i].station);
	}
	station_close(&client);
	for (size_t i = 0; i < COUNT_OF(servers); i++)
		service_close(&servers[i]);
}

TEST(one_endpoint_accepts_many)
{
	struct station clients[6];
	struct service server;

	service_open(&server);
	for (size_t i = 0; i < COUNT_OF(clients); i++) {
		struct fi_ucm_dgram_peer peer;

		station_open(&clients[i], client_adapter);
		OK(fi_connect(clients[i].ep, &server.name, NULL, 0));
		peer = serve(&server, "");
		deliver(&server.station, av_add(server.station.av, &peer.data_addr), &clients[i]);
	}
	for (size_t i = 0; i < COUNT_OF(clients); i++)
		station_close(&clients[i]);
	service_close(&server);
}

TEST(a_failed_handshake_names_its_peer_and_leaves_the_endpoint_usable)
{
	const struct sockaddr_in6 none = { 0 };
	struct fi_ucm_dgram_peer peer;
	struct service server;
	struct station client;
	struct name nobody;
	struct event event;

	service_open(&server);
	station_open(&client, client_adapter);
	nobody = vacant_name(server.name);
	OK(fi_connect(client.ep, &nobody, NULL, 0));
	event = expect_error(client.node.eq, FI_ECONNREFUSED, &client.ep->fid);
	peer = peer_in(&event, "");
	CHECK(same_name(&nobody, &peer.name));
	CHECK_MEM(&peer.data_addr, &none, sizeof(none));
	deliver(&client, av_add(client.av, &server.station.name), &server.station);
	station_close(&client);
	service_close(&server);
}

TEST(a_request_fits_only_its_own_kind_of_endpoint)
{
	struct fi_info *request;
	struct station s;
	struct pair p;

	pair_listen(&p);
	station_open(&s, client_adapter);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	CHECK_EQ(fi_ep_bind(s.ep, request->handle, 0), -FI_EINVAL);
	CHECK_LE(fi_accept(s.ep, NULL, 0), -1);
	reject(p.pep, request, NULL, 0);

	OK(fi_connect(s.ep, &p.name, NULL, 0));
	request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
	CHECK_EQ(request->ep_attr->type, FI_EP_DGRAM);
	request->ep_attr->type = FI_EP_MSG;
	CHECK_EQ(fi_endpoint(p.server.domain, request, &p.server_ep, NULL), -FI_EINVAL);
	reject(p.pep, request, NULL, 0);
	expect_error(s.node.eq, FI_ECONNREFUSED, &s.ep->fid);
	station_close(&s);
	pair_close(&p);
}

TEST(closing_cancels_every_handshake)
{
	struct fi_info *requests[3];
	struct service server;
	struct station client;

	service_open(&server);
	station_open(&client, client_adapter);
	for (size_t i = 0; i < COUNT_OF(requests); i++) {
		OK(fi_connect(client.ep, &server.name, NULL, 0));
		requests[i] = expect_event(server.station.node.eq, FI_CONNREQ, NULL).info;
	}
	CLOSE(client.ep);
	client.ep = NULL;
	for (size_t i = 0; i < COUNT_OF(requests); i++)
		reject(server.pep, requests[i], NULL, 0);
	await_cm_traffic();
	check_no_event(client.node.eq);
	station_close(&client);
	service_close(&server);
}
