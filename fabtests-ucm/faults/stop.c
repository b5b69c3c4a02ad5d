/* SPDX-License-Identifier: BSD-2-Clause */
/* An adapter that is slow to stop a QP. The peer's end waits for that, and no reader of an EQ. */
#include <stdatomic.h>

#include "support.h"

#define DREQ_COPIES 3

static struct shim_verbs next;
static struct ibv_qp *_Atomic closer_qp, *_Atomic other_qp;
static atomic_uint early_dreqs, early_dreps, stops;

/* The other side's stop lasts until the DREQ has been answered, or resent for want of that. */
static int slow_stop(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	const bool stop = (mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_ERR;

	if (stop && qp == closer_qp) {
		sleep_ms(50);
		early_dreqs = shim_tap_sent(SHIM_DREQ);
		closer_qp = NULL;
		stops++;
	} else if (stop && qp == other_qp) {
		while (!shim_tap_sent(SHIM_DREP) && shim_tap_sent(SHIM_DREQ) < DREQ_COPIES)
			sleep_ms(1);
		early_dreps = shim_tap_sent(SHIM_DREP);
		other_qp = NULL;
		stops++;
	}
	return next.modify_qp(qp, attr, mask);
}

static void shut_down_slowly(void)
{
	struct pair pair;

	shim_tap_install();
	next = *shim_top();
	shim_top()->modify_qp = slow_stop;
	pair_open(&pair);
	closer_qp = data_qp(client_adapter).qp;
	other_qp = data_qp(server_adapter).qp;

	OK(fi_shutdown(pair.client_ep, 0));
	EVENTUALLY(shim_tap_sent(SHIM_DREP) && stops == 2);
	expect_event(pair.server.eq, FI_SHUTDOWN, &pair.server_ep->fid);
	expect_event(pair.client.eq, FI_SHUTDOWN, &pair.client_ep->fid);
	pair_close(&pair);
}

TEST(dreq_waits_for_the_qp_to_stop, .on = TWO, .concurrent = true)
{
	shut_down_slowly();
	CHECK(!early_dreqs);
}

TEST(drep_waits_for_the_qp_to_stop, .on = TWO, .concurrent = true)
{
	shut_down_slowly();
	CHECK(!early_dreps);
}

static struct ibv_cq *_Atomic unflushed_cq;
static _Thread_local unsigned int own_polls;

static int poll_unflushed(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	if (cq != unflushed_cq)
		return next.poll_cq(cq, count, wc);
	own_polls++;
	return 0;
}

/* Returns the most polls for the server's missing flush that one fi_eq_read() made. */
static unsigned int read_during_a_flush(struct pair *pair)
{
	unsigned int most = 0;
	struct event event;
	bool ended = false;

	pair_connect(pair);
	start_recv(&pair->server, pair->server_ep, MESSAGE_SIZE, 1);
	unflushed_cq = data_qp(server_adapter).qp->recv_cq;
	/* This gives the thread the lease, so that it is the one to receive the DREQ. */
	check_no_event(pair->server.eq);
	OK(fi_shutdown(pair->client_ep, 0));
	while (!ended && !most) {
		own_polls = 0;
		ended = next_event(pair->server.eq, 0, &event);
		most = own_polls;
	}
	unflushed_cq = NULL;
	if (!ended)
		expect_event(pair->server.eq, FI_SHUTDOWN, &pair->server_ep->fid);
	expect_cq_error(pair->server.cq, FI_ECANCELED, CTX(1));
	pair_disconnect(pair);
	return most;
}

TEST(an_eq_read_does_not_wait_for_a_flush, .on = TWO)
{
	struct pair pair;
	unsigned int polls;

	shim_tap_install();
	next = *shim_top();
	shim_top()->poll_cq = poll_unflushed;
	pair_listen(&pair);
	/* A worker stops the QP whenever the machine makes that look slow. */
	EVENTUALLY((polls = read_during_a_flush(&pair)));
	CHECK_LE(polls, 2);
	pair_close(&pair);
}
