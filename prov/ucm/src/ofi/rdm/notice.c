/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/notice.h"

#include "util/os.h"

void ucm_rdm_notices_init(struct ucm_rdm_notices *notices)
{
	ucm_lock_init(&notices->lock, UCM_RANK_LEAF);
	TAILQ_INIT(&notices->queue);
}

void ucm_rdm_notices_destroy(struct ucm_rdm_notices *notices)
{
	ucm_lock_destroy(&notices->lock);
}

void ucm_rdm_notice_post(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice)
{
	struct ucm_rdm_notices *notices = &ep->notices;

	ucm_lock(&notices->lock);
	if (!notice->posted)
		TAILQ_INSERT_TAIL(&notices->queue, notice, link);
	notice->posted = true;
	if (!atomic_exchange(&notices->any, true))
		ucm_signal_raise(ep->thread.kick_fd);
	ucm_unlock(&notices->lock);
}

/* Takes @notice off the queue, or with NULL the first one, and returns it. */
static struct ucm_rdm_notice *take(struct ucm_rdm_notices *notices, struct ucm_rdm_notice *notice)
{
	ucm_lock(&notices->lock);
	if (!notice)
		notice = TAILQ_FIRST(&notices->queue);
	if (notice && notice->posted) {
		TAILQ_REMOVE(&notices->queue, notice, link);
		notice->posted = false;
	}
	notices->any = !TAILQ_EMPTY(&notices->queue);
	ucm_unlock(&notices->lock);
	return notice;
}

void ucm_rdm_notice_cancel(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice)
{
	take(&ep->notices, notice);
}

void ucm_rdm_notices_run(struct ucm_rdm_ep *ep)
{
	struct ucm_rdm_notice *notice;
	UCM_DEFER_CANCEL;

	ucm_assert_held(&ep->base.lock);
	while ((notice = take(&ep->notices, NULL)))
		notice->run(ep, notice);
}
