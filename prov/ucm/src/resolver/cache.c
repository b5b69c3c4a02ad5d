/* SPDX-License-Identifier: BSD-2-Clause */
#include "resolver/cache.h"

#include <stdlib.h>
#include <uthash.h>

struct ucm_cached_name {
	struct ucm_addr plain;
	union {
		struct ucm_addr native;
		struct ucm_refusals refusals;
	};
	TAILQ_ENTRY(ucm_cached_name) link;
	UT_hash_handle hh;
};

static struct ucm_cached_name *find(const struct ucm_name_cache *cache,
                                    const struct ucm_addr *plain)
{
	struct ucm_cached_name *name;

	HASH_FIND(hh, cache->by_plain, plain, sizeof(*plain), name);
	return name;
}

void ucm_name_cache_init(struct ucm_name_cache *cache)
{
	cache->by_plain = NULL;
	TAILQ_INIT(&cache->by_use);
}

void ucm_name_cache_clear(struct ucm_name_cache *cache)
{
	struct ucm_cached_name *next;

	HASH_CLEAR(hh, cache->by_plain);
	for (struct ucm_cached_name *name = TAILQ_FIRST(&cache->by_use); name; name = next) {
		next = TAILQ_NEXT(name, link);
		free(name);
	}
	TAILQ_INIT(&cache->by_use);
}

bool ucm_name_cache_get(struct ucm_name_cache *cache, const struct ucm_addr *plain,
                        struct ucm_addr *native)
{
	struct ucm_cached_name *name = find(cache, plain);

	if (!name)
		return false;
	TAILQ_REMOVE(&cache->by_use, name, link);
	TAILQ_INSERT_TAIL(&cache->by_use, name, link);
	*native = name->native;
	return true;
}

static void add(struct ucm_name_cache *cache, const struct ucm_cached_name *content)
{
	struct ucm_cached_name *name = malloc(sizeof(*name));

	if (!name)
		return;
	*name = *content;
	HASH_ADD(hh, cache->by_plain, plain, sizeof(name->plain), name);
	if (!name->hh.tbl) {
		free(name);
		return;
	}
	TAILQ_INSERT_TAIL(&cache->by_use, name, link);
	if (HASH_COUNT(cache->by_plain) > UCM_NAME_CACHE_MAX)
		ucm_name_cache_drop(cache, &TAILQ_FIRST(&cache->by_use)->plain);
}

void ucm_name_cache_put(struct ucm_name_cache *cache, const struct ucm_addr *plain,
                        const struct ucm_addr *native)
{
	add(cache, &(struct ucm_cached_name){ .plain = *plain, .native = *native });
}

struct ucm_refusals ucm_name_cache_refusals(const struct ucm_name_cache *cache,
                                            const struct ucm_addr *plain)
{
	const struct ucm_cached_name *name = find(cache, plain);

	return name ? name->refusals : (struct ucm_refusals){ 0 };
}

void ucm_name_cache_set_refusals(struct ucm_name_cache *cache, const struct ucm_addr *plain,
                                 struct ucm_refusals refusals)
{
	ucm_name_cache_drop(cache, plain);
	add(cache, &(struct ucm_cached_name){ .plain = *plain, .refusals = refusals });
}

void ucm_name_cache_drop(struct ucm_name_cache *cache, const struct ucm_addr *plain)
{
	struct ucm_cached_name *name = find(cache, plain);

	if (!name)
		return;
	HASH_DELETE(hh, cache->by_plain, name);
	TAILQ_REMOVE(&cache->by_use, name, link);
	free(name);
}
