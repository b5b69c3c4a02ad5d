/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a datagram endpoint needs of an address vector: the address handle of a destination, and
 * the address of a sender. Both need the entry's native name, so plain names are looked up here.
 */
#ifndef UCM_OFI_CORE_AV_ROUTE_H
#define UCM_OFI_CORE_AV_ROUTE_H

#include "ofi/core/av.h"

/* Gives a reference to @addr's address handle, or -FI_EAGAIN until there is one. Hold no lock. */
int ucm_av_route(struct ucm_av *av, fi_addr_t addr, struct ucm_ah **ah, uint32_t *qpn);
/* The address of a datagram's sender, or FI_ADDR_NOTAVAIL. May take the agent's lock. */
fi_addr_t ucm_av_source(struct ucm_av *av, const struct ucm_path *from, uint32_t qpn);

/*
 * For a new entry, under the AV's lock. If it sets *@ask, the caller must pass the entry to
 * ucm_av_entry_ask() after unlocking.
 */
int ucm_av_route_open(struct ucm_av_entry *entry, bool *ask);
/* For an entry that has left the table, under the AV's lock. */
void ucm_av_route_close(struct ucm_av_entry *entry);

/* Starts the look-up of a plain name. Takes the agent's lock. */
void ucm_av_entry_ask(struct ucm_av_entry *entry);
/* Drops a reference; the last cancels the look-up and frees @entry. May take the agent's lock. */
void ucm_av_entry_put(struct ucm_av_entry *entry);

#endif
