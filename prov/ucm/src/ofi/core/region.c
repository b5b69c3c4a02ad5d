/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/region.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"
#include "ofi/core/domain.h"
#include "ofi/core/nosys.h"
#include "util/compat.h"
#include "util/log.h"
#include "util/os.h"

int ucm_regions_init(struct ucm_regions *regions, int mr_mode)
{
	*regions = (struct ucm_regions){ .mr_mode = mr_mode & UCM_MR_BASIC ? UCM_MR_TARGET_MODE
		                                                           : mr_mode };
	ucm_lock_init(&regions->lock, UCM_RANK_LEAF);
	return ucm_random(&regions->secret, sizeof(regions->secret));
}

void ucm_regions_destroy(struct ucm_regions *regions)
{
	ucm_lock_destroy(&regions->lock);
}

static struct ucm_region *find(const struct ucm_regions *regions, uint64_t key)
{
	struct ucm_region *region;

	ucm_assert_held(&regions->lock);
	HASH_FIND(hh, regions->by_key, &key, sizeof(key), region);
	return region;
}

void *ucm_region_map(struct ucm_regions *regions, uint64_t key, uint64_t addr, uint64_t len,
                     uint64_t access)
{
	const struct ucm_region *region;
	uint64_t offset;

	ucm_lock_fast(&regions->lock);
	region = find(regions, key);
	ucm_unlock_fast(&regions->lock);
	if (!region || (access & ~region->access))
		return NULL;
	offset = addr - region->start;
	if (addr < region->start || offset > region->len || len > region->len - offset)
		return NULL;
	return (void *)((uintptr_t)region->base + offset);
}

static int region_close(struct fid *fid)
{
	struct ucm_region *region = ucm_container_of(fid, struct ucm_region, fid.fid);
	struct ucm_domain *domain = region->domain;
	const struct ucm_source *source;

	if (region->access) {
		ucm_lock(&domain->regions.lock);
		HASH_DEL(domain->regions.by_key, region);
		ucm_unlock(&domain->regions.lock);
		ucm_lock(&domain->sources.lock);
		LIST_FOREACH(source, &domain->sources.all, link)
			source->ops->region_closed(source->ep, region);
		ucm_unlock(&domain->sources.lock);
	}
	domain->refs--;
	free(region);
	return 0;
}

static struct fi_ops region_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = region_close,
	.bind = ucm_no_bind,
	.control = ucm_no_control,
	.ops_open = ucm_no_ops_open,
};

static int publish(struct ucm_regions *regions, struct ucm_region *region)
{
	int err = 0;

	ucm_lock(&regions->lock);
	/* No key comes twice, so a stale one finds nothing. */
	if (regions->mr_mode & FI_MR_PROV_KEY)
		region->fid.key = ucm_stir(regions->secret + ++regions->keys_made);
	if (find(regions, region->fid.key)) {
		err = ucm_fail(-FI_ENOKEY, "fi_mr_reg: key %#" PRIx64 " is in use",
		               region->fid.key);
	} else {
		HASH_ADD(hh, regions->by_key, fid.key, sizeof(region->fid.key), region);
		err = region->hh.tbl ? 0 : -FI_ENOMEM;
	}
	ucm_unlock(&regions->lock);
	return err;
}

/* msync() changes nothing with MS_ASYNC, and fails if the range has a hole. */
static bool is_mapped(const void *buf, size_t len)
{
	const uintptr_t skew = (uintptr_t)buf % (uintptr_t)sysconf(_SC_PAGESIZE);

	return !len || !msync((void *)((uintptr_t)buf - skew), len + skew, MS_ASYNC);
}

int ucm_region_open(struct ucm_domain *domain, const void *buf, size_t len, uint64_t access,
                    uint64_t requested_key, struct fid_mr **fid, void *context)
{
	struct ucm_regions *regions = &domain->regions;
	struct ucm_region *region;
	int err;
	UCM_DEFER_CANCEL;

	access &= FI_REMOTE_READ | FI_REMOTE_WRITE;
	if (len > UINTPTR_MAX - (uintptr_t)buf ||
	    (access && (regions->mr_mode & FI_MR_ALLOCATED) && !is_mapped(buf, len)))
		return ucm_fail(-FI_EFAULT, "fi_mr_reg: %zu bytes at %p are not all mapped", len,
		                buf);
	region = malloc(sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	*region = (struct ucm_region){
		.fid = { { FI_CLASS_MR, context, &region_fid_ops }, region, requested_key },
		.domain = domain,
		.base = (uint8_t *)buf,
		.len = len,
		.start = regions->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buf : 0,
		.access = access,
	};
	err = access ? publish(regions, region) : 0;
	if (err) {
		free(region);
		return err;
	}
	domain->refs++;
	*fid = &region->fid;
	return 0;
}
