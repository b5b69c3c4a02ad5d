/* SPDX-License-Identifier: BSD-2-Clause */
/* Free lists that keep malloc() off the path of a small message, and copies through iovecs. */
#ifndef UCM_RDM_MEMORY_H
#define UCM_RDM_MEMORY_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "rdm/rdm.h"

/* Under AddressSanitizer a kept block would hide its use after free. */
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
#define UCM_FREE_LIST_MAX 0
#else
#define UCM_FREE_LIST_MAX 1024
#endif

/* Blocks of one size. Zeroed is empty. */
struct ucm_free_list {
	struct ucm_free_block {
		struct ucm_free_block *next;
	} * first;
	int count;
};

static inline void *ucm_free_list_get(struct ucm_free_list *list, size_t size)
{
	void *block = list->first;

	if (!block)
		return malloc(size);
	memcpy(&list->first, block, sizeof(list->first));
	list->count--;
	return block;
}

static inline void ucm_free_list_put(struct ucm_free_list *list, void *block)
{
	if (list->count >= UCM_FREE_LIST_MAX) {
		free(block);
		return;
	}
	memcpy(block, &list->first, sizeof(list->first));
	list->first = block;
	list->count++;
}

static inline void ucm_free_list_destroy(struct ucm_free_list *list)
{
	while (list->first)
		free(ucm_free_list_get(list, 0));
}

/* Gives -EINVAL for too many iovecs. A sum past UCM_RDM_SIZE_MAX stays past it. */
static inline int ucm_iov_measure(const struct iovec *iov, size_t count, uint64_t *len)
{
	if (count == 1) {
		*len = iov->iov_len;
		return 0;
	}
	if (count > UCM_RDM_IOV_MAX)
		return -EINVAL;
	*len = 0;
	for (size_t i = 0; i < count; i++)
		*len += MIN(iov[i].iov_len, UCM_RDM_SIZE_MAX + 1);
	return 0;
}

static inline void ucm_iov_keep(struct iovec *to, const struct iovec *from, size_t count)
{
	if (count == 1)
		*to = *from;
	else if (count)
		memcpy(to, from, count * sizeof(*from));
}

/* The iovecs hold at least @offset + @len bytes. */
void ucm_iov_gather(const struct iovec *iov, uint64_t offset, uint8_t *to, size_t len);
void ucm_iov_scatter(const struct iovec *iov, uint64_t offset, const uint8_t *from, size_t len);

/* The same, with the usual case of one iovec inline. */
static inline void ucm_iov_read(const struct iovec *iov, uint64_t offset, uint8_t *to, size_t len)
{
	if (len && offset + len <= iov->iov_len)
		memcpy(to, (const uint8_t *)iov->iov_base + offset, len);
	else
		ucm_iov_gather(iov, offset, to, len);
}

static inline void ucm_iov_write(const struct iovec *iov, uint64_t offset, const uint8_t *from,
                                 size_t len)
{
	if (len && offset + len <= iov->iov_len)
		memcpy((uint8_t *)iov->iov_base + offset, from, len);
	else
		ucm_iov_scatter(iov, offset, from, len);
}

#endif
