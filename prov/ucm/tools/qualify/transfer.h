/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Trials of pairs, over the fabric. The initiator connects by native name and sends messages of
 * growing size, which the responder returns inverted. It then writes into the responder's buffer,
 * reads that back, and last connects once more by host and port.
 */
#ifndef FI_UCM_TRANSFER_H
#define FI_UCM_TRANSFER_H

#include <sys/queue.h>

#include "../session.h"
#include "channel.h"

#define TRANSFER_BYTES_MAX ((1U << 20) + 1)

struct transfers {
	struct session session;     /* its fi_info gives native names */
	struct fi_info *plain_info; /* gives a host and port */
	struct channel *channel;    /* takes the results */
	uint64_t timeout;           /* of each step */
	uintptr_t last_id;
	LIST_HEAD(, transfer) list;
};

/* Opens the session and its two listeners. Close it even if this fails. */
int transfers_open(struct transfers *all, const char *domain, struct ucm_addr *native,
                   struct ucm_addr *plain);
void transfers_close(struct transfers *all);
/* Every order gets one result, now or in a later transfers_progress(). */
void transfers_start(struct transfers *all, const struct order *order);
/* Handles the events, completions and deadlines that are due. */
void transfers_progress(struct transfers *all);
/* Sleeps until there is work, the channel is readable, or @deadline. */
void transfers_wait(struct transfers *all, uint64_t deadline);

#endif
