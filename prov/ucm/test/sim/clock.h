/* SPDX-License-Identifier: BSD-2-Clause */
/* A fake clock, and the tasks that wait for it. */
#ifndef UCM_TEST_CLOCK_H
#define UCM_TEST_CLOCK_H

#include "base/timer.h"
#include "host.h"

struct task {
	struct ucm_timer timer;
	void (*run)(struct task *task);
};

/* A datagram on its way. */
struct packet {
	struct task task;
	STAILQ_ENTRY(packet) entry;
	void *node; /* the receiver */
	uint32_t from;
	uint32_t len;
	uint8_t bytes[UCM_CM_DATAGRAM_MAX];
};

struct clock {
	uint64_t now;
	struct ucm_timers tasks;
};

/* Moves @task if it is already waiting. UCM_NEVER cancels it. */
void clock_at(struct clock *clock, struct task *task, uint64_t time);
/* Runs the next task that is due by @limit. If there is none, returns false. */
bool clock_step(struct clock *clock, uint64_t limit);

/* The receiver frees it with test_free(). */
struct packet *packet_new(void *node, uint32_t from, const void *bytes, size_t len);
void packet_receive(const struct packet *packet, struct host *host);

#endif
