/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/teardown.h"

#include "cm/conn.h"
#include "cm/pace.h"
#include "cm/send.h"

/* Once it has replied, uDAPL ignores a reject; it must be connected and then disconnected. */
static bool needs_rtu_to_close(const struct ucm_conn *conn)
{
	return conn->bound && !conn->incarnation && !conn->datagram;
}

int ucm_do_cancel(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	conn->reason = event->reason;
	if (needs_rtu_to_close(conn)) {
		ucm_send_conn(cm, conn, UCM_OP_RTU, 0);
		ucm_conn_end(cm, conn, UCM_DREQ_SENT, event);
	} else if (conn->bound || conn->flight.sent) {
		ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 0);
		ucm_conn_end(cm, conn, UCM_CANCELLED, event);
	} else {
		ucm_conn_end(cm, conn, UCM_TIMEWAIT, event);
	}
	return 0;
}

int ucm_do_refuse(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	/* To the requester, a request that was dropped undecided met a listener that closed. */
	bool dropped = conn->state == UCM_REQ_RCVD && event->reason == UCM_REASON_CANCELLED;

	conn->reason = dropped ? UCM_REASON_NO_LISTENER : event->reason;
	ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 0);
	ucm_conn_end(cm, conn, UCM_REJECTED, event);
	return 0;
}

int ucm_do_withdraw(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	if (conn->datagram || !conn->flight.sent)
		return ucm_do_refuse(cm, conn, event);
	/* The requester may be established by now, and only a DREQ is resent until it is heard. */
	conn->reason = event->reason;
	ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 0);
	return ucm_do_disconnect(cm, conn, event);
}

int ucm_do_disconnect(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	ucm_conn_end(cm, conn, UCM_DREQ_SENT, event);
	return 0;
}

int ucm_do_retry(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	static const struct ucm_event timeout = {
		.reason = UCM_REASON_CANCELLED,
		.cause = UCM_CM_TIMED_OUT,
		.notify = true,
	};

	if (ucm_pace_expire(cm, conn))
		return 0;
	if (conn->state == UCM_REP_SENT)
		return ucm_do_refuse(cm, conn, &timeout);
	if (conn->state != UCM_DREQ_SENT)
		return ucm_do_cancel(cm, conn, &timeout);
	ucm_conn_end(cm, conn, UCM_TIMEWAIT, &timeout);
	return 0;
}

static enum ucm_cm_cause reject_cause(const struct ucm_conn *conn, const struct ucm_msg *rej)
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

int ucm_do_rejected(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	if (!conn->bound)
		ucm_pace_answered(cm, conn, event->msg);
	ucm_conn_finish(cm, conn, reject_cause(conn, event->msg), event->msg);
	return 0;
}

/* A DREP says that our QP has stopped. Returns true if that is not so yet. */
static bool hold_drep(struct ucm_conn *conn, const struct ucm_msg *dreq)
{
	if (conn->stopping && !conn->owes_drep) {
		conn->owes_drep = true;
		conn->echo = dreq->rtns;
	}
	return conn->stopping;
}

int ucm_do_confirm(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	if (conn->state == UCM_DREQ_SENT)
		conn->peer->answered_at = cm->now;
	ucm_conn_finish(cm, conn, conn->was_established ? UCM_CM_DISCONNECTED : UCM_CM_CANCELLED,
	                NULL);
	if (!hold_drep(conn, event->msg))
		ucm_send_answer(cm, conn->peer, event->msg, UCM_OP_DREP, UCM_REASON_NONE);
	return 0;
}

int ucm_do_finish(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	/* A reject may answer the RTU as well as the DREQ, so it times no round trip. */
	if (event->msg->op == UCM_OP_DREP)
		ucm_pace_answered(cm, conn, event->msg);
	conn->peer->answered_at = cm->now;
	ucm_conn_finish(cm, conn, UCM_CM_DISCONNECTED, NULL);
	return 0;
}

int ucm_do_reject_again(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_REQ);
	if (conn->was_established)
		return 0;
	ucm_send_conn(cm, conn, conn->reason ? UCM_OP_REJ_CM : UCM_OP_REJ_USER, 1);
	if (conn->state == UCM_REJECTED)
		ucm_conn_prolong(cm, conn);
	return 0;
}

int ucm_do_drep_again(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	struct ucm_msg drep;

	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_DREQ);
	if (hold_drep(conn, event->msg))
		return 0;
	ucm_msg_for_answer(cm, conn->peer, event->msg, UCM_OP_DREP, &drep);
	drep.rtns = 1;
	ucm_send(cm, conn->peer, &drep);
	return 0;
}

int ucm_do_dreq_again(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_REP);
	ucm_send_conn(cm, conn, UCM_OP_RTU, 1);
	if (!conn->stopping)
		ucm_pace_repeat(cm, conn);
	return 0;
}

int ucm_do_unwind(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	if (!conn->bound)
		ucm_conn_bind(conn, event->msg);
	if (needs_rtu_to_close(conn)) {
		ucm_send_conn(cm, conn, UCM_OP_RTU, 0);
		return ucm_do_disconnect(cm, conn, event);
	}
	ucm_send_conn(cm, conn, UCM_OP_REJ_CM, 1);
	return 0;
}

int ucm_do_disown(struct ucm_cm *cm, struct ucm_conn *conn, const struct ucm_event *event)
{
	/* A finished datagram handshake was no failure: the acceptor only lacks its RTU. */
	if (conn->datagram && conn->was_established) {
		UCM_CM_COUNT_OP(cm, duplicate, event->msg->op);
		ucm_send_conn(cm, conn, UCM_OP_RTU, 1);
		ucm_conn_prolong(cm, conn);
	} else if (!conn->stopping) {
		ucm_send_disown(cm, conn->peer, event->msg);
	}
	return 0;
}
