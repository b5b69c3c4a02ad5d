/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/keepalive_state.h"

/* A process with this many peers pings them in batches, of about BATCH_PINGS at most. */
#define MANY_PEERS 8
#define BATCH_PINGS 64U

static uint64_t share(const struct ucm_cm *cm, unsigned int divisor)
{
	return MAX(cm->config.keepalive * UCM_MSEC / divisor, UCM_MSEC);
}

static void arm_at(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t due)
{
	if (cm->config.keepalive)
		ucm_timer_arm(&cm->peer_timers, &peer->timer, due);
}

void ucm_keepalive_arm(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t from,
                       unsigned int divisor)
{
	arm_at(cm, peer, from + share(cm, divisor));
}

/* A tenth of the keepalive time is left for the pings, and for polling the probes. */
static uint64_t longest_silence(const struct ucm_cm *cm)
{
	const uint64_t keepalive = cm->config.keepalive * UCM_MSEC;
	const uint64_t test = cm->config.probe_time * UCM_MSEC + keepalive / 10;

	return MAX(MIN(keepalive - MIN(test, keepalive), share(cm, 4)), share(cm, 16));
}

static uint64_t shortest_silence(const struct ucm_cm *cm)
{
	return longest_silence(cm) * 4 / 5;
}

/*
 * When to ping a peer that stays silent. The sides of a pair choose different times, so usually
 * only one pings. A process with many peers goes first, at times that it shares among them, so that
 * one wake-up serves a batch. The others keep to the last third of the range.
 */
static uint64_t ping_time(struct ucm_cm *cm, const struct ucm_peer *peer)
{
	const uint64_t earliest = peer->keepalive.heard_at + shortest_silence(cm);
	const uint64_t spread = MIN(longest_silence(cm) - shortest_silence(cm), UINT32_MAX);
	uint64_t step, time;

	if (cm->connected_peers < MANY_PEERS)
		return earliest + spread - ucm_random_below(&cm->random, spread / 3);
	step = MAX(spread / 2 / howmany(cm->connected_peers, BATCH_PINGS * 2), 1);
	time = earliest + ucm_random_below(&cm->random, spread / 2 - step + 1) + step;
	/* Processes that shared these times would ping each other at once. */
	return time - (time + cm->hash_key % step) % step;
}

static void arm_silence(struct ucm_cm *cm, struct ucm_peer *peer)
{
	const uint64_t least = shortest_silence(cm);
	uint64_t due = ping_time(cm, peer);

	/*
	 * A yes from data_arrived proves life only at the time of the call before, so ask twice in
	 * a silence. The times are aligned, so that all such peers share one wake-up.
	 */
	if (peer->keepalive.data_flows)
		due = MIN(due, (peer->keepalive.asked_at / (least / 2) + 1) * (least / 2));
	arm_at(cm, peer, due);
}

bool ucm_keepalive_silence_is_over(const struct ucm_cm *cm, const struct ucm_peer *peer)
{
	return cm->now >= peer->keepalive.heard_at + shortest_silence(cm);
}

/*
 * Data on one connection says nothing of the others, so it replaces a PONG only while the digests
 * are known to agree.
 */
static void ask_for_data(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;

	keepalive->data_flows = cm->actions.data_arrived(cm->host, peer->handle);
	if (keepalive->data_flows && keepalive->agreed)
		keepalive->heard_at = MAX(keepalive->heard_at, keepalive->asked_at);
	keepalive->asked_at = cm->now;
}

void ucm_keepalive_must_compare(struct ucm_peer *peer)
{
	peer->keepalive.comparing = false;
	peer->keepalive.agreed = false;
}

bool ucm_keepalive_is_due(struct ucm_cm *cm, struct ucm_peer *peer)
{
	if (cm->actions.data_arrived)
		ask_for_data(cm, peer);
	if (peer->keepalive.doubt || ucm_keepalive_silence_is_over(cm, peer))
		return true;
	arm_silence(cm, peer);
	return false;
}

struct ucm_cm_conn *ucm_keepalive_any(const struct ucm_peer *peer)
{
	struct ucm_cm_conn *conn = TAILQ_FIRST(&peer->keepalive.unprobed);

	return conn ? conn : TAILQ_FIRST(&peer->keepalive.probed);
}

static struct ucm_cm_conn_list *list_of(const struct ucm_cm_conn *conn)
{
	return conn->probed ? &conn->peer->keepalive.probed : &conn->peer->keepalive.unprobed;
}

void ucm_keepalive_move(struct ucm_cm_conn *conn, bool probed)
{
	TAILQ_REMOVE(list_of(conn), conn, link);
	conn->probed = probed;
	TAILQ_INSERT_TAIL(list_of(conn), conn, link);
}

void ucm_keepalive_probe_all(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;

	while (!TAILQ_EMPTY(&keepalive->unprobed))
		ucm_keepalive_move(TAILQ_FIRST(&keepalive->unprobed), true);
	keepalive->heard_at = cm->now;
}

void ucm_keepalive_probe_none(struct ucm_peer *peer)
{
	struct ucm_cm_conn *conn;

	while ((conn = TAILQ_FIRST(&peer->keepalive.probed))) {
		conn->probe_stale = true;
		ucm_keepalive_move(conn, false);
	}
}

void ucm_keepalive_rest(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;

	ucm_keepalive_probe_none(peer);
	keepalive->pings = 0;
	keepalive->phase = UCM_KEEPALIVE_QUIET;
	keepalive->doubt = false;
	keepalive->heard_at = cm->now;
	arm_silence(cm, peer);
}

void ucm_keepalive_sweep(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;

	if (!cm->config.keepalive)
		return;
	ucm_keepalive_probe_all(cm, peer);
	ucm_keepalive_must_compare(peer);
	keepalive->pings = 0;
	if (keepalive->phase != UCM_KEEPALIVE_SWEEPING)
		arm_at(cm, peer, cm->now);
	keepalive->phase = UCM_KEEPALIVE_SWEEPING;
}

void ucm_keepalive_heard(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t incarnation)
{
	const struct ucm_cm_conn *conn = ucm_keepalive_any(peer);
	struct ucm_keepalive *keepalive = &peer->keepalive;

	if (!conn)
		return;
	if (incarnation == conn->incarnation) {
		/* uDAPL has no incarnation, so its messages may be a successor's. */
		if (!incarnation || keepalive->doubt || keepalive->phase == UCM_KEEPALIVE_SWEEPING)
			return;
		keepalive->heard_at = cm->now;
		if (keepalive->phase != UCM_KEEPALIVE_QUIET)
			ucm_keepalive_rest(cm, peer);
	} else if (incarnation && conn->incarnation && keepalive->phase <= UCM_KEEPALIVE_PINGING) {
		/*
		 * Incarnations have no order: this may be a restart, or a delayed message of an
		 * earlier process.
		 */
		keepalive->doubt = true;
		if (keepalive->phase == UCM_KEEPALIVE_QUIET)
			arm_at(cm, peer, cm->now);
	} else {
		ucm_keepalive_sweep(cm, peer);
	}
}

void ucm_keepalive_add(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	struct ucm_peer *peer = conn->peer;
	const struct ucm_cm_conn *other = ucm_keepalive_any(peer);

	TAILQ_INSERT_TAIL(&peer->keepalive.unprobed, conn, link);
	peer->keepalive.digest += conn->id - conn->remote_id;
	ucm_keepalive_must_compare(peer);
	conn->ping_round = peer->keepalive.round;
	cm->connected_peers += !other;
	if (!other)
		ucm_keepalive_rest(cm, peer);
	else if (other->incarnation != conn->incarnation)
		ucm_keepalive_heard(cm, peer, conn->incarnation);
}

void ucm_keepalive_remove(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	struct ucm_peer *peer = conn->peer;

	TAILQ_REMOVE(list_of(conn), conn, link);
	conn->probed = false;
	peer->keepalive.digest -= conn->id - conn->remote_id;
	ucm_keepalive_must_compare(peer);
	if (!ucm_keepalive_any(peer)) {
		cm->connected_peers--;
		peer->keepalive.phase = UCM_KEEPALIVE_QUIET;
		peer->keepalive.pings = 0;
		ucm_timer_cancel(&cm->peer_timers, &peer->timer);
	}
}
