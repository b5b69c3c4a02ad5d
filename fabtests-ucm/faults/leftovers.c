/* SPDX-License-Identifier: BSD-2-Clause */
/* What closed and refused endpoints leave behind in hardware CQs and in the pool. */
#include <stdatomic.h>

#include "../common/crowd.h"
#include "support.h"

enum {
	BACKLOG = 10000,
	DEPTH = 8,
	SPARES = 8,
	TIMEWAIT_CAP = 256,
	OVER_CAP = 6,
};

static struct shim_verbs next;
/* The server's sends go elsewhere, so that only the shared receives reuse its hardware CQs. */
static struct fid_cq *send_cq;
static atomic_bool completions_are_late, qps_are_invalid, resetting, refused;

static int poll_late(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	/* Of the provider's CQs, only the CM QP's have no context. */
	return completions_are_late && cq->cq_context ? 0 : next.poll_cq(cq, count, wc);
}

static struct ibv_qp *create_if_valid(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (!qps_are_invalid)
		return next.create_qp(pd, attr);
	errno = EINVAL;
	return NULL;
}

static void listen_behind_layer(struct pair *pair)
{
	next = *shim_top();
	shim_top()->poll_cq = poll_late;
	shim_top()->create_qp = create_if_valid;
	pair_listen(pair);
}

/* Connects the pair. The server's side takes its receives from the new context of @size. */
static struct fid_ep *connect_shared(struct pair *pair, size_t size)
{
	const struct node *server = &pair->server;
	struct fi_rx_attr attr = { .size = size };
	struct fi_info *request;
	struct fid_ep *srx;

	OK(fi_cq_open(server->domain, &(struct fi_cq_attr){ 0 }, &send_cq, NULL));
	OK(fi_srx_context(server->domain, &attr, &srx, NULL));
	pair->client_ep = connect_to(&pair->client, &pair->name);
	request = expect_event(server->eq, FI_CONNREQ, NULL).info;
	request->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	pair->server_ep = ep_create(server, request);
	fi_freeinfo(request);
	OK(fi_ep_bind(pair->server_ep, &srx->fid, 0));
	OK(fi_ep_bind(pair->server_ep, &server->cq->fid, FI_RECV));
	OK(fi_ep_bind(pair->server_ep, &send_cq->fid, FI_TRANSMIT));
	OK(fi_accept(pair->server_ep, NULL, 0));
	pair_await(pair);
	return srx;
}

static void close_shared(struct fid_ep *srx)
{
	CLOSE(srx);
	CLOSE(send_cq);
}

static void disconnect_and_destroy(struct pair *pair)
{
	const uint64_t before = counter(&pair->server, "qp_destroyed");

	pair_disconnect(pair);
	completions_are_late = false;
	EVENTUALLY(counter(&pair->server, "qp_destroyed") == before + 2);
}

/* Moves one message into each of @count new shared receives, and leaves the server's CQ unread. */
static void fill_shared(const struct pair *pair, struct fid_ep *srx, size_t count)
{
	for (uintptr_t n = 0; n < count; n++) {
		start_recv(&pair->server, srx, 8, n);
		start_send(&pair->client, pair->client_ep, 8, n);
		expect_completion(pair->client.cq, CTX(n));
	}
}

static void expect_a_clean_context(struct pair *pair)
{
	struct fid_ep *srx = connect_shared(pair, DEPTH);

	check_no_completion(pair->server.cq);
	fill_shared(pair, srx, DEPTH);
	expect_each_once(pair->server.cq, 0, 0, DEPTH);
	pair_disconnect(pair);
	close_shared(srx);
}

TEST(unread_shared_receives_outlive_their_qp, .env = "FI_UCM_QP_POOL=0")
{
	struct fid_ep *srx;
	struct pair pair;

	pair_listen(&pair);
	srx = connect_shared(&pair, BACKLOG);
	fill_shared(&pair, srx, BACKLOG);
	disconnect_and_destroy(&pair);
	expect_each_once(pair.server.cq, 0, 0, BACKLOG);
	close_shared(srx);
	pair_close(&pair);
}

TEST(late_flushes_are_not_taken_for_shared_receives, .env = "FI_UCM_QP_POOL=0", .concurrent = true)
{
	struct pair pair;

	listen_behind_layer(&pair);
	pair_connect(&pair);
	for (uintptr_t n = 0; n < DEPTH; n++)
		start_recv(&pair.server, pair.server_ep, 8, n);
	completions_are_late = true;
	disconnect_and_destroy(&pair);
	expect_each_once(pair.server.cq, FI_ECANCELED, 0, DEPTH);
	expect_a_clean_context(&pair);
	pair_close(&pair);
}

/* As mlx5 does with the completions of a QP that is reset. */
static int reset_and_discard(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_wc wc;

	while (qp->srq && attr->qp_state == IBV_QPS_RESET && next.poll_cq(qp->recv_cq, 1, &wc) > 0)
		continue;
	return next.modify_qp(qp, attr, mask);
}

/* The receives complete only during timewait, which ends with a rise of the counter @ending. */
static void complete_during_timewait(const char *ending)
{
	struct fid_ep *srx;
	struct pair pair;

	shim_tap_install();
	next = *shim_top();
	shim_top()->poll_cq = poll_late;
	shim_top()->modify_qp = reset_and_discard;
	pair_listen(&pair);
	srx = connect_shared(&pair, DEPTH);
	fill_shared(&pair, srx, DEPTH);
	completions_are_late = true;
	shim_tap_lose(SHIM_DREQ, SHIM_ALWAYS);
	pair_disconnect(&pair);
	completions_are_late = false;
	shim_tap_lose(SHIM_DREQ, 0);
	EVENTUALLY(counter(&pair.server, ending));
	expect_each_once(pair.server.cq, 0, 0, DEPTH);
	close_shared(srx);
	expect_a_clean_context(&pair);
	pair_close(&pair);
}

TEST(late_shared_receives_survive_the_reset_of_their_qp, .on = TWO, .concurrent = true)
{
	complete_during_timewait("qp_recycled");
}

TEST(late_shared_receives_survive_the_end_of_their_qp, .on = TWO, .env = "FI_UCM_QP_POOL=0",
     .concurrent = true)
{
	complete_during_timewait("qp_destroyed");
}

static struct ibv_qp *_Atomic stopped_qp;
static atomic_uint polls_since_stop;

/* Soft-RoCE never raises IBV_EVENT_QP_LAST_WQE_REACHED, so the provider waits only on others. */
static int query_as_mlx5(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const int err = next.query_device(context, attr);

	attr->vendor_id = 0x02c9;
	attr->vendor_part_id = 0x1017;
	return err;
}

static int note_stop(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (qp->srq && attr->qp_state == IBV_QPS_ERR)
		stopped_qp = qp;
	return next.modify_qp(qp, attr, mask);
}

/* The stopped QP's receives appear at the third poll, and the event follows them. */
static int poll_until_last_wqe(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	struct ibv_qp *qp = stopped_qp;

	if (!qp || cq != qp->recv_cq || ++polls_since_stop != 3)
		return poll_late(cq, count, wc);
	count = next.poll_cq(cq, count, wc);
	stopped_qp = NULL;
	shim_events_raise(qp->context,
	                  &(struct ibv_async_event){ .element.qp = qp,
	                                             .event_type = IBV_EVENT_QP_LAST_WQE_REACHED });
	return count;
}

TEST(shutdown_follows_the_last_shared_receive, .on = TWO, .concurrent = true)
{
	struct completion got;
	struct fid_ep *srx;
	struct pair pair;

	shim_events_install();
	next = *shim_top();
	shim_top()->query_device = query_as_mlx5;
	shim_top()->modify_qp = note_stop;
	shim_top()->poll_cq = poll_until_last_wqe;
	pair_listen(&pair);
	srx = connect_shared(&pair, DEPTH);
	fill_shared(&pair, srx, 1);
	completions_are_late = true;
	OK(fi_shutdown(pair.client_ep, 0));
	expect_event(pair.server.eq, FI_SHUTDOWN, &pair.server_ep->fid);
	/* The adapter shows nothing now, so the provider must have had this before the event. */
	CHECK(next_completion(pair.server.cq, 0, &got) && !got.err);
	completions_are_late = false;
	pair_disconnect(&pair);
	close_shared(srx);
	pair_close(&pair);
}

TEST(shutdown_comes_although_the_last_wqe_event_does_not, .on = TWO, .needs = NEED_SOFT_ROCE,
     .concurrent = true)
{
	struct fid_ep *srx;
	struct pair pair;

	shim_layer_add(&next)->query_device = query_as_mlx5;
	pair_listen(&pair);
	srx = connect_shared(&pair, DEPTH);
	OK(fi_shutdown(pair.client_ep, 0));
	expect_event(pair.server.eq, FI_SHUTDOWN, &pair.server_ep->fid);
	pair_disconnect(&pair);
	close_shared(srx);
	pair_close(&pair);
}

static _Atomic uint32_t destroyed_qpns[OVER_CAP];
static atomic_uint destroyed_count;

static int note_destroy(struct ibv_qp *qp)
{
	const unsigned int index = destroyed_count++;

	if (index < OVER_CAP)
		destroyed_qpns[index] = qp->qp_num;
	return next.destroy_qp(qp);
}

TEST(the_oldest_qps_leave_a_full_timewait, .on = TWO)
{
	uint32_t oldest[OVER_CAP];
	struct fid_ep *eps[TIMEWAIT_CAP + OVER_CAP], *peers[COUNT_OF(eps)];
	struct pair pair;

	shim_tap_install();
	next = *shim_top();
	shim_top()->destroy_qp = note_destroy;
	pair_listen(&pair);
	/* The port scan has made and destroyed trial QPs. */
	destroyed_count = 0;
	for (size_t i = 0; i < COUNT_OF(eps); i++) {
		/* Two sizes, since the cap is on the QPs of all sizes together. */
		pair.client.info->tx_attr->size = pair.client.info->rx_attr->size = DEPTH + i % 2;
		pair.client_ep = NULL;
		pair_connect(&pair);
		eps[i] = pair.client_ep;
		peers[i] = pair.server_ep;
		if (i < OVER_CAP)
			oldest[i] = data_qp(client_adapter).qp->qp_num;
	}
	/* Timewait does not end while the DREQ goes unanswered. */
	shim_tap_lose(SHIM_DREQ, SHIM_ALWAYS);
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		CLOSE(eps[i]);
	EVENTUALLY(counter(&pair.client, "qp_destroyed") >= OVER_CAP);
	CHECK_EQ(counter(&pair.client, "qp_recycled"), 0);
	CHECK_EQ(destroyed_count, OVER_CAP);
	for (size_t i = 0; i < OVER_CAP; i++)
		CHECK_EQ(destroyed_qpns[i], oldest[i]);
	shim_tap_lose(SHIM_DREQ, 0);
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		CLOSE(peers[i]);
	pair.client_ep = pair.server_ep = NULL;
	pair_close(&pair);
}

TEST(a_qp_that_can_never_be_made_does_not_empty_the_pool, .concurrent = true)
{
	struct crowd crowd;
	struct fid_ep *ep;
	struct pair pair;

	listen_behind_layer(&pair);
	crowd_connect(&crowd, &pair, SPARES, DEPTH);
	crowd_close(&crowd);
	qps_are_invalid = true;
	pair.client.info->tx_attr->size = DEPTH + 1;
	CHECK_EQ(try_ep_open(&pair.client, pair.client.info, &ep), -FI_EINVAL);
	CHECK_EQ(counter(&pair.client, "qp_destroyed"), 1);
	pair_close(&pair);
}

static struct ibv_qp *create_and_note(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = next.create_qp(pd, attr);

	if (!qp)
		refused = true;
	return qp;
}

/* Keeps the QP out of the pool until the adapter has run out, and a while longer. */
static int reset_slowly(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (attr->qp_state == IBV_QPS_RESET && !atomic_exchange(&resetting, true)) {
		EVENTUALLY(refused);
		sleep_ms(QUIET_MS);
	}
	return next.modify_qp(qp, attr, mask);
}

TEST(a_full_adapter_waits_for_the_qp_that_is_being_reset, .concurrent = true)
{
	struct fid_ep *eps[2];
	struct pair pair;

	shim_slow_install();
	next = *shim_top();
	shim_top()->create_qp = create_and_note;
	shim_top()->modify_qp = reset_slowly;
	pair_listen(&pair);
	shim_slow_limit_qps(COUNT_OF(eps));
	pair_cycle(&pair);
	EVENTUALLY(resetting);
	pair.client.info->tx_attr->size = DEPTH;
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		OK(try_ep_open(&pair.client, pair.client.info, &eps[i]));
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		CLOSE(eps[i]);
	pair_close(&pair);
}
