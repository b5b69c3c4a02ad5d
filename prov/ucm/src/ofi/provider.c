/* SPDX-License-Identifier: BSD-2-Clause */
/* The entry point. Loading opens no device and starts no thread. */
#include "config.h"

#include "ofi/core/cntr.h"
#include "ofi/core/cq.h"
#include "ofi/core/eq.h"
#include "ofi/core/nosys.h"
#include "ofi/domain_ops.h"
#include "ofi/ep/pep.h"
#include "ofi/info/info.h"
#include "ofi/rdm/thread.h"
#include "util/log.h"
#include "util/settings.h"
#include "verbs/port_cache.h"

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int err = count < 0 || (count && !fids) ? ucm_fail(-FI_EINVAL, "bad list of fids") : 0;

	for (int i = 0; i < count && !err; i++) {
		if (fids[i] && fids[i]->fclass == FI_CLASS_CQ)
			err = ucm_cq_trywait(fids[i]);
		else if (fids[i] && fids[i]->fclass == FI_CLASS_EQ)
			err = ucm_eq_trywait(fids[i]);
		else if (fids[i] && fids[i]->fclass == FI_CLASS_CNTR)
			err = ucm_cntr_trywait(fids[i]);
		else
			err = ucm_fail(-FI_EINVAL, "only EQs, CQs and counters can be waited on");
	}
	return err;
}

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = ucm_domain_open,
	.passive_ep = ucm_pep_open,
	.eq_open = ucm_eq_open,
	.wait_open = ucm_no_wait_open,
	.trywait = fabric_trywait,
};

static int provider_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	if (!fabric)
		return ucm_fail(-FI_EINVAL, "no place for the fabric's fid");
	if (ucm_settings()->error[0])
		return ucm_fail(-FI_EINVAL, "%s", ucm_settings()->error);
	return ucm_fabric_open(&fabric_ops, fabric, context);
}

/*
 * How many times libfabric has registered the provider: the plug-in that answers as verbs does so
 * once more. libfabric's initialisation lock guards it.
 */
static unsigned int registrations;

static void provider_cleanup(void)
{
	if (--registrations)
		return;
	ucm_rdm_threads_unload();
	ucm_agents_unload();
	ucm_port_cache_unload();
	ucm_log_init(NULL);
}

static struct fi_provider provider = {
	.name = "ucm",
	.version = FI_VERSION(UCM_VERSION_MAJOR, UCM_VERSION_MINOR),
	.getinfo = ucm_getinfo,
	.fabric = provider_fabric,
	.cleanup = provider_cleanup,
};

FI_EXT_INI;

FI_EXT_INI
{
	if (registrations++)
		return &provider;
	/* libfabric skips a provider that is older than the API which a program asks for. */
	provider.fi_version = fi_version();
	ucm_log_init(&provider);
	ucm_settings_define(&provider);
	return &provider;
}
