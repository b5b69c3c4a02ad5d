/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/peer.h"

#include <stdlib.h>
#include <string.h>

#define IDLE_GRAIN (1U << 19)

static uint64_t stir_gid(uint64_t hash, const uint8_t gid[16])
{
	uint64_t words[2];

	memcpy(words, gid, sizeof(words));
	return ucm_stir(ucm_stir(hash ^ words[0]) ^ words[1]);
}

static uint64_t route_hash(const struct ucm_cm *cm, const struct ucm_cm_route *route)
{
	uint64_t hash = ucm_stir(cm->hash_key ^ route->qpn);

	return cm->config.lid_routed ? ucm_stir(hash ^ route->lid) : stir_gid(hash, route->gid);
}

static bool same_peer(const struct ucm_cm *cm, const struct ucm_cm_route *a,
                      const struct ucm_cm_route *b)
{
	if (cm->config.lid_routed)
		return a->qpn == b->qpn && a->lid == b->lid;
	return a->qpn == b->qpn && !memcmp(a->gid, b->gid, sizeof(a->gid)) &&
	       !memcmp(a->local_gid, b->local_gid, sizeof(a->local_gid));
}

struct ucm_peer *ucm_peer_find(const struct ucm_cm *cm, const struct ucm_cm_route *route)
{
	uint64_t hash = route_hash(cm, route);
	struct ucm_hash_node *node = NULL;

	while ((node = ucm_hash_next(&cm->peers, hash, node))) {
		struct ucm_peer *peer = ucm_container_of(node, struct ucm_peer, node);

		if (same_peer(cm, &peer->route, route))
			return peer;
	}
	return NULL;
}

static void leave_idle(struct ucm_cm *cm, struct ucm_peer *peer)
{
	TAILQ_REMOVE(&cm->idle_peers, peer, idle_link);
	cm->idle_count--;
	ucm_timer_cancel(&cm->peer_timers, &peer->timer);
}

static void free_peer(struct ucm_hash_node *node, void *arg)
{
	struct ucm_peer *peer = ucm_container_of(node, struct ucm_peer, node);
	struct ucm_cm *cm = arg;

	cm->actions.peer_close(cm->host, peer->handle);
	free(peer);
}

void ucm_peer_close(struct ucm_cm *cm, struct ucm_peer *peer)
{
	ucm_assert(!peer->records && !peer->open && !peer->keepalive.digest);
	leave_idle(cm, peer);
	ucm_hash_remove(&cm->peers, &peer->node);
	free_peer(&peer->node, cm);
}

void ucm_peer_close_all(struct ucm_cm *cm)
{
	ucm_hash_destroy(&cm->peers, free_peer, cm);
}

static void enter_idle(struct ucm_cm *cm, struct ucm_peer *peer)
{
	if (cm->idle_count == UCM_PEER_IDLE_MAX)
		ucm_peer_close(cm, TAILQ_FIRST(&cm->idle_peers));
	TAILQ_INSERT_TAIL(&cm->idle_peers, peer, idle_link);
	cm->idle_count++;
	ucm_timer_arm(&cm->peer_timers, &peer->timer,
	              ucm_timer_round(cm->now + UCM_PEER_IDLE_TIME, IDLE_GRAIN));
}

static struct ucm_peer *open_peer(struct ucm_cm *cm, const struct ucm_cm_route *route)
{
	struct ucm_peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->route = *route;
	peer->handle = cm->actions.peer_open(cm->host, &peer->route);
	if (!peer->handle) {
		free(peer);
		return NULL;
	}
	for (int i = 0; i < UCM_WINDOWS; i++)
		TAILQ_INIT(&peer->windows[i].queue);
	TAILQ_INIT(&peer->keepalive.unprobed);
	TAILQ_INIT(&peer->keepalive.probed);
	ucm_hash_add(&cm->peers, &peer->node, route_hash(cm, route));
	return peer;
}

struct ucm_peer *ucm_peer_get(struct ucm_cm *cm, const struct ucm_cm_route *route)
{
	struct ucm_peer *peer = ucm_peer_find(cm, route);

	if (peer && peer->records)
		return peer;
	if (peer)
		leave_idle(cm, peer);
	else
		peer = open_peer(cm, route);
	if (peer)
		enter_idle(cm, peer);
	return peer;
}

void ucm_peer_hold(struct ucm_cm *cm, struct ucm_peer *peer)
{
	if (!peer->records++)
		leave_idle(cm, peer);
}

void ucm_peer_put(struct ucm_cm *cm, struct ucm_peer *peer)
{
	ucm_assert(peer->records);
	if (!--peer->records)
		enter_idle(cm, peer);
}
