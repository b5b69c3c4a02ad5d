/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers in other processes, which compute, stop, die, restart and exit. */
#include <signal.h>
#include <unistd.h>

#include "side.h"

#define KEEPALIVE_MS 3000
#define KEEPALIVE "FI_UCM_KEEPALIVE=3000"
/* The guest may stall, so a bound on time is only there to tell seconds from for ever. */
#define SLACK_MS 10000
#define LAST_WORDS 50

/* Makes no call until the parent says so, and then receives as many messages as it says. */
static void receiver(struct peer *parent)
{
	uint8_t *in = filled(LARGE_SIZE, 2);
	struct side side;
	size_t count;

	side_meet(&side, server_adapter, parent);
	for (peer_recv(parent, &count, sizeof(count)); count; count--) {
		OK(fi_recv(side.ep, in, LARGE_SIZE, NULL, side.peer, CTX(1)));
		CHECK(is_filled(in, expect_entry(&side, CTX(1), 0).cq.len, 1));
	}
	peer_sync(parent);
	side_close(&side);
	free(in);
}

static void receiver_finish(struct peer *peer, const struct side *side, size_t messages,
                            size_t pending)
{
	peer_send(peer, &messages, sizeof(messages));
	expect_each_once(side->node.cq, 0, 1, pending);
	peer_sync(peer);
	peer_join(peer);
}

/* Returns how many messages it took to be on RC if the test is for that path, and at least one. */
static size_t warm_up(const struct side *side)
{
	size_t count = 0;

	do {
		OK(fi_send(side->ep, NULL, 0, NULL, side->peer, CTX(1)));
		expect_entry(side, CTX(1), 0);
		sleep_ms(10);
		CHECK_LE(++count, PATIENCE_MS / 10);
	} while (getenv("FI_UCM_RDM_PROMOTE") && !counter(&side->node, "rdm_conn_packets_sent"));
	return count;
}

static void stopped_peer(bool met)
{
	struct peer peer = peer_start(receiver);
	uint8_t *out = filled(LARGE_SIZE, 1);
	struct side side;
	size_t earlier;

	side_meet(&side, client_adapter, &peer);
	earlier = met ? warm_up(&side) : 0;
	OK(kill(peer.pid, SIGSTOP));
	OK(fi_send(side.ep, out, LARGE_SIZE, NULL, side.peer, CTX(1)));
	OK(fi_send(side.ep, out, LARGE_SIZE, NULL, side.peer, CTX(2)));
	sleep_ms(2 * KEEPALIVE_MS);
	EVENTUALLY(counter(&side.node, "rdm_probes"));
	check_no_completion(side.node.cq);
	OK(kill(peer.pid, SIGCONT));
	receiver_finish(&peer, &side, earlier + 2, 2);
	side_close(&side);
	free(out);
}

TEST(a_stopped_peer_is_waited_for_ud, .on = TWO, .env = KEEPALIVE, .concurrent = true)
{
	stopped_peer(true);
}

TEST(a_stopped_peer_is_waited_for_rc, .on = TWO, .env = KEEPALIVE " " RC_AT_ONCE,
     .concurrent = true)
{
	stopped_peer(true);
}

TEST(a_peer_that_stopped_before_its_first_answer_is_waited_for, .env = KEEPALIVE,
     .concurrent = true)
{
	stopped_peer(false);
}

static void dead_peer(void)
{
	struct peer doomed = peer_start(receiver), healthy = peer_start(receiver);
	uint8_t *out = filled(LARGE_SIZE, 1);
	struct side side, other;
	struct name name;
	uint64_t killed_at;

	side_meet(&side, client_adapter, &doomed);
	warm_up(&side);
	peer_send(&healthy, &side.name, sizeof(side.name));
	peer_recv(&healthy, &name, sizeof(name));
	other = side;
	other.peer = av_add(side.av, &name);
	OK(fi_send(side.ep, out, LARGE_SIZE, NULL, other.peer, CTX(1)));
	OK(fi_send(side.ep, out, LARGE_SIZE, NULL, side.peer, CTX(2)));
	OK(fi_sendmsg(side.ep, &(struct fi_msg){ .addr = side.peer, .context = CTX(9) },
	              FI_DELIVERY_COMPLETE));
	expect_entry(&side, CTX(9), 0);

	peer_kill(&doomed);
	killed_at = now_ms();
	OK(fi_inject(side.ep, NULL, 0, side.peer));
	OK(fi_send(side.ep, out, 8, NULL, side.peer, CTX(3)));
	OK(fi_write(side.ep, out, 8, NULL, side.peer, 0, 0, CTX(4)));
	expect_each_once(side.node.cq, FI_ETIMEDOUT, 2, 3);
	CHECK_LE(now_ms() - killed_at, KEEPALIVE_MS + SLACK_MS);
	CHECK_EQ(counter(&side.node, "rdm_messages_lost"), 1);
	CHECK_EQ(logged("1 messages that were reported sent"), 1);
	receiver_finish(&healthy, &other, 1, 1);
	side_close(&side);
	free(out);
}

TEST(a_dead_peer_fails_its_own_operations_ud, .env = KEEPALIVE " " UD_ONLY, .concurrent = true)
{
	dead_peer();
}

TEST(a_dead_peer_fails_its_own_operations_rc, .env = KEEPALIVE " " RC_AT_ONCE, .concurrent = true)
{
	dead_peer();
}

/* Leaves a child behind, which must not keep its TCP port open. */
static void forker(struct peer *parent)
{
	struct side side;

	side_meet(&side, server_adapter, parent);
	if (fork())
		peer_sync(parent);
	pause();
}

TEST(a_child_does_not_make_its_dead_parent_look_stopped, .env = KEEPALIVE, .concurrent = true)
{
	struct peer peer = peer_start(forker);
	struct side side;

	side_meet(&side, client_adapter, &peer);
	peer_sync(&peer);
	warm_up(&side);
	peer_kill(&peer);
	OK(fi_send(side.ep, NULL, 0, NULL, side.peer, CTX(1)));
	expect_entry(&side, CTX(1), FI_ETIMEDOUT);
	side_close(&side);
}

/*
 * Has the port that the parent names, tells it that, and receives one message, whose data it tells.
 */
static void plain_server(struct peer *parent)
{
	char service[8];
	struct side side;
	uint64_t data;

	peer_recv(parent, service, sizeof(service));
	side_open_plain(&side, server_adapter, service);
	peer_send(parent, &side.name, sizeof(side.name));
	OK(fi_recv(side.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(1)));
	data = expect_entry(&side, CTX(1), 0).cq.data;
	peer_send(parent, &data, sizeof(data));
	peer_sync(parent);
	side_close(&side);
}

static void plain_server_take(const struct side *side, const struct peer *server, uint64_t data)
{
	uint64_t got;

	OK(fi_senddata(side->ep, NULL, 0, NULL, data, side->peer, CTX(1)));
	expect_entry(side, CTX(1), 0);
	peer_recv(server, &got, sizeof(got));
	CHECK_EQ(got, data);
}

TEST(a_restarted_peer_gets_none_of_its_predecessors_messages, .env = KEEPALIVE, .concurrent = true)
{
	struct peer first = peer_start(plain_server), second = peer_start(plain_server);
	char service[8] = "0";
	struct side side;
	struct name name;

	side_open(&side, client_adapter);
	peer_send(&first, service, sizeof(service));
	peer_recv(&first, &name, sizeof(name));
	side.peer = av_add(side.av, &name);
	plain_server_take(&side, &first, 1);
	peer_kill(&first);
	OK(fi_senddata(side.ep, NULL, 0, NULL, 2, side.peer, CTX(2)));
	(void)snprintf(service, sizeof(service), "%u", ntohs(name.in.sin_port));
	peer_send(&second, service, sizeof(service));
	peer_recv(&second, &name, sizeof(name));
	CHECK(next_entry(&side).cq.err);
	plain_server_take(&side, &second, 3);
	peer_sync(&second);
	peer_join(&second);
	side_close(&side);
}

/*
 * Injects more than a first window holds, and leaves at once, closing only if the parent says so.
 */
static void last_words(struct peer *parent)
{
	static struct side side;
	bool closes;

	side_meet(&side, server_adapter, parent);
	peer_recv(parent, &closes, sizeof(closes));
	fill(side.node.buf, 3000, 1);
	for (uint64_t i = 0; i < LAST_WORDS; i++)
		POST(fi_injectdata(side.ep, side.node.buf, 3000, i, side.peer));
	if (closes)
		side_close(&side);
}

ON_BOTH_PATHS(closing_and_exiting_deliver_what_was_reported_sent, .on = TWO, .restore = heal)
{
	struct peer peers[] = { peer_start(last_words), peer_start(last_words) };

	impair("loss 5% delay 5ms");
	for (size_t i = 0; i < COUNT_OF(peers); i++) {
		const bool closes = i;
		struct side side;

		side_meet(&side, client_adapter, &peers[i]);
		peer_send(&peers[i], &closes, sizeof(closes));
		peer_join(&peers[i]);
		for (uint64_t n = 0; n < LAST_WORDS; n++) {
			OK(fi_recv(side.ep, side.node.buf, 3000, NULL, side.peer, CTX(1)));
			CHECK_EQ(expect_entry(&side, CTX(1), 0).cq.data, n);
			CHECK(is_filled(side.node.buf, 3000, 1));
		}
		side_close(&side);
	}
}

#if !THREAD_SANITIZED /* it reports any exit() from a signal handler */
static void leave(int number)
{
	exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): as a library of Debian's libfabric
	            does */
}

static void poller(struct peer *parent)
{
	static struct side side;

	side_meet(&side, server_adapter, parent);
	CHECK(signal(SIGTERM, leave) != SIG_ERR);
	peer_sync(parent);
	for (;;)
		(void)fi_cq_read(side.node.cq, NULL, 0);
}

TEST(exit_from_a_signal_handler_ends_a_polling_process, .concurrent = true)
{
	struct peer peer = peer_start(poller);
	struct side side;

	side_meet(&side, client_adapter, &peer);
	peer_sync(&peer);
	warm_up(&side);
	OK(kill(peer.pid, SIGTERM));
	peer_join(&peer);
	side_close(&side);
}
#endif

TEST(closing_waits_only_so_long_for_a_dead_peer, .concurrent = true)
{
	struct peer peer = peer_start(receiver);
	struct side side;
	uint64_t start;

	side_meet(&side, client_adapter, &peer);
	warm_up(&side);
	peer_kill(&peer);
	OK(fi_inject(side.ep, NULL, 0, side.peer));
	start = now_ms();
	side_close(&side);
	CHECK_LE(now_ms() - start, 3000 + SLACK_MS);
	CHECK_EQ(logged("1 messages that were reported sent"), 1);
}
