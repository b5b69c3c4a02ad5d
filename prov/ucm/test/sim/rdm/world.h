/* SPDX-License-Identifier: BSD-2-Clause */
/* A few RDM endpoints that make random calls while things go wrong, beside a model of them. */
#ifndef UCM_TEST_RDM_WORLD_H
#define UCM_TEST_RDM_WORLD_H

#include "../net.h"
#include "cm/cm.h"
#include "cm/counters.h"
#include "host.h"

#define NODES_MAX 4
#define STEPS_MAX 120
#define MESSAGES_MAX 192
#define RECEIVES_MAX 512
#define REQUESTS_MAX 128
#define QPS_MAX 128
#define MESSAGE_LEN_MAX 6000
#define REGION_LEN 6144
/* A session's age is in milliseconds, and is allowed a margin for the rates of two clocks. */
#define RESTART_MARGIN (50 * UCM_MSEC)

enum weather {
	CALM,    /* loss, stops and failing allocations, none of which may show as an error */
	ROUGH,   /* also crashes, restarts, long partitions, failing routes and useless probes */
	HOSTILE, /* also forged packets, so only memory and the count of completions are checked */
};

struct buffer {
	uint8_t *bytes;
	size_t len;
	struct iovec iov[UCM_RDM_IOV_MAX];
	size_t iov_count;
};

/* What a message and a request have in common. */
struct call {
	struct node *from;
	struct node *to;
	struct ucm_rdm_peer *peer; /* NULL once the session has ended */
	uint32_t sender;           /* the process, by its serial number */
	uint32_t session;          /* how many of the sender's sessions with @to had ended */
	bool request;
	bool fence;
	bool completed;
	bool numbered; /* has been sent */
	uint64_t first_sent;
	struct buffer buffer;
	unsigned int registered; /* the access that an adapter has to @buffer */
};

struct message {
	struct call call;
	struct ucm_rdm_send args;
	uint32_t receiver;
	uint32_t seq;  /* once it is numbered */
	bool signaled; /* its last packet has had its work completion */
	bool succeeded;

	bool arrived;
	bool offered;
	bool whole; /* all of its data is at the receiver */
	bool unexpected;
	bool claimed;
	bool discarded;
	bool received;
	uint32_t order; /* of arrival */
	struct receive *receive;
	size_t offset;
	size_t room;
};

struct receive {
	struct node *node;
	struct ucm_rdm_recv args;
	struct node *source; /* NULL for any */
	struct buffer buffer;
	size_t used;
	uint32_t filling;
	bool posted;
	bool cancelled;
	bool done;
};

enum kind {
	WRITE,
	READ,
	ATOMIC,
};

/* Its key is its index, so that the target's host can tell it from the others. */
struct request {
	struct call call; /* its buffer is the source of a write, or what is read or fetched */
	enum kind kind;
	uint64_t addr;
	size_t len;
	bool has_data;
	bool operand;
	bool compare;
	bool fetch;
	bool bad_key;
	bool bad_op;

	bool mapped;
	bool denied;
	bool applied;
	uint8_t *expected; /* what the model held when it was read */
};

/* Each node has one for each other to use. */
struct region {
	uint8_t bytes[REGION_LEN];
	uint8_t model[REGION_LEN];
	uint32_t closes;
	bool closed;
};

/* A packet with its trailer, or RDMA. */
struct work {
	STAILQ_ENTRY(work) entry;
	struct packet *packet;
	struct ucm_rdm_transfer transfer;
	uint32_t closes; /* of the region that it mapped */
	struct message *signaled;
};

/* An RC QP and its uCM connection. The flags are what the host has yet to look at. */
struct qp {
	struct task task; /* the adapter */
	struct node *node;
	struct node *remote;
	struct qp *other;
	struct ucm_rdm_peer *peer; /* while the RDM engine has it */
	uint32_t id;
	uint8_t cookie[UCM_RDM_COOKIE_SIZE];
	STAILQ_HEAD(, work) queue;
	uint32_t queued;
	uint32_t retries;
	bool open;      /* in the uCM engine */
	bool connected; /* there, so that it must be reported stopped */
	bool receives;
	bool up;
	bool error;

	bool requested;
	bool to_connect;
	bool established;
	bool data_seen;
	uint32_t signals;
	uint32_t transfers;
};

/* What a node has of another. */
struct contact {
	struct task task; /* answers for the route or the placeholder */
	struct node *node;
	uint32_t number;
	struct ucm_rdm_peer *held;
	bool placeholder;
	struct ucm_rdm_peer *routing;
	struct ucm_rdm_peer *probing;
	struct message *arriving;
	uint32_t sessions;
	struct region *region; /* made at its first use */
};

struct node {
	struct host host;
	struct net_node net;
	struct world *world;
	struct ucm_rdm_config config;
	uint64_t counters[UCM_RDM_COUNTERS];
	uint32_t process;
	uint64_t born;
	uint64_t died;
	bool closing;
	bool destroying;
	bool has_buffer;
	struct task flush;
	struct contact contacts[NODES_MAX];

	struct ucm_cm *cm;
	struct net_node cm_net;
	uint64_t cm_counters[UCM_CM_COUNTERS];
	struct task poll; /* the uCM engine's timer, and whatever the QPs have to report */
	STAILQ_HEAD(, packet) shared_queue;
	uint32_t shared_count;
	uint32_t qp_depth;
	size_t conn_room; /* of the buffer that the engine has */
	bool rdma;
	bool signals;

	/* The packet that the engine is handling */
	struct message *incoming;
	struct request *serving; /* the last that was mapped */
	bool incoming_offer;
	uint64_t arrivals;
};

struct world {
	struct sim sim;
	struct net net;
	struct net cm_net;
	enum weather weather;
	uint32_t keepalive;
	uint32_t shortage; /* per cent of send buffers that are not there */
	uint32_t node_count;
	uint32_t processes;
	uint32_t message_count;
	uint32_t receive_count;
	uint32_t request_count;
	uint32_t call_count;
	uint32_t qp_count;
	bool bulk;              /* most operations can go by RDMA */
	uint32_t request_share; /* per cent of calls */
	uint32_t arrivals;
	struct node nodes[NODES_MAX];
	struct message messages[MESSAGES_MAX];
	struct receive receives[RECEIVES_MAX];
	struct request requests[REQUESTS_MAX];
	struct call *calls[MESSAGES_MAX + REQUESTS_MAX]; /* in the order that they were made */
	struct qp qps[QPS_MAX];
};

/* Aborts if a rule is broken. @script and @totals may be NULL. */
void world_run(uint64_t seed, const uint8_t *script, size_t len, bool verbose, uint64_t *totals);

#define say(node, format, ...)                                                          \
	((node)->world->sim.verbose ? printf("%11" PRIu64 " %u: " format "\n",          \
	                                     (node)->world->sim.clock.now - START_TIME, \
	                                     (node)->host.number, __VA_ARGS__)          \
	                            : 0)

/* node.c: the host */
void node_start(struct node *node);
void node_stop(struct node *node);
void node_receive(struct packet *packet);
/* Checks a packet that is leaving, and adds its trailer. Returns the new length. */
size_t node_stamp(struct node *node, struct ucm_rdm_peer *peer, void *bytes, size_t len);
/* The last message to @peer that begins at or before the packet's number. */
struct message *node_message_of(struct node *node, const struct ucm_rdm_peer *peer,
                                const void *bytes);
/* Gives the engine a packet with its trailer. The caller flushes. */
void node_deliver(struct node *node, struct packet *packet, bool datagram);
void node_leave_if_closed(struct node *node);
void node_pause(struct node *node, uint64_t until);
void node_forge(struct packet *packet, uint64_t *delay);
bool node_is_stopped(const struct node *node);
/* As from an address vector, so it may be a placeholder. NULL without memory. */
struct ucm_rdm_peer *node_peer(struct node *node, uint32_t number);
void node_forget(struct node *node, uint32_t number);

/* conn.c: the host's connections, through a uCM engine */
void conn_start(struct node *node, struct ucm_rdm_actions *actions);
void conn_stop(struct node *node);
void conn_receive_cm(struct packet *packet);
void conn_wake(struct node *node, uint64_t delay);

/* adapter.c: RC QPs and registered memory */
void adapter_start(struct node *node, struct ucm_rdm_actions *actions);
/* NULL if there is none to be had. */
struct qp *qp_new(struct node *node, struct node *remote);
void qp_break(struct qp *qp);
void adapter_break_any(struct node *node);

/* rma.c: reads, writes and atomics, with their model */
void rma_start(struct ucm_rdm_actions *actions);
void rma_call(struct node *node, struct node *to);
void rma_sent(struct request *request, int err);
void rma_toggle_region(struct node *node);
/* What a session left half written is no longer an error. */
void rma_ended(struct node *node, uint32_t number);
/* The target is about to begin @call. */
void rma_check_order(const struct call *call);
void rma_check_quiet(const struct world *world);
void rma_stop(struct node *node);

/* app.c: the program */
void app_send(struct node *node, struct node *to);
void app_act(struct node *node);
void app_close(struct node *node);
/* Posts receives for whatever waits, and returns whether anything did. */
bool app_drain(struct node *node);
void buffer_new(struct sim *sim, struct buffer *buffer, size_t len, size_t parts);
size_t choose_len(struct sim *sim);
size_t choose_parts(struct sim *sim, size_t len);
void buffer_free(struct buffer *buffer);
uint8_t message_byte(const struct message *message, size_t offset);

/* model.c: matching by walking lists, and the checks against it */
/* @call is on the wire, perhaps not for the first time. */
void model_number(struct call *call);
void model_check_excuse(const struct node *node, const struct node *peer);
void model_arrival(struct node *node);
void model_post(struct receive *receive);
void model_match(struct message *message, struct receive *receive);
struct message *model_find(const struct receive *receive);
void model_move(struct node *node, struct ucm_rdm_peer *from, struct ucm_rdm_peer *to);
void model_close(struct node *node);
void model_sent(void *host, void *context, uint64_t cookie, int err);
void model_received(void *host, const struct ucm_rdm_completion *completion);
void model_ended(void *host, struct ucm_rdm_peer *peer, int err, size_t lost);
void model_check_description(const struct message *message, const struct ucm_rdm_message *got);
void model_check_status(const struct node *node);
void model_check_end(const struct world *world);

#endif
