/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/watch.h"

static uint64_t share(const struct ucm_cm *cm, unsigned int divisor)
{
	return MAX(cm->config.keepalive * UCM_MSEC / divisor, UCM_MSEC);
}

static void arm_at(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t due)
{
	if (cm->config.keepalive)
		ucm_timer_arm(&cm->peer_timers, &peer->timer, due);
}

void ucm_watch_arm(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t from, unsigned int divisor)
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

/* The spread keeps many peers from pinging together, and lets one side's ping spare the other's. */
static void arm_silence(struct ucm_cm *cm, struct ucm_peer *peer)
{
	const uint64_t least = shortest_silence(cm);
	const uint64_t spread = MIN(longest_silence(cm) - least, UINT32_MAX);
	uint64_t due = peer->watch.heard_at + least + ucm_random_below(&cm->random, spread);

	/* Data proves life only as of the question before, so ask twice in a silence. All such
	 * peers are asked together, to share one wake-up. */
	if (peer->watch.data_flows)
		due = MIN(due, (peer->watch.asked_at / (least / 2) + 1) * (least / 2));
	arm_at(cm, peer, due);
}

bool ucm_watch_silence_is_over(const struct ucm_cm *cm, const struct ucm_peer *peer)
{
	return cm->now >= peer->watch.heard_at + shortest_silence(cm);
}

/* Data shows nothing of the peer's other connections, so it stands for a PONG only while the two
 * sides are known to agree. */
static void ask_for_data(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_watch *watch = &peer->watch;

	watch->data_flows = cm->actions.data_arrived(cm->host, peer->handle);
	if (watch->data_flows && watch->agreed)
		watch->heard_at = MAX(watch->heard_at, watch->asked_at);
	watch->asked_at = cm->now;
}

void ucm_watch_must_compare(struct ucm_peer *peer)
{
	peer->watch.comparing = false;
	peer->watch.agreed = false;
}

bool ucm_watch_is_due(struct ucm_cm *cm, struct ucm_peer *peer)
{
	if (cm->actions.data_arrived)
		ask_for_data(cm, peer);
	if (peer->watch.doubt || ucm_watch_silence_is_over(cm, peer))
		return true;
	arm_silence(cm, peer);
	return false;
}

struct ucm_conn *ucm_watch_any(const struct ucm_peer *peer)
{
	struct ucm_conn *conn = TAILQ_FIRST(&peer->watch.watched);

	return conn ? conn : TAILQ_FIRST(&peer->watch.probed);
}

static struct ucm_conn_list *list_of(const struct ucm_conn *conn)
{
	return conn->probed ? &conn->peer->watch.probed : &conn->peer->watch.watched;
}

void ucm_watch_move(struct ucm_conn *conn, bool probed)
{
	TAILQ_REMOVE(list_of(conn), conn, link);
	conn->probed = probed;
	TAILQ_INSERT_TAIL(list_of(conn), conn, link);
}

void ucm_watch_probe_all(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_watch *watch = &peer->watch;

	while (!TAILQ_EMPTY(&watch->watched))
		ucm_watch_move(TAILQ_FIRST(&watch->watched), true);
	watch->heard_at = cm->now;
}

void ucm_watch_probe_none(struct ucm_peer *peer)
{
	struct ucm_conn *conn;

	while ((conn = TAILQ_FIRST(&peer->watch.probed))) {
		conn->probe_stale = true;
		ucm_watch_move(conn, false);
	}
}

void ucm_watch_rest(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_watch *watch = &peer->watch;

	ucm_watch_probe_none(peer);
	watch->pings = 0;
	watch->phase = UCM_WATCH_QUIET;
	watch->doubt = false;
	watch->heard_at = cm->now;
	arm_silence(cm, peer);
}

void ucm_watch_sweep(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_watch *watch = &peer->watch;

	if (!cm->config.keepalive)
		return;
	ucm_watch_probe_all(cm, peer);
	ucm_watch_must_compare(peer);
	watch->pings = 0;
	if (watch->phase != UCM_WATCH_SWEEPING)
		arm_at(cm, peer, cm->now);
	watch->phase = UCM_WATCH_SWEEPING;
}

void ucm_watch_heard(struct ucm_cm *cm, struct ucm_peer *peer, uint64_t incarnation)
{
	const struct ucm_conn *conn = ucm_watch_any(peer);
	struct ucm_watch *watch = &peer->watch;

	if (!conn)
		return;
	if (incarnation == conn->incarnation) {
		/* uDAPL has no incarnation, so its messages may be a successor's. */
		if (!incarnation || watch->doubt || watch->phase == UCM_WATCH_SWEEPING)
			return;
		watch->heard_at = cm->now;
		if (watch->phase != UCM_WATCH_QUIET)
			ucm_watch_rest(cm, peer);
	} else if (incarnation && conn->incarnation && watch->phase <= UCM_WATCH_PINGING) {
		/* Incarnations have no order: this may be a successor, or a predecessor's
		 * straggler. */
		watch->doubt = true;
		if (watch->phase == UCM_WATCH_QUIET)
			arm_at(cm, peer, cm->now);
	} else {
		ucm_watch_sweep(cm, peer);
	}
}

void ucm_watch_add(struct ucm_cm *cm, struct ucm_conn *conn)
{
	struct ucm_peer *peer = conn->peer;
	const struct ucm_conn *other = ucm_watch_any(peer);

	TAILQ_INSERT_TAIL(&peer->watch.watched, conn, link);
	peer->watch.digest += conn->id - conn->remote_id;
	ucm_watch_must_compare(peer);
	conn->ping_round = peer->watch.round;
	if (!other)
		ucm_watch_rest(cm, peer);
	else if (other->incarnation != conn->incarnation)
		ucm_watch_heard(cm, peer, conn->incarnation);
}

void ucm_watch_remove(struct ucm_cm *cm, struct ucm_conn *conn)
{
	struct ucm_peer *peer = conn->peer;

	TAILQ_REMOVE(list_of(conn), conn, link);
	conn->probed = false;
	peer->watch.digest -= conn->id - conn->remote_id;
	ucm_watch_must_compare(peer);
	if (!ucm_watch_any(peer)) {
		peer->watch.phase = UCM_WATCH_QUIET;
		peer->watch.pings = 0;
		ucm_timer_cancel(&cm->peer_timers, &peer->timer);
	}
}
