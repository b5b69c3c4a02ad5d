/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The inside of an FI_EP_RDM endpoint, shared by the files of this directory. They are the host of
 * the engine in rdm/, whose actions get the endpoint as their first argument.
 *
 * The endpoint's lock guards all of it, and is held for every function here that does not say
 * otherwise. The agent's callbacks and tasks may not take it, so they post a notice.
 */
#ifndef UCM_OFI_RDM_STATE_H
#define UCM_OFI_RDM_STATE_H

#include "agent/listener.h"
#include "agent/task.h"
#include "ofi/core/av.h"
#include "ofi/core/cntr.h"
#include "ofi/core/cq_writer.h"
#include "ofi/ep/ep.h"
#include "rdm/rdm.h"
#include "verbs/packet_srq.h"

struct ucm_rdm_ep;

/* Work that another thread leaves for the endpoint's next progress. */
struct ucm_rdm_notice {
	void (*run)(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice);
	TAILQ_ENTRY(ucm_rdm_notice) link;
	bool posted;
};

struct ucm_rdm_notices {
	struct ucm_lock lock;
	TAILQ_HEAD(, ucm_rdm_notice) queue;
	atomic_bool any;
};

enum ucm_rdm_cntr {
	UCM_RDM_CNTR_SEND,
	UCM_RDM_CNTR_RECV,
	UCM_RDM_CNTR_READ,
	UCM_RDM_CNTR_WRITE,
	UCM_RDM_CNTRS,
};

/* See thread.h. */
struct ucm_rdm_thread {
	/* Fixed while it runs, or atomic. */
	pthread_t id;
	int kick_fd;
	int alarm_fd;
	atomic_bool stopping;
	atomic_bool lingering;
	/* Under the lock of the list of threads. */
	bool running;
	LIST_ENTRY(ucm_rdm_ep) link;
	/* When the alarm goes off for a timer; 0 while the program has the endpoint. */
	uint64_t wakes_at;
	bool polled; /* by the program, since the thread last woke */
	/* While the program has the endpoint, the alarm is a watchdog that its polls put off. */
	uint64_t watchdog_period;   /* 0 until the first has been set */
	uint64_t watchdog_renew_at; /* UCM_NEVER while the thread has the endpoint */
};

/* See conn.h. */
struct ucm_rdm_conns {
	struct ucm_lock open_lock; /* serialises the tasks that may open srq; they alone take it */
	struct ucm_packet_srq srq;
	struct ucm_listener listener;
	struct ucm_addr listener_name; /* its port is 0 until the first invitation */
	LIST_HEAD(, ucm_rdm_conn) all;
	struct ucm_rdm_conn **slots; /* those that have or will have a QP */
	uint32_t slot_count;
	uint32_t slots_used;
	uint32_t serial;
	struct ibv_cq *cq; /* that of srq, once a connection has shown that it is open */
	bool armed;
	uint8_t inline_packet[UCM_PACKET_INLINE_MAX];
};

struct ucm_rdm_ep {
	struct ucm_ep base;
	struct ucm_rdm *engine;
	struct ucm_packet_qp qp;
	struct ucm_cq_writer tx;
	struct ucm_cq_writer rx;
	struct ucm_av *av;
	struct ucm_cntr *cntrs[UCM_RDM_CNTRS];
	size_t min_multi_recv;
	bool closing; /* nothing more is reported */

	/* By fi_addr_t, the peers that need no look-up. See peer.h. */
	struct ucm_rdm_peer **peers;
	size_t peer_count;
	struct ucm_rdm_route *routes;  /* hash by path */
	struct ucm_rdm_alias *aliases; /* hash by name */
	TAILQ_HEAD(, ucm_rdm_alias) unresolved;
	/* The peer whose session the packet in hand has begun, and its plain name or zeros. */
	struct ucm_rdm_peer *newcomer;
	struct ucm_addr newcomer_name;

	bool armed;   /* the next packet makes the channel readable, or already has */
	bool starved; /* the engine waits for room on the UD QP */
	unsigned int polls;
	uint64_t recover_at;
	int probe_fd; /* the TCP listener */

	struct ucm_rdm_notices notices;
	struct ucm_rdm_thread thread;
	struct ucm_rdm_conns conns;
	struct ucm_stats *stats;
	struct ucm_task device_watch;
	/* Its places with two CQs, the address vector, the domain and the counters. */
	struct ucm_source sources[4 + UCM_RDM_CNTRS];
};

static inline struct ucm_rdm_ep *ucm_rdm_ep_of(struct ucm_ep *base)
{
	return ucm_container_of(base, struct ucm_rdm_ep, base);
}

/* These two begin and end every call on the data path. */
static inline void ucm_rdm_lock(struct ucm_rdm_ep *ep)
{
	ucm_lock_fast(&ep->base.lock);
}

static inline void ucm_rdm_unlock(struct ucm_rdm_ep *ep)
{
	ucm_cq_commit(&ep->tx);
	ucm_cq_commit(&ep->rx);
	ucm_unlock_fast(&ep->base.lock);
}

#endif
