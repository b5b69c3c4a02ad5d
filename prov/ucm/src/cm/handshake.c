/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/handshake.h"

#include <errno.h>
#include <string.h>

#include "cm/conn.h"
#include "cm/listener.h"
#include "cm/peer.h"
#include "cm/retransmit.h"
#include "cm/send.h"
#include "cm/teardown.h"

/* The least wait in an MRA: for an accept or reject, for a QP to connect, and after "busy". */
#define DECISION_WAIT (500 * UCM_MSEC)
#define QP_WAIT (50 * UCM_MSEC)
#define BUSY_WAIT (8 * UCM_MSEC)

static void keep_data(struct ucm_private_data *kept, const void *data, size_t len)
{
	kept->len = (uint8_t)len;
	if (len)
		memcpy(kept->bytes, data, len);
}

static struct ucm_cm_depth depth_limit(const struct ucm_cm *cm, bool datagram)
{
	static const struct ucm_cm_depth none;

	return datagram ? none : cm->config.depth;
}

static void take_param(struct ucm_cm_conn *conn, const struct ucm_cm_conn_param *param)
{
	conn->data_qpn = param->data_qpn;
	conn->depth.responder = MIN(conn->depth.responder, param->depth.responder);
	conn->depth.initiator = MIN(conn->depth.initiator, param->depth.initiator);
	keep_data(&conn->hs->ours, param->data, param->data_len);
}

/*
 * uDAPL tells connections apart by 16-bit ports, so the last half of those is kept for peers that
 * may be uDAPL.
 */
static int choose_port(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	if (conn->peer->kind != UCM_PEER_EXTENDED || cm->ports.taken < UCM_SERVICE_PORTS / 2)
		conn->port = ucm_service_port_pick(&cm->ports);
	if (conn->port) {
		ucm_service_port_take(&cm->ports, UCM_SERVICE_PORT_CONNECT, (uint16_t)conn->port);
		conn->owns_port = true;
		return 0;
	}
	if (conn->peer->kind == UCM_PEER_UDAPL)
		return -EADDRNOTAVAIL;
	conn->port = ucm_service_port_wide(ucm_index_slot(conn));
	return 0;
}

int ucm_handshake_connect(struct ucm_cm *cm, const struct ucm_cm_connect_attr *attr,
                          const struct ucm_cm_conn_param *param, void *owner,
                          struct ucm_cm_conn **conn)
{
	struct ucm_peer *peer = ucm_peer_get(cm, &attr->route);
	struct ucm_cm_conn *made;
	int err;

	err = peer ? ucm_cm_conn_create(cm, peer, &made) : -ENOMEM;
	if (err)
		return err;
	made->port = attr->local_port;
	err = made->port ? 0 : choose_port(cm, made);
	if (err) {
		ucm_cm_conn_free(cm, made);
		return err;
	}
	made->owner = owner;
	made->active = true;
	made->datagram = attr->datagram;
	made->remote_port = attr->port;
	made->depth = depth_limit(cm, attr->datagram);
	made->hs->alias = attr->alias;
	made->hs->peer_connect = attr->peer_connect;
	take_param(made, param);

	UCM_CM_COUNT(cm, connects);
	ucm_cm_conn_hash(cm, made);
	ucm_cm_conn_set_state(cm, made, UCM_REQ_SENT);
	ucm_retransmit_start(cm, made, UCM_WINDOW_REQ);
	*conn = made;
	return 0;
}

/* A uDAPL requester ignores the read depth in a REP. */
static uint8_t least_responder(const struct ucm_msg *req)
{
	return ucm_msg_extended(req) || req->datagram ? 0 : req->depth.responder;
}

static void take_req(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_msg *req)
{
	conn->port = req->dst.port;
	conn->remote_port = req->src.port;
	conn->lid = req->dst.lid;
	conn->hs->least_responder = least_responder(req);
	ucm_cm_conn_bind(conn, req);
	ucm_cm_conn_hash(cm, conn);
}

static void *raise_request(struct ucm_cm *cm, const struct ucm_cm_listener *listener,
                           const struct ucm_cm_conn *conn, const struct ucm_msg *req)
{
	struct ucm_cm_request request = {
		.id = conn->id,
		.route = conn->peer->route,
		.alias = req->alias,
		.port = (uint16_t)req->src.port,
		.data_qpn = conn->remote_qpn,
		.datagram = conn->datagram,
		.depth = conn->depth,
		.data = req->data,
		.data_len = req->data_len,
	};

	memcpy(request.route.gid, req->src.gid, sizeof(request.route.gid));
	request.route.lid = req->src.lid;
	if (ucm_msg_extended(req))
		request.route.sl = req->src.sl;
	/* cppcheck-suppress returnDanglingLifetime */
	return cm->actions.request(cm->host, listener->owner, &request);
}

static uint64_t decision_wait(const struct ucm_cm_listener *listener)
{
	return MAX(2 * ucm_listener_work(listener), DECISION_WAIT);
}

static int admit(struct ucm_cm *cm, struct ucm_cm_listener *listener, struct ucm_peer *peer,
                 const struct ucm_msg *req)
{
	struct ucm_cm_conn *conn;
	int err = ucm_cm_conn_create(cm, peer, &conn);

	if (err)
		return err;
	conn->datagram = req->datagram;
	conn->depth = depth_limit(cm, req->datagram);
	take_req(cm, conn, req);
	conn->owner = raise_request(cm, listener, conn, req);
	if (!conn->owner) {
		ucm_cm_conn_free(cm, conn);
		return -ENOMEM;
	}
	UCM_CM_COUNT(cm, requests);
	ucm_listener_add(listener, conn->hs);
	ucm_cm_conn_set_state(cm, conn, UCM_REQ_RCVD);
	if (ucm_listener_is_slow(listener, cm->now))
		ucm_send_wait(cm, peer, req, decision_wait(listener));
	return 0;
}

static void put_off(struct ucm_cm *cm, struct ucm_cm_listener *listener,
                    const struct ucm_peer *peer, const struct ucm_msg *req)
{
	/* The sender should be back before the application runs out of requests. */
	const uint64_t wait = MIN(MAX(ucm_listener_work(listener) / 2, BUSY_WAIT), DECISION_WAIT);
	const bool takes_turn = req->flags & UCM_FLAG_TAKES_TURN;

	ucm_send_busy(cm, peer, req, wait, takes_turn ? ucm_listener_give_turn(listener, wait) : 0);
}

void ucm_handshake_request(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *req)
{
	struct ucm_cm_listener *listener = cm->exiting ? NULL : ucm_listener_match(cm, req);

	if (!listener) {
		ucm_send_answer(cm, peer, req, UCM_OP_REJ_CM, UCM_REASON_NO_LISTENER);
		return;
	}
	if (least_responder(req) > cm->config.depth.responder) {
		ucm_send_answer(cm, peer, req, UCM_OP_REJ_CM, UCM_REASON_INCOMPATIBLE);
		return;
	}
	if (listener->pending >= listener->backlog) {
		UCM_CM_COUNT(cm, drop_backlog);
	} else {
		int err = admit(cm, listener, peer, req);

		if (err == -ENOMEM)
			UCM_CM_COUNT(cm, drop_no_memory);
		if (err != -ENOSPC)
			return;
		UCM_CM_COUNT(cm, drop_limit);
	}
	put_off(cm, listener, peer, req);
}

static void connect_qp(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_state state)
{
	struct ucm_cm_qp_params qp = {
		.remote_qpn = conn->remote_qpn,
		.send_psn = conn->hs->send_psn,
		.recv_psn = conn->hs->recv_psn,
		.mtu = conn->mtu,
		.depth = conn->depth,
	};

	conn->qp_connected = true;
	ucm_cm_conn_set_state(cm, conn, state);
	cm->actions.qp_connect(cm->host, conn->owner, conn->peer->handle, &qp);
}

void ucm_handshake_yield(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_msg *req)
{
	ucm_retransmit_stop(cm, conn);
	ucm_cm_conn_unhash(cm, conn);
	conn->active = false;
	take_req(cm, conn, req);
	keep_data(&conn->hs->theirs, req->data, req->data_len);
	connect_qp(cm, conn, UCM_ACCEPTED);
}

int ucm_do_accept(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (input->param->depth.responder < conn->hs->least_responder)
		return -EINVAL;
	ucm_listener_decided(conn->hs, cm->now);
	take_param(conn, input->param);
	if (conn->datagram)
		return ucm_do_send_rep(cm, conn, input);
	connect_qp(cm, conn, UCM_ACCEPTED);
	return 0;
}

int ucm_do_reject(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	ucm_listener_decided(conn->hs, cm->now);
	keep_data(&conn->hs->ours, input->param->data, input->param->data_len);
	ucm_send_conn(cm, conn, UCM_OP_REJ_USER, 0);
	ucm_cm_conn_end(cm, conn, UCM_REJECTED, input);
	return 0;
}

int ucm_do_take_rep(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	static const struct ucm_cm_input mismatch = {
		.reason = UCM_REASON_INCOMPATIBLE,
		.cause = UCM_CM_INCOMPATIBLE,
		.notify = true,
	};
	const struct ucm_msg *rep = input->msg;

	ucm_cm_conn_unhash(cm, conn);
	ucm_cm_conn_bind(conn, rep);
	ucm_retransmit_answered(cm, conn, rep);
	if (rep->datagram != conn->datagram)
		return ucm_do_cancel(cm, conn, &mismatch);
	keep_data(&conn->hs->theirs, rep->data, rep->data_len);
	if (conn->datagram)
		return ucm_do_send_rtu(cm, conn, input);
	connect_qp(cm, conn, UCM_REP_RCVD);
	return 0;
}

int ucm_do_send_rep(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	ucm_cm_conn_set_state(cm, conn, UCM_REP_SENT);
	ucm_retransmit_start(cm, conn, UCM_WINDOW_REP);
	return 0;
}

int ucm_do_send_rtu(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	ucm_send_conn(cm, conn, UCM_OP_RTU, 0);
	ucm_cm_conn_establish(cm, conn);
	return 0;
}

int ucm_do_establish(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (input->msg && input->msg->op == UCM_OP_RTU)
		ucm_retransmit_answered(cm, conn, input->msg);
	else
		ucm_retransmit_stop(cm, conn);
	ucm_cm_conn_establish(cm, conn);
	return 0;
}

int ucm_do_ask_to_wait(struct ucm_cm *cm, struct ucm_cm_conn *conn,
                       const struct ucm_cm_input *input)
{
	const struct ucm_cm_listener *listener = conn->hs->listener;
	const struct ucm_msg *msg = input->msg;

	UCM_CM_COUNT_OP(cm, duplicate, msg->op);
	/* Only a retransmission gets an MRA, and not a copy that the network made or delayed. */
	if (msg->rtns <= conn->echo && msg->rtns < UINT8_MAX)
		return 0;
	ucm_send_wait(cm, conn->peer, msg, listener ? decision_wait(listener) : QP_WAIT);
	return 0;
}

int ucm_do_wait(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (conn->state == UCM_REQ_SENT) {
		conn->peer->kind = UCM_PEER_EXTENDED;
		ucm_cm_conn_set_state(cm, conn, UCM_MRA_RCVD);
	}
	ucm_retransmit_wait(cm, conn, input->msg);
	return 0;
}

int ucm_do_rep_again(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (!ucm_retransmit_repeat(cm, conn))
		return ucm_do_ask_to_wait(cm, conn, input);
	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_REQ);
	return 0;
}

int ucm_do_rtu_again(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	UCM_CM_COUNT_OP(cm, duplicate, UCM_OP_REP);
	ucm_send_conn(cm, conn, UCM_OP_RTU, 1);
	return 0;
}
