/* SPDX-License-Identifier: BSD-2-Clause */
/* What closed and refused endpoints leave behind in hardware CQs and in the pool. */
#include <stdatomic.h>

#include "../common/crowd.h"
#include "support.h"

enum {
	BACKLOG = 10000,
	DEPTH = 8,
	SPARES = 8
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

TEST(late_receives_of_one_context_do_not_reach_the_next, .env = "FI_UCM_QP_POOL=0",
     .concurrent = true)
{
	struct fid_ep *srx;
	struct pair pair;

	listen_behind_layer(&pair);
	srx = connect_shared(&pair, DEPTH);
	fill_shared(&pair, srx, DEPTH);
	completions_are_late = true;
	disconnect_and_destroy(&pair);
	close_shared(srx);
	expect_a_clean_context(&pair);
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
