/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/teardown.h"

#include "cm/conn.h"
#include "cm/retransmit.h"
#include "cm/send.h"

/* Once it has replied, uDAPL ignores a reject; it must be connected and then disconnected. */
static bool needs_rtu_to_close(const struct ucm_cm_conn *conn)
{
	return conn->bound && !conn->incarnation && !conn->datagram;
}

int ucm_do_cancel(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	conn->reason = input->reason;
	if (needs_rtu_to_close(conn)) {
		ucm_send_conn(cm, conn, UCM_OP_RTU, 0);
		ucm_cm_conn_end(cm, conn, UCM_DREQ_SENT, input);
	} else if (conn->bound || conn->outstanding.sent) {
		ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 0);
		ucm_cm_conn_end(cm, conn, UCM_CANCELLED, input);
	} else {
		ucm_cm_conn_end(cm, conn, UCM_TIMEWAIT, input);
	}
	return 0;
}

int ucm_do_refuse(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	/* A request that is closed undecided is reported to the requester as "no listener". */
	bool dropped = conn->state == UCM_REQ_RCVD && input->reason == UCM_REASON_CANCELLED;

	conn->reason = dropped ? UCM_REASON_NO_LISTENER : input->reason;
	ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 0);
	ucm_cm_conn_end(cm, conn, UCM_REJECTED, input);
	return 0;
}

int ucm_do_withdraw(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (conn->datagram || !conn->outstanding.sent)
		return ucm_do_refuse(cm, conn, input);
	/* The requester may be established by now, and only a DREQ is resent until it is heard. */
	conn->reason = input->reason;
	ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 0);
	return ucm_do_disconnect(cm, conn, input);
}

int ucm_do_disconnect(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	ucm_cm_conn_end(cm, conn, UCM_DREQ_SENT, input);
	return 0;
}

int ucm_do_retry(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	static const struct ucm_cm_input timeout = {
		.reason = UCM_REASON_CANCELLED,
		.cause = UCM_CM_TIMED_OUT,
		.notify = true,
	};

	if (ucm_retransmit_expire(cm, conn))
		return 0;
	if (conn->state == UCM_REP_SENT)
		return ucm_do_refuse(cm, conn, &timeout);
	if (conn->state != UCM_DREQ_SENT)
		return ucm_do_cancel(cm, conn, &timeout);
	ucm_cm_conn_end(cm, conn, UCM_TIMEWAIT, &timeout);
	return 0;
}

static enum ucm_cm_cause reject_cause(const struct ucm_cm_conn *conn, const struct ucm_msg *rej)
{
	if (rej->reason == UCM_REASON_RESTARTED)
		return UCM_CM_PEER_RESTARTED;
	if (conn->state == UCM_ESTABLISHED)
		return UCM_CM_DISCONNECTED;
	if (rej->op == UCM_OP_REJ_USER)
		return UCM_CM_REJECTED;
	switch (rej->reason) {
	case UCM_REASON_NONE: /* uDAPL gives none, and has only this one */
	case UCM_REASON_NO_LISTENER:
		return conn->active ? UCM_CM_NO_LISTENER : UCM_CM_CANCELLED;
	case UCM_REASON_CANCELLED:
		return UCM_CM_CANCELLED;
	case UCM_REASON_INCOMPATIBLE:
		return UCM_CM_INCOMPATIBLE;
	default:
		return UCM_CM_PEER_FAILED;
	}
}

int ucm_do_rejected(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (!conn->bound)
		ucm_retransmit_answered(cm, conn, input->msg);
	ucm_cm_conn_finish(cm, conn, reject_cause(conn, input->msg), input->msg);
	return 0;
}

/* A DREP says that our QP has stopped. Returns true if that is not so yet. */
static bool hold_drep(struct ucm_cm_conn *conn, const struct ucm_msg *dreq)
{
	if (conn->stopping && !conn->owes_drep) {
		conn->owes_drep = true;
		conn->echo = dreq->rtns;
	}
	return conn->stopping;
}

int ucm_do_confirm(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (conn->state == UCM_DREQ_SENT)
		conn->peer->answered_at = cm->now;
	ucm_cm_conn_finish(cm, conn, conn->was_established ? UCM_CM_DISCONNECTED : UCM_CM_CANCELLED,
	                   NULL);
	if (!hold_drep(conn, input->msg))
		ucm_send_answer(cm, conn->peer, input->msg, UCM_OP_DREP, UCM_REASON_NONE);
	return 0;
}

int ucm_do_finish(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	/* A reject may answer the RTU as well as the DREQ, so it times no round trip. */
	if (input->msg->op == UCM_OP_DREP)
		ucm_retransmit_answered(cm, conn, input->msg);
	conn->peer->answered_at = cm->now;
	ucm_cm_conn_finish(cm, conn, UCM_CM_DISCONNECTED, NULL);
	return 0;
}

int ucm_do_reject_again(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                        const struct ucm_cm_input *input)
{
	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_REQ);
	if (conn->was_established)
		return 0;
	ucm_send_conn(cm, conn, conn->reason ? UCM_OP_REJ_CM : UCM_OP_REJ_USER, 1);
	if (conn->state == UCM_REJECTED)
		ucm_cm_conn_prolong(cm, conn);
	return 0;
}

int ucm_do_drep_again(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	struct ucm_msg drep;

	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_DREQ);
	if (hold_drep(conn, input->msg))
		return 0;
	ucm_msg_for_answer(cm, conn->peer, input->msg, UCM_OP_DREP, &drep);
	drep.rtns = 1;
	ucm_send(cm, conn->peer, &drep);
	return 0;
}

int ucm_do_dreq_again(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_REP);
	ucm_send_conn(cm, conn, UCM_OP_RTU, 1);
	if (!conn->stopping)
		ucm_retransmit_repeat(cm, conn);
	return 0;
}

int ucm_do_unwind(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (!conn->bound)
		ucm_cm_conn_bind(conn, input->msg);
	if (needs_rtu_to_close(conn)) {
		ucm_send_conn(cm, conn, UCM_OP_RTU, 0);
		return ucm_do_disconnect(cm, conn, input);
	}
	ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 1);
	return 0;
}

int ucm_do_disown(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	/* After a finished UD handshake, a REP only means that the RTU was lost. */
	if (conn->datagram && conn->was_established) {
		UCM_CM_COUNT_OP(cm, duplicate, input->msg->op);
		ucm_send_conn(cm, conn, UCM_OP_RTU, 1);
		ucm_cm_conn_prolong(cm, conn);
	} else if (!conn->stopping) {
		ucm_send_disown(cm, conn->peer, input->msg);
	}
	return 0;
}
