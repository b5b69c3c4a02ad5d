/* SPDX-License-Identifier: BSD-2-Clause */
/* Carries out what the engine decides for connections. It all runs under the agent's lock. */
#ifndef UCM_AGENT_ACTIONS_H
#define UCM_AGENT_ACTIONS_H

#include "agent/conn.h"

extern const struct ucm_cm_actions ucm_agent_actions;

/* The run function of a connection's job. */
void ucm_agent_conn_work(struct ucm_job *job);

/* The event function of a connection's QP. */
void ucm_agent_conn_qp_event(void *user, enum ibv_event_type type);
void ucm_agent_conn_set_state(struct ucm_agent_conn *conn, enum ucm_agent_conn_state state);
/* Drops a reference. */
void ucm_agent_conn_unref(struct ucm_agent_conn *conn);
/* Closes the engine's side of @conn, if that is open, with no event. */
void ucm_agent_conn_hang_up(struct ucm_agent_conn *conn);
/*
 * Works on stopping the QP of an ended connection, and returns whether it has stopped, which lets
 * the engine tell the peer. Drops the lock meanwhile.
 */
bool ucm_agent_conn_stop_qp(struct ucm_agent_conn *conn);
/* Ends a connection for a cause that the agent found itself. @err is a positive errno. */
void ucm_agent_conn_fail(struct ucm_agent_conn *conn, int cause, int err);

#endif
