/* SPDX-License-Identifier: BSD-2-Clause */
#include "process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/parse.h"

#define FILE_LINK "/memfd:" UCM_STATS_FILE_NAME " (deleted)"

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
		if (sscanf(line, "Name: %31[^\n]", process->command) == 1)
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

int process_open(unsigned int pid, struct process *process)
{
	*process = (struct process){ .pid = pid, .state = "unknown" };
	read_status(process);
	return find_ports(process);
}

void process_close(struct process *process)
{
	for (size_t i = 0; i < process->port_count; i++) {
		close(process->ports[i]->fd);
		free(process->ports[i]);
	}
}
