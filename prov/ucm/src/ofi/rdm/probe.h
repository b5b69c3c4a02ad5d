/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells a stopped peer from a dead one. Nothing answers UD for either, but the kernel completes a
 * TCP handshake for a process that is stopped. See "Stopped or dead" in docs/rdm-protocol.md.
 */
#ifndef UCM_OFI_RDM_PROBE_H
#define UCM_OFI_RDM_PROBE_H

#include "ofi/rdm/state.h"

/* Opens ep->probe_fd, on any port but @taken. It logs why it fails. */
int ucm_rdm_probe_listen(struct ucm_rdm_ep *ep, uint16_t taken, uint16_t *port);
/* Accepts and closes the probes of others, which shows that this process runs. Needs no lock. */
void ucm_rdm_probe_serve(const struct ucm_rdm_ep *ep);

/* An action of the engine. */
void ucm_rdm_on_probe(void *host, struct ucm_rdm_peer *peer, bool start);

#endif
