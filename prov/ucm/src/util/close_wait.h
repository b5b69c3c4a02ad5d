/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How long closing may wait for a peer that shows no progress. All closes of the process draw on
 * one allowance, so that closing many stuck endpoints takes about as long as closing one. The
 * allowance grows back while nothing waits. Times are in microseconds. Thread-safe.
 */
#ifndef UCM_UTIL_CLOSE_WAIT_H
#define UCM_UTIL_CLOSE_WAIT_H

#include "util/os.h"

/* Longer than the default ack timeout of 2.15 s, so that a lost last packet is sent again. */
#define UCM_CLOSE_SILENCE (2300 * UCM_MSEC)
/* The limit on one close whose peer does make progress. */
#define UCM_CLOSE_MAX (10 * UCM_SECOND)
/* How long exit() waits for a lock or a thread, which the exiting thread itself may be blocking. */
#define EXIT_WAIT (500 * UCM_MSEC)

/* At most UCM_CLOSE_SILENCE, and never so little that a peer that keeps up is cut off. */
uint64_t ucm_close_wait_allowed(uint64_t now);
/* A close has waited for @waited, until @now, and got nothing. */
void ucm_close_wait_charge(uint64_t waited, uint64_t now);

#endif
