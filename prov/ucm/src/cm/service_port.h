/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The 16-bit ports in use, in two bit arrays. Replies find a connect by its id, so a service may
 * ask for a port that a connect has; a port that is chosen here is free of both.
 */
#ifndef UCM_CM_SERVICE_PORT_H
#define UCM_CM_SERVICE_PORT_H

#include <stdbool.h>
#include <stdint.h>

#define UCM_SERVICE_PORTS 65536

enum ucm_service_port_use {
	UCM_SERVICE_PORT_BOUND, /* has listeners or is reserved */
	UCM_SERVICE_PORT_CONNECT,
	UCM_SERVICE_PORT_USES,
};

struct ucm_service_ports {
	uint32_t taken; /* bits set in both arrays together */
	uint16_t cursor;
	uint64_t bits[UCM_SERVICE_PORT_USES][UCM_SERVICE_PORTS / 64];
};

/* Returns a free port, or 0. Ports are picked in rotation, so a released one is reused last. */
uint16_t ucm_service_port_pick(struct ucm_service_ports *ports);
void ucm_service_port_take(struct ucm_service_ports *ports, enum ucm_service_port_use use,
                           uint16_t port);
void ucm_service_port_give_back(struct ucm_service_ports *ports, enum ucm_service_port_use use,
                                uint16_t port);
bool ucm_service_port_is_taken(const struct ucm_service_ports *ports, enum ucm_service_port_use use,
                               uint16_t port);
/* The port above 16 bits that belongs to a record's slot. Its low 16 bits are never 0. */
uint32_t ucm_service_port_wide(uint32_t slot);

#endif
