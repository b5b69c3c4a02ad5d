/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Straight lines for the common case: a message of one packet, in a session where nothing else is
 * going on. Each does what the general path would, and hands over to it before it changes anything.
 */
#include "rdm/ack.h"
#include "rdm/match.h"
#include "rdm/receive.h"
#include "rdm/send.h"
#include "rdm/transmit.h"

#define FIELDS_MAX (2 * sizeof(uint64_t)) /* the tag and the CQ data */
#define OVERHEAD (sizeof(struct ucm_rdm_wire_header) + FIELDS_MAX)

#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* Nothing waits to be sent before it, and it would be one plain packet on the connection. */
RDM_INLINE bool can_send(const struct ucm_rdm *rdm, const struct rdm_peer *peer,
                         const struct ucm_rdm_send *args)
{
	const struct rdm_channel *channel = peer->channel;

	return peer->connected && channel && args->iov_count == 1 &&
	       args->iov->iov_len <= peer->mtu - OVERHEAD &&
	       args->iov->iov_len <= rdm->config.eager_size && !args->fence && peer->confirmed &&
	       !peer->full && peer->route == RDM_ROUTE_READY && !rdm->closing &&
	       !channel->next_item && STAILQ_EMPTY(&channel->held) && !channel->direct_writes &&
	       !channel->refusing && channel->queued < rdm->config.queue_size &&
	       channel->next - peer->unacked < rdm->conn_window;
}

RDM_INLINE void keep(struct rdm_channel *channel, struct rdm_send *send,
                     const struct ucm_rdm_send *args, bool reported)
{
	size_t len = args->iov->iov_len;

	send->item.len = send->len = len;
	send->item.seq = channel->next;
	send->item.span = 1;
	send->item.room = channel->peer->mtu - sizeof(struct ucm_rdm_wire_header);
	send->item.flags = args->has_data ? UCM_RDM_F_CQ_DATA : 0;
	send->item.op = UCM_RDM_OP_MSG + args->tagged;
	send->item.awaited = !reported;
	send->tag = args->tag;
	send->data = args->data;
	send->reported = reported;
	send->iov[0] = (struct iovec){ send->copy, len };
	if (!reported) {
		send->context = args->context;
		send->cookie = args->cookie;
		send->direct_write = false;
		channel->unfinished++;
	}
	STAILQ_INSERT_TAIL(&channel->items, &send->item, entry);
	channel->queued++;
	channel->highest = ++channel->next;
}

/* Returns where the payload goes. */
RDM_INLINE uint8_t *put_start(struct ucm_rdm *rdm, struct rdm_channel *channel,
                              struct rdm_send *send, uint8_t *at)
{
	struct ucm_rdm_wire_header *header = (struct ucm_rdm_wire_header *)at;
	const struct rdm_peer *peer = channel->peer;
	struct rdm_item *item = &send->item;
	uint16_t flags = item->flags | channel->signals | rdm->header_flags;
	bool tagged = item->op == UCM_RDM_OP_TAGGED;

	flags |= ucm_rdm_ask_on_conn(rdm, channel, item, 1, item->awaited);
	ucm_rdm_note_ack_sent(channel);
	*header = (struct ucm_rdm_wire_header){
		UCM_RDM_VERSION,
		item->op,
		htobe16(flags),
		htobe32(peer->remote.slot),
		htobe32(peer->remote.key),
		htobe32(item->seq),
		htobe32(peer->expected),
	};
	at += sizeof(*header);
	if (tagged)
		at = ucm_rdm_put64(at, send->tag);
	return flags & UCM_RDM_F_CQ_DATA ? ucm_rdm_put64(at, send->data) : at;
}

/* The data is copied at every level, which for one packet costs less than to tell them apart. */
RDM_INLINE int send_short(struct ucm_rdm *rdm, struct rdm_peer *peer,
                          const struct ucm_rdm_send *args, bool reported)
{
	size_t len = args->iov->iov_len;
	struct rdm_send *send = ucm_rdm_send_new(rdm, len);
	uint8_t *buffer, *at;

	if (unlikely(!send))
		return -ENOMEM;
	buffer = rdm->actions.conn_buffer(rdm->host, peer->conn->handle, len + OVERHEAD);
	if (unlikely(!buffer)) {
		ucm_rdm_send_free(rdm, send);
		return ucm_rdm_send_any(rdm, args);
	}
	rdm_count(rdm, messages_sent);
	send->item.signaled = !reported && args->level == UCM_RDM_TRANSMIT_COMPLETE &&
	                      rdm->actions.conn_transmit_signaled;
	keep(peer->channel, send, args, reported);
	at = put_start(rdm, peer->channel, send, buffer);
	if (len) {
		memcpy(at, args->iov->iov_base, len);
		memcpy(send->copy, args->iov->iov_base, len);
	}
	ucm_rdm_conn_post(rdm, peer, buffer, at + len, !reported && send->item.signaled);
	if (reported)
		rdm->actions.sent(rdm->host, args->context, args->cookie, 0);
	return 0;
}

int ucm_rdm_send(struct ucm_rdm *rdm, const struct ucm_rdm_send *args)
{
	struct rdm_peer *peer = rdm_peer_of(args->peer);

	if (unlikely(!can_send(rdm, peer, args) || args->level == UCM_RDM_MATCH_COMPLETE))
		return ucm_rdm_send_any(rdm, args);
	if (args->level == UCM_RDM_INJECT_COMPLETE)
		return send_short(rdm, peer, args, true);
	return send_short(rdm, peer, args, false);
}

/* The peer, if this is the next packet of its session and a whole message. */
RDM_INLINE struct rdm_peer *expects(const struct ucm_rdm *rdm,
                                    const struct ucm_rdm_wire_header *header, size_t len,
                                    bool datagram)
{
	const struct rdm_channel *channel;
	struct rdm_peer *peer;

	if (len < OVERHEAD || len > UCM_RDM_MTU_MAX || header->version != UCM_RDM_VERSION ||
	    !ucm_rdm_is_message(header->op) ||
	    (header->flags & ~htobe16(UCM_RDM_F_CQ_DATA | UCM_RDM_F_ACK_NOW)))
		return NULL;
	peer = ucm_rdm_peer_at(
	        rdm, (struct ucm_rdm_incarnation){ be32toh(header->slot), be32toh(header->key) });
	if (!peer || !peer->confirmed || (datagram && peer->connected) ||
	    be32toh(header->seq) != peer->expected)
		return NULL;
	channel = peer->channel;
	if (!channel || channel->arriving || channel->serving || channel->fetching ||
	    channel->gap || be32toh(header->ack) - peer->unacked > channel->highest - peer->unacked)
		return NULL;
	return peer;
}

/* On a connection, messages that were reported sent need only be freed. */
RDM_INLINE void take_ack(struct ucm_rdm *rdm, struct rdm_peer *peer, uint32_t ack, bool datagram)
{
	struct rdm_channel *channel = peer->channel;

	peer->full = false;
	while (ack != peer->unacked) {
		struct rdm_item *item = STAILQ_FIRST(&channel->items);

		if (datagram || !peer->connected || channel->next_item || item->span != 1 ||
		    !rdm_is_eager(item) || item->awaited) {
			ucm_rdm_retire(rdm, channel, ack);
			return;
		}
		STAILQ_REMOVE_HEAD(&channel->items, entry);
		channel->queued--;
		channel->progressed = true;
		channel->unasked = MIN(channel->unasked, channel->next - ack);
		peer->unacked++;
		ucm_rdm_send_free(rdm, rdm_send_of(item));
	}
}

/* Returns false, with nothing changed, unless it is such a message and fits a posted receive. */
RDM_INLINE bool receive_short(struct ucm_rdm *rdm, const uint8_t *bytes, size_t len, bool datagram)
{
	const struct ucm_rdm_wire_header *header = (const void *)bytes;
	struct rdm_peer *peer = expects(rdm, header, len, datagram);
	struct ucm_rdm_completion completion;
	struct ucm_rdm_message *message = &completion.message;
	const uint8_t *at = bytes;
	struct rdm_recv *recv;

	if (unlikely(!peer))
		return false;
	at += sizeof(*header);
	message->peer = &peer->public;
	message->tagged = header->op == UCM_RDM_OP_TAGGED;
	message->has_data = header->flags & htobe16(UCM_RDM_F_CQ_DATA);
	message->tag = message->tagged ? ucm_rdm_take64(&at) : 0;
	message->data = message->has_data ? ucm_rdm_take64(&at) : 0;
	message->len = completion.len = len - (size_t)(at - bytes);
	recv = ucm_rdm_find_recv(rdm, message);
	if (unlikely(!recv || recv->min_left != UINT64_MAX ||
	             completion.len > recv->iov[0].iov_len))
		return false;
	ucm_rdm_unpost(rdm, recv);
	completion.context = recv->context;
	completion.cookie = recv->cookie;
	completion.buf = recv->iov[0].iov_base;
	completion.err = 0;
	completion.last = true;
	ucm_free_list_put(&rdm->free_recvs, recv);
	rdm_count(rdm, packets_received);
	rdm_count(rdm, messages_received);
	peer->expected++;
	peer->channel->heard = true;
	ucm_rdm_owe_ack(rdm, peer->channel, header->flags & htobe16(UCM_RDM_F_ACK_NOW), datagram);
	take_ack(rdm, peer, be32toh(header->ack), datagram);
	if (completion.len)
		memcpy(completion.buf, at, completion.len);
	rdm->actions.received(rdm->host, &completion);
	return true;
}

void ucm_rdm_receive(struct ucm_rdm *rdm, const void *from, const void *datagram, size_t len)
{
	if (!receive_short(rdm, datagram, len, true))
		ucm_rdm_receive_any(rdm, from, datagram, len);
}

void ucm_rdm_conn_receive(struct ucm_rdm *rdm, const void *packet, size_t len)
{
	if (!receive_short(rdm, packet, len, false))
		ucm_rdm_conn_receive_any(rdm, packet, len);
}
