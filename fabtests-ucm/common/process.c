/* SPDX-License-Identifier: BSD-2-Clause */
#include "process.h"

#include <dirent.h>
#include <glob.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct peer peer_start(void (*body)(struct peer *parent))
{
	int fds[2];
	pid_t pid;

	OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
	pid = fork();
	CHECK(pid >= 0);
	if (!pid) {
		close(fds[0]);
		body(&(struct peer){ .pid = getppid(), .fd = fds[1] });
		exit(EXIT_SUCCESS);
	}
	close(fds[1]);
	return (struct peer){ .pid = pid, .fd = fds[0] };
}

void peer_send(const struct peer *peer, const void *data, size_t len)
{
	CHECK_EQ(send(peer->fd, data, len, MSG_NOSIGNAL), len);
}

void peer_recv(const struct peer *peer, void *data, size_t len)
{
	CHECK_EQ(recv(peer->fd, data, len, MSG_WAITALL), len);
}

void peer_sync(const struct peer *peer)
{
	char token = 0;

	peer_send(peer, &token, 1);
	peer_recv(peer, &token, 1);
}

static int peer_reap(struct peer *peer)
{
	int status;

	CHECK_EQ(waitpid(peer->pid, &status, 0), peer->pid);
	close(peer->fd);
	peer->fd = -1;
	return status;
}

void peer_join(struct peer *peer)
{
	OK(peer_reap(peer));
}

void peer_kill(struct peer *peer)
{
	OK(kill(peer->pid, SIGKILL));
	CHECK_EQ(peer_reap(peer), SIGKILL);
}

void run_with(const char *variable, const char *value, void (*body)(struct peer *parent))
{
	struct peer child;

	OK(setenv(variable, value, 1));
	child = peer_start(body);
	peer_join(&child);
	OK(unsetenv(variable));
}

void shell(const char *format, ...)
{
	char command[1024];
	va_list args;
	int len;

	va_start(args, format);
	len = vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	CHECK_LE(len, sizeof(command) - 1);
	if (system(command)) /* NOLINT(cert-env33-c): the tests' own commands */
		FAIL("%s", command);
}

static size_t count_entries(const char *path, const char *link_part)
{
	DIR *dir = opendir(path);
	size_t count = 0;

	CHECK(dir);
	for (const struct dirent *entry; (entry = readdir(dir));) {
		char link[256] = "";

		if (entry->d_name[0] == '.')
			continue;
		if (!*link_part ||
		    readlinkat(dirfd(dir), entry->d_name, link, sizeof(link) - 1) > 0)
			count += strstr(link, link_part) != NULL;
	}
	closedir(dir);
	return count;
}

size_t count_fds(const char *kind)
{
	return count_entries("/proc/self/fd", kind);
}

#if THREAD_SANITIZED
/* TSan has threads of its own, so this counts the main thread and the provider's, by name. */
size_t count_threads(void)
{
	size_t count = 1;
	glob_t names;

	OK(glob("/proc/self/task/*/comm", 0, NULL, &names));
	for (size_t i = 0; i < names.gl_pathc; i++) {
		FILE *file = fopen(names.gl_pathv[i], "re");
		char name[32];

		if (!file)
			continue;
		count += fgets(name, sizeof(name), file) && strncmp(name, "ucm-", 4) == 0;
		OK(fclose(file));
	}
	globfree(&names);
	return count;
}
#else
size_t count_threads(void)
{
	return count_entries("/proc/self/task", "");
}
#endif

size_t count_rdma(const char *resource)
{
	size_t count = 0;
	char word[64];
	FILE *summary;

	test_require(NEED_VM);
	/* NOLINTNEXTLINE(cert-env33-c): a fixed command */
	summary = popen("exec rdma resource show", "re");
	CHECK(summary);
	while (fscanf(summary, "%63s", word) == 1) {
		if (strcmp(word, resource) == 0 && fscanf(summary, "%63s", word) == 1)
			count += strtoul(word, NULL, 10);
	}
	OK(pclose(summary));
	return count;
}

#if SANITIZED
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
size_t __sanitizer_get_current_allocated_bytes(void);

size_t heap_in_use(void)
{
	return __sanitizer_get_current_allocated_bytes();
}
#else
size_t heap_in_use(void)
{
	const struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}
#endif
