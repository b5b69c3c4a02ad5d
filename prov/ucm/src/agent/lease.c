/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/lease.h"

#include "base/macros.h"

/*
 * This many calls, each within BURST_GAP of the last, predict another. Slower calls would put so
 * few datagrams in a batch that its alarm would cost more than it saves.
 */
#define BURST_CALLS 4
#define BURST_GAP (UCM_MSEC / 2)
/* A call such as fi_connect() polls the CM QP if nobody has for this long. */
#define POLL_GAP (4 * UCM_MSEC)
/* Less than UCM_BATCH_WAIT_MAX, so that during a burst a call posts the batch before the alarm. */
#define BATCH_TIME (3 * UCM_MSEC)
#define BATCH_DATAGRAMS 32
/* Moving the alarm is a system call, so outside a burst it is put off by at least this much. */
#define RENEWAL_MIN (7 * UCM_MSEC)
/* After this long without a datagram, the progress thread watches the CM QP beside a waiter. */
#define QUIET_TIME UCM_SECOND

uint64_t ucm_lease_length(const struct ucm_lease *lease)
{
	return UCM_LEASE_TIME << 2 * lease->stretch;
}

void ucm_lease_note_datagram(struct ucm_lease *lease, bool keepalive, uint64_t now)
{
	lease->datagram_at = now;
	if (!keepalive)
		lease->traffic_at = now;
}

void ucm_lease_note_alarm(struct ucm_lease *lease, bool in_call, size_t handshakes)
{
	if (!handshakes)
		lease->stretch = 0;
	else if (in_call)
		lease->stretch += ucm_lease_length(lease) < UCM_LEASE_TIME_MAX;
	else if (!lease->waiters && lease->stretch)
		lease->stretch--;
}

bool ucm_lease_note_call(struct ucm_lease *lease, uint64_t now)
{
	/* Do not batch while a thread is blocked on an EQ: it may need the reply to a datagram. */
	if (lease->waiters || now - lease->progressed_at > BURST_GAP)
		lease->burst = 0;
	else if (lease->burst < BURST_CALLS)
		lease->burst++;
	return now - lease->received_at > POLL_GAP;
}

bool ucm_lease_batch_is_open(const struct ucm_lease *lease, size_t backlog, uint64_t now)
{
	return now - lease->flushed_at < BATCH_TIME && backlog < BATCH_DATAGRAMS;
}

bool ucm_lease_batch_spans_calls(const struct ucm_lease *lease, size_t backlog, uint64_t now)
{
	return lease->burst == BURST_CALLS && ucm_lease_batch_is_open(lease, backlog, now);
}

uint64_t ucm_lease_batch_deadline(const struct ucm_lease *lease, size_t backlog)
{
	return backlog ? lease->flushed_at + UCM_BATCH_WAIT_MAX : UCM_NEVER;
}

uint64_t ucm_lease_end(const struct ucm_lease *lease, uint64_t now)
{
	/* Without traffic, sleeping on the channel costs less than waking after every lease. */
	const uint64_t end = MIN(lease->traffic_at + 2 * ucm_lease_length(lease),
	                         lease->progressed_at + ucm_lease_length(lease));

	if (lease->waiters)
		return now - lease->datagram_at < QUIET_TIME ? UCM_NEVER : 0;
	return end > now ? end : 0;
}

uint64_t ucm_lease_alarm(const struct ucm_lease *lease, size_t backlog, uint64_t alarm,
                         uint64_t latest, uint64_t now)
{
	const uint64_t deadline = ucm_lease_batch_deadline(lease, backlog);
	const uint64_t least = lease->burst == BURST_CALLS ? BATCH_TIME : RENEWAL_MIN;

	if (alarm > deadline)
		return deadline;
	/* The last waiter has left, or the lease has shrunk. */
	if (!lease->waiters && alarm > now + ucm_lease_length(lease))
		return MIN(latest, now + ucm_lease_length(lease));
	/* Only polling renews the lease: a run of quick jobs serves no timer. */
	latest = MIN(latest, lease->received_at + ucm_lease_length(lease));
	latest = MIN(latest, MIN(ucm_lease_end(lease, now), deadline));
	/* The next call of a burst would only move the alarm back. */
	if (lease->burst == BURST_CALLS)
		latest = MIN(latest, lease->flushed_at + UCM_BATCH_WAIT_MAX);
	return latest > alarm && latest - alarm >= least << 2 * lease->stretch ? latest : alarm;
}
