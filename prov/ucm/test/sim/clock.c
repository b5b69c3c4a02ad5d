/* SPDX-License-Identifier: BSD-2-Clause */
#include "clock.h"

#include <string.h>

#include "base/macros.h"
#include "heap.h"

void clock_at(struct clock *clock, struct task *task, uint64_t time)
{
	if (time == UCM_NEVER)
		ucm_timer_cancel(&clock->tasks, &task->timer);
	else
		ucm_timer_arm(&clock->tasks, &task->timer, MAX(time, clock->now));
}

bool clock_step(struct clock *clock, uint64_t limit)
{
	struct ucm_timer *timer = ucm_timers_pop(&clock->tasks, limit);
	struct task *task;

	if (!timer)
		return false;
	clock->now = timer->due;
	task = ucm_container_of(timer, struct task, timer);
	task->run(task);
	return true;
}

struct packet *packet_new(void *node, uint32_t from, const void *bytes, size_t len)
{
	struct packet *packet = test_alloc(sizeof(*packet));

	packet->node = node;
	packet->from = from;
	packet->len = (uint32_t)len;
	memcpy(packet->bytes, bytes, len);
	return packet;
}

void packet_receive(const struct packet *packet, struct host *host)
{
	struct ucm_cm_route from = host_route(packet->from, host->number);

	/* A completion names its source in one way only. */
	if (host->config.lid_routed)
		memset(from.gid, 0, sizeof(from.gid));
	else
		from.lid = 0;
	ucm_cm_receive(host->cm, &from, packet->bytes, packet->len, *host->clock);
}
