/* SPDX-License-Identifier: BSD-2-Clause */
#include "cluster.h"

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"
#include "base/random.h"
#include "host.h"

#define PORT 7
#define BACKLOG 1024
#define WIRE_DELAY 5
#define RECEIVE_BATCH 16
#define HICCUP_ODDS 200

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
	uint32_t dialled;
	uint32_t to_dial;
	bool waiting; /* for its one connect */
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
	struct packet *packet;

	cluster->result.datagrams++;
	cluster->running->busy_until += cluster->plan->datagram_cost;
	if (ucm_random_below(&cluster->random, 100) < cluster->plan->loss)
		return;
	packet = packet_new(&cluster->machines[host_number(to)], host->number, bytes, len, len);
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

static void on_event(struct link *link, enum host_event event)
{
	struct machine *machine = link->host->user;
	struct cluster *cluster = machine->cluster;

	if (event == HOST_REQUEST || (event == HOST_QP_CONNECT && link->dialled))
		add_job(machine, link);
	if (event == HOST_ESTABLISHED && !link->dialled) {
		cluster->took[cluster->result.connected++] =
		        cluster->clock.now - cluster->begun[link->remote_qpn];
		cluster->outcomes++;
	}
	if (event == HOST_CLOSED && link->dialled)
		cluster->outcomes++;
	if (link->dialled && (event == HOST_ESTABLISHED || event == HOST_CLOSED))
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

static void dial(struct machine *machine)
{
	struct cluster *cluster = machine->cluster;
	const struct cluster_plan *plan = cluster->plan;
	uint32_t self = machine->host->number;
	uint32_t target = plan->all_to_all ? (self + 1 + machine->dialled) % plan->hosts : 0;
	struct ucm_cm_dial to = { .route = host_route(target, self), .port = PORT };
	struct ucm_cm_offer offer = { .data_qpn = ++cluster->connects };
	struct link *link;

	machine->app.busy_until += plan->qp_cost * 2 / 3;
	cluster->begun[offer.data_qpn] = cluster->clock.now;
	check(!host_connect(machine->host, &to, &offer, &link), "a connect can be begun");
	machine->dialled++;
	machine->waiting = plan->one_at_a_time;
}

static void do_job(struct machine *machine)
{
	struct cluster *cluster = machine->cluster;
	const struct cluster_plan *plan = cluster->plan;
	struct link *link = machine->jobs;

	machine->jobs = link->user;
	if (link->dialled) {
		machine->app.busy_until += plan->qp_cost / 3;
	} else {
		machine->app.busy_until +=
		        plan->qp_cost + ucm_random_below(&cluster->random, plan->accept_spread);
		link_accept(link, &(struct ucm_cm_offer){ .data_qpn = 1 });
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
	bool dials = machine->dialled < machine->to_dial && !machine->waiting;
	bool works = machine->jobs && !holds;

	if (!dials && !works)
		return;
	begin_step(cluster, &machine->app);
	if (dials)
		dial(machine);
	if (works)
		do_job(machine);
	wake(cluster, &machine->app, 0);
	end_step(machine);
}

static uint32_t connects_of(const struct cluster_plan *plan, uint32_t number)
{
	if (!plan->all_to_all)
		return number ? plan->connects : 0;
	/* Each dials the half of the ring that follows it; an even ring's diameters count once. */
	return (plan->hosts - 1) / 2 + (plan->hosts % 2 == 0 && number < plan->hosts / 2);
}

static void start_machine(struct cluster *cluster, uint32_t number)
{
	static const struct host_hooks hooks = { .send = on_send, .event = on_event };
	struct machine *machine = &cluster->machines[number];
	struct ucm_cm_config config = host_config(number, ucm_random_next(&cluster->random));
	struct ucm_cm_listener *listener;
	uint16_t port = PORT;

	/* Pings would be counted as handshake traffic. */
	config.keepalive = 0;
	*machine = (struct machine){
		.agent.task.run = run_agent,
		.app.task.run = run_app,
		.cluster = cluster,
		.host = host_start(&config, &hooks, &cluster->clock.now),
		.to_dial = connects_of(cluster->plan, number),
	};
	check(machine->host, "an engine can be made");
	machine->host->user = machine;
	STAILQ_INIT(&machine->received);
	check(!ucm_cm_bind(machine->host->cm, &(struct ucm_cm_binding){ 0 }, machine, &port,
	                   &listener),
	      "a port can be bound");
	ucm_cm_listen(listener, cluster->plan->backlog ? cluster->plan->backlog : BACKLOG);
	cluster->result.wanted += machine->to_dial;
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

struct cluster_result cluster_run(const struct cluster_plan *plan)
{
	struct cluster cluster = { .clock.now = START_TIME, .plan = plan };

	cluster.machines = test_alloc(plan->hosts * sizeof(*cluster.machines));
	for (uint32_t i = 0; i < plan->hosts; i++)
		start_machine(&cluster, i);
	cluster.begun = test_alloc((cluster.result.wanted + 1) * sizeof(uint64_t));
	cluster.took = test_alloc((cluster.result.wanted + 1) * sizeof(uint64_t));

	while (clock_step(&cluster.clock, START_TIME + 3600 * UCM_SECOND)) {
		if (!cluster.result.time && cluster.outcomes >= cluster.result.wanted)
			cluster.result.time = cluster.clock.now - START_TIME;
	}
	check(!cluster.clock.tasks.first, "all work ends");
	sum_up(&cluster);
	test_free(cluster.took);
	test_free(cluster.begun);
	test_free(cluster.machines);
	return cluster.result;
}
