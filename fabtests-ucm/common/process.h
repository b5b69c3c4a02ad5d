/* SPDX-License-Identifier: BSD-2-Clause */
/* Other processes, and what this one holds. */
#ifndef TEST_PROCESS_H
#define TEST_PROCESS_H

#include "runner.h"

/* The other end of a channel between a test and a process that it forked. */
struct peer {
	pid_t pid;
	int fd;
};

/*
 * Runs @body in a child, which then exits normally. A child must not use the provider if its
 * parent already has, so start peers first; one that is needed later can wait in peer_sync().
 */
struct peer peer_start(void (*body)(struct peer *parent));
void peer_send(const struct peer *peer, const void *data, size_t len);
void peer_recv(const struct peer *peer, void *data, size_t len);
/* Returns once both sides have called it. */
void peer_sync(const struct peer *peer);
/* Waits for the child, which must succeed. */
void peer_join(struct peer *peer);
/* Ends the child with SIGKILL and waits for it. */
void peer_kill(struct peer *peer);

/* Runs @body in a child with one more variable in its environment, and waits for it. */
void run_with(const char *variable, const char *value, void (*body)(struct peer *parent));

/* Runs a shell command, which must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Descriptors of this process whose link in /proc contains @kind: "", "socket:", "uverbs". */
size_t count_fds(const char *kind);
size_t count_threads(void);
/* The kernel's count of "qp", "cq", "mr", "pd" or "ctx" in all processes. Implies NEED_VM. */
size_t count_rdma(const char *resource);
size_t heap_in_use(void);

#endif
