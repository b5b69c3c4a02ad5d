/* SPDX-License-Identifier: BSD-2-Clause */
/* A network that loses, duplicates, delays and reorders datagrams of any protocol. */
#ifndef UCM_TEST_NET_H
#define UCM_TEST_NET_H

#include <sys/queue.h>

#include "sim.h"

/* No datagram is on its way for longer, unless its receiver is paused. */
#define NET_DELAY_MAX (100 * UCM_MSEC)

/* A datagram on its way. */
struct packet {
	struct task task;
	STAILQ_ENTRY(packet) entry;
	void *to;      /* in a struct net, a struct net_node */
	uint32_t from; /* the sender's number */
	uint32_t len;
	uint8_t bytes[];
};

struct net {
	struct sim *sim;
	/* The network frees @packet afterwards. */
	void (*receive)(struct packet *packet);
	/* Optional. Sees each copy as it leaves, and may change it or its *@delay. */
	void (*leaving)(struct packet *packet, uint64_t *delay);
	uint32_t mtu;
	uint32_t delay; /* the usual longest; at least 1 */
	uint32_t loss;  /* per cent, as the next; both end with sim->faults */
	uint32_t duplication;
	bool random_loss; /* a script does not choose losses, so it cannot lose every copy */

	/* An outage lasts for as long as any node is cut off. */
	uint64_t outage_since;
	uint64_t outage_until;
	uint64_t longest_outage;
};

/* An address. Embedded in whatever has it. */
struct net_node {
	struct net *net;
	uint32_t number;
	uint64_t paused_until; /* datagrams for it wait until then */
	uint64_t cut_until;
};

/* Has room for @room bytes. The receiver frees it with test_free(). */
struct packet *packet_new(void *to, uint32_t from, const void *bytes, size_t len, size_t room);

void net_send(const struct net_node *from, struct net_node *to, const void *bytes, size_t len);
/* Nothing passes between @node and any other before @until. */
void net_cut(struct net_node *node, uint64_t until);
/* Whether packets pass between the two now. */
bool net_joins(const struct net_node *a, const struct net_node *b);

#endif
