/* SPDX-License-Identifier: BSD-2-Clause */
/* Many connections between the two nodes of a pair. */
#ifndef TEST_CROWD_H
#define TEST_CROWD_H

#include "harness.h"

/* clients[i] is connected to servers[i]. */
struct crowd {
	struct pair *pair;
	size_t count;
	struct fid_ep **clients, **servers;
};

/* Starts every connect, then accepts. Each queue of each endpoint holds @queue_size entries. */
void crowd_connect(struct crowd *crowd, struct pair *pair, size_t count, size_t queue_size);
/* The next @count events must have @type, one for each of @eps, in any order. */
void expect_event_on_each(struct fid_eq *eq, uint32_t type, struct fid_ep *const *eps,
                          size_t count);
void crowd_close(struct crowd *crowd);

#endif
