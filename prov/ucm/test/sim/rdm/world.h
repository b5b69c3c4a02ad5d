/* SPDX-License-Identifier: BSD-2-Clause */
/* A few RDM endpoints that make random calls while things go wrong, beside a model of them. */
#ifndef UCM_TEST_RDM_WORLD_H
#define UCM_TEST_RDM_WORLD_H

#include "../net.h"
#include "host.h"

#define NODES_MAX 4
#define STEPS_MAX 120
#define MESSAGES_MAX 192
#define RECEIVES_MAX 512
#define MESSAGE_LEN_MAX 6000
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

struct message {
	struct node *from;
	struct node *to;
	uint32_t sender; /* processes, by their serial numbers */
	uint32_t receiver;
	uint32_t session;         /* how many of the sender's sessions with @to had ended */
	struct ucm_rdm_send args; /* its peer is NULL once the session has ended */
	struct buffer buffer;
	bool completed;
	bool numbered; /* has been sent, with @seq */
	uint32_t seq;
	uint64_t first_sent;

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

	/* The datagram that the engine is handling */
	struct message *incoming;
	bool incoming_offer;
	uint64_t arrivals;
};

struct world {
	struct sim sim;
	struct net net;
	enum weather weather;
	uint32_t keepalive;
	uint32_t shortage; /* per cent of send buffers that are not there */
	uint32_t node_count;
	uint32_t processes;
	uint32_t message_count;
	uint32_t receive_count;
	uint32_t arrivals;
	struct node nodes[NODES_MAX];
	struct message messages[MESSAGES_MAX];
	struct receive receives[RECEIVES_MAX];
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
void node_forge(struct packet *packet, uint64_t *delay);
bool node_is_stopped(const struct node *node);
/* As from an address vector, so it may be a placeholder. NULL without memory. */
struct ucm_rdm_peer *node_peer(struct node *node, uint32_t number);
void node_forget(struct node *node, uint32_t number);

/* app.c: the program */
void app_act(struct node *node);
void app_close(struct node *node);
/* Posts receives for whatever waits, and returns whether anything did. */
bool app_drain(struct node *node);
void buffer_free(struct buffer *buffer);
uint8_t message_byte(const struct message *message, size_t offset);

/* model.c: matching by walking lists, and the checks against it */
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
