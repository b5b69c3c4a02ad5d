/* SPDX-License-Identifier: BSD-2-Clause */
/* The host's calls: checks their arguments and gives them to the state table. */
#include <errno.h>
#include <stdlib.h>

#include "cm/conn.h"
#include "cm/handshake.h"
#include "cm/keepalive.h"
#include "cm/listener.h"
#include "cm/path.h"
#include "cm/peer.h"
#include "cm/retransmit.h"
#include "cm/state.h"

#define LINGERING_MAX (1U << 18)

static const struct ucm_cm_input close_input = { .reason = UCM_REASON_CANCELLED };

int ucm_cm_create(const struct ucm_cm_config *config, const struct ucm_cm_actions *actions,
                  void *host, struct ucm_cm **cm)
{
	struct ucm_cm *made;

	if (!config->counters || config->max_records > UCM_INDEX_SLOTS)
		return -EINVAL;
	made = calloc(1, sizeof(*made));
	if (!made)
		return -ENOMEM;
	made->config = *config;
	if (!config->max_records)
		made->config.max_records = UCM_INDEX_SLOTS;
	if (!config->max_lingering)
		made->config.max_lingering = LINGERING_MAX;
	made->actions = *actions;
	made->host = host;

	made->random = (struct ucm_random){ .key = { config->seed[0], config->seed[1] } };
	made->incarnation = ucm_random_next(&made->random) | 1;
	made->hash_key = ucm_random_next(&made->random);
	made->ports.cursor = (uint16_t)ucm_random_next(&made->random);
	ucm_index_init(&made->index, &made->random);
	ucm_hash_init(&made->conns);
	ucm_hash_init(&made->peers);
	ucm_hash_init(&made->listeners);
	TAILQ_INIT(&made->lingering);
	TAILQ_INIT(&made->idle_peers);
	ucm_retransmit_init(made);
	*cm = made;
	return 0;
}

void ucm_cm_destroy(struct ucm_cm *cm)
{
	ucm_cm_conn_drop_all(cm);
	ucm_hash_destroy(&cm->conns, NULL, NULL);
	ucm_index_destroy(&cm->index);
	ucm_listener_free_all(cm);
	ucm_peer_close_all(cm);
	free(cm);
}

void ucm_cm_set_port(struct ucm_cm *cm, uint16_t lid, uint8_t mtu)
{
	cm->config.lid = lid;
	cm->config.mtu = mtu;
}

void ucm_cm_expire(struct ucm_cm *cm, uint64_t now)
{
	static const struct ucm_cm_input tick;
	struct ucm_timer *timer;

	ucm_set_time(cm, now);
	while ((timer = ucm_timers_pop(&cm->conn_timers, cm->now)))
		ucm_state_run(cm, ucm_container_of(timer, struct ucm_cm_conn, timer), UCM_ON_TIMER,
		              &tick);
	while ((timer = ucm_timers_pop(&cm->peer_timers, cm->now))) {
		struct ucm_peer *peer = ucm_container_of(timer, struct ucm_peer, timer);

		if (peer->records)
			ucm_keepalive_expire(cm, peer);
		else
			ucm_peer_close(cm, peer);
	}
}

uint64_t ucm_cm_next_timer(const struct ucm_cm *cm)
{
	return MIN(ucm_timers_next(&cm->conn_timers), ucm_timers_next(&cm->peer_timers));
}

static struct ucm_cm_conn *find_open(struct ucm_cm *cm, uint32_t id, uint64_t now)
{
	struct ucm_cm_conn *conn = ucm_index_find(&cm->index, id);

	ucm_set_time(cm, now);
	return conn && ucm_cm_conn_is_open(conn) ? conn : NULL;
}

static int call(struct ucm_cm *cm, uint32_t id, uint64_t now, enum ucm_cm_input_kind kind,
                const struct ucm_cm_input *input)
{
	struct ucm_cm_conn *conn = find_open(cm, id, now);

	return conn ? ucm_state_run(cm, conn, kind, input) : -ENOENT;
}

static bool data_fits(const void *data, size_t len)
{
	return len <= UCM_CM_DATA_MAX && (data || !len);
}

static bool param_is_valid(const struct ucm_cm_conn_param *param)
{
	return data_fits(param->data, param->data_len) && param->data_qpn &&
	       param->data_qpn <= UCM_WIRE_24_BITS;
}

int ucm_cm_connect(struct ucm_cm *cm, const struct ucm_cm_connect_attr *attr,
                   const struct ucm_cm_conn_param *param, void *owner, uint64_t now, uint32_t *id,
                   uint16_t *local_port)
{
	struct ucm_cm_conn *conn;
	int err;

	if (!owner || !attr->port || !param_is_valid(param) ||
	    (attr->peer_connect && (!attr->local_port || attr->datagram)))
		return -EINVAL;
	if (cm->exiting)
		return -ESHUTDOWN;
	ucm_set_time(cm, now);
	err = ucm_handshake_connect(cm, attr, param, owner, &conn);
	if (err)
		return err;
	*id = conn->id;
	*local_port = (uint16_t)conn->port;
	return 0;
}

int ucm_cm_accept(struct ucm_cm *cm, uint32_t id, const struct ucm_cm_conn_param *param,
                  uint64_t now)
{
	if (!param_is_valid(param))
		return -EINVAL;
	return call(cm, id, now, UCM_ON_ACCEPT, &(struct ucm_cm_input){ .param = param });
}

int ucm_cm_reject(struct ucm_cm *cm, uint32_t id, const void *data, size_t len, uint64_t now)
{
	struct ucm_cm_conn_param param = { .data = data, .data_len = len };

	if (!data_fits(data, len))
		return -EINVAL;
	return call(cm, id, now, UCM_ON_REJECT, &(struct ucm_cm_input){ .param = &param });
}

int ucm_cm_close(struct ucm_cm *cm, uint32_t id, uint64_t now)
{
	return call(cm, id, now, UCM_ON_CLOSE, &close_input);
}

void ucm_cm_close_all(struct ucm_cm *cm, uint64_t now)
{
	cm->exiting = true;
	for (uint32_t slot = 0; slot < cm->index.slots; slot++) {
		const uint32_t id = ucm_index_at(&cm->index, slot)->id;

		ucm_cm_close(cm, id, now);
		ucm_cm_qp_stopped(cm, id, now);
	}
}

size_t ucm_cm_closing(const struct ucm_cm *cm)
{
	return cm->closing;
}

int ucm_cm_qp_ready(struct ucm_cm *cm, uint32_t id, int err, uint64_t now)
{
	if (err)
		return ucm_cm_qp_failed(cm, id, now);
	return call(cm, id, now, UCM_ON_QP_READY, &(struct ucm_cm_input){ 0 });
}

int ucm_cm_qp_failed(struct ucm_cm *cm, uint32_t id, uint64_t now)
{
	static const struct ucm_cm_input failure = {
		.reason = UCM_REASON_FAILED,
		.cause = UCM_CM_QP_FAILED,
		.notify = true,
	};
	struct ucm_cm_conn *conn = find_open(cm, id, now);

	if (!conn)
		return -ENOENT;
	if (!conn->probed)
		return ucm_state_run(cm, conn, UCM_ON_CLOSE, &failure);
	ucm_keepalive_probe_failed(cm, conn);
	return 0;
}

int ucm_cm_qp_stopped(struct ucm_cm *cm, uint32_t id, uint64_t now)
{
	struct ucm_cm_conn *conn = ucm_index_find(&cm->index, id);

	ucm_set_time(cm, now);
	if (!conn || !conn->stopping)
		return conn && ucm_cm_conn_is_open(conn) ? -EINVAL : -ENOENT;
	ucm_cm_conn_stopped(cm, conn);
	return 0;
}

int ucm_cm_data_seen(struct ucm_cm *cm, uint32_t id, uint64_t now)
{
	return call(cm, id, now, UCM_ON_DATA, &(struct ucm_cm_input){ 0 });
}

int ucm_cm_probe_ok(struct ucm_cm *cm, uint32_t id, uint64_t now)
{
	struct ucm_cm_conn *conn = find_open(cm, id, now);

	if (!conn)
		return -ENOENT;
	ucm_keepalive_probe_ok(cm, conn);
	return 0;
}

int ucm_cm_propose_path(struct ucm_cm *cm, uint32_t id, const struct ucm_cm_path *path,
                        uint64_t now)
{
	struct ucm_cm_conn *conn = find_open(cm, id, now);

	return conn ? ucm_path_propose(cm, conn, path) : -ENOENT;
}

int ucm_cm_path_ready(struct ucm_cm *cm, uint32_t id, int err, uint64_t now)
{
	struct ucm_cm_conn *conn = find_open(cm, id, now);

	return conn ? ucm_path_ready(cm, conn, err) : -ENOENT;
}

const char *ucm_cm_cause_text(enum ucm_cm_cause cause)
{
	static const char *const texts[] = {
		[UCM_CM_DONE] = "the handshake finished",
		[UCM_CM_DISCONNECTED] = "the peer closed the connection",
		[UCM_CM_REJECTED] = "the peer's application rejected the request",
		[UCM_CM_NO_LISTENER] = "no listener on that port takes this request",
		[UCM_CM_CANCELLED] = "the peer gave up during the handshake",
		[UCM_CM_PEER_FAILED] = "the peer could not set up its side",
		[UCM_CM_INCOMPATIBLE] = "the two sides cannot agree on endpoint type or read depth",
		[UCM_CM_TIMED_OUT] = "the peer did not answer in time",
		[UCM_CM_PEER_DEAD] = "the peer is dead or unreachable",
		[UCM_CM_PEER_RESTARTED] = "another process now has the peer's address",
		[UCM_CM_QP_FAILED] = "the local queue pair failed",
	};

	return (size_t)cause < ARRAY_SIZE(texts) ? texts[cause] : "unknown cause";
}
