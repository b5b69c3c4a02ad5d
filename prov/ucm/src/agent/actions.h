/* SPDX-License-Identifier: BSD-2-Clause */
/* Carries out what the engine decides for links. Every call needs the agent's lock. */
#ifndef UCM_AGENT_ACTIONS_H
#define UCM_AGENT_ACTIONS_H

#include "agent/conn.h"

extern const struct ucm_cm_actions ucm_agent_actions;

/* The run function of a link's job. */
void ucm_link_work(struct ucm_job *job);

/* The event function of a link's QP. */
void ucm_link_qp_event(void *user, enum ibv_event_type type);
void ucm_link_set_state(struct ucm_link *link, enum ucm_link_state state);
/* Drops a reference. */
void ucm_link_unref(struct ucm_link *link);
/* Closes the link's connection in the engine, if it has one, with no event. */
void ucm_link_hang_up(struct ucm_link *link);
/*
 * Works on stopping the QP of an ended link, and returns whether it has stopped, which lets the
 * engine tell the peer. Drops the lock meanwhile.
 */
bool ucm_link_stop_qp(struct ucm_link *link);
/* Ends a link for a cause that the agent found itself. @err is a positive errno. */
void ucm_link_fail(struct ucm_link *link, int cause, int err);

#endif
