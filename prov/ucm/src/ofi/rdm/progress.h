/* SPDX-License-Identifier: BSD-2-Clause */
/* Moves packets between the QPs and the engine, on the program's threads and on the endpoint's. */
#ifndef UCM_OFI_RDM_PROGRESS_H
#define UCM_OFI_RDM_PROGRESS_H

#include "ofi/rdm/state.h"

extern const struct ucm_source_ops ucm_rdm_source_ops;

/* Does what is due, without waiting. Returns false if it has found every queue empty. */
bool ucm_rdm_progress(struct ucm_rdm_ep *ep);
/*
 * Hands the endpoint to its thread: does what is due, and sees that the next packet makes the
 * channel readable and the next timer sets off the alarm.
 */
void ucm_rdm_watch(struct ucm_rdm_ep *ep);
/*
 * What the thread does when it wakes. If the program is polling, it leaves the endpoint to the
 * program and sets the alarm as a watchdog. Otherwise it takes the endpoint, by ucm_rdm_watch().
 */
void ucm_rdm_attend(struct ucm_rdm_ep *ep);
/* Takes the events of a readable channel. */
void ucm_rdm_disarm(struct ucm_rdm_ep *ep);

/* Actions of the engine. */
uint64_t ucm_rdm_on_now(void *host);
void ucm_rdm_on_wake(void *host, uint64_t due);
void *ucm_rdm_on_buffer(void *host);
void ucm_rdm_on_transmit(void *host, struct ucm_rdm_peer *peer, void *buffer, size_t len);

#endif
