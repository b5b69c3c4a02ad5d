/* SPDX-License-Identifier: BSD-2-Clause */
/* Local addresses: listeners, reserved ports, and the host and port names that lead to them. */
#ifndef UCM_AGENT_LISTENER_H
#define UCM_AGENT_LISTENER_H

#include "agent/conn.h"

/* Embedded in its owner, who sets the callbacks and zeroes the rest. Under the agent's lock. */
struct ucm_listener {
	/* Under the agent's lock. Returns a new connection, or NULL to drop the REQ. */
	struct ucm_agent_conn *(*request)(struct ucm_listener *listener,
	                                  const struct ucm_cm_request *request);
	struct ucm_service_hook hook; /* optional; hears the questions to its UDP port */
	struct ucm_cm_listener *bound;
	struct ucm_service *service;
	LIST_HEAD(, ucm_agent_conn) pending;
	uint32_t pending_count;
	uint32_t backlog;
	int stats_row;
};

/*
 * Binds to the port of @native, or with @plain to that UDP port too; a port of 0 is chosen. Both
 * are updated. A listener that is bound already moves, or on failure stays as it was.
 * These functions take the agent's lock and return 0 or a negative errno.
 */
int ucm_listener_bind(struct ucm_agent *agent, struct ucm_listener *listener,
                      const struct ucm_cm_binding *binding, struct ucm_addr *native,
                      struct ucm_addr *plain);
/* For a listener that is bound to a UDP port; see ucm_service_set_alias(). */
void ucm_listener_set_alias(struct ucm_agent *agent, struct ucm_listener *listener,
                            const uint8_t ipv4[16]);
bool ucm_agent_alias(struct ucm_agent *agent, uint8_t ipv4[16]);
void ucm_listener_start(struct ucm_agent *agent, struct ucm_listener *listener, uint32_t backlog);
/* Pending connections stay open, for their owners to decide or close. */
void ucm_listener_unbind(struct ucm_agent *agent, struct ucm_listener *listener);

/* Reserves *@port, or a free one if that is 0, for an active endpoint. */
int ucm_agent_reserve_port(struct ucm_agent *agent, uint16_t *port);
void ucm_agent_release_port(struct ucm_agent *agent, uint16_t port);

/* Makes @plain, whose port is chosen if it is 0, a name for @native. */
int ucm_agent_publish(struct ucm_agent *agent, struct ucm_addr *plain,
                      const struct ucm_addr *native, struct ucm_service **service);
void ucm_agent_withdraw(struct ucm_agent *agent, struct ucm_service *service);

/*
 * Asks @plain for its native name, ignoring the cache. On 0, lookup->done will run under the
 * agent's lock, once however often this is called meanwhile, unless it is cancelled.
 */
int ucm_agent_resolve(struct ucm_agent *agent, const struct ucm_addr *plain,
                      struct ucm_lookup *lookup);
/* The same from within lookup->done, where the lock is held. */
int ucm_agent_resolve_again(struct ucm_agent *agent, const struct ucm_addr *plain,
                            struct ucm_lookup *lookup);
void ucm_agent_resolve_cancel(struct ucm_agent *agent, struct ucm_lookup *lookup);

#endif
