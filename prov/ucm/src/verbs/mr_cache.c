/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/mr_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

#include "util/lock.h"
#include "util/macros.h"
#include "verbs/mem_watch.h"

#define REUSABLE_ACCESS ((unsigned int)(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ))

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
	/* These are under the cache's lock. */
	struct index *index; /* NULL if nobody else will be given it */
	size_t users;
	TAILQ_ENTRY(ucm_registration) link; /* idle or dead, while it has no user */
};

TAILQ_HEAD(registration_queue, ucm_registration);

struct ucm_mr_cache {
	struct ibv_pd *pd;
	struct ucm_counters *counters;
	size_t max_count;
	size_t max_bytes;
	size_t page_size;

	/* Guards the rest. It is not held while the adapter registers or deregisters. */
	struct ucm_lock lock;
	struct ucm_mem_watch watch;
	struct index indexes[REUSABLE_ACCESS + 1];
	struct registration_queue idle; /* longest unused first */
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

static size_t pinned_bytes(const struct ucm_mr_cache *cache, struct ucm_range range)
{
	return ((range.end - 1) | (cache->page_size - 1)) - (range.start & -cache->page_size) + 1;
}

static void idle_remove(struct ucm_mr_cache *cache, struct ucm_registration *registration)
{
	TAILQ_REMOVE(&cache->idle, registration, link);
	cache->idle_count--;
	cache->idle_bytes -= pinned_bytes(cache, registration->range);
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

	for (size_t access = 0; access < ARRAY_SIZE(cache->indexes); access++) {
		struct index *index = &cache->indexes[access];
		const size_t first = index_search(index, range.start);
		size_t end = first;

		for (; end < index->count && index->slots[end].range.start < range.end; end++)
			ucm_count(&cache->counters->mr_cache_invalidations);
		retire(cache, index, first, end);
	}
}

/* Leaves it out if there is no memory, or if another thread has added one that serves. */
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
	const int err = ibv_dereg_mr(registration->mr);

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

		/* Nobody is left to tell; the kernel frees the region with the device. */
		(void)ibv_dereg_mr(dead->mr);
		free(dead);
		dead = next;
	}
	return any;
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
	created->page_size = (size_t)sysconf(_SC_PAGESIZE);
	created->watch.changed = invalidate;
	ucm_lock_init(&created->lock, UCM_RANK_TABLE);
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

void ucm_mr_cache_unload(void)
{
	ucm_monitor_unload();
}

bool ucm_mr_cache_flush(struct ucm_mr_cache *cache)
{
	ucm_lock(&cache->lock);
	trim(cache, 0);
	return unlock_and_reap(cache);
}

/* On a miss, *@watched says whether a new registration of @range may be kept. */
static struct ucm_registration *take_cached(struct ucm_mr_cache *cache, const struct index *index,
                                            struct ucm_range range, bool *watched)
{
	struct ucm_registration *found = NULL;

	ucm_lock(&cache->lock);
	if (ucm_mem_watch_update(&cache->watch)) {
		found = index_find(index, range);
		if (!found)
			*watched = ucm_mem_watch_add(&cache->watch, range);
		else if (!found->users++)
			idle_remove(cache, found);
	}
	if (found)
		cache->watch.fruitless = 0;
	unlock_and_reap(cache);
	return found;
}

static int register_new(struct ucm_mr_cache *cache, const void *buf, size_t len,
                        unsigned int access, struct ucm_registration **registration)
{
	struct ucm_registration *created = calloc(1, sizeof(*created));
	int err = 0;

	if (!created)
		return -ENOMEM;
	/* A bad address is the caller's fault. Anything else may be for want of what is idle. */
	for (int attempt = 0; attempt < 2 && !created->mr; attempt++) {
		if (attempt && (err == -EFAULT || !ucm_mr_cache_flush(cache)))
			break;
		created->mr = ibv_reg_mr(cache->pd, (void *)buf, len, access);
		err = errno ? -errno : -EIO;
	}
	if (!created->mr) {
		free(created);
		return err;
	}
	created->range = (struct ucm_range){ (uintptr_t)buf, (uintptr_t)buf + len };
	created->users = 1;
	ucm_count(&cache->counters->mr_cache_misses);
	*registration = created;
	return 0;
}

int ucm_mr_cache_get(struct ucm_mr_cache *cache, const void *buf, size_t len, unsigned int access,
                     bool reuse, struct ucm_registration **registration)
{
	const struct ucm_range range = { (uintptr_t)buf, (uintptr_t)buf + len };
	bool watched = false;
	int err;

	if (range.end <= range.start)
		return -EINVAL;
	if (reuse && !(access & ~REUSABLE_ACCESS) &&
	    MAX(len, pinned_bytes(cache, range)) <= cache->max_bytes) {
		struct ucm_registration *found =
		        take_cached(cache, &cache->indexes[access], range, &watched);

		if (found) {
			ucm_count(&cache->counters->mr_cache_hits);
			*registration = found;
			return 0;
		}
	}
	err = register_new(cache, buf, len, access, registration);
	if (!err && watched) {
		ucm_lock(&cache->lock);
		index_add(cache, &cache->indexes[access], *registration);
		unlock_and_reap(cache);
	}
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
		cache->idle_bytes += pinned_bytes(cache, registration->range);
		trim(cache, cache->max_count);
	}
	unlock_and_reap(cache);
	return last ? deregister(registration) : 0;
}
