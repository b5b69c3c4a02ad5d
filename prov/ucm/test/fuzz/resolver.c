/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Input chooses the resolver's calls, the time, and what its sockets do. This file stands in for
 * the sockets. Every look-up must end once, and no answer may be longer than its question.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "fuzz.h"
#include "resolver/resolver.h"
#include "resolver/udp.h"
#include "util/os.h"

static const struct ucm_addr answer = { .qpn = 17, .pkey = UCM_PKEY_DEFAULT };

static struct world {
	const uint8_t *input;
	size_t left;
	uint64_t now;
	struct ucm_resolver *resolver;
	struct ucm_service *services[4];
	struct ucm_lookup lookups[8];
	bool waiting[8];
	uint8_t sent[4][UCM_RESOLVER_DATAGRAM];
	size_t sent_count;
} world;

/* 0 once the input is used up, which every choice below takes for "nothing happens". */
static uint8_t choose(void)
{
	if (!world.left)
		return 0;
	world.left--;
	return *world.input++;
}

/* A pipe with no reader always has an error to report, so the resolver always reads. */
static int open_socket(void)
{
	int ends[2];

	if (choose() == UINT8_MAX || pipe(ends))
		return -EMFILE;
	close(ends[0]);
	return ends[1];
}

int ucm_udp_open_server(struct ucm_addr *plain)
{
	plain->port += !plain->port;
	return open_socket();
}

int ucm_udp_open_client(bool ipv4)
{
	return open_socket();
}

void ucm_udp_close(int fd)
{
	close(fd);
}

bool ucm_udp_destination(struct ucm_udp_packet *packet, uint8_t ip[16])
{
	return false;
}

int ucm_udp_send(int fd, const struct ucm_addr *to, const uint8_t data[UCM_RESOLVER_DATAGRAM])
{
	memcpy(world.sent[world.sent_count++ % ARRAY_SIZE(world.sent)], data,
	       UCM_RESOLVER_DATAGRAM);
	return choose() == UINT8_MAX ? -ENETUNREACH : 0;
}

/* A recent question or its answer, perhaps damaged. Input alone could never guess a nonce. */
bool ucm_udp_receive(int fd, struct ucm_udp_packet *packet)
{
	const uint8_t choice = choose();
	struct ucm_resolver_msg msg;

	if (!(choice & 1))
		return false;
	packet->len = sizeof(packet->data);
	memcpy(packet->data, world.sent[choose() % ARRAY_SIZE(world.sent)], packet->len);
	if (choice & 2 && !ucm_resolver_decode(packet->data, packet->len, &msg)) {
		msg.op = UCM_RESOLVER_ANSWER;
		msg.name = answer;
		ucm_resolver_encode(&msg, packet->data);
	}
	for (int damage = choice >> 4; damage; damage--) {
		const size_t at = choose() % sizeof(packet->data);

		packet->data[at] = choose();
	}
	if (choice & 4)
		packet->len = choose() % sizeof(packet->data);
	return true;
}

bool ucm_udp_receive_bounce(int fd, struct ucm_udp_packet *packet, int *err)
{
	*err = choose() & 1 ? -ECONNREFUSED : -EHOSTUNREACH;
	return ucm_udp_receive(fd, packet);
}

int ucm_udp_reply(int fd, struct ucm_udp_packet *packet)
{
	if (packet->len < UCM_RESOLVER_DATAGRAM)
		abort();
	return choose() == UINT8_MAX ? -EPERM : 0;
}

static void check_answer(const struct ucm_addr *native)
{
	if (!ucm_addr_is_native(native) || !native->qpn || native->qpn > UCM_QPN_MAX)
		abort();
}

static void toggle_service(struct ucm_service **service, struct ucm_addr plain)
{
	if (*service) {
		ucm_resolver_withdraw(world.resolver, *service);
		*service = NULL;
	} else if (!ucm_resolver_publish(world.resolver, &plain, choose() & 1, service) &&
	           choose() & 1) {
		*ucm_service_answer(*service) = answer;
	}
}

static void make_call(void)
{
	const uint8_t call = choose(), name = choose();
	const size_t i = call / 8 % ARRAY_SIZE(world.lookups);
	struct ucm_addr plain = { .port = name % 4 }, native;

	if (name & 4)
		ucm_gid_from_ipv4((const uint8_t[4]){ 0, 0, 0, name >> 6 }, plain.gid);
	if (call % 8 == 1) {
		ucm_resolver_forget(world.resolver, &plain);
	} else if (call % 8 == 2) {
		ucm_resolver_cancel(world.resolver, &world.lookups[i]);
		world.waiting[i] = false;
	} else if (call % 8 == 3) {
		toggle_service(&world.services[i % ARRAY_SIZE(world.services)], plain);
	} else if (call % 8 > 3 && !world.waiting[i]) {
		const int err = ucm_resolver_lookup(world.resolver, &plain, &world.lookups[i],
		                                    world.now, &native);

		world.waiting[i] = err == -EINPROGRESS;
		if (!err)
			check_answer(&native);
	}
}

static void on_done(struct ucm_lookup *lookup, int err, const struct ucm_addr *native)
{
	if (!world.waiting[lookup - world.lookups])
		abort();
	world.waiting[lookup - world.lookups] = false;
	if (!err)
		check_answer(native);
	make_call();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ucm_counters counters = { 0 };

	world = (struct world){ .input = data, .left = size };
	for (size_t i = 0; i < ARRAY_SIZE(world.lookups); i++)
		world.lookups[i].done = on_done;
	if (ucm_resolver_create(&counters, &world.resolver))
		abort();

	while (world.left) {
		make_call();
		world.now += 4 * UCM_MSEC * choose();
		ucm_resolver_progress(world.resolver, world.now);
	}
	while (ucm_resolver_next_timer(world.resolver) != UCM_NEVER) {
		world.now += UCM_SECOND;
		ucm_resolver_progress(world.resolver, world.now);
	}
	if (memchr(world.waiting, true, sizeof(world.waiting)))
		abort();

	for (size_t i = 0; i < ARRAY_SIZE(world.services); i++) {
		if (world.services[i])
			ucm_resolver_withdraw(world.resolver, world.services[i]);
	}
	ucm_resolver_destroy(world.resolver);
	return 0;
}
