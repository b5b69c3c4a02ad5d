/* SPDX-License-Identifier: BSD-2-Clause */
/* Creates, finds, establishes, ends and frees the record of a connection. */
#ifndef UCM_CM_CONN_H
#define UCM_CM_CONN_H

#include "cm/engine.h"

/* The record starts FREE, with a handshake. Gives -ENOSPC at the limit, or -ENOMEM. */
int ucm_cm_conn_create(struct ucm_cm *cm, struct ucm_peer *peer, struct ucm_cm_conn **conn);
/* Undoes ucm_cm_conn_create(), or forgets a released record. */
void ucm_cm_conn_free(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* Releases the owner and the memory of every record, for ucm_cm_destroy(). */
void ucm_cm_conn_drop_all(struct ucm_cm *cm);
void ucm_cm_conn_set_state(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_state state);

/* Lets messages that lack our id find the record. */
void ucm_cm_conn_hash(struct ucm_cm *cm, struct ucm_cm_conn *conn);
void ucm_cm_conn_unhash(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* The passive record that the sender of @msg asked for. */
struct ucm_cm_conn *ucm_cm_conn_find_passive(const struct ucm_cm *cm, const struct ucm_peer *peer,
                                             const struct ucm_msg *msg);
/* A connect, still without a reply, between the two ports of @msg. */
struct ucm_cm_conn *ucm_cm_conn_find_connecting(const struct ucm_cm *cm,
                                                const struct ucm_peer *peer,
                                                const struct ucm_msg *msg);
/* Takes the peer's side of the connection from its REQ or REP. */
void ucm_cm_conn_bind(struct ucm_cm_conn *conn, const struct ucm_msg *msg);

/* Tells the owner. A datagram handshake ends here too. */
void ucm_cm_conn_establish(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/*
 * The only way out of the open states, and on from DREQ_SENT or CANCELLED. If the connection was
 * open and @input->notify is set, runs the closed action, with the data of a REJ_USER.
 */
void ucm_cm_conn_end(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_state state,
                     const struct ucm_cm_input *input);
/* ucm_cm_conn_end() into TIMEWAIT, for a peer that is known to have stopped. */
void ucm_cm_conn_finish(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_cm_cause cause,
                        const struct ucm_msg *msg);
/* For a record that is stopping: sends the DREQ or DREP that was held, or starts the timewait. */
void ucm_cm_conn_stopped(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* Restarts the time for which an ended record is kept, since the peer is still resending. */
void ucm_cm_conn_prolong(struct ucm_cm *cm, struct ucm_cm_conn *conn);
/* The timer of an ended record: releases the owner, and in the end frees the record. */
ucm_outcome ucm_do_retire;

#endif
