/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An MPI job that checks every byte it moves, and then asks the provider's counters whether ucm
 * carried it: an MPI that quietly chose another transport would otherwise pass.
 *
 * The job fails unless it took the path that on= names:
 *
 *   on=rxm     ofi_rxm over connections, with no message on a native endpoint
 *   on=native  the native RDM endpoint
 *   on=ud      that endpoint, with no RC QP made
 *   on=rc      that endpoint, with packets on a connection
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
#define USAGE "usage: traffic [on=PATH] [p2p|short-p2p] [matching] [alltoall] [onesided] [finalize]"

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

/* The sizes straddle the limits for injected, eager, segmented and rendezvous messages. */
static void point_to_point(int max_size)
{
	static const int sizes[] = { 0,     1,     64,    257,    4096,   16384,
		                     16385, 32768, 32769, 131072, 131073, MAX_SIZE };

	for (size_t i = 0; i < COUNT_OF(sizes) && sizes[i] <= max_size; i++) {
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

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it expects a wait before fail() aborts */
/* Messages that arrive before their receives are probed for, claimed and taken in reverse. */
static void probed_in_reverse(void)
{
	enum {
		MESSAGES = 3
	};
	static const int sizes[MESSAGES] = { 100000, 24, 5000 };
	MPI_Request sends[MESSAGES];
	MPI_Status sent[MESSAGES];
	uint8_t *out[MESSAGES];

	for (int tag = 0; tag < MESSAGES; tag++) {
		out[tag] = allocate(sizes[tag]);
		fill(out[tag], sizes[tag], rank, tag);
		MPI_Isend(out[tag], sizes[tag], MPI_BYTE, neighbour(1), tag, MPI_COMM_WORLD,
		          &sends[tag]);
	}
	for (int tag = MESSAGES - 1; tag >= 0; tag--) {
		uint8_t *in = allocate(sizes[tag]);
		MPI_Message message;
		MPI_Status status;
		int size;

		MPI_Probe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
		MPI_Get_count(&status, MPI_BYTE, &size);
		if (size != sizes[tag] || status.MPI_SOURCE != neighbour(-1))
			fail("a probe gave the wrong length or source");
		MPI_Mprobe(neighbour(-1), tag, MPI_COMM_WORLD, &message, &status);
		MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
		verify(in, size, neighbour(-1), tag);
		free(in);
	}
	MPI_Waitall(MESSAGES, sends, sent);
	for (int tag = 0; tag < MESSAGES; tag++)
		free(out[tag]);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void synchronous_send(void)
{
	MPI_Request request;
	int from = -1;

	MPI_Issend(&rank, 1, MPI_INT, neighbour(1), 98, MPI_COMM_WORLD, &request);
	MPI_Recv(&from, 1, MPI_INT, MPI_ANY_SOURCE, 98, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	if (from != neighbour(-1))
		fail("wrong data");
}

static void cancelled_receive(void)
{
	MPI_Request request;
	MPI_Status status;
	int unused, cancelled;

	MPI_Irecv(&unused, 1, MPI_INT, neighbour(-1), 99, MPI_COMM_WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	if (!cancelled)
		fail("a receive was not cancelled");
}

static void matching(void)
{
	probed_in_reverse();
	synchronous_send();
	cancelled_receive();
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

/* Each rank draws tickets from rank 0, which is not asked to help. None may be drawn twice. */
static void tickets(void)
{
	enum {
		DRAWS = 4
	};
	long *next = allocate(sizeof(*next)), one = 1, ticket, drawn = 0, all = (long)ranks * DRAWS;
	long mine = -1 - rank;
	int won;
	MPI_Win win;

	MPI_Win_create(next, sizeof(*next), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_lock_all(0, win);
	for (int i = 0; i < DRAWS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, win);
		MPI_Win_flush(0, win);
		drawn += ticket;
	}
	MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	if (drawn != all * (all - 1) / 2)
		fail("a ticket was lost or drawn twice");
	MPI_Compare_and_swap(&mine, &all, &ticket, MPI_LONG, 0, 0, win);
	MPI_Win_unlock_all(win);
	won = ticket == all;
	MPI_Allreduce(MPI_IN_PLACE, &won, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (won != 1)
		fail("compare-and-swap did not have one winner");
	MPI_Win_free(&win);
	free(next);
}

static void one_sided(void)
{
	put_and_get(8);
	put_and_get(1 << 18);
	accumulate();
	tickets();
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

enum counter {
	CONNECTIONS,
	QPS,
	RDM_MESSAGES,
	ONE_SIDED,
	RC_PACKETS,
	RESENT,
	EVICTIONS,
	COUNTERS,
};

static const char *const counter_names[COUNTERS] = {
	[CONNECTIONS] = "established_active",   [QPS] = "qp_created",
	[RDM_MESSAGES] = "rdm_messages_sent",   [ONE_SIDED] = "rdm_requests_served",
	[RC_PACKETS] = "rdm_conn_packets_sent", [RESENT] = "rdm_packets_resent",
	[EVICTIONS] = "rdm_evictions",
};

/* The counters cover the whole process, so a domain of our own sees what MPI's has done. */
static void counters_read(uint64_t *values)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_ucm_ops_counters *counters;
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	if (!hints || !(hints->fabric_attr->prov_name = strdup("ucm")))
		fail("out of memory");
	hints->ep_attr->type = FI_EP_MSG;
	hints->mode = FI_CONTEXT | FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode =
	        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) ||
	    fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL) ||
	    fi_open_ops(&domain->fid, FI_UCM_COUNTER_OPS, 0, (void **)&counters, NULL))
		fail("cannot open ucm's counters");
	for (int i = 0; i < COUNTERS; i++)
		if (counters->read(domain, counter_names[i], &values[i]))
			fail("cannot read ucm's counters");
	fi_close(&domain->fid);
	fi_close(&fabric->fid);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static bool took_path(const char *path, const uint64_t *totals)
{
	if (!path)
		return totals[CONNECTIONS] || totals[RDM_MESSAGES];
	if (!strcmp(path, "rxm"))
		return totals[CONNECTIONS] && !totals[RDM_MESSAGES];
	if (!strcmp(path, "native"))
		return totals[RDM_MESSAGES];
	if (!strcmp(path, "ud"))
		return totals[RDM_MESSAGES] && !totals[QPS];
	if (!strcmp(path, "rc"))
		return totals[RDM_MESSAGES] && totals[RC_PACKETS];
	fail(USAGE);
}

static void report_path(const char *path)
{
	uint64_t own[COUNTERS], totals[COUNTERS];

	counters_read(own);
	MPI_Reduce(own, totals, COUNTERS, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank)
		return;
	printf("%d ranks on libfabric %u.%u counted in ucm:", ranks, FI_MAJOR(fi_version()),
	       FI_MINOR(fi_version()));
	for (int i = 0; i < COUNTERS; i++)
		if (totals[i] || i == QPS)
			printf(" %s=%" PRIu64, counter_names[i], totals[i]);
	printf("\n");
	fflush(stdout);
	if (!took_path(path, totals))
		fail("MPI did not take the expected path through ucm");
}

static void run(const char *name)
{
	if (!strcmp(name, "p2p"))
		point_to_point(MAX_SIZE);
	else if (!strcmp(name, "short-p2p"))
		point_to_point(MAX_SIZE - 1);
	else if (!strcmp(name, "matching"))
		matching();
	else if (!strcmp(name, "alltoall"))
		all_to_all();
	else if (!strcmp(name, "onesided"))
		one_sided();
	else
		fail(USAGE);
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("%s: all data arrived intact\n", name);
}

int main(int argc, char **argv)
{
	const char *path = NULL;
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
		else if (!strncmp(argv[i], "on=", strlen("on=")))
			path = argv[i] + strlen("on=");
		else
			run(argv[i]);
	}
	report_path(path);
	if (finalize)
		last_words();
	MPI_Finalize();
	return 0;
}
