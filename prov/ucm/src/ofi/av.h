/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Address vectors of datagram endpoints. An fi_addr_t is an index, for maps as for tables.
 * Inserting makes no address handle and sends nothing; the first send to an address does.
 */
#ifndef UCM_AV_H
#define UCM_AV_H

#include "ofi/domain.h"
#include "util/lock.h"
#include "verbs/ah.h"

struct ucm_av {
	struct fid_av fid;
	struct ucm_domain *domain;
	atomic_size_t refs;

	/* Guards the rest. It is taken under the agent's lock and a CQ's, so is never held for
	 * long. */
	struct ucm_lock lock;
	struct ucm_av_entry **entries; /* NULL where one was removed */
	size_t capacity;
	size_t first_free; /* no index below it is */
	struct ucm_av_entry *by_source;
	struct ucm_av_path *paths;
};

int ucm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
                void *context);
/* Takes a reference to the AV behind @fid, unless it is none of @domain. */
int ucm_av_hold(struct fid *fid, const struct ucm_domain *domain, struct ucm_av **av);

/* Gives a reference to @addr's address handle, or -FI_EAGAIN while its host is being asked. */
int ucm_av_route(struct ucm_av *av, fi_addr_t addr, struct ucm_ah **ah, uint32_t *qpn);
/* The address of a datagram's sender, or FI_ADDR_NOTAVAIL. */
fi_addr_t ucm_av_source(struct ucm_av *av, const struct ucm_path *from, uint32_t qpn);

#endif
