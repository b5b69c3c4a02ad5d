/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/send.h"

#include "rdm/channel.h"
#include "rdm/transmit.h"

#define SMALL_COPY 256 /* bytes of data in a send from the free list */

static struct rdm_send *send_of(struct rdm_item *item)
{
	return ucm_container_of(item, struct rdm_send, item);
}

static struct rdm_send *send_new(struct ucm_rdm *rdm, const struct ucm_rdm_send *args, uint64_t len,
                                 bool copy)
{
	bool large = copy && len > SMALL_COPY;
	struct rdm_send *send =
	        large ? malloc(sizeof(*send) + len)
	              : ucm_free_list_get(&rdm->free_sends, sizeof(*send) + SMALL_COPY);

	if (!send)
		return NULL;
	send->item.op = args->tagged ? UCM_RDM_OP_TAGGED : UCM_RDM_OP_MSG;
	send->item.flags = args->has_data ? UCM_RDM_F_CQ_DATA : 0;
	send->item.len = send->len = len;
	send->context = args->context;
	send->cookie = args->cookie;
	send->tag = args->tag;
	send->data = args->data;
	send->large = large;
	if (copy) {
		ucm_iov_read(args->iov, 0, send->copy, len);
		send->iov[0] = (struct iovec){ send->copy, len };
	} else {
		ucm_iov_keep(send->iov, args->iov, args->iov_count);
	}
	return send;
}

/* Returns whether it had been reported. */
static inline bool finish(struct ucm_rdm *rdm, struct rdm_send *send, int err)
{
	bool reported = send->reported;

	if (!reported)
		rdm->actions.sent(rdm->host, send->context, send->cookie, err);
	else if (err)
		rdm_count(rdm, messages_lost);
	if (send->large)
		free(send);
	else
		ucm_free_list_put(&rdm->free_sends, send);
	return reported;
}

void ucm_rdm_send_make_offer(struct ucm_rdm *rdm, struct rdm_item *item)
{
	rdm_count(rdm, messages_offered);
	item->flags |= UCM_RDM_F_OFFER | UCM_RDM_F_LENGTH;
	item->id = ++rdm->last_id;
	item->len = 0;
	item->awaited = false;
}

int ucm_rdm_send(struct ucm_rdm *rdm, const struct ucm_rdm_send *args)
{
	struct rdm_channel *channel;
	struct rdm_send *send;
	bool eager, reported;
	uint64_t len;

	if (rdm->closing)
		return -ESHUTDOWN;
	if (ucm_iov_measure(args->iov, args->iov_count, &len))
		return -EINVAL;
	eager = len <= rdm->config.eager_size;
	if (!eager && (args->inject || len > UCM_RDM_SIZE_MAX))
		return -EMSGSIZE;
	if (rdm_peer_of(args->peer)->channel &&
	    rdm_peer_of(args->peer)->channel->queued >= rdm->config.queue_size)
		return -EAGAIN;
	reported = eager && args->level == UCM_RDM_INJECT_COMPLETE;
	send = send_new(rdm, args, len, reported || args->inject);
	if (!send)
		return -ENOMEM;
	channel = ucm_rdm_channel_get(rdm, rdm_peer_of(args->peer));
	if (!channel) {
		send->reported = true;
		finish(rdm, send, 0);
		return -ENOMEM;
	}
	send->reported = reported;
	send->item.awaited = !reported;
	if (!eager || args->level == UCM_RDM_MATCH_COMPLETE)
		ucm_rdm_send_make_offer(rdm, &send->item);
	rdm_count(rdm, messages_sent);
	ucm_rdm_enqueue(channel, &send->item);
	ucm_rdm_transmit(rdm, channel);
	if (reported)
		rdm->actions.sent(rdm->host, args->context, args->cookie, 0);
	return 0;
}

/* Ids are consecutive and the engine's own, so they serve as their own hashes. */
static void add_offer(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_send *send)
{
	send->channel = channel;
	ucm_hash_add(&rdm->offers, &send->node, send->item.id);
	LIST_INSERT_HEAD(&channel->offers, send, entry);
	channel->owed += send->reported;
}

static void remove_offer(struct ucm_rdm *rdm, struct rdm_send *send)
{
	ucm_hash_remove(&rdm->offers, &send->node);
	LIST_REMOVE(send, entry);
	send->channel->owed -= send->reported;
}

/* Returns whether it was a send that had been reported. */
static bool finish_item(struct ucm_rdm *rdm, struct rdm_item *item, int err)
{
	if (item->op == UCM_RDM_OP_PULL)
		free(item);
	else if (item->op != UCM_RDM_OP_CLOSE)
		return finish(rdm, send_of(item), err);
	return false;
}

void ucm_rdm_item_acked(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_item *item)
{
	if (item->flags & UCM_RDM_F_OFFER)
		add_offer(rdm, channel, send_of(item));
	else
		finish_item(rdm, item, 0);
}

bool ucm_rdm_take_pull(struct ucm_rdm *rdm, struct rdm_channel *channel,
                       const struct ucm_rdm_packet *packet)
{
	struct ucm_hash_node *node = ucm_hash_next(&rdm->offers, packet->id, NULL);
	struct rdm_send *send = node ? ucm_container_of(node, struct rdm_send, node) : NULL;

	if (!send || send->channel != channel || packet->len > send->len)
		return false;
	remove_offer(rdm, send);
	if (!packet->len) {
		finish(rdm, send, packet->flags & UCM_RDM_F_CANCEL ? -ECONNRESET : 0);
		if (rdm->closing)
			ucm_rdm_channel_drain(rdm, channel);
		return true;
	}
	send->item.op = UCM_RDM_OP_DATA;
	send->item.flags = 0;
	send->item.len = packet->len;
	send->item.awaited = !send->reported;
	ucm_rdm_enqueue(channel, &send->item);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	return true;
}

size_t ucm_rdm_sends_fail(struct ucm_rdm *rdm, struct rdm_channel *channel, int err)
{
	struct rdm_send *send, *next;
	struct rdm_item *item;
	size_t lost = 0;

	for (send = LIST_FIRST(&channel->offers); send; send = next) {
		next = LIST_NEXT(send, entry);
		remove_offer(rdm, send);
		lost += finish(rdm, send, err);
	}
	while ((item = STAILQ_FIRST(&channel->items))) {
		STAILQ_REMOVE_HEAD(&channel->items, entry);
		lost += finish_item(rdm, item, err);
	}
	return lost;
}
