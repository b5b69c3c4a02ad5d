/* SPDX-License-Identifier: BSD-2-Clause */
/* Lossy and dead links, failing adapters, stray datagrams, and InfiniBand through the shim. */
#include "side.h"

#define DISORDER "loss 5% duplicate 5% delay 1ms reorder 25%"
#define RDM_QKEY 0x78654322U

static struct shim_verbs next;
static struct ibv_qp *_Atomic last_ud_sender, *_Atomic last_rc_sender;

static uint64_t both(const struct duo *duo, const char *name)
{
	return counter(&duo->a.node, name) + counter(&duo->b.node, name);
}

ON_BOTH_PATHS(loss_duplication_and_reordering_lose_and_repeat_nothing, .on = TWO, .restore = heal)
{
	const uint64_t one = 1, count = 100;
	uint64_t sum = 0;
	struct duo duo;

	duo_open(&duo);
	impair(DISORDER);
	for (uint64_t i = 0; i < count; i++) {
		POST(fi_injectdata(duo.a.ep, NULL, 0, i, duo.a.peer));
		POST(fi_inject_atomic(duo.a.ep, &one, 1, duo.a.peer, (uintptr_t)duo.b.node.buf,
		                      fi_mr_key(duo.b.node.mr), FI_UINT64, FI_SUM));
	}
	for (uint64_t i = 0; i < count; i++) {
		OK(fi_recv(duo.b.ep, NULL, 0, NULL, duo.b.peer, CTX(1)));
		CHECK_EQ(expect_entry(&duo.b, CTX(1), 0).cq.data, i);
	}
	transfer(&duo.b, duo.b.peer, &duo.a, LARGE_SIZE);
	OK(fi_read(duo.a.ep, &sum, sizeof(sum), NULL, duo.a.peer, (uintptr_t)duo.b.node.buf,
	           fi_mr_key(duo.b.node.mr), CTX(2)));
	expect_entry(&duo.a, CTX(2), 0);
	CHECK_EQ(sum, count);
	if (getenv("FI_UCM_RDM_CONNECTIONS"))
		CHECK(both(&duo, "rdm_packets_resent") && both(&duo, "rdm_drop_duplicate"));
	heal();
	duo_close(&duo);
}

static void link_up(void)
{
	shell("ip link set vB up");
}

/* A send on a link that is down puts Soft-RoCE's QP in error. */
TEST(an_outage_of_9_s_loses_nothing, .on = TWO, .restore = link_up)
{
	struct duo duos[3];

	for (size_t i = 0; i < COUNT_OF(duos); i++)
		duo_open(&duos[i]);
	transfer(&duos[1].a, duos[1].a.peer, &duos[1].b, 8);
	promote(&duos[2].a, duos[2].a.peer, &duos[2].b);
	shell("ip link set vB down");
	for (size_t i = 0; i < COUNT_OF(duos); i++) {
		OK(fi_send(duos[i].a.ep, NULL, 0, NULL, duos[i].a.peer, CTX(1)));
		OK(fi_send(duos[i].b.ep, NULL, 0, NULL, duos[i].b.peer, CTX(2)));
	}
	sleep_ms(8500);
	link_up();
	for (size_t i = 0; i < COUNT_OF(duos); i++) {
		expect_entry(&duos[i].a, CTX(1), 0);
		expect_entry(&duos[i].b, CTX(2), 0);
		transfer(&duos[i].a, duos[i].a.peer, &duos[i].b, LARGE_SIZE);
		duo_close(&duos[i]);
	}
}

static int rc_send_noted(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (qp->qp_type == IBV_QPT_RC)
		last_rc_sender = qp;
	return next.post_send(qp, wr, bad);
}

/* The usual ack timeout, of 2.1 s, would be spent on every few lost packets. */
TEST(a_connection_resends_soon_since_ud_is_behind_it, .env = RC_AT_ONCE, .needs = NEED_SOFT_ROCE)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct duo duo;

	next = *shim_top();
	shim_top()->post_send = rc_send_noted;
	duo_open(&duo);
	transfer(&duo.a, duo.a.peer, &duo.b, LARGE_SIZE);
	CHECK(last_rc_sender);
	OK(ibv_query_qp(last_rc_sender, &attr, IBV_QP_TIMEOUT, &init));
	CHECK_EQ(attr.timeout, 14);
	duo_close(&duo);
}

static int send_noted(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (qp->qp_type == IBV_QPT_UD && wr->wr.ud.remote_qkey == RDM_QKEY)
		last_ud_sender = qp;
	return next.post_send(qp, wr, bad);
}

TEST(a_failed_ud_qp_comes_back_under_its_name)
{
	struct duo duo;

	next = *shim_top();
	shim_top()->post_send = send_noted;
	duo_open(&duo);
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	force_qp_error(last_ud_sender);
	transfer(&duo.a, duo.a.peer, &duo.b, LARGE_SIZE);
	transfer(&duo.b, duo.b.peer, &duo.a, 8);
	CHECK_GE(counter(&duo.a.node, "rdm_qp_errors"), 1);
	duo_close(&duo);
}

static int send_to_rdm(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	wr->wr.ud.remote_qkey = RDM_QKEY;
	return next.post_send(qp, wr, bad);
}

/* A datagram endpoint of this process sends them, with its Q_Key changed on the way. */
TEST(malformed_datagrams_are_counted_drops, .env = UD_ONLY)
{
	static const struct {
		size_t len;
		uint8_t bytes[64];
		const char *counter;
	} strays[] = {
		{ 0, { 0 }, "rdm_drop_length" },
		{ 20, { 99, 4 }, "rdm_drop_version" },
		{ 20, { 1, 200 }, "rdm_drop_op" },
		{ 20, { 1, 4, 0, 0, 0, 0, 0, 9, 0, 0, 0, 9 }, "rdm_drop_stale" },
		/* A hello whose name is too short. */
		{ 44, { 1, 4, 0, 1, [27] = 1, [36] = 4, [38] = 4 }, "rdm_drop_source" },
	};
	struct station station;
	struct duo duo;
	fi_addr_t dest;

	next = *shim_top();
	shim_top()->post_send = send_to_rdm;
	duo_open(&duo);
	station_open(&station, client_adapter);
	dest = av_add(station.av, &duo.b.name);
	for (size_t i = 0; i < COUNT_OF(strays); i++) {
		POST(fi_inject(station.ep, strays[i].bytes, strays[i].len, dest));
		EVENTUALLY(counter(&duo.b.node, strays[i].counter) == 1);
	}
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	station_close(&station);
	duo_close(&duo);
}

TEST(a_host_whose_handle_is_slow_holds_up_no_other, .on = TWO)
{
	uint8_t gid[16];
	struct side near;
	struct duo duo;

	shim_slow_install();
	duo_open(&duo);
	side_open(&near, client_adapter);
	adapter_gid(server_adapter, gid);
	shim_slow_stall(SHIM_create_ah, gid);
	OK(fi_send(duo.a.ep, NULL, 0, NULL, duo.a.peer, CTX(1)));
	EVENTUALLY(shim_slow_stalled());
	transfer(&duo.a, av_add(duo.a.av, &near.name), &near, 8);
	shim_slow_release();
	expect_entry(&duo.a, CTX(1), 0);
	side_close(&near);
	duo_close(&duo);
}

ON_BOTH_PATHS(infiniband_routes_by_lid, .on = TWO, .needs = NEED_SOFT_ROCE)
{
	struct duo duo;

	shim_ib_install(1);
	duo_open(&duo);
	CHECK_EQ(name_lid(&duo.b.name), adapter_lid(server_adapter));
	CHECK_EQ(transfer(&duo.a, duo.a.peer, &duo.b, LARGE_SIZE).source, duo.b.peer);
	CHECK_EQ(transfer(&duo.b, duo.b.peer, &duo.a, 8).source, duo.a.peer);
	duo_close(&duo);
}

/* Returns whether the @nth @call from now failed the endpoint, which must then still be usable. */
static bool enable_fails(enum shim_call call, uint64_t nth)
{
	struct side side;
	long objects;
	int err;

	side_create(&side, info_for(rdm_hints(client_adapter), NULL, NULL, 0));
	OK(fi_ep_bind(side.ep, &side.node.cq->fid, FI_TRANSMIT | FI_RECV));
	objects = shim_calls_live_objects();
	shim_calls_fail(call, nth);
	err = fi_enable(side.ep);
	shim_calls_fail(call, 0);
	if (err) {
		CHECK_EQ(shim_calls_live_objects(), objects);
		OK(fi_enable(side.ep));
	}
	side.name = name_of(&side.ep->fid);
	transfer(&side, av_add(side.av, &side.name), &side, 8);
	side_close(&side);
	return err;
}

TEST(a_failed_enable_leaks_nothing_and_can_be_repeated)
{
	static const enum shim_call calls[] = { SHIM_create_comp_channel, SHIM_create_cq,
		                                SHIM_create_qp, SHIM_reg_mr_iova2, SHIM_modify_qp };
	struct node keeper;

	shim_calls_install();
	node_open(&keeper, client_adapter);
	for (size_t i = 0; i < COUNT_OF(calls); i++) {
		uint64_t nth = 1;

		while (enable_fails(calls[i], nth))
			nth++;
		CHECK_GE(nth, 2);
	}
	CHECK(enable_fails(SHIM_post_recv, 2));
	node_close(&keeper);
}

TEST(a_lost_device_is_reported_and_fails_what_is_pending, .env = "FI_UCM_KEEPALIVE=2000", .on = TWO)
{
	struct duo duo;

	shim_events_install();
	next = *shim_top();
	shim_top()->post_send = send_noted;
	duo_open(&duo);
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	/* Its last packet was the acknowledgement. */
	shim_events_remove_device(last_ud_sender->context);
	expect_error(duo.b.node.eq, FI_ENODEV, &duo.b.ep->fid);
	OK(fi_send(duo.b.ep, NULL, 0, NULL, duo.b.peer, CTX(1)));
	CHECK(next_entry(&duo.b).cq.err);
	duo_close(&duo);
}
