/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress thread: timers, the adapter's events, and the CM QP while nobody has a lease. */
#ifndef UCM_AGENT_THREAD_H
#define UCM_AGENT_THREAD_H

/* @arg is the agent. Stops the workers and returns once stopping is set and kick_fd raised. */
void *ucm_agent_thread(void *arg);

struct ucm_agent;

/* Ends every connection; opening the port again starts a new agent. */
void ucm_agent_device_lost(struct ucm_agent *agent);

#endif
