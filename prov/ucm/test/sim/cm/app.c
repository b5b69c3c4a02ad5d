/* SPDX-License-Identifier: BSD-2-Clause */
/* What runs above each engine: an application that calls at random, and a slow adapter. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "world.h"

#define QUICK_BITS 14 /* 16 ms */
#define STOP_BITS 22  /* 4 s */
#define SLOW_BITS 26  /* 67 s */
#define PROBE_TRIES 8
#define CONNECTS_MAX (WORLD_ENDS / 4)

static void answer(struct task *task);
static void probe_try(struct task *task);

static struct end *next_end(struct world *world)
{
	struct end *end = &world->ends[world->end_count];

	check(world->end_count < WORLD_ENDS, "requests do not multiply");
	*end = (struct end){
		.task.run = answer,
		.retry.run = probe_try,
		.world = world,
		.depth = { (uint8_t)choose(&world->sim, 20), (uint8_t)choose(&world->sim, 20) },
		.data_len = (uint8_t)choose(&world->sim, UCM_CM_DATA_MAX + 1),
	};
	return end;
}

static void adopt(struct end *end, struct link *link)
{
	end->link = link;
	link->user = end;
	end->world->end_count++;
}

static struct ucm_cm_conn_param make_param(const struct end *end, uint8_t data[UCM_CM_DATA_MAX])
{
	verify_fill(end, data);
	return (struct ucm_cm_conn_param){ end_qpn(end), end->depth, data, end->data_len };
}

static void decide(struct end *end)
{
	uint8_t data[UCM_CM_DATA_MAX];
	struct ucm_cm_conn_param param = make_param(end, data);

	if (chance(&end->world->sim, 15)) {
		end->rejected = true;
		check(!link_reject(end->link, data, end->data_len), "a request can be rejected");
	} else if (link_accept(end->link, &param)) {
		param.depth.responder = end->depth.responder = end->link->offered.responder;
		check(!link_accept(end->link, &param),
		      "a request can be accepted as it is offered");
	}
}

/* An adapter acknowledges a probe while the QP is up, even if its process is stopped. */
static bool probe_would_pass(const struct end *end)
{
	const struct end *partner = verify_partner(end);

	return partner && !partner->link->stopped_at && partner->probe != PROBE_FAILED &&
	       partner->link->remote_qpn == end_qpn(end) &&
	       net_joins(&end_node(end)->net, &end_node(partner)->net);
}

bool app_data_since(struct host *host, const struct ucm_cm_route *from, uint64_t since)
{
	const struct node *node = host->user;
	const struct world *world = node->world;
	const struct link *link;

	if (!world->busy || !net_joins(&node->net, &world->nodes[host_number(from)].net))
		return false;
	SLIST_FOREACH(link, &host->links, entry) {
		const struct end *partner = verify_partner(link->user);

		if (link->route.qpn == from->qpn && link->established_at && !link->ended_at &&
		    partner && partner->link->established_at &&
		    partner->link->remote_qpn == end_qpn(link->user) &&
		    (!partner->link->stopped_at || partner->link->stopped_at > since))
			return true;
	}
	return false;
}

static void load_path(struct end *end)
{
	static const int errors[] = { -EOPNOTSUPP, -EINVAL, -ENOMEM };
	int err = chance(&end->world->sim, 20)
	                  ? errors[choose(&end->world->sim, ARRAY_SIZE(errors))]
	                  : 0;

	if (!err)
		end->loaded |= 1U << end->link->path.local_lid % 32;
	check(!link_path_ready(end->link, err), "a load can be answered");
}

static void owe(struct end *end, uint64_t delay)
{
	if (!end->task.timer.link)
		clock_at(&end->world->sim.clock, &end->task, end->world->sim.clock.now + delay);
}

/* The adapter sends a probe until it is acknowledged, or the probe time is over. */
static void probe_try(struct task *task)
{
	struct end *end = ucm_container_of(task, struct end, retry);
	struct world *world = end->world;
	const uint32_t time = world->probe_time ? world->probe_time : world->keepalive / 4;

	if (end->link->ended_at)
		return;
	if (end->probe_tries++ == PROBE_TRIES) {
		end->probe = PROBE_FAILED;
	} else if (probe_would_pass(end)) {
		end->probe = PROBE_PASSED;
	} else {
		clock_at(&world->sim.clock, task,
		         world->sim.clock.now + time * UCM_MSEC / PROBE_TRIES);
		return;
	}
	/* An application that reads its CQ finds the completion before the next probe action. */
	if (chance(&world->sim, 30))
		owe(end, 1);
}

/* Like the provider, posts a probe unless one is outstanding, and then polls for completions. */
static void probe_poll(struct end *end)
{
	struct world *world = end->world;
	const struct link *link = end->link;
	const enum probe_state state = end->probe;

	if (state == PROBE_NONE && end->polled) {
		end->probe = PROBE_POSTED;
		end->probe_tries = 0;
		clock_at(&world->sim.clock, &end->retry, world->sim.clock.now + 1);
	}
	end->polled = false;
	if (state == PROBE_PASSED) {
		end->probe = PROBE_NONE;
		ucm_cm_probe_ok(link->host->cm, link->id, world->sim.clock.now);
	} else if (state == PROBE_FAILED) {
		end->failed = true;
		ucm_cm_qp_failed(link->host->cm, link->id, world->sim.clock.now);
	}
}

static void answer(struct task *task)
{
	struct end *end = ucm_container_of(task, struct end, task);
	struct world *world = end->world;
	struct node *node = end_node(end);
	struct link *link = end->link;

	if (link->stopped_at || (link->ended_at && !link->qp_asked))
		return;
	if (node->net.paused_until > world->sim.clock.now) {
		clock_at(&world->sim.clock, task, node->net.paused_until);
		return;
	}
	if (link->ended_at) {
		verify_stop(end);
	} else if (!link->decided) {
		decide(end);
	} else if (link->qp_asked && !link->qp_ready) {
		end->failed = stormy(world) && chance(&world->sim, 5);
		check(!link_qp_ready(link, end->failed ? -ENOMEM : 0), "a QP can be reported");
	} else {
		probe_poll(end);
	}
	if (link->loading && !link->ended_at)
		load_path(end);
	node_rearm(node);
}

static void owe_answer(struct end *end, enum host_event event)
{
	struct world *world = end->world;
	/* In calm weather only a peer that can be told to wait is made to wait long. */
	bool may_be_slow = stormy(world) || !(end_node(end)->udapl ||
	                                      world->nodes[host_number(&end->link->route)].udapl);

	if (event == HOST_PROBE) {
		end->polled = true;
		clock_at(&world->sim.clock, &end->task, world->sim.clock.now + 1);
	} else if (event == HOST_STOP) {
		const uint32_t bits = chance(&world->sim, 20) ? STOP_BITS : QUICK_BITS;

		clock_at(&world->sim.clock, &end->task,
		         world->sim.clock.now + choose_time(&world->sim, bits));
	} else if (event == HOST_PATH_LOAD) {
		owe(end, choose_time(&world->sim, 20));
	} else if (event == HOST_REQUEST || event == HOST_QP_CONNECT) {
		bool slow = world->sim.faults && may_be_slow && chance(&world->sim, 15);

		owe(end, choose_time(&world->sim, slow ? SLOW_BITS : QUICK_BITS));
	}
}

void app_event(struct link *link, enum host_event event)
{
	const struct node *node = link->host->user;
	struct world *world = node->world;

	if (event == HOST_REQUEST)
		adopt(next_end(world), link);
	if (world->sim.verbose)
		printf("%11" PRIu64 " %u   QP %u event %d cause %d\n",
		       world->sim.clock.now - START_TIME, node->net.number, end_qpn(link->user),
		       event, link->cause);
	if (world->weather != HOSTILE)
		verify_event(link->user, event);
	owe_answer(link->user, event);
}

void app_listen(struct node *node, uint32_t slot)
{
	struct world *world = node->world;
	struct listener *listener = &node->listeners[slot];
	struct ucm_cm_route remote = host_route(choose(&world->sim, world->node_count), 0);
	struct ucm_cm_binding binding = { 0 };
	uint16_t port = WORLD_PORT + (slot == 1);

	if (listener->cm) {
		ucm_cm_unbind(node->host->cm, listener->cm);
		listener->cm = NULL;
		return;
	}
	if (slot && chance(&world->sim, 50)) {
		binding.prefix_len = 1;
		binding.prefix[0] = (uint8_t)choose(&world->sim, 2);
	}
	if (slot && chance(&world->sim, 30))
		memcpy(binding.remote_gid, remote.gid, sizeof(remote.gid));
	if (slot && chance(&world->sim, 30))
		binding.remote_lid = remote.lid;
	if (ucm_cm_bind(node->host->cm, &binding, listener, &port, &listener->cm))
		return;
	listener->backlog = chance(&world->sim, 30) ? 1 + choose(&world->sim, 3) : 100;
	listener->first_end = world->end_count;
	ucm_cm_listen(listener->cm, listener->backlog);
}

static struct end *begin_connect(const struct node *node, const struct ucm_cm_connect_attr *to)
{
	uint8_t data[UCM_CM_DATA_MAX];
	struct ucm_cm_conn_param param;
	struct link *link;
	struct end *end;
	int err;

	if (node->world->end_count >= CONNECTS_MAX)
		return NULL;
	end = next_end(node->world);
	end->attr = *to;
	param = make_param(end, data);
	err = host_connect(node->host, to, &param, &link);
	check(!err || node->exited || node->world->weather != CALM, "a connect can be begun");
	if (err)
		return NULL;
	adopt(end, link);
	return end;
}

static void connect_some(struct node *node)
{
	struct world *world = node->world;
	struct ucm_cm_connect_attr to = {
		.route = host_route(choose(&world->sim, world->node_count), node->net.number),
		.port = WORLD_PORT + (chance(&world->sim, 20) ? choose(&world->sim, 3) : 0),
		.datagram = chance(&world->sim, 15),
		.alias = { .kind = (uint8_t)choose(&world->sim, 3) },
	};

	if (to.alias.kind) {
		to.alias.addr[15] = (uint8_t)choose(&world->sim, 256);
		to.alias.port = (uint16_t)choose(&world->sim, 256);
	}
	for (uint32_t i = chance(&world->sim, 15) ? choose(&world->sim, 10) : 1; i; i--)
		begin_connect(node, &to);
}

static bool can_run(const struct node *node)
{
	return node->host && node->net.paused_until <= node->world->sim.clock.now;
}

/* The first half of a peer connect. The other side may connect at once, later or never. */
static struct end *peer_connect_first(struct node *node)
{
	struct world *world = node->world;
	struct node *other = &world->nodes[choose(&world->sim, world->node_count)];
	struct ucm_cm_connect_attr to = {
		.route = host_route(other->net.number, node->net.number),
		.peer_connect = true,
	};

	if (node->udapl || other->udapl || !other->host ||
	    ucm_cm_port_reserve(node->host->cm, &to.local_port) ||
	    ucm_cm_port_reserve(other->host->cm, &to.port))
		return NULL;
	return begin_connect(node, &to);
}

static void peer_connect_back(struct end *first)
{
	struct node *node = &first->world->nodes[host_number(&first->attr.route)];
	struct ucm_cm_connect_attr to = {
		.route = host_route(first->link->host->number, node->net.number),
		.port = first->attr.local_port,
		.local_port = first->attr.port,
		.peer_connect = true,
	};

	if (!can_run(node) || node->udapl)
		return;
	first->twin = begin_connect(node, &to);
	if (first->twin)
		first->twin->twin = first;
	node_rearm(node);
}

static void propose(struct end *end)
{
	uint16_t lid = (uint16_t)choose(&end->world->sim, 32);
	struct ucm_cm_path path = { .lid = lid ^ 1, .local_lid = lid };

	if (!can_run(end_node(end)) || !end->link->host->cm)
		return;
	link_propose(end->link, &path);
	node_rearm(end_node(end));
}

/* One call on a link, whatever its state: it may be the wrong call, or the link may have ended. */
static void act_on(struct end *end)
{
	struct world *world = end->world;
	struct end *partner = verify_partner(end);
	struct link *link = end->link;
	uint32_t what = choose(&world->sim, 10);

	if (end->attr.peer_connect && !end->twin && what) {
		peer_connect_back(end);
	} else if (what < 4) {
		link_close(link);
	} else if (what < 7) {
		propose(end);
		if (partner && chance(&world->sim, 40))
			propose(partner);
	} else if (what == 7 && stormy(world) && !link->ended_at) {
		end->failed = true;
		ucm_cm_qp_failed(link->host->cm, link->id, world->sim.clock.now);
	} else if (what == 8 && (link->decided || link->ended_at)) {
		check(link_reject(link, NULL, 0), "only an undecided request can be rejected");
	} else if (partner && partner->link->established_at && !link->datagram &&
	           partner->link->remote_qpn == end_qpn(end)) {
		ucm_cm_data_seen(link->host->cm, link->id, world->sim.clock.now);
	}
}

void app_act(struct node *node)
{
	struct world *world = node->world;
	uint32_t what = choose(&world->sim, 20);
	struct end *end;

	if (!can_run(node))
		return;
	if (what < 7 || !world->end_count) {
		connect_some(node);
	} else if (what < 9) {
		end = peer_connect_first(node);
		if (end && chance(&world->sim, 50))
			peer_connect_back(end);
	} else if (what < 10) {
		app_listen(node, choose(&world->sim, WORLD_LISTENERS));
	} else {
		/* The newest links are the ones in the middle of a handshake. */
		uint32_t reach =
		        chance(&world->sim, 60) ? MIN(world->end_count, 4) : world->end_count;

		end = &world->ends[world->end_count - 1 - choose(&world->sim, reach)];
		node = end_node(end);
		if (end->link->host->cm && can_run(node))
			act_on(end);
	}
	node_rearm(node);
}
