/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/hwcq.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/units.h"
#include "util/errors.h"
#include "util/os.h"

/* 4 MiB on mlx5, which like most drivers adds one entry and rounds up to a power of two. */
#define ENTRIES_MAX 65535U
/* How long a hardware CQ is polled every time after its last completion. */
#define BUSY_TIME (10 * UCM_MSEC)
/* In microseconds, and generous: polling an empty hardware CQ takes tens of nanoseconds. */
#define POLL_TIME 1

int ucm_hwcq_set_open(struct ucm_dev *dev, bool waitable, struct ucm_lock *lock,
                      struct ucm_hwcq_set *set)
{
	ucm_assert_may_block();
	*set = (struct ucm_hwcq_set){ .dev = dev, .lock = lock };
	TAILQ_INIT(&set->hwcqs);
	if (waitable) {
		int err;

		set->channel = ibv_create_comp_channel(dev->context);
		if (!set->channel)
			return ucm_verbs_error("ibv_create_comp_channel", errno);
		err = ucm_set_nonblocking(set->channel->fd);
		if (err) {
			ibv_destroy_comp_channel(set->channel);
			return err;
		}
	}
	return 0;
}

static void hwcq_destroy(struct ucm_hwcq *hwcq)
{
	ucm_assert_may_block();
	ibv_destroy_cq(hwcq->cq);
	free(hwcq);
}

void ucm_hwcq_set_close(struct ucm_hwcq_set *set)
{
	ucm_assert_may_block();
	for (struct ucm_hwcq *hwcq = TAILQ_FIRST(&set->hwcqs), *next; hwcq; hwcq = next) {
		next = TAILQ_NEXT(hwcq, link);
		hwcq_destroy(hwcq);
	}
	if (set->channel)
		ibv_destroy_comp_channel(set->channel);
}

static int hwcq_arm(struct ucm_hwcq *hwcq)
{
	const int err = ibv_req_notify_cq(hwcq->cq, 0);

	hwcq->armed = !err;
	return err ? ucm_verbs_error("ibv_req_notify_cq", err) : 0;
}

/* Tries @wanted entries, and then fewer down to @least. */
static int hwcq_create(struct ucm_hwcq_set *set, uint32_t least, size_t wanted,
                       struct ucm_hwcq **out)
{
	const size_t most = MIN(MAX(ENTRIES_MAX, least), (uint32_t)set->dev->port.attr.max_cqe);
	struct ucm_hwcq *hwcq = calloc(1, sizeof(*hwcq));
	int err;

	if (!hwcq)
		return -ENOMEM;
	ucm_assert_may_block();
	for (size_t size = MIN(wanted, most);; size = MAX(size / 2, least)) {
		hwcq->cq = ibv_create_cq(set->dev->context, (int)size, hwcq, set->channel,
		                         set->comp_vector);
		if (hwcq->cq) {
			*out = hwcq;
			return 0;
		}
		if (size <= least)
			break;
	}
	err = ucm_verbs_error("ibv_create_cq", errno);
	free(hwcq);
	return err;
}

static bool hwcq_fits(const struct ucm_hwcq *hwcq, uint32_t entries, const struct ibv_srq *srq)
{
	if (hwcq->reserved && (srq || hwcq->srq))
		return hwcq->srq == srq;
	return hwcq->reserved + entries <= (uint32_t)hwcq->cq->cqe;
}

/* The oldest that fits, so that the newer and larger ones get the chance to empty. */
static struct ucm_hwcq *hwcq_find(const struct ucm_hwcq_set *set, uint32_t entries,
                                  const struct ibv_srq *srq)
{
	struct ucm_hwcq *hwcq, *empty = NULL;

	TAILQ_FOREACH(hwcq, &set->hwcqs, link) {
		if (!hwcq_fits(hwcq, entries, srq))
			continue;
		if (!srq || hwcq->srq)
			return hwcq;
		empty = hwcq;
	}
	return empty;
}

static int hwcq_add(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq)
{
	/* A thread may be asleep on the channel already. */
	const int err = set->channel ? hwcq_arm(hwcq) : 0;

	if (err)
		return err;
	TAILQ_INSERT_TAIL(&set->hwcqs, hwcq, link);
	set->count++;
	set->capacity += (size_t)hwcq->cq->cqe;
	return 0;
}

static void hwcq_remove(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq)
{
	if (hwcq->chosen)
		SLIST_REMOVE(&set->chosen, hwcq, ucm_hwcq, chosen_link);
	if (set->next_in_turn == hwcq)
		set->next_in_turn = TAILQ_NEXT(hwcq, link);
	TAILQ_REMOVE(&set->hwcqs, hwcq, link);
	set->count--;
	set->capacity -= (size_t)hwcq->cq->cqe;
}

void ucm_hwcq_set_count_user(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq, int change)
{
	const unsigned int before = atomic_fetch_add(&hwcq->users, (unsigned int)change);

	if (!before || !(before + (unsigned int)change))
		set->used_count += (size_t)change;
}

static void hwcq_reserve(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq, uint32_t entries,
                         struct ibv_srq *srq)
{
	if (srq && !hwcq->srq) {
		set->capacity -= (size_t)hwcq->cq->cqe;
		/* A shared receive outlives the endpoint whose QP took it. */
		ucm_hwcq_set_count_user(set, hwcq, 1);
	}
	hwcq->srq = srq;
	hwcq->reserved += srq ? 1 : entries;
	set->reserved += srq ? 0 : entries;
}

int ucm_hwcq_set_reserve(struct ucm_hwcq_set *set, uint32_t entries, struct ibv_srq *srq,
                         struct ucm_hwcq **hwcq)
{
	struct ucm_hwcq *found, *made = NULL;
	int err;

	ucm_lock(set->lock);
	found = hwcq_find(set, entries, srq);
	if (!found) {
		ucm_unlock(set->lock);
		/* They grow fast, so that a program with few endpoints polls few. */
		err = hwcq_create(set, entries, srq ? entries : 2 * MAX(set->capacity, entries),
		                  &made);
		if (!made)
			return err;
		ucm_lock(set->lock);
		/* Another thread may have made one meanwhile. */
		found = hwcq_find(set, entries, srq);
	}
	err = found ? 0 : hwcq_add(set, made);
	if (!found && !err) {
		found = made;
		made = NULL;
	}
	if (found) {
		hwcq_reserve(set, found, entries, srq);
		*hwcq = found;
	}
	ucm_unlock(set->lock);
	if (made)
		hwcq_destroy(made);
	return err;
}

/* One empty hardware CQ is kept, or endpoints that come and go could each make and destroy one. */
static struct ucm_hwcq *hwcq_surplus(const struct ucm_hwcq_set *set, struct ucm_hwcq *emptied)
{
	struct ucm_hwcq *other;

	TAILQ_FOREACH(other, &set->hwcqs, link)
		if (other != emptied && !other->reserved)
			return other->cq->cqe > emptied->cq->cqe ? other : emptied;
	return NULL;
}

void ucm_hwcq_set_release(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq, uint32_t entries)
{
	struct ucm_hwcq *surplus = NULL;
	struct ibv_wc stale;

	ucm_lock(set->lock);
	hwcq->reserved -= hwcq->srq ? 1 : entries;
	set->reserved -= hwcq->srq ? 0 : entries;
	if (!hwcq->reserved) {
		if (hwcq->srq) {
			set->capacity += (size_t)hwcq->cq->cqe;
			ucm_hwcq_set_count_user(set, hwcq, -1);
		}
		hwcq->srq = NULL;
		/* Some drivers leave a destroyed QP's completions in the CQ. */
		while (ibv_poll_cq(hwcq->cq, 1, &stale) > 0)
			continue;
		surplus = hwcq_surplus(set, hwcq);
	}
	if (surplus)
		hwcq_remove(set, surplus);
	ucm_unlock(set->lock);
	if (surplus)
		hwcq_destroy(surplus);
}

bool ucm_hwcq_set_is_sparse(const struct ucm_hwcq_set *set)
{
	/* Even at best, one may be nearly empty and another quite so. */
	return set->capacity > 2 * (set->reserved + ENTRIES_MAX);
}

static void hwcq_choose(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq)
{
	if (!hwcq->chosen)
		SLIST_INSERT_HEAD(&set->chosen, hwcq, chosen_link);
	hwcq->chosen = true;
}

void ucm_hwcq_set_choose(struct ucm_hwcq_set *set, uint64_t now)
{
	struct ucm_hwcq *hwcq;

	ucm_assert_held(set->lock);
	for (struct ucm_hwcq **at = &SLIST_FIRST(&set->chosen); (hwcq = *at);) {
		hwcq->chosen = now - hwcq->completed_at < BUSY_TIME;
		if (hwcq->chosen)
			at = &SLIST_NEXT(hwcq, chosen_link);
		else
			*at = SLIST_NEXT(hwcq, chosen_link);
	}
	if (now - set->polled_at > set->count * POLL_TIME) {
		TAILQ_FOREACH(hwcq, &set->hwcqs, link)
			hwcq_choose(set, hwcq);
	} else {
		hwcq = set->next_in_turn ? set->next_in_turn : TAILQ_FIRST(&set->hwcqs);
		hwcq_choose(set, hwcq);
		set->next_in_turn = TAILQ_NEXT(hwcq, link);
	}
	set->polled_at = now;
}

int ucm_hwcq_set_arm(struct ucm_hwcq_set *set)
{
	struct ucm_hwcq *hwcq;
	size_t armed = 0;
	struct ibv_cq *cq;
	void *context;
	int err = 0;

	ucm_assert_held(set->lock);
	/* Each arming gives at most one event, so counting them saves a read that finds none. */
	TAILQ_FOREACH(hwcq, &set->hwcqs, link)
		armed += hwcq->armed;
	for (; armed && !ibv_get_cq_event(set->channel, &cq, &context); armed--) {
		/* If it has left the set, the acknowledgement lets another thread free it. */
		((struct ucm_hwcq *)context)->armed = false;
		ibv_ack_cq_events(cq, 1);
	}
	TAILQ_FOREACH(hwcq, &set->hwcqs, link)
		if (!hwcq->armed && !err)
			err = hwcq_arm(hwcq);
	set->polled_at = 0;
	return err;
}
