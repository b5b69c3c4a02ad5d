/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoint's part of the engine's peers, and how an fi_addr_t leads to one. A peer is made
 * when its address is first used, or when its first packet comes.
 */
#ifndef UCM_OFI_RDM_PEER_H
#define UCM_OFI_RDM_PEER_H

#include "ofi/rdm/state.h"

/* The user field of a peer that has a session, or has been given something to send. */
struct ucm_rdm_remote {
	struct ucm_rdm_route *route;
	struct ucm_rdm_alias *aliases; /* the plain names that lead to it */
	struct ucm_rdm_probe *probe;
	uint16_t port; /* that of its native name, which is its TCP port for probes */
};

/* What ucm_rdm_receive() is given as a datagram's sender. */
struct ucm_rdm_sender {
	const struct ibv_wc *wc;
	const uint8_t *grh;
};

/* Gives a reference to the peer of a native name. It logs why it fails. */
int ucm_rdm_peer_open(struct ucm_rdm_ep *ep, const struct ucm_addr *name,
                      struct ucm_rdm_peer **peer);
void ucm_rdm_peer_name(const struct ucm_rdm_ep *ep, const struct ucm_rdm_peer *peer,
                       struct ucm_addr *name);

/* Makes ep->peers[@addr] exist. False without memory. */
bool ucm_rdm_peers_extend(struct ucm_rdm_ep *ep, fi_addr_t addr);
int ucm_rdm_peer_look_up(struct ucm_rdm_ep *ep, fi_addr_t addr, bool to_send,
                         struct ucm_rdm_peer **peer);

/* The peer to send to or to receive from, which may be a placeholder. Valid for this call. */
static inline int ucm_rdm_peer_for(struct ucm_rdm_ep *ep, fi_addr_t addr, bool to_send,
                                   struct ucm_rdm_peer **peer)
{
	if (addr >= ep->peer_count || !ep->peers[addr])
		return ucm_rdm_peer_look_up(ep, addr, to_send, peer);
	*peer = ep->peers[addr];
	return 0;
}

/* For FI_SOURCE. Its name may have been inserted since it was last looked for. */
fi_addr_t ucm_rdm_peer_source(struct ucm_rdm_ep *ep, struct ucm_rdm_peer *peer);
void ucm_rdm_peer_forget(struct ucm_rdm_ep *ep, fi_addr_t addr, const struct ucm_addr *name);

/* Actions of the engine. */
bool ucm_rdm_on_identify(void *host, const void *from, const void *name, size_t name_len,
                         struct ucm_rdm_addr *addr);
void ucm_rdm_on_introduce(void *host, struct ucm_rdm_peer *peer, const void *from, const void *name,
                          size_t name_len);
int ucm_rdm_on_route(void *host, struct ucm_rdm_peer *peer);
void ucm_rdm_on_ended(void *host, struct ucm_rdm_peer *peer, int err, size_t lost);
void ucm_rdm_on_peer_close(void *host, struct ucm_rdm_peer *peer);
void ucm_rdm_on_trace(void *host, struct ucm_rdm_peer *peer,
                      const struct ucm_rdm_peer_status *status);

#endif
