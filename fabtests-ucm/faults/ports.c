/* SPDX-License-Identifier: BSD-2-Clause */
/* Ports and devices that change under the provider, and ports that are unlike each other. */
#include "support.h"

#define DEFAULT_PKEY 0xffff
#define PARTITION 0x8123

static void cycle_once(struct pair *pair)
{
	pair_listen(pair);
	pair_cycle(pair);
	pair_close(pair);
}

static void open_watched(struct pair *pair)
{
	shim_tap_install();
	pair_open(pair);
	pair_exchange(pair);
}

TEST(port_flap, .destructive = true, .restore = remove_spares)
{
	struct pair pair;

	use_spares("ipv4");
	pair_listen(&pair);
	pair_cycle(&pair);
	for (int flap = 0; flap < 2; flap++) {
		const uint64_t before = counter(&pair.server, "port_events");

		shell("ip link set %s down", server_adapter->netdev);
		EVENTUALLY(counter(&pair.server, "port_events") > before);
		/* A connect that begins meanwhile goes through when the link is back. */
		pair.client_ep = connect_to(&pair.client, &pair.name);
		expect_no_event(pair.server.eq);
		shell("ip link set %s up", server_adapter->netdev);
		reroute_spares();
		pair.server_ep = accept_next(&pair.server);
		pair_await(&pair);
		pair_exchange(&pair);
		pair_disconnect(&pair);
		pair_cycle(&pair);
	}
	pair_close(&pair);
}

static bool has_own_gid_at(const struct adapter *adapter, unsigned int index)
{
	char path[128], text[INET6_ADDRSTRLEN] = "";
	uint8_t found[16], own[16];
	FILE *file;

	(void)snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/1/gids/%u",
	               adapter->name, index);
	file = fopen(path, "re");
	CHECK(file && fscanf(file, "%39s", text) == 1);
	OK(fclose(file));
	CHECK_EQ(inet_pton(AF_INET6, text, found), 1);
	adapter_gid(adapter, own);
	return memcmp(found, own, sizeof(own)) == 0;
}

/*
 * Another address is added while the adapter's own is away from @index. The kernel frees a slot
 * only some time after its last use, so the own address may get it back, and has to leave again.
 */
static void move_gid(const struct node *node, const struct adapter *adapter, unsigned int index)
{
	static unsigned int other_host = 100;

	do {
		const uint64_t before = counter(node, "port_events");

		shell("printf 'addr %%s dev %1$s\\n' 'del %2$s/24' 'add 203.0.113.%3$u/32' "
		      "'add %2$s/24' | ip -batch -",
		      adapter->netdev, adapter->ip, ++other_host);
		EVENTUALLY(counter(node, "port_events") >= before + 3);
	} while (has_own_gid_at(adapter, index));
}

TEST(gid_moves_to_another_index, .destructive = true, .restore = remove_spares)
{
	uint8_t client_index, server_index;
	struct pair pair;

	use_spares("ipv4");
	open_watched(&pair);
	client_index = data_qp(client_adapter).attr.ah_attr.grh.sgid_index;
	server_index = data_qp(server_adapter).attr.ah_attr.grh.sgid_index;
	pair_disconnect(&pair);
	move_gid(&pair.client, client_adapter, client_index);
	move_gid(&pair.server, server_adapter, server_index);
	reroute_spares();

	pair_connect(&pair);
	pair_exchange(&pair);
	CHECK(data_qp(client_adapter).attr.ah_attr.grh.sgid_index != client_index);
	CHECK(data_qp(server_adapter).attr.ah_attr.grh.sgid_index != server_index);
	pair_close(&pair);
}

TEST(cm_qp_in_error_is_recovered_under_the_same_number, .on = BOTH)
{
	struct pair pair;

	open_watched(&pair);
	for (uint64_t round = 1; round <= 3; round++) {
		force_qp_error(shim_tap_cm_qp(server_adapter->name).qp);
		EVENTUALLY(counter(&pair.server, "cm_qp_recoveries") >= round);
		CHECK_EQ(shim_tap_cm_qp(server_adapter->name).qp->qp_num, name_qpn(&pair.name));

		pair_exchange(&pair);
		OK(fi_shutdown(pair.client_ep, 0));
		expect_one_shutdown(&pair.server, pair.server_ep);
		pair_disconnect(&pair);
		pair_connect(&pair);
	}
	pair_close(&pair);
}

/* Soft-RoCE waits for its users to close it, so the shim plays the kernel's part. */
TEST(removed_device_gives_errors, .on = TWO)
{
	struct fid_ep *connecting, *ep;
	struct completion got;
	struct fid_mr *mr;
	struct ibv_qp *qp;
	uint64_t wakeups;
	struct event event;
	struct pair pair;
	const struct node *node = &pair.client;
	long ended = 0;

	shim_calls_install();
	shim_events_install();
	open_watched(&pair);
	OK(fi_recv(pair.client_ep, node->buf, MESSAGE_SIZE, node->desc, 0, CTX(1)));
	connecting = connect_to(node, &pair.name);
	fi_freeinfo(expect_event(pair.server.eq, FI_CONNREQ, NULL).info);
	qp = data_qp(client_adapter).qp;
	shim_events_remove_device(qp->context);

	for (int i = 0; i < 2; i++) {
		CHECK(next_event(node->eq, PATIENCE_MS, &event));
		if (event.fid == &connecting->fid)
			CHECK(event.err);
		else
			ended += event.fid == &pair.client_ep->fid && event.type == FI_SHUTDOWN;
	}
	CHECK_EQ(ended, 1);
	expect_no_event(node->eq);
	CHECK(next_completion(node->cq, PATIENCE_MS, &got) && got.err && got.context == CTX(1));
	/* The descriptor that was hung up must not keep the thread spinning. */
	wakeups = counter(node, "thread_wakeups");
	sleep_ms(QUIET_MS);
	CHECK_LE(counter(node, "thread_wakeups") - wakeups, 50);

	if (!fi_send(pair.client_ep, node->buf, MESSAGE_SIZE, node->desc, 0, CTX(2)))
		expect_cq_error(node->cq, FI_ECANCELED, CTX(2));
	CHECK(fi_mr_reg(node->domain, &event, sizeof(event), FI_SEND, 0, 0, 0, &mr, NULL) < 0);
	if (!try_ep_open(node, node->info, &ep)) {
		if (!fi_connect(ep, &pair.name.sa, NULL, 0))
			CHECK(next_event(node->eq, PATIENCE_MS, &event) && event.err);
		CLOSE(ep);
	}
	CLOSE(connecting);
	pair_close(&pair);
	CHECK_EQ(shim_calls_live_objects(), 0);
}

static void agree_on_mtu(bool client_is_small)
{
	struct pair pair;

	use_spares("ipv4");
	shell("ip link set %s mtu 700",
	      (client_is_small ? client_adapter : server_adapter)->netdev);
	open_watched(&pair);
	check_path_mtu(&pair, IBV_MTU_512);
	pair_close(&pair);
}

TEST(mixed_mtus_with_the_client_smaller, .destructive = true, .restore = remove_spares)
{
	agree_on_mtu(true);
}

TEST(mixed_mtus_with_the_server_smaller, .destructive = true, .restore = remove_spares)
{
	agree_on_mtu(false);
}

static uint16_t pkey_sought;

/* Both ends have the key sought, each at its own index. */
static void check_pkey_at(uint16_t index, const struct adapter *adapter, const struct peer *other,
                          void (*join)(struct end *end, const struct peer *other))
{
	uint16_t pkeys[4] = { 0 };
	struct end end;

	pkeys[index] = pkey_sought;
	if (pkey_sought != DEFAULT_PKEY)
		pkeys[0] = DEFAULT_PKEY;
	shim_pkeys_install(pkeys, COUNT_OF(pkeys));
	shim_tap_install();
	join(&end, other);
	end_exchange(&end);
	CHECK_EQ(data_qp(adapter).attr.pkey_index, index);
	CHECK_EQ(shim_tap_cm_qp(adapter->name).attr.pkey_index, index);
	CHECK_EQ(ntohl(name_of(&end.ep->fid).in6.sin6_scope_id) >> 16, pkey_sought);
	peer_sync(other);
	end_close(&end);
}

static void pkey_server(struct peer *client)
{
	check_pkey_at(3, server_adapter, client, end_serve);
}

static void meet_at_pkey(uint16_t pkey)
{
	struct peer server;

	pkey_sought = pkey;
	server = peer_start(pkey_server);
	check_pkey_at(1, client_adapter, &server, end_connect);
	peer_join(&server);
}

TEST(default_pkey_at_different_indexes, .on = TWO)
{
	meet_at_pkey(DEFAULT_PKEY);
}

TEST(chosen_pkey_at_different_indexes, .on = TWO, .env = "FI_UCM_PKEY=0x8123")
{
	meet_at_pkey(PARTITION);
}

static void check_service(const struct ibv_ah_attr *path)
{
	CHECK_EQ(path->sl, 3);
	CHECK_EQ(path->grh.traffic_class, 104);
}

TEST(sl_and_traffic_class_reach_every_path, .on = TWO, .env = "FI_UCM_SL=3 FI_UCM_TCLASS=104")
{
	struct ibv_ah_attr paths[3];
	struct pair pair;

	open_watched(&pair);
	paths[0] = data_qp(client_adapter).attr.ah_attr;
	paths[1] = data_qp(server_adapter).attr.ah_attr;
	paths[2] = shim_tap_last_ah();
	for (size_t i = 0; i < COUNT_OF(paths); i++)
		check_service(&paths[i]);
	pair_close(&pair);
}

TEST(psns_are_random_and_agreed, .on = TWO)
{
	uint32_t psns[3];
	struct pair pair;

	open_watched(&pair);
	for (size_t i = 0; i < COUNT_OF(psns); i++) {
		const struct ibv_qp_attr client = data_qp(client_adapter).attr;
		const struct ibv_qp_attr server = data_qp(server_adapter).attr;

		CHECK_EQ(client.sq_psn, server.rq_psn);
		CHECK_EQ(client.rq_psn, server.sq_psn);
		psns[i] = client.sq_psn;
		pair_disconnect(&pair);
		pair_connect(&pair);
	}
	CHECK(psns[1] - psns[0] != psns[2] - psns[1]);
	pair_close(&pair);
}

/* The real table has the link-local GID at index 0 and the IPv4 one at 1. */
static void connect_by_gid(bool with_v2, uint8_t index)
{
	struct pair pair;

	shim_roce_v1_install(with_v2);
	open_watched(&pair);
	CHECK_EQ(data_qp(client_adapter).attr.ah_attr.grh.sgid_index, index);
	CHECK_EQ(data_qp(server_adapter).attr.ah_attr.grh.sgid_index, index);
	CHECK_EQ(shim_tap_last_ah().grh.sgid_index, index);
	pair_close(&pair);
}

TEST(gid_table_with_v1_and_v2_prefers_v2, .on = TWO)
{
	connect_by_gid(true, 3);
}

TEST(gid_table_with_v1_only, .on = TWO)
{
	connect_by_gid(false, 2);
}

TEST(gid_table_with_link_local_only, .destructive = true, .restore = remove_spares)
{
	struct pair pair;

	use_spares("link-local");
	cycle_once(&pair);
}

TEST(gid_table_with_ipv6_only_prefers_the_global_address, .destructive = true,
     .restore = remove_spares)
{
	struct ibv_qp_attr attr;
	struct in6_addr server;
	struct pair pair;

	use_spares("ipv6");
	open_watched(&pair);
	attr = data_qp(client_adapter).attr;
	CHECK_EQ(inet_pton(AF_INET6, "2001:db8::2", &server), 1);
	CHECK_MEM(attr.ah_attr.grh.dgid.raw, &server, sizeof(server));
	pair_close(&pair);
}
