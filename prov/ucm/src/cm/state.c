/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/state.h"

#include <errno.h>

#include "cm/conn.h"
#include "cm/handshake.h"
#include "cm/keepalive.h"
#include "cm/path.h"
#include "cm/teardown.h"

static int ucm_do_duplicate(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                            const struct ucm_cm_input *input)
{
	UCM_CM_COUNT_OP(cm, duplicate, input->msg->op);
	return 0;
}

static int ucm_do_nothing(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                          const struct ucm_cm_input *input)
{
	return 0;
}

/* Only an established requester sends a DREQ or a LAP, so either stands for a lost RTU. */
static int ucm_do_imply_rtu(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                            const struct ucm_cm_input *input)
{
	ucm_do_establish(cm, conn, input);
	if (input->msg->op == UCM_OP_DREQ)
		return ucm_do_confirm(cm, conn, input);
	return ucm_do_take_lap(cm, conn, input);
}

struct cell {
	ucm_outcome *run;
	const char *name;
};

/* clang-format off */
#define ON(input, outcome) [UCM_ON_##input] = { ucm_do_##outcome, #outcome }

/* A message without a cell is counted and dropped; a call without one gives -EINVAL. */
static const struct cell table[UCM_STATES][UCM_INPUTS] = {
	[UCM_REQ_SENT] = {
		ON(REP, take_rep), ON(REJ, rejected), ON(DREQ, confirm), ON(MRA, wait),
		ON(CLOSE, cancel), ON(DATA, nothing), ON(TIMER, retry),
	},
	[UCM_MRA_RCVD] = {
		ON(REP, take_rep), ON(REJ, rejected), ON(DREQ, confirm), ON(MRA, wait),
		ON(CLOSE, cancel), ON(DATA, nothing), ON(TIMER, retry),
	},
	[UCM_REP_RCVD] = {
		ON(REP, ask_to_wait), ON(REJ, rejected), ON(DREQ, confirm),
		ON(CLOSE, cancel), ON(QP_READY, send_rtu), ON(DATA, nothing),
	},
	[UCM_REQ_RCVD] = {
		ON(REQ, ask_to_wait), ON(REJ, rejected),
		ON(ACCEPT, accept), ON(REJECT, reject), ON(CLOSE, refuse), ON(DATA, nothing),
	},
	[UCM_ACCEPTED] = {
		ON(REQ, ask_to_wait), ON(REJ, rejected),
		ON(CLOSE, refuse), ON(QP_READY, send_rep), ON(DATA, nothing),
	},
	[UCM_REP_SENT] = {
		ON(REQ, rep_again), ON(REJ, rejected), ON(RTU, establish), ON(DREQ, imply_rtu),
		ON(MRA, wait), ON(LAP, imply_rtu),
		ON(CLOSE, withdraw), ON(DATA, establish), ON(TIMER, retry),
	},
	[UCM_ESTABLISHED] = {
		ON(REQ, suspect), ON(REP, rtu_again), ON(REJ, rejected), ON(RTU, duplicate),
		ON(DREQ, confirm), ON(LAP, take_lap), ON(APR, take_apr),
		ON(CLOSE, disconnect), ON(DATA, nothing), ON(TIMER, retry_lap),
	},
	[UCM_DREQ_SENT] = {
		ON(REQ, reject_again), ON(REP, dreq_again), ON(REJ, finish), ON(RTU, duplicate),
		ON(DREQ, confirm), ON(DREP, finish),
		ON(TIMER, retry),
	},
	[UCM_REJECTED] = {
		ON(REQ, reject_again), ON(RTU, disown), ON(DREQ, drep_again), ON(LAP, disown),
		ON(TIMER, retire),
	},
	[UCM_CANCELLED] = {
		ON(REP, unwind), ON(DREQ, drep_again),
		ON(TIMER, retire),
	},
	[UCM_TIMEWAIT] = {
		ON(REQ, duplicate), ON(REP, disown), ON(REJ, duplicate), ON(RTU, duplicate),
		ON(DREQ, drep_again), ON(DREP, duplicate), ON(LAP, disown),
		ON(TIMER, retire),
	},
};
/* clang-format on */

/* What holds for a record between any two inputs. */
static void assert_consistent(const struct ucm_cm *cm, const struct ucm_cm_conn *conn)
{
	ucm_assert(conn->state != UCM_FREE && conn->state < UCM_STATES);
	ucm_assert(conn->owner || !ucm_cm_conn_is_open(conn));
	ucm_assert(conn->hs || conn->state >= UCM_ESTABLISHED);
	ucm_assert(conn->state == UCM_ESTABLISHED || (!conn->probed && !conn->path));
	ucm_assert(!conn->qp_connected || (conn->bound && !conn->datagram));
	ucm_assert(!conn->stopping || (!ucm_cm_conn_is_open(conn) && conn->qp_connected &&
	                               conn->owner && !conn->timer.link));
	ucm_assert(conn->peer->open >= (ucm_cm_conn_is_open(conn) || conn->stopping));
	ucm_assert(conn->peer->open <= conn->peer->records && conn->peer->records <= cm->records);
	ucm_assert(cm->closing + cm->lingering_count <= cm->records);
	ucm_assert(cm->records <= cm->config.max_records);
}

int ucm_state_run(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_cm_input_kind kind,
                  const struct ucm_cm_input *input)
{
	const struct cell *cell = &table[conn->state][kind];

	assert_consistent(cm, conn);
	if (cell->run)
		return cell->run(cm, conn, input);
	if (input->msg)
		UCM_CM_COUNT(cm, drop_unexpected);
	return -EINVAL;
}

const char *ucm_state_outcome(enum ucm_state state, enum ucm_cm_input_kind kind)
{
	return table[state][kind].name;
}

const char *ucm_cm_state_name(uint8_t state)
{
#define STATE_NAME(name) #name,
	static const char *const names[UCM_STATES] = { UCM_STATE_LIST(STATE_NAME) };

	return state < UCM_STATES ? names[state] : "UNKNOWN";
}
