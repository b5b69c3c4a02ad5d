/* SPDX-License-Identifier: BSD-2-Clause */
/* Bad datagrams, sent to the provider's CM QP from a UD QP of the test's own. */
#include "support.h"

#define CM_QKEY 0x78654321U
#define MTU 4096
#define HEADER_SIZE 148
#define IPV4_GID_INDEX 1
#define FLOOD 2000
#define FLOOD_BURST 100

/* Offsets in a datagram. */
enum {
	VERSION = 0,
	OP = 2,
	SOURCE_QPN = 8,
	DEST_QPN = 12,
	DATA_SIZE = 16,
	DEST_ID = 24,
	SOURCE_LID = 38,
	DATA_QPN = 40,
};

struct stranger {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	uint8_t bytes[MTU];
};

/* A connected pair, a real REQ that was sent to its server, and someone else's UD QP. */
struct scene {
	struct pair pair;
	struct shim_datagram req;
	struct stranger stranger;
};

static struct ibv_context *open_adapter(const struct adapter *adapter)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_context *context;

	CHECK(devices);
	while (*device && strcmp(ibv_get_device_name(*device), adapter->name) != 0)
		device++;
	CHECK(*device);
	context = ibv_open_device(*device);
	ibv_free_device_list(devices);
	CHECK(context);
	return context;
}

static void stranger_create_qp(struct stranger *stranger)
{
	struct ibv_qp_init_attr init = { .send_cq = stranger->cq,
		                         .recv_cq = stranger->cq,
		                         .cap = { .max_send_wr = 1, .max_send_sge = 1 },
		                         .qp_type = IBV_QPT_UD,
		                         .sq_sig_all = 1 };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = CM_QKEY };

	stranger->qp = ibv_create_qp(stranger->pd, &init);
	CHECK(stranger->qp);
	OK(ibv_modify_qp(stranger->qp, &attr,
	                 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	OK(ibv_modify_qp(stranger->qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(stranger->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

static void stranger_open(struct stranger *stranger, bool by_lid)
{
	struct ibv_ah_attr path = { .is_global = !by_lid,
		                    .dlid = by_lid ? adapter_lid(server_adapter) : 0,
		                    .grh = { .sgid_index = IPV4_GID_INDEX, .hop_limit = 1 },
		                    .port_num = 1 };

	adapter_gid(server_adapter, path.grh.dgid.raw);
	stranger->context = open_adapter(client_adapter);
	stranger->pd = ibv_alloc_pd(stranger->context);
	stranger->cq = ibv_create_cq(stranger->context, 1, NULL, NULL, 0);
	CHECK(stranger->pd && stranger->cq);
	stranger->mr = ibv_reg_mr(stranger->pd, stranger->bytes, sizeof(stranger->bytes), 0);
	stranger->ah = ibv_create_ah(stranger->pd, &path);
	CHECK(stranger->mr && stranger->ah);
	stranger_create_qp(stranger);
}

static void scene_open(struct scene *scene, bool by_lid)
{
	if (by_lid)
		shim_ib_install(1);
	shim_tap_install();
	pair_open(&scene->pair);
	scene->req = shim_tap_last(SHIM_REQ);
	stranger_open(&scene->stranger, by_lid);
}

/* Nothing reached the application, and both the old connection and a new one work. */
static void scene_close(struct scene *scene)
{
	struct stranger *stranger = &scene->stranger;

	await_cm_traffic();
	check_no_event(scene->pair.server.eq);
	pair_exchange(&scene->pair);
	pair_disconnect(&scene->pair);
	pair_cycle(&scene->pair);
	pair_close(&scene->pair);
	OK(ibv_destroy_qp(stranger->qp) || ibv_destroy_ah(stranger->ah) ||
	   ibv_dereg_mr(stranger->mr) || ibv_destroy_cq(stranger->cq) ||
	   ibv_dealloc_pd(stranger->pd) || ibv_close_device(stranger->context));
}

static void put(struct scene *scene, size_t offset, size_t size, uint32_t value)
{
	for (; size; size--, value >>= 8)
		scene->stranger.bytes[offset + size - 1] = (uint8_t)value;
}

static void copy(struct scene *scene, const struct shim_datagram *datagram)
{
	memset(scene->stranger.bytes, 0, MTU);
	memcpy(scene->stranger.bytes, datagram->bytes, datagram->len);
}

/* Starts from the REQ, truthfully signed by the stranger. */
static void copy_req(struct scene *scene)
{
	copy(scene, &scene->req);
	put(scene, SOURCE_QPN, 4, scene->stranger.qp->qp_num);
}

static void send_bytes(struct scene *scene, size_t len)
{
	struct stranger *stranger = &scene->stranger;
	struct ibv_sge sge = { (uintptr_t)stranger->bytes, (uint32_t)len, stranger->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = len > 0,
		.opcode = IBV_WR_SEND,
		.wr.ud = { stranger->ah, name_qpn(&scene->pair.name), CM_QKEY },
	};
	struct ibv_wc wc;

	OK(ibv_post_send(stranger->qp, &wr, &bad));
	EVENTUALLY(ibv_poll_cq(stranger->cq, 1, &wc) == 1);
	OK(wc.status);
}

static void expect_counted(struct scene *scene, size_t len, const char *name)
{
	const uint64_t before = counter(&scene->pair.server, name);

	note("%zu bytes for %s", len, name);
	send_bytes(scene, len);
	EVENTUALLY(counter(&scene->pair.server, name) == before + 1);
}

TEST(malformed_datagrams_are_counted_and_dropped, .on = BOTH)
{
	static const struct {
		size_t offset, size;
		uint32_t value;
		const char *counter;
	} faults[] = {
		{ VERSION, 2, 0, "drop_version" },
		{ VERSION, 2, 5, "drop_version" },
		{ OP, 2, 0, "drop_op" },
		{ OP, 2, 0xffff, "drop_op" },
		{ DATA_QPN, 4, 0xffffffff, "drop_field" },
		{ DEST_QPN, 4, 0xabcde, "drop_destination" },
	};
	static const size_t short_lengths[] = { 0, 1, 4, HEADER_SIZE - 1 };
	struct scene scene;

	scene_open(&scene, false);
	for (size_t i = 0; i < COUNT_OF(faults); i++) {
		copy_req(&scene);
		put(&scene, faults[i].offset, faults[i].size, faults[i].value);
		expect_counted(&scene, HEADER_SIZE, faults[i].counter);
	}
	copy_req(&scene);
	for (size_t i = 0; i < COUNT_OF(short_lengths); i++)
		expect_counted(&scene, short_lengths[i], "drop_length");
	scene_close(&scene);
}

/* One of these leaves uDAPL's CM QP in the error state. */
TEST(oversize_datagrams_are_counted_and_dropped, .on = ONE)
{
	static const uint32_t lengths[] = { HEADER_SIZE + FI_UCM_CM_DATA_SIZE + 1, 1024, MTU };
	struct scene scene;

	scene_open(&scene, false);
	copy_req(&scene);
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		const size_t mtu = scene.pair.server.info->nic->link_attr->mtu;
		const uint32_t len = lengths[i] < mtu ? lengths[i] : (uint32_t)mtu;

		put(&scene, DATA_SIZE, 2, len - HEADER_SIZE);
		expect_counted(&scene, len, "drop_length");
	}
	CHECK_EQ(counter(&scene.pair.server, "cm_qp_recoveries"), 0);
	scene_close(&scene);
}

/* An RTU has every field that the connection's DREQ would have. */
static void copy_dreq(struct scene *scene)
{
	const struct shim_datagram rtu = shim_tap_last(SHIM_RTU);

	copy(scene, &rtu);
	put(scene, OP, 2, SHIM_DREQ);
}

static void check_source(bool by_lid)
{
	struct scene scene;

	scene_open(&scene, by_lid);
	copy(&scene, &scene.req);
	expect_counted(&scene, HEADER_SIZE, "drop_source");
	copy_dreq(&scene);
	expect_counted(&scene, HEADER_SIZE, "drop_source");
	/* Signed truthfully, it is from a peer that does not own the connection. */
	put(&scene, SOURCE_QPN, 4, scene.stranger.qp->qp_num);
	expect_counted(&scene, HEADER_SIZE, "drop_unmatched");
	put(&scene, DEST_ID, 4, 0xffffffff);
	expect_counted(&scene, HEADER_SIZE, "drop_unmatched");
	if (by_lid) {
		copy_req(&scene);
		put(&scene, SOURCE_LID, 2, adapter_lid(client_adapter) + 40U);
		expect_counted(&scene, HEADER_SIZE, "drop_source");
	}
	scene_close(&scene);
}

TEST(wrong_source_is_counted_and_dropped_on_roce, .on = TWO)
{
	check_source(false);
}

TEST(wrong_source_is_counted_and_dropped_on_infiniband, .on = TWO)
{
	check_source(true);
}

TEST(flood_of_bad_datagrams_logs_at_a_limited_rate, .on = ONE)
{
	const uint64_t lines_per_second = 20;
	struct scene scene;
	size_t lines;
	uint64_t start;

	scene_open(&scene, false);
	copy_req(&scene);
	put(&scene, VERSION, 2, 1);
	lines = logged(":ucm:");
	start = now_ms();
	for (uint64_t sent = 1; sent <= FLOOD; sent++) {
		send_bytes(&scene, HEADER_SIZE);
		if (sent % FLOOD_BURST == 0)
			EVENTUALLY(counter(&scene.pair.server, "drop_version") == sent);
	}
	CHECK_LE(logged(":ucm:") - lines, lines_per_second * ((now_ms() - start) / 1000 + 2));
	scene_close(&scene);
}

TEST(storm_of_failures_logs_at_a_limited_rate, .on = ONE)
{
	struct pair pair;
	uint8_t byte = 0;

	pair_listen(&pair);
	pair.client_ep = ep_open(&pair.client, NULL);
	for (size_t i = 0; i < FLOOD; i++)
		CHECK_EQ(fi_connect(pair.client_ep, NULL, &byte, 1), -FI_EINVAL);
	CHECK_GE(logged("no more of these"), 1);
	CHECK_LE(logged(":ucm:"), FLOOD / 4);
	pair_close(&pair);
}
