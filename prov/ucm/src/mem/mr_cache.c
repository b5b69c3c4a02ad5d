/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "base/macros.h"
#include "mem/watch.h"
#include "util/lock.h"
#include "util/settings.h"

#define REUSABLE_ACCESS                                                   \
	((unsigned int)(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | \
	                IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))

struct slot {
	struct ucm_range range;
	struct ucm_registration *registration;
};

/*
 * The reusable registrations with one kind of access. None contains another, so their starts and
 * their ends are in the same order, and one binary search finds a container or all overlaps.
 */
struct index {
	struct slot *slots;
	size_t count;
	size_t capacity;
};

struct ucm_registration {
	struct ibv_mr *mr;
	struct ucm_range range;
	uint64_t faults; /* the process's count just after registering, for UCM_MR_CHECK_FAULTS */
	/* These are under the cache's lock. */
	bool changed;        /* while it was pending */
	struct index *index; /* NULL if nobody else will be given it */
	size_t users;
	TAILQ_ENTRY(ucm_registration) link; /* pending, idle or dead */
};

TAILQ_HEAD(registration_queue, ucm_registration);

struct ucm_mr_cache {
	struct ibv_pd *pd;
	struct ucm_counters *counters;
	size_t max_count;
	size_t max_bytes;
	enum ucm_mr_check check;

	/* Guards the rest. It is not held while the adapter registers or deregisters. */
	struct ucm_lock lock;
	struct ucm_mem_watch watch;
	struct index indexes[REUSABLE_ACCESS + 1];
	struct registration_queue pending; /* watched, and being registered */
	struct registration_queue idle;    /* longest unused first */
	size_t idle_count;
	size_t idle_bytes;
	struct registration_queue dead; /* to deregister once the lock is dropped */
};

/* The first slot that ends after @addr. */
static size_t index_search(const struct index *index, uintptr_t addr)
{
	size_t low = 0, high = index->count;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (index->slots[middle].range.end > addr)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static struct ucm_registration *index_find(const struct index *index, struct ucm_range range)
{
	const size_t at = index_search(index, range.end - 1);

	if (at == index->count || !ucm_range_contains(index->slots[at].range, range))
		return NULL;
	return index->slots[at].registration;
}

static bool index_reserve(struct index *index)
{
	const size_t capacity = MAX(2 * index->capacity, 16);
	struct slot *slots;

	if (index->count < index->capacity)
		return true;
	slots = reallocarray(index->slots, capacity, sizeof(*slots));
	if (!slots)
		return false;
	index->slots = slots;
	index->capacity = capacity;
	return true;
}

static size_t pinned_bytes(struct ucm_range range)
{
	const struct ucm_range pages = ucm_range_pages(range);

	return pages.end - pages.start;
}

static void idle_remove(struct ucm_mr_cache *cache, struct ucm_registration *registration)
{
	TAILQ_REMOVE(&cache->idle, registration, link);
	cache->idle_count--;
	cache->idle_bytes -= pinned_bytes(registration->range);
}

/* Ends reuse of the slots from @first up to @end. Those in use live on until they are put. */
static void retire(struct ucm_mr_cache *cache, struct index *index, size_t first, size_t end)
{
	if (first == end)
		return;
	for (size_t at = first; at < end; at++) {
		struct ucm_registration *registration = index->slots[at].registration;

		registration->index = NULL;
		if (!registration->users) {
			idle_remove(cache, registration);
			TAILQ_INSERT_TAIL(&cache->dead, registration, link);
		}
	}
	memmove(&index->slots[first], &index->slots[end],
	        (index->count - end) * sizeof(struct slot));
	index->count -= end - first;
}

static void trim(struct ucm_mr_cache *cache, size_t max_count)
{
	while (cache->idle_count > max_count || cache->idle_bytes > cache->max_bytes) {
		const struct ucm_registration *oldest = TAILQ_FIRST(&cache->idle);
		const size_t at = index_search(oldest->index, oldest->range.end - 1);

		retire(cache, oldest->index, at, at + 1);
	}
}

static void invalidate(struct ucm_mem_watch *watch, struct ucm_range range)
{
	struct ucm_mr_cache *cache = ucm_container_of(watch, struct ucm_mr_cache, watch);
	struct ucm_registration *pending;

	TAILQ_FOREACH(pending, &cache->pending, link)
		pending->changed |= ucm_range_overlaps(pending->range, range);
	for (size_t access = 0; access < ARRAY_SIZE(cache->indexes); access++) {
		struct index *index = &cache->indexes[access];
		const size_t first = index_search(index, range.start);
		size_t end = first;

		for (; end < index->count && index->slots[end].range.start < range.end; end++)
			ucm_count(&cache->counters->mr_cache_invalidations);
		retire(cache, index, first, end);
	}
}

/* Does nothing without memory, or if another thread has added one that covers the range. */
static void index_add(struct ucm_mr_cache *cache, struct index *index,
                      struct ucm_registration *registration)
{
	const struct ucm_range range = registration->range;
	const size_t end = index_search(index, range.end);
	size_t at = end;

	if (index_find(index, range) || !index_reserve(index))
		return;
	while (at && index->slots[at - 1].range.start >= range.start)
		at--;
	retire(cache, index, at, end);
	memmove(&index->slots[at + 1], &index->slots[at],
	        (index->count - at) * sizeof(struct slot));
	index->slots[at] = (struct slot){ range, registration };
	index->count++;
	registration->index = index;
}

static int deregister(struct ucm_registration *registration)
{
	int err;

	ucm_assert_may_block();
	err = ibv_dereg_mr(registration->mr);
	if (!err)
		free(registration);
	return -abs(err);
}

/* Returns whether anything was deregistered. */
static bool unlock_and_reap(struct ucm_mr_cache *cache)
{
	struct ucm_registration *dead = TAILQ_FIRST(&cache->dead);
	const bool any = dead;

	TAILQ_INIT(&cache->dead);
	ucm_unlock(&cache->lock);
	while (dead) {
		struct ucm_registration *next = TAILQ_NEXT(dead, link);

		ucm_assert_may_block();
		/* Nobody is left to tell; the kernel frees the region with the device. */
		(void)ibv_dereg_mr(dead->mr);
		free(dead);
		dead = next;
	}
	return any;
}

enum ucm_mr_check ucm_mr_cache_check(void)
{
	if (ucm_settings()->mr_cache_check != UCM_UNSET)
		return (enum ucm_mr_check)ucm_settings()->mr_cache_check;
	return ucm_mem_has_guard_pages() ? UCM_MR_CHECK_FAULTS : UCM_MR_CHECK_WATCH;
}

int ucm_mr_cache_create(struct ibv_pd *pd, size_t max_count, size_t max_bytes,
                        struct ucm_counters *counters, struct ucm_mr_cache **cache)
{
	struct ucm_mr_cache *created = calloc(1, sizeof(*created));
	struct rlimit memlock;

	if (!created)
		return -ENOMEM;
	if (!getrlimit(RLIMIT_MEMLOCK, &memlock))
		max_bytes = MIN(max_bytes, memlock.rlim_cur / 2);
	created->pd = pd;
	created->counters = counters;
	created->max_count = max_count;
	created->max_bytes = max_count ? max_bytes : 0;
	created->check = ucm_mr_cache_check();
	created->watch.changed = invalidate;
	ucm_lock_init(&created->lock, UCM_RANK_TABLE);
	TAILQ_INIT(&created->pending);
	TAILQ_INIT(&created->idle);
	TAILQ_INIT(&created->dead);
	*cache = created;
	return 0;
}

void ucm_mr_cache_destroy(struct ucm_mr_cache *cache)
{
	ucm_mem_watch_close(&cache->watch);
	ucm_mr_cache_flush(cache);
	for (size_t access = 0; access < ARRAY_SIZE(cache->indexes); access++)
		free(cache->indexes[access].slots);
	ucm_lock_destroy(&cache->lock);
	free(cache);
}

bool ucm_mr_cache_flush(struct ucm_mr_cache *cache)
{
	ucm_lock(&cache->lock);
	trim(cache, 0);
	return unlock_and_reap(cache);
}

/* A page that was dropped with no event can come back only through a fault. */
static bool no_page_is_new(const struct ucm_registration *registration, struct ucm_range range)
{
	return ucm_mem_populate(ucm_range_pages(range)) && ucm_mem_faults() == registration->faults;
}

/* A registration that covers @range and has its present pages, or NULL. */
static struct ucm_registration *find_current(struct ucm_mr_cache *cache, struct index *index,
                                             struct ucm_range range)
{
	struct ucm_registration *found = index_find(index, range);

	if (found && cache->check >= UCM_MR_CHECK_WATCH) {
		ucm_mem_watch_confirm(&cache->watch, range);
		found = index_find(index, range);
	}
	if (found && cache->check >= UCM_MR_CHECK_FAULTS && !no_page_is_new(found, range)) {
		invalidate(&cache->watch, range);
		found = NULL;
	}
	return found;
}

static struct ucm_registration *registration_new(struct ucm_range range)
{
	struct ucm_registration *created = calloc(1, sizeof(*created));

	if (created) {
		created->range = range;
		created->users = 1;
	}
	return created;
}

/* Returns a cached registration, or a pending one, which has no region yet, or NULL. */
static struct ucm_registration *look_up(struct ucm_mr_cache *cache, struct index *index,
                                        struct ucm_range range)
{
	struct ucm_registration *registration;

	if (cache->check == UCM_MR_CHECK_EVENTS ? !ucm_mem_watch_replay(&cache->watch)
	                                        : !ucm_mem_watch_update(&cache->watch))
		return NULL;
	registration = find_current(cache, index, range);
	if (registration) {
		if (!registration->users++)
			idle_remove(cache, registration);
		ucm_mem_watch_hit(&cache->watch);
	} else if (ucm_mem_watch_add(&cache->watch, range)) {
		registration = registration_new(range);
		if (registration)
			TAILQ_INSERT_TAIL(&cache->pending, registration, link);
	}
	return registration;
}

static int register_memory(struct ucm_mr_cache *cache, const void *buf, size_t len,
                           unsigned int access, struct ibv_mr **mr)
{
	int err = 0;

	/* Unless the address is bad, idle registrations may have used up a limit: free them. */
	for (int attempt = 0; attempt < 2; attempt++) {
		if (attempt && (err == -EFAULT || !ucm_mr_cache_flush(cache)))
			break;
		ucm_assert_may_block();
		*mr = ibv_reg_mr(cache->pd, (void *)buf, len, access);
		if (*mr) {
			ucm_count(&cache->counters->mr_cache_misses);
			return 0;
		}
		err = errno ? -errno : -EIO;
	}
	return err;
}

static void end_pending(struct ucm_mr_cache *cache, struct index *index,
                        struct ucm_registration *registration)
{
	ucm_lock(&cache->lock);
	TAILQ_REMOVE(&cache->pending, registration, link);
	if (registration->mr && !registration->changed)
		index_add(cache, index, registration);
	if (cache->check >= UCM_MR_CHECK_FAULTS)
		registration->faults = ucm_mem_faults();
	unlock_and_reap(cache);
}

int ucm_mr_cache_get(struct ucm_mr_cache *cache, const void *buf, size_t len, unsigned int access,
                     bool reuse, struct ucm_registration **registration)
{
	const struct ucm_range range = { (uintptr_t)buf, (uintptr_t)buf + len };
	struct ucm_registration *taken = NULL;
	bool pending;
	int err;

	if (range.end <= range.start)
		return -EINVAL;
	if (reuse && !(access & ~REUSABLE_ACCESS) &&
	    MAX(len, pinned_bytes(range)) <= cache->max_bytes) {
		ucm_lock(&cache->lock);
		taken = look_up(cache, &cache->indexes[access], range);
		unlock_and_reap(cache);
	}
	if (taken && taken->mr) {
		ucm_count(&cache->counters->mr_cache_hits);
		*registration = taken;
		return 0;
	}

	pending = taken;
	if (!pending)
		taken = registration_new(range);
	if (!taken)
		return -ENOMEM;
	err = register_memory(cache, buf, len, access, &taken->mr);
	if (pending)
		end_pending(cache, &cache->indexes[access], taken);
	if (err)
		free(taken);
	else
		*registration = taken;
	return err;
}

const struct ibv_mr *ucm_registration_mr(const struct ucm_registration *registration)
{
	return registration->mr;
}

int ucm_mr_cache_put(struct ucm_mr_cache *cache, struct ucm_registration *registration)
{
	bool last;

	ucm_lock(&cache->lock);
	last = !registration->index && registration->users == 1;
	if (!last && !--registration->users) {
		TAILQ_INSERT_TAIL(&cache->idle, registration, link);
		cache->idle_count++;
		cache->idle_bytes += pinned_bytes(registration->range);
		trim(cache, cache->max_count);
	}
	unlock_and_reap(cache);
	return last ? deregister(registration) : 0;
}
