/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiving half of the sequence. Only the next packet is taken, so none is ever held. */
#include "rdm/channel.h"
#include "rdm/inbound.h"
#include "rdm/peer.h"
#include "rdm/send.h"
#include "rdm/session.h"
#include "rdm/transmit.h"

#define ACK_EVERY 16 /* packets */

/* Returns false if the packet acknowledges what was never sent. */
static bool take_ack(struct ucm_rdm *rdm, struct rdm_peer *peer,
                     const struct ucm_rdm_packet *packet)
{
	struct rdm_channel *channel = peer->channel;
	uint32_t in_flight = channel ? channel->highest - peer->unacked : 0;

	if (packet->ack - peer->unacked > in_flight)
		return rdm_before(packet->ack, peer->unacked);
	peer->full = packet->flags & UCM_RDM_F_FULL;
	if (in_flight)
		ucm_rdm_take_ack(rdm, channel, packet);
	/* Until its first packet is acknowledged, a session must go on telling its age. */
	if (!peer->confirmed)
		peer->confirmed = !channel || !channel->opening;
	return true;
}

static void out_of_order(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t seq)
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

static int take_next(struct ucm_rdm *rdm, struct rdm_channel *channel,
                     const struct ucm_rdm_packet *packet)
{
	if (packet->op == UCM_RDM_OP_MORE)
		return ucm_rdm_take_more(rdm, channel, packet);
	if (channel->arriving)
		return -EPROTO;
	if (packet->op == UCM_RDM_OP_PULL)
		return ucm_rdm_take_pull(rdm, channel, packet) ? 0 : -EPROTO;
	if (packet->op == UCM_RDM_OP_DATA)
		return ucm_rdm_take_data(rdm, channel, packet);
	return ucm_rdm_take_message(rdm, channel, packet);
}

static void take_in_order(struct ucm_rdm *rdm, struct rdm_channel *channel,
                          const struct ucm_rdm_packet *packet)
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
		if (++channel->to_ack >= ACK_EVERY || (packet->flags & UCM_RDM_F_ACK_NOW))
			ucm_rdm_channel_signal(rdm, channel, 0);
		else if (!channel->waits[RDM_WAIT_ACK_DELAY])
			ucm_rdm_channel_delay_ack(rdm, channel);
	}
}

void ucm_rdm_receive(struct ucm_rdm *rdm, const void *from, const void *datagram, size_t len)
{
	struct ucm_rdm_packet packet;
	struct rdm_channel *channel;
	struct rdm_peer *peer;
	int drop = ucm_rdm_decode(datagram, len, &packet);

	rdm_count(rdm, packets_received);
	if (drop) {
		rdm->config.counters[drop]++;
		return;
	}
	peer = ucm_rdm_peer_at(rdm, packet.dst);
	if (!peer || !peer->remote.key || (packet.flags & UCM_RDM_F_HELLO))
		peer = ucm_rdm_session_admit(rdm, from, &packet);
	if (!peer)
		return;
	if (packet.dst.key && !take_ack(rdm, peer, &packet)) {
		rdm_count(rdm, drop_field);
		return;
	}
	if (packet.op == UCM_RDM_OP_CLOSE && packet.seq == peer->expected) {
		take_close(rdm, peer);
		return;
	}
	if (packet.op == UCM_RDM_OP_ACK && !(packet.flags & UCM_RDM_F_ACK_NOW) && !peer->channel)
		return;
	channel = ucm_rdm_channel_get(rdm, peer);
	if (!channel) {
		rdm_count(rdm, drop_no_memory);
		return;
	}
	channel->heard = true;
	if (packet.op == UCM_RDM_OP_ACK) {
		if (packet.flags & UCM_RDM_F_ACK_NOW)
			ucm_rdm_channel_signal(rdm, channel, 0);
	} else if (packet.seq == peer->expected) {
		take_in_order(rdm, channel, &packet);
	} else {
		out_of_order(rdm, channel, packet.seq);
	}
}
