/* SPDX-License-Identifier: BSD-2-Clause */
/* The least host that an RDM engine needs. Each test adds its own network and completions. */
#ifndef UCM_TEST_RDM_HOST_H
#define UCM_TEST_RDM_HOST_H

#include "../clock.h"
#include "rdm/counters.h"
#include "rdm/rdm.h"

/* The first member of a test's own structure. Its address is its number, as a QP number. */
struct host {
	struct ucm_rdm *rdm;
	struct clock *clock;
	struct task timer;
	uint32_t number;
};

/* Has the time, the timer, a buffer, and routes that are ready. A datagram is from a uint32_t. */
extern const struct ucm_rdm_actions host_actions;

/* The defaults, on an MTU of 1024 and with no connections. */
struct ucm_rdm_config host_config(uint32_t number, uint64_t seed, uint64_t *counters);
int host_start(struct host *host, const struct ucm_rdm_config *config,
               const struct ucm_rdm_actions *actions);
void host_stop(struct host *host);
/* What the timer runs, unless the test has set something else. */
void host_expire(struct task *timer);
int host_peer(struct host *host, uint32_t number, struct ucm_rdm_peer **peer);

#endif
