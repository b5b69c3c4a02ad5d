/* SPDX-License-Identifier: BSD-2-Clause */
/* Checks a datagram, finds its record and gives it to the state table. */
#include <string.h>

#include "cm/conn.h"
#include "cm/handshake.h"
#include "cm/keepalive.h"
#include "cm/keepalive_state.h"
#include "cm/peer.h"
#include "cm/peer_connect.h"
#include "cm/send.h"
#include "cm/state.h"

#define LID_MULTICAST 0xc000

static bool decode(struct ucm_cm *cm, const void *datagram, size_t len, struct ucm_msg *msg)
{
	static const enum ucm_cm_counter drops[] = {
		[UCM_WIRE_BAD_LENGTH] = UCM_CM_COUNT_drop_length,
		[UCM_WIRE_BAD_VERSION] = UCM_CM_COUNT_drop_version,
		[UCM_WIRE_BAD_OP] = UCM_CM_COUNT_drop_op,
		[UCM_WIRE_BAD_FIELD] = UCM_CM_COUNT_drop_field,
	};
	enum ucm_wire_error error = ucm_wire_decode(datagram, len, msg);

	if (error)
		cm->config.counters[drops[error]]++;
	return !error;
}

/* Checks the claimed source against the completion, and fills in what the completion lacks. */
static bool check_source(const struct ucm_cm *cm, const struct ucm_end *src,
                         struct ucm_cm_route *route)
{
	if ((src->cm_qpn ^ route->qpn) & ~cm->config.src_qpn_lost)
		return false;
	route->qpn = src->cm_qpn;
	if (cm->config.lid_routed) {
		memcpy(route->gid, src->gid, sizeof(route->gid));
		return src->lid == route->lid && src->lid && src->lid < LID_MULTICAST;
	}
	/* A RoCE completion has no LID or SL. */
	route->lid = src->lid;
	route->sl = src->sl;
	return !memcmp(src->gid, route->gid, sizeof(route->gid));
}

static bool fits_role(const struct ucm_cm_conn *conn, const struct ucm_msg *msg)
{
	switch (msg->op) {
	case UCM_OP_REP:
	case UCM_OP_REJ_USER:
		return conn->active;
	case UCM_OP_RTU:
		return !conn->active;
	case UCM_OP_DREQ:
	case UCM_OP_LAP:
		return !conn->datagram;
	default:
		return true;
	}
}

/* Whether @msg, which bears the record's id, comes from the record's other end. */
static bool belongs(const struct ucm_cm_conn *conn, const struct ucm_peer *peer,
                    const struct ucm_msg *msg)
{
	uint32_t port_mask = ucm_msg_extended(msg) ? UCM_WIRE_24_BITS : UINT16_MAX;

	if (conn->peer != peer || !fits_role(conn, msg) ||
	    ((conn->port ^ msg->dst.port) | (conn->remote_port ^ msg->src.port)) & port_mask)
		return false;
	if (!conn->bound)
		return true;
	if (conn->remote_id != msg->src.id)
		return false;
	if (msg->op == UCM_OP_REJ_CM && msg->reason == UCM_REASON_RESTARTED)
		return true;
	if (conn->incarnation != msg->src.incarnation)
		return false;
	return msg->op == UCM_OP_REJ_USER || msg->op == UCM_OP_REJ_CM ||
	       conn->remote_qpn == msg->src.data_qpn;
}

static struct ucm_cm_conn *find_conn(const struct ucm_cm *cm, const struct ucm_peer *peer,
                                     const struct ucm_msg *msg)
{
	struct ucm_cm_conn *conn;

	if (msg->op == UCM_OP_REQ)
		return ucm_cm_conn_find_passive(cm, peer, msg);
	if (msg->op == UCM_OP_REJ_CM && !msg->dst.id) {
		/* A requester's cancel lacks our id. uDAPL's "no listener" lacks both. */
		return msg->src.id ? ucm_cm_conn_find_passive(cm, peer, msg)
		                   : ucm_cm_conn_find_connecting(cm, peer, msg);
	}
	conn = ucm_index_find(&cm->index, msg->dst.id);
	return conn && belongs(conn, peer, msg) ? conn : NULL;
}

/* The sender of these believes in a connection. No others are answered, so answers cannot loop. */
static bool wants_answer(enum ucm_cm_opcode op)
{
	return op == UCM_OP_REP || op == UCM_OP_RTU || op == UCM_OP_DREQ || op == UCM_OP_LAP;
}

static void answer_unmatched(struct ucm_cm *cm, const struct ucm_peer *peer,
                             const struct ucm_msg *msg)
{
	if (msg->op == UCM_OP_DREQ)
		ucm_send_answer(cm, peer, msg, UCM_OP_DREP, UCM_REASON_NONE);
	/* uDAPL matches by ports, so it could take a DREQ for the record that holds this id. */
	else if (ucm_msg_extended(msg) || !ucm_index_find(&cm->index, msg->dst.id))
		ucm_send_disown(cm, peer, msg);
}

static void handle(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *msg)
{
	static const enum ucm_cm_input_kind inputs[UCM_OP_END] = {
		[UCM_OP_REQ] = UCM_ON_REQ,      [UCM_OP_REP] = UCM_ON_REP,
		[UCM_OP_REJ_USER] = UCM_ON_REJ, [UCM_OP_REJ_CM] = UCM_ON_REJ,
		[UCM_OP_RTU] = UCM_ON_RTU,      [UCM_OP_DREQ] = UCM_ON_DREQ,
		[UCM_OP_DREP] = UCM_ON_DREP,    [UCM_OP_MRA] = UCM_ON_MRA,
		[UCM_OP_LAP] = UCM_ON_LAP,      [UCM_OP_APR] = UCM_ON_APR,
	};
	struct ucm_cm_conn *conn = find_conn(cm, peer, msg);

	/*
	 * REQs and MRAs can go on without end, and must not postpone the PING that compares
	 * digests.
	 */
	if (msg->op != UCM_OP_REQ && msg->op != UCM_OP_MRA)
		ucm_keepalive_heard(cm, peer, msg->src.incarnation);
	if (conn) {
		ucm_state_run(cm, conn, inputs[msg->op], &(struct ucm_cm_input){ .msg = msg });
	} else if (msg->op != UCM_OP_REQ) {
		UCM_CM_COUNT(cm, drop_unmatched);
		if (wants_answer(msg->op))
			answer_unmatched(cm, peer, msg);
	} else if (msg->flags & UCM_FLAG_PEER_CONNECT) {
		ucm_peer_connect_request(cm, peer, msg);
	} else {
		ucm_handshake_request(cm, peer, msg);
	}
}

static void dispatch(struct ucm_cm *cm, const struct ucm_cm_route *route, const struct ucm_msg *msg)
{
	bool answered = wants_answer(msg->op) || msg->op == UCM_OP_REQ || msg->op == UCM_OP_PING;
	struct ucm_peer *peer = answered ? ucm_peer_get(cm, route) : ucm_peer_find(cm, route);

	if (answered && !peer) {
		UCM_CM_COUNT(cm, drop_no_memory);
	} else if (msg->dst.incarnation && msg->dst.incarnation != cm->incarnation) {
		UCM_CM_COUNT(cm, drop_stale);
		if (wants_answer(msg->op))
			ucm_send_answer(cm, peer, msg, UCM_OP_REJ_CM, UCM_REASON_RESTARTED);
	} else if (!peer) {
		UCM_CM_COUNT(cm, drop_unmatched);
	} else if (msg->op == UCM_OP_PING) {
		ucm_keepalive_ping(cm, peer, msg);
	} else if (msg->op == UCM_OP_PONG) {
		ucm_keepalive_pong(cm, peer, msg);
	} else {
		handle(cm, peer, msg);
	}
}

void ucm_cm_receive(struct ucm_cm *cm, const struct ucm_cm_route *from, const void *datagram,
                    size_t len, uint64_t now)
{
	struct ucm_cm_route route = *from;
	struct ucm_msg msg;

	ucm_set_time(cm, now);
	if (!decode(cm, datagram, len, &msg))
		return;
	if (msg.dst.cm_qpn != cm->config.qpn) {
		UCM_CM_COUNT(cm, drop_destination);
	} else if (!check_source(cm, &msg.src, &route)) {
		UCM_CM_COUNT(cm, drop_source);
	} else {
		UCM_CM_COUNT_OP(cm, received, msg.op);
		dispatch(cm, &route, &msg);
	}
}
