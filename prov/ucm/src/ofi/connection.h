/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection or UD handshake of an endpoint: turns what its link reports into EQ events. */
#ifndef UCM_CONNECTION_H
#define UCM_CONNECTION_H

#include "agent/link.h"
#include "ofi/ep.h"

struct ucm_connection {
	struct ucm_link link;
	atomic_uint refs; /* the link's, and that of an fi_reject() in progress */
	bool datagram;
	bool short_peer;             /* the application knows the peer by a sockaddr_in */
	struct ucm_addr peer;        /* as the application knows it */
	struct ucm_name name;        /* of this side: the listener, or the endpoint that dials */
	struct ucm_addr peer_native; /* of a requester */

	/* Of a connection that was requested by the peer. */
	bool passive;
	struct ucm_cm_depth depth;
	struct ucm_handle *handle; /* under the lock of the handle table */

	/* Set before the link starts, and then under the agent's lock. */
	struct ucm_ep *ep;
	struct ucm_event *connected; /* NULL once posted */
	struct ucm_event *final;

	struct ucm_event *_Atomic path_done; /* set aside by a proposal of this side */
	struct ucm_connection *next_ended;   /* in the endpoint's ended_handshakes */
	TAILQ_ENTRY(ucm_connection) entry;   /* on a list of its owner's */
};

/* Returns NULL without memory. Takes no lock, so a listener's callback may call both of these. */
struct ucm_connection *ucm_connection_create(struct ucm_agent *agent, bool datagram);
/* Drops a reference. The link's is dropped this way only if the link was never used. */
void ucm_connection_put(struct ucm_connection *conn);

/* Closes a connection that has no QP, with no event, and lets go of it. */
void ucm_connection_discard(struct ucm_connection *conn);
/* Posts the final event for ucm_link_close(). */
void ucm_connection_report_end(struct ucm_connection *conn);
/* The tell function of both queues of a connected endpoint. */
void ucm_connection_tell_tx(struct ucm_queue *queue, enum ucm_link_news news);
void ucm_connection_tell_rx(struct ucm_queue *queue, enum ucm_link_news news);

#endif
