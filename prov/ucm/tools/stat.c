/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ucm stat: what another process's agents show of themselves. It needs no help from them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "report.h"
#include "snapshot.h"
#include "util/os.h"
#include "util/parse.h"

#define FILE_LINK "/memfd:" UCM_STATS_FILE_NAME " (deleted)"
#define PORTS_MAX 256

struct process {
	unsigned int pid;
	uint64_t own_pid; /* as it knows itself, which differs in a container */
	char state[32];
	struct snapshot *ports[PORTS_MAX];
	size_t port_count;
	int file_err; /* why a file was left out */
};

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

static void report_connection(const struct snapshot *snapshot,
                              const struct ucm_stats_connection *connection)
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

	memcpy(peer.gid, connection->gid, sizeof(peer.gid));
	report_row();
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
		snapshot_connections(snapshot, report_connection);
		report_end();
		report_counters(snapshot, all);
		report_end();
	}
	report_end();
	report_end();
}

static void read_status(struct process *process)
{
	char path[32], *line = NULL;
	size_t size = 0;
	FILE *status;

	process->own_pid = process->pid;
	(void)snprintf(path, sizeof(path), "/proc/%u/status", process->pid);
	status = fopen(path, "re");
	if (!status)
		return;
	while (getline(&line, &size, status) > 0) {
		const char *last = strrchr(line, '\t');

		if (sscanf(line, "State: %*c (%31[^)]", process->state) == 1)
			continue;
		if (last && !strncmp(line, "NStgid:", strlen("NStgid:")))
			(void)ucm_parse_number(last, UINT32_MAX, &process->own_pid);
	}
	free(line);
	(void)fclose(status);
}

/*
 * The process may swap the descriptor at any time, and opening a device can do harm. So it is
 * first held without being opened, and only then looked at.
 */
static int open_if_stats(int fd_dir, const char *name)
{
	char path[32], link[sizeof(FILE_LINK)];
	const int held = openat(fd_dir, name, O_PATH | O_CLOEXEC);
	struct stat about;
	int fd = -ENOENT;

	if (held < 0)
		return -errno;
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", held);
	if (readlink(path, link, sizeof(link)) == sizeof(link) - 1 &&
	    !memcmp(link, FILE_LINK, sizeof(link) - 1) && !fstat(held, &about) &&
	    S_ISREG(about.st_mode)) {
		fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
		fd = fd < 0 ? -errno : fd;
	}
	close(held);
	return fd;
}

static int add_port(struct process *process, int fd)
{
	struct snapshot *snapshot = malloc(sizeof(*snapshot));
	int err = snapshot ? snapshot_take(fd, snapshot) : -ENOMEM;

	if (!err && snapshot->header.pid != process->own_pid)
		err = -ECHILD;
	if (err) {
		free(snapshot);
		close(fd);
		return err;
	}
	process->ports[process->port_count++] = snapshot;
	return 0;
}

static int find_ports(struct process *process)
{
	const struct dirent *entry;
	char path[32];
	DIR *fds;

	(void)snprintf(path, sizeof(path), "/proc/%u/fd", process->pid);
	fds = opendir(path);
	if (!fds)
		return -errno;
	/* cppcheck-suppress readdirCalled ; readdir_r() is deprecated */
	while (process->port_count < PORTS_MAX && (entry = readdir(fds))) {
		const int fd = open_if_stats(dirfd(fds), entry->d_name);
		const int err = fd < 0 ? fd : add_port(process, fd);

		if (err && err != -ENOENT && err != -EAGAIN)
			process->file_err = err;
	}
	closedir(fds);
	/* A forked child may have ports of its own besides its parent's. */
	if (process->port_count)
		return process->file_err == -ECHILD ? 0 : process->file_err;
	return process->file_err ? process->file_err : -ENODATA;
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

static enum status stat_once(unsigned int pid, bool all)
{
	struct process process = { .pid = pid, .state = "unknown" };
	int err;

	read_status(&process);
	err = find_ports(&process);
	if (process.port_count)
		report_process(&process, all);
	for (size_t i = 0; i < process.port_count; i++) {
		close(process.ports[i]->fd);
		free(process.ports[i]);
	}
	return err ? complain(STATUS_FAILED, "process %u: %s", pid, explain(err)) : STATUS_OK;
}

enum status run_stat(const struct arguments *args)
{
	const uint64_t interval = args->has_interval ? args->interval : UCM_SECOND;
	uint64_t pid, left = args->count;

	if (ucm_parse_number(args->words[0], INT32_MAX, &pid) || !pid)
		return complain(STATUS_USAGE, "\"%.100s\" is no process id", args->words[0]);
	if (!left)
		left = args->has_interval ? UINT64_MAX : 1;
	if (left > 1)
		catch_interrupts();
	do {
		if (stat_once((unsigned int)pid, args->all))
			return STATUS_FAILED;
	} while (--left && !ferror(stdout) && pause_for(interval));
	return STATUS_OK;
}
