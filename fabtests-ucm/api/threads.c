/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Threads that make random calls on shared objects. libfabric forbids closing an object during a
 * call on it, so a lock per slot is shared for calls and exclusive for opening and closing.
 * TEST_SEED repeats the choices, though not the timing.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "../common/dgram.h"

enum {
	THREADS = 4,
	SLOTS = 12,
	CONTEXTS = 1 << 20,
	RUN_MS = 4000
};
/* Every send finds a receive, or closing would spend the run waiting for sends to finish. */
enum {
	SENDS_MAX = 16
};

struct slot {
	pthread_rwlock_t lock;
	struct fid_ep *ep;
	atomic_uint sends;
};

/* Relaxed atomics, so that the test's own accounting orders nothing for the race detector. */
#define BUMP(count) atomic_fetch_add_explicit(&(count), 1, memory_order_relaxed)

static struct pair p;
static struct slot slots[2][SLOTS];
static atomic_uchar posted[CONTEXTS], returned[CONTEXTS];
static atomic_uint next_context, connections, successes;

static struct node *node_of(int side)
{
	return side ? &p.server : &p.client;
}

static unsigned int pick(unsigned int *seed, unsigned int bound)
{
	return (unsigned int)rand_r(seed) % bound;
}

static void run_threads(void *(*body)(void *))
{
	const char *text = getenv("TEST_SEED");
	const unsigned int seed = (unsigned int)(text ? strtoul(text, NULL, 0) : now_ms());
	unsigned int seeds[THREADS];
	pthread_t threads[THREADS];

	note("TEST_SEED=%u", seed);
	for (unsigned int i = 0; i < THREADS; i++) {
		seeds[i] = seed + i;
		OK(pthread_create(&threads[i], NULL, body, &seeds[i]));
	}
	for (unsigned int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}

static void post(const struct node *node, struct fid_ep *ep, bool send)
{
	const unsigned int n = BUMP(next_context);

	if (n < CONTEXTS && !(send ? fi_send(ep, node->buf, 8, node->desc, 0, CTX(n))
	                           : fi_recv(ep, node->buf + 64, 8, node->desc, 0, CTX(n))))
		BUMP(posted[n]);
}

/* Another thread may take an error entry between the two calls. */
static bool reap(struct fid_cq *cq, int timeout)
{
	struct fi_cq_data_entry entries[8];
	char data[64];
	struct fi_cq_err_entry error = { .err_data = data, .err_data_size = sizeof(data) };
	const ssize_t count = fi_cq_sread(cq, entries, COUNT_OF(entries), NULL, timeout);

	for (ssize_t i = 0; i < count; i++) {
		BUMP(returned[(uintptr_t)entries[i].op_context]);
		BUMP(successes);
	}
	if (count == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
		BUMP(returned[(uintptr_t)error.op_context]);
	return count != -FI_EAGAIN;
}

static void replace(struct slot *slot, struct fid_ep *ep)
{
	struct fid_ep *old;

	OK(pthread_rwlock_wrlock(&slot->lock));
	old = slot->ep;
	slot->ep = ep;
	slot->sends = 0;
	OK(pthread_rwlock_unlock(&slot->lock));
	if (old)
		CLOSE(old);
}

static struct fid_ep *open_with_receives(const struct node *node, struct fi_info *info)
{
	struct fid_ep *ep = ep_open(node, info);

	for (int i = 0; i < SENDS_MAX; i++)
		post(node, ep, false);
	return ep;
}

static void reconnect(struct slot *slot)
{
	struct fid_ep *ep = open_with_receives(&p.client, NULL);

	OK(fi_connect(ep, &p.name, NULL, 0));
	replace(slot, ep);
}

static void answer(struct fi_info *request, unsigned int *seed)
{
	struct fid_ep *ep;

	if (!pick(seed, 8)) {
		reject(p.pep, request, NULL, 0);
		return;
	}
	ep = open_with_receives(&p.server, request);
	fi_freeinfo(request);
	OK(fi_accept(ep, NULL, 0));
	replace(&slots[1][pick(seed, SLOTS)], ep);
}

static void read_event(int side, unsigned int *seed)
{
	struct fid_eq *eq = node_of(side)->eq;
	char data[8];
	struct fi_eq_err_entry error = { .err_data = data, .err_data_size = sizeof(data) };
	struct fi_eq_cm_entry entry;
	uint32_t type;
	const ssize_t ret = fi_eq_sread(eq, &type, &entry, sizeof(entry), (int)pick(seed, 3), 0);

	if (ret == -FI_EAVAIL)
		fi_eq_readerr(eq, &error, 0);
	else if (ret > 0 && type == FI_CONNREQ)
		answer(entry.info, seed);
	else if (ret > 0 && type == FI_CONNECTED)
		BUMP(connections);
}

static void use(int side, struct slot *slot, unsigned int *seed)
{
	struct name name = { .len = sizeof(name.in6) };
	const unsigned int choice = pick(seed, 40);

	OK(pthread_rwlock_rdlock(&slot->lock));
	if (slot->ep && choice == 0)
		OK(fi_shutdown(slot->ep, 0));
	else if (slot->ep && choice == 1)
		fi_getpeer(slot->ep, &name, &name.len);
	else if (slot->ep && choice == 2)
		name_of(&slot->ep->fid);
	else if (slot->ep)
		post(node_of(side), slot->ep, choice % 2 && BUMP(slot->sends) < SENDS_MAX);
	OK(pthread_rwlock_unlock(&slot->lock));
}

static void touch_shared_objects(struct node *node)
{
	struct fid *queues[] = { &node->eq->fid, &node->cq->fid };
	struct fid_mr *mr;

	fi_trywait(node->fabric, queues, COUNT_OF(queues));
	OK(fi_cq_signal(node->cq));
	OK(fi_mr_reg(node->domain, node->buf + 4096, 4096, FI_SEND, 0, 0, 0, &mr, NULL));
	CLOSE(mr);
	counter(node, "connects");
}

/* A slow machine gets longer than @ms, until @count has reached @least and so means something. */
static bool goes_on(uint64_t start, uint64_t ms, atomic_uint *count, unsigned int least)
{
	const bool enough = atomic_load_explicit(count, memory_order_relaxed) >= least;

	return now_ms() < start + (enough ? ms : PATIENCE_MS);
}

static void *call_at_random(void *seed)
{
	for (const uint64_t start = now_ms(); goes_on(start, RUN_MS, &connections, 50);) {
		const int side = (int)pick(seed, 2);
		struct slot *slot = &slots[side][pick(seed, SLOTS)];
		const unsigned int choice = pick(seed, 100);

		if (choice < 4 && !side)
			reconnect(slot);
		else if (choice == 4)
			replace(slot, NULL);
		else if (choice == 5)
			touch_shared_objects(node_of(side));
		else if (choice < 25)
			read_event(side, seed);
		else if (choice < 45)
			reap(node_of(side)->cq, (int)pick(seed, 2));
		else
			use(side, slot, seed);
	}
	return NULL;
}

TEST(random_calls_on_shared_objects, .on = BOTH)
{
	pair_listen(&p);
	p.client.info->tx_attr->size = p.client.info->rx_attr->size = (size_t)2 * SENDS_MAX;
	for (int i = 0; i < 2 * SLOTS; i++)
		OK(pthread_rwlock_init(&slots[i % 2][i / 2].lock, NULL));
	run_threads(call_at_random);

	for (int i = 0; i < 2 * SLOTS; i++)
		replace(&slots[i % 2][i / 2], NULL);
	for (int side = 0; side < 2; side++) {
		while (reap(node_of(side)->cq, 0))
			;
	}
	note("%u connections, %u of %u operations succeeded", connections, successes, next_context);
	CHECK(connections >= 50 && successes > 0);
	for (unsigned int n = 0; n < next_context && n < CONTEXTS; n++)
		CHECK_EQ(returned[n], posted[n]);
	pair_close(&p);
}

static void *open_connect_and_close(void *seed)
{
	for (int round = 0; round < 3; round++) {
		struct pair own;

		pair_open(&own);
		pair_exchange(&own);
		pair_close(&own);
		sleep_ms(pick(seed, 30));
	}
	return NULL;
}

/* The threads share nothing but what the provider keeps for the process. */
TEST(fabrics_come_and_go, .on = BOTH)
{
	run_threads(open_connect_and_close);
}

static struct station station;

static void *send_and_edit_addresses(void *seed)
{
	for (const uint64_t start = now_ms(); goes_on(start, RUN_MS / 4, &successes, 1);) {
		struct sockaddr_in6 name = station.name.in6;
		fi_addr_t addr;

		name.sin6_port = (uint16_t)(1 + pick(seed, 5000));
		addr = av_add(station.av, &name);
		post(&station.node, station.ep, false);
		fi_inject(station.ep, "x", 1, addr);
		reap(station.node.cq, 1);
		if (pick(seed, 2))
			OK(fi_av_remove(station.av, &addr, 1, 0));
	}
	return NULL;
}

TEST(datagrams_while_the_address_vector_changes)
{
	station_open(&station, client_adapter);
	run_threads(send_and_edit_addresses);
	CHECK_GE(successes, 1);
	station_close(&station);
}
