/* SPDX-License-Identifier: BSD-2-Clause */
#include "wq/send_check.h"

#include "base/macros.h"
#include "util/os.h"
#include "verbs/qp.h"
#include "wq/wq.h"

#define INTERVAL_MAX (500 * UCM_MSEC)

static bool any_has_stalled(const struct ucm_ledger *ledger)
{
	const struct ucm_queue *queue;

	LIST_FOREACH(queue, &ledger->sending, sending_entry) {
		const struct ucm_op *oldest = STAILQ_FIRST(&queue->pending);

		if (oldest && oldest->id == queue->checked_id)
			return true;
	}
	return false;
}

static void queue_check(struct ucm_queue *queue, uint64_t now)
{
	const struct ucm_op *oldest = STAILQ_FIRST(&queue->pending);

	if (!oldest || queue->sealed) {
		ucm_queue_stop_checks(queue);
	} else if (oldest->id != queue->checked_id) {
		queue->draining = queue->checked_id;
		queue->checked_id = oldest->id;
		queue->moved_at = now;
	} else if (!queue->markers) {
		ucm_queue_post_marker(queue);
	}
}

void ucm_send_check(struct ucm_ledger *ledger)
{
	const uint64_t now = ucm_now();
	struct ucm_ah_list unused;

	ucm_ledger_lock(ledger);
	/* An application that reads its CQ has done this, and one that never does must hit its
	 * limit. */
	if (any_has_stalled(ledger) && ledger->done_count < ledger->done_limit)
		ucm_ledger_drain_all(ledger);
	for (struct ucm_queue *queue = LIST_FIRST(&ledger->sending), *next; queue; queue = next) {
		next = LIST_NEXT(queue, sending_entry);
		queue_check(queue, now);
	}
	ledger->check_scheduled = false;
	if (!LIST_EMPTY(&ledger->sending))
		ucm_ledger_want_check(ledger);
	unused = ledger->unused_ahs;
	SLIST_INIT(&ledger->unused_ahs);
	ucm_ledger_unlock(ledger);
	ucm_ah_list_destroy(&unused);
}

uint64_t ucm_send_check_due(struct ucm_dev *dev, uint64_t now)
{
	/* It takes two checks to see a stall, and the write must leave within one ack timeout. */
	const uint64_t interval = MIN(ucm_qp_ack_timeout(dev) / 3, INTERVAL_MAX);

	return roundup(now + interval / 2, interval);
}
