/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The uCM protocol engine. It does no I/O, reads no clock and takes no lock. Its caller, the host,
 * gives it a datagram, a call or the time, and it answers through struct ucm_cm_actions.
 *
 * The host serialises all calls. An action never calls back into the engine. Times are
 * microseconds on a monotonic clock. Functions return 0 or a negative errno, and a call that
 * fails has changed nothing. Any call may run actions before it returns.
 *
 * A connection is named by a non-zero id and belongs to an owner, which is the host's pointer.
 * A call that does not suit its state gives -EINVAL. It ends with the closed action,
 * ucm_cm_close() or ucm_cm_reject(). After that, calls with the id give -ENOENT, and the owner
 * gets only the released action, exactly once: within the call that ends it if it never got
 * qp_connect, and otherwise a timewait after ucm_cm_qp_stopped().
 */
#ifndef UCM_CM_H
#define UCM_CM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

#define UCM_CM_DATA_MAX 68
#define UCM_CM_DATAGRAM_MAX 216 /* longest that the engine sends */
#define UCM_CM_QKEY 0x78654321U
#define UCM_CM_UNSET UINT32_MAX

struct ucm_cm;
struct ucm_cm_listener;

/*
 * How datagrams and data reach a remote CM QP. Where the port routes by LID a peer is its LID
 * and QP number; elsewhere it is the two GIDs and the QP number.
 */
struct ucm_cm_route {
	uint8_t gid[16];
	uint8_t local_gid[16];
	uint32_t qpn;
	uint16_t lid;
	uint8_t sl;
	uint8_t encap; /* the host's packet format; the engine only stores it */
};

/* The requester's own name, where that is not the GID that its datagrams come from. */
enum ucm_cm_alias_kind {
	UCM_CM_ALIAS_NONE,
	UCM_CM_ALIAS_GID, /* another GID of its port */
	UCM_CM_ALIAS_IP,  /* an IP address, IPv4 in mapped form, and a port */
};

struct ucm_cm_alias {
	uint8_t addr[16];
	uint16_t port;
	uint8_t kind;
};

struct ucm_cm_depth {
	uint8_t responder;
	uint8_t initiator;
};

/* This side's parameters for a connect or an accept. */
struct ucm_cm_conn_param {
	uint32_t data_qpn;
	struct ucm_cm_depth depth; /* upper bounds, which the peer's message may lower */
	const void *data;
	size_t data_len;
};

struct ucm_cm_connect_attr {
	struct ucm_cm_route route;
	struct ucm_cm_alias alias;
	uint16_t port;
	uint16_t local_port; /* one that the host has reserved, or 0 for the engine's choice */
	bool datagram;       /* the UD handshake */
	bool peer_connect;   /* both sides connect; needs local_port */
};

struct ucm_cm_request {
	uint32_t id;
	struct ucm_cm_route route; /* with the GID, LID and SL that the requester names itself by */
	struct ucm_cm_alias alias;
	uint16_t port; /* the low 16 bits of the requester's, never 0 */
	uint32_t data_qpn;
	bool datagram;
	struct ucm_cm_depth depth; /* the most that an accept can get */
	const uint8_t *data;
	size_t data_len;
};

/* What takes an RC QP from INIT to RTS. */
struct ucm_cm_qp_params {
	uint32_t remote_qpn;
	uint32_t send_psn;
	uint32_t recv_psn;
	uint8_t mtu; /* verbs enum */
	struct ucm_cm_depth depth;
};

/* An alternate path as this side sees it. */
struct ucm_cm_path {
	uint8_t gid[16];
	uint8_t local_gid[16];
	uint16_t lid;
	uint16_t local_lid;
	uint8_t sl;
};

enum ucm_cm_cause {
	UCM_CM_DONE,           /* a UD handshake finished; follows established at once */
	UCM_CM_DISCONNECTED,   /* the peer closed an established connection */
	UCM_CM_REJECTED,       /* by the peer's application; may bring data */
	UCM_CM_NO_LISTENER,    /* also a listener that closed or does not take this requester */
	UCM_CM_CANCELLED,      /* the peer gave up during the handshake */
	UCM_CM_PEER_FAILED,    /* the peer could not set up its side */
	UCM_CM_INCOMPATIBLE,   /* QP type or read depth cannot be agreed */
	UCM_CM_TIMED_OUT,      /* no answer by the deadline */
	UCM_CM_PEER_DEAD,      /* it answers neither datagrams nor a probe */
	UCM_CM_PEER_RESTARTED, /* another process has its address */
	UCM_CM_QP_FAILED,      /* the host reported a failure of the local QP */
};

/* A connection as the statistics show it. */
struct ucm_cm_status {
	uint32_t slot; /* small, dense, and unique among the records that exist */
	uint8_t state; /* for ucm_cm_state_name(); 0 once the record is freed */
	uint8_t retries;
	bool active;
	uint32_t local_port;
	uint32_t remote_port;
	const struct ucm_cm_route *route;
};

/* Pointers passed to an action are valid only during it. @peer is what peer_open returned. */
struct ucm_cm_actions {
	/* Returns the host's handle for a new peer, or NULL if it has no memory. */
	void *(*peer_open)(void *host, const struct ucm_cm_route *route);
	void (*peer_close)(void *host, void *peer);
	/* Optional. The most that the path to @peer carries, if less than the port's MTU. */
	uint8_t (*peer_mtu)(void *host, void *peer);
	/* Failure to send is loss. */
	void (*send)(void *host, void *peer, const void *datagram, size_t len);

	/* Returns the owner of the new connection, or NULL to drop the REQ as if it were lost. */
	void *(*request)(void *host, void *listener_owner, const struct ucm_cm_request *request);
	/* The host answers later with ucm_cm_qp_ready(), unless the id has ended by then. */
	void (*qp_connect)(void *host, void *owner, void *peer, const struct ucm_cm_qp_params *qp);
	/* @data is the peer's private data. Only a side that called ucm_cm_connect() gets any. */
	void (*established)(void *host, void *owner, uint32_t remote_qpn, const uint8_t *data,
	                    size_t len);
	/* The one final event of a connection that the host did not end itself. */
	void (*closed)(void *host, void *owner, enum ucm_cm_cause cause, const uint8_t *data,
	               size_t len);
	/* No packet for this connection can still arrive, so its QP number may be used again. */
	void (*released)(void *host, void *owner);

	/* Optional. Precedes the send of a message that either side has had to repeat twice. */
	void (*repeating)(void *host, void *peer);
	/* A REQ is being resent and nothing has answered it: the address may be stale. */
	void (*unanswered)(void *host, void *owner);
	/*
	 * Test the connection in the adapter. Repeated, some times a second, until the host calls
	 * ucm_cm_probe_ok() or ucm_cm_qp_failed(), or the peer speaks. A probe that stays pending
	 * proves nothing: it may be queued behind a send for which the peer has no receive.
	 * The host keeps one probe outstanding on a QP, and may report it as late as the next call.
	 */
	void (*probe)(void *host, void *owner);
	/*
	 * Optional. Whether any RC connection with @peer has had a successful receive, or a
	 * successful send completion, since this was last asked for @peer. While the answer is yes
	 * the peer is not pinged, and the keepalive time counts from the last call but one. No is
	 * always safe. Asked about ten times in a keepalive time, so it must take constant time.
	 */
	bool (*data_arrived)(void *host, void *peer);

	/* The host answers later with ucm_cm_path_ready(), unless the id has ended by then. */
	void (*path_load)(void *host, void *owner, const struct ucm_cm_path *path);
	/* Ends ucm_cm_propose_path(); the other side hears it too, but only of success. */
	void (*path_done)(void *host, void *owner, int err);

	/* Optional. A record changed state or resent a message. */
	void (*trace)(void *host, const struct ucm_cm_status *status);
};

struct ucm_cm_config {
	uint64_t seed[2]; /* secret entropy: incarnation, ids, PSNs, first port, jitter, hashes */
	uint32_t qpn;
	uint16_t lid;
	bool lid_routed;
	/* Bits of a completion's src_qp that the driver gets wrong. The message supplies them. */
	uint32_t src_qpn_lost;
	uint8_t mtu;               /* verbs enum */
	uint8_t ack_delay;         /* the adapter's; 4.096 us * 2^n */
	uint8_t packet_lifetime;   /* likewise */
	struct ucm_cm_depth depth; /* the adapter's limits */
	uint32_t recv_depth;       /* receives posted on the CM QP */
	/* uDAPL's settings, in sends and milliseconds. UCM_CM_UNSET leaves each to the engine. */
	uint32_t retry;
	uint32_t rep_time;
	uint32_t rtu_time;
	uint32_t drep_time;
	uint32_t wait_time;
	/* Milliseconds to notice a dead peer, 0 for never. */
	uint32_t keepalive;
	/*
	 * Milliseconds in which a probe to a dead peer fails, 0 for a quarter of @keepalive. Above
	 * 83% of @keepalive, a dead peer may be noticed late.
	 */
	uint32_t probe_time;
	/* The most connections, and the most released ones kept. 0 for the defaults. */
	uint32_t max_records;
	uint32_t max_lingering;
	uint64_t *counters; /* UCM_CM_COUNTERS of them, the host's; see cm/counters.h */
};

/* Which requests a listener takes. Zeros match everything. */
struct ucm_cm_binding {
	uint8_t remote_gid[16];
	uint16_t remote_lid;
	uint8_t prefix_len;
	uint8_t prefix[UCM_CM_DATA_MAX];
};

int ucm_cm_create(const struct ucm_cm_config *config, const struct ucm_cm_actions *actions,
                  void *host, struct ucm_cm **cm);
/* Sends nothing. Releases every remaining owner and closes every peer. */
void ucm_cm_destroy(struct ucm_cm *cm);
/* The port's LID or MTU changed; later handshakes use the new values. */
void ucm_cm_set_port(struct ucm_cm *cm, uint16_t lid, uint8_t mtu);

/*
 * @from is what the completion says of the source: its LID and SL where the port routes by LID,
 * else its GID, and always its QP number and the local GID. Bad datagrams are counted.
 */
void ucm_cm_receive(struct ucm_cm *cm, const struct ucm_cm_route *from, const void *datagram,
                    size_t len, uint64_t now);
/* Whether @datagram is a PING or a PONG, after which no other is likely. */
bool ucm_cm_is_keepalive(const void *datagram, size_t len);
void ucm_cm_expire(struct ucm_cm *cm, uint64_t now);
/* When ucm_cm_expire() next has work, or UCM_NEVER. Constant time. */
uint64_t ucm_cm_next_timer(const struct ucm_cm *cm);

/* Reserves *@port, or a free one if that is 0. A peer connect to a reserved port waits. */
int ucm_cm_port_reserve(struct ucm_cm *cm, uint16_t *port);
void ucm_cm_port_release(struct ucm_cm *cm, uint16_t port);

/*
 * Binds to *@port, or to a free one if that is 0. Listeners with different bindings share a
 * port; an equal binding or a reserved port gives -EADDRINUSE. Takes no request until started.
 */
int ucm_cm_bind(struct ucm_cm *cm, const struct ucm_cm_binding *binding, void *owner,
                uint16_t *port, struct ucm_cm_listener **listener);
/* Starts the listener, or changes how many undecided requests it holds. */
void ucm_cm_listen(struct ucm_cm_listener *listener, uint32_t backlog);
/* Undecided requests live on, for the host to accept or close. */
void ucm_cm_unbind(struct ucm_cm *cm, struct ucm_cm_listener *listener);

/*
 * Sets *@local_port to the low 16 bits of the port in use, which are never 0. Gives -ENOSPC at
 * the limit of records, -EADDRNOTAVAIL if the peer is uDAPL and no 16-bit port is free, and
 * -ESHUTDOWN after ucm_cm_close_all(). A UD handshake gets no qp_connect.
 */
int ucm_cm_connect(struct ucm_cm *cm, const struct ucm_cm_connect_attr *attr,
                   const struct ucm_cm_conn_param *param, void *owner, uint64_t now, uint32_t *id,
                   uint16_t *local_port);
/* -EINVAL if the requester is uDAPL and will issue more reads than @param serves. */
int ucm_cm_accept(struct ucm_cm *cm, uint32_t id, const struct ucm_cm_conn_param *param,
                  uint64_t now);
int ucm_cm_reject(struct ucm_cm *cm, uint32_t id, const void *data, size_t len, uint64_t now);
/* Ends the connection in any state and tells the peer. Cannot run out of memory. */
int ucm_cm_close(struct ucm_cm *cm, uint32_t id, uint64_t now);
/*
 * For a process that exits: closes every connection, and refuses new ones. The QPs go with the
 * process, so all count as stopped.
 */
void ucm_cm_close_all(struct ucm_cm *cm, uint64_t now);
/* How many closed connections have a peer that has not yet confirmed it. Constant time. */
size_t ucm_cm_closing(const struct ucm_cm *cm);

/* A failure reported through either of these two runs the closed action at once. */
int ucm_cm_qp_ready(struct ucm_cm *cm, uint32_t id, int err, uint64_t now);
int ucm_cm_qp_failed(struct ucm_cm *cm, uint32_t id, uint64_t now);
/*
 * The QP of an ended connection sends no more. Call it once for each connection that got
 * qp_connect; the id stays valid for this call alone. The DREQ or DREP and the timewait wait for
 * it, because the peer may reuse its QP number after either message.
 */
int ucm_cm_qp_stopped(struct ucm_cm *cm, uint32_t id, uint64_t now);
/* Data arrived on the QP. That establishes a connection whose RTU was lost. */
int ucm_cm_data_seen(struct ucm_cm *cm, uint32_t id, uint64_t now);
int ucm_cm_probe_ok(struct ucm_cm *cm, uint32_t id, uint64_t now);

/*
 * -ENOTCONN unless established, -EBUSY during another proposal, -EOPNOTSUPP if the peer is
 * uDAPL or has answered "unsupported". path_done then gives 0, -ECONNREFUSED, -EOPNOTSUPP,
 * -ETIMEDOUT, -EBUSY if the peer's crossing proposal won, or the error of the local load.
 */
int ucm_cm_propose_path(struct ucm_cm *cm, uint32_t id, const struct ucm_cm_path *path,
                        uint64_t now);
/* @err of -EOPNOTSUPP answers "unsupported"; any other refuses this path alone. */
int ucm_cm_path_ready(struct ucm_cm *cm, uint32_t id, int err, uint64_t now);

const char *ucm_cm_state_name(uint8_t state);
const char *ucm_cm_cause_text(enum ucm_cm_cause cause);

#endif
