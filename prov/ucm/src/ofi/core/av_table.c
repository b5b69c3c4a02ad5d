/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/av_table.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/av_entry.h"
#include "ofi/core/av_route.h"
#include "util/log.h"

/* A plain name has its port in place of the LID. */
static struct ucm_qp_key name_key(const struct ucm_av *av, const struct ucm_addr *name)
{
	struct ucm_qp_key plain = { .lid = name->port };

	if (ucm_addr_is_native(name))
		return ucm_qp_key_of(av->domain->dev, name->gid, name->lid, name->qpn);
	memcpy(plain.gid, name->gid, sizeof(plain.gid));
	return plain;
}

static struct ucm_av_entry *name_find(const struct ucm_av *av, const struct ucm_addr *name)
{
	const struct ucm_qp_key key = name_key(av, name);
	struct ucm_av_entry *entry;

	ucm_assert_held(&av->lock);
	HASH_FIND(hh, av->by_name, &key, sizeof(key), entry);
	return entry;
}

static int name_add(struct ucm_av *av, struct ucm_av_entry *entry)
{
	entry->key = name_key(av, &entry->name);
	HASH_ADD(hh, av->by_name, key, sizeof(entry->key), entry);
	return entry->hh.tbl ? 0 : -FI_ENOMEM;
}

int ucm_av_name(struct ucm_av *av, fi_addr_t addr, struct ucm_addr *name)
{
	const struct ucm_av_entry *entry;

	ucm_lock(&av->lock);
	entry = ucm_av_entry_find(av, addr);
	if (entry)
		*name = entry->name;
	ucm_unlock(&av->lock);
	return entry ? 0 : ucm_fail(-FI_EINVAL, "the address is not in the address vector");
}

fi_addr_t ucm_av_find(struct ucm_av *av, const struct ucm_addr *name)
{
	const struct ucm_av_entry *entry;
	fi_addr_t index;

	ucm_lock(&av->lock);
	entry = name_find(av, name);
	index = entry ? entry->index : FI_ADDR_NOTAVAIL;
	ucm_unlock(&av->lock);
	return index;
}

/* Moves first_free to the lowest free index, which a table must use. */
static int index_find(struct ucm_av *av)
{
	const size_t capacity = MAX(2 * av->capacity, 64);
	struct ucm_av_entry **entries;

	while (ucm_av_entry_find(av, av->first_free))
		av->first_free++;
	if (av->first_free < av->capacity)
		return 0;
	if (capacity > UCM_AV_ENTRIES_MAX)
		return ucm_fail(-FI_ENOSPC, "an address vector holds at most %d names",
		                UCM_AV_ENTRIES_MAX);
	entries = reallocarray(av->entries, capacity, sizeof(struct ucm_av_entry *));
	if (!entries)
		return -FI_ENOMEM;
	while (av->capacity < capacity)
		entries[av->capacity++] = NULL;
	av->entries = entries;
	return 0;
}

/* An RDM peer has one number, so a name that is inserted again gets the same, and is counted. */
static bool entry_repeat(struct ucm_av *av, const struct ucm_addr *name, fi_addr_t *index)
{
	struct ucm_av_entry *entry;

	ucm_lock(&av->lock);
	entry = name_find(av, name);
	if (entry) {
		entry->repeats++;
		*index = entry->index;
	}
	ucm_unlock(&av->lock);
	return entry;
}

static int entry_insert(struct ucm_av *av, const struct ucm_addr *name, fi_addr_t *index)
{
	struct ucm_av_entry *entry = calloc(1, sizeof(*entry));
	bool ask = false;
	int err;

	if (!entry)
		return -FI_ENOMEM;
	entry->av = av;
	entry->refs = 1;
	entry->name = *name;
	ucm_lock(&av->lock);
	err = index_find(av);
	if (!err)
		err = ucm_av_serves_rdm(av) ? name_add(av, entry) : ucm_av_route_open(entry, &ask);
	if (!err) {
		*index = entry->index = av->first_free;
		av->entries[entry->index] = entry;
	}
	ucm_unlock(&av->lock);
	if (err)
		free(entry);
	else if (ask)
		ucm_av_entry_ask(entry);
	return err;
}

int ucm_av_add(struct ucm_av *av, const struct ucm_addr *name, fi_addr_t *index)
{
	return entry_repeat(av, name, index) ? 0 : entry_insert(av, name, index);
}

int ucm_av_remove(struct ucm_av *av, fi_addr_t addr, bool all_repeats)
{
	const struct ucm_source *source;
	struct ucm_av_entry *entry;

	ucm_lock(&av->lock);
	entry = ucm_av_entry_find(av, addr);
	if (entry && entry->repeats && !all_repeats) {
		entry->repeats--;
		ucm_unlock(&av->lock);
		return 0;
	}
	if (entry) {
		av->entries[addr] = NULL;
		av->first_free = MIN(av->first_free, addr);
		if (ucm_av_serves_rdm(av))
			HASH_DEL(av->by_name, entry);
		else
			ucm_av_route_close(entry);
	}
	ucm_unlock(&av->lock);
	if (!entry)
		return -FI_EINVAL;
	LIST_FOREACH(source, &av->sources.all, link)
		source->ops->name_removed(source->ep, addr, &entry->name);
	ucm_av_entry_put(entry);
	return 0;
}
