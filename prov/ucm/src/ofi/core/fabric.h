/* SPDX-License-Identifier: BSD-2-Clause */
/* A fabric keeps the agents of the ports that were used under it, so their names stay valid. */
#ifndef UCM_OFI_CORE_FABRIC_H
#define UCM_OFI_CORE_FABRIC_H

#include <rdma/fabric.h>

#include "agent/agent.h"
#include "util/lock.h"

#define UCM_FABRIC_PORTS_MAX 64

struct ucm_fabric {
	struct fid_fabric fid;
	atomic_size_t refs;   /* open children */
	struct ucm_lock lock; /* serialises additions to agents, which are read without it */
	atomic_size_t agent_count;
	struct ucm_agent *agents[UCM_FABRIC_PORTS_MAX];
	_Atomic uint64_t chosen; /* a bit for each agent; see ucm_fabric_choose() */
};

/* @ops are given by the caller because the objects that they open depend on this file. */
int ucm_fabric_open(struct fi_ops_fabric *ops, struct fid_fabric **fid, void *context);

/* The agent of the port that @info names. It lasts as long as @fabric. */
int ucm_fabric_agent(struct ucm_fabric *fabric, const struct fi_info *info,
                     struct ucm_agent **agent);

/* Records that the program has opened a domain on the port of @agent, and not for a request. */
void ucm_fabric_choose(struct ucm_fabric *fabric, const struct ucm_agent *agent);
/* Whether the program has chosen the port named @port, or none at all. Takes no lock. */
bool ucm_fabric_may_use(const struct ucm_fabric *fabric, const char *port);

#endif
