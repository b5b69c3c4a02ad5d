/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/send.h"

#include "rdm/conn.h"
#include "rdm/target.h"
#include "rdm/transmit.h"

static bool is_request(const struct rdm_item *item)
{
	return item->op >= UCM_RDM_OP_WRITE && item->op <= UCM_RDM_OP_ATOMIC;
}

bool ucm_rdm_send_register(struct ucm_rdm *rdm, const struct rdm_peer *peer, struct rdm_send *send,
                           unsigned int access)
{
	if (!peer->connected || !rdm->actions.reg || send->len <= rdm->config.eager_size ||
	    send->len != send->iov[0].iov_len)
		return false;
	if (rdm->actions.reg(rdm->host, send->iov[0].iov_base, send->len, access, &send->region)) {
		rdm_count(rdm, transfers_failed);
		return false;
	}
	send->item.flags |= UCM_RDM_F_REGION;
	return true;
}

void ucm_rdm_send_deregister(struct ucm_rdm *rdm, struct rdm_send *send)
{
	if (send->item.flags & UCM_RDM_F_REGION)
		rdm->actions.dereg(rdm->host, send->region.handle);
	send->item.flags &= ~UCM_RDM_F_REGION;
}

bool ucm_rdm_send_finish(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_send *send,
                         int err)
{
	bool reported = send->reported;

	if (!reported) {
		channel->unfinished--;
		channel->request_count -= is_request(&send->item);
		if (send->direct_write && !--channel->direct_writes)
			channel->retrying = false;
		ucm_rdm_send_deregister(rdm, send);
		rdm->actions.sent(rdm->host, send->context, send->cookie, err);
	} else if (err) {
		rdm_count(rdm, messages_lost);
	}
	ucm_rdm_send_free(rdm, send);
	return reported;
}

static inline void admit(struct rdm_channel *channel, struct rdm_send *send)
{
	channel->unfinished += !send->reported;
	channel->direct_writes += send->direct_write;
	ucm_rdm_enqueue(channel, &send->item);
}

/*
 * The target's adapter carries out a direct write while its engine goes on with the sequence. So
 * only another may follow before it has completed, and not even that once one is going again.
 */
static inline bool may_go(const struct rdm_channel *channel, const struct rdm_send *send)
{
	if (send->fence && channel->unfinished)
		return false;
	return !channel->direct_writes || (send->direct_write && !channel->retrying);
}

static inline void submit(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_send *send)
{
	if (STAILQ_EMPTY(&channel->held) && may_go(channel, send)) {
		admit(channel, send);
	} else {
		rdm_count(rdm, held);
		STAILQ_INSERT_TAIL(&channel->held, &send->item, entry);
		channel->queued++;
	}
	if (!channel->peer->conn)
		ucm_rdm_conn_warm(rdm, channel->peer, send->len);
}

static void admit_held(struct rdm_channel *channel)
{
	struct rdm_item *item = STAILQ_FIRST(&channel->held);

	STAILQ_REMOVE_HEAD(&channel->held, entry);
	channel->queued--;
	admit(channel, rdm_send_of(item));
}

void ucm_rdm_sends_release(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	while (!STAILQ_EMPTY(&channel->held) &&
	       may_go(channel, rdm_send_of(STAILQ_FIRST(&channel->held)))) {
		admit_held(channel);
		ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	}
}

void ucm_rdm_sends_move(struct ucm_rdm *rdm, struct rdm_channel *from, struct rdm_channel *to)
{
	struct rdm_item *item;

	STAILQ_CONCAT(&from->items, &from->held);
	while ((item = STAILQ_FIRST(&from->items))) {
		STAILQ_REMOVE_HEAD(&from->items, entry);
		submit(rdm, to, rdm_send_of(item));
	}
	to->request_count += from->request_count;
}

RDM_INLINE int start(struct ucm_rdm *rdm, struct rdm_peer *peer, struct rdm_send *send,
                     bool request)
{
	struct rdm_channel *channel = ucm_rdm_channel_get(rdm, peer);

	if (!channel) {
		ucm_rdm_send_deregister(rdm, send);
		ucm_rdm_send_free(rdm, send);
		return -ENOMEM;
	}
	channel->request_count += request;
	submit(rdm, channel, send);
	ucm_rdm_transmit(rdm, channel);
	return 0;
}

int ucm_rdm_send_start(struct ucm_rdm *rdm, struct rdm_peer *peer, struct rdm_send *send)
{
	return start(rdm, peer, send, true);
}

void ucm_rdm_send_make_offer(struct ucm_rdm *rdm, struct rdm_item *item)
{
	rdm_count(rdm, messages_offered);
	item->flags |= UCM_RDM_F_OFFER | UCM_RDM_F_LENGTH;
	item->id = ++rdm->last_id;
	item->len = 0;
	item->awaited = item->signaled = false;
}

static inline struct rdm_send *message_new(struct ucm_rdm *rdm, const struct ucm_rdm_send *args,
                                           uint64_t len, bool reported)
{
	bool signaled = args->level == UCM_RDM_TRANSMIT_COMPLETE &&
	                rdm_peer_of(args->peer)->connected && rdm->actions.conn_transmit_signaled &&
	                len <= rdm->config.eager_size && !args->fence;
	bool copy = reported || signaled || args->inject;
	struct rdm_send *send = ucm_rdm_send_new(rdm, copy ? len : 0);

	if (!send)
		return NULL;
	send->item.op = args->tagged ? UCM_RDM_OP_TAGGED : UCM_RDM_OP_MSG;
	send->item.flags = args->has_data ? UCM_RDM_F_CQ_DATA : 0;
	send->item.len = send->len = len;
	send->item.awaited = !reported;
	send->item.signaled = signaled;
	send->context = args->context;
	send->cookie = args->cookie;
	send->tag = args->tag;
	send->data = args->data;
	send->reported = reported;
	send->fence = args->fence;
	send->direct_write = false;
	if (copy) {
		ucm_iov_read(args->iov, 0, send->copy, len);
		send->iov[0] = (struct iovec){ send->copy, len };
	} else {
		ucm_iov_keep(send->iov, args->iov, args->iov_count);
	}
	return send;
}

int ucm_rdm_send_any(struct ucm_rdm *rdm, const struct ucm_rdm_send *args)
{
	struct rdm_peer *peer = rdm_peer_of(args->peer);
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
	if (peer->channel && peer->channel->queued >= rdm->config.queue_size)
		return -EAGAIN;
	reported = eager && args->level == UCM_RDM_INJECT_COMPLETE && !args->fence;
	send = message_new(rdm, args, len, reported);
	if (!send)
		return -ENOMEM;
	if (!eager || args->level == UCM_RDM_MATCH_COMPLETE) {
		ucm_rdm_send_make_offer(rdm, &send->item);
		ucm_rdm_send_register(rdm, peer, send, UCM_RDM_REMOTE_READ);
	}
	if (start(rdm, peer, send, false))
		return -ENOMEM;
	rdm_count(rdm, messages_sent);
	if (reported)
		rdm->actions.sent(rdm->host, args->context, args->cookie, 0);
	return 0;
}

/* From here on it is as a send that was reported when it was copied. */
void ucm_rdm_conn_sent(struct ucm_rdm *rdm, struct ucm_rdm_peer *public)
{
	struct rdm_peer *peer = rdm_peer_of(public);
	struct rdm_channel *channel = peer->channel;
	struct rdm_send *send = channel ? STAILQ_FIRST(&channel->signaled) : NULL;

	if (peer->conn && peer->conn->spent_signals) {
		peer->conn->spent_signals--;
		return;
	}
	if (!send)
		return;
	STAILQ_REMOVE_HEAD(&channel->signaled, signaled_entry);
	send->reported = true;
	send->item.awaited = send->item.signaled = false;
	channel->unfinished--;
	rdm->actions.sent(rdm->host, send->context, send->cookie, 0);
	ucm_rdm_sends_resume(rdm, channel);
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
static bool finish_item(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_item *item,
                        int err)
{
	if (ucm_rdm_is_message(item->op) || item->op == UCM_RDM_OP_DATA || is_request(item))
		return ucm_rdm_send_finish(rdm, channel, rdm_send_of(item), err);
	if (item->op == UCM_RDM_OP_RESULT)
		ucm_rdm_result_free(channel, (void *)item);
	else if (item->op != UCM_RDM_OP_CLOSE)
		free(item);
	return false;
}

void ucm_rdm_item_acked(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_item *item)
{
	if (rdm_is_eager(item) && rdm_send_of(item)->reported) {
		ucm_rdm_send_free(rdm, rdm_send_of(item));
		return;
	}
	if (item->signaled && STAILQ_FIRST(&channel->signaled) == rdm_send_of(item))
		ucm_rdm_forget_signal(channel);
	if (item->flags & UCM_RDM_F_OFFER)
		add_offer(rdm, channel, rdm_send_of(item));

	else if (is_request(item))
		STAILQ_INSERT_TAIL(&channel->requests, item, entry);
	else
		finish_item(rdm, channel, item, 0);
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
		ucm_rdm_send_finish(rdm, channel, send,
		                    packet->flags & UCM_RDM_F_CANCEL ? -ECONNRESET : 0);
		ucm_rdm_sends_resume(rdm, channel);
		return true;
	}
	ucm_rdm_send_deregister(rdm, send);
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
		lost += ucm_rdm_send_finish(rdm, channel, send, err);
	}
	while (!STAILQ_EMPTY(&channel->held))
		admit_held(channel);
	STAILQ_CONCAT(&channel->requests, &channel->items);
	while ((item = STAILQ_FIRST(&channel->requests))) {
		STAILQ_REMOVE_HEAD(&channel->requests, entry);
		lost += finish_item(rdm, channel, item, err);
	}
	return lost;
}
