/* SPDX-License-Identifier: BSD-2-Clause */
#include "host.h"

#include <errno.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"

#define FIRST_QPN 0x100

struct peer {
	struct ucm_cm_route route; /* first, so that a handle points to it too */
	uint64_t asked_at;
};

struct ucm_cm_config host_config(uint32_t number, uint64_t seed)
{
	return (struct ucm_cm_config){
		.seed = { seed, number },
		.qpn = FIRST_QPN + number,
		.lid = host_route(number, number).lid,
		.mtu = 5,
		.ack_delay = 15,
		.packet_lifetime = 15,
		.depth = { 16, 16 },
		.recv_depth = 1024,
		.retry = UCM_CM_UNSET,
		.rep_time = UCM_CM_UNSET,
		.rtu_time = UCM_CM_UNSET,
		.drep_time = UCM_CM_UNSET,
		.wait_time = UCM_CM_UNSET,
		.keepalive = 20000,
	};
}

struct ucm_cm_route host_route(uint32_t to, uint32_t from)
{
	struct ucm_cm_route route = {
		.gid = { 0xfd },
		.local_gid = { 0xfd },
		.qpn = FIRST_QPN + to,
		.lid = (uint16_t)(1 + to % 0xbfff),
	};

	memcpy(&route.gid[12], &to, sizeof(to));
	memcpy(&route.local_gid[12], &from, sizeof(from));
	return route;
}

uint32_t host_number(const struct ucm_cm_route *route)
{
	return route->qpn - FIRST_QPN;
}

static uint64_t now(const struct link *link)
{
	return *link->host->clock;
}

static void tell(struct link *link, enum host_event event)
{
	link->host->effects++;
	if (link->host->hooks->event)
		link->host->hooks->event(link, event);
}

static bool fails(struct host *host)
{
	return host->hooks->fails && host->hooks->fails(host);
}

static void keep_data(struct link *link, const uint8_t *data, size_t len)
{
	check(len <= UCM_CM_DATA_MAX, "private data is at most 68 bytes");
	link->data_len = (uint8_t)len;
	if (len)
		memcpy(link->data, data, len);
}

static struct link *open_link(void *owner)
{
	struct link *link = owner;

	check(link && !link->ended_at, "after its end an owner hears only released");
	return link;
}

static void begin_stop(struct link *link)
{
	if (link->qp_asked && link->host->slow_stops)
		tell(link, HOST_STOP);
	else if (link->qp_asked)
		STAILQ_INSERT_TAIL(&link->host->to_stop, link, stop_entry);
}

void link_stop(struct link *link)
{
	if (link->stopped_at)
		return;
	link->stopped_at = now(link);
	check(!ucm_cm_qp_stopped(link->host->cm, link->id, now(link)), "a stop can be reported");
}

void host_stop_qps(struct host *host)
{
	struct link *link;

	while ((link = STAILQ_FIRST(&host->to_stop))) {
		STAILQ_REMOVE_HEAD(&host->to_stop, stop_entry);
		link_stop(link);
	}
}

/* The QPs go with their process. */
static void end_all(struct host *host)
{
	struct link *link;

	SLIST_FOREACH(link, &host->links, entry) {
		if (!link->ended_at)
			link->ended_at = now(link);
		if (!link->stopped_at)
			link->stopped_at = now(link);
	}
}

static void *on_peer_open(void *arg, const struct ucm_cm_route *route)
{
	struct host *host = arg;
	struct peer *peer;

	if (fails(host))
		return NULL;
	peer = test_alloc(sizeof(*peer));
	peer->route = *route;
	host->peers++;
	return peer;
}

static void on_peer_close(void *arg, void *peer)
{
	struct host *host = arg;

	host->peers--;
	test_free(peer);
}

static void on_send(void *arg, void *peer, const void *datagram, size_t len)
{
	struct host *host = arg;

	check(len <= UCM_CM_DATAGRAM_MAX, "no datagram is longer than uDAPL can receive");
	host->hooks->send(host, peer, datagram, len);
}

static struct link *new_link(struct host *host, const struct ucm_cm_route *route, bool datagram)
{
	struct link *link = test_alloc(sizeof(*link));

	link->host = host;
	link->route = *route;
	link->datagram = datagram;
	link->begun_at = *host->clock;
	return link;
}

static void *on_request(void *arg, void *listener_owner, const struct ucm_cm_request *request)
{
	struct host *host = arg;
	struct link *link;

	check(request->id && request->port, "a request has an id and a port");
	if (fails(host))
		return NULL;
	link = new_link(host, &request->route, request->datagram);
	link->listener_owner = listener_owner;
	link->id = request->id;
	link->port = request->port;
	link->alias = request->alias;
	link->offered = request->depth;
	link->remote_qpn = request->data_qpn;
	keep_data(link, request->data, request->data_len);
	SLIST_INSERT_HEAD(&host->links, link, entry);
	tell(link, HOST_REQUEST);
	return link;
}

static void on_qp_connect(void *arg, void *owner, void *peer, const struct ucm_cm_qp_params *qp)
{
	const struct ucm_cm_depth *limit = &((const struct host *)arg)->config.depth;
	const struct ucm_cm_route *route = peer;
	struct link *link = open_link(owner);

	check(link->decided && !link->datagram && !link->qp_asked,
	      "an RC QP is connected once, after a connect or an accept");
	check(route->qpn == link->route.qpn, "a QP is connected to the connection's peer");
	check(qp->mtu >= 1 && qp->mtu <= 5 && qp->depth.responder <= limit->responder &&
	              qp->depth.initiator <= limit->initiator &&
	              !((qp->send_psn | qp->recv_psn | qp->remote_qpn) >> 24),
	      "a QP is given only values that the adapter takes");
	link->qp_asked = true;
	link->qp = *qp;
	link->remote_qpn = qp->remote_qpn;
	tell(link, HOST_QP_CONNECT);
}

static void on_established(void *arg, void *owner, uint32_t remote_qpn, const uint8_t *data,
                           size_t len)
{
	struct link *link = open_link(owner);

	check(!link->established_at, "a connection is established once");
	check(link->datagram ? link->decided : link->qp_ready, "its QP is ready by then");
	check(link->requester || !len, "a side that accepted gets no data when established");
	link->established_at = now(link);
	link->remote_qpn = remote_qpn;
	if (link->requester)
		keep_data(link, data, len);
	tell(link, HOST_ESTABLISHED);
}

static void on_closed(void *arg, void *owner, enum ucm_cm_cause cause, const uint8_t *data,
                      size_t len)
{
	struct link *link = open_link(owner);

	check((cause == UCM_CM_DONE) == (link->datagram && link->established_at),
	      "a finished datagram handshake, and only that, ends as done");
	check(cause != UCM_CM_DISCONNECTED || link->established_at,
	      "only an established connection is disconnected");
	link->ended_at = now(link);
	link->closed = true;
	link->cause = cause;
	if (cause == UCM_CM_REJECTED)
		keep_data(link, data, len);
	tell(link, HOST_CLOSED);
	begin_stop(link);
}

static void on_released(void *arg, void *owner)
{
	const struct host *host = arg;
	struct link *link = owner;

	check(!link->released_at, "an owner is released once");
	link->released_at = now(link);
	if (!host->cm)
		return;
	check(link->ended_at, "an owner is released only after its end");
	check(!link->qp_asked ||
	              (link->stopped_at && now(link) - link->stopped_at >=
	                                           (UINT64_C(8) << host->config.packet_lifetime)),
	      "a connected QP is held for two packet lifetimes after it has stopped");
	tell(link, HOST_RELEASED);
}

static void on_unanswered(void *arg, void *owner)
{
	struct link *link = open_link(owner);

	check(link->requester && !link->qp_asked, "only a REQ goes unanswered");
	link->unanswered++;
}

static void on_probe(void *arg, void *owner)
{
	struct link *link = open_link(owner);

	check(link->established_at && link->host->config.keepalive,
	      "only an established connection is probed, and only with keepalive on");
	link->probes++;
	tell(link, HOST_PROBE);
}

static bool on_data_arrived(void *arg, void *handle)
{
	struct host *host = arg;
	struct peer *peer = handle;
	const uint64_t since = peer->asked_at;

	peer->asked_at = *host->clock;
	return host->hooks->data_since && host->hooks->data_since(host, &peer->route, since);
}

static void on_path_load(void *arg, void *owner, const struct ucm_cm_path *path)
{
	struct link *link = open_link(owner);

	check(link->established_at && !link->loading, "an established QP loads one path at a time");
	link->loading = true;
	link->path = *path;
	tell(link, HOST_PATH_LOAD);
}

static void on_path_done(void *arg, void *owner, int err)
{
	struct link *link = open_link(owner);

	check(link->proposing || !err, "only the proposer hears of a path that failed");
	link->path_result = err;
	link->paths_done++;
	tell(link, HOST_PATH_DONE);
	link->proposing = false;
}

static void on_trace(void *arg, const struct ucm_cm_status *status)
{
	struct host *host = arg;

	host->effects++;
	host->status = *status;
	host->status.route = NULL;
}

struct host *host_start(const struct ucm_cm_config *config, const struct host_hooks *hooks,
                        const uint64_t *clock)
{
	static const struct ucm_cm_actions actions = {
		.peer_open = on_peer_open,
		.peer_close = on_peer_close,
		.send = on_send,
		.request = on_request,
		.qp_connect = on_qp_connect,
		.established = on_established,
		.closed = on_closed,
		.released = on_released,
		.unanswered = on_unanswered,
		.probe = on_probe,
		.data_arrived = on_data_arrived,
		.path_load = on_path_load,
		.path_done = on_path_done,
		.trace = on_trace,
	};
	struct host *host = test_alloc(sizeof(*host));

	host->config = *config;
	host->config.counters = host->counters;
	host->number = config->qpn - FIRST_QPN;
	host->hooks = hooks;
	host->clock = clock;
	STAILQ_INIT(&host->to_stop);
	if (ucm_cm_create(&host->config, &actions, host, &host->cm)) {
		test_free(host);
		return NULL;
	}
	return host;
}

void host_stop(struct host *host)
{
	struct ucm_cm *cm = host->cm;
	struct link *link;

	if (!cm)
		return;
	host->cm = NULL;
	ucm_cm_destroy(cm);
	check(!host->peers, "destroy closes every peer");
	SLIST_FOREACH(link, &host->links, entry)
		check(link->released_at, "destroy releases every owner");
	end_all(host);
}

void host_free(struct host *host)
{
	struct link *next;

	host_stop(host);
	for (struct link *link = SLIST_FIRST(&host->links); link; link = next) {
		next = SLIST_NEXT(link, entry);
		test_free(link);
	}
	test_free(host);
}

void host_exit(struct host *host)
{
	end_all(host);
	ucm_cm_close_all(host->cm, *host->clock);
}

void host_receive(struct host *host, const struct packet *packet)
{
	struct ucm_cm_route from = host_route(packet->from, host->number);

	/* A completion names its source in one way only. */
	if (host->config.lid_routed)
		memset(from.gid, 0, sizeof(from.gid));
	else
		from.lid = 0;
	ucm_cm_receive(host->cm, &from, packet->bytes, packet->len, *host->clock);
	host_stop_qps(host);
}

int host_connect(struct host *host, const struct ucm_cm_connect_attr *attr,
                 const struct ucm_cm_conn_param *param, struct link **link)
{
	struct link *made = new_link(host, &attr->route, attr->datagram);
	int err;

	made->requester = true;
	made->decided = true;
	err = ucm_cm_connect(host->cm, attr, param, made, *host->clock, &made->id, &made->port);
	if (err) {
		check(!made->released_at, "a connect that fails leaves its owner alone");
		test_free(made);
		return err;
	}
	check(made->id && made->port, "a connect has an id and a port");
	SLIST_INSERT_HEAD(&host->links, made, entry);
	*link = made;
	return 0;
}

/*
 * A call may run actions, so each wrapper first notes what success would mean. This takes the
 * note back if the call failed.
 */
static int settle(struct link *link, const struct link *before, int err)
{
	check(err == -EINVAL || (err == -ENOENT) == !!before->ended_at,
	      "an id is valid until its connection ends, and no longer");
	if (err)
		*link = *before;
	host_stop_qps(link->host);
	return err;
}

int link_accept(struct link *link, const struct ucm_cm_conn_param *param)
{
	struct link before = *link;

	link->decided = true;
	return settle(link, &before, ucm_cm_accept(link->host->cm, link->id, param, now(link)));
}

int link_reject(struct link *link, const void *data, size_t len)
{
	struct link before = *link;

	link->ended_at = now(link);
	return settle(link, &before, ucm_cm_reject(link->host->cm, link->id, data, len, now(link)));
}

int link_close(struct link *link)
{
	struct link before = *link;
	int err;

	link->ended_at = now(link);
	err = ucm_cm_close(link->host->cm, link->id, now(link));
	check(before.ended_at || !err, "a close works in every state");
	if (!err)
		begin_stop(link);
	return settle(link, &before, err);
}

int link_qp_ready(struct link *link, int err)
{
	struct link before = *link;

	link->qp_ready = !err;
	return settle(link, &before, ucm_cm_qp_ready(link->host->cm, link->id, err, now(link)));
}

int link_propose(struct link *link, const struct ucm_cm_path *path)
{
	struct link before = *link;

	link->proposing = true;
	return settle(link, &before,
	              ucm_cm_propose_path(link->host->cm, link->id, path, now(link)));
}

int link_path_ready(struct link *link, int err)
{
	struct link before = *link;

	link->loading = false;
	return settle(link, &before, ucm_cm_path_ready(link->host->cm, link->id, err, now(link)));
}
