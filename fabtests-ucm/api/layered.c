/* SPDX-License-Identifier: BSD-2-Clause */
/* Reliable datagrams through libfabric's rxm and rxd layers, which one thread must keep turning. */
#include <pthread.h>

#include <rdma/fi_tagged.h>

#include "../common/dgram.h"

#define RXM "ucm;ofi_rxm"
#define RXD "ucm;ofi_rxd"

struct duo {
	struct station side[2];
	fi_addr_t other[2];
	size_t done[2];
};

static void duo_open(struct duo *d, const char *provider, uint32_t addr_format)
{
	memset(d, 0, sizeof(*d));
	for (int i = 0; i < 2; i++) {
		struct fi_info *hints = hints_for(FI_EP_RDM, i ? server_adapter : client_adapter);

		hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV;
		hints->addr_format = addr_format;
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
		hints->fabric_attr->prov_name = strdup(provider);
		station_open_info(&d->side[i], info_for(hints, NULL, NULL, 0));
	}
	for (int i = 0; i < 2; i++)
		d->other[i] = av_add(d->side[i].av, &d->side[!i].name);
}

static void duo_close(struct duo *d)
{
	station_close(&d->side[0]);
	station_close(&d->side[1]);
}

static void turn(struct duo *d, int i)
{
	struct completion got;

	while (next_completion(d->side[i].node.cq, 0, &got)) {
		if (got.err)
			FAIL("%s", got.text);
		d->done[i]++;
	}
}

static bool turn_both(struct duo *d, size_t first, size_t second)
{
	for (int spin = 0; spin < 20; spin++) {
		turn(d, 0);
		turn(d, 1);
	}
	return d->done[0] >= first && d->done[1] >= second;
}

static void finish(struct duo *d, size_t first, size_t second)
{
	EVENTUALLY(turn_both(d, first, second));
	CHECK(d->done[0] == first && d->done[1] == second);
	d->done[0] = d->done[1] = 0;
}

/* False if it must be tried again. */
static bool posted(ssize_t ret)
{
	CHECK(!ret || ret == -FI_EAGAIN);
	return !ret;
}

static bool try_inject(const struct duo *d, int i, uint64_t value)
{
	return posted(fi_inject(d->side[i].ep, &value, sizeof(value), d->other[i]));
}

static void move_tagged(struct duo *d, size_t len)
{
	struct fid_mr *mrs[2];
	uint8_t *bufs[2];

	for (int i = 0; i < 2; i++) {
		bufs[i] = calloc(1, len);
		CHECK(bufs[i]);
		OK(fi_mr_reg(d->side[i].node.domain, bufs[i], len,
		             FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ, 0, 1, 0, &mrs[i], NULL));
	}
	fill(bufs[0], len, 5);
	OK(fi_trecv(d->side[1].ep, bufs[1], len, fi_mr_desc(mrs[1]), d->other[1], len, 0, NULL));
	EVENTUALLY(turn_both(d, 0, 0) &&
	           posted(fi_tsend(d->side[0].ep, bufs[0], len, fi_mr_desc(mrs[0]), d->other[0],
	                           len, NULL)));
	finish(d, 1, 1);
	CHECK(is_filled(bufs[1], len, 5));
	for (int i = 0; i < 2; i++) {
		CLOSE(mrs[i]);
		free(bufs[i]);
	}
}

/* The sizes take rxm's eager, segmented and rendezvous paths. */
TEST(rxm_messages, .on = BOTH)
{
	struct duo d;

	duo_open(&d, RXM, FI_FORMAT_UNSPEC);
	move_tagged(&d, 100);
	move_tagged(&d, 60000);
	move_tagged(&d, 1 << 20);
	duo_close(&d);
}

TEST(rxm_with_ipv4_names, .on = BOTH)
{
	struct duo d;

	duo_open(&d, RXM, FI_SOCKADDR_IN);
	CHECK_EQ(d.side[0].name.len, sizeof(struct sockaddr_in));
	move_tagged(&d, 100);
	duo_close(&d);
}

TEST(rxm_with_shared_receives, .env = "FI_OFI_RXM_USE_SRX=1")
{
	struct duo d;

	duo_open(&d, RXM, FI_FORMAT_UNSPEC);
	move_tagged(&d, 100);
	move_tagged(&d, 60000);
	duo_close(&d);
}

TEST(rxm_sends_to_itself)
{
	struct duo d;
	const struct station *s = &d.side[0];

	duo_open(&d, RXM, FI_FORMAT_UNSPEC);
	d.other[0] = av_add(s->av, &s->name);
	start_recv(&s->node, s->ep, 8, 1);
	EVENTUALLY(turn_both(&d, 0, 0) && try_inject(&d, 0, 7));
	finish(&d, 1, 0);
	CHECK_MEM(s->node.buf, &(uint64_t){ 7 }, 8);
	duo_close(&d);
}

/* The receiver has posted for the messages, but has not turned since. */
static void send_and_close(struct duo *d, uint64_t count)
{
	const struct station *receiver = &d->side[1];

	duo_open(d, RXM, FI_FORMAT_UNSPEC);
	move_tagged(d, 100);
	for (uint64_t n = 0; n < count; n++) {
		start_recv(&receiver->node, receiver->ep, 8, n);
		EVENTUALLY((turn(d, 0), try_inject(d, 0, n)));
	}
	CLOSE(d->side[0].ep);
	d->side[0].ep = NULL;
}

TEST(rxm_delivers_what_was_sent_before_a_close, .on = TWO)
{
	struct duo d;

	send_and_close(&d, 30);
	sleep_ms(QUIET_MS);
	expect_each_once(d.side[1].node.cq, 0, 0, 30);
	duo_close(&d);
}

/* rxm closes the connection first, then handles its messages and posts on it again. */
TEST(rxm_closes_with_messages_unread)
{
	struct duo d;

	send_and_close(&d, 5);
	duo_close(&d);
}

static void *sleep_until_received(void *cq)
{
	expect_completion(cq, CTX(1));
	return NULL;
}

/* The receiver sleeps in rxm from before the request arrives, on the descriptors of EQ and CQ. */
TEST(rxm_accepts_and_receives_while_it_sleeps, .on = TWO)
{
	struct duo d;
	const struct station *receiver = &d.side[1];
	pthread_t sleeper;

	duo_open(&d, RXM, FI_FORMAT_UNSPEC);
	OK(fi_recv(receiver->ep, receiver->node.buf, 8, receiver->node.desc, d.other[1], CTX(1)));
	OK(pthread_create(&sleeper, NULL, sleep_until_received, receiver->node.cq));
	sleep_ms(QUIET_MS);
	EVENTUALLY((turn(&d, 0), try_inject(&d, 0, 7)));
	OK(pthread_join(sleeper, NULL));
	duo_close(&d);
}

TEST(rxd_messages, .on = BOTH)
{
	struct duo d;

	duo_open(&d, RXD, FI_FORMAT_UNSPEC);
	move_tagged(&d, 100);
	move_tagged(&d, 60000);
	duo_close(&d);
}

/*
 * Side @first connects, and the other does before it has looked at its queue. Then only side
 * @eager turns for a while. Directed receives prove that each recognises the other's address.
 */
static void cross(uint32_t addr_format, int first, int eager)
{
	bool sent[2] = { false, false };
	struct duo d;

	duo_open(&d, RXM, addr_format);
	for (int i = 0; i < 2; i++) {
		const struct node *node = &d.side[i].node;

		OK(fi_recv(d.side[i].ep, node->buf, 8, node->desc, d.other[i], NULL));
	}
	sent[first] = try_inject(&d, first, first + 1);
	sent[!first] = try_inject(&d, !first, !first + 1);
	for (int spin = 0; spin < 10; spin++, sleep_ms(5)) {
		turn(&d, eager);
		sent[eager] = sent[eager] || try_inject(&d, eager, eager + 1);
	}
	for (int i = 0; i < 2; i++)
		EVENTUALLY(turn_both(&d, 0, 0) && (sent[i] || try_inject(&d, i, i + 1)));
	finish(&d, 1, 1);
	for (int i = 0; i < 2; i++)
		CHECK_MEM(d.side[i].node.buf, &(uint64_t){ !i + 1 }, 8);
	duo_close(&d);
}

TEST(rxm_crossing_connects_in_every_order, .on = BOTH)
{
	for (int order = 0; order < 4; order++)
		cross(FI_FORMAT_UNSPEC, order & 1, order >> 1);
}

TEST(rxm_crossing_connects_with_ipv4_names, .on = TWO)
{
	for (int order = 0; order < 4; order++)
		cross(FI_SOCKADDR_IN, order & 1, order >> 1);
}

static uint64_t receiver_not_ready_count(void)
{
	char path[128], text[32];
	FILE *file;

	(void)snprintf(path, sizeof(path),
	               "/sys/class/infiniband/%s/ports/1/hw_counters/rcvd_rnr_err",
	               client_adapter->name);
	sleep_ms(20); /* the kernel keeps a reading for 10 ms */
	file = fopen(path, "re");
	CHECK(file && fgets(text, sizeof(text), file));
	OK(fclose(file));
	return strtoull(text, NULL, 10);
}

/* Without credits, a sender that outruns the receives would be stalled by the adapter. */
TEST(rxm_flow_control_holds_a_fast_sender_back, .on = BOTH, .needs = NEED_SOFT_ROCE)
{
	enum {
		COUNT = 1500
	};
	uint64_t sent = 0, stalls;
	struct duo d;
	const struct station *receiver = &d.side[1];

	duo_open(&d, RXM, FI_FORMAT_UNSPEC);
	move_tagged(&d, 100);
	stalls = receiver_not_ready_count();
	for (int burst = 0; burst < 5; burst++, sleep_ms(20), turn(&d, 0)) {
		while (sent < COUNT && try_inject(&d, 0, sent))
			sent++;
	}
	CHECK(sent > 0 && sent < COUNT);
	CHECK_EQ(receiver_not_ready_count(), stalls);

	for (uint64_t n = 0; n < COUNT; n++) {
		start_recv(&receiver->node, receiver->ep, 8, n);
		for (const uint64_t until = now_ms() + PATIENCE_MS; d.done[1] <= n; turn(&d, 1)) {
			CHECK(now_ms() < until);
			turn(&d, 0);
			while (sent < COUNT && try_inject(&d, 0, sent))
				sent++;
		}
		CHECK_MEM(receiver->node.buf, &n, sizeof(n));
	}
	duo_close(&d);
}
