/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the agent keeps for each remote port: the address handle of its datagrams, and how long
 * verbs calls about it take. All peers on that port share it. The agent's lock guards it.
 */
#ifndef UCM_AGENT_REMOTE_PORT_H
#define UCM_AGENT_REMOTE_PORT_H

#include <uthash.h>

#include "agent/state.h"

struct ucm_remote_port {
	struct ucm_path path;
	UT_hash_handle hh;
	struct ucm_agent *agent;
	unsigned int refs;
	struct ucm_ah *ah;
	struct ucm_job ah_job;
	struct ucm_datagram_list unsent; /* waiting for ah_job */
	size_t unsent_count;
	struct ucm_job renew_job; /* replaces a handle that may lead nowhere */
	uint64_t renew_at;        /* no sooner than this; 0 while the handle is not in doubt */
	unsigned int renewals;    /* in close succession */
	struct ucm_job_group group;
	uint64_t cost; /* of connecting a QP to it; UCM_NEVER until one has been */
};

/* The engine's peer: one CM QP on a remote port. */
struct ucm_peer_handle {
	struct ucm_remote_port *remote;
	uint32_t qpn;
	unsigned int refs;    /* the engine's, and one for each connection */
	atomic_bool activity; /* an RC operation has succeeded since the engine last asked */
};

/* These five are actions of the engine. */
void *ucm_peer_handle_open(void *host, const struct ucm_cm_route *route);
void ucm_peer_handle_close(void *host, void *handle);
uint8_t ucm_peer_handle_mtu(void *host, void *handle);
void ucm_peer_handle_repeating(void *host, void *handle);
void ucm_peer_handle_send(void *host, void *handle, const void *bytes, size_t len);

void ucm_remote_port_put(struct ucm_remote_port *remote);
/* Frees the remote ports that only a job still holds. The workers must have stopped. */
void ucm_remote_ports_clear(struct ucm_agent *agent);

/* A handshake has finished, so the address handle works. */
void ucm_remote_port_note_handshake(struct ucm_remote_port *remote);

/* Whether an application thread should make a QP transition for @remote itself. */
bool ucm_remote_port_is_quick(const struct ucm_remote_port *remote);
void ucm_remote_port_note_cost(struct ucm_remote_port *remote, uint64_t cost);

#endif
