/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A message never touches the timer of a busy channel. It sets flags, and the timer reads them when
 * it runs out: so a loss at the tail is noticed after one to two timeouts.
 */
#include "rdm/channel.h"

#include "rdm/ack.h"
#include "rdm/conn.h"
#include "rdm/peer.h"
#include "rdm/session.h"
#include "rdm/transfer.h"
#include "rdm/transmit.h"

/* Microseconds */
#define TIMEOUT_MARGIN 4000U /* covers the delayed acknowledgement and a thread's wake-up */
#define TIMEOUT_FIRST 30000U /* a new peer must make an address handle before it answers */
#define TIMEOUT_MAX 1000000U
#define TICK_MIN 1000U
#define TICK_WITH_CONN 250000U /* the longest that a packet on RC goes unacknowledged */
#define TICK_WITHOUT_KEEPALIVE 60000000U

#define BACKOFF_MAX 10
#define CLOSE_TRIES 8

/* In 32nds of the keepalive, each of which has at least one tick. */
#define PING_AT 8
#define PROBE_AT 12
#define DEAD_AT 26

static uint64_t keepalive_share(const struct ucm_rdm *rdm, unsigned int shares)
{
	return (uint64_t)rdm->config.keepalive * 1000 * shares / 32;
}

static uint64_t longest_tick(const struct ucm_rdm *rdm)
{
	return rdm->config.keepalive ? MAX(keepalive_share(rdm, 1), TICK_MIN)
	                             : TICK_WITHOUT_KEEPALIVE;
}

static uint64_t timeout_of(struct ucm_rdm *rdm, const struct rdm_channel *channel)
{
	const struct rdm_peer *peer = channel->peer;
	uint64_t timeout = MAX(TIMEOUT_FIRST, 3 * (uint64_t)rdm->round_trip);
	uint64_t limit = MIN(TIMEOUT_MAX, longest_tick(rdm));

	if (peer->round_trip)
		timeout = peer->round_trip + 4 * (uint64_t)peer->deviation + TIMEOUT_MARGIN;
	if (!channel->close.op)
		timeout <<= peer->backoff;
	/* Jitter, so that senders that lost packets together do not resend together. */
	timeout = MIN(timeout, limit * 2 / 3);
	return timeout + ucm_random_below(&rdm->random, timeout / 2);
}

static void wake_by(struct ucm_rdm *rdm, uint64_t due)
{
	if (due >= rdm->due)
		return;
	rdm->due = due;
	if (rdm->actions.wake)
		rdm->actions.wake(rdm->host, due);
}

static void arm(struct ucm_rdm *rdm, struct rdm_channel *channel, uint64_t now, uint64_t interval)
{
	channel->interval = interval;
	ucm_timer_arm(&rdm->timers, &channel->timer, now + interval);
	wake_by(rdm, now + interval);
}

void ucm_rdm_channel_watch(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	channel->watching = true;
	channel->progressed = false;
	arm(rdm, channel, rdm_now(rdm), timeout_of(rdm, channel));
}

static uint64_t quiet_tick(const struct ucm_rdm *rdm, const struct rdm_peer *peer)
{
	return peer->conn ? MIN(TICK_WITH_CONN, longest_tick(rdm)) : longest_tick(rdm);
}

void ucm_rdm_channel_slow_down(struct ucm_rdm *rdm, struct rdm_channel *channel, uint64_t now)
{
	arm(rdm, channel, now, quiet_tick(rdm, channel->peer));
}

struct rdm_channel *ucm_rdm_channel_new(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	struct rdm_channel *channel = malloc(sizeof(*channel));
	uint64_t now;

	if (!channel)
		return NULL;
	*channel = (struct rdm_channel){
		.peer = peer,
		.next = peer->unacked,
		.highest = peer->unacked,
		.sample_due = true,
	};
	STAILQ_INIT(&channel->items);
	STAILQ_INIT(&channel->signaled);
	STAILQ_INIT(&channel->held);
	STAILQ_INIT(&channel->requests);
	STAILQ_INIT(&channel->results);
	STAILQ_INIT(&channel->to_transfer);
	STAILQ_INIT(&channel->transferring);
	TAILQ_INIT(&channel->offered);
	TAILQ_INIT(&channel->pulled);
	peer->channel = channel;
	ucm_rdm_peer_hold(rdm, peer);
	rdm->channels++;
	rdm->unresolved += peer->placeholder;
	now = rdm_now(rdm);
	ucm_rdm_conn_cool(peer, now);
	arm(rdm, channel, now,
	    peer->connected ? quiet_tick(rdm, peer) : MIN(TIMEOUT_FIRST, longest_tick(rdm)));
	if (!peer->remote.key)
		ucm_rdm_peer_trace(rdm, peer);
	return channel;
}

static void end_probe(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	if (!channel->probing)
		return;
	channel->probing = false;
	if (rdm->actions.probe)
		rdm->actions.probe(rdm->host, &channel->peer->public, false);
	ucm_rdm_peer_trace(rdm, channel->peer);
}

void ucm_rdm_channel_free(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;

	end_probe(rdm, channel);
	for (int wait = 0; wait < RDM_WAITS; wait++)
		ucm_rdm_channel_unwait(rdm, channel, wait);
	ucm_timer_cancel(&rdm->timers, &channel->timer);
	rdm->in_flight -= channel->charged;
	rdm->channels--;
	rdm->unresolved -= peer->placeholder;
	peer->channel = NULL;
	free(channel);
	ucm_rdm_peer_release(rdm, peer);
	if (peer->placeholder)
		ucm_rdm_peer_trace(rdm, peer);
}

/* A channel stays on the list when a reply carries its acknowledgement, which saves the clock. */
void ucm_rdm_channel_delay_ack(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_ACK_DELAY);
	if (rdm->acks_due == UCM_NEVER) {
		rdm->acks_due = rdm_now(rdm) + RDM_ACK_DELAY;
		wake_by(rdm, rdm->acks_due);
	}
}

void ucm_rdm_channel_drain(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	/* A placeholder's sends may turn out to be for this peer. */
	if (channel->queued || channel->owed || channel->request_count || channel->result_count ||
	    channel->close.op || rdm->unresolved)
		return;
	if (channel->peer->conn)
		ucm_rdm_conn_close(rdm, channel->peer);
	channel->close.op = UCM_RDM_OP_CLOSE;
	channel->watching = false;
	ucm_rdm_enqueue(channel, &channel->close);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	ucm_rdm_peer_trace(rdm, channel->peer);
}

void ucm_rdm_channels_drain(struct ucm_rdm *rdm)
{
	if (!rdm->closing || rdm->unresolved)
		return;
	for (uint32_t slot = 0; slot < rdm->slot_count; slot++) {
		struct rdm_peer *peer = rdm->slots[slot];

		/* Without memory an idle peer is not told, which loses none of our messages. */
		if (!peer->channel && !(peer->remote.key && ucm_rdm_channel_get(rdm, peer)))
			continue;
		ucm_rdm_channel_drain(rdm, peer->channel);
		if (peer->connected && peer->channel->unasked)
			ucm_rdm_channel_signal(rdm, peer->channel, UCM_RDM_F_ACK_NOW);
	}
}

static bool has_work(const struct rdm_channel *channel)
{
	const struct rdm_peer *peer = channel->peer;

	return channel->queued || !LIST_EMPTY(&channel->offers) || channel->arriving ||
	       !TAILQ_EMPTY(&channel->offered) || !TAILQ_EMPTY(&channel->pulled) ||
	       channel->refusing || channel->to_ack || channel->ack_now || channel->datagram_due ||
	       channel->close.op || channel->request_count || channel->result_count ||
	       channel->declining || ucm_rdm_has_transfers(channel) ||
	       (peer->conn && !peer->connected);
}

static void give_up(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	rdm_count(rdm, peers_dead);
	ucm_rdm_session_end(rdm, peer, peer->remote.key ? -ETIMEDOUT : -EHOSTUNREACH);
}

/* Returns false if the peer was given up. */
static bool check_liveness(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;

	if (channel->heard || peer->route == RDM_ROUTE_PENDING || peer->placeholder) {
		channel->heard = false;
		channel->silence = 0;
		end_probe(rdm, channel);
		return true;
	}
	/* The planned interval, since time that this process spent stopped is not the peer's. */
	channel->silence += channel->interval;
	if (!rdm->config.keepalive || channel->silence < keepalive_share(rdm, PING_AT))
		return true;
	if (channel->probing && channel->silence >= keepalive_share(rdm, DEAD_AT)) {
		give_up(rdm, peer);
		return false;
	}
	if (channel->highest == peer->unacked || peer->connected) {
		rdm_count(rdm, pings);
		ucm_rdm_channel_ping(rdm, channel);
	}
	if (channel->silence < keepalive_share(rdm, PROBE_AT))
		return true;
	if (!channel->probing) {
		channel->probing = true;
		rdm_count(rdm, probes);
		ucm_rdm_peer_trace(rdm, peer);
	}
	if (rdm->actions.probe)
		rdm->actions.probe(rdm->host, &peer->public, true);
	return true;
}

void ucm_rdm_probed(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer, enum ucm_rdm_verdict verdict)
{
	struct rdm_channel *channel = rdm_peer_of(peer)->channel;

	if (!channel || !channel->probing || channel->heard)
		return;
	if (verdict == UCM_RDM_ALIVE) {
		channel->silence = keepalive_share(rdm, PROBE_AT);
	} else if (verdict == UCM_RDM_DEAD) {
		give_up(rdm, channel->peer);
		ucm_rdm_flush(rdm);
	}
}

/* The usual cause is a receiver out of buffers, so one packet goes again and not the window. */
static void time_out(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_peer *peer = channel->peer;

	rdm_count(rdm, timeouts);
	if (!channel->timeouts++)
		peer->threshold = MAX(peer->window / 2, 2);
	peer->window = 1;
	peer->backoff = MIN(peer->backoff + 1, BACKOFF_MAX);
	ucm_rdm_rewind(rdm, channel);
	ucm_rdm_peer_trace(rdm, peer);
}

/*
 * RC loses nothing, but a receiver without memory drops a packet. A ping behind it draws a NACK
 * if so, and otherwise nothing is sent again, however long the receiver stays away.
 */
static void check_stall(struct ucm_rdm *rdm, struct rdm_channel *channel, bool stalled)
{
	channel->stalls = stalled ? channel->stalls + 1 : 0;
	if (channel->stalls > 2 && (powerof2(channel->stalls) || channel->heard)) {
		channel->went_back = false;
		rdm_count(rdm, pings);
		ucm_rdm_channel_signal(rdm, channel, UCM_RDM_F_ACK_NOW);
	}
}

static void tick(struct ucm_rdm *rdm, struct rdm_channel *channel, uint64_t now)
{
	struct rdm_peer *peer = channel->peer;
	bool in_flight = channel->highest != peer->unacked;

	ucm_rdm_conn_cool(peer, now);
	if (peer->conn)
		ucm_rdm_conn_tick(rdm, channel, now);

	if (!has_work(channel)) {
		ucm_rdm_channel_free(rdm, channel);
		return;
	}
	if (channel->close.span && ++channel->close_ticks >= CLOSE_TRIES) {
		ucm_rdm_session_end(rdm, peer, -ESHUTDOWN);
		return;
	}
	if (peer->connected) {
		check_stall(rdm, channel, in_flight && !channel->progressed);
		in_flight = false;
	}
	if (!check_liveness(rdm, channel))
		return;
	if (channel->to_ack && !channel->waits[RDM_WAIT_ACK_DELAY])
		ucm_rdm_channel_signal(rdm, channel, 0);
	if (in_flight && !channel->progressed)
		time_out(rdm, channel);
	channel->watching = in_flight;
	channel->progressed = false;
	channel->sample_due = !channel->sampling;
	arm(rdm, channel, now, in_flight ? timeout_of(rdm, channel) : quiet_tick(rdm, peer));
}

void ucm_rdm_expire(struct ucm_rdm *rdm)
{
	uint64_t now = rdm_now(rdm);
	struct rdm_channel *channel;
	struct ucm_timer *timer;

	rdm->due = 0; /* the host is awake, and reads the next timer afterwards */
	if (rdm->acks_due <= now) {
		rdm->acks_due = UCM_NEVER;
		while ((channel = TAILQ_FIRST(&rdm->waiting[RDM_WAIT_ACK_DELAY]))) {
			ucm_rdm_channel_unwait(rdm, channel, RDM_WAIT_ACK_DELAY);
			if (channel->to_ack)
				ucm_rdm_channel_signal(rdm, channel, 0);
		}
	}
	while ((timer = ucm_timers_pop(&rdm->timers, now)))
		tick(rdm, ucm_container_of(timer, struct rdm_channel, timer), now);
	ucm_rdm_flush(rdm);
	rdm->due = MIN(rdm->acks_due, ucm_timers_next(&rdm->timers));
}

uint64_t ucm_rdm_next_timer(const struct ucm_rdm *rdm)
{
	return rdm->due;
}
