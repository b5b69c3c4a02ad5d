/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SLOW_TURNAROUND (30 * UCM_MSEC)
#define STALL (100 * UCM_MSEC)
#define LEAST_TURNAROUND 100

static const uint8_t any_gid[16];

/* The hash is a bijection, so nodes with one hash have one port. */
static uint64_t port_hash(const struct ucm_cm *cm, uint32_t port)
{
	return ucm_stir(cm->hash_key ^ port);
}

static struct ucm_cm_listener *next_on_port(const struct ucm_cm *cm, uint32_t port,
                                            const struct ucm_cm_listener *previous)
{
	struct ucm_hash_node *node = ucm_hash_next(&cm->listeners, port_hash(cm, port),
	                                           previous ? &previous->node : NULL);

	return node ? ucm_container_of(node, struct ucm_cm_listener, node) : NULL;
}

static bool same_gid(const uint8_t *a, const uint8_t *b)
{
	return !memcmp(a, b, sizeof(any_gid));
}

static bool same_binding(const struct ucm_cm_binding *a, const struct ucm_cm_binding *b)
{
	return same_gid(a->remote_gid, b->remote_gid) && a->remote_lid == b->remote_lid &&
	       a->prefix_len == b->prefix_len && !memcmp(a->prefix, b->prefix, a->prefix_len);
}

static bool takes(const struct ucm_cm_binding *binding, const struct ucm_msg *req)
{
	if (binding->prefix_len > req->data_len ||
	    memcmp(binding->prefix, req->data, binding->prefix_len) != 0)
		return false;
	if (binding->remote_lid && binding->remote_lid != req->src.lid)
		return false;
	return same_gid(binding->remote_gid, any_gid) ||
	       same_gid(binding->remote_gid, req->src.gid) ||
	       (req->alias.kind == UCM_CM_ALIAS_GID &&
	        same_gid(binding->remote_gid, req->alias.addr));
}

/* A longer discriminator outranks any filter, and a GID outranks a LID. */
static int rank(const struct ucm_cm_binding *binding)
{
	return 4 * binding->prefix_len + 2 * !same_gid(binding->remote_gid, any_gid) +
	       !!binding->remote_lid;
}

struct ucm_cm_listener *ucm_listener_match(const struct ucm_cm *cm, const struct ucm_msg *req)
{
	struct ucm_cm_listener *listener = NULL, *best = NULL;

	while ((listener = next_on_port(cm, req->dst.port, listener))) {
		if (listener->backlog && takes(&listener->binding, req) &&
		    (!best || rank(&listener->binding) > rank(&best->binding)))
			best = listener;
	}
	return best;
}

bool ucm_listener_port_is_reserved(const struct ucm_cm *cm, uint32_t port)
{
	return port < UCM_SERVICE_PORTS &&
	       ucm_service_port_is_taken(&cm->ports, UCM_SERVICE_PORT_BOUND, (uint16_t)port) &&
	       !next_on_port(cm, port, NULL);
}

int ucm_cm_port_reserve(struct ucm_cm *cm, uint16_t *port)
{
	uint16_t chosen = *port ? *port : ucm_service_port_pick(&cm->ports);

	if (!chosen)
		return -EADDRNOTAVAIL;
	if (ucm_service_port_is_taken(&cm->ports, UCM_SERVICE_PORT_BOUND, chosen))
		return -EADDRINUSE;
	ucm_service_port_take(&cm->ports, UCM_SERVICE_PORT_BOUND, chosen);
	*port = chosen;
	return 0;
}

void ucm_cm_port_release(struct ucm_cm *cm, uint16_t port)
{
	if (ucm_listener_port_is_reserved(cm, port))
		ucm_service_port_give_back(&cm->ports, UCM_SERVICE_PORT_BOUND, port);
}

int ucm_cm_bind(struct ucm_cm *cm, const struct ucm_cm_binding *binding, void *owner,
                uint16_t *port, struct ucm_cm_listener **listener)
{
	struct ucm_cm_listener *other = NULL, *added;
	bool shared = false;
	int err;

	if (binding->prefix_len > UCM_CM_DATA_MAX)
		return -EINVAL;
	while ((other = next_on_port(cm, *port, other))) {
		if (same_binding(&other->binding, binding))
			return -EADDRINUSE;
		shared = true;
	}
	added = malloc(sizeof(*added));
	if (!added)
		return -ENOMEM;
	err = shared ? 0 : ucm_cm_port_reserve(cm, port);
	if (err) {
		free(added);
		return err;
	}
	*added = (struct ucm_cm_listener){
		.binding = *binding, .owner = owner, .port = *port, .cm = cm
	};
	ucm_hash_add(&cm->listeners, &added->node, port_hash(cm, *port));
	*listener = added;
	return 0;
}

void ucm_cm_listen(struct ucm_cm_listener *listener, uint32_t backlog)
{
	if (!listener->backlog)
		UCM_CM_COUNT(listener->cm, listens);
	listener->backlog = MAX(backlog, 1);
}

void ucm_cm_unbind(struct ucm_cm *cm, struct ucm_cm_listener *listener)
{
	ucm_hash_remove(&cm->listeners, &listener->node);
	ucm_cm_port_release(cm, listener->port);
	listener->unbound = true;
	if (!listener->pending)
		free(listener);
}

static void free_listener(struct ucm_hash_node *node, void *unused)
{
	free(ucm_container_of(node, struct ucm_cm_listener, node));
}

void ucm_listener_free_all(struct ucm_cm *cm)
{
	ucm_hash_destroy(&cm->listeners, free_listener, NULL);
}

void ucm_listener_add(struct ucm_cm_listener *listener, struct ucm_handshake *hs)
{
	hs->listener = listener;
	if (listener->pending++)
		return;
	listener->busy_since = hs->begun;
	/* Each burst of requests starts from the shortest step. */
	if (listener->last_turn + STALL < hs->begun)
		listener->turn_step = 0;
}

void ucm_listener_remove(struct ucm_handshake *hs)
{
	struct ucm_cm_listener *listener = hs->listener;

	hs->listener = NULL;
	if (listener && !--listener->pending && listener->unbound)
		free(listener);
}

void ucm_listener_decided(struct ucm_handshake *hs, uint64_t now)
{
	struct ucm_cm_listener *listener = hs->listener;
	/* Time spent behind other requests is left out: a busy listener is not a slow one. */
	uint64_t sample = now - listener->busy_since;

	listener->turnaround = (3 * listener->turnaround + sample) / 4;
	sample = MIN(sample, 4 * MAX(listener->turn_step, LEAST_TURNAROUND));
	listener->turn_step = (15 * listener->turn_step + sample) / 16;
	listener->busy_since = now;
	ucm_listener_remove(hs);
}

bool ucm_listener_is_slow(const struct ucm_cm_listener *listener, uint64_t now)
{
	return listener->turnaround > SLOW_TURNAROUND || now - listener->busy_since > STALL;
}

uint64_t ucm_listener_work(const struct ucm_cm_listener *listener)
{
	return MAX(listener->turnaround, LEAST_TURNAROUND) * listener->pending;
}

uint64_t ucm_listener_give_turn(struct ucm_cm_listener *listener, uint64_t least)
{
	const uint64_t now = listener->cm->now;
	/* Turns come an eighth early, so that the application does not run out of requests. */
	const uint64_t step = MAX(listener->turn_step, LEAST_TURNAROUND) * 7 / 8;
	const uint64_t turn = MAX(listener->last_turn + step, now + least);

	if (ucm_listener_is_slow(listener, now) || turn - now > UCM_WIRE_TURN_MAX)
		return 0;
	listener->last_turn = turn;
	return turn - now;
}
