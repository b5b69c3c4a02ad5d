/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/memory.h"

void ucm_iov_gather(const struct iovec *iov, uint64_t offset, uint8_t *to, size_t len)
{
	for (; len; iov++) {
		size_t part;

		if (offset >= iov->iov_len) {
			offset -= iov->iov_len;
			continue;
		}
		part = MIN(len, iov->iov_len - offset);
		memcpy(to, (const uint8_t *)iov->iov_base + offset, part);
		to += part;
		len -= part;
		offset = 0;
	}
}

void ucm_iov_scatter(const struct iovec *iov, uint64_t offset, const uint8_t *from, size_t len)
{
	for (; len; iov++) {
		size_t part;

		if (offset >= iov->iov_len) {
			offset -= iov->iov_len;
			continue;
		}
		part = MIN(len, iov->iov_len - offset);
		memcpy((uint8_t *)iov->iov_base + offset, from, part);
		from += part;
		len -= part;
		offset = 0;
	}
}
