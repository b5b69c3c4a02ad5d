/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/peer_connect.h"

#include "cm/conn.h"
#include "cm/handshake.h"
#include "cm/listener.h"
#include "cm/retransmit.h"
#include "cm/send.h"

/* The REQ of the side that connects later starts the handshake, so the other need not poll. */
#define CONNECT_WAIT (250 * UCM_MSEC)

/* Exactly one side yields. Within one process the ports decide. */
static bool yields(const struct ucm_cm *cm, const struct ucm_msg *req)
{
	if (cm->incarnation != req->src.incarnation)
		return cm->incarnation < req->src.incarnation;
	return req->dst.port < req->src.port;
}

void ucm_peer_connect_request(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *req)
{
	struct ucm_cm_conn *conn = ucm_cm_conn_find_connecting(cm, peer, req);
	bool own_echo = cm->incarnation == req->src.incarnation && req->src.port == req->dst.port;

	if (!conn) {
		if (!cm->exiting && ucm_listener_port_is_reserved(cm, req->dst.port))
			ucm_send_busy(cm, peer, req, CONNECT_WAIT, 0);
		else
			ucm_send_answer(cm, peer, req, UCM_OP_REJ_CM, UCM_REASON_NO_LISTENER);
	} else if (!conn->hs->peer_connect || req->datagram || own_echo) {
		ucm_send_answer(cm, peer, req, UCM_OP_REJ_CM, UCM_REASON_INCOMPATIBLE);
	} else if (yields(cm, req)) {
		ucm_handshake_yield(cm, conn, req);
	} else if (!ucm_retransmit_repeat(cm, conn)) {
		/* Our REQ is what makes the peer yield, and it is still in the queue. */
		ucm_send_busy(cm, peer, req, CONNECT_WAIT, 0);
	}
}
