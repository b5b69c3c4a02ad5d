/* SPDX-License-Identifier: BSD-2-Clause */
/* Servers that give only a port or a wildcard, and clients that reach them by IP address. */
#include "parity.h"

#include "../common/forms.h"

#define PORT 4731
#define SERVICE "4731"

/* The scenarios use one adapter, because verbs reaches a local address only from its own. */
struct duo {
	struct station server, client;
	fi_addr_t to_server;
};

static void station_open_rxm(struct station *station, const struct adapter *adapter,
                             const char *node, uint64_t flags)
{
	struct fi_info *hints = layered_hints("ofi_rxm", adapter), *list, *info;

	hints->caps |= FI_DIRECTED_RECV;
	info = list = info_for(hints, node, SERVICE, flags);
	/* verbs has an entry for each address of the port, and may list a link-local one first. */
	while (on_verbs() && info->next && info->src_addrlen != sizeof(struct sockaddr_in))
		info = info->next;
	station_open_info(station, fi_dupinfo(info));
	fi_freeinfo(list);
}

static void duo_open(struct duo *d, const char *server_node)
{
	station_open_rxm(&d->server, server_adapter, server_node, FI_SOURCE);
	station_open_rxm(&d->client, client_adapter, server_adapter->ip, 0);
	d->to_server = av_add(d->client.av, d->client.node.info->dest_addr);
}

static void duo_close(struct duo *d)
{
	station_close(&d->client);
	station_close(&d->server);
}

/* One thread turns both sides. The receive takes only what comes from @source. */
static void pass(const struct station *from, fi_addr_t dest, const struct station *to,
                 fi_addr_t source)
{
	const uint64_t until = now_ms() + PATIENCE_MS;
	struct completion got, none;
	ssize_t ret = -FI_EAGAIN;

	OK(fi_recv(to->ep, to->node.buf, 8, to->node.desc, source, CTX(1)));
	for (; !next_completion(to->node.cq, 0, &got); sleep_ms(1)) {
		CHECK(now_ms() < until && !next_completion(from->node.cq, 0, &none));
		if (ret == -FI_EAGAIN)
			ret = fi_inject(from->ep, "hello", 6, dest);
	}
	CHECK(!ret && !got.err && got.context == CTX(1));
	CHECK_MEM(to->node.buf, "hello", 6);
}

static void client_speaks_first(const char *server_node)
{
	struct duo d;

	duo_open(&d, server_node);
	pass(&d.client, d.to_server, &d.server, FI_ADDR_UNSPEC);
	pass(&d.server, av_add(d.server.av, &d.client.name), &d.client, d.to_server);
	duo_close(&d);
}

PARITY(rxm_server_with_only_a_port_answers_under_the_address_used, "", .on = ONE)
{
	client_speaks_first(NULL);
}

PARITY(rxm_server_with_only_a_port_speaks_first_under_its_address, "", .on = ONE)
{
	fi_addr_t to_client;
	struct duo d;

	duo_open(&d, NULL);
	to_client = av_add(d.server.av, &d.client.name);
	pass(&d.server, to_client, &d.client, d.to_server);
	pass(&d.client, d.to_server, &d.server, to_client);
	duo_close(&d);
}

PARITY(rxm_server_with_host_and_port_answers_under_them, "", .on = ONE)
{
	client_speaks_first(server_adapter->ip);
}

TEST(rxm_server_with_a_wildcard_node_is_not_confined_to_loopback, .on = TWO)
{
	client_speaks_first("0.0.0.0");
}

TEST(rxm_server_with_only_a_port_still_exchanges_native_names, .on = TWO)
{
	struct fi_info *hints = layered_hints("ofi_rxm", client_adapter);
	fi_addr_t to_client;
	struct duo d;

	hints->caps |= FI_DIRECTED_RECV;
	station_open_rxm(&d.server, server_adapter, NULL, FI_SOURCE);
	station_open_info(&d.client, info_for(hints, NULL, NULL, 0));
	d.to_server = av_add(d.client.av, &d.server.name);
	to_client = av_add(d.server.av, &d.client.name);
	pass(&d.server, to_client, &d.client, d.to_server);
	pass(&d.client, d.to_server, &d.server, to_client);
	duo_close(&d);
}

static void station_open_form(struct station *station, enum form form,
                              const struct adapter *adapter, const char *service)
{
	struct fi_info *hints = layered_hints("ofi_rxm", adapter);

	hints->caps |= FI_DIRECTED_RECV;
	station_open_info(station, info_in_form(hints, form, adapter, service));
}

/*
 * rxm's address vector holds names of one length. Sides whose names differ in length therefore
 * meet only one way, by IP address and port; and not at all if the server has neither.
 */
static void meet(const struct station *server, enum form server_form, const struct station *client)
{
	const struct name target = ip_name(server_adapter->ip, PORT);
	fi_addr_t to_server, to_client;

	if (server->name.len == client->name.len) {
		to_server = av_add(client->av, &server->name);
		to_client = av_add(server->av, &client->name);
		pass(client, to_server, server, to_client);
		pass(server, to_client, client, to_server);
		OK(fi_av_remove(server->av, &to_client, 1, 0));
	} else if (server_form == PORT_ONLY) {
		pass(client, av_add(client->av, &target), server, FI_ADDR_UNSPEC);
	} else if (server->name.len < client->name.len) {
		pass(client, av_add(client->av, &server->name), server, FI_ADDR_UNSPEC);
	}
}

TEST(rxm_pairs_every_form_of_address, .on = TWO, .env = "FI_OFI_RXM_BUFFER_SIZE=1024")
{
	for (int i = 0; i < FORMS; i++) {
		struct station server, client;

		station_open_form(&server, (enum form)i, server_adapter, SERVICE);
		for (int j = 0; j < FORMS; j++) {
			char service[16];

			/* rxm would take a new client on an old port for the one that has gone. */
			(void)snprintf(service, sizeof(service), "%d", PORT + 1 + j);
			note("server form %d, client form %d", i, j);
			station_open_form(&client, (enum form)j, client_adapter, service);
			meet(&server, (enum form)i, &client);
			station_close(&client);
		}
		station_close(&server);
	}
}

TEST(a_server_on_verbs_is_named_as_a_likely_cause, .env = "FI_PROVIDER=ucm,verbs",
     .needs = NEED_RDMA_CM)
{
	const struct name target = ip_name(server_adapter->ip, PORT);
	struct fi_info *hints = hints_for(FI_EP_MSG, server_adapter);
	struct node client, server;
	struct fid_pep *pep;
	struct name name;

	hints->fabric_attr->prov_name = strdup("verbs");
	node_open_info(&server, info_for(hints, server_adapter->ip, SERVICE, FI_SOURCE));
	pep = listen_on(&server, &name);
	CHECK(same_name(&target, &name.sa));
	hints = hints_for(FI_EP_MSG, client_adapter);
	hints->fabric_attr->prov_name = strdup("ucm");
	node_open_info(&client, info_for(hints, NULL, NULL, 0));

	CHECK_HAS(expect_connect_error(&client, &target, FI_ECONNREFUSED).text, "running verbs");
	CLOSE(pep);
	node_close(&client);
	node_close(&server);
}
