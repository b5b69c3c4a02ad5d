/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One RC connection or UD handshake, as the agent sees it. The agent looks the peer up, modifies
 * the QP as the engine directs, and holds the QP in timewait until its number is safe to reuse.
 * Functions take the agent's lock and return 0 or a negative errno.
 */
#ifndef UCM_AGENT_CONN_H
#define UCM_AGENT_CONN_H

#include "agent/agent.h"
#include "agent/jobs.h"
#include "cm/cm.h"

struct ucm_agent_conn;

/* Why a connection ended: an enum ucm_cm_cause, or one of these. */
enum {
	UCM_CAUSE_SHUTDOWN = 64,
	UCM_CAUSE_NO_SERVICE,
	UCM_CAUSE_NO_HOST,
	UCM_CAUSE_LOCAL,
	UCM_CAUSE_DEVICE_GONE,
};

struct ucm_agent_conn_end {
	int cause;
	int err; /* a positive errno for a connection that never connected, else 0 */
	size_t data_len;
	uint8_t data[UCM_CM_DATA_MAX]; /* of a reject */
};

/* None but free is called after ucm_agent_conn_close() has returned. */
struct ucm_agent_conn_ops {
	/* Under the agent's lock. */
	void (*connected)(struct ucm_agent_conn *conn, uint32_t remote_qpn, const uint8_t *data,
	                  size_t len);
	/* The final event, after stop. Never for a request that is still undecided. */
	void (*ended)(struct ucm_agent_conn *conn);
	void (*path_done)(struct ucm_agent_conn *conn, int err);
	void (*migrated)(struct ucm_agent_conn *conn);
	void (*free)(struct ucm_agent_conn *conn);
	/* Without that lock, one at a time, and only for a connection that has an RC QP. */
	/* Never sleeps. Called again until it returns true: the QP has stopped and is flushed. */
	bool (*stop)(struct ucm_agent_conn *conn);
	void (*probe)(struct ucm_agent_conn *conn);
};

struct ucm_connect_addr {
	struct ucm_addr to;     /* native or plain */
	struct ucm_addr name;   /* as this endpoint shows itself: native or plain */
	uint8_t local_gid[16];  /* of its native name */
	uint16_t reserved_port; /* or 0 */
	bool peer_connect;
};

enum ucm_agent_conn_state {
	UCM_AGENT_CONN_NEW,
	UCM_AGENT_CONN_REQUESTED, /* the application has yet to decide */
	UCM_AGENT_CONN_ABANDONED, /* and the requester has given up meanwhile */
	UCM_AGENT_CONN_CONNECTING,
	UCM_AGENT_CONN_CONNECTED,
	UCM_AGENT_CONN_STOPPING,
	UCM_AGENT_CONN_ENDED,
};

/* Embedded in its owner. All of it is the agent's and under its lock; callbacks may read it. */
struct ucm_agent_conn {
	struct ucm_agent *agent;
	const struct ucm_agent_conn_ops *ops;
	LIST_ENTRY(ucm_agent_conn) entry;
	enum ucm_agent_conn_state state;
	bool closed;
	bool single_path;  /* refuses alternate paths; the owner sets it before connect or accept */
	bool has_fallback; /* see struct ucm_qp_peer; set likewise */
	unsigned int refs; /* the owner's, and one for each record of the engine */
	uint32_t id;       /* 0 when the engine has no connection for it */
	uint32_t qp_id;    /* the engine's id, kept from the move to RTS until the QP has stopped */
	uint16_t local_port;
	struct ucm_qp *qp; /* NULL for a UD handshake */
	struct ucm_qp *timewait;
	struct ucm_peer_handle *peer;   /* from the QP's move to RTS until the close */
	struct ucm_remote_port *remote; /* the peer handle's */
	atomic_bool *activity;          /* the peer handle's flag, for the data path to set */
	uint64_t stop_pause;
	struct ucm_listener *listener; /* while it counts as pending there */
	LIST_ENTRY(ucm_agent_conn) pending;
	uint64_t started_at;

	struct ucm_job job;
	unsigned int work;
	struct ucm_cm_qp_params qp_params;
	struct ucm_cm_path alt_path;
	struct ucm_agent_conn_end end;

	/* Kept by a side that connects, in case its peer has to be looked up again. */
	struct ucm_connect_addr connect_addr;
	struct ucm_cm_conn_param conn_param;
	uint8_t param_data[UCM_CM_DATA_MAX];
	struct ucm_addr target;
	struct ucm_lookup lookup;
	bool target_is_fresh;
};

/* What the data path can learn before the protocol does. */
enum ucm_agent_conn_event {
	UCM_AGENT_CONN_DATA_SEEN,
	UCM_AGENT_CONN_PROBE_OK,
	UCM_AGENT_CONN_QP_FAILED,
};

/* Gives the owner one reference. Takes no lock. */
void ucm_agent_conn_init(struct ucm_agent_conn *conn, struct ucm_agent *agent,
                         const struct ucm_agent_conn_ops *ops);

/* @qp is NULL for a UD handshake. After success there is a final event, unless the owner closes. */
int ucm_agent_conn_connect(struct ucm_agent_conn *conn, const struct ucm_connect_addr *connect_addr,
                           struct ucm_qp *qp, const struct ucm_cm_conn_param *conn_param);
int ucm_agent_conn_accept(struct ucm_agent_conn *conn, struct ucm_qp *qp,
                          const struct ucm_cm_conn_param *conn_param);
int ucm_agent_conn_reject(struct ucm_agent_conn *conn, const void *data, size_t len);
/*
 * Ends the connection in any state and tells the peer. A QP that the engine has had connected is
 * stopped first, through the stop callback; any other is the caller's to stop. Returns true if the
 * final event is still owed, in which case conn->end describes it. May be repeated.
 */
bool ucm_agent_conn_close(struct ucm_agent_conn *conn);
/* Drops the owner's reference to a closed connection. A stopped @qp, if any, enters timewait. */
void ucm_agent_conn_retire(struct ucm_agent_conn *conn, struct ucm_qp *qp);

/* May be called with a CQ's lock held. */
void ucm_agent_conn_notify(struct ucm_agent_conn *conn, enum ucm_agent_conn_event event);
int ucm_agent_conn_propose_path(struct ucm_agent_conn *conn, const struct ucm_cm_path *path);
/* The service port in use. Before the REQ has one, @reserved becomes it; 0 leaves that open. */
uint16_t ucm_agent_conn_local_port(struct ucm_agent_conn *conn, uint16_t reserved);

const char *ucm_cause_text(int cause);

#endif
