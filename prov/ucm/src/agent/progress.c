/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/progress.h"

#include <sched.h>
#include <string.h>

#include "agent/state.h"
#include "agent/upkeep.h"
#include "base/macros.h"
#include "util/os.h"

/* For this long after a datagram another is likely, and polling for it beats being woken. */
#define SPIN_TIME UCM_MSEC
/* A process is crowded if it loses its processor this often between two looks, this far apart. */
#define PREEMPTIONS_MANY 2
#define PREEMPTIONS_INTERVAL (20 * UCM_MSEC)

void ucm_agent_lock(struct ucm_agent *agent)
{
	ucm_lock(&agent->lock);
	agent->now = ucm_now();
}

static void datagram_received(void *arg, const struct ucm_path *from, uint32_t qpn,
                              const uint8_t *bytes, size_t len)
{
	struct ucm_agent *agent = arg;
	struct ucm_cm_route route = {
		.qpn = qpn,
		.lid = from->lid,
		.sl = from->sl,
		.encap = from->encap,
	};

	memcpy(route.gid, from->gid, sizeof(route.gid));
	memcpy(route.local_gid, from->local_gid, sizeof(route.local_gid));
	ucm_lease_note_datagram(&agent->lease, ucm_cm_is_keepalive(bytes, len), agent->now);
	ucm_cm_receive(agent->cm, &route, bytes, len, agent->now);
}

void ucm_agent_service(struct ucm_agent *agent)
{
	ucm_assert_held(&agent->lock);
	if (!agent->dead)
		ucm_cm_qp_receive(&agent->cm_qp, datagram_received, agent);
	agent->lease.received_at = agent->now;
	if (ucm_cm_next_timer(agent->cm) <= agent->now)
		ucm_cm_expire(agent->cm, agent->now);
}

void ucm_agent_arm(struct ucm_agent *agent)
{
	ucm_assert_held(&agent->lock);
	if (!agent->cm_qp.armed && !agent->dead) {
		ucm_cm_qp_arm(&agent->cm_qp);
		ucm_agent_service(agent);
	}
}

uint64_t ucm_agent_next_timer(struct ucm_agent *agent)
{
	uint64_t next = MIN(ucm_cm_next_timer(agent->cm), ucm_resolver_next_timer(agent->resolver));

	ucm_assert_held(&agent->lock);
	next = MIN(next, ucm_timers_next(&agent->jobs.timers));
	if (!ucm_job_is_pending(&agent->pool_job))
		next = MIN(next, ucm_pool_next_timer(agent->pool));
	if (!agent->dead)
		next = MIN(next, ucm_cm_qp_next_timer(&agent->cm_qp, agent->now));
	return next;
}

bool ucm_agent_is_crowded(struct ucm_agent *agent)
{
	ucm_assert_held(&agent->lock);
	if (agent->now - agent->preemptions_at >= PREEMPTIONS_INTERVAL) {
		const uint64_t preemptions = ucm_preemptions();

		agent->crowded = preemptions - agent->preemptions >= PREEMPTIONS_MANY;
		agent->preemptions = preemptions;
		agent->preemptions_at = agent->now;
	}
	return agent->crowded;
}

size_t ucm_agent_unconfirmed(struct ucm_agent *agent)
{
	ucm_assert_held(&agent->lock);
	if (agent->dead)
		return 0;
	return ucm_cm_closing(agent->cm) + agent->unsent + !ucm_cm_qp_is_idle(&agent->cm_qp);
}

size_t ucm_agent_backlog(const struct ucm_agent *agent)
{
	const struct ucm_cm_qp *cm_qp = &agent->cm_qp;

	ucm_assert_held(&agent->lock);
	return agent->dead || cm_qp->broken || cm_qp->recovering ? 0 : cm_qp->backlog_count;
}

static void thread_kick(struct ucm_agent *agent)
{
	if (agent->thread_wakes_at)
		ucm_signal_raise(agent->kick_fd);
	agent->thread_wakes_at = 0;
}

/* Most timers are cancelled, so the thread may be two leases late for one. */
static bool oversleeps(const struct ucm_agent *agent, uint64_t wakes_at, uint64_t needed)
{
	return needed != UCM_NEVER && wakes_at > needed + 2 * ucm_lease_length(&agent->lease);
}

/* Moving the alarm is one system call, while waking the thread takes a processor from someone. */
static void alarm_move(struct ucm_agent *agent, uint64_t needed)
{
	/* The resolver's timers are the only ones that the application does not run. */
	uint64_t alarm =
	        ucm_lease_alarm(&agent->lease, ucm_agent_backlog(agent), agent->thread_wakes_at,
	                        ucm_resolver_next_timer(agent->resolver), agent->now);

	if (oversleeps(agent, alarm, needed))
		alarm = needed;
	if (alarm != agent->thread_wakes_at)
		ucm_alarm_set(agent->lease_fd, alarm);
	agent->thread_wakes_at = alarm;
}

/* Sees that the thread oversleeps no timer or datagram, and watches the resolver's socket. */
static void thread_alert(struct ucm_agent *agent)
{
	const bool watched = agent->cm_qp.armed && (agent->lease.waiters || agent->thread_watches);
	const uint64_t needed =
	        watched || agent->dead ? MAX(ucm_agent_next_timer(agent), agent->now) : agent->now;

	if (agent->thread_stands_aside && agent->thread_wakes_at)
		alarm_move(agent, needed);
	if (oversleeps(agent, agent->thread_wakes_at, needed) ||
	    agent->thread_wakes_at >
	            ucm_lease_batch_deadline(&agent->lease, ucm_agent_backlog(agent)) ||
	    agent->resolver_fd != ucm_resolver_fd(agent->resolver))
		thread_kick(agent);
}

static void flush(struct ucm_agent *agent)
{
	agent->lease.flushed_at = agent->now;
	if (!agent->dead)
		ucm_cm_qp_flush(&agent->cm_qp);
}

void ucm_agent_flush(struct ucm_agent *agent)
{
	ucm_assert_held(&agent->lock);
	if (!ucm_lease_batch_spans_calls(&agent->lease, agent->cm_qp.backlog_count, agent->now))
		flush(agent);
	if (ucm_pool_next_timer(agent->pool) <= agent->now && !ucm_job_is_pending(&agent->pool_job))
		ucm_job_submit(&agent->jobs, &agent->pool_job, false);
	ucm_jobs_expire(&agent->jobs, agent->now);
	ucm_upkeep_schedule(agent);
	/* A thread that runs a quick job takes the next too, unless it has outstayed its lease. */
	ucm_jobs_hand_over(&agent->jobs, !agent->inline_jobs || agent->lease.waiters ||
	                                         !ucm_lease_end(&agent->lease, agent->now));
	thread_alert(agent);
}

void ucm_agent_unlock(struct ucm_agent *agent)
{
	ucm_agent_flush(agent);
	ucm_unlock(&agent->lock);
}

static void quick_jobs_run(struct ucm_agent *agent)
{
	if (!agent->cm_qp.backlog_count)
		agent->lease.flushed_at = agent->now;
	agent->lease.progressed_at = agent->now;
	while (!TAILQ_EMPTY(&agent->jobs.quick)) {
		if (!ucm_lease_batch_is_open(&agent->lease, agent->cm_qp.backlog_count, agent->now))
			flush(agent);
		/* Wake the threads that have work first, in case this job stalls. */
		ucm_jobs_hand_over(&agent->jobs, false);
		thread_alert(agent);
		agent->inline_jobs++;
		ucm_jobs_run_quick(&agent->jobs);
		agent->inline_jobs--;
		agent->lease.progressed_at = agent->now;
	}
}

static void work_and_unlock(struct ucm_agent *agent)
{
	if (agent->lease.waiters)
		ucm_agent_arm(agent);
	quick_jobs_run(agent);
	ucm_agent_unlock(agent);
}

void ucm_agent_progress_unlock(struct ucm_agent *agent)
{
	if (ucm_lease_note_call(&agent->lease, agent->now))
		ucm_agent_service(agent);
	work_and_unlock(agent);
}

static void processor_yield(struct ucm_agent *agent)
{
	agent->yielders++;
	sched_yield();
	agent->yielders--;
}

bool ucm_agent_poll(struct ucm_agent *agent)
{
	bool busy, stuck;

	/* Whoever has the lock is doing this work, or will be followed by another poll. */
	if (!ucm_trylock(&agent->lock))
		return false;
	agent->now = ucm_now();
	ucm_agent_service(agent);
	busy = agent->now - agent->lease.traffic_at < SPIN_TIME;
	stuck = !busy && agent->handshakes;
	agent->spin_yields = busy && agent->handshakes <= 1 && ucm_agent_is_crowded(agent);
	agent->lease.burst = 0;
	work_and_unlock(agent);
	/* MPI libraries spin here on a connect, and the peer may be waiting for this processor. */
	if (stuck)
		processor_yield(agent);
	return busy;
}

/* The peer's turn in a handshake lasts about as long as making the QP for the next one. */
void ucm_agent_spin(struct ucm_agent *agent)
{
	ucm_pool_prepare(agent->pool);
	if (agent->spin_yields)
		processor_yield(agent);
}

int ucm_agent_wait_begin(struct ucm_agent *agent)
{
	int fd;

	ucm_agent_lock(agent);
	ucm_agent_arm(agent);
	quick_jobs_run(agent);
	agent->lease.burst = 0;
	agent->lease.waiters++;
	/* Another thread may have taken the event while a job ran. */
	ucm_agent_arm(agent);
	fd = agent->dead ? -1 : agent->cm_qp.channel->fd;
	ucm_agent_unlock(agent);
	return fd;
}

bool ucm_agent_wait_serve(struct ucm_agent *agent)
{
	ucm_agent_lock(agent);
	ucm_cm_qp_disarm(&agent->cm_qp);
	ucm_agent_service(agent);
	if (agent->lease.traffic_at != agent->now)
		ucm_agent_arm(agent);
	if (agent->lease.traffic_at != agent->now && agent->cm_qp.armed && !agent->dead) {
		ucm_agent_unlock(agent);
		return true;
	}
	agent->lease.waiters--;
	work_and_unlock(agent);
	return false;
}

void ucm_agent_wait_end(struct ucm_agent *agent)
{
	ucm_agent_lock(agent);
	agent->lease.waiters--;
	work_and_unlock(agent);
}

void ucm_agent_yield(struct ucm_agent *agent)
{
	ucm_agent_lock(agent);
	ucm_agent_arm(agent);
	quick_jobs_run(agent);
	agent->lease.burst = 0;
	agent->lease.progressed_at = 0;
	if (!agent->thread_watches && !agent->lease.waiters && !agent->dead)
		thread_kick(agent);
	ucm_agent_unlock(agent);
}
