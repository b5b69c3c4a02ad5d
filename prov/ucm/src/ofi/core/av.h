/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Address vectors of datagram endpoints. An fi_addr_t is an index, for maps as for tables.
 * The first send to an address starts a job that makes its address handle, and looks the name up
 * if it is plain. With FI_SOURCE a plain name is looked up on insertion.
 */
#ifndef UCM_OFI_CORE_AV_H
#define UCM_OFI_CORE_AV_H

#include "agent/ah_table.h"
#include "ofi/core/domain.h"
#include "util/lock.h"

TAILQ_HEAD(ucm_av_queue, ucm_av_entry);

struct ucm_av {
	struct fid_av fid;
	struct ucm_domain *domain;
	atomic_size_t refs;

	/* Guards the rest. Taken under the agent's lock and a CQ's, so its holder never blocks. */
	struct ucm_lock lock;
	struct ucm_av_entry **entries; /* NULL where one was removed */
	size_t capacity;
	size_t first_free; /* every lower index is in use */
	struct ucm_av_entry *by_source;
	/* Entries with plain names. A datagram from an unknown sender looks up the first few. */
	struct ucm_av_queue unresolved;
	struct ucm_av_queue resolved;
	struct ucm_ah_table handles;
};

int ucm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
                void *context);
/* Takes a reference to the AV behind @fid, unless it is none of @domain. */
int ucm_av_hold(struct fid *fid, const struct ucm_domain *domain, struct ucm_av **av);

/* Gives a reference to @addr's address handle, or -FI_EAGAIN until there is one. Hold no lock. */
int ucm_av_route(struct ucm_av *av, fi_addr_t addr, struct ucm_ah **ah, uint32_t *qpn);
/* The address of a datagram's sender, or FI_ADDR_NOTAVAIL. May take the agent's lock. */
fi_addr_t ucm_av_source(struct ucm_av *av, const struct ucm_path *from, uint32_t qpn);

#endif
