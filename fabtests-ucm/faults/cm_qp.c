/* SPDX-License-Identifier: BSD-2-Clause */
/* The CM QP and its address handles, on adapters that are less forgiving than Soft-RoCE. */
#include <pthread.h>
#include <stdatomic.h>

#include "support.h"

#define VENDOR_BROADCOM 0x14e4
#define HIGH_QPN 0x10000U
#define HANDLES_MAX 64
#define PROCESSES 6
#define VECTORS 64

static struct shim_verbs next;

static int query_broadcom(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const int err = next.query_device(context, attr);

	attr->vendor_id = VENDOR_BROADCOM;
	return err;
}

static struct ibv_qp *create_high_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = next.create_qp(pd, attr);

	if (qp) {
		CHECK(qp->qp_num < HIGH_QPN);
		qp->qp_num |= HIGH_QPN;
	}
	return qp;
}

static int modify_high_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr real = *attr;

	real.dest_qp_num ^= HIGH_QPN;
	return next.modify_qp(qp, &real, mask);
}

/* A datagram for a number that lacks the high bit goes nowhere. */
static int send_to_high_qp(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *one = wr; one && qp->qp_type == IBV_QPT_UD; one = one->next)
		one->wr.ud.remote_qpn ^= HIGH_QPN;
	return next.post_send(qp, wr, bad);
}

/* src_qp stays without the high bit, as bnxt_re reports it. */
static int poll_high_qps(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	const int polled = next.poll_cq(cq, count, wc);

	for (int i = 0; i < polled; i++)
		wc[i].qp_num |= HIGH_QPN;
	return polled;
}

static void present_broadcom(void)
{
	struct shim_verbs *top = shim_layer_add(&next);

	top->query_device = query_broadcom;
	top->create_qp = create_high_qp;
	top->modify_qp = modify_high_qp;
	top->post_send = send_to_high_qp;
	top->poll_cq = poll_high_qps;
}

TEST(broadcom_connects_to_high_qp_numbers, .on = TWO, .needs = NEED_VM, .concurrent = true)
{
	struct pair pair;

	present_broadcom();
	pair_listen(&pair);
	CHECK(name_qpn(&pair.name) & HIGH_QPN);
	pair_cycle(&pair);
	CHECK_EQ(counter(&pair.server, "drop_source"), 0);
	pair_close(&pair);
}

TEST(broadcom_names_senders_with_high_qp_numbers, .on = TWO, .needs = NEED_VM, .concurrent = true)
{
	struct fi_cq_data_entry entry;
	fi_addr_t a_at_b, b_at_a, source;
	struct station a, b;

	present_broadcom();
	station_open(&a, client_adapter);
	station_open(&b, server_adapter);
	a_at_b = av_add(b.av, &a.name.sa);
	b_at_a = av_add(a.av, &b.name.sa);
	start_recv(&b.node, b.ep, MESSAGE_SIZE, 1);
	EVENTUALLY(!fi_inject(a.ep, "", 1, b_at_a));
	CHECK_EQ(fi_cq_sreadfrom(b.node.cq, &entry, 1, &source, NULL, PATIENCE_MS), 1);
	CHECK_EQ(source, a_at_b);
	station_close(&a);
	station_close(&b);
}

static int cm_vector = -1;

static struct ibv_context *open_with_vectors(struct ibv_device *device)
{
	struct ibv_context *context = next.open_device(device);

	if (context)
		context->num_comp_vectors = VECTORS;
	return context;
}

/* The CM QP's is the first CQ that has a channel. */
static struct ibv_cq *record_vector(struct ibv_context *context, int cqe, void *cq_context,
                                    struct ibv_comp_channel *channel, int comp_vector)
{
	if (channel && cm_vector < 0)
		cm_vector = comp_vector;
	return next.create_cq(context, cqe, cq_context, channel, 0);
}

static void tell_vector(struct peer *parent)
{
	struct shim_verbs *top = shim_layer_add(&next);
	struct node node;

	top->open_device = open_with_vectors;
	top->create_cq = record_vector;
	node_open(&node, client_adapter);
	peer_send(parent, &cm_vector, sizeof(cm_vector));
	node_close(&node);
}

TEST(processes_spread_over_completion_vectors, .concurrent = true)
{
	struct peer peers[PROCESSES];
	uint64_t used = 0;

	for (size_t i = 0; i < PROCESSES; i++)
		peers[i] = peer_start(tell_vector);
	for (size_t i = 0; i < PROCESSES; i++) {
		int vector;

		peer_recv(&peers[i], &vector, sizeof(vector));
		CHECK(vector >= 0 && vector < VECTORS);
		used |= UINT64_C(1) << vector;
		peer_join(&peers[i]);
	}
	CHECK_GE(__builtin_popcountll(used), PROCESSES / 2);
}

static int data_vector = -1;

/* Of the provider's CQs, only the CM QP's have no context. */
static struct ibv_cq *record_data_vector(struct ibv_context *context, int cqe, void *cq_context,
                                         struct ibv_comp_channel *channel, int comp_vector)
{
	if (cq_context)
		data_vector = comp_vector;
	return next.create_cq(context, cqe, cq_context, channel, 0);
}

static int vector_used(struct node *node, uint64_t flags, int signaling_vector)
{
	node_reopen_cq(node,
	               (struct fi_cq_attr){ .flags = flags, .signaling_vector = signaling_vector });
	CLOSE(ep_open(node, NULL));
	return data_vector;
}

TEST(a_cq_takes_the_vector_of_fi_affinity, .concurrent = true)
{
	struct fi_cq_attr attr = { .flags = FI_AFFINITY, .signaling_vector = VECTORS };
	struct shim_verbs *top = shim_layer_add(&next);
	struct fid_cq *cq;
	struct node node;

	top->open_device = open_with_vectors;
	top->create_cq = record_data_vector;
	node_open(&node, client_adapter);
	CHECK_EQ(vector_used(&node, FI_AFFINITY, VECTORS - 1), VECTORS - 1);
	CHECK_EQ(vector_used(&node, 0, VECTORS), 0);
	CHECK_EQ(fi_cq_open(node.domain, &attr, &cq, NULL), -FI_EINVAL);
	CHECK(logged("has vectors 0 to"));
	attr.signaling_vector = -1;
	CHECK_EQ(fi_cq_open(node.domain, &attr, &cq, NULL), -FI_EINVAL);
	node_close(&node);
}

/* The lock guards the table. */
static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;
static struct handle {
	const struct ibv_ah *ah;
	bool stale;
} handles[HANDLES_MAX];

static struct handle *handle_find(const struct ibv_ah *ah)
{
	for (size_t i = 0; i < HANDLES_MAX; i++)
		if (handles[i].ah == ah)
			return &handles[i];
	FAIL("too many address handles");
}

static struct ibv_ah *create_tracked_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah *ah = next.create_ah(pd, attr);

	pthread_mutex_lock(&handles_lock);
	*handle_find(NULL) = (struct handle){ .ah = ah };
	pthread_mutex_unlock(&handles_lock);
	return ah;
}

static int destroy_tracked_ah(struct ibv_ah *ah)
{
	pthread_mutex_lock(&handles_lock);
	handle_find(ah)->ah = NULL;
	pthread_mutex_unlock(&handles_lock);
	return next.destroy_ah(ah);
}

/* The receiver drops a wrong Q_Key, and the sender still gets its completion. */
static int lose_through_stale(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	pthread_mutex_lock(&handles_lock);
	for (struct ibv_send_wr *one = wr; one && qp->qp_type == IBV_QPT_UD; one = one->next)
		one->wr.ud.remote_qkey ^= handle_find(one->wr.ud.ah)->stale;
	pthread_mutex_unlock(&handles_lock);
	return next.post_send(qp, wr, bad);
}

/* The handles that @adapter has now lead to a MAC address that its peer no longer has. */
static void connect_after_new_mac(const struct adapter *adapter)
{
	struct shim_verbs *top = shim_layer_add(&next);
	struct pair pair;
	size_t stale = 0;

	top->create_ah = create_tracked_ah;
	top->destroy_ah = destroy_tracked_ah;
	top->post_send = lose_through_stale;
	pair_listen(&pair);
	pair_cycle(&pair);
	pthread_mutex_lock(&handles_lock);
	for (struct handle *one = handles; one < &handles[HANDLES_MAX]; one++) {
		one->stale = one->ah && !strcmp(one->ah->context->device->name, adapter->name);
		stale += one->stale;
	}
	pthread_mutex_unlock(&handles_lock);
	CHECK(stale);
	pair_cycle(&pair);
	pair_close(&pair);
}

TEST(stale_handle_of_the_client_is_replaced, .on = TWO, .needs = NEED_SOFT_ROCE, .concurrent = true)
{
	connect_after_new_mac(client_adapter);
}

TEST(stale_handle_of_the_server_is_replaced, .on = TWO, .needs = NEED_SOFT_ROCE, .concurrent = true)
{
	connect_after_new_mac(server_adapter);
}

TEST(handles_are_replaced_less_often_than_messages_are_resent, .on = TWO, .needs = NEED_SOFT_ROCE,
     .concurrent = true)
{
	const uint64_t start = now_ms();
	struct fid_ep *eps[16];
	struct pair pair;
	uint64_t created;

	shim_tap_install();
	shim_tap_lose(SHIM_REQ, SHIM_ALWAYS);
	pair_listen(&pair);
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		eps[i] = connect_to(&pair.client, &pair.name);
	EVENTUALLY(counter(&pair.client, "ah_created") >= 3);
	created = counter(&pair.client, "ah_created");
	CHECK_LE(created, 1 + (now_ms() - start) / 1000);
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		CLOSE(eps[i]);
	pair_close(&pair);
}

static atomic_bool stalling, stalled;

static void stall(void)
{
	while (stalling) {
		stalled = true;
		sleep_ms(5);
	}
}

static int destroy_ah_slowly(struct ibv_ah *ah)
{
	stall();
	return next.destroy_ah(ah);
}

/* A port event outdates the server's handle. A call under the agent's lock would hang the test. */
static void connect_while_a_handle_is_destroyed(bool sends_are_retired)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_GID_CHANGE,
		                               .element.port_num = 1 };
	struct pair pair;

	shim_layer_add(&next)->destroy_ah = destroy_ah_slowly;
	shim_events_install();
	shim_tap_install();
	pair_listen(&pair);
	pair_cycle(&pair);
	if (sends_are_retired) {
		struct pair other = { .server = pair.server, .name = pair.name };

		node_open(&other.client, server_adapter);
		pair_cycle(&other);
		node_close(&other.client);
	}
	stalling = true;
	shim_events_raise(shim_tap_cm_qp(server_adapter->name).qp->context, &event);
	EVENTUALLY(counter(&pair.server, "port_events"));
	pair_cycle(&pair);
	EVENTUALLY(stalled);
	pair_cycle(&pair);
	stalling = false;
	pair_close(&pair);
}

TEST(stalled_destroy_ah_after_a_send_delays_nothing, .on = TWO, .concurrent = true)
{
	connect_while_a_handle_is_destroyed(false);
}

TEST(stalled_destroy_ah_of_a_replaced_handle_delays_nothing, .on = TWO, .concurrent = true)
{
	connect_while_a_handle_is_destroyed(true);
}

static struct ibv_qp *_Atomic victim;

static int reset_slowly(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (qp == victim && attr->qp_state == IBV_QPS_RESET)
		stall();
	return next.modify_qp(qp, attr, mask);
}

static void break_cm_qp(struct pair *pair,
                        int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int))
{
	shim_layer_add(&next)->modify_qp = modify_qp;
	shim_tap_install();
	pair_open(pair);
	victim = shim_tap_cm_qp(client_adapter->name).qp;
	force_qp_error(victim);
}

TEST(stalled_recovery_blocks_no_call, .on = TWO, .concurrent = true)
{
	struct pair pair, earlier;

	stalling = true;
	break_cm_qp(&pair, reset_slowly);
	EVENTUALLY(stalled);
	earlier = pair;
	pair.client_ep = connect_to(&pair.client, &pair.name);
	expect_no_event(pair.client.eq);
	pair_exchange(&earlier);
	CHECK_EQ(counter(&pair.client, "cm_qp_recoveries"), 0);

	stalling = false;
	pair.server_ep = accept_next(&pair.server);
	pair_await(&pair);
	pair_disconnect(&earlier);
	pair_close(&pair);
}

/* As irdma does. */
static int refuse_init(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (qp == victim && attr->qp_state == IBV_QPS_INIT)
		return EINVAL;
	return next.modify_qp(qp, attr, mask);
}

/* As some versions of bnxt_re do. */
static int stay_in_error(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (qp == victim && attr->qp_state == IBV_QPS_RTS)
		return next.modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
		                      IBV_QP_STATE);
	return next.modify_qp(qp, attr, mask);
}

static void reopen_lost_port(int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int))
{
	struct pair pair, fresh;

	break_cm_qp(&pair, modify_qp);
	expect_event(pair.client.eq, FI_SHUTDOWN, &pair.client_ep->fid);
	CHECK(logged("the CM QP cannot be recovered"));

	fresh = (struct pair){ .server = pair.server, .name = pair.name };
	node_open(&fresh.client, client_adapter);
	pair_cycle(&fresh);
	node_close(&fresh.client);
	pair_close(&pair);
}

TEST(port_is_lost_if_its_cm_qp_refuses_init, .on = TWO, .env = NO_KEEPALIVE, .concurrent = true)
{
	reopen_lost_port(refuse_init);
}

TEST(port_is_lost_if_its_cm_qp_stays_in_error, .on = TWO, .env = NO_KEEPALIVE, .concurrent = true)
{
	reopen_lost_port(stay_in_error);
}

static void connect_with_virtual_function(const struct adapter *function)
{
	struct pair pair;

	shim_ib_install(1);
	shim_ib_require_grh(adapter_lid(function));
	shim_tap_install();
	pair_open(&pair);
	CHECK(data_qp(client_adapter).attr.ah_attr.is_global);
	CHECK(data_qp(server_adapter).attr.ah_attr.is_global);
	pair_exchange(&pair);
	pair_close(&pair);
}

TEST(a_grh_is_answered_with_a_grh, .on = TWO, .needs = NEED_SOFT_ROCE, .concurrent = true)
{
	connect_with_virtual_function(client_adapter);
}

TEST(grh_setting_reaches_a_virtual_function, .on = TWO, .env = "FI_UCM_GRH=1",
     .needs = NEED_SOFT_ROCE, .concurrent = true)
{
	connect_with_virtual_function(server_adapter);
}

/* The first request has no GRH. Its resend gets one, once the virtual function has spoken. */
TEST(a_handle_without_a_grh_is_replaced, .on = TWO, .needs = NEED_SOFT_ROCE, .concurrent = true)
{
	struct pair pair;
	struct name client;

	shim_ib_install(1);
	shim_ib_require_grh(adapter_lid(server_adapter));
	pair_listen(&pair);
	pair.client_ep = connect_to(&pair.client, &pair.name);
	EVENTUALLY(counter(&pair.server, "drop_bad_completion"));

	client = vacant_name(name_of(&pair.client_ep->fid));
	pair.server_ep = connect_to(&pair.server, &client);
	EVENTUALLY(counter(&pair.client, "received_req"));
	EVENTUALLY(counter(&pair.server, "requests"));
	pair_close(&pair);
}

TEST(a_datagram_with_a_grh_is_answered_with_one, .on = TWO, .needs = NEED_SOFT_ROCE,
     .concurrent = true)
{
	struct station function, host;

	shim_ib_install(1);
	shim_ib_require_grh(adapter_lid(client_adapter));
	station_open(&function, client_adapter);
	station_open(&host, server_adapter);
	deliver(&function, av_add(function.av, &host.name.sa), &host);
	deliver(&host, av_add(host.av, &function.name.sa), &function);
	station_close(&function);
	station_close(&host);
}
