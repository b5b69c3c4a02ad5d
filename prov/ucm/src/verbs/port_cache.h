/* SPDX-License-Identifier: BSD-2-Clause */
/* The usable ports, remembered for a moment because programs call fi_getinfo() many times. */
#ifndef UCM_VERBS_PORT_CACHE_H
#define UCM_VERBS_PORT_CACHE_H

#include "verbs/port.h"

/* Gives a copy for the caller to free(), or -FI_ENODATA after logging why there is no port. */
int ucm_port_cache_get(bool rescan, struct ucm_port **ports, size_t *count);
/* Returns -FI_ENODEV, and logs why, if no usable port has that domain name. */
int ucm_port_cache_find(const char *domain, struct ucm_port *port);
void ucm_port_cache_unload(void);

/* Also accepts DEVICE:1, and the -dgram suffix of the verbs provider's datagram domains. */
bool ucm_port_is_named(const struct ucm_port *port, const char *domain);

#endif
