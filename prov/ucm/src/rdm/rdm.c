/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of the RDM engine. */
#include "rdm/rdm.h"

#include "rdm/channel.h"
#include "rdm/conn.h"
#include "rdm/inbound.h"
#include "rdm/peer.h"
#include "rdm/recv.h"
#include "rdm/session.h"

#define WINDOW_MAX 256U
#define RECV_DEPTH_MIN 4
#define PEERS_MAX (1U << 22)
#define UNUSED_MAX 4096U
#define CONN_WINDOWS 32 /* a connection's window, in the largest of UD */
#define PROMOTE_AFTER 16U
#define PROMOTE_AFTER_MAX 1024U
#define CONNECTING_MAX 8U
#define CONN_IDLE 2000U /* milliseconds */
#define CONN_IDLE_MAX 3600000U

static bool can_connect(const struct ucm_rdm_config *config, const struct ucm_rdm_actions *actions)
{
	return actions->listen && actions->connect && actions->disconnect && actions->conn_buffer &&
	       actions->conn_transmit && !actions->reg == !actions->dereg &&
	       !actions->reg == !actions->transfer && config->conn_packet >= config->mtu &&
	       config->conn_packet <= UCM_RDM_CONN_PACKET_MAX &&
	       config->promote_after <= PROMOTE_AFTER_MAX && config->conn_idle <= CONN_IDLE_MAX;
}

static bool is_valid(const struct ucm_rdm_config *config)
{
	return config->name_len <= UCM_RDM_NAME_MAX && config->mtu >= UCM_RDM_MTU_MIN &&
	       config->mtu <= UCM_RDM_MTU_MAX && config->recv_depth >= RECV_DEPTH_MIN &&
	       config->eager_size <= UCM_RDM_EAGER_MAX && config->queue_size &&
	       config->max_peers <= PEERS_MAX && config->counters;
}

static void init(struct ucm_rdm *rdm)
{
	struct ucm_rdm_config *config = &rdm->config;

	if (!config->max_peers)
		config->max_peers = PEERS_MAX;
	if (!config->max_unused)
		config->max_unused = UNUSED_MAX;
	if (!config->promote_after)
		config->promote_after = PROMOTE_AFTER;
	if (!config->max_connecting)
		config->max_connecting = CONNECTING_MAX;
	if (!config->conn_idle)
		config->conn_idle = CONN_IDLE;
	/* The other half of the receives is for what peers send of their own accord. */
	rdm->flight_max = config->recv_depth / 2;
	rdm->window_max = MIN(WINDOW_MAX, rdm->flight_max);
	rdm->conn_window = CONN_WINDOWS * rdm->window_max;
	rdm->ask_every = MAX(MIN(config->queue_size, rdm->conn_window) / 4, 1);
	rdm->random = (struct ucm_random){ .key = { config->seed[0], config->seed[1] } };
	rdm->hash_key = ucm_random_next(&rdm->random);
	rdm->due = rdm->acks_due = UCM_NEVER;
	rdm->created = rdm_now(rdm);
	for (int wait = 0; wait < RDM_WAITS; wait++)
		TAILQ_INIT(&rdm->waiting[wait]);
	for (size_t i = 0; i < ARRAY_SIZE(rdm->classes); i++)
		TAILQ_INIT(&rdm->classes[i].unexpected);
	TAILQ_INIT(&rdm->unused);
	TAILQ_INIT(&rdm->conns);
	TAILQ_INIT(&rdm->posted);
	TAILQ_INIT(&rdm->claimed);
	ucm_hash_init(&rdm->peers);
	ucm_hash_init(&rdm->offers);
	ucm_rdm_hold_bytes(rdm, 0);
}

int ucm_rdm_create(const struct ucm_rdm_config *config, const struct ucm_rdm_actions *actions,
                   void *host, struct ucm_rdm **result)
{
	struct ucm_rdm *rdm;

	if (!is_valid(config) || (config->max_conns && !can_connect(config, actions)))
		return -EINVAL;
	rdm = calloc(1, sizeof(*rdm));
	if (!rdm)
		return -ENOMEM;
	rdm->config = *config;
	rdm->actions = *actions;
	rdm->host = host;
	init(rdm);
	if (ucm_queues_init(&rdm->recv_queues, ucm_random_next(&rdm->random)) ||
	    ucm_queues_init(&rdm->inbound_queues, ucm_random_next(&rdm->random))) {
		ucm_rdm_destroy(rdm);
		return -ENOMEM;
	}
	*result = rdm;
	return 0;
}

void ucm_rdm_close(struct ucm_rdm *rdm)
{
	rdm->closing = true;
	rdm->ask_every = 1; /* the close waits for every acknowledgement */
	ucm_rdm_recvs_close(rdm);
	ucm_rdm_channels_drain(rdm);
	ucm_rdm_flush(rdm);
}

bool ucm_rdm_closed(const struct ucm_rdm *rdm)
{
	return rdm->closing && !rdm->channels;
}

void ucm_rdm_destroy(struct ucm_rdm *rdm)
{
	rdm->closing = true;
	for (uint32_t slot = 0; slot < rdm->slot_count; slot++) {
		if (rdm->slots[slot]->channel)
			ucm_rdm_session_end(rdm, rdm->slots[slot], -ECANCELED);
		else if (rdm->slots[slot]->conn)
			ucm_rdm_conn_free(rdm, rdm->slots[slot]);
	}
	ucm_rdm_recvs_close(rdm);
	ucm_rdm_peers_destroy(rdm);
	ucm_rdm_patterns_destroy(rdm);
	ucm_hash_destroy(&rdm->offers, NULL, NULL);
	ucm_queues_destroy(&rdm->recv_queues);
	ucm_queues_destroy(&rdm->inbound_queues);
	ucm_free_list_destroy(&rdm->free_sends);
	ucm_free_list_destroy(&rdm->free_recvs);
	free(rdm);
}

void ucm_rdm_status(const struct ucm_rdm *rdm, struct ucm_rdm_status *status)
{
	*status = (struct ucm_rdm_status){
		.peers = rdm->slot_count,
		.active_peers = rdm->channels,
		.in_flight = rdm->in_flight,
		.posted = rdm->posted_count,
		.unexpected = rdm->unexpected_count,
		.unexpected_bytes = rdm->unexpected_bytes,
		.connections = rdm->conn_count,
	};
}
