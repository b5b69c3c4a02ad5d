/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds messages, from a record or from the message that they answer, and sends them. */
#ifndef UCM_CM_SEND_H
#define UCM_CM_SEND_H

#include "cm/engine.h"

void ucm_msg_for_peer(const struct ucm_cm *cm, const struct ucm_peer *peer, enum ucm_cm_opcode op,
                      struct ucm_msg *msg);
void ucm_msg_for_conn(const struct ucm_cm *cm, const struct ucm_cm_conn *conn,
                      enum ucm_cm_opcode op, struct ucm_msg *msg);
/* Needs no record: both ends are as @question names them. */
void ucm_msg_for_answer(const struct ucm_cm *cm, const struct ucm_peer *peer,
                        const struct ucm_msg *question, enum ucm_cm_opcode op, struct ucm_msg *msg);
void ucm_send(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *msg);

void ucm_send_conn(struct ucm_cm *cm, const struct ucm_cm_conn *conn, enum ucm_cm_opcode op,
                   uint8_t rtns);
void ucm_send_answer(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *question,
                     enum ucm_cm_opcode op, enum ucm_reason reason);
/* Sends an MRA that asks for about @wait microseconds, unless @question came from uDAPL. */
void ucm_send_wait(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *question,
                   uint64_t wait);
/* Likewise for a REQ that was not kept. Its turn comes in @turn microseconds; 0 gives it none. */
void ucm_send_busy(struct ucm_cm *cm, const struct ucm_peer *peer, const struct ucm_msg *req,
                   uint64_t wait, uint64_t turn);
/* Answers a REP, RTU or LAP for a connection that this side no longer has. */
void ucm_send_disown(struct ucm_cm *cm, const struct ucm_peer *peer,
                     const struct ucm_msg *question);
/* Runs the trace action. */
void ucm_trace(struct ucm_cm *cm, const struct ucm_cm_conn *conn);

#endif
