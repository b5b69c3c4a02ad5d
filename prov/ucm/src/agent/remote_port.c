/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/remote_port.h"

#include <stdlib.h>
#include <string.h>

#include "agent/progress.h"
#include "base/macros.h"
#include "util/os.h"

#define UNSENT_MAX 4096
/* While messages to a port are being repeated, its handle is made anew after 1, 2, 4, 8, 8... s. */
#define RENEW_INTERVAL UCM_SECOND
#define RENEW_DOUBLINGS 3U
/*
 * Among many handshakes, a QP transition runs on the caller's thread if it takes less than waking
 * a worker this many times.
 */
#define CHEAP_HAND_OVERS 8
/* The most that this allows. With at most one handshake in progress, it is the only limit. */
#define COST_TOLERABLE (5 * UCM_MSEC)
#define COST_STALL (100 * UCM_MSEC)

/* Passes what waited to the CM QP, or drops it if there is no handle to send it with. */
static void unsent_release(struct ucm_remote_port *remote, struct ucm_ah *ah)
{
	struct ucm_agent *agent = remote->agent;

	agent->unsent -= remote->unsent_count;
	for (; remote->unsent_count; remote->unsent_count--) {
		struct ucm_datagram *datagram = STAILQ_FIRST(&remote->unsent);

		STAILQ_REMOVE_HEAD(&remote->unsent, link);
		if (ah) {
			ucm_cm_qp_queue(&agent->cm_qp, datagram, ah);
		} else {
			ucm_count(&agent->dev.counters->drop_unsent);
			free(datagram);
		}
	}
}

static void remote_free(struct ucm_remote_port *remote)
{
	unsent_release(remote, NULL);
	HASH_DEL(remote->agent->remotes, remote);
	ucm_ah_put_later(remote->ah, &remote->agent->cm_qp.unused);
	free(remote);
}

void ucm_remote_port_put(struct ucm_remote_port *remote)
{
	ucm_assert_held(&remote->agent->lock);
	if (!--remote->refs)
		remote_free(remote);
}

void ucm_remote_ports_clear(struct ucm_agent *agent)
{
	for (struct ucm_remote_port *remote = agent->remotes, *next; remote; remote = next) {
		next = remote->hh.next;
		remote_free(remote);
	}
}

/* Drops the lock while it makes the handle. On failure it keeps the old one, and returns NULL. */
static struct ucm_ah *ah_replace(struct ucm_remote_port *remote)
{
	struct ucm_agent *agent = remote->agent;
	struct ucm_ah *ah = NULL;

	ucm_unlock(&agent->lock);
	/* Failure is loss: the next resend tries again. */
	(void)ucm_ah_create(&agent->dev, agent->cm_qp.pd, &remote->path, &ah);
	ucm_agent_lock(agent);
	if (ah) {
		ucm_ah_put_later(remote->ah, &agent->cm_qp.unused);
		remote->ah = ah;
	}
	return ah;
}

static void ah_job_run(struct ucm_job *job)
{
	struct ucm_remote_port *remote = ucm_container_of(job, struct ucm_remote_port, ah_job);

	unsent_release(remote, ah_replace(remote));
}

static void ah_job_done(struct ucm_job *job)
{
	ucm_remote_port_put(ucm_container_of(job, struct ucm_remote_port, ah_job));
}

static void renew_job_run(struct ucm_job *job)
{
	struct ucm_remote_port *remote = ucm_container_of(job, struct ucm_remote_port, renew_job);

	(void)ah_replace(remote);
	remote->renew_at = remote->agent->now + (RENEW_INTERVAL << remote->renewals);
}

static void renew_job_done(struct ucm_job *job)
{
	ucm_remote_port_put(ucm_container_of(job, struct ucm_remote_port, renew_job));
}

static struct ucm_remote_port *remote_get(struct ucm_agent *agent, const struct ucm_path *path)
{
	struct ucm_remote_port *remote;

	ucm_assert_held(&agent->lock);
	ucm_count(&agent->dev.counters->ah_requests);
	HASH_FIND(hh, agent->remotes, path, sizeof(*path), remote);
	if (remote) {
		remote->refs++;
		return remote;
	}
	remote = malloc(sizeof(*remote));
	if (!remote)
		return NULL;
	*remote = (struct ucm_remote_port){
		.path = *path,
		.agent = agent,
		.refs = 1,
		.ah_job = { .run = ah_job_run, .done = ah_job_done },
		.renew_job = { .run = renew_job_run,
		               .done = renew_job_done,
		               .group = &agent->renew_group },
		.group.serial = true,
		.cost = UCM_NEVER,
	};
	STAILQ_INIT(&remote->unsent);
	TAILQ_INIT(&remote->group.waiting);
	HASH_ADD(hh, agent->remotes, path, sizeof(remote->path), remote);
	if (remote->hh.tbl)
		return remote;
	free(remote);
	return NULL;
}

void *ucm_peer_handle_open(void *host, const struct ucm_cm_route *route)
{
	struct ucm_agent *agent = host;
	struct ucm_peer_handle *peer = malloc(sizeof(*peer));
	struct ucm_path path = {
		.lid = agent->dev.lid_routed ? route->lid : 0,
		.sl = route->sl,
		.encap = route->encap,
	};

	if (!peer)
		return NULL;
	memcpy(path.gid, route->gid, sizeof(path.gid));
	memcpy(path.local_gid, route->local_gid, sizeof(path.local_gid));
	*peer = (struct ucm_peer_handle){ .remote = remote_get(agent, &path),
		                          .qpn = route->qpn,
		                          .refs = 1 };
	if (peer->remote)
		return peer;
	free(peer);
	return NULL;
}

void ucm_peer_handle_close(void *host, void *handle)
{
	struct ucm_peer_handle *peer = handle;

	if (--peer->refs)
		return;
	ucm_remote_port_put(peer->remote);
	free(peer);
}

uint8_t ucm_peer_handle_mtu(void *host, void *handle)
{
	struct ucm_agent *agent = host;
	const struct ucm_peer_handle *peer = handle;

	return (uint8_t)ucm_dev_path_mtu(&agent->dev, &peer->remote->path);
}

/* A RoCE handle holds the next hop's MAC address, and no event tells when that changes. */
void ucm_peer_handle_repeating(void *host, void *handle)
{
	struct ucm_agent *agent = host;
	struct ucm_remote_port *remote = ((struct ucm_peer_handle *)handle)->remote;

	if (!remote->renew_at) {
		remote->renew_at = agent->now + RENEW_INTERVAL;
		remote->renewals = 0;
	}
	if (agent->dev.lid_routed || agent->dead || !remote->ah || agent->now < remote->renew_at ||
	    ucm_job_is_pending(&remote->renew_job))
		return;
	if (agent->now - remote->renew_at > RENEW_INTERVAL << RENEW_DOUBLINGS)
		remote->renewals = 0;
	remote->renewals = MIN(remote->renewals + 1, RENEW_DOUBLINGS);
	remote->refs++;
	ucm_job_submit(&agent->jobs, &remote->renew_job, false);
}

/* Until it has been timed, a call counts as quick if it is alone and cannot wait for ARP. */
static bool first_call_is_quick(const struct ucm_remote_port *remote)
{
	const struct ucm_agent *agent = remote->agent;

	return agent->handshakes <= 1 && !ucm_dev_path_needs_neighbour(&agent->dev, &remote->path);
}

void ucm_peer_handle_send(void *host, void *handle, const void *bytes, size_t len)
{
	struct ucm_agent *agent = host;
	const struct ucm_peer_handle *peer = handle;
	struct ucm_remote_port *remote = peer->remote;
	struct ucm_datagram *datagram = NULL;

	ucm_assert_held(&agent->lock);
	if (!agent->dead && remote->unsent_count < UNSENT_MAX)
		datagram = malloc(sizeof(*datagram) + len);
	if (!datagram) {
		ucm_count(&agent->dev.counters->drop_unsent);
		return;
	}
	ucm_lease_note_datagram(&agent->lease, ucm_cm_is_keepalive(bytes, len), agent->now);
	datagram->qpn = peer->qpn;
	datagram->len = (uint32_t)len;
	memcpy(datagram->bytes, bytes, len);
	if (ucm_ah_is_current(remote->ah, &agent->dev)) {
		ucm_cm_qp_queue(&agent->cm_qp, datagram, remote->ah);
		return;
	}

	STAILQ_INSERT_TAIL(&remote->unsent, datagram, link);
	remote->unsent_count++;
	agent->unsent++;
	if (!ucm_job_is_pending(&remote->ah_job)) {
		remote->refs++;
		ucm_job_submit(&agent->jobs, &remote->ah_job, first_call_is_quick(remote));
	}
}

void ucm_remote_port_note_handshake(struct ucm_remote_port *remote)
{
	ucm_assert_held(&remote->agent->lock);
	remote->renew_at = 0;
}

bool ucm_remote_port_is_quick(const struct ucm_remote_port *remote)
{
	struct ucm_agent *agent = remote->agent;

	ucm_assert_held(&agent->lock);
	if (remote->cost == UCM_NEVER)
		return first_call_is_quick(remote);
	if (remote->cost < COST_TOLERABLE &&
	    (agent->handshakes <= 1 ||
	     remote->cost < CHEAP_HAND_OVERS * agent->jobs.hand_over_time))
		return true;
	/* On a crowded host the cost is mostly a wait for a processor, which more threads would
	 * only lengthen. */
	return remote->cost < COST_STALL && ucm_agent_is_crowded(agent);
}

void ucm_remote_port_note_cost(struct ucm_remote_port *remote, uint64_t cost)
{
	const bool first = remote->cost == UCM_NEVER;

	ucm_assert_held(&remote->agent->lock);
	/* Preemption makes one call look slow, so that alone does not call for more workers, and
	 * short of a stall the cost rises gradually. */
	if (cost < remote->cost || cost > COST_STALL)
		remote->cost = cost;
	else
		remote->cost = MIN(cost, remote->cost + remote->cost / 2 + 1);
	remote->group.serial = first || ucm_remote_port_is_quick(remote);
}
