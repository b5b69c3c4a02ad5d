/* SPDX-License-Identifier: BSD-2-Clause */
/* Times an MPI job's first all-to-all, which makes its connections, and its second. */
#include <stdio.h>
#include <stdlib.h>

#include <mpi.h>

struct peer {
	int sent;
	int received;
};

static void fail(const char *why)
{
	fprintf(stderr, "alltoall: %s\n", why);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

/*
 * Returns the slowest rank's time in seconds, on rank 0. MPI_Alltoall would not do: it relays
 * small messages, and so connects only some of the pairs.
 */
static double exchange(int rank, int size)
{
	struct peer *peers = calloc(size, sizeof(*peers));
	MPI_Request *requests = calloc(2 * (size_t)size, sizeof(MPI_Request));
	double elapsed, slowest = 0;

	if (!peers || !requests)
		fail("out of memory");
	MPI_Barrier(MPI_COMM_WORLD);
	elapsed = -MPI_Wtime();
	for (int i = 0; i < size; i++)
		MPI_Irecv(&peers[i].received, 1, MPI_INT, i, 0, MPI_COMM_WORLD, &requests[i]);
	for (int i = 0; i < size; i++) {
		int to = (rank + i) % size;

		peers[to].sent = rank * size + to;
		MPI_Isend(&peers[to].sent, 1, MPI_INT, to, 0, MPI_COMM_WORLD, &requests[size + i]);
	}
	MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
	elapsed += MPI_Wtime();

	for (int i = 0; i < size; i++)
		if (peers[i].received != i * size + rank)
			fail("wrong data");
	MPI_Reduce(&elapsed, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
	free(requests);
	free(peers);
	return slowest;
}

int main(int argc, char **argv)
{
	double first, second;
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	first = exchange(rank, size);
	second = exchange(rank, size);
	if (rank == 0)
		printf("first_us %.0f\nsecond_us %.0f\n", first * 1e6, second * 1e6);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
