/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/conn.h"

#include <errno.h>
#include <string.h>

#include "agent/actions.h"
#include "agent/progress.h"
#include "agent/remote_port.h"
#include "base/macros.h"
#include "util/log.h"
#include "util/timeout.h"

/* Tells the peer what this endpoint is called, where the datagram's source would mislead it. */
static void alias_choose(const struct ucm_dial *dial, const struct ucm_path *path,
                         struct ucm_cm_alias *alias)
{
	if (!ucm_addr_is_native(&dial->name))
		*alias = (struct ucm_cm_alias){ .kind = UCM_CM_ALIAS_IP, .port = dial->name.port };
	else if (memcmp(dial->name.gid, path->local_gid, sizeof(path->local_gid)) != 0 ||
	         dial->name.sl != path->sl)
		*alias = (struct ucm_cm_alias){ .kind = UCM_CM_ALIAS_GID, .port = dial->name.sl };
	else
		return;
	memcpy(alias->addr, dial->name.gid, sizeof(alias->addr));
}

static int target_dial(struct ucm_link *link, const struct ucm_addr *target)
{
	struct ucm_agent *agent = link->agent;
	struct ucm_cm_connect_attr dial = {
		.port = target->port,
		.local_port = link->dial.reserved_port,
		.datagram = !link->qp,
		.peer_connect = link->dial.peer_connect,
	};
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_path path;
	int err = ucm_dev_path_to(&agent->dev, target, link->dial.local_gid, &path);

	if (err)
		return err;
	dial.route = (struct ucm_cm_route){
		.qpn = target->qpn, .lid = path.lid, .sl = path.sl, .encap = path.encap
	};
	memcpy(dial.route.gid, path.gid, sizeof(path.gid));
	memcpy(dial.route.local_gid, path.local_gid, sizeof(path.local_gid));
	alias_choose(&link->dial, &path, &dial.alias);

	link->refs++;
	err = ucm_cm_connect(agent->cm, &dial, &link->offer, link, agent->now, &link->id,
	                     &link->local_port);
	if (err) {
		link->refs--;
		return ucm_fail(err, "cannot connect to %s: %s", ucm_addr_format(target, text),
		                strerror(-err));
	}
	link->target = *target;
	return 0;
}

static void lookup_done(struct ucm_lookup *lookup, int err, const struct ucm_addr *native)
{
	struct ucm_link *link = ucm_container_of(lookup, struct ucm_link, lookup);

	/* While a REQ is out, only a definite answer to the contrary stops it. */
	if (link->id &&
	    (err ? err != -ECONNREFUSED : !memcmp(native, &link->target, sizeof(*native))))
		return;
	if (err) {
		ucm_link_fail(link, err == -ECONNREFUSED ? UCM_CAUSE_NO_SERVICE : UCM_CAUSE_NO_HOST,
		              -err);
		return;
	}
	ucm_link_hang_up(link);
	link->target_is_fresh = true;
	err = target_dial(link, native);
	if (err)
		ucm_link_fail(link, UCM_CAUSE_LOCAL, -err);
}

void ucm_link_init(struct ucm_link *link, struct ucm_agent *agent, const struct ucm_link_ops *ops)
{
	*link = (struct ucm_link){
		.agent = agent,
		.ops = ops,
		.refs = 1,
		.job.run = ucm_link_work,
		.lookup.done = lookup_done,
	};
}

void ucm_link_retire(struct ucm_link *link, struct ucm_qp *qp)
{
	struct ucm_agent *agent = link->agent;

	ucm_agent_lock(agent);
	if (qp) {
		ucm_pool_park(agent->pool, qp);
		link->parked = qp;
	}
	ucm_link_unref(link);
	ucm_agent_unlock(agent);
}

static void link_start(struct ucm_link *link)
{
	if (link->qp) {
		link->qp->event = ucm_link_qp_event;
		link->qp->user = link;
	}
	ucm_link_set_state(link, UCM_LINK_CONNECTING);
}

static int connect_plain(struct ucm_link *link)
{
	struct ucm_agent *agent = link->agent;
	struct ucm_addr native;
	char text[UCM_ADDR_TEXT_MAX];
	const int err = ucm_resolver_lookup(agent->resolver, &link->dial.to, &link->lookup,
	                                    agent->now, &native);

	if (!err)
		return target_dial(link, &native);
	if (err == -EINPROGRESS)
		return 0;
	return ucm_fail(err, "cannot ask %s for its name: %s",
	                ucm_addr_format(&link->dial.to, text), strerror(-err));
}

int ucm_link_connect(struct ucm_link *link, const struct ucm_dial *dial, struct ucm_qp *qp,
                     const struct ucm_cm_conn_param *offer)
{
	struct ucm_agent *agent = link->agent;
	int err;

	ucm_agent_lock(agent);
	link->dial = *dial;
	link->qp = qp;
	link->offer = *offer;
	link->offer.data = link->offer_data;
	if (offer->data_len)
		memcpy(link->offer_data, offer->data, offer->data_len);
	link->started_at = agent->now;

	if (agent->dead)
		err = ucm_fail(-ENODEV, "%s is gone", agent->dev.port.device);
	else
		err = ucm_addr_is_native(&dial->to) ? target_dial(link, &dial->to)
		                                    : connect_plain(link);
	if (err)
		link->qp = NULL;
	else
		link_start(link);
	ucm_agent_finish(agent);
	return err;
}

int ucm_link_accept(struct ucm_link *link, struct ucm_qp *qp, const struct ucm_cm_conn_param *offer)
{
	struct ucm_agent *agent = link->agent;
	int err = 0;

	ucm_agent_lock(agent);
	if (link->state == UCM_LINK_ABANDONED) {
		/* The caller learns it from an event, as it would have a moment later. */
		link->qp = qp;
		link_start(link);
		ucm_link_fail(link, link->end.cause, link->end.err);
	} else if (link->state == UCM_LINK_REQUESTED) {
		link->qp = qp;
		err = ucm_cm_accept(agent->cm, link->id, offer, agent->now);
		if (err)
			link->qp = NULL;
		else if (link->state == UCM_LINK_REQUESTED)
			link_start(link);
		if (err)
			ucm_warn("cannot accept: %s",
			         err == -EINVAL ? "the requester needs a greater read depth"
			                        : strerror(-err));
	} else {
		err = ucm_fail(-EINVAL, "the request has been rejected");
	}
	ucm_agent_finish(agent);
	return err;
}

int ucm_link_reject(struct ucm_link *link, const void *data, size_t len)
{
	struct ucm_agent *agent = link->agent;
	int err = 0;

	ucm_agent_lock(agent);
	if (link->state == UCM_LINK_REQUESTED)
		err = ucm_cm_reject(agent->cm, link->id, data, len, agent->now);
	else if (link->state != UCM_LINK_ABANDONED && !link->closed)
		err = ucm_fail(-EINVAL, "the request has been accepted");
	if (!err) {
		link->id = 0;
		ucm_link_set_state(link, UCM_LINK_ENDED);
	}
	ucm_agent_finish(agent);
	return err;
}

bool ucm_link_close(struct ucm_link *link)
{
	struct ucm_agent *agent = link->agent;
	bool owed;

	ucm_agent_lock(agent);
	owed = link->state == UCM_LINK_STOPPING;
	if (link->state == UCM_LINK_CONNECTING || link->state == UCM_LINK_CONNECTED) {
		link->end.cause = UCM_CAUSE_SHUTDOWN;
		link->end.err = link->state == UCM_LINK_CONNECTED ? 0 : ECONNABORTED;
		owed = true;
	}
	link->closed = true;
	ucm_link_set_state(link, UCM_LINK_ENDED);
	ucm_resolver_cancel(agent->resolver, &link->lookup);
	ucm_link_hang_up(link);
	ucm_job_cancel(&agent->jobs, &link->job);
	if (link->qp)
		link->qp->user = NULL;
	while (link->qp_id && !ucm_link_stop_qp(link)) {
		ucm_agent_unlock(agent);
		ucm_sleep(ucm_next_pause(&link->stop_pause));
		ucm_agent_lock(agent);
	}
	if (link->contact)
		ucm_contact_close(agent, link->contact);
	link->contact = NULL;
	link->qp = NULL;
	link->remote = NULL;
	link->job.lane = NULL;
	ucm_agent_finish(agent);
	return owed;
}

void ucm_link_tell(struct ucm_link *link, enum ucm_link_news news)
{
	struct ucm_agent *agent = link->agent;

	ucm_agent_lock(agent);
	if (link->id && news == UCM_LINK_DATA_SEEN)
		ucm_cm_data_seen(agent->cm, link->id, agent->now);
	else if (link->id && news == UCM_LINK_PROBE_OK)
		ucm_cm_probe_ok(agent->cm, link->id, agent->now);
	else if (link->id && link->qp)
		ucm_cm_qp_failed(agent->cm, link->id, agent->now);
	ucm_agent_unlock(agent);
}

int ucm_link_propose_path(struct ucm_link *link, const struct ucm_cm_path *path)
{
	struct ucm_agent *agent = link->agent;
	int err = -ENOTCONN;

	ucm_agent_lock(agent);
	if (link->id)
		err = ucm_cm_propose_path(agent->cm, link->id, path, agent->now);
	ucm_agent_finish(agent);
	return err ? ucm_fail(err, "cannot propose an alternate path: %s", strerror(-err)) : 0;
}

uint16_t ucm_link_local_port(struct ucm_link *link, uint16_t reserved)
{
	uint16_t port;

	ucm_agent_lock(link->agent);
	if (!link->local_port)
		link->local_port = link->dial.reserved_port = reserved;
	port = link->local_port;
	ucm_agent_unlock(link->agent);
	return port;
}

const char *ucm_cause_text(int cause)
{
	switch (cause) {
	case UCM_CAUSE_SHUTDOWN:
		return "shut down by this side";
	case UCM_CAUSE_NO_SERVICE:
		return "no listener has that host and port; the server may be down, or running "
		       "verbs";
	case UCM_CAUSE_NO_HOST:
		return "the host does not answer on that UDP port";
	case UCM_CAUSE_LOCAL:
		return "this side could not start the handshake";
	case UCM_CAUSE_DEVICE_GONE:
		return "the adapter was removed or has failed";
	default:
		return ucm_cm_cause_text((enum ucm_cm_cause)cause);
	}
}
