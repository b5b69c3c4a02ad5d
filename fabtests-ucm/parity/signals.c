/* SPDX-License-Identifier: BSD-2-Clause */
/* A process that is told to end, and threads that are cancelled, inside the provider. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "parity.h"

#define EXITS 4

static void exit_handler(int signal)
{
	exit(EXIT_SUCCESS); /* NOLINT(bugprone-signal-handler,cert-sig30-c): what programs do */
}

static void poll_until_signalled(struct peer *parent)
{
	static struct pair pair;
	struct completion got;
	struct event event;

	pair_listen(&pair);
	parity_connect(&pair);
	CHECK(signal(SIGTERM, exit_handler) != SIG_ERR);
	peer_sync(parent);
	for (;;)
		CHECK(!next_event(pair.server.eq, 0, &event) &&
		      !next_completion(pair.server.cq, 0, &got));
}

PARITY(exit_from_a_signal_handler_ends_the_process, "", .concurrent = true)
{
	for (int i = 0; i < EXITS; i++) {
		struct peer child = peer_start(poll_until_signalled);

		peer_sync(&child);
		sleep_ms(20);
		OK(kill(child.pid, SIGTERM));
		/* Its end of the channel closes when it is gone. */
		CHECK_EQ(poll(&(struct pollfd){ child.fd, POLLIN, 0 }, 1, PATIENCE_MS), 1);
		peer_join(&child);
	}
}

static void *wait_for_event(void *node)
{
	struct event event;

	next_event(((struct node *)node)->eq, -1, &event);
	FAIL("an event came");
}

static void *wait_for_completion(void *node)
{
	struct completion got;

	next_completion(((struct node *)node)->cq, -1, &got);
	FAIL("a completion came");
}

static void start_and_cancel(void *(*wait)(void *), struct node *node, unsigned int after_ms)
{
	pthread_t thread;
	void *result;

	OK(pthread_create(&thread, NULL, wait, node));
	sleep_ms(after_ms);
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}

/* The server only sleeps on the descriptor, so the request depends on the provider's own thread. */
static void connect_to_sleeping_server(struct pair *pair)
{
	struct pollfd wait = { .events = POLLIN };

	OK(fi_control(&pair->server.eq->fid, FI_GETWAIT, &wait.fd));
	OK(fi_trywait(pair->server.fabric, (struct fid *[]){ &pair->server.eq->fid }, 1));
	pair->client_ep = parity_connect_to(&pair->client, &pair->name);
	for (const uint64_t until = now_ms() + PATIENCE_MS; !poll(&wait, 1, 10);) {
		struct event event;

		CHECK(!next_event(pair->client.eq, 0, &event) && now_ms() < until);
	}
	pair->server_ep = accept_next(&pair->server);
	pair_await(pair);
}

PARITY(requests_arrive_after_a_waiting_thread_is_cancelled, "", .on = TWO, .concurrent = true)
{
	struct pair pair;

	pair_listen(&pair);
	start_and_cancel(wait_for_event, &pair.server, 500);
	start_and_cancel(wait_for_completion, &pair.server, 500);
	connect_to_sleeping_server(&pair);
	pair_exchange(&pair);
	pair_close(&pair);
}

/* verbs can be cancelled while it holds a queue's lock. */
TEST(a_thread_may_be_cancelled_at_any_moment_of_a_wait, .on = TWO, .concurrent = true)
{
	struct pair pair;

	pair_listen(&pair);
	for (unsigned int round = 0; round < 12; round++) {
		start_and_cancel(wait_for_event, &pair.server, round % 3);
		start_and_cancel(wait_for_completion, &pair.server, round % 3);
		connect_to_sleeping_server(&pair);
		pair_exchange(&pair);
		CLOSE(pair.server_ep);
		pair.server_ep = NULL;
		pair_disconnect(&pair);
	}
	pair_close(&pair);
}
