/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/progress.h"

#include "ofi/rdm/alias.h"
#include "ofi/rdm/conn_data.h"
#include "ofi/rdm/notice.h"
#include "ofi/rdm/peer.h"
#include "ofi/rdm/route.h"
#include "util/os.h"

/*
 * While packets keep coming on one path, the other and the clock are read once in this many polls.
 */
#define POLLS_PER_ROUND 8
/* The thread gives the lock up after this many batches, so that a flood cannot keep it. */
#define BATCHES_MAX 16
/* Nothing announces room on the UD QP, so the thread looks this often while the engine waits. */
#define STARVED_PAUSE 200
#define RECOVERY_PAUSE (20 * UCM_MSEC)
/*
 * The longest that a packet waits once the program has stopped polling. The period doubles while
 * the program goes on, since each renewal is a system call.
 */
#define WATCHDOG_MIN (8 * UCM_MSEC)
#define WATCHDOG_MAX (64 * UCM_MSEC)

uint64_t ucm_rdm_on_now(void *host)
{
	return ucm_now();
}

void ucm_rdm_on_wake(void *host, uint64_t due)
{
	struct ucm_rdm_thread *thread = &((struct ucm_rdm_ep *)host)->thread;

	if (due >= thread->wakes_at)
		return;
	thread->wakes_at = MAX(due, 1);
	ucm_alarm_set(thread->alarm_fd, thread->wakes_at);
}

void *ucm_rdm_on_buffer(void *host)
{
	struct ucm_rdm_ep *ep = host;
	void *slot = ucm_packet_qp_slot(&ep->qp);

	if (!slot && !ep->starved) {
		ep->starved = true;
		ucm_rdm_on_wake(ep, ucm_now() + STARVED_PAUSE);
	}
	return slot;
}

void ucm_rdm_on_transmit(void *host, struct ucm_rdm_peer *peer, void *buffer, size_t len)
{
	struct ucm_rdm_ep *ep = host;
	const struct ucm_rdm_remote *remote = peer->user;

	ucm_packet_qp_send(&ep->qp, remote->route->ah->ah, peer->addr.qpn, buffer, len);
}

static __attribute__((noinline)) void datagrams_receive(struct ucm_rdm_ep *ep,
                                                        const struct ibv_wc *wcs, int count)
{
	for (int i = 0; i < count; i++) {
		const struct ucm_rdm_sender sender = { &wcs[i],
			                               ucm_packet_qp_grh(&ep->qp, &wcs[i]) };
		const size_t len = wcs[i].byte_len - UCM_GRH_SIZE;

		/* The engine counts an empty packet as one of a wrong length. */
		ucm_rdm_receive(ep->engine, &sender, sender.grh + UCM_GRH_SIZE,
		                len <= ep->qp.attr.mtu ? len : 0);
		if (ep->newcomer)
			ucm_rdm_alias_welcome(ep);
		ucm_packet_qp_repost(&ep->qp, wcs[i].wr_id);
	}
}

/* What the QP loses meanwhile, the engine sends again. */
static __attribute__((cold)) void recover(struct ucm_rdm_ep *ep)
{
	UCM_DEFER_CANCEL;

	if (ucm_now() < ep->recover_at || ucm_agent_is_dead(ep->base.domain->agent))
		return;
	(void)ucm_packet_qp_recover(&ep->qp);
	ep->recover_at = ucm_now() + RECOVERY_PAUSE;
}

static void watchdog_set(struct ucm_rdm_thread *thread, uint64_t now, uint64_t period)
{
	thread->watchdog_period = period;
	thread->watchdog_renew_at = now + period / 2;
	ucm_alarm_set(thread->alarm_fd, now + period);
}

/* @polling is set when the program is reading a CQ or a counter. */
static void timers_run(struct ucm_rdm_ep *ep, bool polling)
{
	struct ucm_rdm_thread *thread = &ep->thread;
	const uint64_t renew_at = polling ? thread->watchdog_renew_at : UCM_NEVER;
	const uint64_t due = ucm_rdm_next_timer(ep->engine);
	uint64_t now;

	if (MIN(due, renew_at) == UCM_NEVER)
		return;
	now = ucm_now();
	if (now >= renew_at)
		watchdog_set(thread, now, MIN(2 * thread->watchdog_period, WATCHDOG_MAX));
	if (now < due)
		return;
	/* A failed send stops the send queue, and is noticed only here: nothing waits for sends. */
	ucm_packet_qp_reclaim(&ep->qp);
	ucm_rdm_expire(ep->engine);
}

static inline __attribute__((always_inline)) bool progress(struct ucm_rdm_ep *ep, bool polling)
{
	const bool round = !(++ep->polls % POLLS_PER_ROUND);
	struct ibv_wc wcs[UCM_PACKET_BATCH];
	int count = 0;

	ucm_assert_held(&ep->base.lock);
	if (atomic_load_explicit(&ep->notices.any, memory_order_relaxed))
		ucm_rdm_notices_run(ep);
	/* RC comes first: a datagram that overtakes the packets before it has to be sent again. */
	if (ep->conns.cq)
		count = ucm_rdm_conns_poll(ep);
	if (!count || round) {
		int datagrams;

		if (ep->qp.broken)
			recover(ep);
		datagrams = ucm_packet_qp_poll(&ep->qp, wcs);
		if (datagrams)
			datagrams_receive(ep, wcs, datagrams);
		count += datagrams;
	}
	ep->starved = false;
	if (polling)
		ep->thread.polled = true;
	ucm_rdm_flush(ep->engine);
	if (!count || round)
		timers_run(ep, polling);
	return count;
}

bool ucm_rdm_progress(struct ucm_rdm_ep *ep)
{
	return progress(ep, false);
}

static void arm(struct ibv_cq *cq, bool *armed)
{
	if (cq && !*armed)
		*armed = !ibv_req_notify_cq(cq, 0);
}

void ucm_rdm_watch(struct ucm_rdm_ep *ep)
{
	const bool dead = ucm_agent_is_dead(ep->base.domain->agent);
	struct ucm_rdm_thread *thread = &ep->thread;
	const uint64_t was = thread->wakes_at;
	uint64_t due;
	bool more;

	/* The alarm is set once, below. */
	thread->wakes_at = 0;
	thread->watchdog_renew_at = UCM_NEVER;
	thread->polled = false;
	for (int batches = 1;; batches++) {
		arm(ep->qp.recv_cq, &ep->armed);
		arm(ep->conns.cq, &ep->conns.armed);
		more = ucm_rdm_progress(ep) || (ep->conns.cq && !ep->conns.armed && !dead);
		if (!more || batches == BATCHES_MAX)
			break;
	}
	timers_run(ep, false);
	due = ucm_rdm_next_timer(ep->engine);
	if (!dead && (more || ep->starved || !ep->armed))
		due = MIN(due, ucm_now() + (more ? 0 : STARVED_PAUSE));
	if (!dead && ep->qp.broken)
		due = MIN(due, ep->recover_at);
	/* An alarm that is too early costs one wake-up, and moving it a system call each time. */
	thread->wakes_at = was && was < due ? was : MAX(due, 1);
	if (thread->wakes_at != was && thread->wakes_at != UCM_NEVER)
		ucm_alarm_set(thread->alarm_fd, thread->wakes_at);
}

static bool program_is_polling(const struct ucm_rdm_thread *thread, uint64_t now)
{
	if (thread->watchdog_renew_at == UCM_NEVER)
		return thread->polled;
	return now < thread->watchdog_renew_at + thread->watchdog_period / 2;
}

void ucm_rdm_attend(struct ucm_rdm_ep *ep)
{
	struct ucm_rdm_thread *thread = &ep->thread;
	const uint64_t now = ucm_now();

	if (!program_is_polling(thread, now)) {
		ucm_rdm_watch(ep);
		return;
	}
	thread->wakes_at = 0;
	/*
	 * The first packets come as a job starts, when a rank that does not poll is mostly waiting
	 * for a processor. Taking over would then cost a wake-up for each of its peers.
	 */
	if (thread->watchdog_renew_at == UCM_NEVER)
		watchdog_set(thread, now, thread->watchdog_period ? WATCHDOG_MIN : WATCHDOG_MAX);
	ucm_rdm_progress(ep);
}

void ucm_rdm_disarm(struct ucm_rdm_ep *ep)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(ep->qp.channel, &cq, &context))
		return;
	ibv_ack_cq_events(cq, 1);
	if (cq == ep->qp.recv_cq)
		ep->armed = false;
	else
		ep->conns.armed = false;
}

static void source_progress(struct ucm_ep *base)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);

	ucm_rdm_lock(ep);
	progress(ep, true);
	ucm_rdm_unlock(ep);
}

static void source_read(struct ucm_ep *base, struct ucm_cq_read *read)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);

	ucm_rdm_lock(ep);
	progress(ep, true);
	ucm_cq_hand_over(&ep->tx, read);
	ucm_cq_hand_over(&ep->rx, read);
	ucm_rdm_unlock(ep);
}

static void source_yield(struct ucm_ep *base)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);

	ucm_rdm_lock(ep);
	ucm_rdm_watch(ep);
	ucm_rdm_unlock(ep);
}

static void source_name_removed(struct ucm_ep *base, fi_addr_t addr, const struct ucm_addr *name)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);

	ucm_rdm_lock(ep);
	ucm_rdm_peer_forget(ep, addr, name);
	ucm_rdm_unlock(ep);
}

/* A copy to or from the region ends before the lock is free, but an RDMA transfer does not. */
static void source_region_closed(struct ucm_ep *base, const struct ucm_region *region)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);

	ucm_rdm_lock(ep);
	ucm_rdm_conns_leave_region(ep, region->fid.key);
	ucm_rdm_unlock(ep);
}

const struct ucm_source_ops ucm_rdm_source_ops = {
	.progress = source_progress,
	.read = source_read,
	.yield = source_yield,
	.name_removed = source_name_removed,
	.region_closed = source_region_closed,
};
