/* SPDX-License-Identifier: BSD-2-Clause */
#include "cluster.h"

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"
#include "base/random.h"
#include "cm/wire.h"
#include "host.h"

#define PORT 7
#define BACKLOG 1024
#define WIRE_DELAY 5
#define RECEIVE_BATCH 16
#define HICCUP_ODDS 200
#define SETTLE_TIME (10 * UCM_SECOND)
#define OP_OFFSET 3
#define FLAGS_OFFSET 97

struct thread {
	struct task task;
	uint64_t busy_until;
};

struct machine {
	struct thread agent;
	struct thread app;
	struct cluster *cluster;
	struct host *host;
	STAILQ_HEAD(, packet) received;
	struct link *jobs, *last_job; /* chained through their user pointers */
	uint32_t received_count;
	uint32_t batch;
	uint32_t begun;
	uint32_t to_begin;
	bool waiting; /* for its one connect */
};

struct probe {
	struct task task;
	struct link *link;
};

struct cluster {
	struct clock clock;
	struct ucm_random random;
	const struct cluster_plan *plan;
	struct cluster_result result;
	struct machine *machines;
	struct thread *running;
	/* By the requester's data QP number, which counts the connects. */
	uint64_t *begun;
	uint64_t *took;
	uint32_t connects;
	uint64_t outcomes;
	uint64_t pings;
	uint64_t probes;
};

static void wake(struct cluster *cluster, struct thread *thread, uint64_t time)
{
	time = MAX(time, thread->busy_until);
	if (!thread->task.timer.link || time < thread->task.timer.due)
		clock_at(&cluster->clock, &thread->task, time);
}

static void arrive(struct task *task)
{
	struct packet *packet = ucm_container_of(task, struct packet, task);
	struct machine *machine = packet->to;

	if (machine->received_count == machine->host->config.recv_depth) {
		machine->cluster->result.overruns++;
		test_free(packet);
		return;
	}
	STAILQ_INSERT_TAIL(&machine->received, packet, entry);
	machine->received_count++;
	wake(machine->cluster, &machine->agent, 0);
}

static void on_send(struct host *host, const struct ucm_cm_route *to, const void *bytes, size_t len)
{
	struct cluster *cluster = ((struct machine *)host->user)->cluster;
	const uint8_t op = ((const uint8_t *)bytes)[OP_OFFSET];
	struct packet *packet;

	if (op == UCM_OP_PING || op == UCM_OP_PONG)
		cluster->pings++;
	else
		cluster->result.datagrams++;
	cluster->running->busy_until += cluster->plan->datagram_cost;
	if (ucm_random_below(&cluster->random, 100) < cluster->plan->loss)
		return;
	packet = packet_new(&cluster->machines[host_number(to)], host->number, bytes, len, len);
	if (host->number % 100 < cluster->plan->old)
		packet->bytes[FLAGS_OFFSET] &= ~UCM_FLAG_TAKES_TURN;
	packet->task.run = arrive;
	clock_at(&cluster->clock, &packet->task, cluster->running->busy_until + WIRE_DELAY);
}

static void add_job(struct machine *machine, struct link *link)
{
	link->user = NULL;
	if (machine->jobs)
		machine->last_job->user = link;
	else
		machine->jobs = link;
	machine->last_job = link;
}

static bool data_since(struct host *host, const struct ucm_cm_route *from, uint64_t since)
{
	return ((const struct machine *)host->user)->cluster->plan->busy;
}

static void pass_probe(struct task *task)
{
	struct probe *probe = ucm_container_of(task, struct probe, task);
	const struct host *host = probe->link->host;
	struct machine *machine = host->user;

	ucm_cm_probe_ok(host->cm, probe->link->id, *host->clock);
	wake(machine->cluster, &machine->agent, ucm_cm_next_timer(host->cm));
	test_free(probe);
}

static void post_probe(struct cluster *cluster, struct link *link)
{
	struct probe *probe = test_alloc(sizeof(*probe));

	*probe = (struct probe){ .task.run = pass_probe, .link = link };
	clock_at(&cluster->clock, &probe->task, cluster->clock.now + UINT64_C(2) * WIRE_DELAY);
	cluster->probes++;
}

static void on_event(struct link *link, enum host_event event)
{
	struct machine *machine = link->host->user;
	struct cluster *cluster = machine->cluster;

	if (event == HOST_REQUEST || (event == HOST_QP_CONNECT && link->requester))
		add_job(machine, link);
	if (event == HOST_ESTABLISHED && !link->requester) {
		cluster->took[cluster->result.connected++] =
		        cluster->clock.now - cluster->begun[link->remote_qpn];
		cluster->outcomes++;
	}
	if (event == HOST_PROBE)
		post_probe(cluster, link);
	if (event == HOST_CLOSED && link->established_at)
		cluster->result.lost++;
	else if (event == HOST_CLOSED && link->requester)
		cluster->outcomes++;
	if (link->requester && (event == HOST_ESTABLISHED || event == HOST_CLOSED))
		machine->waiting = false;
	wake(cluster, &machine->app, 0);
}

static void begin_step(struct cluster *cluster, struct thread *thread)
{
	cluster->running = thread;
	thread->busy_until = cluster->clock.now;
}

static void end_step(struct machine *machine)
{
	struct cluster *cluster = machine->cluster;

	if (!ucm_random_below(&cluster->random, HICCUP_ODDS))
		cluster->running->busy_until +=
		        ucm_random_below(&cluster->random, cluster->plan->hiccup);
	if (cluster->running->task.timer.link)
		clock_at(&cluster->clock, &cluster->running->task, cluster->running->busy_until);
	wake(cluster, &machine->agent,
	     machine->received_count ? 0 : ucm_cm_next_timer(machine->host->cm));
}

static void run_agent(struct task *task)
{
	struct machine *machine = ucm_container_of(task, struct machine, agent.task);
	struct packet *packet = STAILQ_FIRST(&machine->received);
	struct cluster *cluster = machine->cluster;

	begin_step(cluster, &machine->agent);
	if (packet) {
		STAILQ_REMOVE_HEAD(&machine->received, entry);
		machine->received_count--;
		machine->agent.busy_until += cluster->plan->datagram_cost;
		host_receive(machine->host, packet);
		test_free(packet);
	}
	if (!machine->received_count || ++machine->batch % RECEIVE_BATCH == 0)
		ucm_cm_expire(machine->host->cm, cluster->clock.now);
	host_stop_qps(machine->host);
	end_step(machine);
}

static void begin_connect(struct machine *machine)
{
	struct cluster *cluster = machine->cluster;
	const struct cluster_plan *plan = cluster->plan;
	uint32_t self = machine->host->number;
	uint32_t target = plan->all_to_all ? (self + 1 + machine->begun) % plan->hosts : 0;
	struct ucm_cm_connect_attr to = { .route = host_route(target, self), .port = PORT };
	struct ucm_cm_conn_param param = { .data_qpn = ++cluster->connects };
	struct link *link;

	machine->app.busy_until += plan->qp_cost * 2 / 3;
	cluster->begun[param.data_qpn] = cluster->clock.now;
	check(!host_connect(machine->host, &to, &param, &link), "a connect can be begun");
	machine->begun++;
	machine->waiting = plan->one_at_a_time;
}

static void do_job(struct machine *machine)
{
	struct cluster *cluster = machine->cluster;
	const struct cluster_plan *plan = cluster->plan;
	struct link *link = machine->jobs;

	machine->jobs = link->user;
	if (link->requester) {
		machine->app.busy_until += plan->qp_cost / 3;
	} else {
		machine->app.busy_until +=
		        plan->qp_cost + ucm_random_below(&cluster->random, plan->accept_spread);
		link_accept(link, &(struct ucm_cm_conn_param){ .data_qpn = 1 });
	}
	link_qp_ready(link, 0);
}

/* Its own connects and the work that events bring take turns. */
static void run_app(struct task *task)
{
	struct machine *machine = ucm_container_of(task, struct machine, app.task);
	struct cluster *cluster = machine->cluster;
	bool holds =
	        !machine->host->number && HOST_COUNT(machine->host, requests) < cluster->plan->hold;
	bool connects = machine->begun < machine->to_begin && !machine->waiting;
	bool works = machine->jobs && !holds;

	if (!connects && !works)
		return;
	begin_step(cluster, &machine->app);
	if (connects)
		begin_connect(machine);
	if (works)
		do_job(machine);
	wake(cluster, &machine->app, 0);
	end_step(machine);
}

static uint32_t connects_of(const struct cluster_plan *plan, uint32_t number)
{
	if (!plan->all_to_all)
		return number ? plan->connects : 0;
	/* Each connects to the next half of the ring. Opposite pairs count once. */
	return (plan->hosts - 1) / 2 + (plan->hosts % 2 == 0 && number < plan->hosts / 2);
}

static void start_machine(struct cluster *cluster, uint32_t number)
{
	static const struct host_hooks hooks = {
		.send = on_send,
		.event = on_event,
		.data_since = data_since,
	};
	struct machine *machine = &cluster->machines[number];
	struct ucm_cm_config config = host_config(number, ucm_random_next(&cluster->random));
	struct ucm_cm_listener *listener;
	uint16_t port = PORT;

	*machine = (struct machine){
		.agent.task.run = run_agent,
		.app.task.run = run_app,
		.cluster = cluster,
		.host = host_start(&config, &hooks, &cluster->clock.now),
		.to_begin = connects_of(cluster->plan, number),
	};
	check(machine->host, "an engine can be made");
	machine->host->user = machine;
	STAILQ_INIT(&machine->received);
	check(!ucm_cm_bind(machine->host->cm, &(struct ucm_cm_binding){ 0 }, machine, &port,
	                   &listener),
	      "a port can be bound");
	ucm_cm_listen(listener, cluster->plan->backlog ? cluster->plan->backlog : BACKLOG);
	cluster->result.wanted += machine->to_begin;
	wake(cluster, &machine->app, 0);
}

static int compare_times(const void *a, const void *b)
{
	const uint64_t *x = a, *y = b;

	return (*x > *y) - (*x < *y);
}

static void sum_up(struct cluster *cluster)
{
	struct cluster_result *result = &cluster->result;

	qsort(cluster->took, result->connected, sizeof(*cluster->took), compare_times);
	result->p99 = cluster->took[result->connected * 99 / 100];
	for (uint32_t i = 0; i < cluster->plan->hosts; i++) {
		struct host *host = cluster->machines[i].host;

		result->resends += HOST_COUNT(host, resent_req) + HOST_COUNT(host, resent_rep);
		host_free(host);
	}
}

static void run_for(struct cluster *cluster, uint64_t time)
{
	const uint64_t until = cluster->clock.now + time;

	while (clock_step(&cluster->clock, until))
		;
	cluster->clock.now = until;
}

static void run_idle(struct cluster *cluster)
{
	run_for(cluster, SETTLE_TIME);
	cluster->pings = cluster->probes = 0;
	run_for(cluster, cluster->plan->idle * UCM_SECOND);
	cluster->result.idle_pings = cluster->pings;
	cluster->result.idle_probes = cluster->probes;
}

/* Pings never end, so some packets and probes are always under way. */
static void drop_pending(struct cluster *cluster)
{
	struct ucm_timer *timer;
	struct packet *packet;

	while ((timer = ucm_timers_pop(&cluster->clock.tasks, UCM_NEVER))) {
		struct task *task = ucm_container_of(timer, struct task, timer);

		if (task->run == arrive || task->run == pass_probe)
			test_free(task);
	}
	for (uint32_t i = 0; i < cluster->plan->hosts; i++) {
		while ((packet = STAILQ_FIRST(&cluster->machines[i].received))) {
			STAILQ_REMOVE_HEAD(&cluster->machines[i].received, entry);
			test_free(packet);
		}
	}
}

struct cluster_result cluster_run(const struct cluster_plan *plan)
{
	struct cluster cluster = { .clock.now = START_TIME, .plan = plan };

	cluster.machines = test_alloc(plan->hosts * sizeof(*cluster.machines));
	for (uint32_t i = 0; i < plan->hosts; i++)
		start_machine(&cluster, i);
	cluster.begun = test_alloc((cluster.result.wanted + 1) * sizeof(uint64_t));
	cluster.took = test_alloc((cluster.result.wanted + 1) * sizeof(uint64_t));

	while (cluster.outcomes < cluster.result.wanted)
		check(clock_step(&cluster.clock, START_TIME + 3600 * UCM_SECOND),
		      "every connect ends");
	cluster.result.time = cluster.clock.now - START_TIME;
	cluster.result.pings = cluster.pings;
	run_idle(&cluster);
	drop_pending(&cluster);
	sum_up(&cluster);
	test_free(cluster.took);
	test_free(cluster.begun);
	test_free(cluster.machines);
	return cluster.result;
}
