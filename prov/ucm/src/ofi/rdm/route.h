/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The address handle of a remote port, which all peers there share. On RoCE, making one blocks
 * until the neighbour answers, so a task does it while the engine holds the messages.
 */
#ifndef UCM_OFI_RDM_ROUTE_H
#define UCM_OFI_RDM_ROUTE_H

#include <uthash.h>

#include "ofi/rdm/state.h"

struct ucm_rdm_route {
	struct ucm_ah *ah; /* NULL until made; then only replaced */
	struct ucm_path path;
	uint8_t ip[16]; /* of its host, from a hello; or zeros */
	UT_hash_handle hh;
	struct ucm_rdm_ep *ep;
	size_t refs; /* the peers', and one while a handle is being made */
	bool making;
	uint64_t give_up_at;
	uint64_t renew_at; /* no sooner than this */
	struct ucm_rdm_peer **waiting;
	size_t waiting_count;

	/* The task writes the last two, and then posts the notice. */
	struct ucm_task task;
	struct ucm_rdm_notice notice;
	struct ucm_ah *made;
	int err;
};

/* How long a peer that cannot be found yet is sought: most of the keepalive. */
uint64_t ucm_rdm_seek_time(void);

/* Gives a reference, or NULL without memory. Makes no handle. */
struct ucm_rdm_route *ucm_rdm_route_get(struct ucm_rdm_ep *ep, const struct ucm_path *path);
void ucm_rdm_route_put(struct ucm_rdm_route *route);
/* Frees those that were left to their tasks. The engine must be gone. */
void ucm_rdm_routes_clear(struct ucm_rdm_ep *ep);

/* Answers the engine's route action for @peer. */
int ucm_rdm_route_prepare(struct ucm_rdm_route *route, struct ucm_rdm_peer *peer);
/* A peer has timed out @timeouts times in a row, so the handle may lead nowhere by now. */
void ucm_rdm_route_doubt(struct ucm_rdm_route *route, unsigned int timeouts);

#endif
