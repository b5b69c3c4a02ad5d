/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/timer.h"

#include <stddef.h>

static void attach(struct ucm_timer **link, struct ucm_timer *timer)
{
	*link = timer;
	if (timer)
		timer->link = link;
}

/* Joins two trees. The caller sets the link and the sibling of the root that is returned. */
static struct ucm_timer *meld(struct ucm_timer *a, struct ucm_timer *b)
{
	struct ucm_timer *early, *late;

	if (!a || !b)
		return a ? a : b;
	early = b->due < a->due ? b : a;
	late = early == a ? b : a;
	attach(&late->next, early->child);
	attach(&early->child, late);
	return early;
}

/* Pairs the siblings left to right, then joins the pairs right to left. */
static struct ucm_timer *meld_siblings(struct ucm_timer *list)
{
	struct ucm_timer *pairs = NULL, *root = NULL;

	while (list) {
		struct ucm_timer *first = list, *second = list->next, *pair;

		list = second ? second->next : NULL;
		pair = meld(first, second);
		pair->next = pairs;
		pairs = pair;
	}
	while (pairs) {
		struct ucm_timer *pair = pairs;

		pairs = pair->next;
		root = meld(root, pair);
	}
	return root;
}

static void add_tree(struct ucm_timers *timers, struct ucm_timer *tree)
{
	attach(&timers->first, meld(timers->first, tree));
	timers->first->next = NULL;
}

void ucm_timer_cancel(struct ucm_timers *timers, struct ucm_timer *timer)
{
	if (!timer->link)
		return;
	attach(timer->link, timer->next);
	timer->link = NULL;
	if (timer->child)
		add_tree(timers, meld_siblings(timer->child));
}

void ucm_timer_arm(struct ucm_timers *timers, struct ucm_timer *timer, uint64_t due)
{
	ucm_timer_cancel(timers, timer);
	*timer = (struct ucm_timer){ .due = due };
	add_tree(timers, timer);
}

struct ucm_timer *ucm_timers_pop(struct ucm_timers *timers, uint64_t now)
{
	struct ucm_timer *timer = timers->first;

	if (!timer || timer->due > now)
		return NULL;
	ucm_timer_cancel(timers, timer);
	return timer;
}
