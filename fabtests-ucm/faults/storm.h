/* SPDX-License-Identifier: BSD-2-Clause */
/* Many connections at once between the two nodes of a pair, with every event accounted for. */
#ifndef FAULTS_STORM_H
#define FAULTS_STORM_H

#include "support.h"

struct storm_ep {
	struct fid_ep *ep;
	unsigned int connected, shutdowns, errors;
	int err;
};

struct storm_side {
	struct storm_ep *eps; /* by the number that the client sends as private data */
	size_t connected, shutdowns, errors;
};

struct storm {
	struct pair pair;
	struct storm_side client, server;
	size_t size;
	size_t accepted;
};

void storm_open(struct storm *storm, size_t size);
/* Starts every connect. */
void storm_start(struct storm *storm);
/* Reads events and accepts requests until *@tally, one of the storm's, reaches its size. */
void storm_run_until(struct storm *storm, const size_t *tally);
/* storm_start(), and runs until both sides are connected. */
void storm_connect(struct storm *storm);
/* Shuts half down from each side, and checks that every endpoint had each event once. */
void storm_shut_down(struct storm *storm);
void storm_close(struct storm *storm);

#endif
