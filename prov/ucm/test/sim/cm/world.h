/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A few real engines on a faulty network, driven by random calls. Every choice comes from a seed,
 * or from a fuzzer's input, so a run can be repeated.
 */
#ifndef UCM_TEST_WORLD_H
#define UCM_TEST_WORLD_H

#include "base/macros.h"
#include "host.h"

#define WORLD_NODES 4
#define WORLD_HOSTS 24
#define WORLD_ENDS 1024
#define WORLD_LISTENERS 4
#define WORLD_PORT 7 /* listeners use this and the next */

enum weather {
	CALM,    /* loss, duplication, delay and reordering only: nothing may time out */
	STORMY,  /* also partitions, pauses, crashes, failing actions and tight limits */
	HOSTILE, /* also forged datagrams, so the two ends need not agree */
};

enum probe_state {
	PROBE_NONE,
	PROBE_POSTED,
	PROBE_PASSED, /* this and the next: completed, and not yet polled */
	PROBE_FAILED,
};

/* What the world knows of a link. Its data QP number is its index plus one. */
struct end {
	struct task task;  /* the answer that the host owes the engine */
	struct task retry; /* of the probe that the adapter is sending */
	struct world *world;
	struct link *link;
	struct end *twin; /* the other side of a peer connect */
	struct ucm_cm_connect_attr attr;
	struct ucm_cm_depth depth;
	uint32_t requests; /* raised by this connect */
	uint32_t loaded;   /* a bit for the LID of each alternate path that it has loaded */
	uint8_t data_len;
	bool rejected;
	bool owes_drep;
	uint8_t probe; /* enum probe_state */
	uint8_t probe_tries;
	bool polled; /* a probe action has yet to run */
	bool failed; /* the host reported a failure of its QP */
};

struct listener {
	struct ucm_cm_listener *cm; /* NULL unless it is bound */
	uint32_t backlog;
	uint32_t first_end; /* ends before this one are older than the listener */
};

/* An address, and the process that has it now. */
struct node {
	struct net_node net;
	struct task timer;
	struct world *world;
	struct host *host; /* NULL between a crash and a restart */
	struct listener listeners[WORLD_LISTENERS];
	uint64_t crashed_at;
	bool udapl; /* its messages lose the extension, both ways */
	bool was_udapl;
	bool was_extended;
	bool exited;
	bool muted; /* what it sends goes nowhere */
};

struct world {
	struct sim sim;
	struct net net;
	enum weather weather;
	bool lid_routed;
	bool busy; /* every established connection carries data all the time */
	uint32_t keepalive;
	uint32_t probe_time;
	uint32_t node_count;
	uint32_t host_count;
	uint32_t end_count;
	struct node nodes[WORLD_NODES];
	struct host *hosts[WORLD_HOSTS];
	struct end ends[WORLD_ENDS];
};

/*
 * Runs one world to its end, aborting if a rule is broken. With a @script the weather may be
 * hostile. Adds the engines' counters to @totals, unless that is NULL.
 */
void world_run(uint64_t seed, const uint8_t *script, size_t script_len, bool verbose,
               uint64_t *totals);

static inline bool stormy(const struct world *world)
{
	return world->sim.faults && world->weather != CALM;
}

static inline uint32_t end_qpn(const struct end *end)
{
	return (uint32_t)(end - end->world->ends) + 1;
}

static inline struct node *end_node(const struct end *end)
{
	return &end->world->nodes[end->link->host->number];
}

/* node.c */
void node_send(struct host *host, const struct ucm_cm_route *to, const void *bytes, size_t len);
void node_leaving(struct packet *packet, uint64_t *delay);
void node_receive(struct packet *packet);
/* Follows every call into a node's engine. */
void node_rearm(struct node *node);
void node_expire(struct task *task);

/* app.c */
void app_event(struct link *link, enum host_event event);
bool app_data_since(struct host *host, const struct ucm_cm_route *from, uint64_t since);
void app_listen(struct node *node, uint32_t slot);
void app_act(struct node *node);

/* verify.c */
void verify_fill(const struct end *end, uint8_t data[UCM_CM_DATA_MAX]);
struct end *verify_partner(const struct end *end);
void verify_event(struct end *end, enum host_event event);
/* These hand a datagram to the engine, or have a QP stop, and check what it does. */
void verify_receive(struct node *node, const struct packet *packet);
void verify_stop(struct end *end);
/* Gives the engine a copy of @packet from or for another process, which must change nothing. */
void verify_lookalike(struct node *node, const struct packet *packet);
void verify_sent(const struct node *node, const void *bytes, size_t len);
/* Once faults have stopped and all has had time to settle. */
void verify_settled(const struct world *world);
/* Once everything has been closed and no timer is left. */
void verify_empty(const struct host *host);

#endif
