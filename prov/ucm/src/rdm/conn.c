/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection is only another way for the session's packets. Items are kept until they are
 * acknowledged, so a change of path in either direction is a rewind, and needs no agreement to be
 * safe. The agreement on eviction is there to spare resends, transfers and QP errors.
 */
#include "rdm/conn.h"

#include "rdm/ack.h"
#include "rdm/channel.h"
#include "rdm/peer.h"
#include "rdm/transfer.h"
#include "rdm/transmit.h"

#define HALF_LIFE_BITS 20 /* of microseconds: about a second */
#define PAUSE_UNIT_BITS 10
#define PAUSE_DOUBLINGS 8 /* from an eighth of conn_idle */
/*
 * Times conn_idle. A connection that lasted so long ends the back-off. One that broke needs longer,
 * since a QP that never worked may take many seconds to fail.
 */
#define GOOD_STAY 4
#define GOOD_STAY_IF_BROKEN 64
#define STATE_TIME_MAX (10 * UCM_SECOND)
#define SLOT_BITS 22 /* of an id; the rest are random */

static uint64_t idle_time(const struct ucm_rdm *rdm)
{
	return (uint64_t)rdm->config.conn_idle * UCM_MSEC;
}

/* Rounds up, or a first message could be forgotten before its session is open. */
void ucm_rdm_conn_cool(struct rdm_peer *peer, uint64_t now)
{
	uint8_t period = (uint8_t)(now >> HALF_LIFE_BITS);
	unsigned int halvings = MIN((uint8_t)(period - peer->cooled), 16);

	peer->heat = (uint16_t)((peer->heat + (1U << halvings) - 1) >> halvings);
	peer->cooled = period;
}

/* With jitter, so that two sides that failed together do not try again together. */
static uint64_t next_pause(struct ucm_rdm *rdm, uint8_t *backoff)
{
	uint64_t pause = idle_time(rdm) / 8 << MIN(*backoff, PAUSE_DOUBLINGS);

	*backoff = MIN(*backoff + 1, PAUSE_DOUBLINGS);
	return pause + pause * ucm_random_below(&rdm->random, 128) / 256;
}

static void back_off(struct ucm_rdm *rdm, struct rdm_peer *peer, int err)
{
	const struct rdm_conn *conn = peer->conn;
	uint64_t stay = conn->state == RDM_CONN_UP ? GOOD_STAY_IF_BROKEN : GOOD_STAY;
	uint64_t now = rdm_now(rdm);

	if (err == -ENOSPC && now >= rdm->conns_paused_until)
		rdm->conns_paused_until = now + next_pause(rdm, &rdm->conn_backoff);
	if (conn->state >= RDM_CONN_UP && now - conn->up_since >= stay * idle_time(rdm))
		peer->conn_backoff = 0;
	peer->paused_until =
	        (uint32_t)((now + next_pause(rdm, &peer->conn_backoff)) >> PAUSE_UNIT_BITS);
}

/* The field wraps after 50 days, so a time further ahead than any pause is in the past. */
static bool is_paused(const struct ucm_rdm *rdm, const struct rdm_peer *peer, uint64_t now)
{
	uint32_t left = peer->paused_until - (uint32_t)(now >> PAUSE_UNIT_BITS);

	return peer->conn_backoff && left &&
	       left <= (idle_time(rdm) / 4 << PAUSE_DOUBLINGS) >> PAUSE_UNIT_BITS;
}

static void queue_notice(struct ucm_rdm *rdm, struct rdm_channel *channel,
                         struct rdm_notice *notice, uint8_t op, uint64_t id)
{
	notice->item.op = op;
	notice->item.id = id;
	ucm_rdm_enqueue(channel, &notice->item);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
}

/*
 * What was on its way by the old path goes again by the new one, so nothing waits for the switch.
 */
static void switch_path(struct ucm_rdm *rdm, struct rdm_peer *peer, bool connected)
{
	struct rdm_channel *channel = peer->channel;

	peer->connected = connected;
	peer->window = MIN(RDM_FIRST_WINDOW, rdm->window_max);
	peer->backoff = 0;
	if (!channel)
		return;
	channel->watching = false;
	channel->progressed = true;
	channel->timeouts = channel->stalls = 0;
	ucm_rdm_rewind(rdm, channel);
	/* The last acknowledgement may have been lost, and a peer on RC does not resend. */
	ucm_rdm_channel_signal(rdm, channel,
	                       channel->datagram_flags | (channel->gap ? UCM_RDM_F_NACK : 0));
	channel->datagram_due = false;
	channel->datagram_flags = 0;
}

static void leave_state(struct ucm_rdm *rdm, struct rdm_conn *conn)
{
	rdm->conns_in[conn->state]--;
	if (conn->state == RDM_CONN_UP) {
		TAILQ_REMOVE(&rdm->conns, conn, entry);
		switch_path(rdm, conn->peer, false);
	}
}

static void set_state(struct ucm_rdm *rdm, struct rdm_conn *conn, enum rdm_conn_state state)
{
	leave_state(rdm, conn);
	conn->state = state;
	conn->waited = 0;
	rdm->conns_in[state]++;
	if (state == RDM_CONN_UP) {
		TAILQ_INSERT_TAIL(&rdm->conns, conn, entry);
		switch_path(rdm, conn->peer, true);
	}
	ucm_rdm_peer_trace(rdm, conn->peer);
}

static struct rdm_conn *conn_new(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	struct rdm_conn *conn = malloc(sizeof(*conn));
	struct rdm_notice *goodbye = calloc(1, sizeof(*goodbye));

	if (!conn || !goodbye) {
		free(conn);
		free(goodbye);
		return NULL;
	}
	*conn = (struct rdm_conn){ .peer = peer, .goodbye = goodbye, .state = RDM_CONN_INVITING };
	peer->conn = conn;
	peer->heat = 0;
	rdm->conn_count++;
	rdm->conns_in[conn->state]++;
	return conn;
}

/*
 * The one way out of a connection. The DISCONNECT goes before the answers of the transfers that
 * fail, so the peer has stopped its QP before it reuses a buffer that this side was writing.
 */
static void drop(struct ucm_rdm *rdm, struct rdm_peer *peer, bool tell)
{
	struct rdm_conn *conn = peer->conn;

	if (conn->handle)
		rdm->actions.disconnect(rdm->host, conn->handle);
	leave_state(rdm, conn);
	rdm->conn_count--;
	peer->conn = NULL;
	/* Without memory for a channel, an idle peer hears it from its host. */
	if (tell && ucm_rdm_channel_get(rdm, peer) && !peer->channel->close.op)
		queue_notice(rdm, peer->channel, conn->goodbye, UCM_RDM_OP_DISCONNECT, conn->id);
	else
		free(conn->goodbye);
	free(conn);
	if (peer->channel)
		ucm_rdm_transfers_fail(rdm, peer->channel);
	ucm_rdm_peer_trace(rdm, peer);
}

static void fail(struct ucm_rdm *rdm, struct rdm_peer *peer, int err, bool tell)
{
	if (peer->conn->state == RDM_CONN_UP)
		rdm_count(rdm, conns_broken);
	else if (peer->conn->state < RDM_CONN_UP)
		rdm_count(rdm, promotions_failed);
	back_off(rdm, peer, err);
	drop(rdm, peer, tell);
}

void ucm_rdm_conn_free(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	drop(rdm, peer, false);
}

void ucm_rdm_conn_close(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	if (peer->conn->state == RDM_CONN_UP)
		set_state(rdm, peer->conn, RDM_CONN_LEAVING);
	else if (peer->conn->state < RDM_CONN_UP)
		drop(rdm, peer, false);
}

void ucm_rdm_conn_settle(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	const struct rdm_conn *conn = channel->peer->conn;

	if (conn && conn->state == RDM_CONN_EVICTED && !ucm_rdm_has_transfers(channel))
		fail(rdm, channel->peer, 0, true);
}

/*
 * No message pays for this: use is read from the sequence numbers. Returns whether there was any.
 */
static bool note_use(struct ucm_rdm *rdm, struct rdm_conn *conn, uint64_t now)
{
	const struct rdm_peer *peer = conn->peer;
	uint32_t mark = peer->unacked + peer->expected;

	if (mark == conn->mark &&
	    !(peer->channel && (peer->channel->queued || ucm_rdm_has_transfers(peer->channel))))
		return false;
	conn->mark = mark;
	conn->used = now;
	TAILQ_REMOVE(&rdm->conns, conn, entry);
	TAILQ_INSERT_TAIL(&rdm->conns, conn, entry);
	return true;
}

void ucm_rdm_conn_tick(struct ucm_rdm *rdm, struct rdm_channel *channel, uint64_t now)
{
	struct rdm_conn *conn = channel->peer->conn;

	if (conn->state == RDM_CONN_UP) {
		note_use(rdm, conn, now);
		return;
	}
	conn->waited += channel->interval;
	if (conn->waited >= STATE_TIME_MAX)
		fail(rdm, channel->peer, -ETIMEDOUT, true);
}

/* One at a time, or a burst to one new peer would clear out many. */
static void evict(struct ucm_rdm *rdm, uint64_t now)
{
	struct rdm_notice *notice;
	struct rdm_conn *conn;

	if (rdm->conns_in[RDM_CONN_LEAVING])
		return;
	do {
		conn = TAILQ_FIRST(&rdm->conns);
		if (!conn || now - conn->used < idle_time(rdm))
			return;
	} while (note_use(rdm, conn, now));
	notice = ucm_rdm_channel_get(rdm, conn->peer) ? calloc(1, sizeof(*notice)) : NULL;
	if (!notice)
		return;
	rdm_count(rdm, evictions);
	set_state(rdm, conn, RDM_CONN_LEAVING);
	queue_notice(rdm, conn->peer->channel, notice, UCM_RDM_OP_EVICT, conn->id);
}

/* At the cap it begins an eviction, so that a later attempt finds room. */
static bool has_room(struct ucm_rdm *rdm, uint64_t now)
{
	if (rdm->closing || now < rdm->conns_paused_until ||
	    rdm->conns_in[RDM_CONN_INVITING] + rdm->conns_in[RDM_CONN_CONNECTING] >=
	            rdm->config.max_connecting)
		return false;
	if (rdm->conn_count < rdm->config.max_conns)
		return true;
	evict(rdm, now);
	return false;
}

static void invite(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	struct rdm_notice *notice =
	        ucm_rdm_channel_get(rdm, peer) ? calloc(1, sizeof(*notice)) : NULL;
	int len;

	if (!notice || !conn_new(rdm, peer)) {
		free(notice);
		return;
	}
	len = rdm->actions.listen(rdm->host, &peer->public, notice->token);
	if (len < 0 || len > UCM_RDM_TOKEN_MAX) {
		free(notice);
		fail(rdm, peer, len, false);
		return;
	}
	rdm_count(rdm, invitations);
	peer->conn->id = ucm_random_next(&rdm->random) << SLOT_BITS | peer->local.slot;
	notice->item.len = (uint64_t)len;
	queue_notice(rdm, peer->channel, notice, UCM_RDM_OP_INVITE, peer->conn->id);
	ucm_rdm_peer_trace(rdm, peer);
}

void ucm_rdm_conn_consider(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	uint64_t now;

	/* This is asked again once the session is open. */
	if (!peer->confirmed) {
		peer->heat = MIN(peer->heat, rdm->config.promote_after);
		return;
	}
	now = rdm_now(rdm);
	ucm_rdm_conn_cool(peer, now);
	if (peer->heat < rdm->config.promote_after)
		return;
	peer->heat = 0;
	if (peer->local.key == peer->remote.key && peer->local.slot == peer->remote.slot)
		return; /* this endpoint itself */
	if (!is_paused(rdm, peer, now) && has_room(rdm, now))
		invite(rdm, peer);
}

static void begin_connecting(struct ucm_rdm *rdm, struct rdm_conn *conn, uint32_t packet)
{
	conn->packet = MAX(MIN(packet, rdm->config.conn_packet), UCM_RDM_MTU_MIN);
	set_state(rdm, conn, RDM_CONN_CONNECTING);
}

static int decline(struct ucm_rdm *rdm, struct rdm_channel *channel, uint64_t id)
{
	struct rdm_notice *notice = calloc(1, sizeof(*notice));

	if (!notice)
		return -ENOMEM;
	rdm_count(rdm, invitations_declined);
	queue_notice(rdm, channel, notice, UCM_RDM_OP_DISCONNECT, id);
	return 0;
}

/* When invitations cross, the greater id stands. */
static int take_invite(struct ucm_rdm *rdm, struct rdm_channel *channel,
                       const struct ucm_rdm_packet *packet)
{
	struct rdm_peer *peer = channel->peer;
	struct rdm_conn *conn = peer->conn;
	uint8_t cookie[UCM_RDM_COOKIE_SIZE];
	void *handle;
	int err;

	if (conn ? conn->state != RDM_CONN_INVITING : !has_room(rdm, rdm_now(rdm)))
		return decline(rdm, channel, packet->id);
	if (conn && conn->id >= packet->id)
		return 0;
	if (!conn && !(conn = conn_new(rdm, peer)))
		return -ENOMEM;
	conn->id = packet->id;
	ucm_rdm_put32(ucm_rdm_put64(cookie, conn->id), rdm->config.conn_packet);
	err = rdm->actions.connect(rdm->host, &peer->public, packet->payload, packet->payload_len,
	                           cookie, &handle);
	if (err) {
		fail(rdm, peer, err, true);
		return 0;
	}
	conn->handle = handle;
	begin_connecting(rdm, conn, packet->conn_packet);
	return 0;
}

int ucm_rdm_take_notice(struct ucm_rdm *rdm, struct rdm_channel *channel,
                        const struct ucm_rdm_packet *packet)
{
	struct rdm_peer *peer = channel->peer;

	if (packet->op == UCM_RDM_OP_INVITE)
		return take_invite(rdm, channel, packet);
	if (!peer->conn || peer->conn->id != packet->id)
		return 0; /* it has ended here too */
	if (packet->op == UCM_RDM_OP_DISCONNECT) {
		fail(rdm, peer, 0, false);
	} else if (peer->conn->state < RDM_CONN_UP) {
		fail(rdm, peer, 0, true);
	} else {
		set_state(rdm, peer->conn, RDM_CONN_EVICTED);
		ucm_rdm_conn_settle(rdm, channel);
	}
	return 0;
}

struct ucm_rdm_peer *ucm_rdm_conn_accept(struct ucm_rdm *rdm, const void *cookie, size_t len,
                                         void *handle)
{
	const uint8_t *at = cookie;
	struct rdm_conn *conn;
	uint64_t id, slot;

	if (len < UCM_RDM_COOKIE_SIZE)
		return NULL;
	id = ucm_rdm_take64(&at);
	slot = id % (1U << SLOT_BITS);
	conn = slot < rdm->slot_count ? rdm->slots[slot]->conn : NULL;
	if (!conn || conn->id != id || conn->state != RDM_CONN_INVITING)
		return NULL;
	conn->handle = handle;
	begin_connecting(rdm, conn, ucm_rdm_take32(&at));
	return &conn->peer->public;
}

void ucm_rdm_conn_up(struct ucm_rdm *rdm, struct ucm_rdm_peer *public)
{
	struct rdm_peer *peer = rdm_peer_of(public);
	struct rdm_conn *conn = peer->conn;

	if (!conn || conn->state != RDM_CONN_CONNECTING)
		return;
	rdm_count(rdm, promotions);
	rdm->conn_backoff = 0;
	conn->up_since = conn->used = rdm_now(rdm);
	conn->mark = peer->unacked + peer->expected;
	set_state(rdm, conn, RDM_CONN_UP);
	ucm_rdm_channel_slow_down(rdm, peer->channel, conn->used);
}

void ucm_rdm_conn_down(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer, int err)
{
	if (rdm_peer_of(peer)->conn)
		fail(rdm, rdm_peer_of(peer), err, true);
}
