/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoint's own thread, which acknowledges, resends and serves RMA while the program computes
 * or sleeps. While the program polls a CQ or a counter, the thread sleeps. It also closes the
 * engine, so that exit() needs no lock.
 */
#ifndef UCM_OFI_RDM_THREAD_H
#define UCM_OFI_RDM_THREAD_H

#include "ofi/rdm/state.h"

/* Opens the thread's descriptors. Close also follows an open that failed. */
int ucm_rdm_thread_open(struct ucm_rdm_thread *thread);
void ucm_rdm_thread_close(struct ucm_rdm_thread *thread);

/* Hold no lock for these. Stopping first delivers what was reported sent, within close_wait.h. */
int ucm_rdm_thread_start(struct ucm_rdm_ep *ep);
void ucm_rdm_thread_stop(struct ucm_rdm_ep *ep);
/* Stops every thread of the process, which is on its way out. */
void ucm_rdm_threads_unload(void);

#endif
