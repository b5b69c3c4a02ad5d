/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/watch.h"

#include <errno.h>

#include "util/log.h"

#define REFUSAL_USES 32
#define FRUITLESS_MAX 32

static void pass_on(void *arg, struct ucm_range range)
{
	struct ucm_mem_watch *watch = arg;

	watch->changed(watch, range);
}

static bool monitor_runs(struct ucm_mem_watch *watch)
{
	if (!watch->reader.monitor && !watch->unavailable) {
		const int err = ucm_monitor_open(&watch->reader);

		if (err)
			ucm_info("no registration cache: userfaultfd: %s", ucm_uffd_strerror(err));
		watch->unavailable = err;
	}
	return !watch->unavailable && ucm_monitor_uffd(&watch->reader) >= 0;
}

bool ucm_mem_watch_replay(struct ucm_mem_watch *watch)
{
	if (!monitor_runs(watch))
		return false;
	ucm_monitor_replay(&watch->reader, pass_on, watch);
	return true;
}

bool ucm_mem_watch_update(struct ucm_mem_watch *watch)
{
	bool settled;

	if (!monitor_runs(watch))
		return false;
	settled = ucm_uffd_settled(ucm_monitor_uffd(&watch->reader));
	ucm_monitor_replay(&watch->reader, pass_on, watch);
	return settled;
}

static bool was_refused(struct ucm_mem_watch *watch, struct ucm_range pages)
{
	for (size_t i = 0; i < UCM_WATCH_REFUSALS; i++) {
		struct ucm_mem_watch_refusal *refusal = &watch->refusals[i];

		if (refusal->uses_left && ucm_range_overlaps(refusal->range, pages)) {
			refusal->uses_left--;
			return true;
		}
	}
	return false;
}

/*
 * The whole mapping is watched, because watching a part splits it, and then the application's
 * mremap() of it fails. Shared and file mappings are refused: truncation, hole punching and
 * shmdt() take their pages with no event.
 */
static bool start_watch(struct ucm_mem_watch *watch, struct ucm_range pages)
{
	const int uffd = ucm_monitor_uffd(&watch->reader);
	struct ucm_range mapping;
	int err;

	/* A watch slows the unmapping, and is wasted if no buffer is used twice. */
	if (++watch->fruitless > FRUITLESS_MAX && watch->fruitless % FRUITLESS_MAX)
		return false;
	if (!ucm_mapping_find(pages, &mapping))
		return false;
	err = ucm_monitor_watch(&watch->reader, mapping);
	if (err == -EAGAIN)
		return false;
	if (!err) {
		if (ucm_uffd_confirm(uffd, pages))
			return true;
		ucm_monitor_unwatch(&watch->reader, mapping);
		/* The failure may be due to another thread's change, so do not remember it. */
		if (!ucm_uffd_settled(uffd))
			return false;
	}
	watch->refusals[watch->next_refusal++ % UCM_WATCH_REFUSALS] =
	        (struct ucm_mem_watch_refusal){ mapping, REFUSAL_USES };
	return false;
}

/* @pages are in one mapping. */
static bool add_part(struct ucm_mem_watch *watch, struct ucm_range pages)
{
	const int uffd = ucm_monitor_uffd(&watch->reader);
	const int watched = ucm_monitor_anyone_watches(&watch->reader, pages.start);

	if (!watched)
		return start_watch(watch, pages);
	return watched > 0 && !ucm_uffd_watch(uffd, pages) && ucm_uffd_confirm(uffd, pages);
}

static bool confirm_part(struct ucm_mem_watch *watch, struct ucm_range pages)
{
	return ucm_uffd_confirm(ucm_monitor_uffd(&watch->reader), pages);
}

/* Whether @pages are all mapped, and @test holds for their part in each mapping. */
static bool all_parts(struct ucm_mem_watch *watch, struct ucm_range pages,
                      bool (*test)(struct ucm_mem_watch *watch, struct ucm_range pages))
{
	struct ucm_range part;

	do {
		if (!ucm_mapping_prefix(pages, &part) || !test(watch, part))
			return false;
		pages.start = part.end;
	} while (pages.start < pages.end);
	return true;
}

bool ucm_mem_watch_add(struct ucm_mem_watch *watch, struct ucm_range range)
{
	const struct ucm_range pages = ucm_range_pages(range);
	const bool watched = !was_refused(watch, pages) && all_parts(watch, pages, add_part);

	ucm_monitor_replay(&watch->reader, pass_on, watch);
	return watched;
}

void ucm_mem_watch_confirm(struct ucm_mem_watch *watch, struct ucm_range range)
{
	const struct ucm_range pages = ucm_range_pages(range);

	if (!confirm_part(watch, pages) && !all_parts(watch, pages, confirm_part))
		watch->changed(watch, pages);
	/* The watch that was found may be a new one. */
	ucm_monitor_replay(&watch->reader, pass_on, watch);
}

void ucm_mem_watch_hit(struct ucm_mem_watch *watch)
{
	watch->fruitless = 0;
	ucm_monitor_earn_credit(&watch->reader);
}

void ucm_mem_watch_close(struct ucm_mem_watch *watch)
{
	if (watch->reader.monitor)
		ucm_monitor_close(&watch->reader);
}
