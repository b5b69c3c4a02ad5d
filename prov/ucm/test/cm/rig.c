/* SPDX-License-Identifier: BSD-2-Clause */
#include "rig.h"

#include <stdio.h>

#include "../sim/check.h"

struct rig rig;

const struct ucm_cm_conn_param near_param = { .data_qpn = NEAR_QPN, .depth = { 8, 8 } };

static void note(const char *word)
{
	size_t len = strlen(rig.log);

	snprintf(rig.log + len, sizeof(rig.log) - len, "%s%s", len ? " " : "", word);
}

static void on_send(struct host *host, const struct ucm_cm_route *to, const void *bytes, size_t len)
{
	static const char *const names[] = { NULL,   "REQ",  "REP",  "REJ_USER", "REJ_CM",
		                             "RTU",  "DREQ", "DREP", "MRA",      "PING",
		                             "PONG", "LAP",  "APR" };

	memcpy(rig.sent_bytes, bytes, len);
	check(!ucm_wire_decode(rig.sent_bytes, len, &rig.sent), "what is sent can be read");
	note(names[rig.sent.op]);
}

static void on_event(struct link *link, enum host_event event)
{
	static const char *const events[] = { "request", "qp",   "established", NULL,  "released",
		                              "probe",   "load", "path",        "stop" };
	static const char *const causes[] = { "done",         "disconnected", "rejected",
		                              "no_listener",  "cancelled",    "peer_failed",
		                              "incompatible", "timed_out",    "dead",
		                              "restarted",    "qp_failed" };

	if (event == HOST_REQUEST)
		rig.link = link;
	note(event == HOST_CLOSED ? causes[link->cause] : events[event]);
}

static bool fails(struct host *host)
{
	return rig.actions_fail;
}

static bool data_since(struct host *host, const struct ucm_cm_route *from, uint64_t since)
{
	return since < rig.data_until;
}

void rig_stop(void)
{
	if (rig.host)
		host_free(rig.host);
	rig.host = NULL;
	check(!heap.blocks, "no memory leaks");
}

void rig_restart(void)
{
	static const struct host_hooks hooks = { on_send, on_event, fails, data_since };
	struct ucm_cm_route route = host_route(FAR, NEAR);
	uint16_t port = SERVICE;

	rig_stop();
	rig = (struct rig){
		.now = START_TIME,
		.config = rig.config,
		.near = { .cm_qpn = rig.config.qpn, .lid = rig.config.lid },
		.far = { .incarnation = 0x1234,
		         .cm_qpn = route.qpn,
		         .lid = route.lid,
		         .id = 0x50,
		         .port = 0x2000,
		         .data_qpn = 0x700 },
	};
	memcpy(rig.far.gid, route.gid, sizeof(route.gid));
	rig.host = host_start(&rig.config, &hooks, &rig.now);
	rig.cm = rig.host->cm;
	check(!ucm_cm_bind(rig.cm, &(struct ucm_cm_binding){ 0 }, &rig, &port, &rig.listener),
	      "a port can be bound");
	ucm_cm_listen(rig.listener, 1024);
}

void rig_start(void)
{
	rig.config = host_config(NEAR, 1);
	rig_restart();
}

const char *rig_log(void)
{
	static char taken[sizeof(rig.log)];

	host_stop_qps(rig.host);
	memcpy(taken, rig.log, strlen(rig.log) + 1);
	rig.log[0] = '\0';
	return taken;
}

void expect_text(const char *actual, const char *expected, const char *file, int line)
{
	cr_expect(!strcmp(actual, expected), "%s:%d: got \"%s\", not \"%s\"", file, line, actual,
	          expected);
}

int logged(const char *word)
{
	size_t len = strlen(word);
	int count = 0;

	for (const char *at = rig.log; (at = strstr(at, word)); at += len)
		count += (at == rig.log || at[-1] == ' ') && (!at[len] || at[len] == ' ');
	return count;
}

const char *state_of(const struct link *link)
{
	const struct ucm_cm_conn *conn = ucm_index_find(&rig.cm->index, link->id);

	return ucm_cm_state_name(conn ? conn->state : UCM_FREE);
}

struct ucm_msg far_msg(enum ucm_cm_opcode op)
{
	struct ucm_msg msg = {
		.src = rig.far,
		.dst = rig.near,
		.op = op,
		.mtu = 5,
		.datagram = rig.datagram,
		.depth = { 4, 4 },
		.token = op == UCM_OP_MRA ? 0 : FAR_PSN,
	};

	if (op == UCM_OP_REQ)
		msg.dst.id = msg.dst.data_qpn = 0;
	return msg;
}

void deliver_bytes(const struct ucm_cm_route *from, const void *bytes, size_t len)
{
	ucm_cm_receive(rig.cm, from, bytes, len, rig.now);
	host_stop_qps(rig.host);
}

void deliver(const struct ucm_msg *msg)
{
	struct ucm_cm_route from = host_route(FAR, NEAR);
	uint8_t bytes[UCM_CM_DATAGRAM_MAX];

	from.qpn = msg->src.cm_qpn;
	deliver_bytes(&from, bytes, ucm_wire_encode(msg, bytes));
}

void hear_because(enum ucm_cm_opcode op, enum ucm_reason reason)
{
	struct ucm_msg msg = far_msg(op);

	msg.reason = reason;
	deliver(&msg);
}

void hear(enum ucm_cm_opcode op)
{
	hear_because(op, UCM_REASON_NONE);
}

uint64_t tick(void)
{
	uint64_t before = rig.now;

	check(ucm_cm_next_timer(rig.cm) != UCM_NEVER, "a timer is set");
	rig.now = MAX(rig.now, ucm_cm_next_timer(rig.cm));
	ucm_cm_expire(rig.cm, rig.now);
	host_stop_qps(rig.host);
	return rig.now - before;
}

void pass(uint64_t time)
{
	uint64_t until = rig.now + time;

	host_stop_qps(rig.host);
	while (ucm_cm_next_timer(rig.cm) <= until)
		tick();
	rig.now = until;
}

uint64_t await(const char *word)
{
	uint64_t before = rig.now;

	while (!logged(word)) {
		check(rig.now - before < 600 * UCM_SECOND, "what is awaited happens");
		tick();
	}
	return rig.now - before;
}

struct ucm_cm_connect_attr far_attr(void)
{
	struct ucm_cm_connect_attr to = {
		.route = host_route(FAR, NEAR),
		.port = SERVICE,
		.datagram = rig.datagram,
	};

	to.route.qpn = rig.far.cm_qpn;
	return to;
}

struct link *begin_connect_with(const struct ucm_cm_connect_attr *to)
{
	check(!host_connect(rig.host, to, &near_param, &rig.link), "a connect can be begun");
	rig.near.id = rig.link->id;
	rig.near.port = ucm_index_find(&rig.cm->index, rig.link->id)->port;
	rig.near.data_qpn = NEAR_QPN;
	rig.far.id++;
	rig.far.data_qpn++;
	rig.far.port = to->port;
	return rig.link;
}

struct link *begin_connect(void)
{
	struct ucm_cm_connect_attr to = far_attr();

	return begin_connect_with(&to);
}

struct ucm_msg new_req(void)
{
	rig.far.id++;
	rig.far.data_qpn++;
	rig.far.port = 0x2000 + rig.far.id % 0x8000;
	rig.near.port = SERVICE;
	return far_msg(UCM_OP_REQ);
}

struct link *get_request(void)
{
	struct ucm_msg req = new_req();

	rig.link = NULL;
	deliver(&req);
	check(rig.link, "a REQ raises a request");
	rig.near.id = rig.link->id;
	rig.near.data_qpn = NEAR_QPN;
	return rig.link;
}

static struct link *reach_active(enum ucm_state state)
{
	struct link *link = begin_connect();

	if (state == UCM_MRA_RCVD)
		hear(UCM_OP_MRA);
	else if (state == UCM_CANCELLED)
		link_close(link);
	else if (state != UCM_REQ_SENT)
		hear(UCM_OP_REP);
	if (state > UCM_REP_RCVD && state != UCM_CANCELLED)
		link_qp_ready(link, 0);
	return link;
}

static struct link *reach_passive(enum ucm_state state)
{
	struct link *link = get_request();

	if (state == UCM_REJECTED) {
		link_reject(link, "no", 2);
		return link;
	}
	if (state >= UCM_ACCEPTED)
		link_accept(link, &near_param);
	if (state >= UCM_REP_SENT && !rig.datagram)
		link_qp_ready(link, 0);
	if (state >= UCM_ESTABLISHED)
		hear(UCM_OP_RTU);
	return link;
}

struct link *reach(enum ucm_state state, bool active)
{
	struct link *link;

	if (state < UCM_ESTABLISHED || state == UCM_REJECTED || state == UCM_CANCELLED)
		active = state <= UCM_REP_RCVD || state == UCM_CANCELLED;
	link = active ? reach_active(state) : reach_passive(state);
	if (state == UCM_DREQ_SENT || state == UCM_TIMEWAIT)
		link_close(link);
	if (state == UCM_TIMEWAIT)
		hear(UCM_OP_DREP);
	check(!strcmp(state_of(link), ucm_cm_state_name(state)), "the state is reached");
	rig_log();
	return link;
}
