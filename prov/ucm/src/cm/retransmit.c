/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/retransmit.h"

#include "cm/send.h"

#define FIRST_CONTACT (30 * UCM_MSEC)
#define SLACK (5 * UCM_MSEC) /* for scheduling delays on both hosts */
/* uDAPL forgets a rejected request at once, so a needless resend reaches its application. */
#define UDAPL_FLOOR (200 * UCM_MSEC)
#define TIMEOUT_MAX UCM_SECOND
/* Leaves some twenty tries before the deadline, which 20% loss each way does not exhaust. */
#define BACKOFF_MAX (2 * UCM_SECOND)
#define SET_BACKOFF_MAX (60 * UCM_SECOND)
#define WAIT_MAX (8 * UCM_SECOND)
#define TURN_TIMEOUT_MAX (500 * UCM_MSEC)
#define GRAIN 1024
#define WINDOW_MAX 64
/* For this many timeouts, only one message of a silent window is resent: the scout. */
#define SCOUTED_TRIES 3
/*
 * After this many timeouts a message leaves the window, unless the peer is known to send MRAs. A
 * slow uDAPL application would otherwise block all later connects.
 */
#define WINDOW_TRIES 4

enum phase {
	IDLE,
	QUEUED,
	IN_WINDOW,
	OUT_OF_WINDOW, /* still resent, but outside the window */
	HELD,          /* the peer has the message, and asked for time */
	PUT_OFF,       /* the peer had no room for it */
};

static uint64_t backoff(uint64_t first, uint64_t longest, unsigned int tries)
{
	return MIN(first << MIN(tries, 20), longest);
}

static struct ucm_schedule make_schedule(uint32_t time, uint32_t retry)
{
	struct ucm_schedule schedule = { .longest = BACKOFF_MAX };

	if (time != UCM_CM_UNSET) {
		schedule.first = MAX(time, 1) * UCM_MSEC;
		schedule.longest =
		        MAX(schedule.first, retry == UCM_CM_UNSET ? BACKOFF_MAX : SET_BACKOFF_MAX);
	}
	if (retry == UCM_CM_UNSET) {
		schedule.total = MAX(UCM_RETRANSMIT_DEADLINE, 4 * schedule.first);
		return schedule;
	}
	for (unsigned int i = 0; i < MIN(MAX(retry, 1), UINT8_MAX); i++)
		schedule.total += backoff(schedule.first ? schedule.first : FIRST_CONTACT,
		                          schedule.longest, i);
	return schedule;
}

void ucm_retransmit_init(struct ucm_cm *cm)
{
	const struct ucm_cm_config *config = &cm->config;

	cm->schedules[UCM_WINDOW_REQ] = make_schedule(config->rep_time, config->retry);
	cm->schedules[UCM_WINDOW_REP] = make_schedule(config->rtu_time, config->retry);
	cm->schedules[UCM_WINDOW_DREQ] = make_schedule(config->drep_time, config->retry);
	/* A peer's three windows and its answers to ours then fill under half of the receives. */
	cm->window_size = MIN(MAX(config->recv_depth / 16, 1), WINDOW_MAX);
}

static uint64_t rtt_timeout(const struct ucm_rtt *rtt)
{
	return rtt->mean + MAX(4 * rtt->deviation, rtt->mean / 2) + SLACK;
}

/*
 * A process that awaits many peers is part of a job's start, in which each of them has as many to
 * answer. Resending to them would only add to their work, unless other answers have been quick.
 */
static uint64_t first_contact_timeout(const struct ucm_cm *cm)
{
	const uint64_t timeout = FIRST_CONTACT * cm->awaited_peers;

	return MAX(cm->rtt.mean ? MIN(timeout, 4 * rtt_timeout(&cm->rtt)) : timeout, FIRST_CONTACT);
}

static uint64_t peer_timeout(const struct ucm_cm *cm, const struct ucm_peer *peer)
{
	uint64_t timeout = rtt_timeout(peer->rtt.mean ? &peer->rtt : &cm->rtt);

	if (!peer->rtt.mean)
		timeout = MAX(timeout, first_contact_timeout(cm));
	if (peer->kind == UCM_PEER_UDAPL)
		timeout = MAX(timeout, UDAPL_FLOOR);
	return MIN(timeout, TIMEOUT_MAX);
}

static void rtt_add(struct ucm_rtt *rtt, uint32_t sample)
{
	if (!rtt->mean) {
		*rtt = (struct ucm_rtt){ .mean = sample, .deviation = sample / 2 };
		return;
	}
	rtt->deviation = (3 * rtt->deviation + MAX(sample, rtt->mean) - MIN(sample, rtt->mean)) / 4;
	rtt->mean = (7 * rtt->mean + sample) / 8;
}

/* Never shortens, so jitter causes no early resend. */
static uint64_t jitter(struct ucm_cm *cm, uint64_t time)
{
	return time + ucm_random_below(&cm->random, time / 2);
}

uint64_t ucm_retransmit_interval(struct ucm_cm *cm, const struct ucm_peer *peer,
                                 enum ucm_cm_window_kind window, unsigned int tries)
{
	const struct ucm_schedule *schedule = &cm->schedules[window];

	if (schedule->first)
		return backoff(schedule->first, schedule->longest, tries);
	return jitter(cm, backoff(peer_timeout(cm, peer), schedule->longest, tries));
}

static bool later(uint32_t seq, uint32_t than)
{
	return (int32_t)(seq - than) > 0;
}

static struct ucm_cm_window *window_of(const struct ucm_cm_conn *conn)
{
	return &conn->peer->windows[conn->outstanding.window];
}

static uint64_t deadline(const struct ucm_cm *cm, const struct ucm_cm_conn *conn)
{
	return conn->outstanding.since + cm->schedules[conn->outstanding.window].total;
}

/* Sets the timer for the next resend, counted @from then, or for the deadline. */
static void arm(struct ucm_cm *cm, struct ucm_cm_conn *conn, uint64_t from, unsigned int tries)
{
	uint64_t due =
	        from + ucm_retransmit_interval(cm, conn->peer, conn->outstanding.window, tries);

	/* At its turn a REQ joins a long backlog, where an early resend would only get an MRA. */
	if (conn->outstanding.had_turn && !tries && !cm->schedules[conn->outstanding.window].first)
		due += MIN(cm->now - conn->outstanding.first_sent, TURN_TIMEOUT_MAX);
	ucm_timer_arm(&cm->conn_timers, &conn->timer,
	              MIN(ucm_timer_round(due, GRAIN), deadline(cm, conn)));
}

static void transmit(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	static const enum ucm_cm_opcode ops[UCM_WINDOWS] = { UCM_OP_REQ, UCM_OP_REP, UCM_OP_DREQ };
	struct ucm_cm_outstanding *outstanding = &conn->outstanding;
	uint8_t rtns = outstanding->sent;

	outstanding->last_seq = ++window_of(conn)->sent_seq;
	if (outstanding->sent < UINT8_MAX)
		outstanding->sent++;
	ucm_send_conn(cm, conn, ops[outstanding->window], rtns);
	if (rtns) {
		ucm_trace(cm, conn);
	} else {
		outstanding->first_seq = outstanding->last_seq;
		outstanding->first_sent = cm->now;
	}
}

static void launch(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	ucm_assert(window_of(conn)->in_use < cm->window_size && !conn->stopping);
	conn->outstanding.phase = IN_WINDOW;
	window_of(conn)->in_use++;
	/* Time in the queue counts only since the peer fell silent. */
	conn->outstanding.since = MAX(conn->outstanding.since, conn->peer->answered_at);
	if (cm->now < deadline(cm, conn))
		transmit(cm, conn);
	arm(cm, conn, cm->now, 0);
}

static void enter_window(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	struct ucm_cm_window *window = window_of(conn);

	conn->outstanding.since = cm->now;
	conn->outstanding.tries = 0;
	if (window->in_use < cm->window_size) {
		launch(cm, conn);
		return;
	}
	UCM_CM_COUNT(cm, window_waits);
	conn->outstanding.phase = QUEUED;
	TAILQ_INSERT_TAIL(&window->queue, conn, link);
}

static void leave_window(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum phase phase)
{
	struct ucm_cm_window *window = window_of(conn);
	enum phase was = conn->outstanding.phase;
	struct ucm_cm_conn *next = TAILQ_FIRST(&window->queue);

	conn->outstanding.phase = phase;
	if (was == QUEUED)
		TAILQ_REMOVE(&window->queue, conn, link);
	if (was != IN_WINDOW)
		return;
	ucm_assert(window->in_use);
	window->in_use--;
	/* When the process exits, a queued REQ or REP is about to be closed too. */
	if (next && (!cm->exiting || conn->outstanding.window == UCM_WINDOW_DREQ)) {
		TAILQ_REMOVE(&window->queue, next, link);
		launch(cm, next);
	}
}

void ucm_retransmit_start(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                          enum ucm_cm_window_kind window)
{
	ucm_assert(conn->outstanding.phase == IDLE);
	conn->outstanding = (struct ucm_cm_outstanding){ .window = window };
	cm->awaited_peers += !conn->peer->awaited++;
	enter_window(cm, conn);
}

void ucm_retransmit_stop(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	ucm_timer_cancel(&cm->conn_timers, &conn->timer);
	if (conn->outstanding.phase != IDLE)
		cm->awaited_peers -= !--conn->peer->awaited;
	leave_window(cm, conn, IDLE);
}

static void heard(struct ucm_cm *cm, const struct ucm_cm_conn *conn, uint32_t seq)
{
	struct ucm_cm_window *window = window_of(conn);

	conn->peer->answered_at = cm->now;
	if (later(seq, window->heard_seq))
		window->heard_seq = seq;
}

void ucm_retransmit_answered(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                             const struct ucm_msg *answer)
{
	const struct ucm_cm_outstanding *outstanding = &conn->outstanding;
	struct ucm_cm_window *window = window_of(conn);
	struct ucm_peer *peer = conn->peer;
	bool to_first = ucm_msg_extended(answer) ? !answer->echo : outstanding->sent == 1;
	uint32_t seq = to_first ? outstanding->first_seq : outstanding->last_seq;

	if (outstanding->sent) {
		heard(cm, conn, seq);
		window->progress_at = cm->now;
		if (later(seq, window->answered_seq))
			window->answered_seq = seq;
	}
	if (outstanding->sent && to_first && !answer->rtns) {
		/* The sample includes the peer's application, so cap the effect of one pause. */
		uint64_t limit = 2 * peer_timeout(cm, peer);
		uint32_t sample = (uint32_t)MIN(cm->now - outstanding->first_sent + 1, limit);

		rtt_add(&peer->rtt, sample);
		rtt_add(&cm->rtt, sample);
	}
	ucm_retransmit_stop(cm, conn);
}

static void pause_until(struct ucm_cm *cm, struct ucm_cm_conn *conn, uint64_t time)
{
	ucm_timer_arm(&cm->conn_timers, &conn->timer, ucm_timer_round(time + 1, GRAIN));
}

static void pause_for(struct ucm_cm *cm, struct ucm_cm_conn *conn, uint64_t wait)
{
	pause_until(cm, conn, cm->now + jitter(cm, MIN(wait, WAIT_MAX)));
}

void ucm_retransmit_wait(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_msg *mra)
{
	uint64_t age = cm->now - conn->outstanding.first_sent;
	bool held = mra->reason != UCM_REASON_BUSY;

	if (conn->outstanding.phase == QUEUED)
		return;
	heard(cm, conn, conn->outstanding.last_seq);
	leave_window(cm, conn, held ? HELD : PUT_OFF);
	conn->outstanding.had_turn = !held && mra->token;
	if (conn->outstanding.had_turn) {
		pause_until(cm, conn, cm->now + MIN(mra->token, UCM_WIRE_TURN_MAX));
		return;
	}
	/*
	 * If the peer holds the message, a resend only guards against loss. After "busy" it is the
	 * only way to be admitted, so it comes sooner. Both waits grow with the age of the message,
	 * to lower the load.
	 */
	pause_for(cm, conn, MAX(ucm_wire_time(mra->wait), held ? age : age / 4));
}

bool ucm_retransmit_repeat(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	if (conn->outstanding.phase == QUEUED)
		return false;
	if (conn->outstanding.phase >= HELD) {
		ucm_timer_cancel(&cm->conn_timers, &conn->timer);
		enter_window(cm, conn);
	} else {
		transmit(cm, conn);
	}
	return true;
}

/*
 * When a whole window is unanswered, a stalled peer is likelier than so much loss. Only one
 * message, the scout, is resent. Returns true for the others.
 */
static bool defers_to_scout(const struct ucm_cm_conn *conn)
{
	const struct ucm_cm_outstanding *outstanding = &conn->outstanding;
	struct ucm_cm_window *window = window_of(conn);

	if (outstanding->tries > SCOUTED_TRIES || later(window->heard_seq, outstanding->last_seq))
		return false;
	if (later(window->scout_seq, outstanding->last_seq))
		return true;
	window->scout_seq = window->sent_seq + 1;
	return false;
}

/* Whether the peer is still answering messages that were sent before number @seq. */
static bool is_behind_others(const struct ucm_cm *cm, const struct ucm_cm_conn *conn, uint32_t seq)
{
	const struct ucm_cm_window *window = window_of(conn);

	return window->progress_at && !later(window->answered_seq, seq) &&
	       cm->now < window->progress_at + peer_timeout(cm, conn->peer);
}

bool ucm_retransmit_expire(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	struct ucm_cm_outstanding *outstanding = &conn->outstanding;
	bool adaptive = !cm->schedules[outstanding->window].first;

	if (outstanding->phase >= HELD) {
		if (outstanding->phase == HELD &&
		    is_behind_others(cm, conn, outstanding->first_seq))
			pause_for(cm, conn, cm->now - outstanding->first_sent);
		else
			enter_window(cm, conn);
		return true;
	}
	/* Time in which this process was stopped does not count towards the deadline. */
	if (conn->timer.due < deadline(cm, conn))
		outstanding->since += cm->now - conn->timer.due;
	if (cm->now >= deadline(cm, conn)) {
		UCM_CM_COUNT(cm, timeouts);
		return false;
	}
	if (adaptive && is_behind_others(cm, conn, outstanding->last_seq)) {
		arm(cm, conn, window_of(conn)->progress_at, 0);
		return true;
	}
	/* In a connection storm the round trip may have grown since the timer was set. */
	if (adaptive && cm->now < outstanding->first_sent + peer_timeout(cm, conn->peer)) {
		arm(cm, conn, outstanding->first_sent, 0);
		return true;
	}

	if (outstanding->tries < UINT8_MAX)
		outstanding->tries++;
	if (outstanding->tries < cm->config.retry && !(adaptive && defers_to_scout(conn))) {
		transmit(cm, conn);
		if (conn->state == UCM_REQ_SENT)
			cm->actions.unanswered(cm->host, conn->owner);
	}
	if (outstanding->tries == WINDOW_TRIES && conn->peer->kind != UCM_PEER_EXTENDED)
		leave_window(cm, conn, OUT_OF_WINDOW);
	arm(cm, conn, cm->now, outstanding->tries);
	return true;
}
