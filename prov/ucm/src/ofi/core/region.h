/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory regions of a domain for FI_EP_RDM. The target checks every access in software, so a
 * region is a row in a table: it pins nothing, and its key is the provider's or the program's.
 */
#ifndef UCM_OFI_CORE_REGION_H
#define UCM_OFI_CORE_REGION_H

#include <rdma/fi_domain.h>
#include <uthash.h>

#include "util/lock.h"

struct ucm_domain;

/* Fixed while it is open. */
struct ucm_region {
	struct fid_mr fid;
	struct ucm_domain *domain;
	uint8_t *base;
	uint64_t len;
	uint64_t start;  /* the address by which peers know its first byte */
	uint64_t access; /* FI_REMOTE_READ and FI_REMOTE_WRITE; with neither it is in no table */
	UT_hash_handle hh;
};

struct ucm_regions {
	int mr_mode;
	struct ucm_lock lock; /* guards the rest */
	struct ucm_region *by_key;
	uint64_t secret;
	uint64_t keys_made;
};

int ucm_regions_init(struct ucm_regions *regions, int mr_mode);
void ucm_regions_destroy(struct ucm_regions *regions);

int ucm_region_open(struct ucm_domain *domain, const void *buf, size_t len, uint64_t access,
                    uint64_t requested_key, struct fid_mr **fid, void *context);

/*
 * Finds the memory of a peer's access, or returns NULL. Hold the lock of an endpoint that is among
 * the domain's sources: the region stays open until that is released.
 */
void *ucm_region_map(struct ucm_regions *regions, uint64_t key, uint64_t addr, uint64_t len,
                     uint64_t access);

#endif
