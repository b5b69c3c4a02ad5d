/* SPDX-License-Identifier: BSD-2-Clause */
#include "wq/send_check.h"

#include "base/macros.h"
#include "util/os.h"
#include "verbs/qp.h"
#include "wq/wq.h"

#define INTERVAL_MAX (500 * UCM_MSEC)

static bool any_has_stalled(const struct ucm_swcq *swcq)
{
	const struct ucm_wq *wq;

	LIST_FOREACH(wq, &swcq->sending, sending_entry) {
		const struct ucm_wr *oldest = STAILQ_FIRST(&wq->pending);

		if (oldest && oldest->id == wq->checked_id)
			return true;
	}
	return false;
}

static void wq_check(struct ucm_wq *wq, uint64_t now)
{
	const struct ucm_wr *oldest = STAILQ_FIRST(&wq->pending);

	if (!oldest || wq->in_error) {
		ucm_wq_stop_checks(wq);
	} else if (oldest->id != wq->checked_id) {
		wq->draining = wq->checked_id;
		wq->checked_id = oldest->id;
		wq->moved_at = now;
	} else if (!wq->zero_writes) {
		ucm_wq_post_zero_write(wq);
	}
}

void ucm_send_check(struct ucm_swcq *swcq)
{
	const uint64_t now = ucm_now();
	struct ucm_ah_list unused;

	ucm_swcq_lock(swcq);
	/* Poll only on a stall, and within done_limit, so that an unread CQ stays bounded. */
	if (any_has_stalled(swcq) && swcq->done_count < swcq->done_limit)
		ucm_swcq_drain_all(swcq);
	for (struct ucm_wq *wq = LIST_FIRST(&swcq->sending), *next; wq; wq = next) {
		next = LIST_NEXT(wq, sending_entry);
		wq_check(wq, now);
	}
	swcq->check_scheduled = false;
	if (!LIST_EMPTY(&swcq->sending))
		ucm_swcq_want_check(swcq);
	unused = swcq->unused_ahs;
	SLIST_INIT(&swcq->unused_ahs);
	ucm_swcq_unlock(swcq);
	ucm_ah_list_destroy(&unused);
}

uint64_t ucm_send_check_due(struct ucm_dev *dev, uint64_t now)
{
	/* It takes two checks to see a stall, and the write must leave within one ack timeout. */
	const uint64_t interval = MIN(ucm_qp_ack_timeout(dev) / 3, INTERVAL_MAX);

	return roundup(now + interval / 2, interval);
}
