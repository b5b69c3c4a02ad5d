/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/thread.h"

#include <errno.h>

#include "agent/actions.h"
#include "agent/progress.h"
#include "agent/state.h"
#include "agent/task.h"
#include "base/macros.h"
#include "util/log.h"
#include "util/os.h"

/* How often the CM QP is polled for as long as it cannot be armed. */
#define UNARMED_INTERVAL (10 * UCM_MSEC)

enum {
	FD_KICK,
	FD_LEASE,
	FD_ASYNC,
	FD_CHANNEL,
	FD_RESOLVER,
	FD_COUNT,
};

void ucm_agent_device_lost(struct ucm_agent *agent)
{
	ucm_assert_held(&agent->lock);
	ucm_warn("%s was removed or has failed", agent->dev.port.device);
	agent->dead = true;
	for (struct ucm_agent_conn *conn = LIST_FIRST(&agent->conns), *next; conn; conn = next) {
		next = LIST_NEXT(conn, entry);
		if (conn->state != UCM_AGENT_CONN_ABANDONED)
			ucm_agent_conn_fail(conn, UCM_CAUSE_DEVICE_GONE, ENODEV);
	}
	ucm_tasks_device_lost(agent);
}

static void port_changed(struct ucm_agent *agent, enum ibv_event_type type)
{
	const uint16_t pkey_index = ucm_dev_pkey_index(&agent->dev);
	struct ibv_port_attr attr;
	struct ucm_addr name;

	ucm_count(&agent->dev.counters->port_events);
	ucm_info("%s: %s", agent->dev.port.name, ibv_event_type_str(type));
	if (ucm_dev_refresh(&agent->dev))
		return;
	atomic_fetch_add(&agent->dev.generation, 1);
	attr = ucm_dev_port_attr(&agent->dev);
	ucm_dev_name(&agent->dev, NULL, &name);
	name.qpn = agent->cm_qp.qp->qp_num;
	ucm_stats_set_name(agent->stats, &name);
	ucm_cm_set_port(agent->cm, name.lid, (uint8_t)attr.active_mtu);
	/* A UD QP takes a new key only on its way through INIT. */
	if (pkey_index != ucm_dev_pkey_index(&agent->dev))
		agent->cm_qp.broken = true;
}

/* Destroying a QP waits for its events to be acknowledged, so its context is still there. */
static void qp_event(struct ucm_agent *agent, const struct ibv_async_event *event)
{
	const struct ucm_qp *qp = event->element.qp->qp_context;

	if (event->element.qp == agent->cm_qp.qp)
		agent->cm_qp.broken |= event->event_type != IBV_EVENT_COMM_EST;
	else if (qp && qp->user)
		qp->event(qp->user, event->event_type);
}

static void async_event(struct ucm_agent *agent, const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_PATH_MIG:
		qp_event(agent, event);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		if (event->element.port_num == agent->dev.port.number)
			port_changed(agent, event->event_type);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		ucm_agent_device_lost(agent);
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		((struct ucm_qp *)event->element.qp->qp_context)->last_wqe_reached = true;
		break;
	case IBV_EVENT_SM_CHANGE:
		break;
	default:
		ucm_warn("%s: %s", agent->dev.port.device, ibv_event_type_str(event->event_type));
	}
}

static void async_events_read(struct ucm_agent *agent)
{
	struct ibv_async_event event;

	while (!agent->dead && !ibv_get_async_event(agent->dev.context, &event)) {
		async_event(agent, &event);
		ibv_ack_async_event(&event);
	}
	if (!agent->dead && errno == EIO)
		ucm_agent_device_lost(agent);
}

/* Decides what to sleep on, and returns until when. */
static uint64_t sleep_prepare(struct ucm_agent *agent, struct pollfd fds[FD_COUNT])
{
	uint64_t until = ucm_lease_end(&agent->lease, agent->now);

	if (agent->lease.waiters && !agent->cm_qp.armed)
		until = 0;

	agent->thread_stands_aside = until;
	agent->thread_watches = !until && !agent->dead;
	if (agent->thread_watches)
		ucm_agent_arm(agent);
	ucm_agent_flush(agent);
	if (until == UCM_NEVER)
		until = MAX(ucm_agent_next_timer(agent), 1);
	if (until)
		until = MIN(until,
		            ucm_lease_batch_deadline(&agent->lease, ucm_agent_backlog(agent)));
	if (agent->thread_watches && !agent->cm_qp.armed)
		until = agent->now + UNARMED_INTERVAL;

	fds[FD_KICK].fd = agent->kick_fd;
	fds[FD_LEASE].fd = agent->thread_stands_aside ? agent->lease_fd : -1;
	fds[FD_ASYNC].fd = agent->dead ? -1 : agent->dev.context->async_fd;
	fds[FD_CHANNEL].fd = agent->thread_watches ? agent->cm_qp.channel->fd : -1;
	fds[FD_RESOLVER].fd = agent->resolver_fd = ucm_resolver_fd(agent->resolver);
	for (size_t i = 0; i < FD_COUNT; i++) {
		fds[i].events = POLLIN;
		fds[i].revents = 0;
	}
	/* During a lease the application's threads run the timers. */
	return until ? until : ucm_agent_next_timer(agent);
}

/* Takes the lock, and returns whether the application is in the middle of a call to the agent. */
static bool lock_and_look(struct ucm_agent *agent)
{
	if (!ucm_trylock(&agent->lock)) {
		ucm_agent_lock(agent);
		return true;
	}
	agent->now = ucm_now();
	return agent->inline_jobs || agent->yielders || ucm_pool_is_awaited(agent->pool);
}

static void wake_handle(struct ucm_agent *agent, const struct pollfd fds[FD_COUNT])
{
	/* The same datagram woke any waiter, which wants the event, so leave it to that thread. */
	const bool arrived = fds[FD_CHANNEL].revents && !agent->lease.waiters;

	ucm_count(&agent->dev.counters->thread_wakeups);
	if (fds[FD_KICK].revents)
		ucm_signal_clear(agent->kick_fd);
	if (fds[FD_ASYNC].revents)
		async_events_read(agent);
	if (fds[FD_RESOLVER].revents || ucm_resolver_next_timer(agent->resolver) <= agent->now)
		ucm_resolver_progress(agent->resolver, agent->now);
	if (fds[FD_CHANNEL].revents)
		agent->lease.datagram_at = agent->now;
	if (arrived)
		ucm_cm_qp_disarm(&agent->cm_qp);
	if (arrived || ucm_cm_next_timer(agent->cm) <= agent->now)
		ucm_agent_service(agent);
}

/* The thread that called exit() can take no lock, so its work is done here. */
static void exit_serve(struct ucm_agent *agent)
{
	ucm_cm_close_all(agent->cm, agent->now);
	while (!agent->stopping) {
		ucm_agent_service(agent);
		ucm_agent_flush(agent);
		agent->unconfirmed = ucm_agent_unconfirmed(agent);
		ucm_unlock(&agent->lock);
		ucm_assert_may_block();
		ucm_poll(&(struct pollfd){ agent->kick_fd, POLLIN, 0 }, 1, ucm_now() + UCM_MSEC);
		ucm_signal_clear(agent->kick_fd);
		ucm_agent_lock(agent);
	}
}

void *ucm_agent_thread(void *arg)
{
	struct ucm_agent *agent = arg;

	ucm_agent_lock(agent);
	while (!agent->stopping && !agent->exiting) {
		struct pollfd fds[FD_COUNT];
		uint64_t until = sleep_prepare(agent, fds);
		bool in_call;

		agent->thread_wakes_at = MAX(until, 1);
		if (agent->thread_stands_aside) {
			ucm_alarm_set(agent->lease_fd, until);
			until = UCM_NEVER;
		}
		ucm_unlock(&agent->lock);
		ucm_assert_may_block();
		ucm_poll(fds, FD_COUNT, until);
		in_call = lock_and_look(agent);
		if (fds[FD_LEASE].revents)
			ucm_lease_note_alarm(&agent->lease, in_call, agent->handshakes);
		agent->thread_wakes_at = 0;
		wake_handle(agent, fds);
	}
	if (agent->exiting)
		exit_serve(agent);
	ucm_unlock(&agent->lock);
	ucm_jobs_stop(&agent->jobs);
	return NULL;
}
