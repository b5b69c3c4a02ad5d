/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection or UD handshake as libfabric sees it: its peer, its request and its EQ entries. It
 * embeds the agent's side, whose callbacks come from the type of the endpoint that owns it.
 */
#ifndef UCM_OFI_EP_CONN_H
#define UCM_OFI_EP_CONN_H

#include "agent/conn.h"
#include "ofi/ep/ep.h"

struct ucm_ep_conn {
	struct ucm_agent_conn agent_conn;
	atomic_uint refs; /* agent_conn's, and that of an fi_reject() in progress */
	enum fi_ep_type type;
	bool short_peer;             /* the application knows the peer by a sockaddr_in */
	struct ucm_addr peer;        /* as the application knows it */
	struct ucm_name name;        /* of this side: the listener, or the endpoint that connects */
	struct ucm_addr peer_native; /* of a requester */

	/* Of a connection that was requested by the peer. */
	bool passive;
	struct ucm_cm_depth depth;
	struct ucm_handle *handle; /* under the lock of the handle table */

	/* Set before the connection starts, and then under the agent's lock. */
	struct ucm_ep *ep;
	/* Allocated ahead, so that lack of memory cannot lose them. NULL once posted. */
	struct ucm_eq_entry *connected;
	struct ucm_eq_entry *final;
	struct ucm_eq_entry *_Atomic path_done; /* set aside by a proposal of this side */

	/* For the lists of its owner. */
	TAILQ_ENTRY(ucm_ep_conn) entry;
	struct ucm_ep_conn *next_ended;
};

static inline struct ucm_ep_conn *ucm_ep_conn_of(struct ucm_agent_conn *agent_conn)
{
	return ucm_container_of(agent_conn, struct ucm_ep_conn, agent_conn);
}

/* Returns NULL without memory. Takes no lock, so a listener's callback may call both of these. */
struct ucm_ep_conn *ucm_ep_conn_create(struct ucm_agent *agent, enum fi_ep_type type);
/* Drops a reference. That of agent_conn may be dropped this way only if it was never used. */
void ucm_ep_conn_put(struct ucm_ep_conn *conn);
/* The free callback of agent_conn. */
void ucm_ep_conn_free(struct ucm_agent_conn *agent_conn);
/* Closes a connection that has no QP, with no event, and drops it. */
void ucm_ep_conn_discard(struct ucm_ep_conn *conn);

/* Makes @ep the owner of @conn, before the connect or accept. */
void ucm_ep_conn_assign(struct ucm_ep_conn *conn, struct ucm_ep *ep,
                        const struct ucm_agent_conn_ops *ops);
/*
 * For fi_connect() to @addr, or to the endpoint's default peer if that is NULL: makes a connection
 * and fills in all of @connect_addr but its last two fields.
 */
int ucm_ep_conn_prepare(struct ucm_ep *ep, enum fi_ep_type type, const void *addr,
                        struct ucm_connect_addr *connect_addr, struct ucm_ep_conn **conn);

/* Posts FI_CONNECTED, whose data is @header and then the peer's @data. */
void ucm_ep_conn_report_connected(struct ucm_ep_conn *conn, const void *header, size_t header_len,
                                  const void *data, size_t len);
/* Posts the final event that agent_conn.end describes. An error's data starts with @header. */
void ucm_ep_conn_report_end(struct ucm_ep_conn *conn, const void *header, size_t header_len);

/* Checks the private data of a connect, accept or reject. */
int ucm_cm_data_check(const void *data, size_t len);
/* The same for an active endpoint, which also needs an EQ. */
int ucm_ep_cm_check(struct ucm_ep *ep, const void *data, size_t len);

#endif
