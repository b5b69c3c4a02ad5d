/* SPDX-License-Identifier: BSD-2-Clause */
#include "rig.h"

#include "../sim/net.h"

struct clock rig_clock;
struct station a, b, c;
uint8_t pattern[1 << 20];

static struct station *const stations[] = { &a, &b, &c };
static long blocks;
/* What a test leaves pending may name its stack, which is gone by the end. */
static bool ending;

static uint64_t now(void *host)
{
	((struct station *)host)->clock_reads++;
	return rig_clock.now;
}

static void arrive(struct task *task)
{
	struct packet *packet = ucm_container_of(task, struct packet, task);
	struct station *to = packet->to;

	if (to->host.rdm && !to->deaf) {
		ucm_rdm_receive(to->host.rdm, &packet->from, packet->bytes, packet->len);
		ucm_rdm_flush(to->host.rdm);
	}
	test_free(packet);
}

static void transmit(void *host, struct ucm_rdm_peer *peer, void *bytes, size_t len)
{
	static uint64_t previous; /* a wire keeps its order, which equal times would not */
	struct station *from = host;
	bool lost = from->lose & 1;
	struct packet *packet;

	memcpy(from->last, bytes, len);
	from->last_len = len;
	from->lose >>= 1;
	if (lost || peer->addr.qpn >= ARRAY_SIZE(stations))
		return;
	packet = packet_new(stations[peer->addr.qpn], from->host.number, bytes, len, len);
	packet->task.run = arrive;
	previous = MAX(previous + 1, rig_clock.now + RIG_DELAY);
	clock_at(&rig_clock, &packet->task, previous);
}

static int route(void *host, struct ucm_rdm_peer *peer)
{
	return ((struct station *)host)->route;
}

static void answer_probe(struct task *task)
{
	struct station *station = ucm_container_of(task, struct station, probe);

	ucm_rdm_probed(station->host.rdm, station->probed, station->verdict);
}

static void probe(void *host, struct ucm_rdm_peer *peer, bool start)
{
	struct station *station = host;

	station->probed = start ? peer : NULL;
	station->probe.run = answer_probe;
	clock_at(&rig_clock, &station->probe, start ? rig_clock.now : UCM_NEVER);
}

static void ended(void *host, struct ucm_rdm_peer *peer, int err, size_t lost)
{
	((struct station *)host)->ended = err;
	((struct station *)host)->lost += lost;
}

static void peer_close(void *host, struct ucm_rdm_peer *peer)
{
	((struct station *)host)->peers_closed++;
}

static void sent(void *host, void *context, uint64_t cookie, int err)
{
	struct op *op = context;

	if (!op || ending)
		return;
	op->completions++;
	op->err = err;
	op->when = rig_clock.now;
}

static void received(void *host, const struct ucm_rdm_completion *completion)
{
	if (ending || !completion->context)
		return;
	sent(host, completion->context, 0, completion->err);
	((struct op *)completion->context)->last = *completion;
}

static void *map(void *host, uint64_t key, uint64_t addr, uint64_t len, unsigned int access)
{
	struct station *station = host;

	if (station->maps_left && !--station->maps_left)
		station->access = 0;
	if (key != RIG_KEY || (access & ~station->access) || addr < RIG_BASE ||
	    addr + len > RIG_BASE + sizeof(station->memory))
		return NULL;
	return station->memory + (addr - RIG_BASE);
}

static bool atomic(void *host, const struct ucm_rdm_operands *operands)
{
	const uint64_t *operand = operands->operand, *compare = operands->compare;
	uint64_t *target = operands->target;

	if (operands->op != RIG_SUM)
		return false;
	if (operands->result)
		memcpy(operands->result, target, operands->len);
	for (size_t i = 0; operand && i < operands->len / sizeof(*target); i++) {
		if (!compare || compare[i] == target[i])
			target[i] += operand[i];
	}
	return true;
}

static void applied(void *host, const struct ucm_rdm_applied *what)
{
	((struct station *)host)->applied_count++;
	((struct station *)host)->applied = *what;
}

static struct pipe_host *find(uint32_t number)
{
	return &stations[number]->pipes;
}

void restart(struct station *station)
{
	struct ucm_rdm_actions actions = host_actions;

	actions.now = now;
	actions.transmit = transmit;
	actions.route = route;
	actions.probe = probe;
	actions.ended = ended;
	actions.peer_close = peer_close;
	actions.sent = sent;
	actions.received = received;
	actions.map = map;
	actions.atomic = atomic;
	actions.applied = applied;
	pipe_host_init(&station->pipes, &actions);
	station->access = UCM_RDM_REMOTE_READ | UCM_RDM_REMOTE_WRITE;
	if (station->host.rdm)
		host_stop(&station->host);
	station->config.seed[0]++;
	station->deaf = false;
	cr_assert_eq(host_start(&station->host, &station->config, &actions), 0);
}

void rig_begin(void)
{
	blocks = heap.blocks;
	rig_clock.now = START_TIME;
	pipes_begin(find);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)ucm_stir(i + 1);
	for (uint32_t i = 0; i < ARRAY_SIZE(stations); i++) {
		stations[i]->host = (struct host){ .clock = &rig_clock, .number = i };
		stations[i]->config = host_config(i, UINT64_C(1000) * i, stations[i]->counters);
		restart(stations[i]);
	}
}

void rig_end(void)
{
	ending = true;
	for (size_t i = 0; i < ARRAY_SIZE(stations); i++) {
		if (stations[i]->host.rdm)
			host_stop(&stations[i]->host);
	}
	while (clock_step(&rig_clock, UCM_NEVER))
		;
	pipes_end();
	cr_assert_eq(heap.blocks, blocks, "%ld blocks leaked", heap.blocks - blocks);
}

void run_for(uint64_t time)
{
	uint64_t until = rig_clock.now + time;

	while (clock_step(&rig_clock, until))
		;
	rig_clock.now = until;
}

struct ucm_rdm_peer *peer_of(struct station *station, const struct station *other)
{
	struct ucm_rdm_peer *peer;

	cr_assert_eq(host_peer(&station->host, other->host.number, &peer), 0);
	return peer;
}

int send_to(struct station *from, struct ucm_rdm_peer *to, uint64_t tag, size_t len,
            enum ucm_rdm_level level, struct op *op)
{
	struct iovec iov = { pattern, len };
	struct ucm_rdm_send send = {
		to, &iov, 1, tag, .context = op, .level = level, .tagged = true
	};

	return ucm_rdm_send(from->host.rdm, &send);
}

void inject(struct station *from, struct station *to, uint64_t tag, size_t len)
{
	cr_assert_eq(send_to(from, peer_of(from, to), tag, len, UCM_RDM_INJECT_COMPLETE, NULL), 0);
}

void post(struct station *station, struct ucm_rdm_peer *from, uint64_t tag, uint64_t ignore,
          void *buffer, size_t len, struct op *op)
{
	struct iovec iov = { buffer, len };
	struct ucm_rdm_recv recv = { from, &iov, 1, tag, ignore, .context = op, .tagged = true };

	cr_assert_eq(ucm_rdm_recv(station->host.rdm, &recv), 0);
}

void allow_connections(uint32_t cap, uint32_t promote_after)
{
	for (size_t i = 0; i < ARRAY_SIZE(stations); i++) {
		stations[i]->config.max_conns = cap;
		stations[i]->config.promote_after = promote_after;
		restart(stations[i]);
	}
}

enum ucm_rdm_path path_of(struct station *station, const struct station *other)
{
	struct ucm_rdm_peer_status status;

	ucm_rdm_peer_status(peer_of(station, other), &status);
	return status.path;
}

void connect_pair(struct station *one, struct station *other)
{
	acquaint(one, other);
	cr_assert(path_of(one, other) == UCM_RDM_PATH_RC && path_of(other, one) == UCM_RDM_PATH_RC);
}

struct ucm_rdm_rma rma_to(struct station *from, struct station *to, const struct iovec *iov,
                          size_t offset, struct op *op)
{
	return (struct ucm_rdm_rma){ peer_of(from, to), iov,     1,
		                     RIG_BASE + offset, RIG_KEY, .context = op };
}

void write_to(struct station *from, struct station *to, void *buffer, size_t len, size_t offset,
              struct op *op)
{
	struct iovec iov = { buffer, len };
	struct ucm_rdm_rma rma = rma_to(from, to, &iov, offset, op);

	cr_assert_eq(ucm_rdm_write(from->host.rdm, &rma), 0);
}

void read_from(struct station *from, struct station *to, void *buffer, size_t len, size_t offset,
               struct op *op)
{
	struct iovec iov = { buffer, len };
	struct ucm_rdm_rma rma = rma_to(from, to, &iov, offset, op);

	cr_assert_eq(ucm_rdm_read(from->host.rdm, &rma), 0);
}

void acquaint(struct station *one, struct station *other)
{
	post(other, NULL, UINT64_MAX, 0, NULL, 0, NULL);
	post(one, NULL, UINT64_MAX, 0, NULL, 0, NULL);
	inject(one, other, UINT64_MAX, 0);
	run_for(UCM_MSEC);
	inject(other, one, UINT64_MAX, 0);
	run_for(UCM_SECOND);
}
