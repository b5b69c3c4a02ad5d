/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ucm qualify: finds this process's role. Rank 0 coordinates, and is a member in a thread. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "../session.h"
#include "channel.h"
#include "coordinator.h"
#include "member.h"
#include "util/os.h"

#define DEFAULT_TIMEOUT (60 * UCM_SECOND)
#define DEFAULT_PROCESSES 2

static void *run_own_member(void *setup)
{
	(void)member_run(setup);
	return NULL;
}

/* A member that is stuck in a driver must not keep the command from ending. */
static enum status await_own_member(pthread_t thread, uint64_t timeout, enum status status)
{
	const struct timespec deadline = { .tv_sec = time(NULL) + (time_t)(timeout / UCM_SECOND) +
		                                     1 };

	if (pthread_timedjoin_np(thread, NULL, &deadline))
		_exit((int)complain(STATUS_FAILED, "a call into the provider has not returned"));
	return status;
}

static enum status coordinate(const struct arguments *args, const struct target *target,
                              struct member_setup *own)
{
	const uint64_t count = args->count ? args->count : DEFAULT_PROCESSES;
	struct coordinator_setup setup = {
		.size = own->job.size ? own->job.size : (uint32_t)count,
		.all_pairs = args->all,
		.timeout = own->timeout,
	};
	pthread_t thread;
	int fds[2], err;

	setup.listener = channel_listen(target);
	if (setup.listener < 0)
		return STATUS_FAILED;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
		return complain(STATUS_FAILED, "socketpair: %s", strerror(errno));
	setup.own_fd = fds[0];
	own->fd = fds[1];
	err = ucm_thread_start(&thread, "fi_ucm-member", run_own_member, own);
	if (err)
		return complain(STATUS_FAILED, "cannot start a thread: %s", strerror(-err));
	catch_interrupts();
	if (args->listen)
		complain(STATUS_OK, "waiting on TCP port %s for %u more to run fi_ucm qualify",
		         target->port, setup.size - 1);
	return await_own_member(thread, own->timeout, coordinator_run(&setup));
}

static enum status check_usage(const struct arguments *args, const struct job *job,
                               struct target *target)
{
	const uint64_t size = job->size ? job->size : args->count;

	if (job->size && (args->listen || args->count))
		return complain(STATUS_USAGE,
		                "under srun or mpirun, qualify takes neither --listen nor --count");
	if (!job->size && !args->listen && (args->count || args->all))
		return complain(STATUS_USAGE, "--count and --all go with --listen");
	if (size == 1 || size > PROCESSES_MAX)
		return complain(STATUS_USAGE, "qualify takes 2 to %d processes", PROCESSES_MAX);
	if (args->all && size > ALL_PAIRS_MAX)
		return complain(STATUS_USAGE, "--all takes at most %d processes", ALL_PAIRS_MAX);
	if (!strcmp(target->port, "0"))
		return complain(STATUS_USAGE, "the port must be 1 to 65535");
	if (!args->listen && !target->host[0] &&
	    !(job->size && launcher_first_host(target->host, sizeof(target->host))))
		return complain(STATUS_USAGE, "qualify needs the host of rank 0, or --listen");
	return STATUS_OK;
}

enum status run_qualify(const struct arguments *args)
{
	struct member_setup setup = {
		.domain = args->domain,
		.timeout = args->timeout ? args->timeout : DEFAULT_TIMEOUT,
	};
	struct target target = { 0 };

	if (target_read(args, &target) || launcher_read(&setup.job) ||
	    check_usage(args, &setup.job, &target))
		return STATUS_USAGE;
	session_init();
	if (args->listen)
		return coordinate(args, &target, &setup);
	if (setup.job.size && !setup.job.rank) {
		/* A host's own name often resolves to a loopback address there. */
		target.host[0] = '\0';
		return coordinate(args, &target, &setup);
	}
	setup.coordinator = &target;
	return member_run(&setup);
}
