/* SPDX-License-Identifier: BSD-2-Clause */
/* The resolver on real loopback sockets, with a clock that the test moves. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/macros.h"
#include "names.h"
#include "resolver/cache.h"
#include "resolver/resolver.h"
#include "resolver/udp.h"
#include "util/os.h"
#include "util/parse.h"

#define ANSWER "ucm://[fe80::1]:7/0x123456/9/0x8002/3"
#define PATIENCE (30 * UCM_SECOND)

struct asker {
	struct ucm_lookup lookup;
	unsigned int calls;
	unsigned int turn;
	int err;
	struct ucm_addr native;
	void (*then)(struct asker *asker);
};

static struct ucm_counters counters;
static struct ucm_resolver *resolver;
static uint64_t now = UCM_SECOND;
static unsigned int turns;

static void set_up(void)
{
	cr_assert_eq(ucm_resolver_create(&counters, &resolver), 0);
}

static void tear_down(void)
{
	cr_assert_eq(ucm_resolver_next_timer(resolver), UCM_NEVER);
	ucm_resolver_destroy(resolver);
}

TestSuite(resolver, .init = set_up, .fini = tear_down);

static void on_done(struct ucm_lookup *lookup, int err, const struct ucm_addr *native)
{
	struct asker *asker = ucm_container_of(lookup, struct asker, lookup);

	cr_assert_null(lookup->entry);
	asker->calls++;
	asker->turn = ++turns;
	asker->err = err;
	if (!err)
		asker->native = *native;
	if (asker->then)
		asker->then(asker);
}

static int ask(struct asker *asker, struct ucm_addr plain)
{
	*asker = (struct asker){ .lookup.done = on_done };
	return ucm_resolver_lookup(resolver, &plain, &asker->lookup, now, &asker->native);
}

static void await_readable(int fd)
{
	struct pollfd ready = { .fd = fd, .events = POLLIN };

	cr_assert_eq(ucm_poll(&ready, 1, ucm_now() + PATIENCE), 1);
}

/* The clock stands still, so what happens needs no resend. */
static void step(void)
{
	await_readable(ucm_resolver_fd(resolver));
	ucm_resolver_progress(resolver, now);
}

static void step_to_timer(void)
{
	now = MAX(now, ucm_resolver_next_timer(resolver));
	ucm_resolver_progress(resolver, now);
}

static int finish(const struct asker *asker)
{
	while (!asker->calls)
		step();
	cr_assert_eq(asker->calls, 1);
	return asker->err;
}

static void expect_answer(struct ucm_addr plain, const char *text)
{
	struct asker asker;

	cr_assert_eq(ask(&asker, plain), -EINPROGRESS);
	cr_assert_eq(finish(&asker), 0);
	cr_assert(same_name(asker.native, native_name(text)));
}

static struct ucm_service *publish(struct ucm_addr *plain)
{
	struct ucm_service *service;
	const int err = ucm_resolver_publish(resolver, plain, false, &service);

	if (!ucm_gid_is_ipv4(plain->gid) && (err == -EAFNOSUPPORT || err == -EADDRNOTAVAIL))
		cr_skip_test("this machine has no IPv6 loopback");
	cr_assert_eq(err, 0);
	cr_assert_neq(plain->port, 0);
	*ucm_service_answer(service) = native_name(ANSWER);
	return service;
}

/* A socket for the test to play the other side on. */
static int open_peer(const char *ip, struct ucm_addr *plain)
{
	int fd;

	*plain = plain_name(ip, 0);
	fd = ucm_udp_open_server(plain);
	cr_assert_geq(fd, 0);
	return fd;
}

static struct ucm_resolver_msg peer_read(int fd, struct ucm_udp_packet *packet)
{
	struct ucm_resolver_msg msg;

	await_readable(fd);
	cr_assert(ucm_udp_receive(fd, packet));
	cr_assert_eq(ucm_resolver_decode(packet->data, packet->len, &msg), 0);
	return msg;
}

static void peer_answer(int fd, struct ucm_udp_packet *packet, uint64_t nonce)
{
	const struct ucm_resolver_msg msg = { UCM_RESOLVER_ANSWER, nonce, native_name(ANSWER) };

	ucm_resolver_encode(&msg, packet->data);
	cr_assert_eq(ucm_udp_reply(fd, packet), 0);
}

static void peer_send(int fd, struct ucm_addr to, const void *data, size_t len)
{
	union ucm_sockaddr raw;
	const socklen_t raw_len = (socklen_t)ucm_addr_encode(&to, true, &raw);

	cr_assert_eq(sendto(fd, data, len, 0, &raw.sa, raw_len), (ssize_t)len);
}

/* Counts the open descriptors that have all of @flags. */
static size_t count_fds(int flags)
{
	DIR *dir = opendir("/proc/self/fd");
	const struct dirent *entry;
	size_t count = 0;
	uint64_t fd;

	cr_assert_not_null(dir);
	while ((entry = readdir(dir)))
		count += !ucm_parse_number(entry->d_name, INT32_MAX, &fd) &&
		         (fcntl((int)fd, F_GETFD) & flags) == flags;
	closedir(dir);
	return count;
}

Test(resolver, the_datagram_is_as_released)
{
	static const uint8_t expected[UCM_RESOLVER_DATAGRAM] = {
		'u', 'C',  'M',  'R',      1, 2,    0,    0,    1, 2, 3, 4, 5,    6,    7,
		8,   0xfe, 0x80, [31] = 1, 0, 0x12, 0x34, 0x56, 0, 7, 0, 9, 0x80, 0x02, 3,
	};
	const struct ucm_resolver_msg msg = { UCM_RESOLVER_ANSWER, 0x0102030405060708,
		                              native_name(ANSWER) };
	uint8_t datagram[UCM_RESOLVER_DATAGRAM];

	ucm_resolver_encode(&msg, datagram);
	cr_assert_arr_eq(datagram, expected, sizeof(expected));
}

Test(resolver, descriptors_come_on_first_use_and_close_on_exec)
{
	struct ucm_addr plain = plain_name("127.0.0.1", 0);
	const size_t before = count_fds(0), closing_before = count_fds(FD_CLOEXEC);
	struct ucm_service *service;

	ucm_resolver_progress(resolver, now);
	cr_assert_eq(ucm_resolver_fd(resolver), -1);
	service = publish(&plain);
	expect_answer(plain, ANSWER);
	cr_assert_eq(count_fds(0), before + 3);
	cr_assert_eq(count_fds(FD_CLOEXEC), closing_before + 3);
	ucm_resolver_withdraw(resolver, service);
}

static void life_of_a_server(const char *ip)
{
	struct ucm_addr plain = plain_name(ip, 0);
	struct ucm_service *service = publish(&plain);
	struct asker asker;

	expect_answer(plain, ANSWER);
	ucm_resolver_withdraw(resolver, service);
	cr_assert_eq(ask(&asker, plain), 0);
	cr_assert(same_name(asker.native, native_name(ANSWER)));

	ucm_resolver_forget(resolver, &plain);
	cr_assert_eq(ask(&asker, plain), -EINPROGRESS);
	cr_assert_eq(finish(&asker), -ECONNREFUSED);

	service = publish(&plain);
	*ucm_service_answer(service) = native_name("ucm://[::5]:6/7");
	expect_answer(plain, "ucm://[::5]:6/7");
	ucm_resolver_withdraw(resolver, service);
	cr_assert_eq(counters.resolver_questions, 3);
	cr_assert_eq(counters.resolver_answers, 2);
	cr_assert_eq(counters.resolver_cache_hits, 1);
	cr_assert_eq(counters.drop_resolver, 0);
}

Test(resolver, found_then_refused_then_found_again_over_ipv4)
{
	life_of_a_server("127.0.0.1");
}

Test(resolver, found_then_refused_then_found_again_over_ipv6)
{
	life_of_a_server("::1");
}

Test(resolver, a_wildcard_serves_both_families)
{
	struct ucm_addr loopback = plain_name("::1", 0), any = plain_name("0.0.0.0", 0);
	struct ucm_service *service;

	ucm_resolver_withdraw(resolver, publish(&loopback));
	service = publish(&any);
	expect_answer(plain_name("127.0.0.1", any.port), ANSWER);
	expect_answer(plain_name("::1", any.port), ANSWER);
	ucm_resolver_withdraw(resolver, service);
}

Test(resolver, a_wildcard_answers_from_the_address_asked_and_no_longer_than_the_question)
{
	const struct ucm_resolver_msg question = { .op = UCM_RESOLVER_QUESTION, .nonce = 5 };
	struct ucm_addr any = plain_name("0.0.0.0", 0), own, source;
	struct ucm_service *service = publish(&any);
	const int fd = open_peer("127.0.0.1", &own);
	uint8_t datagram[1000] = { 0 };
	struct ucm_udp_packet packet;

	/* As a later version might ask. */
	ucm_resolver_encode(&question, datagram);
	datagram[4] = 9;
	peer_send(fd, plain_name("127.0.0.77", any.port), datagram, sizeof(datagram));
	step();
	await_readable(fd);
	cr_assert_eq(recv(fd, datagram, sizeof(datagram), MSG_PEEK), UCM_RESOLVER_DATAGRAM);
	cr_assert_eq(datagram[4], 1);
	cr_assert_eq(peer_read(fd, &packet).nonce, 5);
	cr_assert_eq(ucm_addr_decode(&packet.peer, packet.peer_len, &source), 0);
	cr_assert(same_name(source, plain_name("127.0.0.77", any.port)));
	ucm_resolver_withdraw(resolver, service);
}

Test(resolver, a_broadcast_question_gets_no_answer)
{
	const struct ucm_resolver_msg question = { .op = UCM_RESOLVER_QUESTION };
	struct ucm_addr any = plain_name("0.0.0.0", 0), own;
	struct ucm_service *service = publish(&any);
	const int fd = open_peer("127.0.0.1", &own), on = 1;
	uint8_t datagram[UCM_RESOLVER_DATAGRAM];

	cr_assert_eq(setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &on, sizeof(on)), 0);
	ucm_resolver_encode(&question, datagram);
	peer_send(fd, plain_name("127.255.255.255", any.port), datagram, sizeof(datagram));
	step();
	cr_assert(counters.drop_resolver == 1 && counters.resolver_answers == 0);
	ucm_resolver_withdraw(resolver, service);
}

Test(resolver, a_service_counts_and_ignores_what_is_no_question)
{
	struct ucm_resolver_msg msg = { UCM_RESOLVER_ANSWER, 1, native_name(ANSWER) };
	struct ucm_addr plain = plain_name("127.0.0.1", 0), own;
	struct ucm_service *service = publish(&plain);
	const int fd = open_peer("127.0.0.1", &own);
	uint8_t datagram[UCM_RESOLVER_DATAGRAM];

	ucm_resolver_encode(&msg, datagram);
	peer_send(fd, plain, datagram, sizeof(datagram));
	msg.op = UCM_RESOLVER_QUESTION;
	for (size_t byte = 0; byte < 6; byte++) {
		ucm_resolver_encode(&msg, datagram);
		datagram[byte] = 0;
		peer_send(fd, plain, datagram, sizeof(datagram));
	}
	ucm_resolver_encode(&msg, datagram);
	peer_send(fd, plain, datagram, sizeof(datagram) - 1);
	peer_send(fd, plain, datagram, 0);
	while (counters.drop_resolver < 9)
		step();
	cr_assert_eq(counters.resolver_answers, 0);
	expect_answer(plain, ANSWER);
	ucm_resolver_withdraw(resolver, service);
}

Test(resolver, a_port_is_shared_only_on_request)
{
	struct ucm_addr plain = plain_name("0.0.0.0", 0), again;
	struct ucm_service *first = publish(&plain), *second = NULL;

	again = plain_name("::", plain.port);
	cr_assert_eq(ucm_resolver_publish(resolver, &again, false, &second), -EADDRINUSE);
	cr_assert_eq(ucm_resolver_publish(resolver, &again, true, &second), 0);
	cr_assert_eq(first, second);
	ucm_resolver_withdraw(resolver, first);
	expect_answer(plain_name("127.0.0.1", plain.port), ANSWER);
	ucm_resolver_withdraw(resolver, second);
	ucm_resolver_withdraw(resolver, publish(&plain));
}

Test(resolver, names_that_cannot_be_asked_or_served)
{
	struct ucm_addr native = native_name("ucm://[::1]:7/8");
	struct ucm_service *service;
	struct asker asker;

	cr_assert_eq(ask(&asker, native), -EINVAL);
	cr_assert_eq(ask(&asker, plain_name("127.0.0.1", 0)), -EINVAL);
	cr_assert_null(asker.lookup.entry);
	cr_assert_eq(ucm_resolver_publish(resolver, &native, false, &service), -EINVAL);
}

Test(resolver, silence_is_met_with_backoff_and_ends_in_one_timeout)
{
	const uint64_t start = now;
	struct ucm_addr plain;
	struct asker asker;
	uint64_t last_wait = 0;

	open_peer("127.0.0.1", &plain);
	cr_assert_eq(ask(&asker, plain), -EINPROGRESS);
	while (!asker.calls) {
		const uint64_t wait = ucm_resolver_next_timer(resolver) - now;
		const uint64_t sent = counters.resolver_questions;

		cr_assert(wait >= last_wait && wait < UCM_SECOND);
		last_wait = wait;
		ucm_resolver_progress(resolver, now + wait - 1);
		cr_assert_eq(counters.resolver_questions, sent);
		step_to_timer();
	}
	cr_assert_eq(asker.err, -ETIMEDOUT);
	cr_assert(counters.resolver_questions >= 56 && counters.resolver_questions <= 72);
	cr_assert(now - start >= 30 * UCM_SECOND && now - start < 31 * UCM_SECOND);
}

/* Asks a port that refuses, and returns how long the question was held back. */
static uint64_t refusal_delay(struct ucm_addr plain)
{
	const uint64_t start = now, sent = counters.resolver_questions;
	struct asker asker;

	cr_assert_eq(ask(&asker, plain), -EINPROGRESS);
	if (counters.resolver_questions == sent)
		step_to_timer();
	cr_assert_eq(finish(&asker), -ECONNREFUSED);
	cr_assert_eq(counters.resolver_questions, sent + 1);
	return now - start;
}

Test(resolver, a_run_of_refusals_is_met_with_backoff_until_a_pause)
{
	struct ucm_addr plain;
	uint64_t last;

	/* The port is held on another address, so that no other test can take it as a wildcard. */
	open_peer("127.0.0.2", &plain);
	plain = plain_name("127.0.0.3", plain.port);
	cr_assert_eq(refusal_delay(plain) + refusal_delay(plain), 0);
	last = refusal_delay(plain);
	cr_assert(last > 0 && last < 20 * UCM_MSEC);
	for (int i = 0; i < 10; i++) {
		const uint64_t delay = refusal_delay(plain);

		cr_assert_eq(delay, i < 5 ? 2 * last : last);
		last = delay;
	}
	now += 3 * UCM_SECOND;
	cr_assert_eq(refusal_delay(plain) + refusal_delay(plain), 0);
}

Test(resolver, a_process_that_was_stopped_still_gets_its_answer)
{
	struct ucm_udp_packet packet;
	struct ucm_addr plain;
	const int fd = open_peer("127.0.0.1", &plain);
	struct asker asker;

	ask(&asker, plain);
	peer_read(fd, &packet);
	now += 3600 * UCM_SECOND;
	ucm_resolver_progress(resolver, now);
	peer_answer(fd, &packet, peer_read(fd, &packet).nonce);
	cr_assert_eq(finish(&asker), 0);
}

Test(resolver, an_answer_needs_the_nonce_and_a_usable_name)
{
	struct ucm_udp_packet packet;
	struct ucm_addr plain;
	const int fd = open_peer("127.0.0.1", &plain);
	struct ucm_resolver_msg msg;
	struct asker asker;

	ask(&asker, plain);
	msg = peer_read(fd, &packet);
	cr_assert_eq(ucm_udp_reply(fd, &packet), 0);
	peer_answer(fd, &packet, msg.nonce ^ 1);
	msg.op = UCM_RESOLVER_ANSWER;
	msg.name = plain;
	ucm_resolver_encode(&msg, packet.data);
	cr_assert_eq(ucm_udp_reply(fd, &packet), 0);
	while (counters.drop_resolver < 3)
		step();
	cr_assert_eq(asker.calls, 0);

	peer_answer(fd, &packet, msg.nonce);
	cr_assert_eq(finish(&asker), 0);
	ucm_resolver_forget(resolver, &plain);
	ask(&asker, plain);
	cr_assert_neq(peer_read(fd, &packet).nonce, msg.nonce);
	ucm_resolver_cancel(resolver, &asker.lookup);
}

static void cancel_next(struct asker *asker)
{
	ucm_resolver_cancel(resolver, &asker[1].lookup);
}

Test(resolver, callers_share_a_question_hear_in_order_and_may_cancel_each_other)
{
	struct ucm_addr plain = plain_name("127.0.0.1", 0);
	struct ucm_service *service = publish(&plain);
	struct asker askers[5];

	for (size_t i = 0; i < ARRAY_SIZE(askers); i++)
		cr_assert_eq(ask(&askers[i], plain), -EINPROGRESS);
	ucm_resolver_cancel(resolver, &askers[0].lookup);
	ucm_resolver_cancel(resolver, &askers[0].lookup);
	askers[1].then = askers[3].then = cancel_next;
	cr_assert_eq(finish(&askers[3]), 0);
	cr_assert(askers[1].turn == 1 && askers[3].turn == 2 && turns == 2);
	cr_assert_eq(counters.resolver_questions, 1);
	ucm_resolver_withdraw(resolver, service);
}

/* Each address of 127.0.0.0/8 is a peer, and every other one has a port that refuses. */
Test(resolver, thousands_of_peers_share_one_socket)
{
	enum {
		PEERS = 4000
	};
	static struct asker askers[PEERS];
	struct ucm_addr any = plain_name("0.0.0.0", 0), elsewhere;
	struct ucm_service *service = publish(&any);
	const int holder = open_peer("127.0.0.1", &elsewhere);
	const size_t fds = count_fds(0);

	for (unsigned int i = 0; i < PEERS; i++) {
		struct ucm_addr plain = plain_name("127.1.0.0", i % 2 ? elsewhere.port : any.port);

		plain.gid[14] = (uint8_t)(i >> 8);
		plain.gid[15] = (uint8_t)i;
		cr_assert_eq(ask(&askers[i], plain), -EINPROGRESS);
	}
	cr_assert_eq(count_fds(0), fds + 1);
	while (turns < PEERS) {
		struct pollfd ready = { .fd = ucm_resolver_fd(resolver), .events = POLLIN };

		if (poll(&ready, 1, 10))
			step();
		else
			step_to_timer();
	}
	for (unsigned int i = 0; i < PEERS; i++)
		cr_assert_eq(finish(&askers[i]), i % 2 ? -ECONNREFUSED : 0, "%u", i);
	ucm_udp_close(holder);
	ucm_resolver_withdraw(resolver, service);
}

Test(resolver, the_cache_forgets_the_name_unused_for_longest)
{
	const struct ucm_addr native = native_name(ANSWER);
	struct ucm_name_cache cache;
	struct ucm_addr plain = { 0 }, found;

	ucm_name_cache_init(&cache);
	for (plain.scope = 0; plain.scope <= UCM_NAME_CACHE_MAX; plain.scope++) {
		ucm_name_cache_put(&cache, &plain, &native);
		cr_assert(ucm_name_cache_get(&cache, &(struct ucm_addr){ 0 }, &found));
	}
	cr_assert_not(ucm_name_cache_get(&cache, &(struct ucm_addr){ .scope = 1 }, &found));
	cr_assert(ucm_name_cache_get(&cache, &(struct ucm_addr){ .scope = 2 }, &found));
	ucm_name_cache_clear(&cache);
}
