/* SPDX-License-Identifier: BSD-2-Clause */
/* One process's part in a qualification: it tries the peers that the coordinator names. */
#ifndef FI_UCM_MEMBER_H
#define FI_UCM_MEMBER_H

#include "../target.h"
#include "launcher.h"

struct member_setup {
	const char *domain;
	struct job job;
	uint64_t timeout;
	const struct target *coordinator; /* NULL in the coordinator's own process */
	int fd;                           /* the socket to use there */
};

/* Returns the coordinator's verdict. */
enum status member_run(const struct member_setup *setup);

#endif
