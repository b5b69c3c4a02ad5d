/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Times an MPI job on one host, from before MPI_Init. The ranks meet and add up their figures in a
 * shared file, since any MPI call for that would connect some of them beforehand.
 *
 *	mpi_job FILE start          the first and second exchange between all ranks
 *	mpi_job FILE whole STEPS    the first, then STEPS of a halo exchange with an allreduce
 *	mpi_job FILE qps STEPS      the same, and then the host's RC QPs are counted
 *	mpi_job FILE repeat STEPS   the time of one exchange between all ranks, after STEPS of them
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <mpi.h>

#define HALO_DOUBLES 128
#define NEIGHBOURS 4

enum figure {
	FIRST,
	SECOND,
	START,
	STEP,
	WHOLE,
	LOCKED,
	RC_QPS,
	FIGURES
};

/* Starts as zeros. Each figure is the greatest that any rank has. */
static struct shared {
	atomic_uint arrivals;
	atomic_uint finished;
	_Atomic uint64_t figures[FIGURES];
} * shared;

static int rank, size;

static _Noreturn void fail(const char *why)
{
	fprintf(stderr, "mpi_job: %s\n", why);
	exit(EXIT_FAILURE);
}

static uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void record(enum figure figure, uint64_t value)
{
	uint64_t most = shared->figures[figure];

	while (most < value &&
	       !atomic_compare_exchange_weak(&shared->figures[figure], &most, value))
		continue;
}

static void shared_open(const char *path)
{
	const int fd = open(path, O_RDWR | O_CLOEXEC);

	if (fd < 0 || ftruncate(fd, sizeof(*shared)))
		fail("cannot open the shared file");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (shared == MAP_FAILED)
		fail("cannot map the shared file");
	close(fd);
}

/* Only before any MPI traffic, as a rank that sleeps here makes no progress. */
static void meet(void)
{
	unsigned int arrivals = ++shared->arrivals;

	if (arrivals == (unsigned int)size)
		syscall(SYS_futex, &shared->arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
	while ((arrivals = shared->arrivals) < (unsigned int)size)
		syscall(SYS_futex, &shared->arrivals, FUTEX_WAIT, arrivals, NULL, NULL, 0);
}

/* MPI_Alltoall would not do: it relays small messages, and so joins only some of the pairs. */
static uint64_t exchange(void)
{
	struct {
		int sent, received;
	} *peers = calloc(size, sizeof(*peers));
	MPI_Request *requests = calloc(2 * (size_t)size, sizeof(MPI_Request));
	const uint64_t start = now_us();

	if (!peers || !requests)
		fail("out of memory");
	for (int i = 0; i < size; i++)
		MPI_Irecv(&peers[i].received, 1, MPI_INT, i, 0, MPI_COMM_WORLD, &requests[i]);
	for (int i = 0; i < size; i++) {
		const int to = (rank + i) % size;

		peers[to].sent = rank * size + to;
		MPI_Isend(&peers[to].sent, 1, MPI_INT, to, 0, MPI_COMM_WORLD, &requests[size + i]);
	}
	MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < size; i++)
		if (peers[i].received != i * size + rank)
			fail("wrong data");
	free(requests);
	free(peers);
	return now_us() - start;
}

/* On a torus of two dimensions. A face's tag is the direction in which it travels. */
static void halo(int steps)
{
	static double out[HALO_DOUBLES], in[NEIGHBOURS][HALO_DOUBLES];
	int dims[2] = { 0 }, neighbours[NEIGHBOURS];

	MPI_Dims_create(size, 2, dims);
	for (int i = 0; i < NEIGHBOURS; i++) {
		int at[2] = { rank / dims[1], rank % dims[1] };

		at[i / 2] = (at[i / 2] + dims[i / 2] + (i % 2 ? 1 : -1)) % dims[i / 2];
		neighbours[i] = at[0] * dims[1] + at[1];
	}
	for (int step = 0; step < steps; step++) {
		MPI_Request requests[2 * NEIGHBOURS];
		int sum;

		out[HALO_DOUBLES - 1] = rank + step;
		for (int i = 0; i < NEIGHBOURS; i++)
			MPI_Irecv(in[i], HALO_DOUBLES, MPI_DOUBLE, neighbours[i], i ^ 1,
			          MPI_COMM_WORLD, &requests[i]);
		for (int i = 0; i < NEIGHBOURS; i++)
			MPI_Isend(out, HALO_DOUBLES, MPI_DOUBLE, neighbours[i], i, MPI_COMM_WORLD,
			          &requests[NEIGHBOURS + i]);
		MPI_Waitall(2 * NEIGHBOURS, requests, MPI_STATUSES_IGNORE);
		MPI_Allreduce(&step, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < NEIGHBOURS; i++)
			if (in[i][HALO_DOUBLES - 1] != neighbours[i] + step || sum != step * size)
				fail("wrong data");
	}
}

static uint64_t locked_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	uint64_t total = 0;
	char line[256];

	if (!status)
		fail("cannot read /proc/self/status");
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmPin:", 6) || !strncmp(line, "VmLck:", 6))
			total += strtoull(line + 6, NULL, 10);
	fclose(status);
	return total;
}

static uint64_t rc_qps(void)
{
	FILE *list =
	        popen("rdma resource show qp", "re"); /* NOLINT(cert-env33-c): a fixed command */
	uint64_t count = 0;
	char line[512];

	while (list && fgets(line, sizeof(line), list))
		count += strstr(line, " type RC state RTS") != NULL;
	if (!list || pclose(list))
		fail("cannot list the QPs");
	return count;
}

static void rest_run(const char *mode, int steps)
{
	uint64_t start;

	if (!strcmp(mode, "start")) {
		MPI_Barrier(MPI_COMM_WORLD);
		record(SECOND, exchange());
	} else if (!strcmp(mode, "repeat")) {
		for (int step = 0; step < steps; step++)
			exchange();
		start = now_us();
		for (int step = 0; step < steps; step++)
			exchange();
		record(STEP, (now_us() - start) / (uint64_t)steps);
	} else {
		start = now_us();
		halo(steps);
		record(STEP, (now_us() - start) / (uint64_t)steps);
	}
	if (!strcmp(mode, "qps")) {
		if (!rank)
			record(RC_QPS, rc_qps());
		MPI_Barrier(MPI_COMM_WORLD);
	}
}

int main(int argc, char **argv)
{
	static const char *const names[FIGURES] = { "first_us", "second_us",  "start_us", "step_us",
		                                    "whole_us", "locked_mib", "rc_qps" };
	const int steps = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 1;
	const uint64_t start = now_us();

	if (argc < 3 || steps < 1)
		fail("usage: mpi_job FILE start|whole|qps|repeat [STEPS]");
	shared_open(argv[1]);
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	meet();
	record(FIRST, exchange());
	record(START, now_us() - start);
	rest_run(argv[2], steps);
	record(LOCKED, locked_kib());
	MPI_Finalize();
	record(WHOLE, now_us() - start);
	if (++shared->finished == (unsigned int)size)
		for (int i = 0; i < FIGURES; i++)
			printf("%s %.2f\n", names[i],
			       (double)shared->figures[i] / (i == LOCKED ? 1024 : 1));
	return EXIT_SUCCESS;
}
