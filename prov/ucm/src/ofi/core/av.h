/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Address vectors. An fi_addr_t is an index, for maps as for tables.
 *
 * For a datagram endpoint, the first send to an address makes its address handle, and asks its host
 * if the name is plain. With FI_SOURCE the host is asked on insertion. An RDM endpoint only reads
 * the names, and keeps the rest with its peers.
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
	/* The RDM endpoints. Their list stays locked across a removal, so that an index is not
	 * reused before each has been told. */
	struct ucm_sources sources;

	/* Guards the rest. Taken under the agent's lock and a CQ's, so its holder never blocks. */
	struct ucm_lock lock;
	struct ucm_av_entry **entries; /* NULL where one was removed */
	size_t capacity;
	size_t first_free;              /* every lower index is in use */
	struct ucm_av_entry *by_source; /* for datagram endpoints */
	struct ucm_av_entry *by_name;   /* for RDM endpoints */
	/* Entries with plain names. A datagram from an unknown sender looks up the first few. */
	struct ucm_av_queue unresolved;
	struct ucm_av_queue resolved;
	struct ucm_ah_table handles;
};

int ucm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
                void *context);
/* Takes a reference to the AV behind @fid, unless it is none of @domain. */
int ucm_av_hold(struct fid *fid, const struct ucm_domain *domain, struct ucm_av **av);

/* The name that @addr stands for. Logs and returns -FI_EINVAL if there is none. */
int ucm_av_name(struct ucm_av *av, fi_addr_t addr, struct ucm_addr *name);
/* The opposite, or FI_ADDR_NOTAVAIL. Only in a domain for FI_EP_RDM. */
fi_addr_t ucm_av_find(struct ucm_av *av, const struct ucm_addr *name);

#endif
