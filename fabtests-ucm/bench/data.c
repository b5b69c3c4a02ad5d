/* SPDX-License-Identifier: BSD-2-Clause */
/* The tests that move messages, over one connection or between RDM endpoints. They always poll. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "bench.h"

#define MAX_WINDOW 64U
#define WINDOW_BYTES (4U << 20)
#define CQ_BATCH 16
#define TAG 0
/* Enough for the native endpoint to move to RC, where a busy pair is. */
#define WARM_UP_TRIPS 200
#define WARM_UP_BYTES (16U << 20)
#define IDLE_MS 1000

static struct {
	struct fid_ep *ep;
	struct fid_av *av;
	fi_addr_t peer;
	/* Contents do not matter, so all sends share one buffer and all receives another. */
	char *tx_buffer;
	char *rx_buffer;
	struct fid_mr *mr;
	void *desc;
	/* Receives kept posted, and so the most messages that may be unanswered. */
	unsigned int window;
	unsigned int sends_pending;
	unsigned int receives_posted;
	unsigned int arrived;
	size_t bytes_arrived;
} path;

static unsigned int reap(struct fid_cq *cq, struct fi_cq_msg_entry *entries)
{
	struct fi_cq_err_entry error = { 0 };
	ssize_t ret = fi_cq_read(cq, entries, CQ_BATCH);

	if (ret == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) > 0)
		die("a transfer failed: %s", fi_strerror(error.err));
	return ret == -FI_EAGAIN ? 0 : check(ret, "fi_cq_read");
}

static void receive_post(uint64_t tag)
{
	CHECK(opt.tagged ? fi_trecv(path.ep, path.rx_buffer, opt.size, path.desc, FI_ADDR_UNSPEC,
	                            tag, 0, NULL)
	                 : fi_recv(path.ep, path.rx_buffer, opt.size, path.desc, FI_ADDR_UNSPEC,
	                           NULL));
}

static ssize_t send_post(size_t size, bool inject)
{
	if (opt.tagged)
		return inject ? fi_tinject(path.ep, path.tx_buffer, size, path.peer, TAG)
		              : fi_tsend(path.ep, path.tx_buffer, size, path.desc, path.peer, TAG,
		                         NULL);
	return inject ? fi_inject(path.ep, path.tx_buffer, size, path.peer)
	              : fi_send(path.ep, path.tx_buffer, size, path.desc, path.peer, NULL);
}

static void progress(void)
{
	struct fi_cq_msg_entry entries[CQ_BATCH];
	unsigned int count = reap(fab.rx_cq, entries);

	for (unsigned int i = 0; i < count; i++)
		path.bytes_arrived += entries[i].len;
	path.arrived += count;
	path.receives_posted -= count;
	for (; path.receives_posted < path.window; path.receives_posted++)
		receive_post(TAG);
	if (path.sends_pending)
		path.sends_pending -= reap(fab.tx_cq, entries);
}

static void spin(void)
{
	progress();
	control_spin();
}

/* Small messages are injected, as MPI does. */
static void send_message(size_t size)
{
	bool inject = size <= fab.info->tx_attr->inject_size;
	ssize_t ret;

	for (;;) {
		ret = send_post(size, inject);
		if (ret != -FI_EAGAIN)
			break;
		spin();
		/* Some providers free the slots of injected sends only when their CQ is read. */
		if (!path.sends_pending)
			reap(fab.tx_cq, (struct fi_cq_msg_entry[CQ_BATCH]){ 0 });
	}
	check(ret, "sending");
	path.sends_pending += !inject;
}

/* Waits for @count messages of @size bytes. The peer sends no more until it has an answer. */
static void await_messages(unsigned int count, size_t size)
{
	while (path.arrived < count)
		spin();
	if (path.arrived != count || path.bytes_arrived != count * size)
		die("expected %u messages of %zu bytes, got %u with %zu in all", count, size,
		    path.arrived, path.bytes_arrived);
	path.arrived = 0;
	path.bytes_arrived = 0;
}

/* The client sends @count messages, and the server answers with one of @answer bytes. */
static void exchange(unsigned int count, size_t answer)
{
	if (opt.server) {
		await_messages(count, opt.size);
		send_message(answer);
	} else {
		for (unsigned int i = 0; i < count; i++)
			send_message(opt.size);
		await_messages(1, answer);
	}
}

static void quiesce(void)
{
	while (path.sends_pending)
		spin();
	control_barrier_with(progress);
}

static void address(const struct name *name)
{
	if (fi_av_insert(path.av, name, 1, &path.peer, 0, NULL) != 1)
		die("fi_av_insert refused a name");
}

static void address_peer(void)
{
	struct name name;

	fabric_swap_names(&path.ep->fid, &name);
	address(&name);
}

static void open_endpoint(void)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .count = 2 };

	if (opt.rdm) {
		CHECK(fi_av_open(fab.domain, &attr, &path.av, NULL));
		path.ep = fabric_endpoint(fab.info, &path.av->fid);
	} else if (opt.server) {
		fabric_accept(&path.ep, 1);
	} else {
		path.ep = fabric_connect();
		fabric_expect(FI_CONNECTED);
	}
	for (unsigned int i = 1; i <= opt.others; i++)
		receive_post(TAG + i);
	path.receives_posted = 0;
	progress();
}

static void close_endpoint(void)
{
	struct fi_cq_err_entry error = { 0 };

	CHECK(fi_close(&path.ep->fid));
	if (path.av)
		CHECK(fi_close(&path.av->fid));
	/* Closing may return the posted receives as cancelled. */
	while (fi_cq_readerr(fab.rx_cq, &error, 0) > 0)
		error.err_data_size = 0;
}

static void open_buffers(void)
{
	size_t size = 2 * (size_t)opt.size;

	fabric_open();
	path.window = opt.size < WINDOW_BYTES ? WINDOW_BYTES / opt.size : 1;
	if (path.window > MAX_WINDOW)
		path.window = MAX_WINDOW;
	if (path.window > opt.queue)
		path.window = opt.queue;
	path.tx_buffer = memset(zalloc(1, size), 'x', size);
	path.rx_buffer = path.tx_buffer + opt.size;
	if (opt.unregistered)
		return;
	CHECK(fi_mr_reg(fab.domain, path.tx_buffer, size, FI_SEND | FI_RECV, 0, 0, 0, &path.mr,
	                NULL));
	path.desc = fi_mr_desc(path.mr);
}

static void close_buffers(void)
{
	if (path.mr)
		CHECK(fi_close(&path.mr->fid));
	fabric_close();
	free(path.tx_buffer);
}

static void begin(void)
{
	open_buffers();
	open_endpoint();
	if (opt.rdm)
		address_peer();
	quiesce();
	exchange(path.window, 1);
	for (unsigned int i = 0; opt.rdm && i < MIN(WARM_UP_TRIPS, WARM_UP_BYTES / opt.size); i++)
		exchange(1, opt.size);
}

static void end(void)
{
	quiesce();
	/* Neither side may be reading its CQ when the other's close cancels its receives. */
	control_barrier();
	close_endpoint();
}

static double round_trip(void)
{
	double start = now_us();

	exchange(1, opt.size);
	return now_us() - start;
}

void test_latency(void)
{
	double *samples = zalloc(opt.count, sizeof(*samples));

	begin();
	for (unsigned int i = 0; i < opt.count; i++)
		samples[i] = round_trip() / 2;
	report_spread(samples, opt.count);
	free(samples);
	end();
	close_buffers();
}

void test_stream(void)
{
	double start, elapsed;

	begin();
	start = now_us();
	for (unsigned int left = opt.count, burst; left; left -= burst) {
		burst = left < path.window ? left : path.window;
		exchange(burst, 1);
	}
	elapsed = now_us() - start;
	report("messages_per_s", opt.count * 1e6 / elapsed);
	report("mb_per_s", (double)opt.count * opt.size / elapsed);
	end();
	close_buffers();
}

/* All that the sender or the receiver does for one message. callgrind counts by this name. */
static __attribute__((noinline)) void counted_step(bool send)
{
	if (send)
		send_message(opt.size);
	else
		await_messages(1, opt.size);
}

/* A ping-pong in which a message has arrived before its receiver looks, so no poll is in vain. */
void test_steps(void)
{
	begin();
	for (unsigned int i = 0; i < 2 * opt.count; i++) {
		const bool sender = i % 2 == opt.server;

		if (sender)
			counted_step(true);
		control_barrier();
		if (!sender)
			counted_step(false);
	}
	report("messages", 2.0 * opt.count);
	end();
	close_buffers();
}

/* Makes rxm allocate and register its buffer pools, which would dwarf the connect. */
static void send_to_self(void)
{
	struct name name;
	size_t size = sizeof(name);

	CHECK(fi_getname(&path.ep->fid, &name, &size));
	address(&name);
	send_message(opt.size);
	await_messages(1, opt.size);
}

void test_first(void)
{
	double *samples = zalloc(opt.count, sizeof(*samples));

	open_buffers();
	for (unsigned int i = 0; i < opt.count; i++) {
		open_endpoint();
		send_to_self();
		address_peer();
		control_barrier();
		samples[i] = round_trip();
		end();
	}
	report_spread(samples, opt.count);
	free(samples);
	close_buffers();
}

static size_t heap_in_use(void)
{
	const struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

/* Sends one message to each of the next N peers, and returns the heap once they are idle. */
static size_t peers_greet(void)
{
	for (unsigned int i = 0; i < opt.count; i++, path.peer++) {
		CHECK(fi_send(path.ep, path.tx_buffer, opt.size, path.desc, path.peer, NULL));
		for (path.sends_pending++; path.sends_pending;)
			spin();
	}
	for (const double until = now_us() + IDLE_MS * 1e3; now_us() < until; sleep_ms(1))
		progress();
	return heap_in_use();
}

/* The server has an endpoint for each peer. The first N pay for what all of them share. */
void test_peers(void)
{
	struct fid_ep **eps = zalloc(2 * (size_t)opt.count, sizeof(struct fid_ep *));
	struct name name;

	open_buffers();
	open_endpoint();
	for (unsigned int i = 0; i < 2 * opt.count; i++) {
		if (opt.server)
			eps[i] = fabric_endpoint(fab.info, &path.av->fid);
		fabric_swap_names(opt.server ? &eps[i]->fid : NULL, &name);
		if (!opt.server)
			address(&name);
	}
	if (!opt.server) {
		double before;

		path.peer = 0;
		before = (double)peers_greet();
		report("bytes", ((double)peers_greet() - before) / opt.count);
	}
	control_barrier();
	for (unsigned int i = 0; i < 2 * opt.count && opt.server; i++)
		CHECK(fi_close(&eps[i]->fid));
	free(eps);
	close_endpoint();
	close_buffers();
}
