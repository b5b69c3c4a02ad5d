/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The plain names of peers. One leads to a peer once its host has answered a look-up, or once a
 * hello has claimed it. Until then a placeholder holds the sends and the directed receives. When
 * the session ends, the next send looks the name up again, since another process may have it now.
 */
#ifndef UCM_OFI_RDM_ALIAS_H
#define UCM_OFI_RDM_ALIAS_H

#include "ofi/rdm/state.h"

/* As ucm_rdm_peer_for(), for @name, which the address vector has at @addr. */
int ucm_rdm_alias_use(struct ucm_rdm_ep *ep, const struct ucm_addr *name, fi_addr_t addr,
                      bool to_send, struct ucm_rdm_peer **peer);
void ucm_rdm_alias_forget(struct ucm_rdm_ep *ep, const struct ucm_addr *name, fi_addr_t addr);
/* Follows a packet that has set ep->newcomer. */
void ucm_rdm_alias_welcome(struct ucm_rdm_ep *ep);

/* These three make no call into the engine. */
/* The fi_addr_t of a plain name of @peer, or FI_ADDR_NOTAVAIL. */
fi_addr_t ucm_rdm_alias_source(struct ucm_rdm_ep *ep, const struct ucm_rdm_peer *peer);
void ucm_rdm_aliases_outdate(struct ucm_rdm_ep *ep, const struct ucm_rdm_peer *peer);
/* @peer is about to be freed. */
void ucm_rdm_aliases_detach(struct ucm_rdm_ep *ep, struct ucm_rdm_peer *peer);

/* The engine must be gone. */
void ucm_rdm_aliases_clear(struct ucm_rdm_ep *ep);
/* A plain name of @peer, at whose IP address it can be probed; or NULL. */
const struct ucm_addr *ucm_rdm_alias_of(const struct ucm_rdm_peer *peer);

#endif
