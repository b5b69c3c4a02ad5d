/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_UCM_* settings, read from the environment once per process. */
#ifndef UCM_UTIL_SETTINGS_H
#define UCM_UTIL_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#include <rdma/providers/fi_prov.h>

#define UCM_UNSET UINT64_MAX

/* Both ends are included. Zeros stand for any port. */
struct ucm_port_range {
	uint16_t first;
	uint16_t last;
};

/* Which FI_EP_RDM endpoints fi_getinfo() lists. */
enum ucm_rdm_choice {
	UCM_RDM_AUTO,
	UCM_RDM_NATIVE,
	UCM_RDM_LAYERED,
};

/* Those that have no fixed default are UCM_UNSET until set. Times are in milliseconds. */
struct ucm_settings {
	char device[256]; /* empty for any */
	uint64_t gid_index;
	uint64_t pkey;
	uint64_t sl;
	uint64_t tclass;
	uint64_t mtu; /* bytes */
	uint64_t grh;
	uint64_t retry;
	uint64_t rep_time;
	uint64_t rtu_time;
	uint64_t drep_time;
	uint64_t wait_time;
	uint64_t qp_size;
	uint64_t cq_size;
	uint64_t keepalive;
	uint64_t qp_pool;
	uint64_t mr_cache_count;
	uint64_t mr_cache_size;
	uint64_t mr_cache_check;
	uint64_t mr_cache_remote;
	uint64_t rdm_unexpected; /* bytes */
	uint64_t rdm_connections;
	uint64_t rdm_promote;
	uint64_t rdm_idle;
	enum ucm_rdm_choice rdm;
	struct ucm_port_range udp_ports;
	char error[256]; /* what is wrong with the first bad value; empty if none is */
};

/* Lists the settings for `fi_info -e`. */
void ucm_settings_define(const struct fi_provider *provider);

/* Never NULL. A bad value is logged once and left in the error field. */
const struct ucm_settings *ucm_settings(void);

/* Whether FI_UCM_DEVICE admits port @port of @device, which may also be a network interface. */
bool ucm_settings_allow_port(const char *device, unsigned int port);

#endif
