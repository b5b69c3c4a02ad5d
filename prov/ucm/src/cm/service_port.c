/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/service_port.h"

/* Ports below this are left to services that ask for them. */
#define FIRST_PICKED 1024

static uint64_t bit(uint16_t port)
{
	return UINT64_C(1) << port % 64;
}

uint16_t ucm_service_port_pick(struct ucm_service_ports *ports)
{
	uint16_t port = ports->cursor;

	if (ports->taken >= UCM_SERVICE_PORTS - FIRST_PICKED)
		return 0;
	for (;; port = (uint16_t)((port | 63) + 1)) {
		uint64_t vacant;

		if (port < FIRST_PICKED)
			port = FIRST_PICKED;
		vacant = ~(ports->bits[UCM_SERVICE_PORT_BOUND][port / 64] |
		           ports->bits[UCM_SERVICE_PORT_CONNECT][port / 64]) >>
		         port % 64;
		if (vacant) {
			port += (uint16_t)__builtin_ctzll(vacant);
			ports->cursor = (uint16_t)(port + 1);
			return port;
		}
	}
}

void ucm_service_port_take(struct ucm_service_ports *ports, enum ucm_service_port_use use,
                           uint16_t port)
{
	ports->bits[use][port / 64] |= bit(port);
	ports->taken++;
}

void ucm_service_port_give_back(struct ucm_service_ports *ports, enum ucm_service_port_use use,
                                uint16_t port)
{
	ports->bits[use][port / 64] &= ~bit(port);
	ports->taken--;
}

bool ucm_service_port_is_taken(const struct ucm_service_ports *ports, enum ucm_service_port_use use,
                               uint16_t port)
{
	return ports->bits[use][port / 64] & bit(port);
}

uint32_t ucm_service_port_wide(uint32_t slot)
{
	return (1 + slot / UINT16_MAX) << 16 | (1 + slot % UINT16_MAX);
}
