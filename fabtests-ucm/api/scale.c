/* SPDX-License-Identifier: BSD-2-Clause */
/* Many connections at once, and many in turn. */
#include <pthread.h>

#include "../common/crowd.h"

#define CROWD (THREAD_SANITIZED ? 40 : SANITIZED ? 200 : 1000)

/* Sends @each messages on every connection before reading any completion. */
static void flood(const struct crowd *crowd, size_t each)
{
	const struct pair *p = crowd->pair;
	const size_t total = crowd->count * each;

	for (size_t n = 0; n < total; n++) {
		start_recv(&p->server, crowd->servers[n / each], 8, n);
		start_send(&p->client, crowd->clients[n / each], 8, n);
	}
	expect_each_once(p->server.cq, 0, 0, total);
	expect_each_once(p->client.cq, 0, 0, total);
}

TEST(a_thousand_connections_at_once, .on = BOTH, .deadline = 300)
{
	struct crowd crowd;
	struct pair p;

	pair_listen(&p);
	crowd_connect(&crowd, &p, CROWD, 4);
	flood(&crowd, 1);
	for (size_t i = 0; i < crowd.count; i++)
		OK(fi_shutdown(i % 2 ? crowd.clients[i] : crowd.servers[i], 0));
	expect_event_on_each(p.server.eq, FI_SHUTDOWN, crowd.servers, crowd.count);
	expect_event_on_each(p.client.eq, FI_SHUTDOWN, crowd.clients, crowd.count);
	await_cm_traffic();
	check_no_event(p.server.eq);
	crowd_close(&crowd);
	pair_close(&p);
}

TEST(a_storm_through_the_smallest_cm_qp, .on = TWO, .env = "FI_UCM_QP_SIZE=16")
{
	struct crowd crowd;
	struct pair p;

	pair_listen(&p);
	crowd_connect(&crowd, &p, 100, 4);
	crowd_close(&crowd);
	pair_close(&p);
}

/* The sizes are rxm's. More completions wait than any one CQ of the adapter holds. */
TEST(a_cq_larger_than_the_adapters, .deadline = 300)
{
	const struct fi_cq_attr attr = { .size = 262144, .wait_obj = FI_WAIT_FD };
	const size_t each = 34;
	struct crowd crowd;
	struct pair p;

	pair_listen(&p);
	node_reopen_cq(&p.client, attr);
	node_reopen_cq(&p.server, attr);
	crowd_connect(&crowd, &p, CROWD, 128);
	flood(&crowd, each);
	crowd_close(&crowd);
	pair_close(&p);
}

TEST(a_tiny_cq_under_many_endpoints, .on = BOTH)
{
	const struct fi_cq_attr attr = { .size = 1, .wait_obj = FI_WAIT_FD };
	const size_t each = 32;
	struct crowd crowd;
	struct pair p;

	pair_listen(&p);
	node_reopen_cq(&p.client, attr);
	node_reopen_cq(&p.server, attr);
	crowd_connect(&crowd, &p, 40, each);
	flood(&crowd, each);

	for (size_t n = 0; n < crowd.count * each; n++)
		start_recv(&p.server, crowd.servers[n / each], 8, n);
	for (size_t i = 0; i < crowd.count; i++)
		OK(fi_shutdown(crowd.clients[i], 0));
	expect_each_once(p.server.cq, FI_ECANCELED, 0, crowd.count * each);
	check_no_completion(p.server.cq);
	crowd_close(&crowd);
	pair_close(&p);
}

struct holdings {
	size_t qps, cqs, mrs, pds, contexts, fds;
};

static struct holdings take_stock(void)
{
	return (struct holdings){ count_rdma("qp"), count_rdma("cq"),  count_rdma("mr"),
		                  count_rdma("pd"), count_rdma("ctx"), count_fds("") };
}

static void cycle(struct pair *p, int rounds)
{
	for (int round = 0; round < rounds; round++) {
		pair_connect(p);
		pair_exchange(p);
		pair_disconnect(p);

		p->client_ep = connect_to(&p->client, &p->name);
		reject(p->pep, expect_event(p->server.eq, FI_CONNREQ, NULL).info, NULL, 0);
		expect_error(p->client.eq, FI_ECONNREFUSED, NULL);
		pair_disconnect(p);
	}
}

TEST(connection_cycles_return_to_the_baseline, .on = BOTH, .env = "FI_UCM_QP_POOL=0")
{
	size_t qps, fds;
	struct pair p;

	pair_listen(&p);
	qps = count_rdma("qp");
	cycle(&p, 1);
	fds = count_fds("");
	cycle(&p, 25);
	EVENTUALLY(count_rdma("qp") == qps);
	CHECK_EQ(count_fds(""), fds);
	pair_close(&p);
}

static void open_cycle_close(int rounds)
{
	struct pair p;

	pair_listen(&p);
	cycle(&p, rounds);
	pair_close(&p);
}

static void *allocate_and_meet(void *barrier)
{
	void *volatile block = malloc(1);

	pthread_barrier_wait(barrier);
	free(block);
	return NULL;
}

/*
 * The C library keeps some memory for each thread that it has ever had at once, and the load
 * decides how many workers the provider starts. A thread's block of the provider's thread-local
 * variables is freed only when its stack is used again.
 */
static void warm_up_threads(void)
{
	pthread_barrier_t barrier;
	pthread_t threads[16];

	OK(pthread_barrier_init(&barrier, NULL, COUNT_OF(threads)));
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		OK(pthread_create(&threads[i], NULL, allocate_and_meet, &barrier));
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		OK(pthread_join(threads[i], NULL));
	OK(pthread_barrier_destroy(&barrier));
}

TEST(closing_the_fabric_returns_everything, .on = BOTH)
{
	/* The allocator keeps freed blocks for each thread, which count as in use. */
	const size_t slack = SANITIZED ? 1024 : 32768;
	struct holdings before, after;
	size_t heap;

	/* The first use may load libraries and list devices, which stay. */
	open_cycle_close(1);
	warm_up_threads();
	before = take_stock();
	heap = heap_in_use();
	for (int i = 0; i < 5; i++)
		open_cycle_close(5);
	warm_up_threads();
	CHECK_LE(heap_in_use(), heap + slack);
	after = take_stock();
	CHECK_MEM(&after, &before, sizeof(before));
	/* The kernel lists a thread for a moment after it was joined. */
	EVENTUALLY(count_threads() == 1);
}
