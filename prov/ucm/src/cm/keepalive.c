/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/keepalive.h"

#include "cm/conn.h"
#include "cm/keepalive_state.h"
#include "cm/send.h"

/*
 * A probe may take most of the keepalive time K to fail, so all must be posted early: three pings
 * and two polls of one probe, each K/128 long, take 0.04 K. Probes are then polled every K/64.
 */
#define PINGS 3
#define SINGLE_POLLS 2
#define STEP_DIVISOR 128
#define POLL_DIVISOR 64

static void add_digest(const struct ucm_peer *peer, struct ucm_msg *msg)
{
	msg->token = peer->keepalive.digest;
	msg->flags = peer->open ? UCM_FLAG_HOLDS : 0;
}

/*
 * Each side sums local id minus remote id, so equal sets add up to 0. A test for equality would
 * always pass on loopback.
 */
static bool agrees(const struct ucm_peer *peer, const struct ucm_msg *msg)
{
	return !(msg->token + peer->keepalive.digest);
}

static void send_ping(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_msg ping;

	ucm_msg_for_peer(cm, peer, UCM_OP_PING, &ping);
	ping.src.id = peer->keepalive.nonce;
	ping.rtns = peer->keepalive.pings++;
	add_digest(peer, &ping);
	ucm_send(cm, peer, &ping);
	ucm_keepalive_arm(cm, peer, cm->now, STEP_DIVISOR);
}

static void start_pinging(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;

	keepalive->phase = UCM_KEEPALIVE_PINGING;
	keepalive->round++;
	keepalive->comparing = true;
	keepalive->nonce = (uint32_t)ucm_random_next(&cm->random);
	keepalive->pings = 0;
	send_ping(cm, peer);
}

static void choose_probes(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;

	if (keepalive->doubt && keepalive->phase != UCM_KEEPALIVE_SWEEPING) {
		ucm_keepalive_sweep(cm, peer);
	} else if (keepalive->phase < UCM_KEEPALIVE_PROBING) {
		/* A probed connection goes to the back, so each has its turn. */
		keepalive->phase = UCM_KEEPALIVE_PROBING;
		keepalive->polls = 0;
		ucm_keepalive_move(TAILQ_FIRST(&keepalive->unprobed), true);
	} else if (keepalive->phase == UCM_KEEPALIVE_PROBING) {
		if (++keepalive->polls < SINGLE_POLLS && !TAILQ_EMPTY(&keepalive->probed))
			return;
		keepalive->phase = UCM_KEEPALIVE_PROBING_ALL;
		ucm_keepalive_probe_all(cm, peer);
	} else if (TAILQ_EMPTY(&keepalive->probed) || ucm_keepalive_silence_is_over(cm, peer)) {
		/* The peer may have died since the other connections passed. */
		ucm_keepalive_probe_all(cm, peer);
	}
}

static void probe(struct ucm_cm *cm, struct ucm_peer *peer)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;
	struct ucm_cm_conn *conn;

	choose_probes(cm, peer);
	keepalive->doubt = false;
	TAILQ_FOREACH(conn, &keepalive->probed, link)
		cm->actions.probe(cm->host, conn->owner);
	ucm_keepalive_arm(cm, peer, cm->now,
	                  keepalive->phase == UCM_KEEPALIVE_PROBING ? STEP_DIVISOR : POLL_DIVISOR);
}

void ucm_keepalive_expire(struct ucm_cm *cm, struct ucm_peer *peer)
{
	const struct ucm_keepalive *keepalive = &peer->keepalive;
	bool answers_pings = ucm_keepalive_any(peer)->incarnation && peer->kind != UCM_PEER_UDAPL;

	ucm_assert(keepalive->phase >= UCM_KEEPALIVE_PROBING || TAILQ_EMPTY(&keepalive->probed));
	if (keepalive->phase == UCM_KEEPALIVE_QUIET && !ucm_keepalive_is_due(cm, peer))
		return;
	if (answers_pings && keepalive->phase == UCM_KEEPALIVE_QUIET)
		start_pinging(cm, peer);
	else if (answers_pings && keepalive->phase == UCM_KEEPALIVE_PINGING &&
	         keepalive->pings < PINGS)
		send_ping(cm, peer);
	else
		probe(cm, peer);
}

void ucm_keepalive_ping(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *ping)
{
	struct ucm_msg pong;

	ucm_msg_for_answer(cm, peer, ping, UCM_OP_PONG, &pong);
	add_digest(peer, &pong);
	ucm_send(cm, peer, &pong);
	/* A PING with another digest must not postpone our own, which finds the cause. */
	if (agrees(peer, ping))
		ucm_keepalive_heard(cm, peer, ping->src.incarnation);
	else
		ucm_keepalive_must_compare(peer);
}

/*
 * The PONG was sent after the first PING of this round, so it is authoritative for every connection
 * established before that. Ends those that its sender does not have. Returns true if a newer
 * connection has another incarnation, which takes another round to settle.
 */
static bool end_missing(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *pong)
{
	bool doubt = false, restarted = false;
	struct ucm_cm_conn *next;

	for (struct ucm_cm_conn *conn = TAILQ_FIRST(&peer->keepalive.unprobed); conn; conn = next) {
		bool other = conn->incarnation != pong->src.incarnation;

		next = TAILQ_NEXT(conn, link);
		if (conn->ping_round == peer->keepalive.round) {
			doubt |= other;
		} else if (other) {
			restarted = true;
			ucm_cm_conn_finish(cm, conn, UCM_CM_PEER_RESTARTED, NULL);
		} else if (!(pong->flags & UCM_FLAG_HOLDS)) {
			ucm_cm_conn_finish(cm, conn, UCM_CM_DISCONNECTED, NULL);
		}
	}
	if (restarted)
		UCM_CM_COUNT(cm, peer_restarts);
	return doubt;
}

void ucm_keepalive_pong(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *pong)
{
	struct ucm_keepalive *keepalive = &peer->keepalive;
	bool doubt = false;

	if (!keepalive->pings || pong->dst.id != keepalive->nonce) {
		UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_PONG);
		return;
	}
	/* A slow peer answers after the probes have begun. */
	ucm_keepalive_probe_none(peer);
	if (keepalive->doubt || !agrees(peer, pong))
		doubt = end_missing(cm, peer, pong);
	if (!ucm_keepalive_any(peer))
		return;
	if (doubt) {
		start_pinging(cm, peer);
	} else if (!agrees(peer, pong)) {
		ucm_keepalive_sweep(cm, peer); /* a DREQ was lost; the probes find for which */
	} else {
		keepalive->agreed = keepalive->comparing;
		ucm_keepalive_rest(cm, peer);
	}
}

void ucm_keepalive_probe_ok(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	const bool stale = conn->probe_stale;

	/* The result of an earlier test may be older than the peer's death. */
	conn->probe_stale = false;
	if (stale || !conn->probed)
		return;
	ucm_keepalive_move(conn, false);
	if (TAILQ_EMPTY(&conn->peer->keepalive.probed))
		ucm_keepalive_rest(cm, conn->peer);
}

void ucm_keepalive_probe_failed(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	UCM_CM_COUNT(cm, peers_dead);
	ucm_keepalive_sweep(cm, conn->peer);
	/*
	 * Send one DREQ, in case the peer lives and only the QP has failed. Not to uDAPL, which
	 * matches by ports: after a restart it could end a new connect.
	 */
	if (conn->incarnation)
		ucm_send_conn(cm, conn, UCM_OP_DREQ, 0);
	ucm_cm_conn_finish(cm, conn, UCM_CM_PEER_DEAD, NULL);
}

int ucm_do_suspect(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_REQ);
	if (!conn->incarnation)
		ucm_keepalive_sweep(cm, conn->peer);
	return 0;
}
