/* SPDX-License-Identifier: BSD-2-Clause */
/* The descriptor that wakes the readers of an EQ or CQ, raised only if one may be asleep. */
#ifndef UCM_UTIL_WAKEUP_H
#define UCM_UTIL_WAKEUP_H

#include <rdma/fi_eq.h>
#include <stdbool.h>

/* Guarded by its queue's lock. */
struct ucm_wakeup {
	int fd;                /* -1 for a queue that nothing can wait on */
	unsigned int sleepers; /* in a blocking read */
	bool wanted;           /* the application may be asleep on the descriptor itself */
	bool raised;
};

/* Returns -FI_ENOSYS for a kind of wait object that the provider does not have. */
int ucm_wakeup_open(struct ucm_wakeup *wakeup, enum fi_wait_obj wait_obj);
void ucm_wakeup_close(struct ucm_wakeup *wakeup);

/* The queue has something to read. */
void ucm_wakeup_raise(struct ucm_wakeup *wakeup);
/* The queue is empty. */
void ucm_wakeup_clear(struct ucm_wakeup *wakeup);

/* Answers FI_GETWAIT and FI_GETWAITOBJ for a queue opened with @wait_obj that waits on @fd. */
int ucm_wait_control(enum fi_wait_obj wait_obj, int fd, int command, void *arg);

#endif
