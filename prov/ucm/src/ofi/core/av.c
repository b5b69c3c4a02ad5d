/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/av.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#include "agent/listener.h"
#include "base/macros.h"
#include "ofi/core/nosys.h"
#include "util/host.h"
#include "util/log.h"
#include "util/os.h"

#define ENTRIES_MAX (1 << 24)
/* Nothing tells a sender that its peer has restarted, so it asks again while it sends. */
#define ANSWER_LIFETIME (2 * UCM_SECOND)
/* Peers that start together race to open their endpoints, so a first refusal is not believed. */
#define REFUSAL_GRACE (2 * UCM_SECOND)
#define REFUSAL_PAUSE (50 * UCM_MSEC)
/* How long after its insertion a plain name is sought for FI_SOURCE, with no send to prompt it. */
#define SEEK_TIME (30 * UCM_SECOND)
/* A datagram from an unknown sender causes at most this many look-ups from each queue. */
#define SUSPECTS 8

/* What a completion shows of a sender. In by_name, a plain name has its port in @lid and no QP. */
struct source {
	uint8_t gid[16];
	uint32_t lid;
	uint32_t qpn;
};

struct ucm_av_entry {
	struct ucm_av *av;
	fi_addr_t index;
	struct ucm_addr name;   /* as inserted */
	struct ucm_addr target; /* native; its QP number is 0 until known */
	struct ucm_ah_slot *slot;
	struct source source;
	UT_hash_handle hh;    /* in by_source or by_name if hh.tbl is set */
	unsigned int repeats; /* insertions of the same name after the first, in by_name */
	unsigned int refs; /* the table's, and one for each thread that is about to ask its host */
	bool removed;

	/* Of a plain name. */
	struct ucm_lookup lookup; /* under the agent's lock */
	struct ucm_av_queue *queue;
	TAILQ_ENTRY(ucm_av_entry) link;
	uint64_t ask_at;      /* UCM_NEVER while the question is out */
	uint64_t seek_until;  /* until when a refusal is followed by the next question */
	uint64_t doubt_until; /* when refusals start to count; 0 before the first */
	bool wanted;          /* a send is waiting for the outcome of the question */
	int err;              /* that outcome, until a send has reported it */
};

static struct source source_of(const struct ucm_av *av, const uint8_t gid[16], uint16_t lid,
                               uint32_t qpn)
{
	/* Senders that differ only in bits which the driver loses cannot be told apart. */
	struct source source = { .qpn = qpn & ~av->domain->dev->port.driver->src_qp_lost };

	if (av->domain->dev->lid_routed)
		source.lid = lid;
	else
		memcpy(source.gid, gid, sizeof(source.gid));
	return source;
}

static bool serves_rdm(const struct ucm_av *av)
{
	return av->domain->ep_type == FI_EP_RDM;
}

static struct source name_key(const struct ucm_av *av, const struct ucm_addr *name)
{
	const bool native = ucm_addr_is_native(name);
	struct source key = { .lid = name->port };

	if (native)
		key = (struct source){ .lid = av->domain->dev->lid_routed ? name->lid : 0,
			               .qpn = name->qpn };
	if (!native || !av->domain->dev->lid_routed)
		memcpy(key.gid, name->gid, sizeof(key.gid));
	return key;
}

static struct ucm_av_entry *name_find(const struct ucm_av *av, const struct ucm_addr *name)
{
	const struct source key = name_key(av, name);
	struct ucm_av_entry *entry;

	ucm_assert_held(&av->lock);
	HASH_FIND(hh, av->by_name, &key, sizeof(key), entry);
	return entry;
}

static int name_add(struct ucm_av *av, struct ucm_av_entry *entry)
{
	entry->source = name_key(av, &entry->name);
	HASH_ADD(hh, av->by_name, source, sizeof(entry->source), entry);
	return entry->hh.tbl ? 0 : -FI_ENOMEM;
}

/* Moves @entry to the end of @queue, or with NULL takes it off its own. */
static void entry_enqueue(struct ucm_av_entry *entry, struct ucm_av_queue *queue)
{
	ucm_assert_held(&entry->av->lock);
	if (entry->queue)
		TAILQ_REMOVE(entry->queue, entry, link);
	entry->queue = queue;
	if (queue)
		TAILQ_INSERT_TAIL(queue, entry, link);
}

static void target_clear(struct ucm_av *av, struct ucm_av_entry *entry)
{
	ucm_assert_held(&av->lock);
	if (entry->hh.tbl && serves_rdm(av))
		HASH_DEL(av->by_name, entry);
	else if (entry->hh.tbl)
		HASH_DEL(av->by_source, entry);
	if (entry->slot)
		ucm_ah_slot_detach(entry->slot);
	entry->hh.tbl = NULL;
	entry->slot = NULL;
	entry->target.qpn = 0;
}

static int target_set(struct ucm_av *av, struct ucm_av_entry *entry, const struct ucm_addr *target)
{
	target_clear(av, entry);
	entry->source = source_of(av, target->gid, target->lid, target->qpn);
	HASH_ADD(hh, av->by_source, source, sizeof(entry->source), entry);
	if (!entry->hh.tbl)
		return -FI_ENOMEM;
	entry->target = *target;
	return 0;
}

static struct ucm_av_entry *entry_find(const struct ucm_av *av, fi_addr_t addr)
{
	ucm_assert_held(&av->lock);
	return addr < av->capacity ? av->entries[addr] : NULL;
}

/* Takes the outcome of a question. Returns whether the next one is to follow at once. */
static bool outcome_take(struct ucm_av_entry *entry, int err, const struct ucm_addr *native)
{
	struct ucm_av *av = entry->av;
	const uint64_t now = ucm_now();
	bool refused;

	if (!err && memcmp(native, &entry->target, sizeof(*native)) != 0)
		err = target_set(av, entry, native);
	entry_enqueue(entry, entry->target.qpn ? &av->resolved : &av->unresolved);
	if (entry->target.qpn) {
		entry->ask_at = now + ANSWER_LIFETIME;
		entry->wanted = false;
		return false;
	}
	refused = err == -FI_ECONNREFUSED;
	if (entry->wanted && refused && !entry->doubt_until)
		entry->doubt_until = now + REFUSAL_GRACE;
	if (entry->wanted && (!refused || now >= entry->doubt_until)) {
		entry->ask_at = 0;
		entry->err = err;
		entry->wanted = false;
		return false;
	}
	if (refused && now < entry->seek_until)
		return true;
	entry->ask_at = now + REFUSAL_PAUSE;
	return false;
}

static bool entry_hear(struct ucm_av_entry *entry, int err, const struct ucm_addr *native)
{
	bool again;

	ucm_lock(&entry->av->lock);
	again = !entry->removed && outcome_take(entry, err, native);
	ucm_unlock(&entry->av->lock);
	return again;
}

static void lookup_done(struct ucm_lookup *lookup, int err, const struct ucm_addr *native)
{
	struct ucm_av_entry *entry = ucm_container_of(lookup, struct ucm_av_entry, lookup);

	if (!entry_hear(entry, err, native))
		return;
	err = ucm_agent_resolve_again(entry->av->domain->agent, &entry->name, lookup);
	if (err)
		entry_hear(entry, err, NULL);
}

static void entry_put(struct ucm_av_entry *entry)
{
	struct ucm_av *av = entry->av;
	bool last;

	ucm_lock(&av->lock);
	last = !--entry->refs;
	ucm_unlock(&av->lock);
	if (!last)
		return;
	if (!ucm_addr_is_native(&entry->name))
		ucm_agent_resolve_cancel(av->domain->agent, &entry->lookup);
	free(entry);
}

/* If a question about @entry is due, the caller must pass it to entry_ask() after unlocking. */
static bool entry_claim_question(struct ucm_av_entry *entry)
{
	ucm_assert_held(&entry->av->lock);
	if (entry->ask_at == UCM_NEVER || entry->ask_at > ucm_now())
		return false;
	entry->ask_at = UCM_NEVER;
	entry->refs++;
	return true;
}

static void entry_ask(struct ucm_av_entry *entry)
{
	const int err = ucm_agent_resolve(entry->av->domain->agent, &entry->name, &entry->lookup);

	if (err)
		entry_hear(entry, err, NULL);
	entry_put(entry);
}

/* May drop the lock meanwhile, after which @entry may be gone. */
static int entry_route(struct ucm_av *av, struct ucm_av_entry *entry, struct ucm_ah **ah,
                       uint32_t *qpn)
{
	if (!entry->slot) {
		struct ucm_path path;
		const int err = ucm_dev_path_to(av->domain->dev, &entry->target,
		                                av->domain->name.native.gid, &path);

		if (err)
			return err;
		entry->slot = ucm_ah_slot_attach(&av->handles, &path);
		if (!entry->slot)
			return -FI_ENOMEM;
	}
	*qpn = entry->target.qpn;
	return ucm_ah_slot_get(entry->slot, ah);
}

int ucm_av_route(struct ucm_av *av, fi_addr_t addr, struct ucm_ah **ah, uint32_t *qpn)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_av_entry *entry;
	bool ask = false;
	int err;

	ucm_lock(&av->lock);
	entry = entry_find(av, addr);
	if (!entry) {
		err = ucm_fail(-FI_EINVAL, "the address is not in the address vector");
	} else if (entry->err) {
		err = ucm_fail(entry->err, "%s: %s", ucm_addr_format(&entry->name, text),
		               fi_strerror(-entry->err));
		entry->err = 0;
	} else {
		ask = entry_claim_question(entry);
		entry->wanted = !entry->target.qpn;
		err = entry->wanted ? -FI_EAGAIN : entry_route(av, entry, ah, qpn);
	}
	ucm_unlock(&av->lock);
	if (ask)
		entry_ask(entry);
	ucm_ah_table_reap(&av->handles);
	return err;
}

/* Takes turns among the entries of @queue, and returns how many it stored in @claimed. */
static size_t suspects_claim(struct ucm_av_queue *queue, struct ucm_av_entry **claimed)
{
	size_t count = 0;

	for (size_t i = 0; i < SUSPECTS && !TAILQ_EMPTY(queue); i++) {
		struct ucm_av_entry *entry = TAILQ_FIRST(queue);

		entry_enqueue(entry, queue);
		if (entry_claim_question(entry))
			claimed[count++] = entry;
	}
	return count;
}

fi_addr_t ucm_av_source(struct ucm_av *av, const struct ucm_path *from, uint32_t qpn)
{
	const struct source source = source_of(av, from->gid, from->lid, qpn);
	struct ucm_av_entry *suspects[2 * SUSPECTS];
	const struct ucm_av_entry *entry;
	size_t count = 0;
	fi_addr_t index;

	ucm_lock(&av->lock);
	HASH_FIND(hh, av->by_source, &source, sizeof(source), entry);
	index = entry ? entry->index : FI_ADDR_NOTAVAIL;
	/* The sender may have a plain name here, and have restarted since the last look-up. */
	if (!entry) {
		count = suspects_claim(&av->unresolved, suspects);
		count += suspects_claim(&av->resolved, &suspects[count]);
	}
	ucm_unlock(&av->lock);
	for (size_t i = 0; i < count; i++)
		entry_ask(suspects[i]);
	return index;
}

int ucm_av_name(struct ucm_av *av, fi_addr_t addr, struct ucm_addr *name)
{
	const struct ucm_av_entry *entry;

	ucm_lock(&av->lock);
	entry = entry_find(av, addr);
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

	while (entry_find(av, av->first_free))
		av->first_free++;
	if (av->first_free < av->capacity)
		return 0;
	if (capacity > ENTRIES_MAX)
		return ucm_fail(-FI_ENOSPC, "an address vector holds at most %d names",
		                ENTRIES_MAX);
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
	const bool native = ucm_addr_is_native(name);
	/* A sender can be recognised only once its native name is known. */
	const bool seek = !native && (av->domain->caps & FI_SOURCE) && !serves_rdm(av);
	struct ucm_av_entry *entry = calloc(1, sizeof(*entry));
	bool ask = false;
	int err;

	if (!entry)
		return -FI_ENOMEM;
	entry->av = av;
	entry->refs = 1;
	entry->name = *name;
	entry->lookup.done = lookup_done;
	entry->ask_at = native ? UCM_NEVER : 0;
	entry->seek_until = seek ? ucm_now() + SEEK_TIME : 0;
	ucm_lock(&av->lock);
	err = index_find(av);
	if (!err && serves_rdm(av))
		err = name_add(av, entry);
	else if (!err && native)
		err = target_set(av, entry, name);
	if (!err) {
		*index = entry->index = av->first_free;
		av->entries[entry->index] = entry;
		entry_enqueue(entry, native ? NULL : &av->unresolved);
		ask = seek && entry_claim_question(entry);
	}
	ucm_unlock(&av->lock);
	if (err)
		free(entry);
	else if (ask)
		entry_ask(entry);
	return err;
}

static int entry_remove(struct ucm_av *av, fi_addr_t addr, bool all_repeats)
{
	const struct ucm_source *source;
	struct ucm_av_entry *entry;

	ucm_lock(&av->lock);
	entry = entry_find(av, addr);
	if (entry && entry->repeats && !all_repeats) {
		entry->repeats--;
		ucm_unlock(&av->lock);
		return 0;
	}
	if (entry) {
		av->entries[addr] = NULL;
		av->first_free = MIN(av->first_free, addr);
		entry->removed = true;
		entry_enqueue(entry, NULL);
		target_clear(av, entry);
	}
	ucm_unlock(&av->lock);
	if (!entry)
		return -FI_EINVAL;
	LIST_FOREACH(source, &av->sources.all, link)
		source->ops->name_removed(source->ep, addr, &entry->name);
	entry_put(entry);
	return 0;
}

/* Returns how many it inserted: 0 or 1. @result and @error may be NULL. */
static int name_insert(struct ucm_av *av, const void *addr, fi_addr_t *result, int *error)
{
	fi_addr_t index = FI_ADDR_NOTAVAIL;
	struct ucm_addr name;
	int err = ucm_peer_decode(addr, &name);

	ucm_lock(&av->sources.lock);
	if (!err && !entry_repeat(av, &name, &index))
		err = entry_insert(av, &name, &index);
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
	if (!list || count > ENTRIES_MAX)
		return ucm_fail(-FI_EINVAL, "insert a list of at most %d names", ENTRIES_MAX);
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
		if (entry_remove(av, addrs[i], false))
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
		(void)entry_remove(av, i, true);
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
