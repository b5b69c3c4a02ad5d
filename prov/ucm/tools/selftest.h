/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef FI_UCM_SELFTEST_H
#define FI_UCM_SELFTEST_H

#include "session.h"

/* Connects an open session to itself and sends a message. *@time is the connect's microseconds. */
int selftest(struct session *session, uint64_t *time);

#endif
