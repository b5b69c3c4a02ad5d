/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine's record of one connection. It outlives the connection, to answer late messages. */
#ifndef UCM_CM_RECORD_H
#define UCM_CM_RECORD_H

#include <sys/queue.h>

#include "base/hash.h"
#include "base/timer.h"
#include "cm/cm.h"

/* The states before DREQ_SENT are open: the connection has not ended, and its id is valid. */
#define UCM_STATE_LIST(X) \
	X(FREE)           \
	X(REQ_SENT)       \
	X(MRA_RCVD)       \
	X(REP_RCVD)       \
	X(REQ_RCVD)       \
	X(ACCEPTED)       \
	X(REP_SENT)       \
	X(ESTABLISHED)    \
	X(DREQ_SENT)      \
	X(REJECTED)       \
	X(CANCELLED)      \
	X(TIMEWAIT)

enum ucm_state {
#define UCM_STATE_ENUM(name) UCM_##name,
	UCM_STATE_LIST(UCM_STATE_ENUM)
#undef UCM_STATE_ENUM
	UCM_STATES
};

struct ucm_private_data {
	uint8_t len;
	uint8_t bytes[UCM_CM_DATA_MAX];
};

/* What a record needs only until it is established or has ended. */
struct ucm_handshake {
	struct ucm_cm_listener *listener; /* while the request is undecided */
	uint64_t begun;
	uint32_t send_psn;
	uint32_t recv_psn;
	uint8_t least_responder; /* reads that uDAPL will issue whatever the REP says */
	bool peer_connect;
	struct ucm_cm_alias alias;
	struct ucm_private_data ours;
	struct ucm_private_data theirs; /* only on a side that called connect */
};

/* A record's unanswered REQ, REP or DREQ. Only retransmit.c interprets it. */
struct ucm_cm_outstanding {
	uint64_t since;      /* the deadline counts from here */
	uint64_t first_sent; /* for a round-trip sample */
	uint32_t first_seq;  /* sequence numbers of its first and last transmission */
	uint32_t last_seq;
	uint8_t window;
	uint8_t phase;
	uint8_t tries;     /* timeouts since the peer last showed that it has the message */
	bool had_turn : 1; /* the peer put it off until a given time */
	uint8_t sent;      /* copies so far; stops at 255 */
};

struct ucm_cm_conn {
	struct ucm_timer timer;
	struct ucm_hash_node node;
	/* In a window's queue, a keepalive list, the lingering records or the free slots. */
	TAILQ_ENTRY(ucm_cm_conn) link;
	struct ucm_peer *peer;
	void *owner;                 /* NULL once released */
	struct ucm_handshake *hs;    /* a rejected record keeps it for the reject's data */
	struct ucm_path_state *path; /* NULL until an alternate path is proposed */
	uint64_t incarnation;        /* the peer's; 0 for uDAPL, or before it has answered */
	union {
		struct ucm_cm_outstanding outstanding;
		uint64_t linger_until; /* REJECTED, CANCELLED and TIMEWAIT */
	};
	uint32_t place; /* slot and generation */
	uint32_t id;    /* the place, scrambled */
	uint32_t remote_id;
	uint32_t port;
	uint32_t remote_port;
	uint32_t data_qpn;
	uint32_t remote_qpn;
	uint32_t ping_round; /* the keepalive round in which it was established */
	uint16_t lid;        /* ours, as the peer knows it */
	struct ucm_cm_depth depth;
	uint8_t state;
	uint8_t mtu;
	uint8_t ack_delay; /* the larger of the two adapters' */
	uint8_t echo;      /* rtns of the REQ, REP or DREQ that was acted on */
	uint8_t reason;    /* for a REJ_CM; UCM_REASON_NONE means a REJ_USER */
	bool active : 1;
	bool datagram : 1;
	bool bound : 1; /* the remote id, QP and incarnation are known */
	bool hashed : 1;
	bool owns_port : 1;
	bool qp_connected : 1;
	bool stopping : 1;  /* it has ended, and the host has yet to stop its QP */
	bool owes_drep : 1; /* a DREQ came meanwhile */
	bool was_established : 1;
	bool probed : 1;
	bool probe_stale : 1; /* a probe was left without a result, which may still come */
};

TAILQ_HEAD(ucm_cm_conn_list, ucm_cm_conn);

static inline bool ucm_cm_conn_is_open(const struct ucm_cm_conn *conn)
{
	return conn->state < UCM_DREQ_SENT;
}

#endif
