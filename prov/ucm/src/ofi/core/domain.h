/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain: a protection domain on one port. */
#ifndef UCM_OFI_CORE_DOMAIN_H
#define UCM_OFI_CORE_DOMAIN_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "base/macros.h"
#include "mem/mr_cache.h"
#include "ofi/core/fabric.h"
#include "ofi/core/name.h"
#include "ofi/core/region.h"
#include "ofi/core/sources.h"

/* What a domain offers of the layers above this one. */
struct ucm_domain_tables {
	struct fi_ops_domain *ops;
	struct fi_ops_mr *mr;
	/* The table that fi_open_ops() gives for @name, or NULL. */
	void *(*extension)(const char *name);
};

struct ucm_domain {
	struct fid_domain fid;
	struct ucm_fabric *fabric;
	struct ucm_agent *agent;
	struct ucm_dev *dev;
	struct ibv_pd *pd;
	struct ucm_mr_cache *mr_cache;
	atomic_size_t refs; /* open children */
	/* For endpoints that are bound to none. Set once, under the fabric's lock. */
	struct ucm_eq *_Atomic eq;
	struct ucm_name name;
	uint64_t caps;
	/* That of its fi_info. A domain has either FI_EP_RDM endpoints, or those of other types. */
	enum fi_ep_type ep_type;
	struct ucm_regions regions; /* for FI_EP_RDM, like the next */
	struct ucm_sources sources;
	const struct ucm_domain_tables *tables;
	/* Both are set by ofi_rxm before it opens anything else. */
	bool under_rxm;
	ssize_t (*send_credits)(struct fid_ep *ep, uint64_t credits);
};

int ucm_domain_create(struct fid_fabric *fabric, const struct fi_info *info,
                      const struct ucm_domain_tables *tables, struct fid_domain **fid,
                      void *context);
/* NULL if @fid is no domain of this provider. */
const struct ucm_port *ucm_domain_port(struct fid_domain *fid);

static inline struct ucm_domain *ucm_domain_of(struct fid_domain *fid)
{
	return ucm_container_of(fid, struct ucm_domain, fid);
}

#endif
