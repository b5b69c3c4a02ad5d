/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Many endpoints at once, on a network that loses 1% of the datagrams. An endpoint handles one
 * datagram a microsecond, and drops those that find its receive queue full.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "../net.h"
#include "base/macros.h"
#include "host.h"

#define LOSS 1 /* per cent */
#define LATENCY 5
#define BATCH 16
#define NEW_PEER_TIME 50 /* for its address handle */
#define MESSAGE_LEN 64

struct rank {
	struct host host;
	struct task poll;
	struct task send;
	STAILQ_HEAD(, packet) queue;
	uint32_t queued;
	uint32_t sent;
	uint32_t received;
	uint64_t sum; /* of the senders' numbers, stirred */
	uint64_t landing[MESSAGE_LEN / sizeof(uint64_t)];
};

static struct job {
	struct sim sim;
	struct rank *ranks;
	uint32_t size;
	uint32_t *next_from; /* in an incast, the next message of each sender */
	uint64_t counters[UCM_RDM_COUNTERS];
	uint64_t delivered;
	uint64_t overflows;
	uint64_t end;
} job;

static void transmit(void *host, struct ucm_rdm_peer *peer, void *bytes, size_t len)
{
	struct rank *to = &job.ranks[peer->addr.qpn];
	struct packet *packet;

	if (chance(&job.sim, LOSS))
		return;
	if (to->queued == UCM_RDM_DEFAULT_RECV_DEPTH) {
		job.overflows++;
		return;
	}
	packet = packet_new(to, ((struct host *)host)->number, bytes, len, len);
	STAILQ_INSERT_TAIL(&to->queue, packet, entry);
	to->queued++;
	if (!to->poll.timer.link)
		clock_at(&job.sim.clock, &to->poll, job.sim.clock.now + LATENCY);
}

static void post(struct rank *rank)
{
	struct iovec iov = { rank->landing, sizeof(rank->landing) };
	struct ucm_rdm_recv recv = { .iov = &iov, .iov_count = 1, .tagged = true };

	check(!ucm_rdm_recv(rank->host.rdm, &recv), "a receive is accepted");
}

static void poll_queue(struct task *task)
{
	struct rank *rank = ucm_container_of(task, struct rank, poll);
	uint32_t count = MIN(rank->queued, BATCH);

	if (!count)
		return;
	clock_at(&job.sim.clock, task, job.sim.clock.now + count);
	for (; count; count--) {
		struct packet *packet = STAILQ_FIRST(&rank->queue);
		uint32_t received = rank->received;

		STAILQ_REMOVE_HEAD(&rank->queue, entry);
		rank->queued--;
		ucm_rdm_receive(rank->host.rdm, &packet->from, packet->bytes, packet->len);
		test_free(packet);
		if (rank->received != received)
			post(rank);
	}
	ucm_rdm_flush(rank->host.rdm);
}

static void sent(void *host, void *context, uint64_t cookie, int err)
{
	check(!err, "no send fails");
}

static void received(void *host, const struct ucm_rdm_completion *completion)
{
	struct rank *rank = host;
	uint32_t from;

	if (completion->err == -ECANCELED)
		return;
	from = completion->message.peer->addr.qpn;
	check(!completion->err && rank->landing[0] == from, "a message has its sender's bytes");
	check(rank->landing[1] == (job.next_from ? job.next_from[from]++ : 0),
	      "messages come once and in order");
	rank->received++;
	rank->sum += ucm_stir(from + 1);
	job.delivered++;
	job.end = job.sim.clock.now;
}

static void ended(void *host, struct ucm_rdm_peer *peer, int err, size_t lost)
{
	check(false, "no peer is given up");
}

static void send_to(struct rank *rank, uint32_t to, uint32_t index)
{
	uint64_t bytes[ARRAY_SIZE(rank->landing)] = { rank->host.number, index };
	struct iovec iov = { bytes, sizeof(bytes) };
	struct ucm_rdm_send send = { .iov = &iov, .iov_count = 1, .tagged = true };

	check(!host_peer(&rank->host, to, &send.peer) && !ucm_rdm_send(rank->host.rdm, &send),
	      "a send is accepted");
}

static void send_around(struct task *task)
{
	struct rank *rank = ucm_container_of(task, struct rank, send);

	for (int i = 0; i < BATCH && rank->sent < job.size - 1; i++)
		send_to(rank, (rank->host.number + ++rank->sent) % job.size, 0);
	if (rank->sent < job.size - 1)
		clock_at(&job.sim.clock, task, job.sim.clock.now + BATCH * NEW_PEER_TIME);
}

static void begin(uint32_t size)
{
	struct ucm_rdm_actions actions = host_actions;

	actions.transmit = transmit;
	actions.sent = sent;
	actions.received = received;
	actions.ended = ended;
	job = (struct job){ .sim = sim_make(size, NULL, 0, false), .size = size };
	job.ranks = test_alloc(size * sizeof(*job.ranks));
	for (uint32_t i = 0; i < size; i++) {
		struct ucm_rdm_config config = host_config(i, ucm_stir(i + 1), job.counters);
		struct rank *rank = &job.ranks[i];

		rank->host = (struct host){ .clock = &job.sim.clock, .number = i };
		rank->poll.run = poll_queue;
		rank->send.run = send_around;
		STAILQ_INIT(&rank->queue);
		check(!host_start(&rank->host, &config, &actions), "an engine starts");
		post(rank);
	}
}

/* Returns the datagrams for each message. */
static double run(const char *what, uint64_t messages)
{
	double datagrams;

	while (clock_step(&job.sim.clock, UCM_NEVER))
		;
	check(job.delivered == messages, "all is delivered");
	datagrams = (double)job.counters[UCM_COUNT_rdm_packets_sent] / (double)messages;
	printf("%s, %u endpoints: %" PRIu64 " messages in %.0f simulated ms, %.2f datagrams each, "
	       "%" PRIu64 " dropped by a full queue\n",
	       what, job.size, messages, (double)(job.end - START_TIME) / UCM_MSEC, datagrams,
	       job.overflows);
	return datagrams;
}

static void end(void)
{
	for (uint32_t i = 0; i < job.size; i++)
		host_stop(&job.ranks[i].host);
	test_free(job.ranks);
	test_free(job.next_from);
	check(!heap.blocks, "nothing leaks");
}

static void all_to_all(uint32_t size)
{
	uint64_t messages = (uint64_t)size * (size - 1), sum = 0;

	begin(size);
	for (uint32_t i = 0; i < size; i++) {
		clock_at(&job.sim.clock, &job.ranks[i].send, START_TIME + choose(&job.sim, 1000));
		sum += ucm_stir(i + 1);
	}
	check(run("all-to-all", messages) <= 2.5, "a small message takes at most 2.5 datagrams");
	for (uint32_t i = 0; i < size; i++)
		check(job.ranks[i].sum + ucm_stir(i + 1) == sum, "each hears from each other once");
	end();
}

/* All send all at the same moment. */
static void incast(uint32_t senders, uint32_t each)
{
	uint64_t messages = (uint64_t)senders * each;

	begin(senders + 1);
	job.next_from = test_alloc(job.size * sizeof(*job.next_from));
	for (uint32_t index = 0; index < each; index++) {
		for (uint32_t i = 1; i <= senders; i++)
			send_to(&job.ranks[i], 0, index);
	}
	check(run("incast", messages) <= 3, "resends do not swamp the receiver");
	check(job.end - START_TIME <= 2 * messages + 2 * UCM_SECOND,
	      "the receiver is kept busy with new messages");
	end();
}

int main(int argc, char **argv)
{
	bool large = argc == 2 && !strcmp(argv[1], "--large");

	if (argc > 1 && !large) {
		fputs("Usage: scale [--large]\n", stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	incast(large ? 10000 : 2000, 100);
	all_to_all(large ? 4096 : 256);
	return 0;
}
