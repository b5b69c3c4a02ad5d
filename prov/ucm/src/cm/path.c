/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cm/retransmit.h"
#include "cm/send.h"

enum step {
	IDLE,
	PROPOSED,
	LOADING_OURS,
	LOADING_THEIRS,
};

/*
 * The two sides number their proposals in one series of rounds. That tells a new LAP from a late
 * one, and shows that two have crossed.
 */
struct ucm_path_state {
	struct ucm_cm_path proposed;
	uint64_t deadline;
	uint32_t round;
	uint32_t answered_round;
	uint8_t answer; /* enum ucm_reason */
	uint8_t step;
	uint8_t tries;
	bool unsupported;
};

static struct ucm_path_state *path_state(struct ucm_cm_conn *conn)
{
	if (!conn->path)
		conn->path = calloc(1, sizeof(*conn->path));
	return conn->path;
}

static void send_lap(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	struct ucm_path_state *state = conn->path;
	uint64_t wait = ucm_retransmit_interval(cm, conn->peer, UCM_WINDOW_REQ, state->tries);
	struct ucm_msg lap;

	ucm_msg_for_conn(cm, conn, UCM_OP_LAP, &lap);
	lap.token = state->round;
	lap.path = state->proposed;
	lap.rtns = state->tries;
	ucm_send(cm, conn->peer, &lap);
	ucm_timer_arm(&cm->conn_timers, &conn->timer, MIN(cm->now + wait, state->deadline));
}

static void send_apr(struct ucm_cm *cm, const struct ucm_cm_conn *conn, uint32_t round,
                     uint8_t rtns)
{
	const struct ucm_path_state *state = conn->path;
	struct ucm_msg apr;

	ucm_msg_for_conn(cm, conn, UCM_OP_APR, &apr);
	apr.token = round;
	apr.reason = round == state->answered_round ? state->answer : UCM_REASON_BUSY;
	apr.rtns = rtns;
	ucm_send(cm, conn->peer, &apr);
}

static void conclude(struct ucm_cm *cm, struct ucm_cm_conn *conn, int err)
{
	ucm_timer_cancel(&cm->conn_timers, &conn->timer);
	conn->path->step = IDLE;
	cm->actions.path_done(cm->host, conn->owner, err);
}

int ucm_path_propose(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_path *path)
{
	struct ucm_path_state *state;

	if (conn->state != UCM_ESTABLISHED)
		return -ENOTCONN;
	if (!conn->incarnation)
		return -EOPNOTSUPP;
	state = path_state(conn);
	if (!state)
		return -ENOMEM;
	if (state->unsupported)
		return -EOPNOTSUPP;
	if (state->step != IDLE)
		return -EBUSY;
	state->step = PROPOSED;
	state->proposed = *path;
	state->round++;
	state->tries = 0;
	state->deadline = cm->now + cm->schedules[UCM_WINDOW_REQ].total;
	send_lap(cm, conn);
	return 0;
}

int ucm_do_retry_lap(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	struct ucm_path_state *state = conn->path;

	if (cm->now >= state->deadline) {
		UCM_CM_COUNT(cm, timeouts);
		conclude(cm, conn, -ETIMEDOUT);
		return 0;
	}
	state->tries += state->tries < UINT8_MAX;
	send_lap(cm, conn);
	return 0;
}

static void load_theirs(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_msg *lap)
{
	struct ucm_cm_path path = {
		.lid = lap->path.local_lid,
		.local_lid = lap->path.lid,
		.sl = lap->path.sl,
	};

	memcpy(path.gid, lap->path.local_gid, sizeof(path.gid));
	memcpy(path.local_gid, lap->path.gid, sizeof(path.local_gid));
	conn->path->step = LOADING_THEIRS;
	conn->path->round = lap->token;
	cm->actions.path_load(cm->host, conn->owner, &path);
}

int ucm_do_take_lap(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	struct ucm_path_state *state = path_state(conn);
	const struct ucm_msg *lap = input->msg;
	int32_t lead;

	if (!state) {
		UCM_CM_COUNT(cm, drop_no_memory);
		return 0;
	}
	lead = (int32_t)(lap->token - state->round);
	/* Of two that cross, the proposal of the side that connected wins. */
	if (state->step == PROPOSED && (lead > 0 || (!lead && !conn->active))) {
		conclude(cm, conn, -EBUSY);
		load_theirs(cm, conn, lap);
	} else if (lead > 0) {
		/* While the host loads an earlier path, drop this LAP. The peer resends it. */
		if (state->step == IDLE)
			load_theirs(cm, conn, lap);
	} else {
		UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_LAP);
		/* A round that is still open is settled by our own LAP, or by the APR to come. */
		if (lead || state->step == IDLE)
			send_apr(cm, conn, lap->token, 1);
	}
	return 0;
}

int ucm_do_take_apr(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	struct ucm_path_state *state = conn->path;
	const struct ucm_msg *apr = input->msg;

	if (!state || state->step != PROPOSED || apr->token != state->round) {
		UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_APR);
		return 0;
	}
	switch (apr->reason) {
	case UCM_REASON_NONE:
		ucm_timer_cancel(&cm->conn_timers, &conn->timer);
		state->step = LOADING_OURS;
		cm->actions.path_load(cm->host, conn->owner, &state->proposed);
		break;
	case UCM_REASON_UNSUPPORTED:
		state->unsupported = true;
		conclude(cm, conn, -EOPNOTSUPP);
		break;
	case UCM_REASON_BUSY:
		conclude(cm, conn, -EBUSY);
		break;
	default:
		conclude(cm, conn, -ECONNREFUSED);
	}
	return 0;
}

int ucm_path_ready(struct ucm_cm *cm, struct ucm_cm_conn *conn, int err)
{
	struct ucm_path_state *state = conn->path;

	if (!state || state->step < LOADING_OURS)
		return -EINVAL;
	if (state->step == LOADING_THEIRS) {
		state->step = IDLE;
		state->answered_round = state->round;
		if (err)
			state->answer =
			        err == -EOPNOTSUPP ? UCM_REASON_UNSUPPORTED : UCM_REASON_FAILED;
		else
			state->answer = UCM_REASON_NONE;
		send_apr(cm, conn, state->round, 0);
		if (err)
			return 0;
	}
	conclude(cm, conn, err);
	return 0;
}
