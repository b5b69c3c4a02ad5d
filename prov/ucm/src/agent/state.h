/* SPDX-License-Identifier: BSD-2-Clause */
/* The inside of an agent, shared by the files of this directory. */
#ifndef UCM_AGENT_STATE_H
#define UCM_AGENT_STATE_H

#include "agent/agent.h"
#include "agent/jobs.h"
#include "agent/lease.h"
#include "cm/cm.h"
#include "util/lock.h"
#include "verbs/cm_qp.h"

struct ucm_agent {
	/* Guarded by the lock of the list of agents. */
	LIST_ENTRY(ucm_agent) link;
	unsigned int refs;

	/* Fixed while the agent exists, and thread-safe in themselves. */
	struct ucm_dev dev;
	struct ucm_pool *pool;
	int kick_fd;  /* wakes the progress thread */
	int lease_fd; /* does so when the application's lease ends */
	pthread_t thread;
	bool has_thread;
	atomic_bool stopping;
	atomic_bool exiting;       /* in exit(): the progress thread closes every connection */
	atomic_size_t unconfirmed; /* it then keeps ucm_agent_unconfirmed() here */
	atomic_bool dead;          /* the device is gone; set under the lock */

	atomic_uint yielders; /* application threads that have given up their processor in a poll */

	struct ucm_lock lock; /* guards all that follows */
	struct ucm_stats *stats;
	struct ucm_cm *cm;
	struct ucm_cm_qp cm_qp;
	struct ucm_resolver *resolver;
	struct ucm_jobs jobs;
	struct ucm_job pool_job;
	struct ucm_job recovery_job;
	struct ucm_job unused_ah_job;
	/* Renewals of address handles, which stall on a host that is down. */
	struct ucm_job_group renew_group;
	struct ucm_remote_port *remotes;   /* hash by path */
	LIST_HEAD(, ucm_agent_conn) conns; /* those that are open */
	LIST_HEAD(, ucm_task) watchers;    /* tasks to run when the device is lost */
	size_t handshakes; /* connections whose QP is about to be connected, or just was */
	size_t unsent;     /* datagrams that wait for an address handle */

	uint64_t now; /* read on taking the lock */
	struct ucm_lease lease;
	uint64_t preemptions; /* of the process, as read at preemptions_at */
	uint64_t preemptions_at;
	bool crowded;             /* they had risen then */
	atomic_bool spin_yields;  /* may be read without the lock */
	unsigned int inline_jobs; /* that application threads are running */
	bool thread_watches;      /* the progress thread is asleep on the CM QP's channel */
	bool thread_stands_aside; /* it is asleep on lease_fd */
	int resolver_fd;          /* as the progress thread last saw it */
	uint64_t thread_wakes_at; /* 0 while it is awake or has been kicked */
};

#endif
