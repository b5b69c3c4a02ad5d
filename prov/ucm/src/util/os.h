/* SPDX-License-Identifier: BSD-2-Clause */
/* The clock, threads and wake-up descriptors. None of them disturbs the application's signals. */
#ifndef UCM_UTIL_OS_H
#define UCM_UTIL_OS_H

#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

uint64_t ucm_now(void);
/* The end of a libfabric timeout in milliseconds, of which a negative one never ends. */
uint64_t ucm_deadline(int timeout);
void ucm_sleep(uint64_t duration);
/*
 * poll(2) until @deadline. Returns the number of ready descriptors or a negative errno. Unlike
 * ucm_sleep() it asserts nothing about locks, since exit() may call it with any of them held.
 */
int ucm_poll(struct pollfd *fds, size_t count, uint64_t deadline);

/*
 * The same, as the one cancellation point of a call that has deferred cancellation: @cancel_state
 * is what ucm_cancel_defer() gave. A thread that is cancelled here first calls @abandon(@arg).
 */
int ucm_poll_cancellable(struct pollfd *fds, size_t count, uint64_t deadline, int cancel_state,
                         void (*abandon)(void *arg), void *arg);

/* How often this process's threads have lost their processor while they could run. */
uint64_t ucm_preemptions(void);

/* Starts a thread that blocks every signal. Returns 0 or a negative errno. */
int ucm_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);
/* Returns false if the thread has not ended by @deadline. */
bool ucm_thread_join_by(pthread_t thread, uint64_t deadline);

/* A descriptor that is readable from raise to clear. Open returns it or a negative errno. */
int ucm_signal_open(void);
void ucm_signal_raise(int fd);
void ucm_signal_clear(int fd);

/* A descriptor that is readable from the time last set, which must not be 0. */
int ucm_alarm_open(void);
void ucm_alarm_set(int fd, uint64_t time);

/* These return 0 or a negative errno. */
int ucm_set_nonblocking(int fd);
int ucm_random(void *buf, size_t len);

#endif
