/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress thread: timers, the adapter's events, and the CM QP when no one else minds it. */
#ifndef UCM_THREAD_H
#define UCM_THREAD_H

/* @arg is the agent. Stops the workers and returns once stopping is set and kick_fd raised. */
void *ucm_agent_thread(void *arg);

#endif
