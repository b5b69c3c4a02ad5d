/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The agent of a port: one per process, it joins the protocol engine to verbs. Every call here is
 * thread-safe and takes the agent's lock itself.
 *
 * A callback that runs under the agent's lock may post to an EQ, but may not lock a CQ or an
 * endpoint; see the ranks in util/lock.h.
 */
#ifndef UCM_AGENT_AGENT_H
#define UCM_AGENT_AGENT_H

#include "resolver/resolver.h"
#include "stats/stats.h"
#include "verbs/pool.h"

struct ucm_agent;

/* Takes a reference to the port's agent, starting it if need be. Returns 0 or a negative errno. */
int ucm_agent_get(const struct ucm_port *port, struct ucm_agent **agent);
/* The last reference first gives peers a moment to confirm closed connections. */
void ucm_agent_put(struct ucm_agent *agent);
/* For a process on its way out: closes every connection and stops every thread. */
void ucm_agents_unload(void);

struct ucm_dev *ucm_agent_dev(struct ucm_agent *agent);
struct ucm_pool *ucm_agent_pool(struct ucm_agent *agent);
/* Whether the adapter was removed or has failed. */
bool ucm_agent_is_dead(const struct ucm_agent *agent);
/* Schedules the background work that a direct call to the pool has caused. */
void ucm_agent_schedule_pool(struct ucm_agent *agent);
uint64_t ucm_agent_counter(struct ucm_agent *agent, size_t index);
/* Adds the counters of an RDM endpoint to those; see ucm_stats_attach(). */
void ucm_agent_stats_attach(struct ucm_agent *agent, struct ucm_stats *stats);
void ucm_agent_stats_detach(struct ucm_agent *agent, struct ucm_stats *stats);
/* The CM QP's native name with port 0, and with @gid if that is not NULL and the port has it. */
void ucm_agent_name(struct ucm_agent *agent, const uint8_t *gid, struct ucm_addr *name);

#endif
