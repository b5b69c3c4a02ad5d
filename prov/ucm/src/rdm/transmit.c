/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/transmit.h"

#include "rdm/channel.h"
#include "rdm/peer.h"
#include "rdm/send.h"
#include "rdm/session.h"
#include "rdm/target.h"
#include "rdm/transfer.h"

static uint8_t *put_hello(const struct ucm_rdm *rdm, uint8_t *at, struct ucm_rdm_incarnation src,
                          uint64_t age)
{
	*(struct ucm_rdm_wire_hello *)at = (struct ucm_rdm_wire_hello){
		.slot = htobe32(src.slot),
		.key = htobe32(src.key),
		.features = htobe32(UCM_RDM_FEATURES),
		.age = htobe32(MIN(age / 1000, UINT32_MAX)),
		.mtu = htobe16(rdm->config.mtu),
		.name_len = rdm->config.name_len,
	};
	at += sizeof(struct ucm_rdm_wire_hello);
	memcpy(at, rdm->config.name, rdm->config.name_len);
	return at + rdm->config.name_len;
}

static uint64_t age_of(const struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	if (channel->opening)
		return rdm_now(rdm) - channel->opened;
	if (!channel->peer->remote.key) {
		channel->opening = true;
		channel->opened = rdm_now(rdm);
	}
	return 0;
}

RDM_INLINE uint8_t *put_header(struct ucm_rdm *rdm, struct rdm_channel *channel, uint8_t *at,
                               uint8_t op, uint16_t flags, uint32_t seq)
{
	struct ucm_rdm_wire_header *header = (struct ucm_rdm_wire_header *)at;
	const struct rdm_peer *peer = channel->peer;

	flags |= channel->signals | rdm->header_flags | (channel->refusing ? UCM_RDM_F_REFUSED : 0);
	at += sizeof(*header);
	if (!peer->confirmed) {
		flags |= UCM_RDM_F_HELLO;
		at = put_hello(rdm, at, peer->local, age_of(rdm, channel));
	}
	header->version = UCM_RDM_VERSION;
	header->op = op;
	header->flags = htobe16(flags);
	header->slot = htobe32(peer->remote.slot);
	header->key = htobe32(peer->remote.key);
	header->seq = htobe32(seq);
	header->ack = htobe32(peer->expected);
	return at;
}

static void post(struct ucm_rdm *rdm, struct rdm_peer *peer, uint8_t *buffer, const uint8_t *end)
{
	rdm_count(rdm, packets_sent);
	rdm->actions.transmit(rdm->host, &peer->public, buffer, (size_t)(end - buffer));
}

void ucm_rdm_answer(struct ucm_rdm *rdm, struct rdm_peer *peer, uint8_t op,
                    struct ucm_rdm_incarnation src, struct ucm_rdm_incarnation dst)
{
	uint8_t *buffer = ucm_rdm_peer_route(rdm, peer) ? NULL : rdm->actions.buffer(rdm->host);

	if (!buffer)
		return;
	*(struct ucm_rdm_wire_header *)buffer = (struct ucm_rdm_wire_header){
		.version = UCM_RDM_VERSION,
		.op = op,
		.flags = htobe16(UCM_RDM_F_HELLO),
		.slot = htobe32(dst.slot),
		.key = htobe32(dst.key),
	};
	if (op == UCM_RDM_OP_RESET)
		rdm_count(rdm, resets_sent);
	post(rdm, peer, buffer,
	     put_hello(rdm, buffer + sizeof(struct ucm_rdm_wire_header), src, 0));
}

/* Gives the item its sequence numbers, and so fixes how it is cut. */
static inline void number(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_item *item)
{
	const struct rdm_peer *peer = channel->peer;
	uint64_t size;

	if (peer->full && rdm_is_eager(item) && item->len)
		ucm_rdm_send_make_offer(rdm, item);
	item->seq = channel->next;
	item->span = 1;
	item->room = peer->mtu - sizeof(struct ucm_rdm_wire_header);
	if (!peer->confirmed)
		item->room -= sizeof(struct ucm_rdm_wire_hello) + rdm->config.name_len;
	if (ucm_rdm_fields_size(item->op, item->flags) + item->len <= item->room)
		return;
	if (ucm_rdm_is_message(item->op))
		item->flags |= UCM_RDM_F_LENGTH;
	size = ucm_rdm_fields_size(item->op, item->flags) + item->len;
	item->span = (uint32_t)((size + item->room - 1) / item->room);
}

static uint8_t *put_region(const struct rdm_send *send, uint8_t *at)
{
	if (!(send->item.flags & UCM_RDM_F_REGION))
		return at;
	return ucm_rdm_put32(ucm_rdm_put64(at, send->region.addr), send->region.rkey);
}

RDM_INLINE uint8_t *put_message(const struct rdm_send *send, uint8_t *at)
{
	const struct rdm_item *item = &send->item;

	if (item->op == UCM_RDM_OP_TAGGED)
		at = ucm_rdm_put64(at, send->tag);
	if (item->flags & UCM_RDM_F_CQ_DATA)
		at = ucm_rdm_put64(at, send->data);
	if (!(item->flags & UCM_RDM_F_LENGTH))
		return at;
	at = ucm_rdm_put64(at, send->len);
	return item->flags & UCM_RDM_F_OFFER ? put_region(send, ucm_rdm_put64(at, item->id)) : at;
}

static uint8_t *put_request(const struct rdm_send *send, uint8_t *at)
{
	at = ucm_rdm_put64(ucm_rdm_put64(ucm_rdm_put64(at, send->key), send->addr), send->len);
	if (send->item.flags & UCM_RDM_F_CQ_DATA)
		at = ucm_rdm_put64(at, send->data);
	if (send->item.op != UCM_RDM_OP_ATOMIC)
		return put_region(send, at);
	return ucm_rdm_put32(at, (uint32_t)send->datatype << 24 | (uint32_t)send->atomic_op << 16 |
	                                 send->parts);
}

static uint8_t *put_fields(const struct ucm_rdm *rdm, const struct rdm_item *item, uint8_t *at)
{
	const struct rdm_result *result;

	switch (item->op) {
	case UCM_RDM_OP_MSG:
	case UCM_RDM_OP_TAGGED:
		return put_message((const struct rdm_send *)item, at);
	case UCM_RDM_OP_WRITE:
	case UCM_RDM_OP_READ:
	case UCM_RDM_OP_ATOMIC:
		return put_request((const struct rdm_send *)item, at);
	case UCM_RDM_OP_RESULT:
		result = (const void *)item;
		return ucm_rdm_put32(at, (uint32_t)result->count << 16 | result->outcome);
	case UCM_RDM_OP_PULL:
		return ucm_rdm_put64(ucm_rdm_put64(at, item->id),
		                     ((const struct rdm_pull *)item)->wanted);
	case UCM_RDM_OP_INVITE:
		return ucm_rdm_put32(ucm_rdm_put64(at, item->id), rdm->config.conn_packet);
	case UCM_RDM_OP_CLOSE:
		return at;
	default:
		return ucm_rdm_put64(at, item->id);
	}
}

/* Returns false if the bytes are no longer there to read. @len is not 0. */
static bool put_payload(struct ucm_rdm *rdm, const struct rdm_item *item, uint8_t *at,
                        uint64_t offset, size_t len)
{
	if (item->op == UCM_RDM_OP_RESULT)
		return ucm_rdm_result_read(rdm, (const void *)item, offset, at, len);
	if (item->op == UCM_RDM_OP_INVITE)
		memcpy(at, ((const struct rdm_notice *)item)->token + offset, len);
	else if (item->op == UCM_RDM_OP_ATOMIC)
		memcpy(at, ((const struct rdm_send *)item)->copy + offset, len);
	else
		ucm_iov_read(((const struct rdm_send *)item)->iov, offset, at, len);
	return true;
}

/* Builds the packet that has @count pieces of @item from @index on. Returns its end. */
static uint8_t *put_pieces(struct ucm_rdm *rdm, struct rdm_channel *channel, uint8_t *buffer,
                           uint16_t flags, uint32_t index, uint32_t count)
{
	const struct rdm_item *item = channel->next_item;
	size_t fields = ucm_rdm_fields_size(item->op, item->flags);
	uint64_t start = index ? (uint64_t)index * item->room - fields : 0;
	uint64_t end = MIN((uint64_t)(index + count) * item->room - fields, item->len);
	uint8_t *at;

	flags |= (index ? 0 : item->flags) | (count > 1 ? UCM_RDM_F_SPAN : 0);
	at = put_header(rdm, channel, buffer, index ? UCM_RDM_OP_MORE : item->op, flags,
	                item->seq + index);
	if (count > 1)
		at = ucm_rdm_put32(at, count);
	if (!index)
		at = put_fields(rdm, item, at);
	if (end > start && !put_payload(rdm, item, at, start, end - start))
		((struct ucm_rdm_wire_header *)buffer)->flags |= htobe16(UCM_RDM_F_DENIED);
	return at + (end - start);
}

/* The same, with a short message inline. Also moves on to the next item after the last piece. */
RDM_INLINE uint8_t *put_packet(struct ucm_rdm *rdm, struct rdm_channel *channel, uint8_t *buffer,
                               uint16_t flags, uint32_t index, uint32_t count)
{
	const struct rdm_item *item = channel->next_item;
	uint8_t *at;

	if (item->span == 1 && ucm_rdm_is_message(item->op)) {
		at = put_header(rdm, channel, buffer, item->op, flags | item->flags, item->seq);
		at = put_message((const struct rdm_send *)item, at);
		ucm_iov_read(((const struct rdm_send *)item)->iov, 0, at, item->len);
		at += item->len;
	} else {
		at = put_pieces(rdm, channel, buffer, flags, index, count);
	}
	ucm_rdm_note_ack_sent(channel);
	if (index + count == item->span)
		channel->next_item = STAILQ_NEXT(item, entry);
	return at;
}

/* Notes that the datagrams up to @end have gone. */
static void advance(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t end)
{
	if (channel->next != channel->highest) {
		rdm_count(rdm, packets_resent);
	} else if (channel->sample_due) {
		channel->sample_due = false;
		channel->sampling = true;
		channel->sample_seq = channel->next;
		channel->sample_time = rdm_now(rdm);
	}
	channel->next = end;
	if (rdm_before(channel->highest, end))
		channel->highest = end;
	/* Peers that have timed out are not charged, or stopped ones would use up the cap. */
	if (!channel->timeouts) {
		channel->charged++;
		rdm->in_flight++;
	}
	if (!channel->watching)
		ucm_rdm_channel_watch(rdm, channel);
}

static void send_datagram(struct ucm_rdm *rdm, struct rdm_channel *channel, uint8_t *buffer)
{
	struct rdm_item *item = channel->next_item;
	struct rdm_peer *peer = channel->peer;
	uint32_t index, count = 1, end, flight;
	uint16_t flags = 0;

	if (!item->span)
		number(rdm, channel, item);
	index = channel->next - item->seq;
	/* An offer is one packet, whatever its span. */
	if (item->flags & UCM_RDM_F_OFFER) {
		index = 0;
		count = item->span;
	}
	end = item->seq + index + count;
	flight = end - peer->unacked;
	if ((item->awaited && index + count == item->span) || flight >= peer->window ||
	    flight == peer->window / 2U)
		flags = UCM_RDM_F_ACK_NOW;
	post(rdm, peer, buffer, put_packet(rdm, channel, buffer, flags, index, count));
	advance(rdm, channel, end);
}

static uint8_t *get_buffer(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	uint8_t *buffer = rdm->actions.buffer(rdm->host);

	if (!buffer) {
		rdm_count(rdm, buffer_waits);
		ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	}
	return buffer;
}

/* This and the next return false if the host is out of buffers for datagrams. */
static bool send_ack(struct ucm_rdm *rdm, struct rdm_channel *channel, uint16_t flags)
{
	uint8_t *buffer = get_buffer(rdm, channel);

	if (!buffer)
		return false;
	rdm_count(rdm, acks_sent);
	post(rdm, channel->peer, buffer,
	     put_header(rdm, channel, buffer, UCM_RDM_OP_ACK, flags, channel->next));
	return true;
}

static bool transmit_datagrams(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	const struct rdm_peer *peer = channel->peer;

	while (channel->next_item && channel->next - peer->unacked < peer->window) {
		uint8_t *buffer;

		if (rdm->in_flight >= rdm->flight_max && !channel->timeouts) {
			if (!channel->waits[RDM_WAIT_FLIGHT])
				rdm_count(rdm, flight_waits);
			ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLIGHT);
			break;
		}
		buffer = get_buffer(rdm, channel);
		if (!buffer)
			return false;
		send_datagram(rdm, channel, buffer);
	}
	if (channel->ack_now) {
		if (!send_ack(rdm, channel, 0))
			return false;
		ucm_rdm_note_ack_sent(channel);
	}
	return true;
}

/*
 * How many pieces of a longer item go in one packet. Those that were sent before go singly: a
 * late datagram may yet bring the receiver to the middle of a run, and it takes no part of one.
 */
static uint32_t pieces_that_fit(const struct ucm_rdm *rdm, const struct rdm_channel *channel,
                                uint32_t index)
{
	const struct rdm_item *item = channel->next_item;
	const struct rdm_peer *peer = channel->peer;
	size_t room = peer->conn->packet - sizeof(struct ucm_rdm_wire_header) - sizeof(uint32_t);

	if (channel->next != channel->highest)
		return 1;
	if (!peer->confirmed)
		room -= sizeof(struct ucm_rdm_wire_hello) + rdm->config.name_len;
	if (ucm_rdm_fields_size(item->op, item->flags) + item->len - (uint64_t)index * item->room <=
	    room)
		return item->span - index;
	return MAX((uint32_t)room / item->room, 1);
}

RDM_INLINE uint8_t *get_conn_buffer(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                    uint64_t payload)
{
	uint8_t *buffer =
	        rdm->actions.conn_buffer(rdm->host, channel->peer->conn->handle,
	                                 MIN(payload + UCM_RDM_HEADROOM, rdm->config.conn_packet));

	if (!buffer) {
		rdm_count(rdm, buffer_waits);
		ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_CONN);
	}
	return buffer;
}

/* RC loses nothing, so this sets no timer and does not count against the cap. */
static inline void send_on_conn(struct ucm_rdm *rdm, struct rdm_channel *channel, uint8_t *buffer)
{
	struct rdm_item *item = channel->next_item;
	uint32_t index = 0, count = 1, end;
	uint16_t flags;
	bool awaited;

	if (!item->span)
		number(rdm, channel, item);
	if (item->flags & UCM_RDM_F_OFFER) {
		count = item->span;
	} else if (item->span > 1) {
		index = channel->next - item->seq;
		count = pieces_that_fit(rdm, channel, index);
	}
	end = item->seq + index + count;
	awaited = item->awaited && index + count == item->span;
	flags = ucm_rdm_ask_on_conn(rdm, channel, item, count, awaited);
	if (channel->next != channel->highest)
		rdm_count(rdm, packets_resent);
	channel->next = end;
	if (rdm_before(channel->highest, end))
		channel->highest = end;
	ucm_rdm_conn_post(rdm, channel->peer, buffer,
	                  put_packet(rdm, channel, buffer, flags, index, count),
	                  awaited && item->signaled);
}

/*
 * It may be lost, so it settles nothing that is owed on the connection. Nor does it carry those
 * signals, or a connection that is stuck would have one NACK repeated in every answer.
 */
static bool send_ack_beside_conn(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	uint16_t signals = channel->signals;

	channel->signals = 0;
	channel->datagram_due = !send_ack(rdm, channel, channel->datagram_flags);
	channel->signals = signals;
	if (!channel->datagram_due)
		channel->datagram_flags = 0;
	return !channel->datagram_due;
}

static inline bool transmit_on_conn(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	const struct rdm_peer *peer = channel->peer;
	uint8_t *buffer;

	if (channel->datagram_due && !send_ack_beside_conn(rdm, channel))
		return false;
	while (channel->next_item && channel->next - peer->unacked < rdm->conn_window) {
		buffer = get_conn_buffer(rdm, channel, channel->next_item->len);
		if (!buffer)
			return true;
		send_on_conn(rdm, channel, buffer);
	}
	if (channel->ack_now && (buffer = get_conn_buffer(rdm, channel, 0))) {
		rdm_count(rdm, acks_sent);
		ucm_rdm_conn_post(
		        rdm, peer, buffer,
		        put_header(rdm, channel, buffer, UCM_RDM_OP_ACK, 0, channel->next), false);
		ucm_rdm_note_ack_sent(channel);
	}
	return true;
}

/* Returns false if the host is out of buffers for datagrams. */
static bool transmit(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;

	if (!STAILQ_EMPTY(&channel->to_transfer))
		ucm_rdm_transfers_start(rdm, channel);
	if (peer->route != RDM_ROUTE_READY) {
		int err = ucm_rdm_peer_route(rdm, peer);

		if (err && err != -EINPROGRESS)
			ucm_rdm_route_failed(rdm, channel, err);
		if (err)
			return true;
	}
	return peer->connected ? transmit_on_conn(rdm, channel) : transmit_datagrams(rdm, channel);
}

void ucm_rdm_transmit(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	transmit(rdm, channel);
}

/* Peers that waited for the cap go first, or those with a stream under way would starve them. */
static __attribute__((noinline)) void flush(struct ucm_rdm *rdm)
{
	struct rdm_channel *channel;
	enum rdm_wait wait;

	while ((channel = TAILQ_FIRST(&rdm->waiting[RDM_WAIT_CONN]))) {
		ucm_rdm_channel_unwait(rdm, channel, RDM_WAIT_CONN);
		ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	}
	do {
		wait = RDM_WAIT_FLIGHT;
		if (TAILQ_EMPTY(&rdm->waiting[wait]) || rdm->in_flight >= rdm->flight_max)
			wait = RDM_WAIT_FLUSH;
		channel = TAILQ_FIRST(&rdm->waiting[wait]);
		if (!channel)
			return;
		ucm_rdm_channel_unwait(rdm, channel, wait);
	} while (transmit(rdm, channel));
}

void ucm_rdm_flush(struct ucm_rdm *rdm)
{
	if (!TAILQ_EMPTY(&rdm->waiting[RDM_WAIT_FLUSH]) ||
	    !TAILQ_EMPTY(&rdm->waiting[RDM_WAIT_FLIGHT]) ||
	    !TAILQ_EMPTY(&rdm->waiting[RDM_WAIT_CONN]))
		flush(rdm);
}
