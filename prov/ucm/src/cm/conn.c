/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/conn.h"

#include <errno.h>
#include <stdlib.h>

#include "cm/keepalive_state.h"
#include "cm/listener.h"
#include "cm/peer.h"
#include "cm/retransmit.h"
#include "cm/send.h"

/* A slot has 1024 generations. If each lasts this long, no id recurs within four minutes. */
#define LINGER_MIN (250 * UCM_MSEC)
#define UDAPL_LINGER (60 * UCM_SECOND)
/* The peer's ACK delay lengthens our timewait, so cap it at 4.096 us * 2^20 (4.3 s). */
#define PEER_ACK_DELAY_MAX 20
#define RELEASE_GRAIN (1U << 16)
#define LINGER_GRAIN (1U << 18)
#define UDAPL_PSN 1

int ucm_cm_conn_create(struct ucm_cm *cm, struct ucm_peer *peer, struct ucm_cm_conn **conn)
{
	struct ucm_handshake *hs;
	struct ucm_cm_conn *made;

	if (cm->records == cm->config.max_records && !cm->lingering_count)
		return -ENOSPC;
	hs = calloc(1, sizeof(*hs));
	if (!hs)
		return -ENOMEM;
	ucm_peer_hold(cm, peer);
	if (cm->records == cm->config.max_records) {
		UCM_CM_COUNT(cm, records_cut_short);
		ucm_cm_conn_free(cm, TAILQ_FIRST(&cm->lingering));
	}
	made = ucm_index_get(&cm->index);
	if (!made) {
		ucm_peer_put(cm, peer);
		free(hs);
		return -ENOMEM;
	}
	hs->begun = cm->now;
	hs->send_psn = ucm_random_next(&cm->random) & UCM_WIRE_24_BITS;
	made->hs = hs;
	made->peer = peer;
	made->lid = cm->config.lid;
	made->mtu = cm->config.mtu;
	if (cm->actions.peer_mtu) {
		const uint8_t path_mtu = cm->actions.peer_mtu(cm->host, peer->handle);

		made->mtu = MIN(made->mtu, path_mtu);
	}
	made->ack_delay = cm->config.ack_delay;
	cm->records++;
	*conn = made;
	return 0;
}

static void drop_handshake(struct ucm_cm_conn *conn)
{
	if (conn->hs)
		ucm_listener_remove(conn->hs);
	free(conn->hs);
	conn->hs = NULL;
}

static bool lingers(const struct ucm_cm_conn *conn)
{
	return conn->state > UCM_DREQ_SENT && !conn->owner;
}

static void stop_lingering(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	TAILQ_REMOVE(&cm->lingering, conn, link);
	cm->lingering_count--;
	ucm_timer_cancel(&cm->conn_timers, &conn->timer);
}

void ucm_cm_conn_free(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	ucm_assert(!conn->owner && (conn->state == UCM_FREE || lingers(conn)));
	if (lingers(conn)) {
		stop_lingering(cm, conn);
		conn->outstanding = (struct ucm_cm_outstanding){ 0 };
		ucm_cm_conn_set_state(cm, conn, UCM_FREE);
	}
	ucm_cm_conn_unhash(cm, conn);
	if (conn->owns_port)
		ucm_service_port_give_back(&cm->ports, UCM_SERVICE_PORT_CONNECT,
		                           (uint16_t)conn->port);
	drop_handshake(conn);
	ucm_peer_put(cm, conn->peer);
	ucm_index_put(&cm->index, conn);
	cm->records--;
}

static void release(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	if (conn->owner)
		cm->actions.released(cm->host, conn->owner);
	conn->owner = NULL;
}

void ucm_cm_conn_drop_all(struct ucm_cm *cm)
{
	for (uint32_t slot = 0; slot < cm->index.slots; slot++) {
		struct ucm_cm_conn *conn = ucm_index_at(&cm->index, slot);

		release(cm, conn);
		ucm_cm_conn_unhash(cm, conn);
		drop_handshake(conn);
		free(conn->path);
	}
}

void ucm_cm_conn_set_state(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_state state)
{
	conn->peer->open -= conn->state != UCM_FREE && ucm_cm_conn_is_open(conn);
	cm->closing -= conn->state == UCM_DREQ_SENT;
	conn->state = state;
	conn->peer->open += state != UCM_FREE && ucm_cm_conn_is_open(conn);
	cm->closing += state == UCM_DREQ_SENT;
	ucm_trace(cm, conn);
}

/* A connect is hashed by its ports alone: the other fields of @remote are 0 until the REP. */
static uint64_t tuple_hash(const struct ucm_peer *peer, uint32_t port, const struct ucm_end *remote)
{
	uint64_t hash = ucm_stir(peer->node.hash ^ ((uint64_t)port << 32 | remote->port));

	hash = ucm_stir(hash ^ ((uint64_t)remote->id << 32 | remote->data_qpn));
	return ucm_stir(hash ^ remote->incarnation);
}

void ucm_cm_conn_hash(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	struct ucm_end remote = {
		.incarnation = conn->incarnation,
		.id = conn->remote_id,
		.port = conn->remote_port,
		.data_qpn = conn->remote_qpn,
	};

	ucm_hash_add(&cm->conns, &conn->node, tuple_hash(conn->peer, conn->port, &remote));
	conn->hashed = true;
}

void ucm_cm_conn_unhash(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	if (conn->hashed)
		ucm_hash_remove(&cm->conns, &conn->node);
	conn->hashed = false;
}

static struct ucm_cm_conn *find(const struct ucm_cm *cm, const struct ucm_peer *peer, uint32_t port,
                                const struct ucm_end *remote)
{
	uint64_t hash = tuple_hash(peer, port, remote);
	struct ucm_hash_node *node = NULL;

	while ((node = ucm_hash_next(&cm->conns, hash, node))) {
		struct ucm_cm_conn *conn = ucm_container_of(node, struct ucm_cm_conn, node);

		if (conn->peer == peer && conn->port == port && conn->remote_port == remote->port &&
		    conn->remote_id == remote->id && conn->remote_qpn == remote->data_qpn &&
		    conn->incarnation == remote->incarnation)
			return conn;
	}
	return NULL;
}

struct ucm_cm_conn *ucm_cm_conn_find_passive(const struct ucm_cm *cm, const struct ucm_peer *peer,
                                             const struct ucm_msg *msg)
{
	/* A data QP of 0 would match the record of a connect, and no valid REQ has one. */
	return msg->src.data_qpn ? find(cm, peer, msg->dst.port, &msg->src) : NULL;
}

struct ucm_cm_conn *ucm_cm_conn_find_connecting(const struct ucm_cm *cm,
                                                const struct ucm_peer *peer,
                                                const struct ucm_msg *msg)
{
	return find(cm, peer, msg->dst.port, &(struct ucm_end){ .port = msg->src.port });
}

void ucm_cm_conn_bind(struct ucm_cm_conn *conn, const struct ucm_msg *msg)
{
	bool extended = ucm_msg_extended(msg);

	conn->bound = true;
	conn->incarnation = msg->src.incarnation;
	conn->remote_id = msg->src.id;
	conn->remote_qpn = msg->src.data_qpn;
	conn->echo = msg->rtns;
	conn->mtu = MIN(conn->mtu, msg->mtu);
	conn->ack_delay = MAX(conn->ack_delay, MIN(msg->ack_delay, PEER_ACK_DELAY_MAX));
	conn->peer->kind = extended ? UCM_PEER_EXTENDED : UCM_PEER_UDAPL;

	conn->depth.initiator = MIN(conn->depth.initiator, msg->depth.responder);
	/* Whatever its REP says, uDAPL issues as many reads as our REQ offered to serve. */
	if (extended || msg->op == UCM_OP_REQ)
		conn->depth.responder = MIN(conn->depth.responder, msg->depth.initiator);
	if (conn->hs) {
		conn->hs->recv_psn = extended ? msg->token : UDAPL_PSN;
		if (!extended)
			conn->hs->send_psn = UDAPL_PSN;
	}
}

void ucm_cm_conn_establish(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	const struct ucm_private_data *data = &conn->hs->theirs;

	if (conn->datagram)
		UCM_CM_COUNT(cm, established_datagram);
	else if (conn->active)
		UCM_CM_COUNT(cm, established_active);
	else
		UCM_CM_COUNT(cm, established_passive);
	conn->was_established = true;
	cm->actions.established(cm->host, conn->owner, conn->remote_qpn, data->bytes, data->len);
	if (conn->datagram) {
		ucm_cm_conn_finish(cm, conn, UCM_CM_DONE, NULL);
		return;
	}
	drop_handshake(conn);
	ucm_keepalive_add(cm, conn);
	ucm_cm_conn_set_state(cm, conn, UCM_ESTABLISHED);
}

static uint64_t timewait(const struct ucm_cm *cm, const struct ucm_cm_conn *conn)
{
	return 2 * ucm_wire_time(cm->config.packet_lifetime) + ucm_wire_time(conn->ack_delay);
}

/*
 * A DREQ or a stray REP can be answered without a record, so most records stay only until delayed
 * copies of the REQ have expired. After a reject, a cancel or a UD RTU, which nothing acknowledges,
 * the record must outlast the peer's retransmissions.
 */
static uint64_t linger_time(const struct ucm_cm *cm, const struct ucm_cm_conn *conn)
{
	uint64_t least = MAX(timewait(cm, conn), LINGER_MIN);

	if (cm->config.wait_time != UCM_CM_UNSET)
		return MAX(least, cm->config.wait_time * UCM_MSEC);
	if (conn->state == UCM_TIMEWAIT && !(conn->datagram && conn->active))
		return least;
	return MAX(least,
	           conn->peer->kind == UCM_PEER_EXTENDED ? UCM_RETRANSMIT_DEADLINE : UDAPL_LINGER);
}

void ucm_cm_conn_prolong(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	conn->linger_until = cm->now + linger_time(cm, conn);
}

static void arm_linger(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	ucm_timer_arm(&cm->conn_timers, &conn->timer,
	              ucm_timer_round(conn->linger_until, LINGER_GRAIN));
}

static void start_lingering(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	ucm_assert(!conn->stopping);
	release(cm, conn);
	if (cm->lingering_count == cm->config.max_lingering) {
		UCM_CM_COUNT(cm, records_cut_short);
		ucm_cm_conn_free(cm, TAILQ_FIRST(&cm->lingering));
	}
	TAILQ_INSERT_TAIL(&cm->lingering, conn, link);
	cm->lingering_count++;
	arm_linger(cm, conn);
}

int ucm_do_retire(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_input *input)
{
	if (conn->owner)
		start_lingering(cm, conn);
	if (cm->now >= conn->linger_until)
		ucm_cm_conn_free(cm, conn);
	else
		arm_linger(cm, conn);
	return 0;
}

/* Takes the record off the timers, lists and tables of its present state. */
static void leave_state(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	if (lingers(conn))
		stop_lingering(cm, conn);
	else if (conn->state <= UCM_DREQ_SENT)
		ucm_retransmit_stop(cm, conn);
	if (conn->state == UCM_ESTABLISHED)
		ucm_keepalive_remove(cm, conn);
	if (conn->active)
		ucm_cm_conn_unhash(cm, conn);
	free(conn->path);
	conn->path = NULL;
}

/* Sends the DREQ, or starts the timewait. The QP has stopped, or was never connected. */
static void wind_down(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	if (conn->state == UCM_DREQ_SENT) {
		ucm_retransmit_start(cm, conn, UCM_WINDOW_DREQ);
		return;
	}
	ucm_cm_conn_prolong(cm, conn);
	if (conn->owner && conn->qp_connected)
		ucm_timer_arm(&cm->conn_timers, &conn->timer,
		              ucm_timer_round(cm->now + timewait(cm, conn), RELEASE_GRAIN));
	else
		start_lingering(cm, conn);
}

void ucm_cm_conn_stopped(struct ucm_cm *cm, struct ucm_cm_conn *conn)
{
	conn->stopping = false;
	conn->peer->open--;
	if (conn->owes_drep)
		ucm_send_conn(cm, conn, UCM_OP_DREP, 0);
	wind_down(cm, conn);
}

void ucm_cm_conn_end(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_state state,
                     const struct ucm_cm_input *input)
{
	const struct ucm_msg *msg = input->msg;
	bool has_data = msg && msg->op == UCM_OP_REJ_USER;

	leave_state(cm, conn);
	if (conn->qp_connected && ucm_cm_conn_is_open(conn)) {
		conn->stopping = true;
		conn->peer->open++;
	}
	if (input->notify && ucm_cm_conn_is_open(conn))
		cm->actions.closed(cm->host, conn->owner, input->cause, has_data ? msg->data : NULL,
		                   has_data ? msg->data_len : 0);
	if (state != UCM_REJECTED || conn->reason != UCM_REASON_NONE)
		drop_handshake(conn);
	conn->outstanding = (struct ucm_cm_outstanding){ 0 };
	ucm_cm_conn_set_state(cm, conn, state);
	if (!conn->stopping)
		wind_down(cm, conn);
}

void ucm_cm_conn_finish(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_cm_cause cause,
                        const struct ucm_msg *msg)
{
	ucm_cm_conn_end(cm, conn, UCM_TIMEWAIT,
	                &(struct ucm_cm_input){ .msg = msg, .cause = cause, .notify = true });
}
