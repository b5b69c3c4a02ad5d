/* SPDX-License-Identifier: BSD-2-Clause */
/* Learns what no attribute of an adapter tells, by making QPs. */
#ifndef UCM_VERBS_TRIAL_H
#define UCM_VERBS_TRIAL_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define UCM_INLINE_MAX 256

struct ucm_trial {
	bool done;
	int err;            /* 0 or a negative errno */
	const char *failed; /* what could not be made, if err is set */
	uint32_t max_inline;
};

/* Makes an RC QP, and with @try_ud one like the CM QP. */
struct ucm_trial ucm_trial_run(struct ibv_context *context, bool try_ud);

#endif
