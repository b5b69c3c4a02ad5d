/* SPDX-License-Identifier: BSD-2-Clause */
/* From libfabric's buffers and descriptors to the adapter's scatter-gather entries. */
#ifndef UCM_SGE_H
#define UCM_SGE_H

#include <sys/uio.h>

#include "verbs/port.h"

/* The buffers of one operation. */
struct ucm_buffers {
	const struct iovec *iov;
	void *const *desc;
	size_t count;
};

struct ucm_sges {
	int count;
	size_t len;
	bool keyed; /* every entry has a descriptor */
};

/*
 * Writes at most @limit entries to @sges, leaving out the first @skip bytes, and empty buffers,
 * which some adapters take for 2 GiB. Returns 0 or logs why and returns -FI_EINVAL.
 */
int ucm_sges_fill(const struct ucm_buffers *buffers, size_t limit, size_t skip,
                  struct ibv_sge *sges, struct ucm_sges *result);
/*
 * The same, for receives, whose buffers must be registered. A lone NULL buffer has no room,
 * whatever its length: programs written for verbs post such receives for empty messages.
 */
int ucm_sges_fill_keyed(const struct ucm_buffers *buffers, size_t limit, size_t skip,
                        struct ibv_sge *sges, struct ucm_sges *result);

#endif
