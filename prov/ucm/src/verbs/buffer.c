/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/buffer.h"

#include <errno.h>
#include <sys/mman.h>

#include "util/errors.h"
#include "util/lock.h"

int ucm_buffer_create(struct ibv_pd *pd, size_t size, struct ibv_mr **mr)
{
	/* cppcheck-suppress invalidFunctionArg */
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (memory == MAP_FAILED)
		return ucm_verbs_error("mmap", errno);
	/* Before Linux 5.12, a fork could move the parent to pages that the adapter cannot see. */
	(void)madvise(memory, size, MADV_DONTFORK);
	ucm_assert_may_block();
	*mr = ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE);
	if (*mr)
		return 0;
	err = ucm_verbs_error("ibv_reg_mr", errno);
	munmap(memory, size);
	return err;
}

void ucm_buffer_destroy(struct ibv_mr *mr)
{
	if (mr) {
		void *const memory = mr->addr;
		const size_t size = mr->length;

		ucm_assert_may_block();
		ibv_dereg_mr(mr);
		munmap(memory, size);
	}
}
