/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/fabric.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/nosys.h"
#include "util/log.h"
#include "verbs/port_cache.h"

static int agent_add(struct ucm_fabric *fabric, const char *domain, struct ucm_agent **agent)
{
	struct ucm_port port;
	int err;

	for (size_t i = 0; i < fabric->agent_count; i++) {
		*agent = fabric->agents[i];
		if (ucm_port_is_named(&ucm_agent_dev(*agent)->port, domain) &&
		    !ucm_agent_is_dead(*agent))
			return 0;
	}
	if (fabric->agent_count == UCM_FABRIC_PORTS_MAX)
		return ucm_fail(-FI_ENOSPC, "a fabric holds at most %d ports",
		                UCM_FABRIC_PORTS_MAX);
	err = ucm_port_cache_find(domain, &port);
	if (!err)
		err = ucm_agent_get(&port, agent);
	if (err)
		return err;
	fabric->agents[fabric->agent_count] = *agent;
	fabric->agent_count++;
	return 0;
}

int ucm_fabric_agent(struct ucm_fabric *fabric, const struct fi_info *info,
                     struct ucm_agent **agent)
{
	int err;

	if (!info || !info->domain_attr || !info->domain_attr->name)
		return ucm_fail(-FI_EINVAL, "the fi_info names no domain");
	ucm_lock(&fabric->lock);
	err = agent_add(fabric, info->domain_attr->name, agent);
	ucm_unlock(&fabric->lock);
	return err;
}

void ucm_fabric_choose(struct ucm_fabric *fabric, const struct ucm_agent *agent)
{
	for (size_t i = 0; i < fabric->agent_count; i++) {
		if (fabric->agents[i] == agent)
			fabric->chosen |= UINT64_C(1) << i;
	}
}

bool ucm_fabric_may_use(const struct ucm_fabric *fabric, const char *port)
{
	const uint64_t chosen = fabric->chosen;

	for (size_t i = 0; i < fabric->agent_count; i++) {
		if ((chosen >> i & 1) && !strcmp(ucm_agent_dev(fabric->agents[i])->port.name, port))
			return true;
	}
	return !chosen;
}

static int fabric_close(struct fid *fid)
{
	struct ucm_fabric *fabric = ucm_container_of(fid, struct ucm_fabric, fid.fid);
	UCM_DEFER_CANCEL;

	if (fabric->refs)
		return ucm_fail(-FI_EBUSY, "the fabric still has open objects");
	for (size_t i = 0; i < fabric->agent_count; i++)
		ucm_agent_put(fabric->agents[i]);
	ucm_lock_destroy(&fabric->lock);
	free(fabric);
	return 0;
}

static struct fi_ops fabric_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = fabric_close,
	.bind = ucm_no_bind,
	.control = ucm_no_control,
	.ops_open = ucm_no_ops_open,
};

int ucm_fabric_open(struct fi_ops_fabric *ops, struct fid_fabric **fid, void *context)
{
	struct ucm_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &fabric_fid_ops };
	fabric->fid.ops = ops;
	ucm_lock_init(&fabric->lock, UCM_RANK_FABRIC);
	*fid = &fabric->fid;
	return 0;
}
