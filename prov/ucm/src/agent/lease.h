/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Decides who serves the CM QP, and when queued datagrams are posted. These are pure functions of
 * the time; progress.c and thread.c act on them.
 *
 * An application thread that runs the agent gets a lease on the CM QP: it need not arm the QP, nor
 * tell anyone when it stops calling. The progress thread sleeps on an alarm until the lease ends.
 * A thread that is asleep on the CM QP holds the lease for as long as it sleeps. During a burst of
 * calls, datagrams are batched so that one post carries several.
 */
#ifndef UCM_AGENT_LEASE_H
#define UCM_AGENT_LEASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

/* The longest that an incoming datagram or a timer waits once the application stops calling. */
#define UCM_LEASE_TIME (10 * UCM_MSEC)
/* The same on a host so busy that the application's calls have outlasted the lease. */
#define UCM_LEASE_TIME_MAX (160 * UCM_MSEC)
/* The longest that an outgoing datagram waits for its batch. */
#define UCM_BATCH_WAIT_MAX (4 * UCM_MSEC)

/* Times are as ucm_now() gives. */
struct ucm_lease {
	uint64_t progressed_at; /* an application thread last ran the agent */
	uint64_t received_at;   /* any thread last polled the CM QP */
	uint64_t datagram_at;   /* the CM QP last sent or received */
	uint64_t traffic_at;    /* the same, apart from the keepalive */
	uint64_t flushed_at;    /* its backlog was last posted, or seen empty */
	unsigned int burst;     /* calls in close succession since an EQ was last found empty */
	unsigned int waiters;   /* application threads asleep on the CM QP's channel */
	unsigned int stretch;   /* how often the lease's length has been multiplied by four */
};

uint64_t ucm_lease_length(const struct ucm_lease *lease);
void ucm_lease_note_datagram(struct ucm_lease *lease, bool keepalive, uint64_t now);
/*
 * The progress thread's alarm has rung. If the holder is @in_call still, it is waiting for a
 * processor or for the adapter. Taking over would add hand-overs to that load, so the lease grows.
 */
void ucm_lease_note_alarm(struct ucm_lease *lease, bool in_call, size_t handshakes);

/* Counts a call such as fi_connect() towards a burst. Returns whether it should poll the CM QP. */
bool ucm_lease_note_call(struct ucm_lease *lease, uint64_t now);

/* Below, @backlog counts the datagrams that are queued and that the CM QP could take. */

/* Whether the backlog may wait for the datagrams of the next quick job. */
bool ucm_lease_batch_is_open(const struct ucm_lease *lease, size_t backlog, uint64_t now);
/* Whether it may also wait for those of the application's next call. */
bool ucm_lease_batch_spans_calls(const struct ucm_lease *lease, size_t backlog, uint64_t now);

/* Until when the progress thread can leave the CM QP to the application; 0 if it cannot, and
 * UCM_NEVER if a waiter has it. */
uint64_t ucm_lease_end(const struct ucm_lease *lease, uint64_t now);
/* The time by which the backlog must be posted, or UCM_NEVER if it is empty. */
uint64_t ucm_lease_batch_deadline(const struct ucm_lease *lease, size_t backlog);
/*
 * The new time for the progress thread's @alarm, or @alarm itself if moving it is not worth a
 * system call. The alarm is not postponed past @latest.
 */
uint64_t ucm_lease_alarm(const struct ucm_lease *lease, size_t backlog, uint64_t alarm,
                         uint64_t latest, uint64_t now);

#endif
