/* SPDX-License-Identifier: BSD-2-Clause */
/* From libfabric's buffers and descriptors to the adapter's scatter-gather entries. */
#ifndef UCM_OFI_EP_SGE_H
#define UCM_OFI_EP_SGE_H

#include <sys/uio.h>

#include "base/macros.h"
#include "ofi/core/mr.h"
#include "util/log.h"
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
static inline int ucm_sges_fill(const struct ucm_buffers *buffers, size_t limit, size_t skip,
                                struct ibv_sge *sges, struct ucm_sges *result)
{
	*result = (struct ucm_sges){ .keyed = true };
	if (buffers->count > limit || (buffers->count && !buffers->iov))
		return ucm_fail(-FI_EINVAL, "an operation takes a list of at most %zu buffers",
		                limit);
	for (size_t i = 0; i < buffers->count; i++) {
		const struct iovec *iov = &buffers->iov[i];
		const void *desc = buffers->desc ? buffers->desc[i] : NULL;
		const size_t skipped = MIN(skip, iov->iov_len);

		skip -= skipped;
		if (iov->iov_len == skipped)
			continue;
		if (!iov->iov_base || iov->iov_len > UINT32_MAX)
			return ucm_fail(-FI_EINVAL, "a buffer is NULL or longer than 4 GiB");
		sges[result->count++] = (struct ibv_sge){
			.addr = (uintptr_t)iov->iov_base + skipped,
			.length = (uint32_t)(iov->iov_len - skipped),
			.lkey = ucm_mr_lkey(desc),
		};
		result->len += iov->iov_len - skipped;
		result->keyed &= desc != NULL;
	}
	return skip ? ucm_fail(-FI_EINVAL, "the buffer is shorter than its FI_MSG_PREFIX") : 0;
}

/*
 * The same, for receives, whose buffers must be registered. A lone NULL buffer has no room,
 * whatever its length: programs written for verbs post such receives for empty messages.
 */
static inline int ucm_sges_fill_keyed(const struct ucm_buffers *buffers, size_t limit, size_t skip,
                                      struct ibv_sge *sges, struct ucm_sges *result)
{
	struct ucm_buffers given = *buffers;
	int err;

	if (given.count == 1 && given.iov && !given.iov->iov_base)
		given.count = 0;
	err = ucm_sges_fill(&given, limit, skip, sges, result);
	if (!err && !result->keyed)
		return ucm_fail(-FI_EINVAL, "a buffer has no descriptor (FI_MR_LOCAL)");
	return err;
}

#endif
