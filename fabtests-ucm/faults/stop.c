/* SPDX-License-Identifier: BSD-2-Clause */
/* An adapter that is slow to stop a QP. The peer must not hear of the end before that. */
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
