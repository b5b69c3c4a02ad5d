/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/receive.h"

#include "rdm/ack.h"
#include "rdm/conn.h"
#include "rdm/inbound.h"
#include "rdm/peer.h"
#include "rdm/request.h"
#include "rdm/send.h"
#include "rdm/session.h"
#include "rdm/target.h"
#include "rdm/transmit.h"

/* Returns false if the packet acknowledges what was never sent. */
RDM_INLINE bool take_ack(struct ucm_rdm *rdm, struct rdm_peer *peer,
                         const struct ucm_rdm_packet *packet)
{
	struct rdm_channel *channel = peer->channel;
	uint32_t in_flight = channel ? channel->highest - peer->unacked : 0;

	if (packet->ack - peer->unacked > in_flight)
		return rdm_before(packet->ack, peer->unacked);
	peer->full = packet->flags & UCM_RDM_F_FULL;
	if (packet->ack != peer->unacked ||
	    (in_flight && (packet->flags & (UCM_RDM_F_NACK | UCM_RDM_F_REFUSED))))
		ucm_rdm_take_ack(rdm, channel, packet);
	/* Until its first packet is acknowledged, a session must go on telling its age. */
	if (!peer->confirmed && !(channel && channel->opening)) {
		peer->confirmed = true;
		if (!peer->conn && peer->heat >= rdm->config.promote_after)
			ucm_rdm_conn_consider(rdm, peer);
	}
	return true;
}

static void out_of_order(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t seq,
                         bool datagram)
{
	if (rdm_before(seq, channel->peer->expected)) {
		rdm_count(rdm, drop_duplicate);
		ucm_rdm_channel_signal(rdm, channel, 0);
		return;
	}
	rdm_count(rdm, drop_early);
	/* One NACK for each gap, and another if the sender went back and lost it again. */
	if (!channel->gap || rdm_before(seq, channel->early)) {
		rdm_count(rdm, nacks_sent);
		if (datagram && channel->peer->connected)
			ucm_rdm_channel_signal_ud(rdm, channel, UCM_RDM_F_NACK);
		else
			ucm_rdm_channel_signal(rdm, channel, UCM_RDM_F_NACK);
	}
	channel->gap = true;
	channel->early = seq;
}

static void take_close(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	rdm_count(rdm, peers_closed);
	ucm_rdm_answer(rdm, peer, UCM_RDM_OP_RESET, peer->local, peer->remote);
	ucm_rdm_session_end(rdm, peer, -ESHUTDOWN);
}

static int take_more(struct ucm_rdm *rdm, struct rdm_channel *channel,
                     const struct ucm_rdm_packet *packet)
{
	if (channel->serving)
		return ucm_rdm_take_more_request(rdm, channel, packet);
	if (channel->fetching)
		return ucm_rdm_take_more_result(rdm, channel, packet);
	return ucm_rdm_take_more(rdm, channel, packet);
}

RDM_INLINE int take_next(struct ucm_rdm *rdm, struct rdm_channel *channel,
                         const struct ucm_rdm_packet *packet)
{
	if (packet->op == UCM_RDM_OP_MORE)
		return take_more(rdm, channel, packet);
	if (channel->arriving || channel->serving || channel->fetching)
		return -EPROTO;
	if (ucm_rdm_is_message(packet->op))
		return ucm_rdm_take_message(rdm, channel, packet);
	switch (packet->op) {
	case UCM_RDM_OP_PULL:
		return ucm_rdm_take_pull(rdm, channel, packet) ? 0 : -EPROTO;
	case UCM_RDM_OP_DATA:
		return ucm_rdm_take_data(rdm, channel, packet);
	case UCM_RDM_OP_WRITE:
	case UCM_RDM_OP_READ:
	case UCM_RDM_OP_ATOMIC:
		return ucm_rdm_take_request(rdm, channel, packet);
	case UCM_RDM_OP_RESULT:
		return ucm_rdm_take_result(rdm, channel, packet);
	default:
		return ucm_rdm_take_notice(rdm, channel, packet);
	}
}

RDM_INLINE void take_in_order(struct ucm_rdm *rdm, struct rdm_channel *channel,
                              const struct ucm_rdm_packet *packet, bool datagram)
{
	int err = take_next(rdm, channel, packet);

	if (err == -ENOBUFS) {
		/* This does the work of a NACK for the packets that follow. */
		channel->refusing = channel->gap = true;
		channel->early = packet->seq;
		ucm_rdm_channel_signal(rdm, channel, 0);
	} else if (err == -ENOMEM) {
		rdm_count(rdm, drop_no_memory);
	} else if (err) {
		rdm_count(rdm, drop_unexpected);
	} else {
		channel->peer->expected += packet->span;
		channel->refusing = channel->gap = false;
		channel->signals &= ~UCM_RDM_F_NACK;
		ucm_rdm_owe_ack(rdm, channel, packet->flags & UCM_RDM_F_ACK_NOW, datagram);
	}
}

/* On RC nothing overtakes a ping, so one that is early shows a packet that was dropped here. */
static void take_ping(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t seq, bool datagram)
{
	if (!datagram && rdm_before(channel->peer->expected, seq)) {
		rdm_count(rdm, nacks_sent);
		ucm_rdm_channel_signal(rdm, channel, UCM_RDM_F_NACK);
	} else if (!datagram || !channel->peer->connected) {
		ucm_rdm_channel_signal(rdm, channel, 0);
	}
}

/* @packet is of the peer's session. */
RDM_INLINE void take(struct ucm_rdm *rdm, struct rdm_peer *peer,
                     const struct ucm_rdm_packet *packet, bool datagram)
{
	struct rdm_channel *channel;

	if (packet->dst.key && !take_ack(rdm, peer, packet)) {
		rdm_count(rdm, drop_field);
		return;
	}
	if (packet->op == UCM_RDM_OP_CLOSE && packet->seq == peer->expected) {
		take_close(rdm, peer);
		return;
	}
	if (packet->op == UCM_RDM_OP_ACK && !(packet->flags & UCM_RDM_F_ACK_NOW) && !peer->channel)
		return;
	channel = ucm_rdm_channel_get(rdm, peer);
	if (!channel) {
		rdm_count(rdm, drop_no_memory);
		return;
	}
	channel->heard = true;
	/* The peer may have lost its end of the connection, and would not hear an answer there. */
	if (datagram && peer->connected &&
	    ((packet->flags & UCM_RDM_F_ACK_NOW) ||
	     (packet->op != UCM_RDM_OP_ACK && packet->seq != peer->expected)))
		ucm_rdm_channel_signal_ud(rdm, channel, 0);
	if (packet->op == UCM_RDM_OP_ACK) {
		if (packet->flags & UCM_RDM_F_ACK_NOW)
			take_ping(rdm, channel, packet->seq, datagram);
	} else if (packet->seq == peer->expected) {
		take_in_order(rdm, channel, packet, datagram);
	} else {
		out_of_order(rdm, channel, packet->seq, datagram);
	}
}

void ucm_rdm_receive_any(struct ucm_rdm *rdm, const void *from, const void *datagram, size_t len)
{
	struct ucm_rdm_packet packet;
	struct rdm_peer *peer;
	int drop = len > UCM_RDM_MTU_MAX ? UCM_COUNT_rdm_drop_length
	                                 : ucm_rdm_decode(datagram, len, &packet);

	rdm_count(rdm, packets_received);
	if (drop) {
		rdm->config.counters[drop]++;
		return;
	}
	peer = ucm_rdm_peer_at(rdm, packet.dst);
	if (!peer || !peer->remote.key || (packet.flags & UCM_RDM_F_HELLO))
		peer = ucm_rdm_session_admit(rdm, from, &packet);
	if (peer)
		take(rdm, peer, &packet, true);
}

/* Sessions begin over UD, and so do the answers to one that has ended. */
void ucm_rdm_conn_receive_any(struct ucm_rdm *rdm, const void *bytes, size_t len)
{
	struct ucm_rdm_packet packet;
	struct rdm_peer *peer;
	int drop = ucm_rdm_decode(bytes, len, &packet);

	rdm_count(rdm, packets_received);
	if (drop) {
		rdm->config.counters[drop]++;
		return;
	}
	peer = ucm_rdm_peer_at(rdm, packet.dst);
	if (!peer || !peer->remote.key || packet.op == UCM_RDM_OP_RESET ||
	    packet.op == UCM_RDM_OP_CHALLENGE)
		rdm_count(rdm, drop_stale);
	else
		take(rdm, peer, &packet, false);
}
