/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An MPI job that checks every byte it moves, and then asks the provider's counters whether ucm
 * carried it: an MPI that quietly chose another transport would otherwise pass.
 *
 * Usage: traffic [p2p] [alltoall] [onesided] [finalize]
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <mpi.h>
#include <rdma/fi_ext_ucm.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MAX_SIZE (4 << 20)

static int rank, ranks;

_Noreturn static void fail(const char *what)
{
	fprintf(stderr, "rank %d: %s\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void *allocate(size_t size)
{
	void *buf = calloc(1, size + 1);

	if (!buf)
		fail("out of memory");
	return buf;
}

/* Differs by sender, receiver, size and position, so misplaced data shows too. */
static uint8_t pattern(int from, int to, size_t size, size_t offset)
{
	return (uint32_t)((offset + size + from * 7919U + to * 104729U) * 2654435761U) >> 24;
}

static void fill(uint8_t *buf, size_t size, int from, int to)
{
	for (size_t i = 0; i < size; i++)
		buf[i] = pattern(from, to, size, i);
}

static void verify(const uint8_t *buf, size_t size, int from, int to)
{
	for (size_t i = 0; i < size; i++) {
		if (buf[i] != pattern(from, to, size, i)) {
			fprintf(stderr, "byte %zu of %zu from rank %d\n", i, size, from);
			fail("wrong data");
		}
	}
}

static int neighbour(int distance)
{
	return (rank + ranks + distance) % ranks;
}

/* The sizes straddle rxm's limits for injected, eager, segmented and rendezvous messages. */
static void point_to_point(void)
{
	static const int sizes[] = { 0, 1, 64, 257, 4096, 16384, 16385, 131072, 131073, MAX_SIZE };

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		uint8_t *out = allocate(sizes[i]), *in = allocate(sizes[i]);
		MPI_Status status;
		int received;

		fill(out, sizes[i], rank, neighbour(1));
		MPI_Sendrecv(out, sizes[i], MPI_BYTE, neighbour(1), 0, in, sizes[i] + 1, MPI_BYTE,
		             neighbour(-1), 0, MPI_COMM_WORLD, &status);
		MPI_Get_count(&status, MPI_BYTE, &received);
		if (received != sizes[i])
			fail("wrong length");
		verify(in, sizes[i], neighbour(-1), rank);
		free(in);
		free(out);
	}
}

static void all_to_all(void)
{
	static const int sizes[] = { 8, 1000, 40000 };

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		size_t size = sizes[i];
		uint8_t *out = allocate(size * ranks), *in = allocate(size * ranks);

		for (int peer = 0; peer < ranks; peer++)
			fill(out + size * peer, size, rank, peer);
		MPI_Alltoall(out, sizes[i], MPI_BYTE, in, sizes[i], MPI_BYTE, MPI_COMM_WORLD);
		for (int peer = 0; peer < ranks; peer++)
			verify(in + size * peer, size, peer, rank);
		free(in);
		free(out);
	}
}

static void put_and_get(int size)
{
	uint8_t *exposed = allocate(size), *local = allocate(size);
	MPI_Win win;

	MPI_Win_create(exposed, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	fill(local, size, rank, neighbour(1));
	MPI_Win_fence(0, win);
	MPI_Put(local, size, MPI_BYTE, neighbour(1), 0, size, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	verify(exposed, size, neighbour(-1), rank);
	MPI_Get(local, size, MPI_BYTE, neighbour(-1), 0, size, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	verify(local, size, neighbour(-2), neighbour(-1));
	MPI_Win_free(&win);
	free(local);
	free(exposed);
}

static void accumulate(void)
{
	long *sum = allocate(sizeof(*sum)), mine = rank + 1;
	MPI_Win win;

	MPI_Win_create(sum, sizeof(*sum), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_fence(0, win);
	for (int peer = 0; peer < ranks; peer++)
		MPI_Accumulate(&mine, 1, MPI_LONG, peer, 0, 1, MPI_LONG, MPI_SUM, win);
	MPI_Win_fence(0, win);
	if (*sum != (long)ranks * (ranks + 1) / 2)
		fail("wrong sum");
	MPI_Win_free(&win);
	free(sum);
}

static void one_sided(void)
{
	put_and_get(8);
	put_and_get(1 << 18);
	accumulate();
}

/* Every other rank sends and goes straight to MPI_Finalize, while rank 0 is not yet receiving. */
static void last_words(void)
{
	enum {
		MESSAGES = 200,
		SIZE = 32
	};
	uint8_t buf[SIZE];

	if (rank) {
		for (int tag = 0; tag < MESSAGES; tag++) {
			fill(buf, SIZE, rank, tag);
			MPI_Send(buf, SIZE, MPI_BYTE, 0, tag, MPI_COMM_WORLD);
		}
		return;
	}
	usleep(200000);
	for (int peer = 1; peer < ranks; peer++) {
		for (int tag = 0; tag < MESSAGES; tag++) {
			MPI_Recv(buf, SIZE, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			verify(buf, SIZE, peer, tag);
		}
	}
}

/* The counters cover the whole process, so a domain of our own sees what MPI's has done. */
static uint64_t ucm_connections(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_ucm_ops_counters *counters;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	uint64_t active, passive;

	if (!hints || !(hints->fabric_attr->prov_name = strdup("ucm")))
		fail("out of memory");
	hints->ep_attr->type = FI_EP_MSG;
	hints->mode = FI_CONTEXT | FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode =
	        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) ||
	    fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL) ||
	    fi_open_ops(&domain->fid, FI_UCM_COUNTER_OPS, 0, (void **)&counters, NULL) ||
	    counters->read(domain, "established_active", &active) ||
	    counters->read(domain, "established_passive", &passive))
		fail("cannot read ucm's counters");
	fi_close(&domain->fid);
	fi_close(&fabric->fid);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return active + passive;
}

static void report_connections(void)
{
	uint64_t own = ucm_connections(), total = 0;

	if (!own)
		fail("MPI made no connection through ucm");
	MPI_Reduce(&own, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
	if (!rank)
		printf("%d ranks made %" PRIu64 " connections through ucm on libfabric %u.%u\n",
		       ranks, total / 2, FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

static void run(const char *name)
{
	if (!strcmp(name, "p2p"))
		point_to_point();
	else if (!strcmp(name, "alltoall"))
		all_to_all();
	else if (!strcmp(name, "onesided"))
		one_sided();
	else
		fail("usage: traffic [p2p] [alltoall] [onesided] [finalize]");
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("%s: all data arrived intact\n", name);
}

int main(int argc, char **argv)
{
	bool finalize = false;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks < 2)
		fail("needs at least two ranks");
	MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "finalize"))
			finalize = true;
		else
			run(argv[i]);
	}
	report_connections();
	if (finalize)
		last_words();
	MPI_Finalize();
	return 0;
}
