/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/actions.h"

#include <errno.h>
#include <string.h>

#include "agent/listener.h"
#include "agent/progress.h"
#include "agent/remote_port.h"
#include "base/macros.h"
#include "util/log.h"
#include "util/os.h"
#include "util/timeout.h"
#include "verbs/qp.h"

/* The slow calls that a link can be waiting for. The lowest goes first. */
enum {
	WORK_STOP = 1 << 0,
	WORK_CONNECT = 1 << 1,
	WORK_PATH = 1 << 2,
	WORK_PROBE = 1 << 3,
};

static void listener_count(struct ucm_link *link, struct ucm_listener *listener, int change)
{
	listener->pending_count += (uint32_t)change;
	ucm_stats_listener_update(link->agent->stats, listener->stats_row, listener->backlog,
	                          listener->pending_count);
}

static bool state_is_handshake(enum ucm_link_state state)
{
	return state == UCM_LINK_REQUESTED || state == UCM_LINK_CONNECTING;
}

void ucm_link_set_state(struct ucm_link *link, enum ucm_link_state state)
{
	struct ucm_agent *agent = link->agent;

	if (link->state == UCM_LINK_NEW)
		LIST_INSERT_HEAD(&agent->links, link, entry);
	if (state == UCM_LINK_ENDED && link->state != UCM_LINK_ENDED)
		LIST_REMOVE(link, entry);
	if (link->listener && state != UCM_LINK_REQUESTED) {
		LIST_REMOVE(link, pending);
		listener_count(link, link->listener, -1);
		link->listener = NULL;
	}
	agent->handshakes += state_is_handshake(state);
	agent->handshakes -= state_is_handshake(link->state);
	link->state = state;
}

void ucm_link_unref(struct ucm_link *link)
{
	if (--link->refs)
		return;
	if (link->parked)
		ucm_pool_recycle(link->agent->pool, link->parked);
	link->ops->free(link);
}

void ucm_link_hang_up(struct ucm_link *link)
{
	const uint32_t id = link->id;

	link->id = 0;
	link->work = 0;
	if (id)
		ucm_cm_close(link->agent->cm, id, link->agent->now);
}

static void work_add(struct ucm_link *link, unsigned int work)
{
	link->work |= work;
	ucm_job_submit(&link->agent->jobs, &link->job,
	               !link->remote || ucm_remote_is_quick(link->remote));
}

static void link_ended(struct ucm_link *link)
{
	ucm_link_set_state(link, UCM_LINK_ENDED);
	link->ops->ended(link);
}

/* Every link that its owner did not close ends through here. The engine has let go of it. */
static void link_end(struct ucm_link *link, int cause, int err)
{
	ucm_resolver_cancel(link->agent->resolver, &link->lookup);
	link->end.cause = cause;
	link->end.err = link->state == UCM_LINK_CONNECTED ? 0 : err;
	link->work = 0;
	if (link->state == UCM_LINK_REQUESTED) {
		ucm_link_set_state(link, UCM_LINK_ABANDONED);
	} else if (link->qp) {
		ucm_link_set_state(link, UCM_LINK_STOPPING);
		work_add(link, WORK_STOP);
	} else {
		link_ended(link);
	}
}

void ucm_link_fail(struct ucm_link *link, int cause, int err)
{
	if (link->state != UCM_LINK_STOPPING && link->state != UCM_LINK_ENDED) {
		ucm_link_hang_up(link);
		link_end(link, cause, err);
	}
}

bool ucm_link_stop_qp(struct ucm_link *link)
{
	struct ucm_agent *agent = link->agent;
	bool stopped;

	ucm_unlock(&agent->lock);
	stopped = link->ops->stop(link);
	ucm_agent_lock(agent);
	if (stopped && link->qp_id) {
		ucm_cm_qp_stopped(agent->cm, link->qp_id, agent->now);
		link->qp_id = 0;
	}
	return stopped;
}

void ucm_link_qp_event(void *user, enum ibv_event_type type)
{
	struct ucm_link *link = user;
	struct ucm_agent *agent = link->agent;

	if (!link->id)
		return;
	if (type == IBV_EVENT_COMM_EST) {
		ucm_cm_data_seen(agent->cm, link->id, agent->now);
	} else if (type == IBV_EVENT_PATH_MIG) {
		link->ops->migrated(link);
	} else {
		ucm_warn("QP %#x: %s", link->qp->qp->qp_num, ibv_event_type_str(type));
		ucm_cm_qp_failed(agent->cm, link->id, agent->now);
	}
}

static void work_stop(struct ucm_link *link)
{
	struct ucm_agent *agent = link->agent;
	const bool stopped = ucm_link_stop_qp(link);

	if (link->closed)
		return;
	if (stopped) {
		link_ended(link);
		return;
	}
	/* This may be an application's thread in fi_eq_read(), which must not wait for the flush.
	 */
	link->work |= WORK_STOP;
	ucm_job_submit_at(&agent->jobs, &link->job, agent->now + ucm_next_pause(&link->stop_pause));
}

static void work_connect(struct ucm_link *link)
{
	struct ucm_agent *agent = link->agent;
	const struct ucm_qp_peer peer = {
		.path = link->remote->path,
		.qpn = link->qp_params.remote_qpn,
		.send_psn = link->qp_params.send_psn,
		.recv_psn = link->qp_params.recv_psn,
		.mtu = link->qp_params.mtu,
		.responder_resources = link->qp_params.depth.responder,
		.initiator_depth = link->qp_params.depth.initiator,
	};
	uint64_t cost;
	int err;

	ucm_unlock(&agent->lock);
	cost = ucm_now();
	err = ucm_qp_start_rc(&agent->dev, link->qp->qp, &peer);
	cost = ucm_now() - cost;
	ucm_agent_lock(agent);
	ucm_remote_note_cost(link->remote, cost);
	if (link->id) {
		link->end.err = -err;
		ucm_cm_qp_ready(agent->cm, link->id, err, agent->now);
	}
}

static void work_path(struct ucm_link *link)
{
	struct ucm_agent *agent = link->agent;
	struct ucm_path path = { .lid = link->alt_path.lid, .sl = link->alt_path.sl };
	const uint16_t local_lid = link->alt_path.local_lid;
	int err;

	memcpy(path.gid, link->alt_path.gid, sizeof(path.gid));
	ucm_unlock(&agent->lock);
	err = link->single_path ? -ECONNREFUSED
	                        : ucm_qp_load_alt(&agent->dev, link->qp->qp, local_lid, &path);
	ucm_agent_lock(agent);
	if (link->id)
		ucm_cm_path_ready(agent->cm, link->id, err, agent->now);
}

static void work_probe(struct ucm_link *link)
{
	ucm_unlock(&link->agent->lock);
	link->ops->probe(link);
	ucm_agent_lock(link->agent);
}

void ucm_link_work(struct ucm_job *job)
{
	struct ucm_link *link = ucm_container_of(job, struct ucm_link, job);

	while (link->work) {
		const unsigned int work = link->work & -link->work;

		link->work &= ~work;
		if (work == WORK_STOP) {
			work_stop(link);
			return;
		}
		if (work == WORK_CONNECT)
			work_connect(link);
		else if (work == WORK_PATH)
			work_path(link);
		else
			work_probe(link);
	}
}

/* A cached answer may be stale. If the question cannot be sent, the handshake goes on without. */
static void look_up_again(struct ucm_link *link)
{
	struct ucm_agent *agent = link->agent;
	struct ucm_addr native;

	if (link->lookup.entry)
		return;
	ucm_resolver_forget(agent->resolver, &link->dial.to);
	(void)ucm_resolver_lookup(agent->resolver, &link->dial.to, &link->lookup, agent->now,
	                          &native);
}

static bool link_was_looked_up(const struct ucm_link *link)
{
	return link->target.qpn && !ucm_addr_is_native(&link->dial.to);
}

static void *on_request(void *host, void *listener_owner, const struct ucm_cm_request *request)
{
	struct ucm_listener *listener = listener_owner;
	struct ucm_link *link = listener->request(listener, request);

	if (!link)
		return NULL;
	link->id = request->id;
	link->refs++;
	ucm_link_set_state(link, UCM_LINK_REQUESTED);
	link->listener = listener;
	LIST_INSERT_HEAD(&listener->pending, link, pending);
	listener_count(link, listener, 1);
	return link;
}

static void on_qp_connect(void *host, void *owner, void *peer, const struct ucm_cm_qp_params *qp)
{
	struct ucm_link *link = owner;

	ucm_resolver_cancel(link->agent->resolver, &link->lookup);
	link->qp_id = link->id;
	link->qp_params = *qp;
	link->contact = peer;
	link->contact->refs++;
	link->remote = link->contact->remote;
	link->activity = &link->contact->activity;
	link->job.lane = &link->remote->lane;
	work_add(link, WORK_CONNECT);
}

static void on_established(void *host, void *owner, uint32_t remote_qpn, const uint8_t *data,
                           size_t len)
{
	struct ucm_agent *agent = host;
	struct ucm_link *link = owner;

	ucm_resolver_cancel(agent->resolver, &link->lookup);
	if (link->remote)
		ucm_remote_note_handshake(link->remote);
	if (link->started_at)
		ucm_stats_connect_time(agent->stats, agent->now - link->started_at);
	ucm_link_set_state(link, UCM_LINK_CONNECTED);
	link->ops->connected(link, remote_qpn, data, len);
}

static int cause_error(const struct ucm_link *link, enum ucm_cm_cause cause)
{
	switch (cause) {
	case UCM_CM_REJECTED:
	case UCM_CM_NO_LISTENER:
	case UCM_CM_INCOMPATIBLE:
		return ECONNREFUSED;
	case UCM_CM_TIMED_OUT:
	case UCM_CM_PEER_DEAD:
		return ETIMEDOUT;
	case UCM_CM_PEER_RESTARTED:
		return ECONNRESET;
	case UCM_CM_QP_FAILED:
		return link->end.err ? link->end.err : EIO;
	default:
		return ECONNABORTED;
	}
}

static void on_closed(void *host, void *owner, enum ucm_cm_cause cause, const uint8_t *data,
                      size_t len)
{
	struct ucm_link *link = owner;

	link->id = 0;
	/* A restarted server may have its old QP number, with the service on another port. */
	if (cause == UCM_CM_NO_LISTENER && !link->qp_id && link_was_looked_up(link) &&
	    !link->target_is_fresh) {
		look_up_again(link);
		if (link->lookup.entry)
			return;
	}
	if (len)
		memcpy(link->end.data, data, len);
	link->end.data_len = len;
	link_end(link, (int)cause, cause_error(link, cause));
}

static void on_released(void *host, void *owner)
{
	ucm_link_unref(owner);
}

static void on_unanswered(void *host, void *owner)
{
	if (link_was_looked_up(owner))
		look_up_again(owner);
}

static bool on_data_arrived(void *host, void *peer)
{
	return atomic_exchange(&((struct ucm_contact *)peer)->activity, false);
}

static void on_probe(void *host, void *owner)
{
	work_add(owner, WORK_PROBE);
}

static void on_path_load(void *host, void *owner, const struct ucm_cm_path *path)
{
	struct ucm_link *link = owner;

	link->alt_path = *path;
	work_add(link, WORK_PATH);
}

static void on_path_done(void *host, void *owner, int err)
{
	struct ucm_link *link = owner;

	link->ops->path_done(link, err);
}

static void on_trace(void *host, const struct ucm_cm_status *status)
{
	struct ucm_agent *agent = host;

	ucm_stats_connection(agent->stats, status, agent->now);
}

const struct ucm_cm_actions ucm_agent_actions = {
	.peer_open = ucm_contact_open,
	.peer_close = ucm_contact_close,
	.peer_mtu = ucm_contact_mtu,
	.send = ucm_contact_send,
	.request = on_request,
	.qp_connect = on_qp_connect,
	.established = on_established,
	.closed = on_closed,
	.released = on_released,
	.repeating = ucm_contact_repeating,
	.unanswered = on_unanswered,
	.data_arrived = on_data_arrived,
	.probe = on_probe,
	.path_load = on_path_load,
	.path_done = on_path_done,
	.trace = on_trace,
};
