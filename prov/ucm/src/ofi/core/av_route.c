/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/av_route.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/av_entry.h"
#include "util/log.h"
#include "util/os.h"

/* Nothing tells a sender that its peer has restarted, so it asks again while it sends. */
#define ANSWER_LIFETIME (2 * UCM_SECOND)
/* Peers that start together race to open their endpoints, so a first refusal is not believed. */
#define REFUSAL_GRACE (2 * UCM_SECOND)
#define REFUSAL_PAUSE (50 * UCM_MSEC)
/* How long after its insertion a plain name is sought for FI_SOURCE, with no send to prompt it. */
#define SEEK_TIME (30 * UCM_SECOND)
/* A datagram from an unknown sender causes at most this many look-ups from each queue. */
#define SUSPECTS 8

/* Senders that differ only in bits which the driver loses cannot be told apart. */
static struct ucm_qp_key source_of(const struct ucm_av *av, const uint8_t gid[16], uint16_t lid,
                                   uint32_t qpn)
{
	const struct ucm_dev *dev = av->domain->dev;

	return ucm_qp_key_of(dev, gid, lid, qpn & ~dev->port.driver->src_qp_lost);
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
	if (entry->hh.tbl)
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
	entry->key = source_of(av, target->gid, target->lid, target->qpn);
	HASH_ADD(hh, av->by_source, key, sizeof(entry->key), entry);
	if (!entry->hh.tbl)
		return -FI_ENOMEM;
	entry->target = *target;
	return 0;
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

void ucm_av_entry_put(struct ucm_av_entry *entry)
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

/* If this returns true, the caller must pass @entry to ucm_av_entry_ask() after unlocking. */
static bool entry_claim_question(struct ucm_av_entry *entry)
{
	ucm_assert_held(&entry->av->lock);
	if (entry->ask_at == UCM_NEVER || entry->ask_at > ucm_now())
		return false;
	entry->ask_at = UCM_NEVER;
	entry->refs++;
	return true;
}

void ucm_av_entry_ask(struct ucm_av_entry *entry)
{
	const int err = ucm_agent_resolve(entry->av->domain->agent, &entry->name, &entry->lookup);

	if (err)
		entry_hear(entry, err, NULL);
	ucm_av_entry_put(entry);
}

int ucm_av_route_open(struct ucm_av_entry *entry, bool *ask)
{
	struct ucm_av *av = entry->av;

	if (ucm_addr_is_native(&entry->name)) {
		entry->ask_at = UCM_NEVER;
		return target_set(av, entry, &entry->name);
	}
	entry->lookup.done = lookup_done;
	entry_enqueue(entry, &av->unresolved);
	/* A sender can be recognised only once its native name is known. */
	if (av->domain->caps & FI_SOURCE) {
		entry->seek_until = ucm_now() + SEEK_TIME;
		*ask = entry_claim_question(entry);
	}
	return 0;
}

void ucm_av_route_close(struct ucm_av_entry *entry)
{
	entry->removed = true;
	entry_enqueue(entry, NULL);
	target_clear(entry->av, entry);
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
	entry = ucm_av_entry_find(av, addr);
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
		ucm_av_entry_ask(entry);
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
	const struct ucm_qp_key source = source_of(av, from->gid, from->lid, qpn);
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
		ucm_av_entry_ask(suspects[i]);
	return index;
}
