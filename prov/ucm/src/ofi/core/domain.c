/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/domain.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/eq.h"
#include "ofi/core/nosys.h"
#include "util/errors.h"
#include "util/log.h"
#include "util/settings.h"

static int counter_read(struct fid_domain *fid, const char *name, uint64_t *value)
{
	if (!fid || !name || !value)
		return ucm_fail(-FI_EINVAL, "reading a counter needs a domain, a name and a place");
	for (size_t i = 0; ucm_stats_counter_name(i); i++) {
		if (!strcmp(name, ucm_stats_counter_name(i))) {
			*value = ucm_agent_counter(ucm_domain_of(fid)->agent, i);
			return 0;
		}
	}
	return ucm_fail(-FI_ENOENT, "no counter is named \"%s\"", name);
}

static struct fi_ucm_ops_counters counter_ops = {
	.size = sizeof(struct fi_ucm_ops_counters),
	.name = ucm_stats_counter_name,
	.read = counter_read,
};

static int domain_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
                           void *context)
{
	const struct ucm_domain *domain = ucm_container_of(fid, struct ucm_domain, fid.fid);
	void *found;

	if (!name || !ops)
		return ucm_fail(-FI_EINVAL, "fi_open_ops needs a name and a place for the table");
	found = strcmp(name, FI_UCM_COUNTER_OPS) ? domain->tables->extension(name) : &counter_ops;
	if (!found)
		return -FI_ENOSYS;
	*ops = found;
	return 0;
}

static void domain_free(struct ucm_domain *domain)
{
	struct ucm_eq *eq = domain->eq;

	if (eq)
		eq->refs--;
	if (domain->mr_cache)
		ucm_mr_cache_destroy(domain->mr_cache);
	ucm_assert_may_block();
	if (domain->pd)
		ibv_dealloc_pd(domain->pd);
	ucm_regions_destroy(&domain->regions);
	ucm_sources_destroy(&domain->sources);
	domain->fabric->refs--;
	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct ucm_domain *domain = ucm_container_of(fid, struct ucm_domain, fid.fid);
	UCM_DEFER_CANCEL;

	if (domain->refs)
		return ucm_fail(-FI_EBUSY, "the domain still has open objects");
	domain_free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct ucm_domain *domain = ucm_container_of(fid, struct ucm_domain, fid.fid);
	struct ucm_eq *eq;
	int err;

	if (flags)
		return ucm_fail(-FI_ENOSYS, "memory registration is always synchronous");
	ucm_lock(&domain->fabric->lock);
	eq = domain->eq;
	err = ucm_eq_hold(bound, &eq);
	domain->eq = eq;
	ucm_unlock(&domain->fabric->lock);
	return err;
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = ucm_no_control,
	.ops_open = domain_ops_open,
};

static int domain_init(struct ucm_domain *domain, const struct fi_info *info)
{
	int err = ucm_regions_init(&domain->regions,
	                           info->domain_attr ? info->domain_attr->mr_mode : 0);

	ucm_sources_init(&domain->sources);
	if (!err)
		err = ucm_fabric_agent(domain->fabric, info, &domain->agent);
	if (!err)
		err = ucm_name_from_info(domain->agent, info, &domain->name);
	if (err)
		return err;
	domain->dev = ucm_agent_dev(domain->agent);
	domain->caps = info->caps;
	domain->ep_type = info->ep_attr ? info->ep_attr->type : FI_EP_UNSPEC;
	if (!info->handle)
		ucm_fabric_choose(domain->fabric, domain->agent);
	ucm_assert_may_block();
	domain->pd = ibv_alloc_pd(domain->dev->context);
	if (!domain->pd)
		return ucm_verbs_error("ibv_alloc_pd", errno);
	return ucm_mr_cache_create(domain->pd, ucm_settings()->mr_cache_count,
	                           ucm_settings()->mr_cache_size, domain->dev->counters,
	                           &domain->mr_cache);
}

int ucm_domain_create(struct fid_fabric *fabric, const struct fi_info *info,
                      const struct ucm_domain_tables *tables, struct fid_domain **fid,
                      void *context)
{
	struct ucm_domain *domain;
	int err;
	UCM_DEFER_CANCEL;

	if (!info || !fid)
		return ucm_fail(-FI_EINVAL, "a domain needs an fi_info and a place for its fid");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->fid = (struct fid_domain){
		.fid = { FI_CLASS_DOMAIN, context, &domain_fid_ops },
		.ops = tables->ops,
		.mr = tables->mr,
	};
	domain->tables = tables;
	domain->fabric = ucm_container_of(fabric, struct ucm_fabric, fid);
	domain->fabric->refs++;
	err = domain_init(domain, info);
	if (err)
		domain_free(domain);
	else
		*fid = &domain->fid;
	return err;
}

const struct ucm_port *ucm_domain_port(struct fid_domain *fid)
{
	return fid->fid.ops == &domain_fid_ops ? &ucm_domain_of(fid)->dev->port : NULL;
}
