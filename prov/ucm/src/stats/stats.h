/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an agent shows of itself: counters, listeners and connections. They live in an anonymous
 * shared file, which `fi_ucm stat` reads through /proc with no help from the process.
 * The agent's lock serialises the calls that change it.
 */
#ifndef UCM_STATS_STATS_H
#define UCM_STATS_STATS_H

#include "cm/cm.h"
#include "rdm/rdm.h"
#include "resolver/resolver.h"
#include "util/addr.h"
#include "util/counters.h"

struct ucm_stats;

/* Returns 0 or a negative errno. Where no shared file can be had, counters still work. */
int ucm_stats_create(const char *domain_name, struct ucm_stats **stats);
void ucm_stats_destroy(struct ucm_stats *stats);
/* The agent's own native name, with port 0. */
void ucm_stats_set_name(struct ucm_stats *stats, const struct ucm_addr *name);

/* Neither of these moves while @stats exists. */
struct ucm_counters *ucm_stats_counters(struct ucm_stats *stats);
uint64_t *ucm_stats_cm_counters(struct ucm_stats *stats);

/*
 * An RDM endpoint has a file of its own, in which its lock stands in for the agent's. While it is
 * attached, its counters add to those that @parent gives, and on detaching they pass to @parent.
 */
uint64_t *ucm_stats_rdm_counters(struct ucm_stats *stats);
void ucm_stats_attach(struct ucm_stats *parent, struct ucm_stats *child);
void ucm_stats_detach(struct ucm_stats *parent, struct ucm_stats *child);
/* Shows a peer of that endpoint, which has the native name @name, as a connection. */
void ucm_stats_rdm_peer(struct ucm_stats *stats, const struct ucm_rdm_peer_status *status,
                        const struct ucm_addr *name, uint64_t now);

/* Mirrors a record of the engine and fires the USDT probe. Never fails; may omit the row. */
void ucm_stats_connection(struct ucm_stats *stats, const struct ucm_cm_status *status,
                          uint64_t now);
void ucm_stats_connect_time(struct ucm_stats *stats, uint64_t microseconds);

/* Shows a resolver's questions as connections in the state LOOKUP. Its argument is the stats. */
extern const struct ucm_resolver_watcher ucm_stats_lookups;

/* Returns a row for the other two calls. They ignore the -1 that it gives when it has none. */
int ucm_stats_listener_add(struct ucm_stats *stats, const struct ucm_addr *name, uint64_t now);
void ucm_stats_listener_update(struct ucm_stats *stats, int row, uint32_t backlog,
                               uint32_t pending);
void ucm_stats_listener_remove(struct ucm_stats *stats, int row);

/* Every counter by index: uCM's, the port's, the histogram, then RDM's. NULL past the last. */
const char *ucm_stats_counter_name(size_t index);
/* The engine counts under the agent's lock, so this call is serialised like those that write. */
uint64_t ucm_stats_counter_value(const struct ucm_stats *stats, size_t index);

#endif
