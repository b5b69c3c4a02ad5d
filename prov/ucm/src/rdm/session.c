/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/session.h"

#include "rdm/ack.h"
#include "rdm/channel.h"
#include "rdm/conn.h"
#include "rdm/inbound.h"
#include "rdm/peer.h"
#include "rdm/send.h"
#include "rdm/target.h"
#include "rdm/transmit.h"

void ucm_rdm_session_end(struct ucm_rdm *rdm, struct rdm_peer *peer, int err)
{
	int op_err = err == -ESHUTDOWN ? -ECONNRESET : err;
	size_t lost = 0;

	/* First, so that no adapter touches the buffers of the operations that fail. */
	if (peer->conn)
		ucm_rdm_conn_free(rdm, peer);
	if (peer->channel) {
		ucm_rdm_results_free(peer->channel);
		lost = ucm_rdm_sends_fail(rdm, peer->channel, op_err);
		ucm_rdm_inbounds_fail(rdm, peer->channel, op_err);
		ucm_rdm_channel_free(rdm, peer->channel);
	}
	if (peer->remote.key) {
		peer->ended_key = peer->remote.key;
		ucm_rdm_peer_release(rdm, peer);
	}
	ucm_rdm_peer_renew(rdm, peer);
	if (rdm->actions.ended)
		rdm->actions.ended(rdm->host, &peer->public, err, lost);
	ucm_rdm_peer_trace(rdm, peer);
}

void ucm_rdm_route_failed(struct ucm_rdm *rdm, struct rdm_channel *channel, int err)
{
	if (channel->queued)
		ucm_rdm_session_end(rdm, channel->peer, err);
}

static bool same(struct ucm_rdm_incarnation a, struct ucm_rdm_incarnation b)
{
	return a.slot == b.slot && a.key == b.key;
}

static bool identify(struct ucm_rdm *rdm, const void *from, const struct ucm_rdm_packet *packet,
                     struct ucm_rdm_addr *addr)
{
	bool hello = packet->flags & UCM_RDM_F_HELLO;

	*addr = (struct ucm_rdm_addr){ 0 };
	if (rdm->actions.identify(rdm->host, from, hello ? packet->name : NULL,
	                          hello ? packet->name_len : 0, addr))
		return true;
	rdm_count(rdm, drop_source);
	return false;
}

static struct rdm_peer *sender_of(struct ucm_rdm *rdm, const void *from,
                                  const struct ucm_rdm_packet *packet)
{
	struct ucm_rdm_addr addr;
	struct rdm_peer *peer;
	int err;

	if (!identify(rdm, from, packet, &addr))
		return NULL;
	err = ucm_rdm_peer_obtain(rdm, &addr, &peer);
	if (err == -ENOSPC)
		rdm_count(rdm, drop_limit);
	else if (err)
		rdm_count(rdm, drop_no_memory);
	return err ? NULL : peer;
}

/* A RESET returns the incarnations of the packet that drew it, so it ends no other session. */
static void take_reset(struct ucm_rdm *rdm, const void *from, const struct ucm_rdm_packet *packet)
{
	struct ucm_rdm_addr addr;
	struct rdm_peer *peer = NULL;

	if (packet->dst.key) {
		peer = ucm_rdm_peer_at(rdm, packet->dst);
	} else if (packet->src.key) {
		if (!identify(rdm, from, packet, &addr))
			return;
		peer = rdm_peer_of(ucm_rdm_peer_find(rdm, &addr));
	}
	if (!peer || !same(peer->remote, packet->src) || !(peer->remote.key || peer->channel)) {
		rdm_count(rdm, drop_stale);
	} else if (peer->channel && peer->channel->close.op) {
		ucm_rdm_session_end(rdm, peer, -ESHUTDOWN);
	} else {
		rdm_count(rdm, peers_reset);
		ucm_rdm_session_end(rdm, peer, -ECONNRESET);
	}
}

static void refuse(struct ucm_rdm *rdm, struct rdm_peer *peer, const struct ucm_rdm_packet *packet)
{
	struct ucm_rdm_incarnation none = { 0 };

	rdm_count(rdm, drop_stale);
	ucm_rdm_answer(rdm, peer, UCM_RDM_OP_RESET, packet->dst,
	               packet->flags & UCM_RDM_F_HELLO ? packet->src : none);
}

/* The margin is for clocks that run at different rates. */
static bool predates_engine(const struct ucm_rdm *rdm, const struct ucm_rdm_packet *packet)
{
	uint64_t uptime = packet->age ? rdm_now(rdm) - rdm->created : 0;

	return (uint64_t)packet->age * 1000 > uptime + uptime / 1024;
}

static void begin(struct ucm_rdm *rdm, struct rdm_peer *peer, const void *from,
                  const struct ucm_rdm_packet *packet)
{
	rdm_count(rdm, sessions);
	ucm_rdm_peer_hold(rdm, peer);
	peer->remote = packet->src;
	peer->expected = packet->src.key;
	peer->mtu = MIN(rdm->config.mtu, packet->mtu);
	if (rdm->actions.introduce)
		rdm->actions.introduce(rdm->host, &peer->public, from, packet->name,
		                       packet->name_len);
	ucm_rdm_peer_trace(rdm, peer);
}

/* Returns whether the hello of an incarnation other than the peer's present one began a session. */
static bool take_stranger(struct ucm_rdm *rdm, struct rdm_peer *peer, const void *from,
                          const struct ucm_rdm_packet *packet)
{
	const bool unwanted = rdm->closing && !peer->channel;

	/* A placeholder's sends may be for this peer, and must not join a reset session. */
	if (unwanted && rdm->unresolved) {
		rdm_count(rdm, drop_stale);
		return false;
	}
	if (unwanted || packet->src.key == peer->ended_key) {
		refuse(rdm, peer, packet);
		return false;
	}
	if (peer->remote.key) {
		/*
		 * Incarnations have no order. A ping draws a RESET if ours is the one that ended.
		 */
		rdm_count(rdm, drop_stale);
		if (ucm_rdm_channel_get(rdm, peer))
			ucm_rdm_channel_ping(rdm, peer->channel);
		return false;
	}
	if (peer->ended_key && !packet->dst.key) {
		/* It may be a late copy from any earlier session, so its sender must show life. */
		rdm_count(rdm, drop_stale);
		ucm_rdm_answer(rdm, peer, UCM_RDM_OP_CHALLENGE, peer->local, packet->src);
		return false;
	}
	begin(rdm, peer, from, packet);
	return true;
}

struct rdm_peer *ucm_rdm_session_admit(struct ucm_rdm *rdm, const void *from,
                                       const struct ucm_rdm_packet *packet)
{
	struct rdm_peer *peer;

	if (packet->op == UCM_RDM_OP_RESET) {
		take_reset(rdm, from, packet);
		return NULL;
	}
	peer = packet->dst.key ? ucm_rdm_peer_at(rdm, packet->dst) : sender_of(rdm, from, packet);
	if (!peer) {
		peer = packet->dst.key ? sender_of(rdm, from, packet) : NULL;
		if (peer)
			refuse(rdm, peer, packet);
		return NULL;
	}
	if (!(packet->flags & UCM_RDM_F_HELLO) || peer->placeholder) {
		rdm_count(rdm, drop_stale);
		return NULL;
	}
	if (predates_engine(rdm, packet)) {
		refuse(rdm, peer, packet);
		return NULL;
	}
	if (!same(peer->remote, packet->src) && !take_stranger(rdm, peer, from, packet))
		return NULL;
	if (packet->op == UCM_RDM_OP_CHALLENGE) {
		/* Its sender has dropped our packets, and has no session until they come again. */
		if (peer->channel && !peer->confirmed)
			ucm_rdm_rewind(rdm, peer->channel);
		return NULL;
	}
	return peer;
}
