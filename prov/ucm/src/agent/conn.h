/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A link is one connection, or one UD handshake, as the agent sees it: it finds the peer, moves
 * the QP as the engine directs, and holds the QP's number until it is safe to use again.
 * Functions take the agent's lock and return 0 or a negative errno.
 */
#ifndef UCM_AGENT_CONN_H
#define UCM_AGENT_CONN_H

#include "agent/agent.h"
#include "agent/jobs.h"
#include "cm/cm.h"

struct ucm_link;

/* Why a link ended: an enum ucm_cm_cause, or one of these. */
enum {
	UCM_CAUSE_SHUTDOWN = 64,
	UCM_CAUSE_NO_SERVICE,
	UCM_CAUSE_NO_HOST,
	UCM_CAUSE_LOCAL,
	UCM_CAUSE_DEVICE_GONE,
};

struct ucm_link_end {
	int cause;
	int err; /* a positive errno for a link that never connected, else 0 */
	size_t data_len;
	uint8_t data[UCM_CM_DATA_MAX]; /* of a reject */
};

/* None but free is called after ucm_link_close() has returned. */
struct ucm_link_ops {
	/* Under the agent's lock. */
	void (*connected)(struct ucm_link *link, uint32_t remote_qpn, const uint8_t *data,
	                  size_t len);
	/* The final event, after stop. Never for a request that is still undecided. */
	void (*ended)(struct ucm_link *link);
	void (*path_done)(struct ucm_link *link, int err);
	void (*migrated)(struct ucm_link *link);
	void (*free)(struct ucm_link *link);
	/* Without that lock, one at a time, and only for a link that has an RC QP. */
	/* Never sleeps. Called again until it returns true: the QP has stopped and is flushed. */
	bool (*stop)(struct ucm_link *link);
	void (*probe)(struct ucm_link *link);
};

struct ucm_dial {
	struct ucm_addr to;     /* native or plain */
	struct ucm_addr name;   /* as this endpoint shows itself: native or plain */
	uint8_t local_gid[16];  /* of its native name */
	uint16_t reserved_port; /* or 0 */
	bool peer_connect;
};

enum ucm_link_state {
	UCM_LINK_NEW,
	UCM_LINK_REQUESTED, /* the application has yet to decide */
	UCM_LINK_ABANDONED, /* and the requester has given up meanwhile */
	UCM_LINK_CONNECTING,
	UCM_LINK_CONNECTED,
	UCM_LINK_STOPPING,
	UCM_LINK_ENDED,
};

/* Embedded in its owner. All of it is the agent's and under its lock; callbacks may read it. */
struct ucm_link {
	struct ucm_agent *agent;
	const struct ucm_link_ops *ops;
	LIST_ENTRY(ucm_link) entry;
	enum ucm_link_state state;
	bool closed;
	bool single_path;  /* refuses alternate paths; the owner sets it before connect or accept */
	unsigned int refs; /* the owner's, and one for each record of the engine */
	uint32_t id;       /* 0 when the engine has no connection for it */
	uint32_t qp_id;    /* of the connection that the QP serves, until the QP has stopped */
	uint16_t local_port;
	struct ucm_qp *qp; /* NULL for a UD handshake */
	struct ucm_qp *parked;
	struct ucm_contact *contact; /* from when the QP is connected until the link is closed */
	struct ucm_remote *remote;   /* the contact's */
	atomic_bool *activity;       /* the contact's flag, for the data path to set */
	uint64_t stop_pause;
	struct ucm_listener *listener; /* while it counts as pending there */
	LIST_ENTRY(ucm_link) pending;
	uint64_t started_at;

	struct ucm_job job;
	unsigned int work;
	struct ucm_cm_qp_params qp_params;
	struct ucm_cm_path alt_path;
	struct ucm_link_end end;

	/* Kept by a side that dials, in case its peer has to be looked up again. */
	struct ucm_dial dial;
	struct ucm_cm_conn_param offer;
	uint8_t offer_data[UCM_CM_DATA_MAX];
	struct ucm_addr target;
	struct ucm_lookup lookup;
	bool target_is_fresh;
};

/* What the data path can learn before the protocol does. */
enum ucm_link_news {
	UCM_LINK_DATA_SEEN,
	UCM_LINK_PROBE_OK,
	UCM_LINK_QP_FAILED,
};

/* Gives the owner one reference. Takes no lock. */
void ucm_link_init(struct ucm_link *link, struct ucm_agent *agent, const struct ucm_link_ops *ops);

/* @qp is NULL for a UD handshake. After success there is a final event, unless the owner closes. */
int ucm_link_connect(struct ucm_link *link, const struct ucm_dial *dial, struct ucm_qp *qp,
                     const struct ucm_cm_conn_param *offer);
int ucm_link_accept(struct ucm_link *link, struct ucm_qp *qp,
                    const struct ucm_cm_conn_param *offer);
int ucm_link_reject(struct ucm_link *link, const void *data, size_t len);
/*
 * Ends the link in any state and tells the peer. A QP that the engine has had connected is stopped
 * first, through the stop callback; any other is the caller's to stop. Returns true if
 * the final event is still owed, in which case link->end describes it. May be repeated.
 */
bool ucm_link_close(struct ucm_link *link);
/* Drops the owner's reference to a closed link, and hands over its stopped @qp unless NULL. */
void ucm_link_retire(struct ucm_link *link, struct ucm_qp *qp);

/* May be called with a CQ's lock held. */
void ucm_link_tell(struct ucm_link *link, enum ucm_link_news news);
int ucm_link_propose_path(struct ucm_link *link, const struct ucm_cm_path *path);
/* The port in use. A link that has yet to dial takes @reserved, and gives 0 if that is 0. */
uint16_t ucm_link_local_port(struct ucm_link *link, uint16_t reserved);

const char *ucm_cause_text(int cause);

#endif
