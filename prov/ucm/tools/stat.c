/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ucm stat: what other processes' agents show of themselves. It needs no help from them. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "command.h"
#include "process.h"
#include "report.h"
#include "util/os.h"
#include "util/parse.h"

static uint64_t age_ms(uint64_t since)
{
	const uint64_t now = ucm_now();

	return now > since ? (now - since) / UCM_MSEC : 0;
}

static void report_listeners(const struct ucm_stats_header *header)
{
	report_table("listeners");
	for (size_t i = 0; i < UCM_STATS_LISTENERS; i++) {
		const struct ucm_stats_listener *listener = &header->listeners[i];
		char text[UCM_ADDR_TEXT_MAX];

		if (!listener->in_use)
			continue;
		report_row();
		report_text("listener", ucm_addr_format(&listener->name, text));
		report_number("backlog", listener->backlog);
		report_number("pending", listener->pending);
		report_decimal("age_s", age_ms(listener->created));
		report_end();
	}
	report_end();
}

/* @process is NULL in a table of one process. */
static void report_connection(const struct snapshot *snapshot,
                              const struct ucm_stats_connection *connection, void *process)
{
	const struct ucm_stats_header *header = &snapshot->header;
	struct ucm_addr peer = {
		.qpn = connection->qpn,
		.port = (uint16_t)connection->remote_port,
		.lid = connection->lid,
		.pkey = header->name.pkey | UCM_PKEY_MEMBER,
		.sl = connection->sl,
	};
	char text[UCM_ADDR_TEXT_MAX];

	/* A look-up has only a host and port to show. */
	if (!peer.qpn)
		peer = (struct ucm_addr){ .port = peer.port };
	memcpy(peer.gid, connection->gid, sizeof(peer.gid));
	report_row();
	if (process)
		report_number("pid", ((const struct process *)process)->pid);
	if (connection->state < UCM_STATS_STATES && header->states[connection->state][0])
		report_text("state", header->states[connection->state]);
	else
		report_format("state", "%u", connection->state);
	report_text("side", connection->active ? "connect" : "accept");
	report_number("port", connection->local_port);
	report_text("peer", ucm_addr_format(&peer, text));
	report_decimal("age_s", age_ms(connection->created));
	report_decimal("in_state_s", age_ms(connection->changed));
	report_number("retries", connection->retries);
	report_end();
}

static void report_counters(const struct snapshot *snapshot, bool all)
{
	report_table("counters");
	for (size_t i = 0; i < snapshot->header.counter_count; i++) {
		if (!all && !snapshot->counter_values[i])
			continue;
		report_row();
		report_text("counter", snapshot->counter_names[i]);
		report_number("value", snapshot->counter_values[i]);
		report_end();
	}
	report_end();
}

static void report_process(const struct process *process, bool all)
{
	report_begin();
	report_number("pid", process->pid);
	report_text("process", process->state);
	report_list("ports");
	for (size_t i = 0; i < process->port_count; i++) {
		const struct snapshot *snapshot = process->ports[i];
		char text[UCM_ADDR_TEXT_MAX];

		report_begin();
		report_text("domain", snapshot->header.domain);
		report_text("address", ucm_addr_format(&snapshot->header.name, text));
		if (snapshot->header.omissions)
			report_text("note", "the process had no room to list everything");
		report_listeners(&snapshot->header);
		report_table("connections");
		snapshot_connections(snapshot, report_connection, NULL);
		report_end();
		report_counters(snapshot, all);
		report_end();
	}
	report_end();
	report_end();
}

static const char *explain(int err)
{
	switch (-err) {
	case ENOENT:
	case ESRCH:
		return "there is no such process";
	case EACCES:
	case EPERM:
		return "permission denied; only its owner and root may look at it";
	case ENODATA:
		return "it has no ucm domain or passive endpoint open";
	case ECHILD:
		return "it only inherited the provider through fork; look at its parent";
	case EPROTONOSUPPORT:
		return "it runs a later version of the provider; use the fi_ucm that came with "
		       "that";
	case EBADMSG:
		return "its statistics are damaged";
	default:
		return strerror(-err);
	}
}

static enum status stat_process(unsigned int pid, bool all)
{
	struct process process;
	const int err = process_open(pid, &process);

	if (process.port_count)
		report_process(&process, all);
	process_close(&process);
	return err ? complain(STATUS_FAILED, "process %u: %s", pid, explain(err)) : STATUS_OK;
}

/* Connections that are open or on their way. Closed ones, which linger, count as neither. */
struct tally {
	uint64_t established;
	uint64_t waiting;
};

static bool is_in_state(const struct snapshot *snapshot,
                        const struct ucm_stats_connection *connection, const char *name)
{
	return connection->state < UCM_STATS_STATES &&
	       !strcmp(snapshot->header.states[connection->state], name);
}

/* An open RDM peer shows its path as its state. */
static bool is_established(const struct snapshot *snapshot,
                           const struct ucm_stats_connection *connection)
{
	static const char *const open[] = { "ESTABLISHED", "UD", "CONNECTING", "RC", "LEAVING" };

	for (size_t i = 0; i < ARRAY_SIZE(open); i++) {
		if (is_in_state(snapshot, connection, open[i]))
			return true;
	}
	return false;
}

static bool is_waiting(const struct snapshot *snapshot,
                       const struct ucm_stats_connection *connection)
{
	return !is_established(snapshot, connection) &&
	       !is_in_state(snapshot, connection, "REJECTED") &&
	       !is_in_state(snapshot, connection, "CANCELLED") &&
	       !is_in_state(snapshot, connection, "TIMEWAIT");
}

static void tally_connection(const struct snapshot *snapshot,
                             const struct ucm_stats_connection *connection, void *arg)
{
	struct tally *tally = arg;

	tally->established += is_established(snapshot, connection);
	tally->waiting += is_waiting(snapshot, connection);
}

static void report_if_waiting(const struct snapshot *snapshot,
                              const struct ucm_stats_connection *connection, void *process)
{
	if (is_waiting(snapshot, connection))
		report_connection(snapshot, connection, process);
}

static void report_port_row(const struct process *process, const struct snapshot *snapshot)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct tally tally = { 0 };
	uint64_t listeners = 0;

	snapshot_connections(snapshot, tally_connection, &tally);
	for (size_t i = 0; i < UCM_STATS_LISTENERS; i++)
		listeners += !!snapshot->header.listeners[i].in_use;
	report_row();
	report_number("pid", process->pid);
	report_text("command", process->command);
	report_text("process", process->state);
	report_text("domain", snapshot->header.domain);
	report_text("address", ucm_addr_format(&snapshot->header.name, text));
	report_number("listeners", listeners);
	report_number("established", tally.established);
	report_number("waiting", tally.waiting);
	report_end();
}

/* By name, since processes may run different versions. */
static void add_counters(struct snapshot *sum, const struct snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->header.counter_count; i++) {
		const size_t count = sum->header.counter_count;
		size_t at = 0;

		while (at < count &&
		       strcmp(sum->counter_names[at], snapshot->counter_names[i]) != 0)
			at++;
		if (at == SNAPSHOT_COUNTERS)
			continue;
		memcpy(sum->counter_names[at], snapshot->counter_names[i], UCM_STATS_NAME_MAX);
		sum->counter_values[at] += snapshot->counter_values[i];
		sum->header.counter_count += at == count;
	}
}

static void report_host(struct process *processes, size_t count, uint64_t denied, bool all)
{
	struct snapshot sum = { 0 };

	report_begin();
	report_table("processes");
	for (size_t i = 0; i < count; i++) {
		for (size_t port = 0; port < processes[i].port_count; port++) {
			report_port_row(&processes[i], processes[i].ports[port]);
			add_counters(&sum, processes[i].ports[port]);
		}
	}
	report_end();
	report_table("waiting");
	for (size_t i = 0; i < count; i++) {
		for (size_t port = 0; port < processes[i].port_count; port++)
			snapshot_connections(processes[i].ports[port], report_if_waiting,
			                     &processes[i]);
	}
	report_end();
	report_counters(&sum, all);
	report_number("not_permitted", denied);
	report_end();
}

static enum status stat_host(bool all)
{
	struct process *processes = NULL, process;
	enum status status = STATUS_OK;
	DIR *proc = opendir("/proc");
	const struct dirent *entry;
	uint64_t pid, denied = 0;
	size_t count = 0;

	if (!proc)
		return complain(STATUS_FAILED, "/proc: %s", strerror(errno));
	/* cppcheck-suppress readdirCalled ; readdir_r() is deprecated */
	while ((entry = readdir(proc))) {
		int err;

		if (ucm_parse_number(entry->d_name, INT32_MAX, &pid))
			continue;
		err = -process_open((unsigned int)pid, &process);
		if (err == EACCES || err == EPERM)
			denied++;
		else if (err && err != ENODATA && err != ECHILD && err != ENOENT && err != ESRCH)
			status = complain(STATUS_FAILED, "process %u: %s", process.pid,
			                  explain(-err));
		if (!process.port_count)
			continue;
		processes = reallocarray(processes, count + 1, sizeof(*processes));
		if (!processes)
			exit((int)complain(STATUS_FAILED, "out of memory"));
		processes[count++] = process;
	}
	closedir(proc);
	report_host(processes, count, denied, all);
	for (size_t i = 0; i < count; i++)
		process_close(&processes[i]);
	free(processes);
	return status;
}

enum status run_stat(const struct arguments *args)
{
	const uint64_t interval = args->has_interval ? args->interval : UCM_SECOND;
	uint64_t pid = 0, left = args->count;

	if (args->word_count && (ucm_parse_number(args->words[0], INT32_MAX, &pid) || !pid))
		return complain(STATUS_USAGE, "\"%.100s\" is no process id", args->words[0]);
	if (!left)
		left = args->has_interval ? UINT64_MAX : 1;
	if (left > 1)
		catch_interrupts();
	do {
		if (pid ? stat_process((unsigned int)pid, args->all) : stat_host(args->all))
			return STATUS_FAILED;
	} while (--left && !ferror(stdout) && pause_for(interval));
	return STATUS_OK;
}
