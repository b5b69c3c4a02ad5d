/* SPDX-License-Identifier: BSD-2-Clause */
#include "host.h"

#include <string.h>

#include "../check.h"
#include "base/macros.h"

#define NAME_LEN 46 /* a native name, an IP address and a port */

static uint64_t now(void *host)
{
	return ((struct host *)host)->clock->now;
}

static void wake(void *arg, uint64_t due)
{
	struct host *host = arg;

	clock_at(host->clock, &host->timer, due);
}

static void *buffer(void *host)
{
	static uint8_t bytes[2 * UCM_RDM_CONN_PACKET_MAX]; /* a test may add to a packet */

	return bytes;
}

static bool identify(void *host, const void *from, const void *name, size_t name_len,
                     struct ucm_rdm_addr *addr)
{
	addr->qpn = *(const uint32_t *)from;
	return !name || (name_len == NAME_LEN && !memcmp(name, from, sizeof(uint32_t)));
}

static int route(void *host, struct ucm_rdm_peer *peer)
{
	return 0;
}

static void peer_close(void *host, struct ucm_rdm_peer *peer)
{
}

const struct ucm_rdm_actions host_actions = {
	.now = now,
	.wake = wake,
	.buffer = buffer,
	.identify = identify,
	.route = route,
	.peer_close = peer_close,
};

struct ucm_rdm_config host_config(uint32_t number, uint64_t seed, uint64_t *counters)
{
	struct ucm_rdm_config config = {
		.seed = { seed, number },
		.name_len = NAME_LEN,
		.mtu = 1024,
		.recv_depth = UCM_RDM_DEFAULT_RECV_DEPTH,
		.eager_size = UCM_RDM_DEFAULT_EAGER_SIZE,
		.queue_size = UCM_RDM_DEFAULT_QUEUE_SIZE,
		.keepalive = 20000,
		.unexpected_max = UCM_RDM_DEFAULT_UNEXPECTED,
		.counters = counters,
		.conn_packet = UCM_RDM_DEFAULT_CONN_PACKET,
	};

	memcpy(config.name, &number, sizeof(number));
	return config;
}

void host_expire(struct task *timer)
{
	struct host *host = ucm_container_of(timer, struct host, timer);

	ucm_rdm_expire(host->rdm);
	check(ucm_rdm_next_timer(host->rdm) > host->clock->now, "expire leaves no timer due");
	clock_at(host->clock, timer, ucm_rdm_next_timer(host->rdm));
}

int host_start(struct host *host, const struct ucm_rdm_config *config,
               const struct ucm_rdm_actions *actions)
{
	if (!host->timer.run)
		host->timer.run = host_expire;
	return ucm_rdm_create(config, actions, host, &host->rdm);
}

void host_stop(struct host *host)
{
	ucm_rdm_destroy(host->rdm);
	host->rdm = NULL;
	clock_at(host->clock, &host->timer, UCM_NEVER);
}

int host_peer(struct host *host, uint32_t number, struct ucm_rdm_peer **peer)
{
	return ucm_rdm_peer_get(host->rdm, &(struct ucm_rdm_addr){ .qpn = number }, peer);
}
