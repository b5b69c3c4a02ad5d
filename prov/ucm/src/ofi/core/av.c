/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/av.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/av_table.h"
#include "ofi/core/nosys.h"
#include "util/host.h"
#include "util/log.h"

/* Returns how many it inserted: 0 or 1. @result and @error may be NULL. */
static int name_insert(struct ucm_av *av, const void *addr, fi_addr_t *result, int *error)
{
	fi_addr_t index = FI_ADDR_NOTAVAIL;
	struct ucm_addr name;
	int err = ucm_peer_decode(addr, &name);

	ucm_lock(&av->sources.lock);
	if (!err)
		err = ucm_av_add(av, &name, &index);
	ucm_unlock(&av->sources.lock);
	if (result)
		*result = index;
	if (error)
		*error = -err;
	return !err;
}

static int insert_flags_check(uint64_t flags, const void *context)
{
	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return ucm_fail(-FI_EBADFLAGS, "the insertion has flags that are not supported");
	if ((flags & FI_SYNC_ERR) && !context)
		return ucm_fail(-FI_EINVAL, "FI_SYNC_ERR needs a place for the errors");
	return 0;
}

/* Names in a list are as long as the first says; if that is no sockaddr, as the domain's are. */
static size_t list_stride(const struct ucm_av *av, const void *list)
{
	sa_family_t family;

	memcpy(&family, list, sizeof(family));
	return family == AF_INET || (family != AF_INET6 && av->domain->name.short_form)
	               ? sizeof(struct sockaddr_in)
	               : sizeof(struct sockaddr_in6);
}

static int av_insert(struct fid_av *fid, const void *list, size_t count, fi_addr_t *results,
                     uint64_t flags, void *context)
{
	struct ucm_av *av = ucm_container_of(fid, struct ucm_av, fid);
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	int inserted = insert_flags_check(flags, context);

	if (inserted || !count)
		return inserted;
	if (!list || count > UCM_AV_ENTRIES_MAX)
		return ucm_fail(-FI_EINVAL, "insert a list of at most %d names",
		                UCM_AV_ENTRIES_MAX);
	for (size_t i = 0, stride = list_stride(av, list); i < count; i++) {
		union ucm_sockaddr name = { .in6 = { 0 } };

		memcpy(&name, (const char *)list + i * stride, stride);
		inserted += name_insert(av, &name, results ? &results[i] : NULL,
		                        errors ? &errors[i] : NULL);
	}
	return inserted;
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service,
                        fi_addr_t *result, uint64_t flags, void *context)
{
	struct ucm_av *av = ucm_container_of(fid, struct ucm_av, fid);
	union ucm_sockaddr sockaddr;
	struct ucm_addr name;
	int err = insert_flags_check(flags, context);

	if (result)
		*result = FI_ADDR_NOTAVAIL;
	if (!err)
		err = ucm_host_parse(node, service,
		                     av->domain->name.short_form ? AF_INET : AF_UNSPEC, 0, &name);
	if (err)
		return err;
	ucm_addr_encode(&name, true, &sockaddr);
	return name_insert(av, &sockaddr, result, flags & FI_SYNC_ERR ? context : NULL);
}

static int av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags)
{
	struct ucm_av *av = ucm_container_of(fid, struct ucm_av, fid);
	int err = 0;

	if (flags || (count && !addrs))
		return ucm_fail(-FI_EINVAL, "fi_av_remove takes a list and no flags");
	ucm_lock(&av->sources.lock);
	for (size_t i = 0; i < count; i++)
		if (ucm_av_remove(av, addrs[i], false))
			err = ucm_fail(-FI_EINVAL, "the address is not in the address vector");
	ucm_unlock(&av->sources.lock);
	ucm_ah_table_reap(&av->handles);
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t addr, void *buf, size_t *len)
{
	struct ucm_av *av = ucm_container_of(fid, struct ucm_av, fid);
	struct ucm_addr name;
	int err = ucm_av_name(av, addr, &name);

	if (!err)
		err = ucm_addr_copy_out(&name, av->domain->name.short_form, buf, len);
	/* Unlike fi_getname(), this truncates without complaint. */
	return err == -FI_ETOOSMALL ? 0 : err;
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	char text[UCM_ADDR_TEXT_MAX] = "(not an address)";
	struct ucm_addr name;

	if (!len)
		return NULL;
	if (addr && !ucm_addr_decode(addr, SIZE_MAX, &name))
		ucm_addr_format(&name, text);
	*len = (size_t)snprintf(buf, buf ? *len : 0, "%s", text) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct ucm_av *av = ucm_container_of(fid, struct ucm_av, fid.fid);

	if (av->refs)
		return ucm_fail(-FI_EBUSY, "endpoints are still bound to the address vector");
	for (size_t i = 0; i < av->capacity; i++)
		(void)ucm_av_remove(av, i, true);
	ucm_sources_destroy(&av->sources);
	ucm_ah_table_close(&av->handles);
	free(av->entries);
	ucm_lock_destroy(&av->lock);
	av->domain->refs--;
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = av_close,
	.bind = ucm_no_bind,
	.control = ucm_no_control,
	.ops_open = ucm_no_ops_open,
};

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = ucm_no_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
};

int ucm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
                void *context)
{
	struct ucm_av *av;

	if (!attr || !fid || attr->type > FI_AV_TABLE)
		return ucm_fail(-FI_EINVAL, "an AV needs a known type and a place for its fid");
	if (attr->name || attr->rx_ctx_bits || (attr->flags & ~FI_SYMMETRIC))
		return ucm_fail(-FI_ENOSYS,
		                "shared and asynchronous address vectors are not supported");
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid = (struct fid_av){ { FI_CLASS_AV, context, &av_fid_ops }, &av_ops };
	av->domain = ucm_domain_of(domain);
	av->domain->refs++;
	ucm_sources_init(&av->sources);
	ucm_lock_init(&av->lock, UCM_RANK_TABLE);
	TAILQ_INIT(&av->unresolved);
	TAILQ_INIT(&av->resolved);
	ucm_ah_table_init(&av->handles, av->domain->agent, av->domain->pd, &av->lock);
	*fid = &av->fid;
	return 0;
}

int ucm_av_hold(struct fid *fid, const struct ucm_domain *domain, struct ucm_av **av)
{
	struct ucm_av *found = ucm_container_of(fid, struct ucm_av, fid.fid);

	if (*av || fid->ops != &av_fid_ops || found->domain != domain)
		return ucm_fail(-FI_EINVAL,
		                "an endpoint takes one address vector, of its own domain");
	found->refs++;
	*av = found;
	return 0;
}
