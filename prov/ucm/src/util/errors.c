/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/errors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "util/log.h"

int ucm_verbs_error(const char *call, int err)
{
	struct rlimit limit;

	err = err ? abs(err) : EIO;
	/* The kernel reports the locked-memory limit as ENOMEM, or as EPERM when it is 0. */
	if ((err == ENOMEM || err == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		return ucm_fail(-ENOMEM,
		                "%s: %s; the memlock limit (RLIMIT_MEMLOCK, ulimit -l) is %llu KiB",
		                call, strerror(err), (unsigned long long)limit.rlim_cur / 1024);
	return ucm_fail(-err, "%s: %s", call, strerror(err));
}
