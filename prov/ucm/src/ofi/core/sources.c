/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/sources.h"

void ucm_sources_init(struct ucm_sources *sources)
{
	ucm_lock_init(&sources->lock, UCM_RANK_LIST);
	LIST_INIT(&sources->all);
	sources->any = false;
}

void ucm_sources_destroy(struct ucm_sources *sources)
{
	ucm_lock_destroy(&sources->lock);
}

void ucm_sources_add(struct ucm_sources *sources, struct ucm_source *source)
{
	const struct ucm_source *other;

	ucm_lock(&sources->lock);
	LIST_FOREACH(other, &sources->all, link)
		if (other->ep == source->ep)
			break;
	if (!other) {
		LIST_INSERT_HEAD(&sources->all, source, link);
		source->list = sources;
		sources->any = true;
	}
	ucm_unlock(&sources->lock);
}

void ucm_source_remove(struct ucm_source *source)
{
	struct ucm_sources *sources = source->list;

	if (!sources)
		return;
	ucm_lock(&sources->lock);
	LIST_REMOVE(source, link);
	source->list = NULL;
	sources->any = !LIST_EMPTY(&sources->all);
	ucm_unlock(&sources->lock);
}

void ucm_sources_yield(struct ucm_sources *sources)
{
	const struct ucm_source *source;

	if (!ucm_sources_exist(sources))
		return;
	ucm_lock(&sources->lock);
	LIST_FOREACH(source, &sources->all, link)
		source->ops->yield(source->ep);
	ucm_unlock(&sources->lock);
}
