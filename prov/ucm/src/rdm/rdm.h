/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The engine of the native FI_EP_RDM endpoint: reliable, ordered messages, their matching, RMA and
 * atomics, over datagrams and over RC connections to the busy peers. It does no I/O and takes no
 * lock. Its host gives it a packet or a call, and it answers through struct ucm_rdm_actions.
 * docs/rdm-protocol.md describes what it sends.
 *
 * The host serialises all calls. Any call may run actions before it returns, and an action never
 * calls back into the engine, except for the functions that take const pointers. Times are
 * microseconds on a monotonic clock. Functions return 0 or a negative errno. An operation that is
 * refused has no completion; one that is accepted has exactly one, or a series of them for a
 * multi-receive.
 *
 * The host's progress loop, which must also run while the program computes:
 *
 *	for each datagram that has arrived: ucm_rdm_receive(), then post its buffer again
 *	for each packet from the shared receive queue: ucm_rdm_conn_receive(), likewise
 *	take back the send buffers whose work requests have completed
 *	for each RDMA read or write that has completed: ucm_rdm_transferred()
 *	ucm_rdm_flush()
 *	if the time is past ucm_rdm_next_timer(): ucm_rdm_expire()
 *
 * The engine keeps no buffer of the host's: it builds a packet again to resend it. So a silent peer
 * holds no registered memory, and the default depths take 5.3 MB at an MTU of 4096.
 *
 * Operations to one peer keep these orders, on both paths and across a change of path. An atomic
 * counts as a read and a write, and is never longer than UCM_RDM_ORDER_MAX.
 *
 *	SAS, SAW, RAW, WAW	at any size
 *	RAR, WAR, SAR		if the first, the read, is of at most UCM_RDM_ORDER_MAX bytes
 *	RAS, WAS		not kept: the message is matched first, but its data may come later
 */
#ifndef UCM_RDM_H
#define UCM_RDM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "base/units.h"

#define UCM_RDM_QKEY 0x78654322U
#define UCM_RDM_NAME_MAX 64
#define UCM_RDM_IOV_MAX 4
#define UCM_RDM_MTU_MIN 256
#define UCM_RDM_MTU_MAX 4096
#define UCM_RDM_EAGER_MAX 65536
#define UCM_RDM_SIZE_MAX (UINT64_C(1) << 38)
#define UCM_RDM_ATOMIC_MAX 4096 /* bytes at the target, whatever the MTU */
#define UCM_RDM_ORDER_MAX 4096
#define UCM_RDM_REQUESTS_MAX 1024 /* reads, writes and atomics under way to one peer */
#define UCM_RDM_TOKEN_MAX 64
#define UCM_RDM_COOKIE_SIZE 12
#define UCM_RDM_HEADROOM 192 /* no packet has more before its payload */
#define UCM_RDM_CONN_PACKET_MAX (UCM_RDM_EAGER_MAX + UCM_RDM_HEADROOM)

/* What a host should use unless it is told otherwise. */
#define UCM_RDM_DEFAULT_RECV_DEPTH 1024
#define UCM_RDM_DEFAULT_SEND_DEPTH 256
/* Up to here, copying costs less than the two further packets of a transfer by RDMA. */
#define UCM_RDM_DEFAULT_EAGER_SIZE 32768
#define UCM_RDM_DEFAULT_QUEUE_SIZE 1024
#define UCM_RDM_DEFAULT_UNEXPECTED (UINT64_C(64) << 20)
#define UCM_RDM_DEFAULT_CONN_PACKET (16384 + UCM_RDM_HEADROOM)

struct ucm_rdm;

/*
 * What tells one remote UD QP from another. The engine only compares and hashes the bytes, so the
 * host must give each QP one form, with zeros in the fields that play no part.
 */
struct ucm_rdm_addr {
	uint8_t gid[16];
	uint32_t qpn;
	uint32_t lid;
};

/*
 * The host's part of a peer. The pointer is valid while the host holds a reference, and otherwise
 * until the peer_close action. It outlives failures and restarts of the remote process.
 */
struct ucm_rdm_peer {
	struct ucm_rdm_addr addr; /* read only; zeros for a placeholder */
	void *user;               /* starts as NULL; for the address handle and the name */
	uint64_t source;          /* starts as UINT64_MAX, which is FI_ADDR_NOTAVAIL */
};

/* When a send completes. */
enum ucm_rdm_level {
	/* Inside ucm_rdm_send() up to eager_size, as the data is copied; otherwise as DELIVERY. */
	UCM_RDM_INJECT_COMPLETE,
	/*
	 * Up to eager_size on a connection, with the conn_transmit_signaled action: at the work
	 * completion. The data is copied, in case it must go again. Otherwise as DELIVERY.
	 */
	UCM_RDM_TRANSMIT_COMPLETE,
	/*
	 * The data is in a receive or in the peer's store of unexpected messages. A message over
	 * eager_size, or one for which that store has no room, waits for its receive.
	 */
	UCM_RDM_DELIVERY_COMPLETE,
	/* A receive has taken the message, or the peer has discarded it. */
	UCM_RDM_MATCH_COMPLETE,
};

/* The array of iovecs is copied. The memory that it names is in use until the completion. */
struct ucm_rdm_send {
	struct ucm_rdm_peer *peer;
	const struct iovec *iov;
	size_t iov_count;
	uint64_t tag;
	uint64_t data;
	void *context;
	uint64_t cookie; /* comes back with the completion; for the operation's flags */
	enum ucm_rdm_level level;
	bool tagged;
	bool has_data;
	bool inject; /* copy the data whatever the level; at most eager_size */
	/*
	 * This operation, and all later ones to the peer, wait until the earlier ones have
	 * completed. A fenced send is at least UCM_RDM_DELIVERY_COMPLETE.
	 */
	bool fence;
};

/*
 * A read or a write of one remote range, which is as long as the iovecs. It completes through the
 * sent action once it has been applied, injected or not: with -EACCES if the target's host would
 * not map the range. One of no bytes maps nothing, and succeeds.
 */
struct ucm_rdm_rma {
	struct ucm_rdm_peer *peer;
	const struct iovec *iov;
	size_t iov_count;
	uint64_t addr;
	uint64_t key;
	uint64_t data;
	void *context;
	uint64_t cookie;
	bool has_data; /* not for a read */
	bool inject;   /* copy the data of a write; at most eager_size */
	bool fence;
};

/*
 * The operand is in the iovecs of @rma. It and the values to compare are always copied. Each of the
 * three is absent if its count is 0, and those that are present have one length. It completes as a
 * write does, or with -EOPNOTSUPP if the target's host refused it.
 */
struct ucm_rdm_atomic {
	struct ucm_rdm_rma rma;
	const struct iovec *compare;
	size_t compare_count;
	const struct iovec *result;
	size_t result_count;
	uint8_t datatype; /* these two mean nothing to the engine */
	uint8_t op;
};

enum ucm_rdm_access {
	UCM_RDM_REMOTE_READ = 1,
	UCM_RDM_REMOTE_WRITE = 2,
};

/*
 * An atomic at its target. All of it is the peer's word, so the host checks that the op and the
 * datatype exist, that @len is whole elements, and that the op has just the parts that it needs.
 * The range was mapped for writing only if there is an operand. The three buffers are aligned as by
 * malloc(); @target is wherever the peer said.
 */
struct ucm_rdm_operands {
	void *target;
	const void *operand; /* each of these three is NULL or has @len bytes */
	const void *compare;
	void *result; /* for the values before the operation */
	size_t len;   /* not 0 */
	uint8_t datatype;
	uint8_t op;
};

/* A peer's write or atomic that has been applied whole. */
struct ucm_rdm_applied {
	struct ucm_rdm_peer *peer;
	uint64_t addr;
	uint64_t key;
	uint64_t len;
	uint64_t data;
	bool has_data;
	bool atomic;
};

/* A buffer that is registered for the peer's adapter. */
struct ucm_rdm_region {
	void *handle; /* the host's */
	uint64_t addr;
	uint32_t rkey;
};

/* One RDMA read into @buf, or one RDMA write from it. */
struct ucm_rdm_transfer {
	void *buf;
	size_t len; /* not 0 */
	uint64_t remote_addr;
	uint32_t rkey;
	bool write;
	/* @buf has just come from the map action with @key. Otherwise it is in a receive. */
	bool mapped;
	uint64_t key;
};

struct ucm_rdm_recv {
	struct ucm_rdm_peer *peer; /* NULL for any */
	const struct iovec *iov;
	size_t iov_count;
	uint64_t tag;
	uint64_t ignore;
	void *context;
	uint64_t cookie;
	/* A multi-receive has one iovec, and ends when it is full or has less than this left. */
	size_t min_left;
	bool multi;
	bool tagged; /* if not, @tag and @ignore play no part */
};

struct ucm_rdm_message {
	struct ucm_rdm_peer *peer;
	uint64_t tag;
	uint64_t data;
	uint64_t len; /* as sent */
	bool tagged;
	bool has_data;
};

/*
 * The end of a receive, or of one message in a multi-receive. @err is 0, -EMSGSIZE if the message
 * was cut to @len bytes, -ECANCELED, or the failure of the peer that was sending it.
 * With -ECANCELED, only @tag and @tagged of the message are set, and they are the receive's.
 */
struct ucm_rdm_completion {
	struct ucm_rdm_message message;
	void *context;
	uint64_t cookie;
	void *buf; /* where the data starts; NULL for a receive with no iovec */
	size_t len;
	int err;
	bool last; /* no more for this receive: FI_MULTI_RECV, if it is one */
};

enum ucm_rdm_verdict {
	UCM_RDM_UNKNOWN,
	UCM_RDM_ALIVE, /* the process exists and is not running, so it is waited for */
	UCM_RDM_DEAD,
};

enum ucm_rdm_state {
	UCM_RDM_IDLE,    /* no session */
	UCM_RDM_ROUTING, /* waits for ucm_rdm_route_ready() */
	UCM_RDM_OPENING, /* has not answered yet */
	UCM_RDM_OPEN,
	UCM_RDM_SILENT, /* being probed */
	UCM_RDM_CLOSING,
};

enum ucm_rdm_path {
	UCM_RDM_PATH_UD,
	UCM_RDM_PATH_CONNECTING, /* on UD meanwhile */
	UCM_RDM_PATH_RC,
	UCM_RDM_PATH_LEAVING, /* on UD again; the connection still exists */
};

/* A peer as an operator sees it. */
struct ucm_rdm_peer_status {
	uint32_t slot; /* small, dense, and unique among the peers that exist */
	enum ucm_rdm_state state;
	uint32_t round_trip; /* 0 until measured */
	uint32_t window;     /* packets */
	uint32_t in_flight;  /* packets */
	uint32_t queued;     /* messages and requests that are not acknowledged */
	uint32_t timeouts;   /* in a row */
	enum ucm_rdm_path path;
};

struct ucm_rdm_status {
	size_t peers;
	size_t active_peers; /* with work now or a moment ago */
	size_t in_flight;    /* packets that count against the cap */
	size_t posted;       /* receives */
	size_t unexpected;   /* messages */
	uint64_t unexpected_bytes;
	size_t connections; /* that count against the cap: all whose path is not UD */
};

/* Pointers passed to an action are valid only during it, but for the peer. */
struct ucm_rdm_actions {
	/* The time. Asked a few times in each timeout, and not for each message. */
	uint64_t (*now)(void *host);
	/* Optional. ucm_rdm_next_timer() has moved forward to @due, outside ucm_rdm_expire(). */
	void (*wake)(void *host, uint64_t due);

	/*
	 * Returns room for one packet of the MTU, or NULL if there is none, and then the host calls
	 * ucm_rdm_flush() once there is. The next action other than @now is @transmit.
	 */
	void *(*buffer)(void *host);
	/*
	 * Sends the first @len bytes of that buffer, to a peer whose route is ready. The buffer is
	 * the host's again, at once if it sends inline. Failure to send is loss.
	 */
	void (*transmit)(void *host, struct ucm_rdm_peer *peer, void *buffer, size_t len);

	/*
	 * Fills the zeroed *@addr for the sender of a datagram, or returns false to drop it. @from
	 * is what ucm_rdm_receive() was given. @name is the sender's ucm_rdm_config.name,
	 * unchecked, or NULL if the datagram has none. Not asked once a session is open.
	 */
	bool (*identify)(void *host, const void *from, const void *name, size_t name_len,
	                 struct ucm_rdm_addr *addr);
	/*
	 * Optional. A session with @peer begins, before any of its messages completes. This is
	 * where the host notes the name, and sets @source if the name is in its address vector.
	 */
	void (*introduce)(void *host, struct ucm_rdm_peer *peer, const void *from, const void *name,
	                  size_t name_len);
	/*
	 * There is something to send to @peer, which may have only its address. Returns 0 if it can
	 * be sent now, an error, or -EINPROGRESS and later calls ucm_rdm_route_ready(), within a
	 * time limit of the host's. Not asked again after success. Never asked about a placeholder.
	 */
	int (*route)(void *host, struct ucm_rdm_peer *peer);
	/*
	 * Nothing answers datagrams for a stopped process, so only the host can tell it from a dead
	 * one. Comes with @start once a peer with work pending has been silent for 3/8 of the
	 * keepalive, and again every 1/32 of it or sooner. The host answers with ucm_rdm_probed(),
	 * as often as it learns something, until this comes without @start. Optional.
	 * docs/rdm-protocol.md has the method, under "Stopped or dead".
	 */
	void (*probe)(void *host, struct ucm_rdm_peer *peer, bool start);
	/*
	 * Optional. The session has ended, and its operations have failed with @err, or with
	 * -ECONNRESET for -ESHUTDOWN. The next send starts a new one. @lost messages had been
	 * reported sent and were not acknowledged.
	 *
	 * - ESHUTDOWN: either side closed.
	 * - ECONNRESET: the peer was replaced by another process, or has given up on this one.
	 * - ETIMEDOUT: it fell silent.
	 * - EHOSTUNREACH: it never answered, so it may be no native endpoint at all.
	 * - ECANCELED: the engine is being destroyed.
	 * - Any other is the host's, from finding the route.
	 */
	void (*ended)(void *host, struct ucm_rdm_peer *peer, int err, size_t lost);
	/*
	 * The peer is about to be freed. It has no route or probe outstanding, except in destroy.
	 */
	void (*peer_close)(void *host, struct ucm_rdm_peer *peer);

	/* Every send, read, write and atomic gets this, an injected one too, for the counters. */
	void (*sent)(void *host, void *context, uint64_t cookie, int err);
	void (*received)(void *host, const struct ucm_rdm_completion *completion);

	/* Optional. A peer changed its state or its path, or timed out. */
	void (*trace)(void *host, struct ucm_rdm_peer *peer,
	              const struct ucm_rdm_peer_status *status);

	/*
	 * The target of RMA and atomics. Each is optional; without it the peer's operation fails.
	 *
	 * Returns where the range is, or NULL unless one region has all of it and allows all of
	 * @access. @len is not 0, and @addr + @len does not wrap. Asked for the whole range first,
	 * and again for each packet. The memory must stay until the call into the engine returns.
	 * It may come between @buffer and @transmit, or their like for a connection.
	 */
	void *(*map)(void *host, uint64_t key, uint64_t addr, uint64_t len, unsigned int access);
	/* Applies it, or returns false and changes nothing. Comes once, whatever is resent. */
	bool (*atomic)(void *host, const struct ucm_rdm_operands *operands);
	/* For remote CQ data. Comes in the order in which the peer made its calls. */
	void (*applied)(void *host, const struct ucm_rdm_applied *applied);

	/*
	 * Connections: the next five, or a max_conns of 0. One side invites over UD and the other
	 * connects. @conn is the host's handle for one RC QP, and is not NULL. No failure here
	 * shows to the program. An error of -ENOSPC, from these or to ucm_rdm_conn_down(), means a
	 * lack of QPs: it pauses promotion for all peers, and any other error for that peer alone.
	 *
	 * Writes what @peer needs to connect here, up to UCM_RDM_TOKEN_MAX bytes, and returns their
	 * number or an error. It reserves nothing, so one listener and one token can serve all.
	 */
	int (*listen)(void *host, struct ucm_rdm_peer *peer, void *token);
	/*
	 * Begins to connect to @token, which is unchecked, with the UCM_RDM_COOKIE_SIZE bytes of
	 * @cookie as private data. Sets *@conn, or returns an error. The host later calls
	 * ucm_rdm_conn_up() or ucm_rdm_conn_down().
	 */
	int (*connect)(void *host, struct ucm_rdm_peer *peer, const void *token, size_t token_len,
	               const void *cookie, void **conn);
	/*
	 * Comes once for each @conn, in any state, also inside ucm_rdm_conn_down() and destroy.
	 * On return the QP must touch no buffer of the program's: move it to the error state. The
	 * host reports nothing more about it, transfers included. Its packets that are already in
	 * the shared queue may be passed in or dropped.
	 */
	void (*disconnect)(void *host, void *conn);
	/*
	 * As @buffer, for a packet of at most @len bytes, which is at most conn_packet. NULL holds
	 * up this connection alone, until ucm_rdm_flush(). The engine does not limit the packets on
	 * a connection to any queue's depth: QPs retry RNR for ever, and the host gives each only a
	 * share of its buffers, since a stopped peer keeps them.
	 */
	void *(*conn_buffer)(void *host, void *conn, size_t len);
	/* Sends it once and in order, or else the host later calls ucm_rdm_conn_down(). */
	void (*conn_transmit)(void *host, void *conn, void *buffer, size_t len);
	/*
	 * Optional. The same, and the host calls ucm_rdm_conn_sent() at its work completion. That
	 * spares UCM_RDM_TRANSMIT_COMPLETE an acknowledgement packet for each message.
	 */
	void (*conn_transmit_signaled)(void *host, void *conn, void *buffer, size_t len);

	/*
	 * RDMA: all three or none. It serves operations over eager_size with one iovec, to a peer
	 * that is connected. After any error the bytes go in packets.
	 *
	 * Registers a buffer that the peer's adapter will read or write, as @access says. The host
	 * refuses one that is longer than a work request can be.
	 */
	int (*reg)(void *host, void *buf, size_t len, unsigned int access,
	           struct ucm_rdm_region *region);
	/* Comes before the operation's completion. */
	void (*dereg)(void *host, void *handle);
	/*
	 * Posts it on @conn, registering the local buffer if need be. Returns 0 and later calls
	 * ucm_rdm_transferred(), or ucm_rdm_conn_down() if it fails; -EAGAIN to be asked again in
	 * ucm_rdm_flush(); or another error. A mapped region must not be touched once it is closed:
	 * the close may wait, or break the QP.
	 */
	int (*transfer)(void *host, void *conn, const struct ucm_rdm_transfer *transfer);
};

struct ucm_rdm_config {
	uint64_t seed[2]; /* secret entropy: incarnations, jitter, hashes */
	/* Goes in the first packets to each peer: the endpoint's name, and how to probe it. */
	uint8_t name[UCM_RDM_NAME_MAX];
	size_t name_len;
	uint32_t mtu;        /* bytes */
	uint32_t recv_depth; /* receives posted on the UD QP; half as many packets may be in flight
	                      */
	uint32_t eager_size; /* longer messages wait for the receiver to pull them */
	uint32_t queue_size; /* unacknowledged sends to one peer, past which a send gives -EAGAIN */
	uint32_t keepalive;  /* milliseconds to notice a dead peer, 0 for never */
	uint64_t unexpected_max; /* bytes of data held for messages that no receive has taken */
	/* Limits, 0 for the defaults in docs/rdm-protocol.md: peers in all, and unused ones. */
	uint32_t max_peers;
	uint32_t max_unused;
	uint64_t *counters; /* UCM_RDM_COUNTERS of them, the host's; see rdm/counters.h */

	uint32_t max_conns; /* the cap on connections; 0 for none */
	/* Bytes of a receive in the shared queue, from the MTU to UCM_RDM_CONN_PACKET_MAX. */
	uint32_t conn_packet;
	/* The rest are 0 for the defaults in docs/rdm-protocol.md. */
	uint32_t promote_after;  /* recent operations to a peer, up to 1024; 1 is at the first */
	uint32_t max_connecting; /* handshakes at once */
	/* Milliseconds idle before a connection may be evicted, up to an hour. Pauses scale with
	 * it. */
	uint32_t conn_idle;
};

/*
 * Call this before the endpoint's name is given out: the engine refuses messages that were first
 * sent before it existed, as they were meant for a predecessor. -EINVAL for a value out of range.
 */
int ucm_rdm_create(const struct ucm_rdm_config *config, const struct ucm_rdm_actions *actions,
                   void *host, struct ucm_rdm **rdm);
/*
 * Begins to close. Cancels the posted receives, delivers what was reported sent, and tells each
 * peer what has arrived. New operations give -ESHUTDOWN. The host goes on with its progress loop
 * until ucm_rdm_closed(), or for as long as it cares to wait: a stopped peer has no limit here, nor
 * has one that is out of room and posts no receive.
 */
void ucm_rdm_close(struct ucm_rdm *rdm);
bool ucm_rdm_closed(const struct ucm_rdm *rdm);
/* Sends nothing. Completes what remains with -ECANCELED, and closes every peer, held or not. */
void ucm_rdm_destroy(struct ucm_rdm *rdm);

/* @datagram needs no alignment, and is not kept. Answers wait for ucm_rdm_flush(). */
void ucm_rdm_receive(struct ucm_rdm *rdm, const void *from, const void *datagram, size_t len);
/* Sends what is due and has room. Cheap if nothing is. */
void ucm_rdm_flush(struct ucm_rdm *rdm);
void ucm_rdm_expire(struct ucm_rdm *rdm);
/* When to call ucm_rdm_expire(), or UCM_NEVER. Constant time. */
uint64_t ucm_rdm_next_timer(const struct ucm_rdm *rdm);

/*
 * Finds or makes the peer at @addr and takes a reference. Sends nothing and asks for no route.
 * Call it when an entry of the address vector is first used; messages that came earlier then match
 * its directed receives. -ENOSPC at the limit of peers.
 *
 * A NULL @addr makes a placeholder, for a name that is still being resolved. It holds sends and
 * directed receives until ucm_rdm_peer_move(), or fails the sends at ucm_rdm_route_ready().
 */
int ucm_rdm_peer_get(struct ucm_rdm *rdm, const struct ucm_rdm_addr *addr,
                     struct ucm_rdm_peer **peer);
/* Ends the reference only. The session and the peer's operations go on. */
void ucm_rdm_peer_put(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer);
/* Takes no reference and makes nothing: NULL if there is no such peer. */
struct ucm_rdm_peer *ucm_rdm_peer_find(const struct ucm_rdm *rdm, const struct ucm_rdm_addr *addr);
/*
 * The name that led to @from now leads to @to, which takes over its directed receives, and the
 * sends of a placeholder. References stay as they are. -EINVAL if @to is a placeholder.
 */
int ucm_rdm_peer_move(struct ucm_rdm *rdm, struct ucm_rdm_peer *from, struct ucm_rdm_peer *to);
/* Answers the route action. @err fails the queued sends; a placeholder takes only an error. */
void ucm_rdm_route_ready(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer, int err);
/* Without ALIVE, a silent peer is given up before the keepalive is over. */
void ucm_rdm_probed(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer, enum ucm_rdm_verdict verdict);

/*
 * Messages to one peer are matched in the order of these calls, and may complete in another.
 * -EAGAIN ends with progress alone, without any receive at the peer, unless a fence waits for a
 * send that needs one. -EMSGSIZE past a size limit, -EINVAL for too many iovecs, -ENOMEM.
 */
int ucm_rdm_send(struct ucm_rdm *rdm, const struct ucm_rdm_send *send);
/* These fail as a send does. An atomic whose parts differ in length gives -EINVAL. */
int ucm_rdm_write(struct ucm_rdm *rdm, const struct ucm_rdm_rma *write);
int ucm_rdm_read(struct ucm_rdm *rdm, const struct ucm_rdm_rma *read);
int ucm_rdm_atomic(struct ucm_rdm *rdm, const struct ucm_rdm_atomic *atomic);
/* There is no limit on posted receives. A directed one stays posted if its peer fails. */
int ucm_rdm_recv(struct ucm_rdm *rdm, const struct ucm_rdm_recv *recv);
/* Cancels the oldest posted receive with @context. -ENOENT if none: it may have matched. */
int ucm_rdm_cancel(struct ucm_rdm *rdm, void *context);

enum ucm_rdm_peek {
	UCM_RDM_PEEK,
	UCM_RDM_PEEK_CLAIM, /* hide the message, for a later call with the same context */
	UCM_RDM_PEEK_DISCARD,
};

/*
 * Describes the message that @recv would take, whose buffers play no part, or gives -ENOMSG. There
 * is no completion. The message's peer is valid until the next call.
 */
int ucm_rdm_peek(struct ucm_rdm *rdm, const struct ucm_rdm_recv *recv, enum ucm_rdm_peek how,
                 struct ucm_rdm_message *message);
/* Receives the message that was claimed with the context of @recv. -ENOMSG if none was. */
int ucm_rdm_recv_claimed(struct ucm_rdm *rdm, const struct ucm_rdm_recv *recv);
/* Drops it instead, with no completion. */
int ucm_rdm_discard_claimed(struct ucm_rdm *rdm, void *context, struct ucm_rdm_message *message);

/*
 * What the host tells of connections. As with ucm_rdm_receive(), what these have to send waits for
 * ucm_rdm_flush(). A peer has one connection at most, and stays valid until its disconnect action.
 *
 * A request has come with @cookie as its private data, of which a longer one's tail is ignored.
 * Returns the peer, and then @conn is its connection, as after the connect action. NULL means that
 * nobody was invited with it, and the host rejects. A host that cannot make a QP takes the peer all
 * the same, and then calls ucm_rdm_conn_down() with -ENOSPC.
 */
struct ucm_rdm_peer *ucm_rdm_conn_accept(struct ucm_rdm *rdm, const void *cookie, size_t len,
                                         void *conn);
/* The QP can send. */
void ucm_rdm_conn_up(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer);
/* It was refused, has timed out or broken, or the peer closed it. The session goes on over UD. */
void ucm_rdm_conn_down(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer, int err);
/* A packet from any connection, up or not. It names its peer itself. */
void ucm_rdm_conn_receive(struct ucm_rdm *rdm, const void *packet, size_t len);
/* The oldest signaled packet on the peer's connection has been sent. */
void ucm_rdm_conn_sent(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer);
/* The oldest transfer on the peer's connection has succeeded. */
void ucm_rdm_transferred(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer);

void ucm_rdm_status(const struct ucm_rdm *rdm, struct ucm_rdm_status *status);
void ucm_rdm_peer_status(const struct ucm_rdm_peer *peer, struct ucm_rdm_peer_status *status);
/* Walks the peers, from a *@cursor of 0 until it returns NULL. */
struct ucm_rdm_peer *ucm_rdm_peer_next(const struct ucm_rdm *rdm, uint32_t *cursor);
const char *ucm_rdm_state_name(enum ucm_rdm_state state);
const char *ucm_rdm_path_name(enum ucm_rdm_path path);

#endif
