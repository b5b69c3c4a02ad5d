/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/thread.h"

#include <string.h>
#include <unistd.h>

#include "ofi/rdm/probe.h"
#include "ofi/rdm/progress.h"
#include "rdm/counters.h"
#include "util/close_wait.h"
#include "util/log.h"
#include "util/os.h"
#include "util/timeout.h"

enum {
	FD_KICK,
	FD_ALARM,
	FD_CHANNEL,
	FD_PROBES,
	FD_COUNT,
};

static struct ucm_lock threads_lock = UCM_LOCK_INITIALIZER(UCM_RANK_LIST);
static LIST_HEAD(, ucm_rdm_ep) threads;
/* The process that started those threads. A forked child has none of them. */
static _Atomic pid_t threads_pid;

int ucm_rdm_thread_open(struct ucm_rdm_thread *thread)
{
	int err;

	thread->watchdog_renew_at = UCM_NEVER;
	thread->kick_fd = ucm_signal_open();
	thread->alarm_fd = ucm_alarm_open();
	err = MIN(thread->kick_fd, thread->alarm_fd);
	return err < 0 ? ucm_fail(err, "no descriptor for the endpoint's thread: %s",
	                          strerror(-err))
	               : 0;
}

void ucm_rdm_thread_close(struct ucm_rdm_thread *thread)
{
	if (thread->kick_fd >= 0)
		close(thread->kick_fd);
	if (thread->alarm_fd >= 0)
		close(thread->alarm_fd);
}

/* Gives the lock up until something happens, or until @until. */
static void sleep_until(struct ucm_rdm_ep *ep, uint64_t until)
{
	const bool dead = ucm_agent_is_dead(ep->base.domain->agent);
	struct pollfd fds[FD_COUNT] = {
		[FD_KICK] = { ep->thread.kick_fd, POLLIN, 0 },
		[FD_ALARM] = { ep->thread.alarm_fd, POLLIN, 0 },
		[FD_CHANNEL] = { dead ? -1 : ep->qp.channel->fd, POLLIN, 0 },
		[FD_PROBES] = { ep->probe_fd, POLLIN, 0 },
	};

	ucm_rdm_unlock(ep);
	ucm_poll(fds, FD_COUNT, until);
	if (fds[FD_KICK].revents)
		ucm_signal_clear(ep->thread.kick_fd);
	if (fds[FD_ALARM].revents)
		ucm_signal_clear(ep->thread.alarm_fd);
	if (fds[FD_PROBES].revents)
		ucm_rdm_probe_serve(ep);
	ucm_rdm_lock(ep);
	if (fds[FD_ALARM].revents)
		ep->thread.wakes_at = 0;
	if (fds[FD_CHANNEL].revents)
		ucm_rdm_disarm(ep);
}

static void serve(struct ucm_rdm_ep *ep)
{
	ucm_rdm_lock(ep);
	while (!ep->thread.stopping) {
		ucm_rdm_attend(ep);
		sleep_until(ep, UCM_NEVER);
	}
	ucm_rdm_unlock(ep);
}

/* Falls whenever a packet is sent for the first time, which only acknowledgements allow. */
static size_t close_work_left(const struct ucm_rdm_ep *ep)
{
	const uint64_t *counters = ucm_stats_rdm_counters(ep->stats);

	if (ucm_rdm_closed(ep->engine) || ucm_agent_is_dead(ep->base.domain->agent))
		return 0;
	return SIZE_MAX -
	       (counters[UCM_COUNT_rdm_packets_sent] - counters[UCM_COUNT_rdm_packets_resent] -
	        counters[UCM_COUNT_rdm_acks_sent] - counters[UCM_COUNT_rdm_resets_sent]);
}

static void linger(struct ucm_rdm_ep *ep)
{
	struct ucm_timeout timeout = { .silence = ucm_close_wait_allowed(ucm_now()),
		                       .total = UCM_CLOSE_MAX };
	size_t left;

	ucm_rdm_lock(ep);
	ep->thread.lingering = true;
	ep->closing = true;
	ucm_rdm_progress(ep);
	ucm_rdm_close(ep->engine);
	while (ucm_rdm_watch(ep), left = close_work_left(ep),
	       ucm_timeout_lasts(&timeout, left, ucm_now()))
		sleep_until(ep, ucm_now() + UCM_TIMEOUT_STEP / 2);
	ucm_rdm_unlock(ep);
	if (left)
		ucm_close_wait_charge(timeout.waited - timeout.progress_at, ucm_now());
}

static void *thread_run(void *arg)
{
	serve(arg);
	linger(arg);
	return NULL;
}

int ucm_rdm_thread_start(struct ucm_rdm_ep *ep)
{
	int err;

	ucm_lock(&threads_lock);
	if (threads_pid != getpid()) {
		LIST_INIT(&threads);
		threads_pid = getpid();
	}
	err = ucm_thread_start(&ep->thread.id, "ucm-rdm", thread_run, ep);
	ep->thread.running = !err;
	if (!err)
		LIST_INSERT_HEAD(&threads, ep, thread.link);
	ucm_unlock(&threads_lock);
	return err ? ucm_fail(err, "cannot start the endpoint's thread: %s", strerror(-err)) : 0;
}

static void stop_ask(struct ucm_rdm_thread *thread)
{
	thread->stopping = true;
	ucm_signal_raise(thread->kick_fd);
}

void ucm_rdm_thread_stop(struct ucm_rdm_ep *ep)
{
	bool running;

	ucm_lock(&threads_lock);
	running = ep->thread.running;
	if (running)
		LIST_REMOVE(ep, thread.link);
	ep->thread.running = false;
	ucm_unlock(&threads_lock);
	if (!running)
		return;
	stop_ask(&ep->thread);
	pthread_join(ep->thread.id, NULL);
}

/*
 * exit() may come from a signal handler on a thread that holds any lock, so every wait has a limit.
 */
void ucm_rdm_threads_unload(void)
{
	struct ucm_rdm_ep *ep, *next;
	uint64_t start;

	if (threads_pid != getpid() || !ucm_lock_by(&threads_lock, ucm_now() + EXIT_WAIT))
		return;
	LIST_FOREACH(ep, &threads, thread.link)
		stop_ask(&ep->thread);
	start = ucm_now();
	for (ep = LIST_FIRST(&threads); ep; ep = next) {
		struct ucm_rdm_thread *thread = &ep->thread;

		next = LIST_NEXT(ep, thread.link);
		if (ucm_thread_join_by(thread->id, start + EXIT_WAIT) ||
		    (thread->lingering &&
		     ucm_thread_join_by(thread->id, start + EXIT_WAIT + UCM_CLOSE_MAX))) {
			LIST_REMOVE(ep, thread.link);
			thread->running = false;
		}
	}
	ucm_unlock(&threads_lock);
}
