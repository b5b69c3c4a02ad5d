/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/inbound.h"

#include "rdm/channel.h"
#include "rdm/match.h"
#include "rdm/peer.h"
#include "rdm/recv.h"
#include "rdm/transfer.h"
#include "rdm/transmit.h"

void ucm_rdm_hold_bytes(struct ucm_rdm *rdm, int64_t bytes)
{
	rdm->unexpected_bytes += (uint64_t)bytes;
	rdm->header_flags = 0;
	if (rdm->config.unexpected_max - rdm->unexpected_bytes < rdm->config.eager_size)
		rdm->header_flags = UCM_RDM_F_FULL;
}

static struct rdm_inbound *inbound_new(struct ucm_rdm *rdm, const struct ucm_rdm_message *message,
                                       bool offer, bool buffered)
{
	struct rdm_inbound *inbound = malloc(sizeof(*inbound) + (buffered ? message->len : 0));
	struct rdm_pull *pull = offer ? malloc(sizeof(*pull)) : NULL;

	if (!inbound || (offer && !pull)) {
		free(inbound);
		free(pull);
		return NULL;
	}
	*inbound = (struct rdm_inbound){
		.message = *message,
		.pull = pull,
		.coming = message->len,
		.arrival = offer ? RDM_OFFERED : RDM_ARRIVING,
		.buffered = buffered,
	};
	ucm_rdm_peer_hold(rdm, rdm_peer_of(message->peer));
	if (buffered)
		ucm_rdm_hold_bytes(rdm, (int64_t)message->len);
	return inbound;
}

/* Completes and frees a message once it has both its data and an owner that takes it. */
static void settle(struct ucm_rdm *rdm, struct rdm_inbound *inbound)
{
	if (inbound->arrival != RDM_ARRIVED || inbound->owner == RDM_UNEXPECTED ||
	    inbound->owner == RDM_CLAIMED)
		return;
	if (inbound->owner == RDM_MATCHED) {
		if (inbound->buffered && !inbound->err)
			ucm_iov_write(inbound->recv->iov, inbound->offset, inbound->buffer,
			              inbound->room);
		ucm_rdm_recv_complete(rdm, inbound->recv, &inbound->message, inbound->offset,
		                      inbound->room, inbound->err);
	}
	if (inbound->buffered)
		ucm_rdm_hold_bytes(rdm, -(int64_t)inbound->message.len);
	ucm_rdm_peer_release(rdm, rdm_peer_of(inbound->message.peer));
	free(inbound->pull);
	free(inbound);
}

static void pull(struct ucm_rdm *rdm, struct rdm_inbound *inbound, uint64_t wanted)
{
	struct rdm_channel *channel = rdm_peer_of(inbound->message.peer)->channel;

	inbound->pull->item = (struct rdm_item){
		.op = UCM_RDM_OP_PULL,
		.flags = rdm->closing && inbound->owner == RDM_DISCARDED ? UCM_RDM_F_CANCEL : 0,
		.id = inbound->id,
	};
	inbound->pull->wanted = inbound->coming = wanted;
	ucm_rdm_enqueue(channel, &inbound->pull->item);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	inbound->pull = NULL;
	inbound->arrival = wanted ? RDM_PULLED : RDM_ARRIVED;
	if (wanted)
		TAILQ_INSERT_TAIL(&channel->pulled, inbound, channel_entry);
}

/* Asks for no more than the receive has room for. */
static void fetch(struct ucm_rdm *rdm, struct rdm_inbound *inbound)
{
	struct rdm_channel *channel = rdm_peer_of(inbound->message.peer)->channel;

	TAILQ_REMOVE(&channel->offered, inbound, channel_entry);
	if (inbound->pull->has_region && inbound->room &&
	    inbound->offset + inbound->room <= inbound->recv->iov[0].iov_len &&
	    ucm_rdm_transfer_add(rdm, channel, &inbound->pull->transfer))
		inbound->arrival = RDM_PULLED;
	else
		pull(rdm, inbound, inbound->room);
}

void ucm_rdm_inbound_transferred(struct ucm_rdm *rdm, struct rdm_inbound *inbound, bool done)
{
	pull(rdm, inbound, done ? 0 : inbound->room);
	settle(rdm, inbound);
}

static void proceed(struct ucm_rdm *rdm, struct rdm_inbound *inbound)
{
	if (inbound->arrival == RDM_OFFERED)
		fetch(rdm, inbound);
	settle(rdm, inbound);
}

void ucm_rdm_inbound_match(struct ucm_rdm *rdm, struct rdm_inbound *inbound, struct rdm_recv *recv,
                           uint64_t offset, uint64_t room)
{
	ucm_rdm_remove_unexpected(rdm, inbound, RDM_MATCHED);
	inbound->recv = recv;
	inbound->offset = offset;
	inbound->room = room;
	proceed(rdm, inbound);
}

void ucm_rdm_inbound_discard(struct ucm_rdm *rdm, struct rdm_inbound *inbound)
{
	ucm_rdm_remove_unexpected(rdm, inbound, RDM_DISCARDED);
	proceed(rdm, inbound);
}

static void place(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_inbound *inbound,
                  const struct ucm_rdm_packet *packet)
{
	if (inbound->buffered)
		memcpy(inbound->buffer + inbound->arrived, packet->payload, packet->payload_len);
	else if (inbound->arrived < inbound->room)
		ucm_iov_write(inbound->recv->iov, inbound->offset + inbound->arrived,
		              packet->payload,
		              MIN(packet->payload_len, inbound->room - inbound->arrived));
	inbound->arrived += packet->payload_len;
	if (inbound->arrived < inbound->coming) {
		channel->arriving = inbound;
		return;
	}
	channel->arriving = NULL;
	inbound->arrival = RDM_ARRIVED;
	settle(rdm, inbound);
}

/* A message that is unexpected, offered or longer than a packet. @recv may be NULL. */
static __attribute__((noinline)) int begin(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                           const struct ucm_rdm_packet *packet,
                                           const struct ucm_rdm_message *message,
                                           struct rdm_recv *recv)
{
	bool offer = packet->flags & UCM_RDM_F_OFFER;
	bool buffered = !recv && !offer && !rdm->closing;
	struct rdm_inbound *inbound;

	if (buffered && message->len > rdm->config.unexpected_max - rdm->unexpected_bytes) {
		rdm_count(rdm, messages_refused);
		return -ENOBUFS;
	}
	inbound = inbound_new(rdm, message, offer, buffered);
	if (!inbound)
		return -ENOMEM;
	rdm_count(rdm, messages_received);
	if (recv) {
		inbound->owner = RDM_MATCHED;
		inbound->recv = recv;
		inbound->offset = recv->used;
		inbound->room = ucm_rdm_recv_reserve(rdm, recv, message->len);
	} else if (rdm->closing) {
		inbound->owner = RDM_DISCARDED;
	} else {
		rdm_count(rdm, messages_unexpected);
		ucm_rdm_add_unexpected(rdm, inbound);
	}
	if (!offer) {
		place(rdm, channel, inbound, packet);
		return 0;
	}
	inbound->id = packet->id;
	inbound->pull->has_region = packet->flags & UCM_RDM_F_REGION;
	if (inbound->pull->has_region)
		inbound->pull->transfer = (struct rdm_transfer){ .inbound = inbound,
			                                         .addr = packet->region_addr,
			                                         .rkey = packet->rkey };
	TAILQ_INSERT_TAIL(&channel->offered, inbound, channel_entry);
	if (inbound->owner != RDM_UNEXPECTED)
		proceed(rdm, inbound);
	return 0;
}

int ucm_rdm_take_message(struct ucm_rdm *rdm, struct rdm_channel *channel,
                         const struct ucm_rdm_packet *packet)
{
	struct ucm_rdm_message message = {
		.peer = &channel->peer->public,
		.tag = packet->tag,
		.data = packet->data,
		.len = packet->len,
		.tagged = packet->op == UCM_RDM_OP_TAGGED,
		.has_data = packet->flags & UCM_RDM_F_CQ_DATA,
	};
	struct rdm_recv *recv;
	uint64_t offset, room;

	/* The sender may have made it an offer already, so a late copy of the data is no use. */
	if (channel->refusing && !(packet->flags & UCM_RDM_F_OFFER))
		return -ENOBUFS;
	recv = ucm_rdm_find_recv(rdm, &message);
	if (!recv || packet->payload_len != message.len || (packet->flags & UCM_RDM_F_OFFER))
		return begin(rdm, channel, packet, &message, recv);
	rdm_count(rdm, messages_received);
	offset = recv->used;
	room = ucm_rdm_recv_reserve(rdm, recv, message.len);
	ucm_iov_write(recv->iov, offset, packet->payload, room);
	ucm_rdm_recv_complete(rdm, recv, &message, offset, room, 0);
	return 0;
}

int ucm_rdm_take_data(struct ucm_rdm *rdm, struct rdm_channel *channel,
                      const struct ucm_rdm_packet *packet)
{
	struct rdm_inbound *inbound = TAILQ_FIRST(&channel->pulled);

	if (!inbound || inbound->id != packet->id || packet->payload_len > inbound->coming)
		return -EPROTO;
	TAILQ_REMOVE(&channel->pulled, inbound, channel_entry);
	inbound->arrival = RDM_ARRIVING;
	place(rdm, channel, inbound, packet);
	return 0;
}

int ucm_rdm_take_more(struct ucm_rdm *rdm, struct rdm_channel *channel,
                      const struct ucm_rdm_packet *packet)
{
	struct rdm_inbound *inbound = channel->arriving;

	if (!inbound || packet->payload_len > inbound->coming - inbound->arrived)
		return -EPROTO;
	place(rdm, channel, inbound, packet);
	return 0;
}

/* A claimed message stays, to fail the receive that comes for it. */
static void fail(struct ucm_rdm *rdm, struct rdm_inbound *inbound, int err)
{
	inbound->arrival = RDM_ARRIVED;
	inbound->err = err;
	if (inbound->owner == RDM_UNEXPECTED)
		ucm_rdm_remove_unexpected(rdm, inbound, RDM_DISCARDED);
	settle(rdm, inbound);
}

static void fail_list(struct ucm_rdm *rdm, struct rdm_inbounds *list, int err)
{
	struct rdm_inbound *next;

	for (struct rdm_inbound *inbound = TAILQ_FIRST(list); inbound; inbound = next) {
		next = TAILQ_NEXT(inbound, channel_entry);
		fail(rdm, inbound, err);
	}
	TAILQ_INIT(list);
}

void ucm_rdm_inbounds_fail(struct ucm_rdm *rdm, struct rdm_channel *channel, int err)
{
	if (channel->arriving)
		fail(rdm, channel->arriving, err);
	channel->arriving = NULL;
	fail_list(rdm, &channel->pulled, err);
	fail_list(rdm, &channel->offered, err);
}
