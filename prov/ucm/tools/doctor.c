/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ucm doctor: can the provider be used here? It chooses ports with the provider's own code. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "base/macros.h"
#include "command.h"
#include "environment.h"
#include "finding.h"
#include "machine.h"
#include "report.h"
#include "selftest.h"
#include "util/settings.h"
#include "verbs/port.h"

/* By a phrase of the port's problem. The first that matches counts. */
static const struct {
	const char *phrase;
	const char *remedy;
} port_remedies[] = {
	{ "FI_UCM_DEVICE", "unset FI_UCM_DEVICE, or name a port of the table" },
	{ "FI_UCM_GID_INDEX", "unset FI_UCM_GID_INDEX, or take an index from ibv_devinfo -v" },
	{ "FI_UCM_PKEY", "unset FI_UCM_PKEY, or have the subnet manager add the port to it" },
	{ "is down", "check the cable and the switch; for RoCE: ip link set INTERFACE up" },
	{ "not in partition", "have the subnet manager add the port to it" },
	{ "MLX5_SINGLE_THREADED", "unset MLX5_SINGLE_THREADED" },
	{ "not active", "start a subnet manager, such as opensm, on one host or switch" },
	{ "no GID", "give the port's network interface an address: ip address add" },
	{ "no partition", "have the subnet manager put the port in a partition" },
	{ "neither InfiniBand", "use the verbs provider on iWARP, and efa on EFA" },
	{ "", "see whether ibv_devinfo can open the adapter, and read dmesg" },
};

struct exam {
	struct ucm_port *ports;
	size_t port_count;
	const struct ucm_port *chosen; /* the first that is usable */
	const char *filter;            /* FI_PROVIDER, as the command was given it */
	bool memory_exhausted;
};

static bool is_usable(const struct ucm_port *port)
{
	return !port->state.problem[0];
}

static size_t count_adapters(const struct exam *exam)
{
	size_t count = 0;

	for (size_t i = 0; i < exam->port_count; i++)
		count += exam->ports[i].number == 1;
	return count;
}

static const char *gid_text(const struct ucm_gid *gid, char text[INET6_ADDRSTRLEN])
{
	return inet_ntop(AF_INET6, gid->raw, text, INET6_ADDRSTRLEN);
}

static void report_port(const struct exam *exam, const struct ucm_port *port)
{
	static const char *const details[] = { "kind", "gid_index", "gid",   "lid",
		                               "pkey", "mtu",       "tclass" };
	const struct ucm_port_state *state = &port->state;
	char text[INET6_ADDRSTRLEN];

	report_row();
	report_text("port", port->name);
	if (is_usable(port)) {
		report_text("kind", ucm_gid_kind(&state->gids[0]));
		report_number("gid_index", state->gids[0].index);
		report_text("gid", gid_text(&state->gids[0], text));
		report_number("lid", state->attr.lid);
		report_format("pkey", "0x%x", state->pkey);
		report_number("mtu", ucm_mtu_bytes(state->attr.active_mtu));
		report_number("tclass", state->tclass);
		report_text("use", port == exam->chosen ? "default" : "on request");
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(details); i++)
			report_none(details[i]);
		report_format("use", "no: %s", state->problem);
	}
	report_end();
}

static void explain_choice(const struct ucm_port *port)
{
	const struct ucm_settings *settings = ucm_settings();
	const struct ucm_port_state *state = &port->state;
	const char *why = "the first of the best kind that the port has";
	char text[INET6_ADDRSTRLEN];

	finding_add("port", VERDICT_OK, NULL, "%s, the first usable port by name%s", port->name,
	            settings->device[0] ? " that FI_UCM_DEVICE allows" : "");
	if (settings->gid_index != UCM_UNSET)
		why = "as FI_UCM_GID_INDEX asks";
	else if (state->gid_count == 1)
		why = "the port's only one";
	finding_add("gid", VERDICT_OK, NULL, "%s at index %u (%s), %s",
	            gid_text(&state->gids[0], text), state->gids[0].index,
	            ucm_gid_kind(&state->gids[0]), why);
}

/* Neither fault shows in a connection of a port to itself. */
static void check_roce(const struct ucm_port *port)
{
	const struct ucm_port_state *state = &port->state;

	if (ucm_port_is_link_local(state))
		finding_add("gid", VERDICT_WARNING,
		            "give the port's network interface an address, or choose another port "
		            "with FI_UCM_DEVICE",
		            "%s has only link-local GIDs, which cross no router", port->name);
	if (ucm_port_routes_by_lid(state))
		return;
	if (state->tclass_source == UCM_TCLASS_DEFAULT)
		finding_add(
		        "class", VERDICT_WARNING,
		        "set FI_UCM_TCLASS and FI_UCM_SL to the network's lossless class, or "
		        "FI_UCM_TCLASS=0 if it has none",
		        "%s uses traffic class 0, since rdma_cm's default_roce_tos cannot be read",
		        port->name);
	else
		finding_add("class", VERDICT_OK, NULL, "traffic class %u, from %s", state->tclass,
		            state->tclass_source == UCM_TCLASS_SETTING
		                    ? "FI_UCM_TCLASS"
		                    : "rdma_cm's default_roce_tos");
}

static const char *port_remedy(struct exam *exam, const char *problem)
{
	size_t row = 0;

	if (strstr(problem, strerror(ENOMEM)) && memlock_is_limited()) {
		exam->memory_exhausted = true;
		return memlock_remedy;
	}
	while (!strstr(problem, port_remedies[row].phrase))
		row++;
	return port_remedies[row].remedy;
}

static void check_ports(struct exam *exam)
{
	size_t allowed = 0;

	if (exam->chosen) {
		explain_choice(exam->chosen);
		check_roce(exam->chosen);
		return;
	}
	for (size_t i = 0; i < exam->port_count; i++)
		allowed += !exam->ports[i].state.excluded;
	for (size_t i = 0; i < exam->port_count; i++) {
		const struct ucm_port *port = &exam->ports[i];

		/* A port that was left out is no cause, unless all were. */
		if (!allowed || !port->state.excluded)
			finding_add("port", VERDICT_FAILED, port_remedy(exam, port->state.problem),
			            "%s: %s", port->name, port->state.problem);
	}
}

static void check_connection(struct exam *exam, const struct ucm_port *port)
{
	const char *remedy =
	        "run again with FI_LOG_LEVEL=info; for RoCE, let UDP port 4791 through "
	        "the firewall";
	struct session session;
	uint64_t time = 0;
	int err = session_open(&session, port->name, NULL, NULL, 0);

	if (!err)
		err = selftest(&session, &time);
	if (err == -FI_ENOMEM && memlock_is_limited()) {
		exam->memory_exhausted |= port == exam->chosen;
		remedy = memlock_remedy;
	}
	if (err)
		finding_add("connection", port == exam->chosen ? VERDICT_FAILED : VERDICT_WARNING,
		            remedy, "%s: %s", port->name, session.failure);
	else
		finding_add("connection", VERDICT_OK, NULL,
		            "%s connected to itself in %.1f ms and carried a message", port->name,
		            (double)time / 1000);
	session_close(&session);
}

static void examine(struct exam *exam)
{
	bool can_connect = check_settings(exam->ports, exam->port_count);

	can_connect &= check_provider(exam->filter);
	check_adapters(count_adapters(exam), exam->chosen ? VERDICT_WARNING : VERDICT_FAILED);
	check_ports(exam);
	for (size_t i = 0; can_connect && i < exam->port_count; i++) {
		if (is_usable(&exam->ports[i]))
			check_connection(exam, &exam->ports[i]);
	}
	check_memlock(exam->memory_exhausted);
	check_userfaultfd();
}

enum status run_doctor(const struct arguments *args)
{
	const char *filter = getenv("FI_PROVIDER");
	struct exam exam = { .filter = filter ? strdupa(filter) : NULL };
	bool usable;
	int err;

	session_init();
	err = ucm_port_scan(&exam.ports, &exam.port_count);
	if (err)
		return complain(STATUS_FAILED, "cannot list the adapters: %s", strerror(-err));
	for (size_t i = 0; i < exam.port_count && !exam.chosen; i++) {
		if (is_usable(&exam.ports[i]))
			exam.chosen = &exam.ports[i];
	}
	examine(&exam);

	report_begin();
	report_table("ports");
	for (size_t i = 0; i < exam.port_count; i++)
		report_port(&exam, &exam.ports[i]);
	report_end();
	usable = findings_report() && exam.chosen;
	report_flag("usable", usable);
	report_end();
	free(exam.ports);
	return usable ? STATUS_OK : STATUS_FAILED;
}
