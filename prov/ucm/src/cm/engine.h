/* SPDX-License-Identifier: BSD-2-Clause */
/* The structures that the engine's files share. The host's one lock covers all of them. */
#ifndef UCM_CM_ENGINE_H
#define UCM_CM_ENGINE_H

#include "base/debug.h"
#include "base/macros.h"
#include "cm/counters.h"
#include "cm/index.h"
#include "cm/service_port.h"
#include "cm/wire.h"

#define UCM_CM_COUNT(cm, name) ((cm)->config.counters[UCM_CM_COUNT_##name]++)
#define UCM_CM_COUNT_OP(cm, kind, op) \
	((cm)->config.counters[UCM_CM_COUNT_##kind##_req + (op)-UCM_OP_REQ]++)

/* REQs, REPs and DREQs each have a window for each peer, so one kind cannot block another. */
enum ucm_cm_window_kind {
	UCM_WINDOW_REQ,
	UCM_WINDOW_REP,
	UCM_WINDOW_DREQ,
	UCM_WINDOWS,
};

/*
 * Limits the unanswered messages of one kind to one peer. Each transmission takes the next sequence
 * number, which is not on the wire; the other numbers say how far the peer has answered.
 */
struct ucm_cm_window {
	struct ucm_cm_conn_list queue;
	uint64_t progress_at; /* time of the last answer other than an MRA */
	uint32_t in_use;      /* places, of window_size */
	uint32_t sent_seq;
	uint32_t answered_seq; /* the latest that is known to have had such an answer */
	uint32_t heard_seq;    /* the latest that may have had any answer */
	uint32_t scout_seq;    /* the latest that was resent for a whole silent window */
};

/* Smoothed round trip and its mean deviation, in microseconds; 0 before the first sample. */
struct ucm_rtt {
	uint32_t mean;
	uint32_t deviation;
};

enum ucm_peer_kind {
	UCM_PEER_UNKNOWN,
	UCM_PEER_UDAPL,
	UCM_PEER_EXTENDED,
};

enum ucm_keepalive_phase {
	UCM_KEEPALIVE_QUIET,
	UCM_KEEPALIVE_PINGING,
	UCM_KEEPALIVE_PROBING,     /* one connection stands for all */
	UCM_KEEPALIVE_PROBING_ALL, /* as in PROBING, a message from the peer ends the test */
	UCM_KEEPALIVE_SWEEPING,    /* every connection must pass a probe, whatever the peer says */
};

/* A peer's established connections, and the state of the test for its death. */
struct ucm_keepalive {
	struct ucm_cm_conn_list unprobed;
	struct ucm_cm_conn_list probed;
	uint64_t heard_at; /* from PROBING_ALL on: when all connections were last probed */
	uint64_t asked_at; /* the last data_arrived action */
	uint32_t digest;   /* the sum of local id minus remote id over both lists */
	uint32_t round;    /* counts the series of PINGs */
	uint32_t nonce;    /* of the present round */
	uint8_t phase;
	uint8_t pings;       /* sent with @nonce; 0 once the round is over */
	uint8_t polls;       /* of the one connection, in PROBING */
	bool data_flows : 1; /* as that action said */
	bool comparing : 1;  /* the digest is still that of the round's first PING */
	bool agreed : 1;     /* a PONG has confirmed the present digest */
	bool doubt : 1;      /* two incarnations were seen; which lives is unknown */
};

/* A remote CM QP. */
struct ucm_peer {
	struct ucm_hash_node node;
	struct ucm_timer timer; /* keepalive; or, without records, the time to close */
	TAILQ_ENTRY(ucm_peer) idle_link;
	void *handle;
	struct ucm_cm_route route;
	uint32_t records;
	uint32_t open;    /* records in an open state, or still stopping */
	uint32_t awaited; /* messages that it has yet to answer */
	uint8_t kind;     /* as its latest handshake showed */
	struct ucm_rtt rtt;
	uint64_t answered_at;
	struct ucm_cm_window windows[UCM_WINDOWS];
	struct ucm_keepalive keepalive;
};

/* The retransmission timeouts for one kind of message, in microseconds. */
struct ucm_schedule {
	uint64_t first; /* wait before the first resend; 0 to follow the round trip */
	uint64_t longest;
	uint64_t total; /* from the first send to the deadline */
};

struct ucm_cm {
	struct ucm_cm_config config;
	struct ucm_cm_actions actions;
	void *host;
	uint64_t now; /* as given to the call in progress */
	uint64_t incarnation;
	uint64_t hash_key;
	struct ucm_random random;
	bool exiting;

	struct ucm_index index;
	struct ucm_hash conns;
	struct ucm_timers conn_timers;
	struct ucm_cm_conn_list lingering; /* released records, oldest first */
	uint32_t records;
	uint32_t lingering_count;
	uint32_t closing;

	struct ucm_hash peers;
	struct ucm_timers peer_timers;
	TAILQ_HEAD(, ucm_peer) idle_peers;
	uint32_t idle_count;

	struct ucm_rtt rtt; /* over all peers, for one that has no sample yet */
	struct ucm_schedule schedules[UCM_WINDOWS];
	uint32_t window_size;
	uint32_t awaited_peers; /* that owe an answer */
	uint32_t connected_peers;

	struct ucm_hash listeners;
	struct ucm_service_ports ports;
};

/* Time never goes back for the engine, even if the host passes an older one. */
static inline void ucm_set_time(struct ucm_cm *cm, uint64_t now)
{
	cm->now = MAX(cm->now, now);
}

/* A message, call or timer for the state table. Each kind sets only the fields that it needs. */
struct ucm_cm_input {
	const struct ucm_msg *msg;
	const struct ucm_cm_conn_param *param; /* accept; also the data of a reject */
	enum ucm_reason reason;                /* what to tell the peer of a close */
	enum ucm_cm_cause cause;               /* what to tell the owner, if @notify */
	bool notify;
};

/* A cell of the state table. It returns an error only for a call of the host. */
typedef int ucm_outcome(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                        const struct ucm_cm_input *input);

#endif
