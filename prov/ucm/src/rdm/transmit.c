/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/transmit.h"

#include "rdm/channel.h"
#include "rdm/peer.h"
#include "rdm/send.h"
#include "rdm/session.h"

/* Backoff that outlasts an acknowledgement, so that a long round trip can be measured at last. */
#define BACKOFF_KEPT 3
#define ROUND_TRIP_MAX 1000000U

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

/* Every header carries the acknowledgement, so none is owed after it. */
static inline uint8_t *put_header(struct ucm_rdm *rdm, struct rdm_channel *channel, uint8_t *at,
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
	channel->signals = 0;
	channel->to_ack = 0;
	channel->ack_now = false;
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

static bool is_message(const struct rdm_item *item)
{
	return item->op == UCM_RDM_OP_MSG || item->op == UCM_RDM_OP_TAGGED;
}

static bool is_eager(const struct rdm_item *item)
{
	return is_message(item) && !(item->flags & UCM_RDM_F_OFFER);
}

/* Gives the item its sequence numbers, and so fixes how it is cut. */
static void number(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_item *item)
{
	const struct rdm_peer *peer = channel->peer;
	uint64_t size;

	if (peer->full && is_eager(item) && item->len)
		ucm_rdm_send_make_offer(rdm, item);
	item->seq = channel->next;
	item->span = 1;
	item->room = peer->mtu - sizeof(struct ucm_rdm_wire_header);
	if (!peer->confirmed)
		item->room -= sizeof(struct ucm_rdm_wire_hello) + rdm->config.name_len;
	if (item->op == UCM_RDM_OP_PULL ||
	    ucm_rdm_fields_size(item->op, item->flags) + item->len <= item->room)
		return;
	if (is_message(item))
		item->flags |= UCM_RDM_F_LENGTH;
	size = ucm_rdm_fields_size(item->op, item->flags) + item->len;
	item->span = (uint32_t)((size + item->room - 1) / item->room);
}

static uint8_t *put_payload(const struct rdm_item *item, uint8_t *at, uint64_t offset, size_t room)
{
	size_t len = MIN(room, item->len - offset);

	ucm_iov_read(((const struct rdm_send *)item)->iov, offset, at, len);
	return at + len;
}

static uint8_t *put_first(const struct rdm_item *item, uint8_t *start)
{
	const struct rdm_send *send;
	uint8_t *at = start;

	switch (item->op) {
	case UCM_RDM_OP_CLOSE:
		return at;
	case UCM_RDM_OP_PULL:
		return ucm_rdm_put64(ucm_rdm_put64(at, item->id), item->len);
	case UCM_RDM_OP_DATA:
		at = ucm_rdm_put64(at, item->id);
		break;
	default:
		send = (const struct rdm_send *)item;
		if (item->op == UCM_RDM_OP_TAGGED)
			at = ucm_rdm_put64(at, send->tag);
		if (item->flags & UCM_RDM_F_CQ_DATA)
			at = ucm_rdm_put64(at, send->data);
		if (item->flags & UCM_RDM_F_LENGTH)
			at = ucm_rdm_put64(at, send->len);
		if (item->flags & UCM_RDM_F_OFFER)
			return ucm_rdm_put32(ucm_rdm_put64(at, item->id), item->span);
	}
	return put_payload(item, at, 0, item->room - (size_t)(at - start));
}

/* Notes that the packets up to @end have gone. */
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

static void send_packet(struct ucm_rdm *rdm, struct rdm_channel *channel, uint8_t *buffer)
{
	struct rdm_item *item = channel->next_item;
	struct rdm_peer *peer = channel->peer;
	uint32_t index, end, flight;
	uint16_t flags = 0;
	uint8_t *at;
	bool last;

	if (!item->span)
		number(rdm, channel, item);
	/* An offer is one packet, whatever its span. */
	index = item->flags & UCM_RDM_F_OFFER ? 0 : channel->next - item->seq;
	end = item->flags & UCM_RDM_F_OFFER ? item->seq + item->span : channel->next + 1;
	last = end == item->seq + item->span;
	flight = end - peer->unacked;
	if ((last && item->awaited) || flight >= peer->window || flight == peer->window / 2U)
		flags = UCM_RDM_F_ACK_NOW;
	if (!index) {
		at = put_header(rdm, channel, buffer, item->op, flags | item->flags, item->seq);
		at = put_first(item, at);
	} else {
		at = put_header(rdm, channel, buffer, UCM_RDM_OP_MORE, flags, channel->next);
		at = put_payload(item, at,
		                 (uint64_t)index * item->room -
		                         ucm_rdm_fields_size(item->op, item->flags),
		                 item->room);
	}
	post(rdm, peer, buffer, at);
	if (last)
		channel->next_item = STAILQ_NEXT(item, entry);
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

/* Returns false if the host is out of buffers. */
static bool transmit(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;
	uint8_t *buffer;

	if (peer->route != RDM_ROUTE_READY) {
		int err = ucm_rdm_peer_route(rdm, peer);

		if (err && err != -EINPROGRESS)
			ucm_rdm_route_failed(rdm, channel, err);
		if (err)
			return true;
	}
	while (channel->next_item && channel->next - peer->unacked < peer->window) {
		if (rdm->in_flight >= rdm->flight_max && !channel->timeouts) {
			if (!channel->waits[RDM_WAIT_FLIGHT])
				rdm_count(rdm, flight_waits);
			ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLIGHT);
			break;
		}
		buffer = get_buffer(rdm, channel);
		if (!buffer)
			return false;
		send_packet(rdm, channel, buffer);
	}
	if (channel->ack_now) {
		buffer = get_buffer(rdm, channel);
		if (!buffer)
			return false;
		rdm_count(rdm, acks_sent);
		post(rdm, peer, buffer,
		     put_header(rdm, channel, buffer, UCM_RDM_OP_ACK, 0, channel->next));
	}
	return true;
}

void ucm_rdm_transmit(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	transmit(rdm, channel);
}

/* Peers that waited for the cap go first, or those with a stream under way would starve them. */
void ucm_rdm_flush(struct ucm_rdm *rdm)
{
	struct rdm_channel *channel;
	enum rdm_wait wait;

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

static void charge(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t packets)
{
	rdm->in_flight -= channel->charged - packets;
	channel->charged = packets;
}

void ucm_rdm_rewind(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	channel->next = channel->peer->unacked;
	channel->next_item = STAILQ_FIRST(&channel->items);
	/* An acknowledgement no longer says which copy it answers. */
	channel->sample_due |= channel->sampling;
	channel->sampling = false;
	charge(rdm, channel, 0);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
}

static void measure(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;
	uint64_t elapsed = rdm_now(rdm) - channel->sample_time;
	uint32_t sample = MAX(MIN(elapsed, ROUND_TRIP_MAX), 1);
	uint32_t error = MAX(sample, peer->round_trip) - MIN(sample, peer->round_trip);

	peer->deviation = peer->round_trip ? (3 * peer->deviation + error) / 4 : sample / 2;
	peer->round_trip = peer->round_trip ? (7 * peer->round_trip + sample) / 8 : sample;
	rdm->round_trip = (7 * rdm->round_trip + sample) / 8;
	peer->backoff = 0;
	channel->sampling = false;
}

static void grow_window(const struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t packets)
{
	struct rdm_peer *peer = channel->peer;

	if (peer->window >= rdm->window_max)
		return;
	if (peer->window < peer->threshold) {
		peer->window = MIN(peer->window + packets, peer->threshold);
		return;
	}
	channel->growth += packets;
	if (channel->growth >= peer->window) {
		channel->growth = 0;
		peer->window++;
	}
}

static void retire(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t ack)
{
	struct rdm_peer *peer = channel->peer;
	struct rdm_item *item;

	grow_window(rdm, channel, ack - peer->unacked);
	peer->unacked = ack;
	while ((item = STAILQ_FIRST(&channel->items)) && item->span &&
	       ack - item->seq >= item->span) {
		STAILQ_REMOVE_HEAD(&channel->items, entry);
		channel->queued--;
		ucm_rdm_item_acked(rdm, channel, item);
	}
	if (rdm_before(channel->next, ack)) {
		channel->next = ack;
		channel->next_item = item;
	}
	charge(rdm, channel, MIN(channel->charged, channel->next - ack));
	channel->progressed = true;
	channel->opening = false;
	if (channel->sampling && rdm_before(channel->sample_seq, ack))
		measure(rdm, channel);
	if (channel->timeouts) {
		channel->timeouts = 0;
		peer->backoff = MIN(peer->backoff, BACKOFF_KEPT);
		channel->watching = false;
	}
	if (channel->next_item)
		ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	if (rdm->closing)
		ucm_rdm_channel_drain(rdm, channel);
}

static void go_back(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;

	peer->threshold = MAX(peer->window / 2, 2);
	peer->window = MIN(peer->window, peer->threshold);
	channel->progressed = true;
	ucm_rdm_rewind(rdm, channel);
}

void ucm_rdm_take_ack(struct ucm_rdm *rdm, struct rdm_channel *channel,
                      const struct ucm_rdm_packet *packet)
{
	struct rdm_item *item;

	if (packet->ack != channel->peer->unacked)
		retire(rdm, channel, packet->ack);
	if (!(packet->flags & (UCM_RDM_F_NACK | UCM_RDM_F_REFUSED)) ||
	    packet->ack == channel->highest)
		return;
	item = STAILQ_FIRST(&channel->items);
	if ((packet->flags & UCM_RDM_F_REFUSED) && is_eager(item) && item->seq == packet->ack) {
		/* It keeps its span, so that the later items keep their numbers. */
		ucm_rdm_send_make_offer(rdm, item);
		go_back(rdm, channel);
	} else if (packet->flags & UCM_RDM_F_NACK) {
		rdm_count(rdm, nacks_received);
		go_back(rdm, channel);
	}
}
