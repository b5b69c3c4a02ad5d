/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/hwcq.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/os.h"

int ucm_hwcq_set_open(struct ucm_dev *dev, bool waitable, struct ucm_hwcq_set *set)
{
	ucm_assert_may_block();
	*set = (struct ucm_hwcq_set){ .dev = dev };
	if (waitable) {
		int err;

		set->channel = ibv_create_comp_channel(dev->context);
		if (!set->channel)
			return ucm_verbs_error("ibv_create_comp_channel", errno);
		err = ucm_set_nonblocking(set->channel->fd);
		if (err) {
			ibv_destroy_comp_channel(set->channel);
			return err;
		}
	}
	ucm_lock_init(&set->lock, UCM_RANK_LEAF);
	return 0;
}

void ucm_hwcq_set_close(struct ucm_hwcq_set *set)
{
	ucm_assert_may_block();
	for (struct ucm_hwcq *hwcq = set->hwcqs, *next; hwcq; hwcq = next) {
		next = hwcq->next;
		ibv_destroy_cq(hwcq->cq);
		free(hwcq);
	}
	if (set->channel)
		ibv_destroy_comp_channel(set->channel);
	ucm_lock_destroy(&set->lock);
}

static int hwcq_arm(struct ucm_hwcq *hwcq)
{
	const int err = ibv_req_notify_cq(hwcq->cq, 0);

	hwcq->armed = !err;
	return err ? ucm_verbs_error("ibv_req_notify_cq", err) : 0;
}

static int hwcq_create(struct ucm_hwcq_set *set, uint64_t entries, bool shared,
                       struct ucm_hwcq *_Atomic *out)
{
	const int size = (int)MIN(entries, (uint64_t)set->dev->port.attr.max_cqe);
	struct ucm_hwcq *hwcq = calloc(1, sizeof(*hwcq));
	int err = 0;

	if (!hwcq)
		return -ENOMEM;
	hwcq->shared = shared;
	ucm_assert_may_block();
	hwcq->cq = ibv_create_cq(set->dev->context, size, hwcq, set->channel, set->comp_vector);
	if (!hwcq->cq)
		err = ucm_verbs_error("ibv_create_cq", errno);
	else if (set->channel) /* a thread may be asleep on the channel already */
		err = hwcq_arm(hwcq);
	if (!err) {
		*out = hwcq;
		return 0;
	}
	if (hwcq->cq)
		ibv_destroy_cq(hwcq->cq);
	free(hwcq);
	return err;
}

static bool hwcq_fits(const struct ucm_hwcq *hwcq, uint32_t entries, const struct ibv_srq *srq)
{
	if (hwcq->shared != (srq != NULL))
		return false;
	if (hwcq->reserved && srq)
		return hwcq->srq == srq;
	return hwcq->reserved + entries <= (uint32_t)hwcq->cq->cqe;
}

int ucm_hwcq_set_reserve(struct ucm_hwcq_set *set, uint32_t entries, struct ibv_srq *srq,
                         struct ucm_hwcq **hwcq)
{
	struct ucm_hwcq *_Atomic *at;
	uint64_t total = 0;
	int err = 0;

	ucm_lock(&set->lock);
	for (at = &set->hwcqs; *at && !hwcq_fits(*at, entries, srq); at = &(*at)->next)
		total += (uint64_t)(*at)->cq->cqe;
	/* Every poll visits every hardware CQ, so they grow fast to stay few. */
	if (!*at)
		err = hwcq_create(set, srq ? entries : MAX(2 * total, 2 * (uint64_t)entries), srq,
		                  at);
	if (!err) {
		*hwcq = *at;
		(*hwcq)->srq = srq;
		(*hwcq)->reserved += srq ? 1 : entries;
	}
	ucm_unlock(&set->lock);
	return err;
}

void ucm_hwcq_set_release(struct ucm_hwcq_set *set, struct ucm_hwcq *hwcq, uint32_t entries)
{
	struct ibv_wc stale;

	ucm_lock(&set->lock);
	hwcq->reserved -= hwcq->shared ? 1 : entries;
	if (!hwcq->reserved) {
		hwcq->srq = NULL;
		/* Some drivers leave a destroyed QP's completions in the CQ. */
		while (ibv_poll_cq(hwcq->cq, 1, &stale) > 0)
			continue;
	}
	ucm_unlock(&set->lock);
}

int ucm_hwcq_set_arm(struct ucm_hwcq_set *set)
{
	size_t armed = 0;
	struct ibv_cq *cq;
	void *context;
	int err = 0;

	/* Each arming gives at most one event, so counting them saves a read that finds none. */
	for (const struct ucm_hwcq *hwcq = set->hwcqs; hwcq; hwcq = hwcq->next)
		armed += hwcq->armed;
	for (; armed && !ibv_get_cq_event(set->channel, &cq, &context); armed--) {
		ibv_ack_cq_events(cq, 1);
		((struct ucm_hwcq *)context)->armed = false;
	}
	for (struct ucm_hwcq *hwcq = set->hwcqs; hwcq && !err; hwcq = hwcq->next)
		if (!hwcq->armed)
			err = hwcq_arm(hwcq);
	return err;
}
