/* SPDX-License-Identifier: BSD-2-Clause */
/* Service ports: reservations, and listeners that share a port by discriminator and filter. */
#ifndef UCM_CM_LISTENER_H
#define UCM_CM_LISTENER_H

#include "cm/engine.h"

struct ucm_cm_listener {
	struct ucm_hash_node node;
	struct ucm_cm_binding binding;
	void *owner;
	uint64_t busy_since; /* the last decision, or the first request after an idle time */
	uint64_t turnaround; /* smoothed time that the application spends on one request */
	uint64_t turn_step;  /* the same for spacing turns; slow to rise, as they are final */
	uint64_t last_turn;  /* when the last requester that was given a turn is to come back */
	uint32_t backlog;    /* 0 until started */
	uint32_t pending;
	uint16_t port;
	bool unbound; /* kept only for its pending requests */
	struct ucm_cm *cm;
};

/* The most specific started listener that takes @req, or NULL. */
struct ucm_cm_listener *ucm_listener_match(const struct ucm_cm *cm, const struct ucm_msg *req);
bool ucm_listener_port_is_reserved(const struct ucm_cm *cm, uint32_t port);
void ucm_listener_free_all(struct ucm_cm *cm);

/* A request joins the pending ones, or leaves them. Leaving is harmless if it is not there. */
void ucm_listener_add(struct ucm_cm_listener *listener, struct ucm_handshake *hs);
void ucm_listener_remove(struct ucm_handshake *hs);
/* The application has accepted or rejected a pending request. */
void ucm_listener_decided(struct ucm_handshake *hs, uint64_t now);
/* Whether a new request is likely to wait longer than its sender's first timeout. */
bool ucm_listener_is_slow(const struct ucm_cm_listener *listener, uint64_t now);
/* How long the application will probably take over all that is pending. */
uint64_t ucm_listener_work(const struct ucm_cm_listener *listener);
/*
 * For a requester that found the backlog full: the time until its turn, which is at least @least.
 * Turns come about as fast as the application decides. Returns 0 if the listener is too slow
 * to predict, or the turn too far off.
 */
uint64_t ucm_listener_give_turn(struct ucm_cm_listener *listener, uint64_t least);

#endif
