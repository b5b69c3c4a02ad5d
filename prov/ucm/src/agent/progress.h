/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lets the application's threads do the agent's work. While one polls or waits, the progress
 * thread stands aside, so that a datagram wakes only the thread that wants its event.
 */
#ifndef UCM_AGENT_PROGRESS_H
#define UCM_AGENT_PROGRESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ucm_agent;

/* Does what is due without blocking. Returns whether to poll again rather than sleep. */
bool ucm_agent_poll(struct ucm_agent *agent);
/* Passes the time between two such polls. */
void ucm_agent_spin(struct ucm_agent *agent);
/* Returns a descriptor to sleep on, or -1. ucm_agent_wait_end() must follow in either case. */
int ucm_agent_wait_begin(struct ucm_agent *agent);
/*
 * Follows when that descriptor is readable. True if only the keepalive had come, and the wait goes
 * on. Otherwise this call has ended it.
 */
bool ucm_agent_wait_serve(struct ucm_agent *agent);
void ucm_agent_wait_end(struct ucm_agent *agent);

/* The caller is about to sleep on something else, so the progress thread must take over now. */
void ucm_agent_yield(struct ucm_agent *agent);

/* The rest is for this directory. */

void ucm_agent_lock(struct ucm_agent *agent);
/* Sends what was queued, hands jobs to the workers and sees that the thread wakes in time. */
void ucm_agent_flush(struct ucm_agent *agent);
/* Flushes and unlocks. For any thread, whatever locks it holds. */
void ucm_agent_unlock(struct ucm_agent *agent);
/* The same for an application thread that holds no CQ's lock: it first runs the quick jobs. */
void ucm_agent_progress_unlock(struct ucm_agent *agent);

/* Feeds the engine what has arrived, then the time. */
void ucm_agent_service(struct ucm_agent *agent);
/* Arms the CM QP, unless it is armed, and services what arrived before that. */
void ucm_agent_arm(struct ucm_agent *agent);
uint64_t ucm_agent_next_timer(struct ucm_agent *agent);
/* Whether other threads have lately wanted this process's processors. */
bool ucm_agent_is_crowded(struct ucm_agent *agent);
/* Closed connections that a peer has yet to confirm, and datagrams that have yet to leave. */
size_t ucm_agent_unconfirmed(struct ucm_agent *agent);
/* The queued datagrams that the CM QP could take now. */
size_t ucm_agent_backlog(const struct ucm_agent *agent);

#endif
