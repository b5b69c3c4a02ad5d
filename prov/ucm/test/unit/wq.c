/* SPDX-License-Identifier: BSD-2-Clause */
/* Work queues and the software CQ, on an adapter whose completions each test makes itself. */
#include <criterion/criterion.h>

#include "base/macros.h"
#include "wq/send_check.h"
#include "wq/wq.h"

#define SIZE 8
#define LOG_MAX 4096
#define QPN 7

/* What was posted, in order. */
static struct posted {
	uint64_t wr_id;
	uint32_t qpn;
	uint64_t addr;
	bool signalled;
	bool zero_write;
} posted[LOG_MAX];
static size_t post_count;
static int post_error;
static struct ibv_wc completions[LOG_MAX];
static size_t completed, polled;
static unsigned int failures, probes_done, checks_wanted;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (!post_error)
		posted[post_count++] = (struct posted){ wr->wr_id, qp->qp_num, 0,
			                                wr->send_flags & IBV_SEND_SIGNALED,
			                                wr->opcode == IBV_WR_RDMA_WRITE };
	return post_error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	posted[post_count++] =
	        (struct posted){ wr->wr_id, qp->qp_num, wr->sg_list->addr, true, false };
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
	int count = 0;

	while (count < room && polled < completed)
		wcs[count++] = completions[polled++];
	return count;
}

static struct ibv_context context = {
	.ops = { .post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq }
};
static struct ibv_cq cq = { .context = &context, .cqe = LOG_MAX };
static struct ibv_qp qp = { .context = &context, .qp_num = QPN };
static struct ucm_hwcq hwcq = { .cq = &cq, .reserved = 1, .users = 1 };
static struct ucm_dev dev = { .lock = UCM_LOCK_INITIALIZER(UCM_RANK_LEAF),
	                      .port.attr.max_cqe = LOG_MAX };
static struct ucm_swcq swcq;

static void on_failed(struct ucm_wq *wq)
{
	failures++;
}

static void on_probe_done(struct ucm_wq *wq)
{
	probes_done++;
}

static void on_check_wanted(struct ucm_swcq *wanting)
{
	checks_wanted++;
}

static const struct ucm_wq_ops send_ops = { .failed = on_failed, .probe_done = on_probe_done };
static struct ucm_wq sq = { .size = SIZE, .ops = &send_ops }, rq = { .size = SIZE };

static void setup(void)
{
	cr_assert_eq(ucm_swcq_open(&swcq, &dev, FI_WAIT_NONE, 0), 0);
	TAILQ_INSERT_TAIL(&swcq.set.hwcqs, &hwcq, link);
	swcq.schedule_check = on_check_wanted;
	cr_assert_eq(ucm_wq_attach(&sq, &swcq, &qp, false), 0);
	cr_assert_eq(ucm_wq_attach(&rq, &swcq, &qp, true), 0);
}

static void teardown(void)
{
	ucm_wq_detach(&sq);
	ucm_wq_detach(&rq);
	TAILQ_INIT(&swcq.set.hwcqs);
	ucm_swcq_close(&swcq);
}

TestSuite(wq, .init = setup, .fini = teardown);

static char contexts[LOG_MAX];

static ssize_t send_one(size_t n, uint64_t flags)
{
	return ucm_wq_send(&sq, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND },
	                   &(struct ucm_post){ .context = &contexts[n], .flags = flags });
}

static ssize_t recv_one(size_t n)
{
	struct ibv_recv_wr wr = { .sg_list = &(struct ibv_sge){ .addr = n }, .num_sge = 1 };

	return ucm_wq_recv(&rq, &wr,
	                   &(struct ucm_post){ .context = &contexts[n], .flags = FI_COMPLETION });
}

static void complete(size_t post, enum ibv_wc_status status)
{
	cr_assert(post < post_count && (posted[post].signalled || status));
	completions[completed++] = (struct ibv_wc){ .wr_id = posted[post].wr_id,
		                                    .qp_num = posted[post].qpn,
		                                    .status = status };
}

/* Copies out the next entry, as a read of the CQ would take it. */
static bool entry_take(struct ucm_wr *entry)
{
	struct ucm_wr *wr;

	ucm_swcq_lock(&swcq);
	ucm_swcq_drain_all(&swcq);
	wr = STAILQ_FIRST(&swcq.done);
	if (wr) {
		*entry = *wr;
		STAILQ_REMOVE_HEAD(&swcq.done, link);
		swcq.done_count--;
		ucm_wr_put(&swcq, wr);
	}
	ucm_swcq_unlock(&swcq);
	return wr;
}

static void expect_entry(size_t n, int err)
{
	struct ucm_wr entry;

	cr_assert(entry_take(&entry), "no entry for operation %zu", n);
	cr_assert_eq(entry.context, &contexts[n]);
	cr_assert_eq(entry.err, err);
}

static void expect_empty(void)
{
	cr_assert_not(entry_take(&(struct ucm_wr){ 0 }));
}

Test(wq, a_full_queue_polls_for_room)
{
	for (size_t n = 0; n < SIZE; n++)
		cr_assert_eq(send_one(n, 0), 0);
	cr_assert_eq(send_one(SIZE, 0), -FI_EAGAIN);
	complete(0, IBV_WC_SUCCESS);
	cr_assert_eq(send_one(SIZE, 0), 0);
	expect_empty();
}

Test(wq, an_unread_cq_holds_the_sender_back)
{
	size_t sent = 0;

	for (; !send_one(sent, FI_COMPLETION); sent++) {
		cr_assert_lt(sent, swcq.done_limit + SIZE);
		complete(sent, IBV_WC_SUCCESS);
	}
	cr_assert_geq(sent, swcq.done_limit);
	for (size_t n = 0; n < sent; n++)
		expect_entry(n, 0);
}

Test(wq, one_completion_retires_the_unsignalled_sends_before_it)
{
	sq.sparse_signals = true;
	for (size_t n = 0; n < SIZE / 2; n++) {
		cr_assert_eq(send_one(n, 0), 0);
		cr_assert_eq(posted[n].signalled, n == SIZE / 2 - 1);
	}
	complete(SIZE / 2 - 1, IBV_WC_SUCCESS);
	cr_assert_eq(ucm_wq_collect(&sq), 0);
	expect_empty();
}

Test(wq, a_failure_is_reported_even_if_success_would_not_be)
{
	cr_assert_eq(send_one(0, 0), 0);
	cr_assert_eq(send_one(1, 0), 0);
	complete(0, IBV_WC_RETRY_EXC_ERR);
	complete(1, IBV_WC_WR_FLUSH_ERR);
	expect_entry(0, FI_ETIMEDOUT);
	expect_entry(1, FI_ECANCELED);
	cr_assert_eq(failures, 1);
}

Test(wq, a_queue_in_error_cancels_without_posting)
{
	ucm_wq_set_error(&rq);
	cr_assert_eq(recv_one(0), 0);
	cr_assert_eq(post_count, 0);
	expect_entry(0, FI_ECANCELED);
}

Test(wq, a_refused_post_leaves_nothing_pending)
{
	post_error = EINVAL;
	cr_assert_eq(send_one(0, FI_COMPLETION), -FI_EINVAL);
	cr_assert_eq(ucm_wq_collect(&sq), 0);
	expect_empty();
}

Test(wq, the_late_completion_of_a_cancelled_request_matches_no_later_one)
{
	cr_assert_eq(recv_one(0), 0);
	ucm_wq_cancel(&rq);
	expect_entry(0, FI_ECANCELED);
	cr_assert_eq(recv_one(1), 0);
	complete(0, IBV_WC_SUCCESS);
	expect_empty();
	complete(1, IBV_WC_SUCCESS);
	expect_entry(1, 0);
}

Test(wq, an_error_without_a_context_is_dropped_on_request)
{
	swcq.needs_context = true;
	ucm_wq_set_error(&sq);
	cr_assert_eq(ucm_wq_send(&sq, &(struct ibv_send_wr){ 0 }, &(struct ucm_post){ 0 }), 0);
	cr_assert_eq(send_one(1, 0), 0);
	expect_entry(1, FI_ECANCELED);
	expect_empty();
}

Test(wq, a_probe_is_posted_once_and_never_shown)
{
	cr_assert(ucm_wq_probe(&sq));
	cr_assert_not(ucm_wq_probe(&sq));
	cr_assert(post_count == 1 && posted[0].zero_write);
	cr_assert_eq(probes_done, 0);
	complete(0, IBV_WC_SUCCESS);
	expect_empty();
	cr_assert_eq(probes_done, 1);
}

Test(wq, the_check_posts_one_write_behind_a_stalled_send)
{
	cr_assert_eq(send_one(0, 0), 0);
	cr_assert_eq(checks_wanted, 1);
	ucm_send_check(&swcq);
	cr_assert_eq(post_count, 1);
	ucm_send_check(&swcq);
	ucm_send_check(&swcq);
	cr_assert(post_count == 2 && posted[1].zero_write);
	cr_assert_eq(checks_wanted, 4);

	complete(1, IBV_WC_SUCCESS);
	ucm_send_check(&swcq);
	cr_assert_eq(checks_wanted, 4, "an idle queue must need no more checks");
}

Test(wq, a_moved_queue_posts_its_receives_again)
{
	static struct ibv_qp other = { .context = &context, .qp_num = QPN + 1 };

	cr_assert_eq(ucm_wq_save(&rq), 0);
	cr_assert_eq(recv_one(1), 0);
	cr_assert_eq(recv_one(2), 0);
	cr_assert_eq(ucm_wq_move(&rq, &other), 0);
	cr_assert(post_count == 4 && posted[2].addr == 1 && posted[3].addr == 2);
	complete(0, IBV_WC_WR_FLUSH_ERR);
	expect_empty();
	complete(2, IBV_WC_SUCCESS);
	complete(3, IBV_WC_SUCCESS);
	expect_entry(1, 0);
	expect_entry(2, 0);
}

Test(wq, the_records_of_a_closed_queue_are_freed_and_those_in_use_are_not)
{
	struct ibv_qp other_qp = { .context = &context, .qp_num = QPN + 1 };
	struct ibv_recv_wr wr = { .sg_list = &(struct ibv_sge){ 0 }, .num_sge = 1 };
	struct ucm_wq deep = { .size = LOG_MAX - 1 };

	cr_assert_eq(ucm_wq_attach(&deep, &swcq, &other_qp, true), 0);
	for (size_t i = 0; i < deep.size; i++)
		cr_assert_eq(ucm_wq_recv(&deep, &wr, &(struct ucm_post){ .context = &contexts[i] }),
		             0);
	cr_assert_eq(recv_one(1), 0);
	ucm_wq_cancel(&deep);
	ucm_wq_detach(&deep);
	for (size_t i = 0; i < deep.size; i++)
		expect_entry(i, FI_ECANCELED);
	cr_assert_geq(swcq.wr_count, LOG_MAX);

	ucm_swcq_lock(&swcq);
	ucm_swcq_drain(&swcq);
	ucm_swcq_unlock(&swcq);
	cr_assert_eq(swcq.wr_count, 1024);
	cr_assert_eq(swcq.spare_count, 1023);
	complete(LOG_MAX - 1, IBV_WC_SUCCESS);
	expect_entry(1, 0);
}

/* Choosing among them reads the clock, which costs more than the poll. */
Test(wq, a_poll_chooses_only_while_many_hardware_cqs_are_in_use)
{
	struct ucm_hwcq others[UCM_HWCQS_FEW + 1] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(others); i++, swcq.set.count++) {
		others[i].cq = &cq;
		TAILQ_INSERT_TAIL(&swcq.set.hwcqs, &others[i], link);
		ucm_hwcq_set_count_user(&swcq.set, &others[i], 1);
		ucm_hwcq_set_count_user(&swcq.set, &others[i], 1);
	}
	ucm_swcq_lock(&swcq);
	for (int users = 2; users >= 0; users--) {
		swcq.set.polled_at = 0;
		ucm_swcq_drain(&swcq);
		cr_assert_eq(swcq.set.polled_at != 0, users != 0);
		if (users)
			ucm_hwcq_set_count_user(&swcq.set, &others[0], -1);
	}
	ucm_swcq_unlock(&swcq);
	TAILQ_INIT(&swcq.set.hwcqs);
}
