/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/agent.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/actions.h"
#include "agent/progress.h"
#include "agent/remote_port.h"
#include "agent/thread.h"
#include "agent/upkeep.h"
#include "base/macros.h"
#include "util/close_wait.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"
#include "util/timeout.h"
#include "verbs/qp.h"

/* A departing agent waits for its peers while they keep confirming, but not for ever. */
#define LINGER_SILENCE_MIN (100 * UCM_MSEC)
#define LINGER_SILENCE_MAX UCM_SECOND
/* 67 ms. Without a path record it is a guess; InfiniBand ports may say that it is longer. */
#define PACKET_LIFETIME 14

_Static_assert(UCM_CM_DATAGRAM_MAX <= UCM_CM_QP_SEND_MAX, "a datagram fits a send slot");
_Static_assert(UCM_CM_QKEY == UCM_QKEY, "one Q_Key serves the CM QP and datagram endpoints");

static struct ucm_lock agents_lock = UCM_LOCK_INITIALIZER(UCM_RANK_LIST);
static LIST_HEAD(, ucm_agent) agents;
/* The process that started those agents. A forked child must leave them alone. */
static _Atomic pid_t agents_pid;

static uint32_t timer_setting(uint64_t value)
{
	return value == UCM_UNSET ? UCM_CM_UNSET : (uint32_t)value;
}

static int engine_create(struct ucm_agent *agent)
{
	const struct ucm_settings *settings = ucm_settings();
	const struct ibv_device_attr *device = &agent->dev.port.attr;
	const struct ibv_port_attr port = ucm_dev_port_attr(&agent->dev);
	struct ucm_cm_config config = {
		.qpn = agent->cm_qp.qp->qp_num,
		.lid = agent->dev.lid_routed ? port.lid : 0,
		.lid_routed = agent->dev.lid_routed,
		.src_qpn_lost = agent->dev.port.driver->src_qp_lost,
		.mtu = (uint8_t)port.active_mtu,
		.ack_delay = device->local_ca_ack_delay,
		.packet_lifetime = MAX(PACKET_LIFETIME, MIN(port.subnet_timeout, 20)),
		.depth = { .responder = (uint8_t)MIN(device->max_qp_rd_atom, UINT8_MAX),
		           .initiator = (uint8_t)MIN(device->max_qp_init_rd_atom, UINT8_MAX) },
		.recv_depth = agent->cm_qp.recv_depth,
		.retry = timer_setting(settings->retry),
		.rep_time = timer_setting(settings->rep_time),
		.rtu_time = timer_setting(settings->rtu_time),
		.drep_time = timer_setting(settings->drep_time),
		.wait_time = timer_setting(settings->wait_time),
		.keepalive = (uint32_t)settings->keepalive,
		.probe_time = (uint32_t)(ucm_qp_retry_time(&agent->dev) / UCM_MSEC),
		.counters = ucm_stats_cm_counters(agent->stats),
	};
	const int err = ucm_random(config.seed, sizeof(config.seed));

	return err ? err : ucm_cm_create(&config, &ucm_agent_actions, agent, &agent->cm);
}

static void pool_job_run(struct ucm_job *job)
{
	struct ucm_agent *agent = ucm_container_of(job, struct ucm_agent, pool_job);

	ucm_unlock(&agent->lock);
	do
		ucm_pool_work(agent->pool);
	while (ucm_pool_next_timer(agent->pool) <= ucm_now() && !agent->stopping);
	ucm_agent_lock(agent);
}

static void worker_flush(struct ucm_jobs *jobs)
{
	ucm_agent_flush(ucm_container_of(jobs, struct ucm_agent, jobs));
}

static int threads_start(struct ucm_agent *agent)
{
	int err;

	agent->kick_fd = ucm_signal_open();
	if (agent->kick_fd < 0)
		return agent->kick_fd;
	agent->lease_fd = ucm_alarm_open();
	if (agent->lease_fd < 0)
		return agent->lease_fd;
	agent->pool_job.run = pool_job_run;
	ucm_upkeep_init(agent);
	err = ucm_jobs_start(&agent->jobs, &agent->lock, agent->dev.counters, worker_flush);
	if (!err)
		err = ucm_thread_start(&agent->thread, "ucm-progress", ucm_agent_thread, agent);
	agent->has_thread = !err;
	return err;
}

static void threads_stop(struct ucm_agent *agent)
{
	agent->stopping = true;
	if (agent->has_thread) {
		ucm_assert_may_block();
		ucm_signal_raise(agent->kick_fd);
		pthread_join(agent->thread, NULL);
		agent->has_thread = false;
	} else if (agent->jobs.lock) {
		ucm_jobs_stop(&agent->jobs);
	}
}

/* Undoes all that agent_start() did, however far it got. */
static void agent_stop(struct ucm_agent *agent)
{
	threads_stop(agent);
	if (agent->kick_fd >= 0)
		close(agent->kick_fd);
	if (agent->lease_fd >= 0)
		close(agent->lease_fd);
	ucm_lock(&agent->lock);
	if (agent->cm)
		ucm_cm_destroy(agent->cm);
	ucm_remote_ports_clear(agent);
	ucm_unlock(&agent->lock);
	if (agent->resolver)
		ucm_resolver_destroy(agent->resolver);
	if (agent->pool)
		ucm_pool_destroy(agent->pool);
	ucm_cm_qp_close(&agent->cm_qp);
	ucm_lock_destroy(&agent->lock);
}

static int agent_start(struct ucm_agent *agent)
{
	struct ucm_addr name;
	int err = ucm_cm_qp_open(&agent->dev, &agent->cm_qp);

	if (err)
		return err;
	ucm_agent_name(agent, NULL, &name);
	ucm_stats_set_name(agent->stats, &name);
	ucm_lock_init(&agent->lock, UCM_RANK_AGENT);
	agent->kick_fd = agent->lease_fd = -1;
	err = ucm_pool_create(&agent->dev, &agent->pool);
	if (!err)
		err = ucm_resolver_create(agent->dev.counters, &agent->resolver);
	if (!err) {
		ucm_resolver_watch(agent->resolver, &ucm_stats_lookups, agent->stats);
		err = engine_create(agent);
	}
	if (!err)
		err = threads_start(agent);
	if (err) {
		agent_stop(agent);
		return ucm_fail(err, "%s: cannot start the connection manager: %s",
		                agent->dev.port.name, strerror(-err));
	}
	return 0;
}

static int agent_create(const struct ucm_port *port, struct ucm_agent **out)
{
	struct ucm_agent *agent = calloc(1, sizeof(*agent));
	int err;

	if (!agent)
		return -ENOMEM;
	err = ucm_stats_create(port->name, &agent->stats);
	if (err)
		goto free_agent;
	err = ucm_dev_open(port, ucm_stats_counters(agent->stats), &agent->dev);
	if (err)
		goto destroy_stats;
	err = agent_start(agent);
	if (err)
		goto close_dev;
	*out = agent;
	return 0;

close_dev:
	ucm_dev_close(&agent->dev);
destroy_stats:
	ucm_stats_destroy(agent->stats);
free_agent:
	free(agent);
	return err;
}

/* Waits for peers to confirm our DREQs: unlike the kernel's CM, nothing resends them after exit. */
static void linger(size_t (*unconfirmed)(struct ucm_agent *agent), struct ucm_agent *agent)
{
	const uint64_t allowed = MAX(ucm_close_wait_allowed(ucm_now()), LINGER_SILENCE_MIN);
	struct ucm_timeout timeout = { .silence = MIN(allowed, LINGER_SILENCE_MAX),
		                       .total = UCM_CLOSE_MAX };
	size_t left;

	while (left = unconfirmed(agent), ucm_timeout_lasts(&timeout, left, ucm_now()))
		ucm_poll(NULL, 0, ucm_now() + UCM_MSEC);
	if (left)
		ucm_close_wait_charge(timeout.waited - timeout.progress_at, ucm_now());
}

static size_t service_and_count(struct ucm_agent *agent)
{
	size_t left;

	ucm_agent_lock(agent);
	ucm_agent_service(agent);
	left = ucm_agent_unconfirmed(agent);
	ucm_agent_unlock(agent);
	return left;
}

/* Sums what the progress threads of @agent and of those after it in the list last reported. */
static size_t exit_count(struct ucm_agent *agent)
{
	size_t left = 0;

	for (; agent; agent = LIST_NEXT(agent, link))
		left += agent->unconfirmed;
	return left;
}

int ucm_agent_get(const struct ucm_port *port, struct ucm_agent **agent)
{
	int err = 0;

	ucm_lock(&agents_lock);
	if (agents_pid != getpid()) {
		LIST_INIT(&agents);
		agents_pid = getpid();
	}
	LIST_FOREACH(*agent, &agents, link)
		if (!strcmp((*agent)->dev.port.name, port->name) && !(*agent)->dead)
			break;
	if (!*agent) {
		err = agent_create(port, agent);
		if (!err)
			LIST_INSERT_HEAD(&agents, *agent, link);
	}
	if (!err)
		(*agent)->refs++;
	ucm_unlock(&agents_lock);
	return err;
}

void ucm_agent_put(struct ucm_agent *agent)
{
	bool last;

	ucm_lock(&agents_lock);
	last = !--agent->refs;
	if (last)
		LIST_REMOVE(agent, link);
	ucm_unlock(&agents_lock);
	if (!last)
		return;

	ucm_assert_may_block();
	linger(service_and_count, agent);
	agent_stop(agent);
	ucm_dev_close(&agent->dev);
	ucm_stats_destroy(agent->stats);
	free(agent);
}

/*
 * exit() may come from a signal handler, on a thread that holds any of our locks or malloc's. So
 * the progress threads do the work, and every wait for them has a limit.
 */
void ucm_agents_unload(void)
{
	struct ucm_agent *agent;
	uint64_t deadline;

	if (agents_pid != getpid() || !ucm_lock_by(&agents_lock, ucm_now() + EXIT_WAIT))
		return;
	LIST_FOREACH(agent, &agents, link) {
		agent->unconfirmed = agent->has_thread ? UINT32_MAX : 0;
		agent->exiting = true;
		ucm_signal_raise(agent->kick_fd);
	}
	/* The agents may be each other's peers, so none stops before all have lingered. */
	linger(exit_count, LIST_FIRST(&agents));
	/* Their memory stays, since the application's objects still point to it. */
	deadline = ucm_now() + EXIT_WAIT;
	LIST_FOREACH(agent, &agents, link) {
		agent->stopping = true;
		ucm_signal_raise(agent->kick_fd);
		if (agent->has_thread && ucm_thread_join_by(agent->thread, deadline))
			agent->has_thread = false;
	}
	ucm_unlock(&agents_lock);
}

struct ucm_dev *ucm_agent_dev(struct ucm_agent *agent)
{
	return &agent->dev;
}

struct ucm_pool *ucm_agent_pool(struct ucm_agent *agent)
{
	return agent->pool;
}

bool ucm_agent_is_dead(const struct ucm_agent *agent)
{
	return agent->dead;
}

void ucm_agent_schedule_pool(struct ucm_agent *agent)
{
	ucm_agent_lock(agent);
	ucm_agent_unlock(agent);
}

uint64_t ucm_agent_counter(struct ucm_agent *agent, size_t index)
{
	uint64_t value;

	ucm_lock(&agent->lock);
	value = ucm_stats_counter_value(agent->stats, index);
	ucm_unlock(&agent->lock);
	return value;
}

void ucm_agent_stats_attach(struct ucm_agent *agent, struct ucm_stats *stats)
{
	ucm_lock(&agent->lock);
	ucm_stats_attach(agent->stats, stats);
	ucm_unlock(&agent->lock);
}

void ucm_agent_stats_detach(struct ucm_agent *agent, struct ucm_stats *stats)
{
	ucm_lock(&agent->lock);
	ucm_stats_detach(agent->stats, stats);
	ucm_unlock(&agent->lock);
}

void ucm_agent_name(struct ucm_agent *agent, const uint8_t *gid, struct ucm_addr *name)
{
	ucm_dev_name(&agent->dev, gid, name);
	name->qpn = agent->cm_qp.qp->qp_num;
}
