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
#include "pipe.h"

#define LOSS 1 /* per cent */
#define LATENCY 5
#define BATCH 16
#define NEW_PEER_TIME 50 /* for its address handle */
#define MESSAGE_LEN 64
#define CAP 16 /* connections of an endpoint */
#define STEP_TIME (5 * UCM_MSEC)
#define NEIGHBOURS 6

struct rank {
	union {
		struct host host;
		struct pipe_host pipes;
	};
	struct task poll;
	struct task send;
	STAILQ_HEAD(, packet) queue;
	uint32_t queued;
	uint32_t sent;
	uint32_t received;
	uint32_t posted;
	uint64_t sum; /* of the senders' numbers, stirred */
	uint64_t landing[MESSAGE_LEN / sizeof(uint64_t)];
};

static struct job {
	struct sim sim;
	struct rank *ranks;
	uint32_t size;
	/* The next message from each sender; to rank 0 alone, or with @all_receive to each rank */
	uint32_t *next_from;
	bool all_receive;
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

/* Keeps one receive posted. */
static void post(struct pipe_host *host)
{
	struct rank *rank = (struct rank *)host;
	struct iovec iov = { rank->landing, sizeof(rank->landing) };
	struct ucm_rdm_recv recv = { .iov = &iov, .iov_count = 1, .tagged = true };

	while (rank->posted == rank->received) {
		rank->posted++;
		check(!ucm_rdm_recv(rank->host.rdm, &recv), "a receive is accepted");
	}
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

		STAILQ_REMOVE_HEAD(&rank->queue, entry);
		rank->queued--;
		ucm_rdm_receive(rank->host.rdm, &packet->from, packet->bytes, packet->len);
		test_free(packet);
		post(&rank->pipes);
	}
	ucm_rdm_flush(rank->host.rdm);
}

static void sent(void *host, void *context, uint64_t cookie, int err)
{
	check(!err, "no send fails");
}

static uint32_t *next_from(uint32_t from, uint32_t to)
{
	return &job.next_from[(job.all_receive ? (size_t)to * job.size : 0) + from];
}

static void received(void *host, const struct ucm_rdm_completion *completion)
{
	struct rank *rank = host;
	uint32_t from;

	if (completion->err == -ECANCELED)
		return;
	from = completion->message.peer->addr.qpn;
	check(!completion->err && rank->landing[0] == from, "a message has its sender's bytes");
	check(rank->landing[1] == (job.next_from ? (*next_from(from, rank->host.number))++ : 0),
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

static struct pipe_host *find(uint32_t number)
{
	return &job.ranks[number].pipes;
}

static void begin(uint32_t size, uint32_t cap)
{
	struct ucm_rdm_actions actions = host_actions;

	actions.transmit = transmit;
	actions.sent = sent;
	actions.received = received;
	actions.ended = ended;
	job = (struct job){ .sim = sim_make(size, NULL, 0, false), .size = size };
	job.ranks = test_alloc(size * sizeof(*job.ranks));
	pipes_begin(find);
	for (uint32_t i = 0; i < size; i++) {
		struct ucm_rdm_config config = host_config(i, ucm_stir(i + 1), job.counters);
		struct rank *rank = &job.ranks[i];

		rank->host = (struct host){ .clock = &job.sim.clock, .number = i };
		rank->poll.run = poll_queue;
		rank->send.run = send_around;
		STAILQ_INIT(&rank->queue);
		pipe_host_init(&rank->pipes, &actions);
		rank->pipes.after_packet = post;
		rank->pipes.handshake = UCM_MSEC;
		config.max_conns = cap;
		check(!host_start(&rank->host, &config, &actions), "an engine starts");
		post(&rank->pipes);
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
	while (clock_step(&job.sim.clock, UCM_NEVER))
		;
	pipes_end();
	test_free(job.ranks);
	test_free(job.next_from);
	check(!heap.blocks, "nothing leaks");
}

static void all_to_all(uint32_t size)
{
	uint64_t messages = (uint64_t)size * (size - 1), sum = 0;

	begin(size, CAP);
	for (uint32_t i = 0; i < size; i++) {
		clock_at(&job.sim.clock, &job.ranks[i].send, START_TIME + choose(&job.sim, 1000));
		sum += ucm_stir(i + 1);
	}
	check(run("all-to-all", messages) <= 2.5, "a small message takes at most 2.5 datagrams");
	for (uint32_t i = 0; i < size; i++)
		check(job.ranks[i].sum + ucm_stir(i + 1) == sum, "each hears from each other once");
	check(!job.counters[UCM_COUNT_rdm_invitations], "one all-to-all promotes nobody");

	end();
}

/* All send all at the same moment. */
static void incast(uint32_t senders, uint32_t each, uint32_t cap)
{
	uint64_t messages = (uint64_t)senders * each;

	begin(senders + 1, cap);
	job.next_from = test_alloc(job.size * sizeof(*job.next_from));
	for (uint32_t index = 0; index < each; index++) {
		for (uint32_t i = 1; i <= senders; i++)
			send_to(&job.ranks[i], 0, index);
	}
	check(run(cap ? "incast" : "incast on UD alone", messages) <= 3,
	      "resends do not swamp the receiver");
	check(job.end - START_TIME <= 2 * messages + 2 * UCM_SECOND,
	      "the receiver is kept busy with new messages");
	end();
}

/* In each step every rank sends to the @peers that are @distance or a little more away. */
static uint64_t exchange(uint32_t steps, uint32_t distance, uint32_t peers)
{
	for (uint32_t step = 0; step < steps; step++) {
		uint64_t until = job.sim.clock.now + STEP_TIME,
		         target = job.delivered + (uint64_t)job.size * peers;

		for (uint32_t from = 0; from < job.size; from++) {
			for (uint32_t i = 0; i < peers; i++) {
				uint32_t away = distance + i / 2;
				uint32_t to = (from + (i % 2 ? job.size - away : away)) % job.size;

				send_to(&job.ranks[from], to, *next_from(from, to));
			}
		}
		while (clock_step(&job.sim.clock, job.delivered < target ? UCM_NEVER : until))
			;
		job.sim.clock.now = MAX(job.sim.clock.now, until);
	}
	return (uint64_t)steps * job.size * peers;
}

static void begin_steps(uint32_t size, uint32_t cap)
{
	begin(size, cap);
	job.all_receive = true;
	job.next_from = test_alloc((size_t)size * size * sizeof(*job.next_from));
}

static void check_connected(uint32_t distance)
{
	for (struct rank *rank = job.ranks; rank < job.ranks + job.size; rank++) {
		check(rank->pipes.qps == NEIGHBOURS, "only neighbours have connections");
		for (uint32_t i = 0; i < NEIGHBOURS / 2; i++) {
			struct ucm_rdm_addr addr = { .qpn = (rank->host.number + distance + i) %
				                            job.size };
			struct ucm_rdm_peer_status status;

			ucm_rdm_peer_status(ucm_rdm_peer_find(rank->host.rdm, &addr), &status);
			check(status.path == UCM_RDM_PATH_RC, "every neighbour has one");
		}
	}
}

static void print_connections(void)
{
	printf("  %" PRIu64 " invitations, %" PRIu64 " connections, %" PRIu64 " evictions\n",
	       job.counters[UCM_COUNT_rdm_invitations], job.counters[UCM_COUNT_rdm_promotions] / 2,
	       job.counters[UCM_COUNT_rdm_evictions]);
}

/* With no room for more, the connections follow the neighbours when those change. */
static void halo(uint32_t size)
{
	uint64_t messages;

	begin_steps(size, NEIGHBOURS);
	messages = exchange(1, 1, size - 1) + exchange(100, 1, NEIGHBOURS);
	check_connected(1);
	messages += exchange(1500, 1 + NEIGHBOURS / 2, NEIGHBOURS);
	check_connected(1 + NEIGHBOURS / 2);
	run("halo exchange", messages);
	print_connections();
	end();
}

static void all_to_all_past_the_cap(uint32_t size)
{
	begin_steps(size, size / 4);
	run("repeated all-to-all with a cap of a quarter", exchange(1000, 1, size - 1));
	print_connections();
	check(!job.counters[UCM_COUNT_rdm_evictions], "busy connections stay");
	check(job.counters[UCM_COUNT_rdm_promotions] >= size * (size / 4) * 3 / 4,
	      "most of the cap is used");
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
	incast(large ? 10000 : 1000, 100, 0);
	incast(large ? 10000 : 1000, 100, CAP);
	halo(large ? 257 : 17);
	all_to_all_past_the_cap(large ? 65 : 17);
	all_to_all(large ? 4096 : 256);
	return 0;
}
