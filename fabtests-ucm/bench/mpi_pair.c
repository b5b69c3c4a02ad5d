/* SPDX-License-Identifier: BSD-2-Clause */
/* Latency, message rate and bandwidth between two busy MPI ranks, which UCX can run too. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

#define SMALL 64
#define MEDIUM (32 << 10)
#define LARGE (1 << 20)
#define WINDOW_MAX 64
#define SAMPLES_MAX 100000

static char out[LARGE], in[LARGE];
static int rank;

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void round_trip(int len, int window)
{
	if (!rank)
		MPI_Send(out, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(in, len, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank)
		MPI_Send(out, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

/* Rank 0 sends @window messages, and rank 1 answers with an empty one. */
static void burst(int len, int window)
{
	MPI_Request requests[WINDOW_MAX];

	for (int i = 0; i < window; i++) {
		if (rank)
			MPI_Irecv(in, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Isend(out, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
	if (rank)
		MPI_Send(out, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
	else
		MPI_Recv(in, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The median time of a step in seconds, after a quarter as many to warm up. */
static double median(void (*step)(int len, int window), int len, int window, int count)
{
	static double samples[SAMPLES_MAX];

	for (int i = 0; i <= count / 4; i++)
		step(len, window);
	for (int i = 0; i <= count; i++) {
		samples[i] = -MPI_Wtime();
		step(len, window);
		samples[i] += MPI_Wtime();
	}
	qsort(samples, (size_t)count + 1, sizeof(*samples), ascending);
	return samples[count / 2];
}

int main(int argc, char **argv)
{
	const long wanted = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
	const int count = (int)wanted;
	double small, medium, large, rate, bandwidth;

	if (wanted < 1 || wanted >= SAMPLES_MAX) {
		fprintf(stderr, "usage: mpi_pair COUNT, with fewer than %d round trips\n",
		        SAMPLES_MAX);
		return EXIT_FAILURE;
	}
	memset(out, 'x', sizeof(out));
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	small = median(round_trip, SMALL, 1, count) / 2;
	rate = WINDOW_MAX / median(burst, SMALL, WINDOW_MAX, count / 32);
	medium = median(round_trip, MEDIUM, 1, count / 16) / 2;
	large = median(round_trip, LARGE, 1, count / 200) / 2;
	bandwidth = 4.0 * LARGE / median(burst, LARGE, 4, count / 400);
	if (!rank)
		printf("small_us %.1f\nmessages_per_s %.0f\nmedium_us %.1f\nlarge_us "
		       "%.1f\nmb_per_s %.2f\n",
		       small * 1e6, rate, medium * 1e6, large * 1e6, bandwidth / 1e6);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
