/* SPDX-License-Identifier: BSD-2-Clause */
/* The worker jobs of the CM QP: recovering it, and destroying its address handles. */
#ifndef UCM_AGENT_UPKEEP_H
#define UCM_AGENT_UPKEEP_H

struct ucm_agent;

/* Precedes the start of the workers. */
void ucm_upkeep_init(struct ucm_agent *agent);
/* Submits the jobs that are due. */
void ucm_upkeep_schedule(struct ucm_agent *agent);

#endif
