/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/send.h"

#include <string.h>

#define WAIT_EXPONENT_MAX 21 /* 8.6 s */

void ucm_msg_for_peer(const struct ucm_cm *cm, const struct ucm_peer *peer, enum ucm_cm_opcode op,
                      struct ucm_msg *msg)
{
	*msg = (struct ucm_msg){
		.op = op,
		.src = { .incarnation = cm->incarnation,
		         .cm_qpn = cm->config.qpn,
		         .lid = cm->config.lid,
		         .sl = peer->route.sl },
		.dst = { .cm_qpn = peer->route.qpn, .lid = peer->route.lid },
	};
	memcpy(msg->src.gid, peer->route.local_gid, sizeof(msg->src.gid));
	memcpy(msg->dst.gid, peer->route.gid, sizeof(msg->dst.gid));
}

void ucm_msg_for_conn(const struct ucm_cm *cm, const struct ucm_cm_conn *conn,
                      enum ucm_cm_opcode op, struct ucm_msg *msg)
{
	ucm_msg_for_peer(cm, conn->peer, op, msg);
	msg->src.id = conn->id;
	msg->src.port = conn->port;
	msg->src.data_qpn = conn->data_qpn;
	msg->src.lid = conn->lid;
	msg->dst.incarnation = conn->incarnation;
	msg->dst.id = conn->remote_id;
	msg->dst.port = conn->remote_port;
	msg->dst.data_qpn = conn->remote_qpn;
	msg->datagram = conn->datagram;
	msg->echo = conn->echo;

	if (op != UCM_OP_DREP) {
		msg->mtu = conn->mtu;
		msg->depth = conn->depth;
	}
	if (op == UCM_OP_REJ_CM)
		msg->reason = conn->reason;
	if (op == UCM_OP_REQ || op == UCM_OP_REP || op == UCM_OP_REJ_USER) {
		msg->data = conn->hs->ours.bytes;
		msg->data_len = conn->hs->ours.len;
	}
	if (op == UCM_OP_REQ || op == UCM_OP_REP) {
		msg->token = conn->hs->send_psn;
		msg->ack_delay = cm->config.ack_delay;
	}
	if (op == UCM_OP_REQ) {
		msg->alias = conn->hs->alias;
		msg->flags = conn->hs->peer_connect ? UCM_FLAG_PEER_CONNECT : UCM_FLAG_TAKES_TURN;
	}
}

void ucm_msg_for_answer(const struct ucm_cm *cm, const struct ucm_peer *peer,
                        const struct ucm_msg *question, enum ucm_cm_opcode op, struct ucm_msg *msg)
{
	ucm_msg_for_peer(cm, peer, op, msg);
	msg->dst = question->src;
	msg->src.id = question->dst.id;
	msg->src.port = question->dst.port;
	msg->src.data_qpn = question->dst.data_qpn;
	/* uDAPL matches an answer by the LID that it addressed, and reports it by this QP type. */
	msg->src.lid = question->dst.lid;
	msg->datagram = question->datagram;
	msg->echo = question->rtns;
}

void ucm_send(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *msg)
{
	uint8_t datagram[UCM_CM_DATAGRAM_MAX];
	size_t len = ucm_wire_encode(msg, datagram);

	UCM_CM_COUNT_OP(cm, sent, msg->op);
	if (msg->rtns)
		UCM_CM_COUNT_OP(cm, resent, msg->op);
	if (MAX(msg->rtns, msg->echo) >= 2 && cm->actions.repeating)
		cm->actions.repeating(cm->host, peer->handle);
	cm->actions.send(cm->host, peer->handle, datagram, len);
}

void ucm_send_conn(struct ucm_cm *cm, const struct ucm_cm_conn *conn, enum ucm_cm_opcode op,
                   uint8_t rtns)
{
	struct ucm_msg msg;

	ucm_msg_for_conn(cm, conn, op, &msg);
	msg.rtns = rtns;
	ucm_send(cm, conn->peer, &msg);
}

void ucm_send_answer(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *question,
                     enum ucm_cm_opcode op, enum ucm_reason reason)
{
	struct ucm_msg msg;

	ucm_msg_for_answer(cm, peer, question, op, &msg);
	msg.reason = reason;
	ucm_send(cm, peer, &msg);
}

static void send_mra(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *question,
                     enum ucm_reason reason, uint64_t wait, uint64_t turn)
{
	struct ucm_msg msg;

	if (!ucm_msg_extended(question))
		return;
	ucm_msg_for_answer(cm, peer, question, UCM_OP_MRA, &msg);
	msg.reason = reason;
	msg.token = (uint32_t)turn;
	while (msg.wait < WAIT_EXPONENT_MAX && ucm_wire_time(msg.wait) < wait)
		msg.wait++;
	ucm_send(cm, peer, &msg);
}

void ucm_send_wait(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *question,
                   uint64_t wait)
{
	send_mra(cm, peer, question, UCM_REASON_NONE, wait, 0);
}

void ucm_send_busy(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *req,
                   uint64_t wait, uint64_t turn)
{
	send_mra(cm, peer, req, UCM_REASON_BUSY, wait, turn);
}

void ucm_send_disown(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *question)
{
	if (ucm_msg_extended(question) || question->datagram) {
		ucm_send_answer(cm, peer, question, UCM_OP_REJ_CM, UCM_REASON_CANCELLED);
		return;
	}
	/*
	 * After its REP, uDAPL frees a connection only if that is established and then
	 * disconnected.
	 */
	if (question->op == UCM_OP_REP)
		ucm_send_answer(cm, peer, question, UCM_OP_RTU, UCM_REASON_NONE);
	ucm_send_answer(cm, peer, question, UCM_OP_DREQ, UCM_REASON_NONE);
}

void ucm_trace(struct ucm_cm *cm, const struct ucm_cm_conn *conn)
{
	bool sent = conn->state <= UCM_DREQ_SENT && conn->outstanding.sent;
	struct ucm_cm_status status = {
		.slot = ucm_index_slot(conn),
		.state = conn->state,
		.retries = sent ? conn->outstanding.sent - 1 : 0,
		.active = conn->active,
		.local_port = conn->port,
		.remote_port = conn->remote_port,
		.route = &conn->peer->route,
	};

	if (cm->actions.trace)
		cm->actions.trace(cm->host, &status);
}
