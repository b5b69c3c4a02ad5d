/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/ack.h"

#include "rdm/channel.h"
#include "rdm/send.h"

/* Backoff that outlasts an acknowledgement, so that a long round trip can be measured at last. */
#define BACKOFF_KEPT 3
#define ROUND_TRIP_MAX 1000000U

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
	channel->unasked = 0;
	while (!STAILQ_EMPTY(&channel->signaled))
		ucm_rdm_forget_signal(channel);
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

	if (peer->connected || peer->window >= rdm->window_max)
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

void ucm_rdm_retire(struct ucm_rdm *rdm, struct rdm_channel *channel, uint32_t ack)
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
	channel->unasked = MIN(channel->unasked, channel->next - ack);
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
	ucm_rdm_sends_resume(rdm, channel);
}

static void go_back(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;

	peer->threshold = MAX(peer->window / 2, 2);
	peer->window = MIN(peer->window, peer->threshold);
	channel->progressed = true;
	ucm_rdm_rewind(rdm, channel);
}

/*
 * A connection has no window to shrink, so a receiver that keeps dropping one packet would draw
 * the rest at the speed of the link. Its second NACK counts only once a ping has asked for it.
 */
static bool heeds_nack(struct rdm_channel *channel)
{
	const struct rdm_peer *peer = channel->peer;

	if (peer->connected && channel->went_back && channel->went_back_to == peer->unacked)
		return false;
	channel->went_back = peer->connected;
	channel->went_back_to = peer->unacked;
	return true;
}

void ucm_rdm_take_ack(struct ucm_rdm *rdm, struct rdm_channel *channel,
                      const struct ucm_rdm_packet *packet)
{
	struct rdm_item *item;

	if (packet->ack != channel->peer->unacked)
		ucm_rdm_retire(rdm, channel, packet->ack);
	if (!(packet->flags & (UCM_RDM_F_NACK | UCM_RDM_F_REFUSED)) ||
	    packet->ack == channel->highest)
		return;
	item = STAILQ_FIRST(&channel->items);
	if ((packet->flags & UCM_RDM_F_REFUSED) && rdm_is_eager(item) && item->seq == packet->ack) {
		/* It keeps its span, so that the later items keep their numbers. */
		ucm_rdm_send_make_offer(rdm, item);
		go_back(rdm, channel);
	} else if (packet->flags & UCM_RDM_F_NACK) {
		rdm_count(rdm, nacks_received);
		if (heeds_nack(channel))
			go_back(rdm, channel);
	}
}
