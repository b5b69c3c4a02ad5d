/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/peer.h"

#include "rdm/channel.h"
#include "rdm/recv.h"
#include "rdm/send.h"
#include "rdm/session.h"

/* Packets to a peer whose MTU is not known yet. Every RoCE port on plain Ethernet takes these. */
#define FIRST_MTU 1024U

static uint64_t hash_of(const struct ucm_rdm *rdm, const struct ucm_rdm_addr *addr)
{
	uint64_t words[sizeof(*addr) / sizeof(uint64_t)], hash = rdm->hash_key;

	memcpy(words, addr, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		hash = ucm_stir(hash ^ words[i]);
	return hash;
}

struct ucm_rdm_peer *ucm_rdm_peer_find(const struct ucm_rdm *rdm, const struct ucm_rdm_addr *addr)
{
	uint64_t hash = hash_of(rdm, addr);
	struct ucm_hash_node *node = NULL;

	while ((node = ucm_hash_next(&rdm->peers, hash, node))) {
		struct rdm_peer *peer = ucm_container_of(node, struct rdm_peer, node);

		if (!memcmp(&peer->public.addr, addr, sizeof(*addr)))
			return &peer->public;
	}
	return NULL;
}

void ucm_rdm_peer_renew(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	uint32_t old = peer->local.key;

	while (!peer->local.key || peer->local.key == old)
		peer->local.key = (uint32_t)ucm_random_next(&rdm->random);
	peer->remote = (struct ucm_rdm_incarnation){ 0 };
	peer->unacked = peer->local.key;
	peer->expected = 0;
	peer->round_trip = peer->deviation = 0;
	peer->window = MIN(RDM_FIRST_WINDOW, rdm->window_max);
	peer->threshold = rdm->window_max;
	peer->mtu = MIN(rdm->config.mtu, FIRST_MTU);
	peer->backoff = peer->conn_backoff = 0;
	peer->heat = 0;
	peer->confirmed = peer->full = false;
}

static void close_peer(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	rdm->actions.peer_close(rdm->host, &peer->public);
	if (!peer->placeholder)
		ucm_hash_remove(&rdm->peers, &peer->node);
}

static struct rdm_peer *reuse_oldest(struct ucm_rdm *rdm)
{
	struct rdm_peer *peer = TAILQ_FIRST(&rdm->unused);

	TAILQ_REMOVE(&rdm->unused, peer, unused);
	rdm->unused_count--;
	close_peer(rdm, peer);
	*peer = (struct rdm_peer){ .local = peer->local };
	return peer;
}

static struct rdm_peer *add_slot(struct ucm_rdm *rdm)
{
	struct rdm_peer *peer;

	if (rdm->slot_count == rdm->slot_room) {
		uint32_t room = MAX(16, 2 * rdm->slot_room);
		struct rdm_peer **slots = realloc(rdm->slots, room * sizeof(struct rdm_peer *));

		if (!slots)
			return NULL;
		rdm->slots = slots;
		rdm->slot_room = room;
	}
	peer = calloc(1, sizeof(*peer));
	if (peer) {
		peer->local.slot = rdm->slot_count++;
		rdm->slots[peer->local.slot] = peer;
	}
	return peer;
}

int ucm_rdm_peer_obtain(struct ucm_rdm *rdm, const struct ucm_rdm_addr *addr,
                        struct rdm_peer **result)
{
	struct rdm_peer *peer = addr ? rdm_peer_of(ucm_rdm_peer_find(rdm, addr)) : NULL;
	bool full = rdm->slot_count >= rdm->config.max_peers;

	if (peer) {
		*result = peer;
		return 0;
	}
	if (full && !rdm->unused_count)
		return -ENOSPC;
	peer = full || rdm->unused_count >= rdm->config.max_unused ? reuse_oldest(rdm)
	                                                           : add_slot(rdm);
	if (!peer)
		return -ENOMEM;
	peer->public.source = UINT64_MAX;
	peer->placeholder = !addr;
	if (addr) {
		peer->public.addr = *addr;
		ucm_hash_add(&rdm->peers, &peer->node, hash_of(rdm, addr));
	}
	ucm_rdm_peer_renew(rdm, peer);
	TAILQ_INSERT_TAIL(&rdm->unused, peer, unused);
	rdm->unused_count++;
	*result = peer;
	return 0;
}

int ucm_rdm_peer_get(struct ucm_rdm *rdm, const struct ucm_rdm_addr *addr,
                     struct ucm_rdm_peer **result)
{
	struct rdm_peer *peer;
	int err = ucm_rdm_peer_obtain(rdm, addr, &peer);

	if (err)
		return err;
	ucm_rdm_peer_hold(rdm, peer);
	*result = &peer->public;
	return 0;
}

void ucm_rdm_peer_put(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer)
{
	ucm_rdm_peer_release(rdm, rdm_peer_of(peer));
}

static int move_sends(struct ucm_rdm *rdm, struct rdm_channel *from, struct rdm_peer *peer)
{
	struct rdm_channel *to = ucm_rdm_channel_get(rdm, peer);
	if (!to)
		return -ENOMEM;
	ucm_rdm_sends_move(rdm, from, to);
	ucm_rdm_channel_wait(rdm, to, RDM_WAIT_FLUSH);
	ucm_rdm_channel_free(rdm, from);
	ucm_rdm_channels_drain(rdm);
	return 0;
}

int ucm_rdm_peer_move(struct ucm_rdm *rdm, struct ucm_rdm_peer *old, struct ucm_rdm_peer *new)
{
	struct rdm_peer *from = rdm_peer_of(old), *to = rdm_peer_of(new);

	if (to->placeholder)
		return -EINVAL;
	if (from->placeholder && from->channel) {
		int err = move_sends(rdm, from->channel, to);

		if (err)
			return err;
	}
	if (from != to && from->directed)
		ucm_rdm_recvs_redirect(rdm, from, to);
	ucm_rdm_flush(rdm);
	return 0;
}

int ucm_rdm_peer_route(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	int err;

	if (peer->route == RDM_ROUTE_READY)
		return 0;
	if (peer->route == RDM_ROUTE_PENDING || peer->placeholder)
		return -EINPROGRESS;
	err = rdm->actions.route(rdm->host, &peer->public);
	if (!err) {
		peer->route = RDM_ROUTE_READY;
	} else if (err == -EINPROGRESS) {
		peer->route = RDM_ROUTE_PENDING;
		ucm_rdm_peer_hold(rdm, peer);
		ucm_rdm_peer_trace(rdm, peer);
	}
	return err;
}

void ucm_rdm_route_ready(struct ucm_rdm *rdm, struct ucm_rdm_peer *public, int err)
{
	struct rdm_peer *peer = rdm_peer_of(public);

	if (peer->route == RDM_ROUTE_PENDING) {
		peer->route = err ? RDM_ROUTE_NONE : RDM_ROUTE_READY;
		ucm_rdm_peer_release(rdm, peer);
		ucm_rdm_peer_trace(rdm, peer);
	}
	if (!peer->channel)
		return;
	if (err)
		ucm_rdm_route_failed(rdm, peer->channel, err);
	else
		ucm_rdm_channel_wait(rdm, peer->channel, RDM_WAIT_FLUSH);
	if (peer->placeholder)
		ucm_rdm_channels_drain(rdm);
	ucm_rdm_flush(rdm);
}

void ucm_rdm_peers_destroy(struct ucm_rdm *rdm)
{
	for (uint32_t slot = 0; slot < rdm->slot_count; slot++) {
		close_peer(rdm, rdm->slots[slot]);
		free(rdm->slots[slot]);
	}
	free(rdm->slots);
	ucm_hash_destroy(&rdm->peers, NULL, NULL);
}

struct ucm_rdm_peer *ucm_rdm_peer_next(const struct ucm_rdm *rdm, uint32_t *cursor)
{
	return *cursor < rdm->slot_count ? &rdm->slots[(*cursor)++]->public : NULL;
}

static enum ucm_rdm_state state_of(const struct rdm_peer *peer)
{
	const struct rdm_channel *channel = peer->channel;

	if (peer->route == RDM_ROUTE_PENDING || (channel && peer->placeholder))
		return UCM_RDM_ROUTING;
	if (channel && channel->close.op)
		return UCM_RDM_CLOSING;
	if (channel && channel->probing)
		return UCM_RDM_SILENT;
	if (peer->remote.key)
		return UCM_RDM_OPEN;
	return channel ? UCM_RDM_OPENING : UCM_RDM_IDLE;
}

static enum ucm_rdm_path path_of(const struct rdm_conn *conn)
{
	if (!conn)
		return UCM_RDM_PATH_UD;
	if (conn->state == RDM_CONN_UP)
		return UCM_RDM_PATH_RC;
	return conn->state < RDM_CONN_UP ? UCM_RDM_PATH_CONNECTING : UCM_RDM_PATH_LEAVING;
}

void ucm_rdm_peer_status(const struct ucm_rdm_peer *public, struct ucm_rdm_peer_status *status)
{
	const struct rdm_peer *peer = (const struct rdm_peer *)public;

	*status = (struct ucm_rdm_peer_status){
		.slot = peer->local.slot,
		.state = state_of(peer),
		.round_trip = peer->round_trip,
		.window = peer->window,
		.path = path_of(peer->conn),
	};
	if (peer->channel) {
		status->in_flight = peer->channel->highest - peer->unacked;
		status->queued = peer->channel->queued;
		status->timeouts = peer->channel->timeouts;
	}
}

void ucm_rdm_peer_trace(struct ucm_rdm *rdm, struct rdm_peer *peer)
{
	struct ucm_rdm_peer_status status;

	if (!rdm->actions.trace)
		return;
	ucm_rdm_peer_status(&peer->public, &status);
	rdm->actions.trace(rdm->host, &peer->public, &status);
}

const char *ucm_rdm_path_name(enum ucm_rdm_path path)
{
	static const char *const names[] = {
		[UCM_RDM_PATH_UD] = "UD",
		[UCM_RDM_PATH_CONNECTING] = "CONNECTING",
		[UCM_RDM_PATH_RC] = "RC",
		[UCM_RDM_PATH_LEAVING] = "LEAVING",
	};

	return (size_t)path < ARRAY_SIZE(names) ? names[path] : "UNKNOWN";
}

const char *ucm_rdm_state_name(enum ucm_rdm_state state)
{
	static const char *const names[] = {
		[UCM_RDM_IDLE] = "IDLE",       [UCM_RDM_ROUTING] = "ROUTING",
		[UCM_RDM_OPENING] = "OPENING", [UCM_RDM_OPEN] = "OPEN",
		[UCM_RDM_SILENT] = "SILENT",   [UCM_RDM_CLOSING] = "CLOSING",
	};

	return (size_t)state < ARRAY_SIZE(names) ? names[state] : "UNKNOWN";
}
