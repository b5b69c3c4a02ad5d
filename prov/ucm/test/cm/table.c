/* SPDX-License-Identifier: BSD-2-Clause */
/* Every cell of the state table, and the copy of the table in the manual. */
#include <stdio.h>

#include "files.h"
#include "rig.h"

#define EVENT_NAME(name) #name,
static const char *const event_names[UCM_INPUTS] = { UCM_INPUT_LIST(EVENT_NAME) };

TestSuite(table, .init = rig_start, .fini = rig_stop);

static int provoke(struct link *link, enum ucm_cm_input_kind event)
{
	static const enum ucm_cm_opcode ops[] = { UCM_OP_REQ, UCM_OP_REP,  UCM_OP_REJ_CM,
		                                  UCM_OP_RTU, UCM_OP_DREQ, UCM_OP_DREP,
		                                  UCM_OP_MRA, UCM_OP_LAP,  UCM_OP_APR };
	struct ucm_msg msg;

	switch (event) {
	case UCM_ON_ACCEPT:
		return link_accept(link, &near_param);
	case UCM_ON_REJECT:
		return link_reject(link, NULL, 0);
	case UCM_ON_CLOSE:
		return link_close(link);
	case UCM_ON_QP_READY:
		return link_qp_ready(link, 0);
	case UCM_ON_DATA:
		return ucm_cm_data_seen(rig.cm, link->id, rig.now);
	case UCM_ON_TIMER:
		if (!strcmp(state_of(link), "ESTABLISHED"))
			link_propose(link, &(struct ucm_cm_path){ 0 });
		rig_log();
		if (rig.cm->conn_timers.first)
			tick();
		return 0;
	default:
		msg = far_msg(ops[event]);
		msg.rtns = 1;
		msg.reason = event == UCM_ON_REJ ? UCM_REASON_CANCELLED : UCM_REASON_NONE;
		deliver(&msg);
		return 0;
	}
}

/* A cell reads: the log, then any error, then "> STATE" if the state changed. */
static void expect_row(enum ucm_state state, const char *const row[UCM_INPUTS])
{
	for (enum ucm_cm_input_kind event = 0; event < UCM_INPUTS; event++) {
		const char *next, *error;
		struct link *link;
		char cell[128];
		bool moved;
		int err;

		rig_restart();
		link = reach(state, event != UCM_ON_REQ && event != UCM_ON_RTU);
		err = provoke(link, event);
		error = err == -EINVAL ? "EINVAL" : "ENOENT";
		next = state_of(link);
		moved = strcmp(next, ucm_cm_state_name(state)) != 0;
		snprintf(cell, sizeof(cell), "%.80s%s%s%s", rig_log(), err ? error : "",
		         moved ? " > " : "", moved ? next : "");
		cr_expect(!strcmp(cell, row[event]), "%s in %s gives \"%s\", not \"%s\"",
		          event_names[event], ucm_cm_state_name(state), cell, row[event]);
	}
}

/*
 * The rows follow the events: REQ, REP, REJ; RTU, DREQ, DREP; MRA, LAP, APR; accept, reject, close;
 * QP ready, data, timer. A message meant for the other role matches no record and is refused.
 */
/* clang-format off */
Test(table, req_sent)
{
	expect_row(UCM_REQ_SENT, (const char *[]){
		"REJ_CM", "qp > REP_RCVD", "cancelled released > TIMEWAIT",
		"REJ_CM", "cancelled released DREP > TIMEWAIT", "",
		" > MRA_RCVD", "", "",
		"EINVAL", "EINVAL", "REJ_CM released > CANCELLED",
		"EINVAL", "", "REQ" });
}

Test(table, mra_rcvd)
{
	expect_row(UCM_MRA_RCVD, (const char *[]){
		"REJ_CM", "qp > REP_RCVD", "cancelled released > TIMEWAIT",
		"REJ_CM", "cancelled released DREP > TIMEWAIT", "",
		"", "", "",
		"EINVAL", "EINVAL", "REJ_CM released > CANCELLED",
		"EINVAL", "", "REQ" });
}

Test(table, rep_rcvd)
{
	expect_row(UCM_REP_RCVD, (const char *[]){
		"REJ_CM", "MRA", "cancelled > TIMEWAIT",
		"REJ_CM", "cancelled DREP > TIMEWAIT", "",
		"", "", "",
		"EINVAL", "EINVAL", "REJ_CM > CANCELLED",
		"RTU established > ESTABLISHED", "", "" });
}

Test(table, req_rcvd)
{
	expect_row(UCM_REQ_RCVD, (const char *[]){
		"MRA", "REJ_CM", "cancelled released > TIMEWAIT",
		"", "", "",
		"", "", "",
		"qp > ACCEPTED", "REJ_USER released > REJECTED", "REJ_CM released > REJECTED",
		"EINVAL", "", "" });
}

Test(table, accepted)
{
	expect_row(UCM_ACCEPTED, (const char *[]){
		"MRA", "REJ_CM", "cancelled > TIMEWAIT",
		"", "", "",
		"", "", "",
		"EINVAL", "EINVAL", "REJ_CM > REJECTED",
		"REP > REP_SENT", "", "" });
}

Test(table, rep_sent)
{
	expect_row(UCM_REP_SENT, (const char *[]){
		"REP", "REJ_CM", "cancelled > TIMEWAIT",
		"established > ESTABLISHED", "established disconnected DREP > TIMEWAIT", "",
		"", "established load > ESTABLISHED", "",
		"EINVAL", "EINVAL", "REJ_CM DREQ > DREQ_SENT",
		"EINVAL", "established > ESTABLISHED", "REP" });
}

Test(table, established)
{
	expect_row(UCM_ESTABLISHED, (const char *[]){
		"", "RTU", "disconnected > TIMEWAIT",
		"", "disconnected DREP > TIMEWAIT", "",
		"", "load", "",
		"EINVAL", "EINVAL", "DREQ > DREQ_SENT",
		"EINVAL", "", "LAP" });
}

Test(table, dreq_sent)
{
	expect_row(UCM_DREQ_SENT, (const char *[]){
		"", "RTU DREQ", " > TIMEWAIT",
		"", "DREP > TIMEWAIT", " > TIMEWAIT",
		"", "", "",
		"ENOENT", "ENOENT", "ENOENT",
		"ENOENT", "ENOENT", "DREQ" });
}

Test(table, rejected)
{
	expect_row(UCM_REJECTED, (const char *[]){
		"REJ_USER", "REJ_CM", "",
		"REJ_CM", "DREP", "",
		"", "REJ_CM", "",
		"ENOENT", "ENOENT", "ENOENT",
		"ENOENT", "ENOENT", " > FREE" });
}

Test(table, cancelled)
{
	expect_row(UCM_CANCELLED, (const char *[]){
		"REJ_CM", "REJ_CM", "",
		"REJ_CM", "DREP", "",
		"", "", "",
		"ENOENT", "ENOENT", "ENOENT",
		"ENOENT", "ENOENT", " > FREE" });
}

Test(table, timewait)
{
	expect_row(UCM_TIMEWAIT, (const char *[]){
		"", "REJ_CM", "",
		"", "DREP", "",
		"", "REJ_CM", "",
		"ENOENT", "ENOENT", "ENOENT",
		"ENOENT", "ENOENT", "released > FREE" });
}
/* clang-format on */

static void append(char *text, size_t size, const char *word)
{
	size_t len = strlen(text);

	snprintf(text + len, size - len, " %s |", word ? word : "-");
}

static void expect_documented(enum ucm_cm_input_kind first, enum ucm_cm_input_kind last)
{
	const char *manual = read_source("docs/protocol.md");

	/* The row of FREE, which has no cells, stands for the heading. */
	for (enum ucm_state state = UCM_FREE; state < UCM_STATES; state++) {
		char row[256] = "\n|";

		append(row, sizeof(row), state ? ucm_cm_state_name(state) : "State");
		for (enum ucm_cm_input_kind event = first; event <= last; event++)
			append(row, sizeof(row),
			       state ? ucm_state_outcome(state, event) : event_names[event]);
		cr_expect(strstr(manual, row), "the manual lacks the row%s", row);
	}
}

Test(table, is_the_one_in_the_manual)
{
	expect_documented(UCM_ON_REQ, UCM_ON_APR);
	expect_documented(UCM_ON_ACCEPT, UCM_ON_TIMER);
}

Test(table, every_outcome_is_explained_in_the_manual)
{
	const char *manual = read_source("docs/protocol.md");

	for (int cell = 0; cell < UCM_STATES * UCM_INPUTS; cell++) {
		const char *name = ucm_state_outcome(cell / UCM_INPUTS, cell % UCM_INPUTS);
		char row[64];

		snprintf(row, sizeof(row), "\n| `%s` |", name ? name : "-");
		cr_expect(strstr(manual, row), "the manual lacks the row%s", row);
	}
}

struct edge {
	const char *from;
	const char *to;
};

static struct edge edges[UCM_STATES * UCM_STATES];
static size_t edge_count;

static void add_edge(const char *from, const char *to)
{
	for (size_t i = 0; i < edge_count; i++) {
		if (edges[i].from == from && edges[i].to == to)
			return;
	}
	if (from != to)
		edges[edge_count++] = (struct edge){ from, to };
}

/* The timer's cell is run until the record leaves its state. */
static void explore(enum ucm_state state, enum ucm_cm_input_kind event, bool udapl, bool datagram)
{
	const char *from = ucm_cm_state_name(state);
	struct link *link;

	rig_restart();
	if (udapl)
		rig.far.incarnation = UDAPL;
	rig.datagram = datagram;
	link = reach(state, event != UCM_ON_REQ && event != UCM_ON_RTU);
	provoke(link, event);
	while (event == UCM_ON_TIMER && state_of(link) == from && rig.cm->conn_timers.first)
		tick();
	add_edge(from, state_of(link));
}

Test(table, diagram_in_the_manual_has_its_transitions_and_no_others)
{
	const char *manual;
	size_t drawn = 0;

	/* These begin outside the table: a connect, a new REQ, and a peer connect that yields. */
	add_edge("FREE", "REQ_SENT");
	add_edge("FREE", "REQ_RCVD");
	add_edge("REQ_SENT", "ACCEPTED");
	add_edge("MRA_RCVD", "ACCEPTED");
	for (int cell = UCM_INPUTS; cell < UCM_STATES * UCM_INPUTS; cell++) {
		enum ucm_state state = cell / UCM_INPUTS;

		explore(state, cell % UCM_INPUTS, false, false);
		if (state != UCM_MRA_RCVD)
			explore(state, cell % UCM_INPUTS, true, false);
		if (state == UCM_REQ_SENT || state == UCM_REQ_RCVD || state == UCM_REP_SENT)
			explore(state, cell % UCM_INPUTS, false, true);
	}

	manual = read_source("docs/protocol.md");
	for (size_t i = 0; i < edge_count; i++) {
		char arrow[64];

		snprintf(arrow, sizeof(arrow), " %s --> %s:", edges[i].from, edges[i].to);
		cr_expect(strstr(manual, arrow), "the diagram lacks%s", arrow);
	}
	for (const char *at = manual; (at = strstr(at, " --> ")); at++)
		drawn++;
	cr_expect_eq(drawn, edge_count);
}
