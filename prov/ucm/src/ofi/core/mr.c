/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/mr.h"

#include <inttypes.h>
#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "base/macros.h"
#include "mem/mr_cache.h"
#include "ofi/core/domain.h"
#include "ofi/core/nosys.h"
#include "util/errors.h"
#include "util/log.h"
#include "util/settings.h"

/* libfabric's private flag for memory that its own layers register once. */
#define FLAG_NO_CACHE (UINT64_C(1) << 60)
/* FI_MR_DMABUF, which 1.17 lacks. With it the iov is not an iov. */
#define FLAG_DMABUF (UINT64_C(1) << 40)
#define UNSUPPORTED_FLAGS (FLAG_DMABUF | FI_HMEM_DEVICE_ONLY | FI_RMA_EVENT | FI_RMA_PMEM)
/* When rxm registers a message's buffer by itself, it requests a count with this bit set. */
#define RXM_OWN_KEY (UINT64_C(1) << 31)
#define RXM_KEY_LIMIT (UINT64_C(1) << 40) /* more than a count reaches; less than an address */

struct ucm_mr {
	struct fid_mr fid;
	struct ucm_domain *domain;
	struct ucm_registration *registration; /* NULL for a region of no bytes */
};

static int mr_close(struct fid *fid)
{
	struct ucm_mr *mr = ucm_container_of(fid, struct ucm_mr, fid.fid);

	if (mr->registration) {
		const int err = ucm_mr_cache_put(mr->domain->mr_cache, mr->registration);

		if (err)
			return ucm_verbs_error("ibv_dereg_mr", err);
	}
	atomic_fetch_sub(&mr->domain->refs, 1);
	free(mr);
	return 0;
}

static struct fi_ops mr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = mr_close,
	.bind = ucm_no_bind,
	.control = ucm_no_control,
	.ops_open = ucm_no_ops_open,
};

static unsigned int verbs_access(uint64_t access)
{
	unsigned int flags = 0;

	if (access & (FI_RECV | FI_READ))
		flags |= IBV_ACCESS_LOCAL_WRITE;
	if (access & FI_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		flags |=
		        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
	return flags;
}

/*
 * A key that the application gives to peers must cover its region alone and die with it. So of
 * the regions open to peers only rxm's own are cached, whose keys no application sees, and of
 * those only what peers cannot write. The user may waive this.
 */
static bool may_reuse(const struct ucm_domain *domain, uint64_t access, uint64_t requested_key,
                      uint64_t flags, const void *context)
{
	if (flags & FLAG_NO_CACHE)
		return false;
	if (!(access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) || ucm_settings()->mr_cache_remote)
		return true;
	return !(access & FI_REMOTE_WRITE) && domain->under_rxm && requested_key & RXM_OWN_KEY &&
	       requested_key < RXM_KEY_LIMIT && !context;
}

static int check_flags(uint64_t flags)
{
	if (flags & UNSUPPORTED_FLAGS)
		return ucm_fail(-FI_EBADFLAGS,
		                "fi_mr_reg: flags 0x%" PRIx64 " ask for device memory, dmabuf, "
		                "persistence or RMA events, which are not supported",
		                (uint64_t)(flags & UNSUPPORTED_FLAGS));
	return 0;
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
                  uint64_t requested_key, uint64_t flags, struct fid_mr **mr_fid, void *context)
{
	struct ucm_domain *domain = ucm_container_of(fid, struct ucm_domain, fid.fid);
	struct ucm_mr *mr;
	int err = check_flags(flags);

	if (err)
		return err;
	if (!mr_fid || offset)
		return ucm_fail(-FI_EINVAL, "fi_mr_reg: mr must not be NULL, and offset must be 0");
	if (domain->ep_type == FI_EP_RDM)
		return ucm_region_open(domain, buf, len, access, requested_key, mr_fid, context);
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;

	if (len) {
		const struct ibv_mr *keys;

		err = ucm_mr_cache_get(domain->mr_cache, buf, len, verbs_access(access),
		                       may_reuse(domain, access, requested_key, flags, context),
		                       &mr->registration);
		if (err) {
			free(mr);
			return ucm_verbs_error("ibv_reg_mr", err);
		}
		keys = ucm_registration_mr(mr->registration);
		mr->fid.mem_desc = (void *)(uintptr_t)keys->lkey;
		mr->fid.key = keys->rkey;
	}
	mr->fid.fid = (struct fid){ .fclass = FI_CLASS_MR, .context = context, .ops = &mr_fid_ops };
	mr->domain = domain;
	atomic_fetch_add(&domain->refs, 1);
	*mr_fid = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
                   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr_fid,
                   void *context)
{
	const int err = check_flags(flags);

	if (err)
		return err;
	if (count > 1 || (count && !iov))
		return ucm_fail(-FI_EINVAL, "fi_mr_regv: a region is one buffer; got %zu at %p",
		                count, (const void *)iov);
	return mr_reg(fid, count ? iov->iov_base : NULL, count ? iov->iov_len : 0, access, offset,
	              requested_key, flags, mr_fid, context);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                      struct fid_mr **mr_fid)
{
	const struct ucm_domain *domain = ucm_container_of(fid, struct ucm_domain, fid.fid);

	if (!attr)
		return ucm_fail(-FI_EINVAL, "fi_mr_regattr: attr is NULL");
	/* An older application's structure ends before the key. Without FI_HMEM, iface is unset. */
	if (domain->fabric->fid.api_version >= FI_VERSION(1, 5) && attr->auth_key_size)
		return ucm_fail(-FI_EINVAL, "fi_mr_regattr: authorization keys are not supported");
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
	               attr->requested_key, flags, mr_fid, attr->context);
}

struct fi_ops_mr ucm_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
