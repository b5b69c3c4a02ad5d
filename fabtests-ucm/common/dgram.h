/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints without connections: FI_EP_DGRAM and FI_EP_RDM. */
#ifndef TEST_DGRAM_H
#define TEST_DGRAM_H

#include "harness.h"

/* A node with an address vector and one enabled endpoint. */
struct station {
	struct node node;
	struct fid_av *av;
	struct fid_ep *ep;
	struct name name;
};

/* For FI_EP_DGRAM with native names, FI_SOURCE and no prefix. */
void station_open(struct station *station, const struct adapter *adapter);
/* The station takes @info over. */
void station_open_info(struct station *station, struct fi_info *info);
void station_close(struct station *station);

fi_addr_t av_add(struct fid_av *av, const void *name);
/* Moves one checked datagram between two stations that use no prefix. */
void deliver(const struct station *from, fi_addr_t dest, const struct station *to);

#ifndef TEST_HARNESS_SOURCE
#define av_add(...) HERE(av_add(__VA_ARGS__))
#define deliver(...) HERE(deliver(__VA_ARGS__))
#endif

#endif
