/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ports that a passive endpoint listens on: that of its domain, and for a wildcard address all
 * the others. The first has the UDP socket, and answers for the port that owns the address asked.
 */
#ifndef UCM_OFI_EP_PEP_PORTS_H
#define UCM_OFI_EP_PEP_PORTS_H

#include "agent/listener.h"
#include "ofi/core/fabric.h"
#include "ofi/core/name.h"

/* All of it is fixed once it listens, and requests read it freely. */
struct ucm_pep_port {
	struct ucm_pep_ports *ports;
	struct ucm_agent *agent;
	struct fi_info *infos[FI_EP_DGRAM + 1]; /* what a request's info starts from, by its type */
	struct ucm_listener listener;
	struct ucm_name name;
	bool offered; /* to those who ask; under the lock of the first port's agent */
};

/* Under the passive endpoint's lock. */
struct ucm_pep_ports {
	struct ucm_fabric *fabric;
	struct ucm_pep_port first;
	struct ucm_pep_port *others;
	size_t other_count;
	/* Questions read these without that lock. The count is stored last, and once. */
	struct ucm_pep_route *routes;
	atomic_size_t route_count;
	atomic_bool requested; /* a request has arrived */
};

/* Opens the first port, unbound. The caller has set its listener's request callback. */
int ucm_pep_ports_open(struct ucm_pep_ports *ports, struct ucm_fabric *fabric,
                       const struct fi_info *info);
/* Binds the other ports as the first is bound. One that fails is logged and left out. */
int ucm_pep_ports_spread(struct ucm_pep_ports *ports, const struct ucm_cm_binding *binding);
void ucm_pep_ports_start(struct ucm_pep_ports *ports, uint32_t backlog);
/* No request arrives after this. */
void ucm_pep_ports_unbind(struct ucm_pep_ports *ports);
/* Also follows an open that failed. */
void ucm_pep_ports_free(struct ucm_pep_ports *ports);

#endif
