/* SPDX-License-Identifier: BSD-2-Clause */
/* The state that the files of the RDM engine share. */
#ifndef UCM_RDM_ENGINE_H
#define UCM_RDM_ENGINE_H

#include <stdalign.h>
#include <sys/queue.h>

#include "base/hash.h"
#include "base/macros.h"
#include "base/random.h"
#include "base/timer.h"
#include "rdm/counters.h"
#include "rdm/memory.h"
#include "rdm/queues.h"
#include "rdm/rdm.h"
#include "rdm/wire.h"

/* For the steps of a short message, where a call costs as much as the work. */
#define RDM_INLINE static inline __attribute__((always_inline))

#define RDM_ACK_DELAY 500 /* microseconds */
#define RDM_FIRST_WINDOW 16

enum rdm_route {
	RDM_ROUTE_NONE,
	RDM_ROUTE_PENDING,
	RDM_ROUTE_READY,
};

/* All that is kept of an idle peer. */
struct rdm_peer {
	struct ucm_rdm_peer public;
	struct rdm_channel *channel;       /* NULL while idle */
	struct rdm_conn *conn;             /* only during a session */
	struct ucm_rdm_incarnation local;  /* its key changes when a session ends */
	struct ucm_rdm_incarnation remote; /* its key is 0 while there is no session */
	uint32_t ended_key;                /* the remote key of the previous session */
	uint32_t unacked;                  /* the oldest sequence number not acknowledged */
	uint32_t expected;                 /* the next one to receive */
	/* Held by the host, the session, the channel, a pending route, receives and messages. */
	uint32_t refs;
	uint32_t round_trip;
	uint32_t deviation;
	uint16_t window;
	uint16_t threshold; /* below it the window doubles in each round trip */
	uint16_t mtu;
	uint8_t backoff;
	uint8_t route;
	bool confirmed; /* the peer knows our incarnation, so packets need no hello */
	bool full;      /* the peer has no room for unexpected data */
	bool placeholder;
	bool connected;        /* @conn is up, and packets go on it */
	uint32_t directed;     /* posted receives */
	uint32_t paused_until; /* no invitation before it; see conn.c for the unit */
	uint16_t heat;         /* recent operations */
	uint8_t cooled;        /* the half-life in which @heat last decayed */
	uint8_t conn_backoff;
	struct ucm_hash_node node;
	TAILQ_ENTRY(rdm_peer) unused;
};

/*
 * What takes a run of sequence numbers: a message, an offer, pulled data, a request or an answer.
 * Its fields and payload are cut into pieces of @room bytes, one for each number, so that any of
 * them can be built again as a datagram. A packet on a connection carries several.
 */
struct rdm_item {
	STAILQ_ENTRY(rdm_item) entry;
	uint64_t id;  /* of an offered message or a connection */
	uint64_t len; /* payload */
	uint32_t seq;
	uint32_t span; /* 0 until the first packet is sent */
	uint16_t room;
	uint16_t flags;
	uint8_t op;
	bool awaited;  /* a completion depends on its acknowledgement */
	bool signaled; /* on a connection, the work completion will do instead */
};

STAILQ_HEAD(rdm_items, rdm_item);

/* A message or a request: a read, a write or an atomic. */
struct rdm_send {
	struct rdm_item item;
	/* While it is offered and waits for a PULL */
	struct ucm_hash_node node;
	LIST_ENTRY(rdm_send) entry;
	struct rdm_channel *channel;
	STAILQ_ENTRY(rdm_send) signaled_entry;

	void *context;
	uint64_t cookie;
	uint64_t tag;
	uint64_t data;
	uint64_t len;
	bool reported; /* completed already, and still owed to the peer */
	bool large;    /* too long for the free list */
	bool fence;
	bool direct_write; /* began with a region, even if it goes again without */
	uint8_t datatype;
	uint8_t atomic_op;
	uint16_t parts;
	uint64_t key;
	uint64_t addr;
	struct ucm_rdm_region region;      /* while the item has UCM_RDM_F_REGION */
	struct iovec iov[UCM_RDM_IOV_MAX]; /* of an atomic, for the result */
	uint8_t copy[];
};

/* An RDMA read or write of the region that a peer named. */
struct rdm_transfer {
	STAILQ_ENTRY(rdm_transfer) entry;
	struct rdm_inbound *inbound; /* NULL if this is part of a result */
	uint64_t addr;
	uint32_t rkey;
};

STAILQ_HEAD(rdm_transfers, rdm_transfer);

struct rdm_pull {
	struct rdm_item item;
	uint64_t wanted;
	bool has_region;
	struct rdm_transfer transfer;
};

/* A peer's request, from its first packet until its RESULT is acknowledged. */
struct rdm_result {
	struct rdm_item item;
	struct rdm_transfer transfer;
	uint64_t key;
	uint64_t addr;
	uint64_t len;
	uint64_t data;
	uint64_t coming; /* payload of the request */
	uint64_t arrived;
	uint16_t count; /* requests that it answers */
	uint16_t outcome;
	uint16_t parts;
	uint8_t request; /* its op */
	uint8_t datatype;
	uint8_t atomic_op;
	bool has_data;
	bool direct;
	bool ready;
	bool captured; /* the payload is in @buffer, and not read from the region */
	alignas(max_align_t) uint8_t buffer[];
};

/* An INVITE, an EVICT or a DISCONNECT. */
struct rdm_notice {
	struct rdm_item item;
	uint8_t token[UCM_RDM_TOKEN_MAX];
};

enum rdm_conn_state {
	RDM_CONN_INVITING,
	RDM_CONN_CONNECTING,
	RDM_CONN_UP,
	RDM_CONN_LEAVING, /* waits for the peer to disconnect */
	RDM_CONN_EVICTED, /* by the peer; waits for its transfers */
	RDM_CONN_STATES,
};

struct rdm_conn {
	struct rdm_peer *peer;
	void *handle;                /* the host's; NULL while inviting */
	TAILQ_ENTRY(rdm_conn) entry; /* while up */
	struct rdm_notice *goodbye;  /* made beforehand, so that an end needs no memory */
	uint64_t id;
	uint64_t up_since;
	uint64_t used;
	uint64_t waited;      /* in this state */
	size_t spent_signals; /* work completions to come for which no send waits any more */
	uint32_t mark;        /* changes with the peer's sequence numbers, which shows use */
	uint32_t packet;      /* bytes that both sides can receive */
	enum rdm_conn_state state;
};

/* The receives that agree in what they ignore. A message is looked up once for each pattern. */
struct rdm_pattern {
	struct rdm_pattern *next;
	uint64_t mask;       /* the bits of the tag that count */
	size_t hashed;       /* receives */
	size_t indexed;      /* unexpected messages that can be found by this pattern */
	uint64_t indexed_to; /* the order of the newest of them */
	bool directed;
	bool may_index;
};

struct rdm_recv {
	struct ucm_queue_node node;
	TAILQ_ENTRY(rdm_recv) entry;
	struct rdm_pattern *pattern; /* NULL unless it is hashed */
	struct rdm_peer *peer;
	uint64_t order;
	void *context;
	uint64_t cookie;
	uint64_t tag;
	uint64_t mask; /* the bits of the tag that count */
	uint64_t size;
	uint64_t used;
	uint64_t min_left; /* UINT64_MAX unless it is a multi-receive */
	uint32_t filling;  /* matched messages that have not completed */
	bool tagged;
	bool posted;
	bool cancelled;
	bool by_context; /* @context_node is in use */
	struct iovec iov[UCM_RDM_IOV_MAX];
	struct ucm_queue_node context_node;
};

/* Finds an unexpected message by a pattern, or a claimed one by its context. */
struct rdm_index {
	struct ucm_queue_node node;
	struct rdm_index *next;
	struct rdm_pattern *pattern; /* NULL for a claim */
	struct rdm_inbound *inbound;
};

enum rdm_owner {
	RDM_UNEXPECTED,
	RDM_CLAIMED,
	RDM_MATCHED,
	RDM_DISCARDED,
};

enum rdm_arrival {
	RDM_OFFERED,
	RDM_PULLED, /* or being read by RDMA */
	RDM_ARRIVING,
	RDM_ARRIVED, /* or failed, with @err */
};

/* A message that could not complete with its first packet. */
struct rdm_inbound {
	struct ucm_rdm_message message;
	TAILQ_ENTRY(rdm_inbound) entry;         /* unexpected or claimed */
	TAILQ_ENTRY(rdm_inbound) channel_entry; /* offered or pulled */
	struct rdm_index *indexes;
	struct rdm_recv *recv;
	struct rdm_pull *pull; /* made with the offer, so that a match needs no memory */
	uint64_t order;
	uint64_t id;
	uint64_t coming; /* bytes that the peer sends */
	uint64_t arrived;
	uint64_t offset; /* its part of the receive */
	uint64_t room;
	int err;
	uint8_t owner;
	uint8_t arrival;
	bool buffered;
	uint8_t buffer[];
};

TAILQ_HEAD(rdm_inbounds, rdm_inbound);

/* The engine's lists of channels that wait for something. */
enum rdm_wait {
	RDM_WAIT_FLUSH,
	RDM_WAIT_FLIGHT,
	RDM_WAIT_ACK_DELAY,
	RDM_WAIT_CONN, /* for room on the connection */
	RDM_WAITS,
};

/* The state of a peer that has work. Its timer is always armed, and frees it when there is none. */
struct rdm_channel {
	struct rdm_peer *peer;

	struct rdm_items items;     /* not acknowledged, in order */
	struct rdm_item *next_item; /* holds @next, or NULL if all have been sent */
	uint32_t next;              /* the sequence number to send */
	uint32_t highest;           /* one past the highest that has been sent */
	uint32_t queued;            /* items, the held ones included */
	uint32_t charged;           /* packets counted in the engine's in_flight */
	uint32_t growth;            /* packets acknowledged since the window last grew */
	uint32_t timeouts;          /* since the last acknowledgement */
	LIST_HEAD(, rdm_send) offers;
	size_t owed;      /* offers that were reported sent */
	uint32_t unasked; /* numbers sent on the connection since it last asked for an ACK */
	STAILQ_HEAD(, rdm_send) signaled; /* wait for their work completions */
	uint32_t went_back_to; /* with @went_back, where a NACK on the connection last led */
	bool went_back;
	uint32_t stalls; /* ticks on the connection since the last acknowledgement */

	struct rdm_items held;     /* calls that wait for earlier ones to complete */
	size_t unfinished;         /* calls that have not completed, without the held ones */
	uint32_t direct_writes;    /* among those */
	uint32_t request_count;    /* from the call to the completion */
	struct rdm_items requests; /* acknowledged, and waiting for their RESULT */
	uint64_t fetched;          /* with @fetching, bytes that the oldest request has got */
	bool fetching;
	bool fetch_denied;
	bool retrying; /* a direct write is going again */

	bool declining; /* direct writes, until one that was declined comes again */
	uint32_t result_count;
	struct rdm_result *serving;     /* more of its request is to come */
	struct rdm_items results;       /* the first is not ready */
	struct rdm_result *open_result; /* the newest in @items, if it can answer more */
	struct rdm_transfers to_transfer;
	struct rdm_transfers transferring;

	struct rdm_inbound *arriving;
	struct rdm_inbounds offered;
	struct rdm_inbounds pulled; /* their data comes in this order */
	uint32_t to_ack;            /* packets */
	uint32_t early;             /* with @gap, the last packet that came after it */
	uint16_t signals;           /* flags for the next packet */
	bool ack_now;
	bool datagram_due; /* an ACK over UD, although the peer is connected */
	uint16_t datagram_flags;
	bool gap;
	bool refusing; /* the next message is taken only as an offer */

	bool watching;   /* the timer is set for a resend */
	bool progressed; /* since the timer was set */
	bool heard;      /* likewise */
	bool probing;
	bool sample_due;
	bool sampling;
	bool waits[RDM_WAITS];
	uint8_t close_ticks;
	uint32_t sample_seq;
	uint64_t sample_time;
	bool opening; /* packets have left for an unknown incarnation, and none is acknowledged */
	uint64_t opened; /* when the first did */
	uint64_t interval;
	uint64_t silence;
	struct ucm_timer timer;
	TAILQ_ENTRY(rdm_channel) wait_entry[RDM_WAITS];
	struct rdm_item close; /* in use once its op is set */
};

/* Tagged messages, or the others. */
struct rdm_class {
	struct rdm_pattern *patterns;
	struct rdm_inbounds unexpected;
};

struct ucm_rdm {
	struct ucm_rdm_actions actions;
	void *host;
	struct ucm_rdm_config config;
	bool closing;
	uint16_t header_flags; /* UCM_RDM_F_FULL or none */
	uint32_t window_max;
	uint32_t flight_max;
	uint32_t in_flight;
	TAILQ_HEAD(, rdm_channel) waiting[RDM_WAITS];
	struct ucm_free_list free_sends;
	struct ucm_free_list free_recvs;

	struct rdm_peer **slots;
	uint32_t slot_count;
	uint32_t slot_room;
	struct ucm_hash peers;
	TAILQ_HEAD(, rdm_peer) unused; /* oldest first; they remember the session that ended */
	uint32_t unused_count;
	size_t channels;
	size_t unresolved; /* the channels of placeholders */

	struct rdm_class classes[2];
	TAILQ_HEAD(rdm_recvs, rdm_recv) posted; /* oldest first */
	struct rdm_recv *unhashed; /* the oldest of them that is not hashed; no later one is */
	struct rdm_inbounds claimed;
	struct ucm_queues recv_queues;
	struct ucm_queues inbound_queues;
	uint64_t order;
	size_t posted_count;
	size_t unexpected_count;
	uint64_t unexpected_bytes;

	struct ucm_hash offers;
	uint64_t last_id;

	uint32_t conn_window;
	uint32_t ask_every; /* numbers on a connection for each acknowledgement */
	uint32_t conn_count;
	uint32_t conns_in[RDM_CONN_STATES];
	TAILQ_HEAD(, rdm_conn) conns; /* those that are up, longest idle first */
	uint64_t conns_paused_until;  /* for lack of QPs */
	uint8_t conn_backoff;

	struct ucm_timers timers;
	uint64_t acks_due;
	uint64_t due; /* what the host was told; no timer is earlier */
	uint64_t created;
	uint32_t round_trip; /* over all peers, for a first contact */
	struct ucm_random random;
	uint64_t hash_key;
};

#define rdm_count(rdm, name) ((rdm)->config.counters[UCM_COUNT_rdm_##name]++)

static inline struct rdm_peer *rdm_peer_of(struct ucm_rdm_peer *peer)
{
	return (struct rdm_peer *)peer; /* the first member, so NULL stays NULL */
}

static inline struct rdm_send *rdm_send_of(struct rdm_item *item)
{
	return ucm_container_of(item, struct rdm_send, item);
}

static inline bool rdm_is_eager(const struct rdm_item *item)
{
	return ucm_rdm_is_message(item->op) && !(item->flags & UCM_RDM_F_OFFER);
}

static inline uint64_t rdm_now(const struct ucm_rdm *rdm)
{
	return rdm->actions.now(rdm->host);
}

static inline bool rdm_before(uint32_t a, uint32_t b)
{
	return (a - b) >> 31;
}

#endif
