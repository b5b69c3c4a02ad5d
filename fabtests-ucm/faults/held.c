/* SPDX-License-Identifier: BSD-2-Clause */
/* What a process holds for many endpoints, and what it gives back. */
#include <dirent.h>
#include <stdatomic.h>

#include "../common/crowd.h"
#include "support.h"

#define MLX5_MAX_CQE 4194303
#define CQ_ENTRIES_MAX 65535
/* The pretended queues of four endpoints fill the largest hardware CQ. */
#define DEEP 8190
#define MANY 45

static struct shim_verbs next;
static atomic_long entries, largest, polls;
static atomic_int refused_above = MLX5_MAX_CQE;

static int mlx5_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const int err = next.query_device(context, attr);

	attr->max_cqe = MLX5_MAX_CQE;
	return err;
}

/* Queues are reported as large as they were asked for, but are small, to keep the test cheap. */
static struct ibv_cq *mlx5_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq;

	errno = ENOMEM;
	if (cqe > refused_above)
		return NULL;
	cq = next.create_cq(context, cqe < DEEP ? cqe : 64, cq_context, channel, comp_vector);
	if (!cq || cqe < DEEP)
		return cq;
	cq->cqe = cqe;
	entries += cqe;
	if (cqe > largest)
		largest = cqe;
	return cq;
}

static int mlx5_destroy_cq(struct ibv_cq *cq)
{
	const int cqe = cq->cqe, err = next.destroy_cq(cq);

	if (cqe >= DEEP)
		entries -= cqe;
	return err;
}

static struct ibv_qp *mlx5_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr small = *attr;

	if (attr->qp_type != IBV_QPT_RC || attr->cap.max_recv_wr != DEEP)
		return next.create_qp(pd, attr);
	small.cap.max_send_wr = small.cap.max_recv_wr = 8;
	return next.create_qp(pd, &small);
}

static _Thread_local bool counts_polls;

static int counted_poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
	polls += counts_polls;
	return next.poll_cq(cq, room, wcs);
}

static void present_mlx5(void)
{
	struct shim_verbs *top = shim_top();

	next = *top;
	top->query_device = mlx5_query_device;
	top->create_cq = mlx5_create_cq;
	top->destroy_cq = mlx5_destroy_cq;
	top->create_qp = mlx5_create_qp;
	top->poll_cq = counted_poll_cq;
}

static void open_deep(struct node *node, struct fid_ep **eps, size_t count)
{
	node->info->tx_attr->size = node->info->rx_attr->size = DEEP;
	for (size_t i = 0; i < count; i++)
		eps[i] = ep_open(node, NULL);
}

static void close_all(struct fid_ep **eps, size_t count)
{
	for (size_t i = 0; i < count; i++)
		CLOSE(eps[i]);
}

TEST(hardware_cqs_are_capped_and_given_back, .on = ONE, .concurrent = true)
{
	struct fid_ep *eps[MANY];
	struct node node;

	present_mlx5();
	node_open(&node, client_adapter);
	open_deep(&node, eps, MANY);
	CHECK_EQ(largest, CQ_ENTRIES_MAX);
	CHECK_LE((long)MANY * 2 * DEEP, entries);
	close_all(eps, MANY);
	/* What stays is an empty one, and those of a few spare QPs. */
	CHECK_LE(entries, 3 * CQ_ENTRIES_MAX);
	counts_polls = true;
	check_no_completion(node.cq);
	CHECK_EQ(polls, 0);
	node_close(&node);
}

TEST(a_smaller_hardware_cq_is_tried_when_a_large_one_is_refused, .on = ONE, .concurrent = true)
{
	struct fid_ep *eps[5];
	struct node node;

	present_mlx5();
	node_open(&node, client_adapter);
	refused_above = 2 * DEEP + 2;
	open_deep(&node, eps, 4);
	refused_above--;
	CHECK_EQ(try_ep_open(&node, node.info, &eps[4]), -FI_ENOMEM);
	close_all(eps, 4);
	node_close(&node);
}

TEST(every_hardware_cq_of_many_is_read_and_wakes_a_reader, .on = ONE, .concurrent = true)
{
	struct crowd crowd;
	struct pair pair;

	present_mlx5();
	pair_listen(&pair);
	crowd_connect(&crowd, &pair, MANY / 2, DEEP);
	for (size_t i = 0; i < crowd.count; i++)
		exchange(&pair.client, crowd.clients[i], &pair.server, crowd.servers[i]);
	crowd_close(&crowd);
	pair_close(&pair);
}

/* The pool keeps the first QPs to come back, and here each of those is in another hardware CQ. */
TEST(kept_qps_do_not_pin_hardware_cqs, .on = ONE, .env = "FI_UCM_QP_POOL=12", .concurrent = true)
{
	struct crowd crowd;
	struct pair pair;
	const size_t count = 49, stride = 4;

	present_mlx5();
	pair_listen(&pair);
	crowd_connect(&crowd, &pair, count, DEEP);
	CHECK_LE(24 * CQ_ENTRIES_MAX, entries);
	for (size_t i = 0; i < count; i++) {
		CLOSE(crowd.clients[i * stride % count]);
		CLOSE(crowd.servers[i * stride % count]);
	}
	crowd.count = 0;
	crowd_close(&crowd);
	EVENTUALLY(counter(&pair.client, "qp_destroyed") >= 2 * count - 12);
	EVENTUALLY(entries <= 10L * CQ_ENTRIES_MAX);
	pair_close(&pair);
}

static size_t descriptor_count(void)
{
	DIR *directory = opendir("/proc/self/fd");
	size_t count = 0;

	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

TEST(a_cq_without_a_wait_object_takes_no_descriptor, .on = ONE, .concurrent = true)
{
	struct fid_ep *ep;
	struct node node;
	size_t before;

	node_open(&node, client_adapter);
	before = descriptor_count();
	node_reopen_cq(&node, (struct fi_cq_attr){ .wait_obj = FI_WAIT_NONE });
	ep = ep_open(&node, NULL);
	/* The node's first CQ had a completion channel and an eventfd. */
	CHECK_EQ(descriptor_count(), before - 2);
	CLOSE(ep);
	node_close(&node);
}

TEST(a_thread_that_waits_for_an_event_serves_the_keepalive, .on = TWO, .env = SHORT_KEEPALIVE,
     .concurrent = true)
{
	struct event event;
	struct pair pair;

	pair_open(&pair);
	while (counter(&pair.server, "received_ping") + counter(&pair.server, "received_pong") < 2)
		CHECK(!next_event(pair.server.eq, 2500, &event));
	pair_exchange(&pair);
	pair_close(&pair);
}
