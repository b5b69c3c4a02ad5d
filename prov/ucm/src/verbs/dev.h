/* SPDX-License-Identifier: BSD-2-Clause */
/* An open port, and the paths that lead from it. Thread-safe. */
#ifndef UCM_VERBS_DEV_H
#define UCM_VERBS_DEV_H

#include <limits.h>

#include "util/counters.h"
#include "util/lock.h"
#include "verbs/port.h"

#define UCM_GRH_SIZE 40
#define UCM_HOP_LIMIT 64
#define UCM_MTU_MAX 4096
#define UCM_QKEY 0x78654321U

/* The way to a remote port. It has no padding, so it can be hashed. */
struct ucm_path {
	uint8_t gid[16];
	uint8_t local_gid[16];
	uint16_t lid;
	uint8_t sl;
	uint8_t encap; /* enum ibv_gid_type */
};

struct ucm_dev {
	struct ibv_context *context;
	struct ucm_counters *counters;
	bool lid_routed;
	/* Rises when the port changes, which outdates the address handles made before. */
	atomic_uint generation;
	/* A bit for each LID from which a packet has come with a GRH. */
	atomic_uchar grh_lids[UCM_LID_MULTICAST / CHAR_BIT];
	struct ucm_lock lock; /* guards port.state; no other lock is taken under it */
	struct ucm_port port;
};

/* Functions that can fail log why and return a negative errno. */
int ucm_dev_open(const struct ucm_port *port, struct ucm_counters *counters, struct ucm_dev *dev);
void ucm_dev_close(struct ucm_dev *dev);
/* Reads the port's state again. */
int ucm_dev_refresh(struct ucm_dev *dev);

void ucm_dev_snapshot(struct ucm_dev *dev, struct ucm_port *port);
struct ibv_port_attr ucm_dev_port_attr(struct ucm_dev *dev);
uint16_t ucm_dev_pkey_index(struct ucm_dev *dev);
/*
 * The completion vector of the provider's own CQs. It spreads the interrupts of a host's processes.
 */
int ucm_dev_comp_vector(const struct ucm_dev *dev);
/* As ucm_port_name(). */
void ucm_dev_name(struct ucm_dev *dev, const uint8_t *gid, struct ucm_addr *name);

/* The path to a native name, from @local_gid if that can reach it. */
int ucm_dev_path_to(struct ucm_dev *dev, const struct ucm_addr *remote, const uint8_t local_gid[16],
                    struct ucm_path *path);
/* The path back to the sender of a datagram. False if the completion does not show it. */
bool ucm_dev_path_from(const struct ucm_dev *dev, const struct ibv_wc *wc,
                       const uint8_t grh[UCM_GRH_SIZE], struct ucm_path *path);
int ucm_dev_ah_attr(struct ucm_dev *dev, const struct ucm_path *path, struct ibv_ah_attr *attr);
enum ibv_mtu ucm_dev_path_mtu(struct ucm_dev *dev, const struct ucm_path *path);
/* Whether a verbs call that takes @path may wait for ARP, for seconds if the host is down. */
bool ucm_dev_path_needs_neighbour(const struct ucm_dev *dev, const struct ucm_path *path);

/* An InfiniBand port that sends a GRH may be a virtual function, which is reached only by one. */
void ucm_dev_note_sender(struct ucm_dev *dev, const struct ibv_wc *wc);

static inline bool ucm_dev_lid_needs_grh(const struct ucm_dev *dev, uint16_t lid)
{
	return lid && lid < UCM_LID_MULTICAST &&
	       (atomic_load_explicit(&dev->grh_lids[lid / CHAR_BIT], memory_order_relaxed) >>
	                lid % CHAR_BIT &
	        1);
}

#endif
