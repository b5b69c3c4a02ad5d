/* SPDX-License-Identifier: BSD-2-Clause */
/* The InfiniBand branch, on adapters that the shim presents with LIDs and no network device. */
#include "storm.h"

#define SECOND_PORT 0x100 /* added to the LID of port 1 */
#define NEW_LID_BASE 0x2000
#define ALT_SL 5

static void present_infiniband(uint8_t ports)
{
	test_require(NEED_SOFT_ROCE);
	shim_ib_install(ports);
	shim_events_install();
	shim_tap_install();
}

static void check_path(const struct ibv_ah_attr *path, uint8_t port, uint16_t lid, uint8_t sl)
{
	CHECK_EQ(path->is_global, 0);
	CHECK_EQ(path->port_num, port);
	CHECK_EQ(path->dlid, lid);
	CHECK_EQ(path->sl, sl);
	CHECK_EQ(path->src_path_bits, 0);
}

static void check_primary_paths(uint16_t base, uint8_t sl)
{
	const struct shim_qp client = data_qp(client_adapter), server = data_qp(server_adapter);

	check_path(&client.attr.ah_attr, 1, base + adapter_lid(server_adapter), sl);
	check_path(&server.attr.ah_attr, 1, base + adapter_lid(client_adapter), sl);
}

TEST(msg_endpoints_connect_by_lid, .on = BOTH)
{
	struct name client_name, peer = { .len = sizeof(peer.in6) };
	struct pair pair;

	present_infiniband(1);
	pair_open(&pair);
	CHECK_EQ(name_lid(&pair.name), adapter_lid(server_adapter));
	check_primary_paths(0, 0);
	/* No GRH tells the server the client's GID, and yet it must name the client exactly. */
	client_name = name_of(&pair.client_ep->fid);
	OK(fi_getpeer(pair.server_ep, &peer.sa, &peer.len));
	CHECK_MEM(&peer.in6, &client_name.in6, sizeof(peer.in6));
	pair_exchange(&pair);
	OK(fi_shutdown(pair.server_ep, 0));
	expect_one_shutdown(&pair.client, pair.client_ep);
	CHECK_EQ(count_fds("socket:"), 0);
	pair_close(&pair);
}

TEST(storm_connects_by_lid, .on = TWO)
{
	struct storm storm;

	present_infiniband(1);
	storm_open(&storm, 100);
	storm_connect(&storm);
	storm_shut_down(&storm);
	CHECK_EQ(counter(&storm.pair.server, "ah_created"), 1);
	storm_close(&storm);
}

TEST(service_level_is_used_both_ways, .on = TWO, .env = "FI_UCM_SL=7")
{
	struct pair pair;

	present_infiniband(1);
	pair_open(&pair);
	check_primary_paths(0, 7);
	CHECK_EQ(shim_tap_last_ah().sl, 7);
	pair_close(&pair);
}

TEST(second_port_is_a_domain_of_its_own, .on = TWO, .needs = NEED_VM)
{
	const struct adapter second = { .name = "rxeB:2" };
	struct pair pair = { 0 };
	struct shim_qp server;

	present_infiniband(2);
	node_open(&pair.client, client_adapter);
	node_open(&pair.server, &second);
	pair.pep = listen_on(&pair.server, &pair.name);
	CHECK_EQ(name_lid(&pair.name), SECOND_PORT + adapter_lid(server_adapter));
	pair_connect(&pair);
	server = data_qp(server_adapter);
	CHECK_EQ(server.attr.port_num, 2);
	check_path(&server.attr.ah_attr, 2, adapter_lid(client_adapter), 0);
	pair_exchange(&pair);
	pair_close(&pair);
}

/* The adapter has no IP address; the name is asked for over another network. */
TEST(host_and_port_resolve_to_a_lid, .on = TWO)
{
	struct pair pair = { 0 };
	struct fi_info *info;

	present_infiniband(1);
	node_open_info(&pair.server,
	               info_for(hints_for(FI_EP_MSG, server_adapter), NULL, "7471", FI_SOURCE));
	pair.pep = listen_on(&pair.server, &pair.name);
	info = info_for(hints_for(FI_EP_MSG, client_adapter), "127.0.0.1", "7471", 0);
	memcpy(&pair.name.sa, info->dest_addr, info->dest_addrlen);
	node_open_info(&pair.client, info);
	pair_connect(&pair);
	check_primary_paths(0, 0);
	pair_exchange(&pair);
	pair_close(&pair);
}

static void announce_new_lid(const struct node *node, const struct adapter *adapter)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_LID_CHANGE,
		                               .element.port_num = 1 };
	const uint64_t before = counter(node, "port_events");

	shim_events_raise(shim_tap_cm_qp(adapter->name).qp->context, &event);
	EVENTUALLY(counter(node, "port_events") > before);
}

TEST(new_lids_need_no_restart, .on = TWO)
{
	struct pair pair;

	present_infiniband(1);
	pair_listen(&pair);
	pair_cycle(&pair);
	shim_ib_renumber(NEW_LID_BASE);
	announce_new_lid(&pair.client, client_adapter);
	announce_new_lid(&pair.server, server_adapter);

	CLOSE(pair.pep);
	pair.pep = listen_on(&pair.server, &pair.name);
	CHECK_EQ(name_lid(&pair.name), NEW_LID_BASE + adapter_lid(server_adapter));
	pair_connect(&pair);
	check_primary_paths(NEW_LID_BASE, 0);
	pair_exchange(&pair);
	pair_close(&pair);
}

/* Sends a checked message, and returns the source that the receiver is told. */
static fi_addr_t dgram_transfer(const struct station *from, const struct station *to,
                                fi_addr_t dest)
{
	struct fi_cq_data_entry entry;
	fi_addr_t source;

	fill(from->node.buf, MESSAGE_SIZE, 1);
	memset(to->node.buf, 0, MESSAGE_SIZE);
	start_recv(&to->node, to->ep, MESSAGE_SIZE, 1);
	OK(fi_send(from->ep, from->node.buf, MESSAGE_SIZE, from->node.desc, dest, CTX(2)));
	expect_completion(from->node.cq, CTX(2));
	CHECK_EQ(fi_cq_sreadfrom(to->node.cq, &entry, 1, &source, NULL, PATIENCE_MS), 1);
	CHECK(entry.len == MESSAGE_SIZE && is_filled(to->node.buf, MESSAGE_SIZE, 1));
	return source;
}

TEST(datagrams_go_by_lid_and_name_their_source, .on = TWO)
{
	fi_addr_t a_at_b, b_at_a;
	struct station a, b;

	present_infiniband(1);
	station_open(&a, client_adapter);
	station_open(&b, server_adapter);
	av_add(b.av, &b.name.sa);
	b_at_a = av_add(a.av, &b.name.sa);
	CHECK_EQ(dgram_transfer(&a, &b, b_at_a), FI_ADDR_NOTAVAIL);
	a_at_b = av_add(b.av, &a.name.sa);
	CHECK_EQ(dgram_transfer(&a, &b, b_at_a), a_at_b);
	CHECK_EQ(dgram_transfer(&b, &a, a_at_b), b_at_a);
	station_close(&a);
	station_close(&b);
}

TEST(ud_handshake_by_lid, .on = TWO)
{
	fi_addr_t a_at_b, b_at_a;
	struct fid_pep *pep;
	struct event event;
	struct station a, b;
	struct node node;
	struct name name;

	present_infiniband(1);
	station_open(&a, client_adapter);
	station_open(&b, server_adapter);
	node_open(&node, server_adapter);
	pep = listen_on(&node, &name);
	OK(fi_connect(a.ep, &name.sa, NULL, 0));
	event = expect_event(node.eq, FI_CONNREQ, &pep->fid);
	OK(fi_ep_bind(b.ep, event.info->handle, 0));
	fi_freeinfo(event.info);
	OK(fi_accept(b.ep, NULL, 0));
	b_at_a = station_connected(&a, &event);
	a_at_b = station_connected(&b, &event);
	CHECK_EQ(dgram_transfer(&a, &b, b_at_a), a_at_b);
	CHECK_EQ(dgram_transfer(&b, &a, a_at_b), b_at_a);
	station_close(&a);
	station_close(&b);
	CLOSE(pep);
	node_close(&node);
}

/* From the client's @local_port to the server's port whose LID is @lid_offset above its first. */
static int propose(const struct pair *pair, uint8_t local_port, uint16_t lid_offset)
{
	struct fi_ucm_alt_path path = { .remote_lid = lid_offset + adapter_lid(server_adapter),
		                        .local_port = local_port,
		                        .sl = ALT_SL };

	shim_ib_gid(path.remote_lid, path.remote_gid);
	return fi_setopt(&pair->client_ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_ALT_PATH, &path,
	                 sizeof(path));
}

static uint64_t path_event(const struct node *node, const struct fid_ep *ep, uint32_t type)
{
	struct fi_eq_entry entry;
	uint32_t got;

	CHECK_EQ(fi_eq_sread(node->eq, &got, &entry, sizeof(entry), PATIENCE_MS, 0), sizeof(entry));
	CHECK_EQ(got, type);
	CHECK(entry.fid == &ep->fid);
	return entry.data;
}

static void check_armed(const struct adapter *adapter, uint8_t port, uint16_t remote_lid)
{
	const struct shim_qp seen = data_qp(adapter);

	CHECK((seen.mask & IBV_QP_ALT_PATH) && (seen.mask & IBV_QP_PATH_MIG_STATE));
	CHECK_EQ(seen.attr.qp_state, IBV_QPS_RTS);
	CHECK_EQ(seen.attr.path_mig_state, IBV_MIG_REARM);
	CHECK_EQ(seen.attr.alt_port_num, port);
	CHECK_EQ(seen.attr.alt_pkey_index, seen.attr.pkey_index);
	CHECK_EQ(seen.attr.alt_timeout, seen.attr.timeout);
	check_path(&seen.attr.alt_ah_attr, port, remote_lid, ALT_SL);
}

static void load_path(const struct pair *pair, uint8_t port)
{
	const uint16_t offset = port == 2 ? SECOND_PORT : 0;

	OK(propose(pair, port, offset));
	OK(path_event(&pair->client, pair->client_ep, FI_UCM_ALT_PATH_DONE));
	OK(path_event(&pair->server, pair->server_ep, FI_UCM_ALT_PATH_DONE));
	check_armed(client_adapter, port, offset + adapter_lid(server_adapter));
	check_armed(server_adapter, port, offset + adapter_lid(client_adapter));
}

static void migrate(const struct adapter *adapter, const struct node *node, const struct fid_ep *ep)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_PATH_MIG,
		                               .element.qp = data_qp(adapter).qp };

	shim_events_raise(event.element.qp->context, &event);
	path_event(node, ep, FI_UCM_PATH_MIGRATED);
	expect_no_event(node->eq);
}

TEST(alternate_path_arms_both_qps_and_reports_migration, .on = TWO)
{
	struct pair pair;

	present_infiniband(2);
	pair_open(&pair);
	load_path(&pair, 2);
	check_primary_paths(0, 0);
	migrate(client_adapter, &pair.client, pair.client_ep);
	migrate(server_adapter, &pair.server, pair.server_ep);
	pair_exchange(&pair);

	/* The first path is now the spare. */
	load_path(&pair, 1);
	OK(fi_shutdown(pair.client_ep, 0));
	expect_one_shutdown(&pair.server, pair.server_ep);
	pair_close(&pair);
}

/* With no keepalive, no ping is lost in the proposal's place. */
TEST(alternate_path_survives_a_lost_proposal, .on = TWO, .env = NO_KEEPALIVE)
{
	struct pair pair;

	present_infiniband(2);
	pair_open(&pair);
	shim_tap_lose(SHIM_EXTENSION, 2);
	load_path(&pair, 2);
	CHECK_GE(counter(&pair.client, "resent_lap"), 1);
	pair_close(&pair);
}

TEST(refused_alternate_path_changes_nothing, .on = TWO)
{
	const int path_bits = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
	struct pair pair;

	present_infiniband(2);
	pair_open(&pair);
	CHECK_EQ(propose(&pair, 3, SECOND_PORT), -FI_EINVAL);
	/* No port of the server's adapter has this LID. */
	OK(propose(&pair, 2, SECOND_PORT + 40));
	CHECK_EQ(path_event(&pair.client, pair.client_ep, FI_UCM_ALT_PATH_DONE), FI_ECONNREFUSED);
	expect_no_event(pair.server.eq);
	CHECK_EQ(data_qp(client_adapter).mask & path_bits, 0);
	CHECK_EQ(data_qp(server_adapter).mask & path_bits, 0);
	pair_exchange(&pair);
	load_path(&pair, 2);
	pair_close(&pair);
}

static void expect_path_refused(const struct pair *pair, uint8_t local_port)
{
	OK(propose(pair, local_port, SECOND_PORT));
	CHECK_EQ(path_event(&pair->client, pair->client_ep, FI_UCM_ALT_PATH_DONE), FI_ECONNREFUSED);
	CHECK_EQ(data_qp(server_adapter).mask & IBV_QP_ALT_PATH, 0);
	pair_exchange(pair);
}

TEST(alternate_path_avoids_a_port_that_is_left_out, .on = TWO, .env = "FI_UCM_DEVICE=rxeA,rxeB:1",
     .needs = NEED_VM, .concurrent = true)
{
	struct pair pair;

	present_infiniband(2);
	pair_open(&pair);
	expect_path_refused(&pair, 2);
	load_path(&pair, 1);
	pair_close(&pair);
}

static struct fid_ep *open_single_path(const struct node *node, struct fi_info *info)
{
	struct fid_ep *ep = ep_create(node, info);
	bool value = true;
	size_t len = sizeof(value);

	CHECK_EQ(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_SINGLE_PATH, &(uint8_t){ 2 }, 1),
	         -FI_EINVAL);
	OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_SINGLE_PATH, &value, len));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	value = false;
	CHECK_EQ(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_SINGLE_PATH, &value, len),
	         -FI_EOPBADSTATE);
	OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_SINGLE_PATH, &value, &len));
	CHECK(value);
	return ep;
}

TEST(single_path_acceptor_refuses_proposals, .on = TWO, .needs = NEED_SOFT_ROCE, .concurrent = true)
{
	struct fi_info *request;
	struct pair pair;

	present_infiniband(2);
	pair_listen(&pair);
	pair.client_ep = connect_to(&pair.client, &pair.name);
	request = expect_event(pair.server.eq, FI_CONNREQ, NULL).info;
	pair.server_ep = open_single_path(&pair.server, request);
	fi_freeinfo(request);
	OK(fi_accept(pair.server_ep, NULL, 0));
	pair_await(&pair);
	expect_path_refused(&pair, 2);
	pair_close(&pair);
}

TEST(single_path_client_neither_proposes_nor_loads, .on = TWO, .needs = NEED_SOFT_ROCE,
     .concurrent = true)
{
	const struct fi_ucm_alt_path path = { .remote_lid =
		                                      SECOND_PORT + adapter_lid(client_adapter),
		                              .local_port = 2 };
	struct pair pair;

	present_infiniband(2);
	pair_listen(&pair);
	pair.client_ep = open_single_path(&pair.client, NULL);
	pair_connect(&pair);
	CHECK_EQ(propose(&pair, 2, SECOND_PORT), -FI_EOPBADSTATE);
	OK(fi_setopt(&pair.server_ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_ALT_PATH, &path,
	             sizeof(path)));
	CHECK_EQ(path_event(&pair.server, pair.server_ep, FI_UCM_ALT_PATH_DONE), FI_ECONNREFUSED);
	CHECK_EQ(data_qp(client_adapter).mask & IBV_QP_ALT_PATH, 0);
	pair_close(&pair);
}
