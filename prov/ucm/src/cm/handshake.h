/* SPDX-License-Identifier: BSD-2-Clause */
/* From a connect or a new REQ to an established connection. */
#ifndef UCM_CM_HANDSHAKE_H
#define UCM_CM_HANDSHAKE_H

#include "cm/engine.h"

/* For ucm_cm_connect(), which has checked the arguments. */
int ucm_handshake_connect(struct ucm_cm *cm, const struct ucm_cm_connect_attr *attr,
                          const struct ucm_cm_conn_param *param, void *owner,
                          struct ucm_cm_conn **conn);
/* A REQ without a record: gives it to a listener, answers "busy" or rejects it. */
void ucm_handshake_request(struct ucm_cm *cm, struct ucm_peer *peer, const struct ucm_msg *req);
/* Turns a connecting record into the acceptor of @req, with the parameters of its connect. */
void ucm_handshake_yield(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_msg *req);

ucm_outcome ucm_do_accept;
ucm_outcome ucm_do_reject;
ucm_outcome ucm_do_take_rep;
ucm_outcome ucm_do_send_rep;
ucm_outcome ucm_do_send_rtu;
ucm_outcome ucm_do_establish;
ucm_outcome ucm_do_ask_to_wait; /* a repeated REQ or REP whose answer is not ready */
ucm_outcome ucm_do_wait;        /* an MRA */
ucm_outcome ucm_do_rep_again;
ucm_outcome ucm_do_rtu_again;

#endif
