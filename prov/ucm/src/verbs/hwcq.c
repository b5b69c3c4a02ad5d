/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/hwcq.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/os.h"

int ucm_cq_set_open(struct ucm_dev *dev, bool waitable, struct ucm_cq_set *set)
{
	*set = (struct ucm_cq_set){ .dev = dev };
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

void ucm_cq_set_close(struct ucm_cq_set *set)
{
	for (struct ucm_shard *shard = set->shards, *next; shard; shard = next) {
		next = shard->next;
		ibv_destroy_cq(shard->cq);
		free(shard);
	}
	if (set->channel)
		ibv_destroy_comp_channel(set->channel);
	ucm_lock_destroy(&set->lock);
}

static int shard_arm(struct ucm_shard *shard)
{
	const int err = ibv_req_notify_cq(shard->cq, 0);

	shard->armed = !err;
	return err ? ucm_verbs_error("ibv_req_notify_cq", err) : 0;
}

static int shard_create(struct ucm_cq_set *set, uint64_t entries, bool shared,
                        struct ucm_shard *_Atomic *out)
{
	const int size = (int)MIN(entries, (uint64_t)set->dev->port.attr.max_cqe);
	struct ucm_shard *shard = calloc(1, sizeof(*shard));
	int err = 0;

	if (!shard)
		return -ENOMEM;
	shard->shared = shared;
	shard->cq = ibv_create_cq(set->dev->context, size, shard, set->channel, 0);
	if (!shard->cq)
		err = ucm_verbs_error("ibv_create_cq", errno);
	else if (set->channel) /* a thread may be asleep on the channel already */
		err = shard_arm(shard);
	if (!err) {
		*out = shard;
		return 0;
	}
	if (shard->cq)
		ibv_destroy_cq(shard->cq);
	free(shard);
	return err;
}

static bool shard_fits(const struct ucm_shard *shard, uint32_t entries, const struct ibv_srq *srq)
{
	if (shard->shared != (srq != NULL))
		return false;
	if (shard->reserved && srq)
		return shard->srq == srq;
	return shard->reserved + entries <= (uint32_t)shard->cq->cqe;
}

int ucm_cq_set_reserve(struct ucm_cq_set *set, uint32_t entries, struct ibv_srq *srq,
                       struct ucm_shard **shard)
{
	struct ucm_shard *_Atomic *at;
	uint64_t total = 0;
	int err = 0;

	ucm_lock(&set->lock);
	for (at = &set->shards; *at && !shard_fits(*at, entries, srq); at = &(*at)->next)
		total += (uint64_t)(*at)->cq->cqe;
	/* Every poll visits every shard, so they grow fast to stay few. */
	if (!*at)
		err = shard_create(set, srq ? entries : MAX(2 * total, 2 * (uint64_t)entries), srq,
		                   at);
	if (!err) {
		*shard = *at;
		(*shard)->srq = srq;
		(*shard)->reserved += srq ? 1 : entries;
	}
	ucm_unlock(&set->lock);
	return err;
}

void ucm_cq_set_release(struct ucm_cq_set *set, struct ucm_shard *shard, uint32_t entries)
{
	struct ibv_wc stale;

	ucm_lock(&set->lock);
	shard->reserved -= shard->shared ? 1 : entries;
	if (!shard->reserved) {
		shard->srq = NULL;
		/* Not every driver takes a destroyed QP's completions with it. */
		while (ibv_poll_cq(shard->cq, 1, &stale) > 0)
			continue;
	}
	ucm_unlock(&set->lock);
}

int ucm_cq_set_arm(struct ucm_cq_set *set)
{
	size_t armed = 0;
	struct ibv_cq *cq;
	void *context;
	int err = 0;

	/* Each arming gives one event, so the read that would find none can be saved. */
	for (const struct ucm_shard *shard = set->shards; shard; shard = shard->next)
		armed += shard->armed;
	for (; armed && !ibv_get_cq_event(set->channel, &cq, &context); armed--) {
		ibv_ack_cq_events(cq, 1);
		((struct ucm_shard *)context)->armed = false;
	}
	for (struct ucm_shard *shard = set->shards; shard && !err; shard = shard->next)
		if (!shard->armed)
			err = shard_arm(shard);
	return err;
}
