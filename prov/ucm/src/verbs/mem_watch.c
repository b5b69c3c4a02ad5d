/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/mem_watch.h"

#include <string.h>

#include "util/log.h"

#define REFUSALS 32
#define PATIENCE 32

static void pass_on(void *arg, struct ucm_range range)
{
	struct ucm_mem_watch *watch = arg;

	for (size_t i = 0; i < UCM_WATCH_AREAS; i++) {
		if (ucm_range_overlaps(watch->areas[i].range, range))
			watch->areas[i] = (struct ucm_mem_watch_area){ 0 };
	}
	watch->changed(watch, range);
}

bool ucm_mem_watch_update(struct ucm_mem_watch *watch)
{
	if (!watch->reader.monitor && !watch->unavailable) {
		const int err = ucm_monitor_open(&watch->reader);

		if (err)
			ucm_info("no registration cache: userfaultfd: %s", strerror(-err));
		watch->unavailable = err;
	}
	return !watch->unavailable && ucm_monitor_replay(&watch->reader, pass_on, watch);
}

/*
 * Shared and file mappings are refused: truncation, hole punching and shmdt() take their pages
 * with no event. Whole mappings are watched, because watching a part splits a mapping, and then
 * the application's mremap() of it fails. The map is read again afterwards, in case another
 * thread unmapped some of the extent before the watch began.
 */
static bool watch_mappings(const struct ucm_mem_watch *watch, struct ucm_range range,
                           struct ucm_range *extent)
{
	return ucm_mem_is_private(range, extent) && !ucm_monitor_watch(&watch->reader, *extent) &&
	       ucm_mem_is_private(range, extent);
}

bool ucm_mem_watch_add(struct ucm_mem_watch *watch, struct ucm_range range)
{
	struct ucm_mem_watch_area *area;

	for (area = watch->areas; area < watch->areas + UCM_WATCH_AREAS; area++) {
		if (!area->refusals_left && ucm_range_contains(area->range, range))
			return true;
		if (area->refusals_left && ucm_range_overlaps(area->range, range)) {
			if (!--area->refusals_left)
				*area = (struct ucm_mem_watch_area){ 0 };
			return false;
		}
	}
	/* Reading the map costs more than registering, and is wasted if no buffer is used twice. */
	if (++watch->fruitless > PATIENCE && watch->fruitless % PATIENCE)
		return false;
	area = &watch->areas[watch->next_area++ % UCM_WATCH_AREAS];
	area->refusals_left = watch_mappings(watch, range, &area->range) ? 0 : REFUSALS;
	return !area->refusals_left;
}

void ucm_mem_watch_close(struct ucm_mem_watch *watch)
{
	if (watch->reader.monitor)
		ucm_monitor_close(&watch->reader);
}
