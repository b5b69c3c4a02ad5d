/* SPDX-License-Identifier: BSD-2-Clause */
/* The tests of many processes. All run on this host, and meet in shared memory. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

struct member {
	struct name name;
	double started_us;
	double finished_us;
	struct rusage before;
	struct rusage after;
};

static struct {
	pthread_barrier_t barrier;
	struct member members[];
} * crowd;

static void crowd_barrier(void)
{
	pthread_barrier_wait(&crowd->barrier);
}

static void crowd_open(unsigned int size)
{
	pthread_barrierattr_t attr;

	crowd = mmap(NULL, sizeof(*crowd) + size * sizeof(struct member), PROT_READ | PROT_WRITE,
	             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (crowd == MAP_FAILED)
		die("mmap: %s", strerror(errno));
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&crowd->barrier, &attr, size);
}

/* Runs @member in each of @size processes, which end if this one does. */
static void crowd_run(unsigned int size, void (*member)(unsigned int rank))
{
	int status;

	crowd_open(size);
	for (unsigned int rank = 0; rank < size; rank++) {
		const pid_t child = fork();

		if (child < 0)
			die("fork: %s", strerror(errno));
		if (child)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		member(rank);
		crowd_barrier();
		_exit(EXIT_SUCCESS);
	}
	while (wait(&status) > 0)
		if (status)
			die("one of the processes failed");
}

static void span_begin(struct member *member)
{
	getrusage(RUSAGE_SELF, &member->before);
	member->started_us = now_us();
}

static double cpu_us(const struct rusage *usage)
{
	return (double)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1e6 +
	       (double)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec);
}

static double span_cpu_us(const struct member *member)
{
	return cpu_us(&member->after) - cpu_us(&member->before);
}

static double span_switches(const struct member *member)
{
	return (double)(member->after.ru_nvcsw + member->after.ru_nivcsw - member->before.ru_nvcsw -
	                member->before.ru_nivcsw);
}

/* Each process connects to the half of the others that follows it in a ring. */
static void mesh_member(unsigned int rank)
{
	const struct connector *connector = connector_chosen();
	const unsigned int size = opt.count;
	const unsigned int starts = (size - 1) / 2 + (size % 2 == 0 && rank < size / 2);
	struct member *self = &crowd->members[rank];

	connector->listen(&self->name);
	if (opt.warm) {
		connector->prepare_mesh();
		crowd_barrier();
		sleep_ms(opt.pause_ms);
	}
	crowd_barrier();
	span_begin(self);
	for (unsigned int i = 1; i <= starts; i++)
		connector->start_to(rank, (rank + i) % size,
		                    &crowd->members[(rank + i) % size].name);
	connector->accept(size - 1);
	self->finished_us = now_us();
	getrusage(RUSAGE_SELF, &self->after);
}

void test_mesh(void)
{
	const double connections = opt.count * (opt.count - 1.0) / 2;
	double first, last = 0, cpu = 0, switches = 0;

	if (opt.count < 2 || opt.count > MESH_MAX)
		die("a mesh has 2 to %d processes", MESH_MAX);
	crowd_run(opt.count, mesh_member);
	first = crowd->members[0].started_us;
	for (unsigned int rank = 0; rank < opt.count; rank++) {
		const struct member *member = &crowd->members[rank];

		first = MIN(first, member->started_us);
		last = MAX(last, member->finished_us);
		cpu += span_cpu_us(member);
		switches += span_switches(member);
	}
	report("connect_us", (last - first) / connections);
	report("cpu_us", cpu / connections);
	report("switches", switches / connections);
}

static void server_member(unsigned int rank)
{
	struct member *server = &crowd->members[0];

	fabric_connector.listen(&crowd->members[rank].name);
	crowd_barrier();
	if (rank) {
		fabric_connector.start_to(rank, 0, &server->name);
		fabric_connector.finish();
		return;
	}
	fabric_connector.accept(opt.count);
	fabric_expect_none(IDLE_PAUSES * opt.pause_ms);
	span_begin(server);
	fabric_expect_none(IDLE_PAUSES * opt.pause_ms);
	server->finished_us = now_us();
	getrusage(RUSAGE_SELF, &server->after);
}

void test_server(void)
{
	const struct member *server;

	crowd_run(opt.count + 1, server_member);
	server = &crowd->members[0];
	report("cpu_percent",
	       100 * span_cpu_us(server) / (server->finished_us - server->started_us));
	report("wakeups_per_s",
	       1e6 * span_switches(server) / (server->finished_us - server->started_us));
}
