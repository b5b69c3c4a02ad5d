/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections that take a fixed time, and fail only when a test says so. */
#ifndef UCM_RDM_PIPE_H
#define UCM_RDM_PIPE_H

#include <sys/queue.h>

#include "host.h"

#define PIPE_DELAY UINT64_C(10)

/* The first member of a test's own structure, in place of its struct host. */
struct pipe_host {
	struct host host;
	struct task poll;
	STAILQ_HEAD(, pipe_event) events;
	uint64_t away_until; /* it polls nothing before then */
	int connect_err;     /* the answers to those actions */
	int reg_err;
	int transfer_err;
	uint64_t handshake; /* the time that its requests take, beyond PIPE_DELAY */
	bool full;          /* no send queue has room */
	bool mute;          /* its QPs lose everything, and do not say so */
	size_t qps;
	size_t regions;
	void (*after_packet)(struct pipe_host *host); /* optional */
};

/* @find gives the host with a number. */
void pipes_begin(struct pipe_host *(*find)(uint32_t number));
/* No task is left on the clock. */
void pipes_end(void);
void pipe_host_init(struct pipe_host *host, struct ucm_rdm_actions *actions);
/* The QP to @peer fails, and what it has posted is lost. The other side is not told. */
void pipe_break(struct pipe_host *host, struct ucm_rdm_peer *peer);

#endif
