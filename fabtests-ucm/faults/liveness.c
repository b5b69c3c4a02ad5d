/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die, stop, leave or come back, and connections that end in several ways at once. */
#include <signal.h>
#include <unistd.h>

#include <sys/param.h>

#include "support.h"

#define DEFAULT_KEEPALIVE_MS 20000
#define SLICE_MS 100
#define STOPPED_SECONDS 10
#define LONG_KEEPALIVE "FI_UCM_KEEPALIVE=3600000"
/* Longer than the adapter's retries last at any keepalive. */
#define RECEIVER_DELAY_MS 6000
#define OPERATIONS 32

/* Exchanges a message when told to, posts nothing otherwise, and never closes anything. */
static void quiet_server(struct peer *client)
{
	static struct end end;
	bool exchange_now;

	end_serve(&end, client);
	for (;;) {
		peer_recv(client, &exchange_now, sizeof(exchange_now));
		if (!exchange_now)
			return;
		end_exchange(&end);
	}
}

static struct peer connect_to_quiet_server(struct end *end)
{
	const struct peer server = peer_start(quiet_server);

	end_connect(end, &server);
	return server;
}

static void exchange_with(const struct peer *server, const struct end *end)
{
	peer_send(server, &(bool){ true }, sizeof(bool));
	end_exchange(end);
}

static void let_exit(struct peer *server)
{
	peer_send(server, &(bool){ false }, sizeof(bool));
	peer_join(server);
}

/* Contexts count from 1. The sends stay pending for as long as the peer posts no receive. */
static void post_operations(const struct node *node, struct fid_ep *ep, bool with_sends)
{
	for (size_t i = 1; i <= OPERATIONS; i++) {
		if (with_sends && i % 2)
			start_send(node, ep, MESSAGE_SIZE, i);
		else
			start_recv(node, ep, MESSAGE_SIZE, i);
	}
}

/* They must all be queued by the time of the event, so this does not wait for them. */
static void expect_operations_back(const struct node *node)
{
	bool returned[OPERATIONS + 1] = { false };
	struct completion got;

	for (size_t i = 0; i < OPERATIONS; i++) {
		uintptr_t context;

		CHECK(next_completion(node->cq, 0, &got));
		context = (uintptr_t)got.context;
		CHECK(got.err && context >= 1 && context <= OPERATIONS && !returned[context]);
		returned[context] = true;
	}
	check_no_completion(node->cq);
}

static void expect_ended(struct end *end)
{
	expect_one_shutdown(&end->node, end->ep);
	expect_operations_back(&end->node);
	end_close(end);
}

TEST(killed_idle_peer_is_noticed_within_the_default_20_s, .on = TWO, .concurrent = true)
{
	struct end end;
	struct peer server = connect_to_quiet_server(&end);
	struct event event;
	int waited = 0;

	post_operations(&end.node, end.ep, false);
	peer_kill(&server);
	/* Counting slices, and not reading the clock, leaves out the machine's own stalls. */
	while (!next_event(end.node.eq, SLICE_MS, &event)) {
		waited += SLICE_MS;
		CHECK(waited < DEFAULT_KEEPALIVE_MS);
	}
	note("noticed after %d ms", waited);
	CHECK(!event.err && event.type == FI_SHUTDOWN && event.fid == &end.ep->fid);
	expect_no_event(end.node.eq);
	expect_operations_back(&end.node);
	end_close(&end);
}

TEST(killed_idle_peer, .on = ONE, .env = "FI_UCM_KEEPALIVE=1000", .concurrent = true)
{
	struct end end;
	struct peer server = connect_to_quiet_server(&end);

	post_operations(&end.node, end.ep, false);
	peer_kill(&server);
	expect_ended(&end);
}

TEST(killed_busy_peer, .on = BOTH, .env = SHORT_KEEPALIVE, .concurrent = true)
{
	struct end end;
	struct peer server = connect_to_quiet_server(&end);

	exchange_with(&server, &end);
	post_operations(&end.node, end.ep, true);
	expect_no_completion(end.node.cq);
	peer_kill(&server);
	expect_ended(&end);
}

TEST(killed_peer_leaves_no_room_for_a_probe, .on = TWO, .env = SHORT_KEEPALIVE, .concurrent = true)
{
	struct end end;
	struct peer server = connect_to_quiet_server(&end);
	struct completion got;
	size_t pending = 0;

	while (!fi_send(end.ep, end.node.buf, MESSAGE_SIZE, end.node.desc, 0, NULL))
		pending++;
	CHECK_GE(pending, end.node.info->tx_attr->size);
	peer_kill(&server);
	expect_one_shutdown(&end.node, end.ep);
	for (; next_completion(end.node.cq, 0, &got); pending--)
		CHECK(got.err);
	CHECK_EQ(pending, 0);
	end_close(&end);
}

/* The adapter resends for half of the keepalive, so its error comes first and not FI_ECANCELED. */
TEST(send_to_killed_peer_ends_the_connection_before_the_keepalive, .on = TWO, .concurrent = true)
{
	struct end end;
	struct peer server = connect_to_quiet_server(&end);
	struct completion got;

	peer_kill(&server);
	start_send(&end.node, end.ep, MESSAGE_SIZE, 1);
	CHECK(next_completion(end.node.cq, PATIENCE_MS, &got));
	CHECK(got.err == FI_ETIMEDOUT && got.context == CTX(1));
	expect_one_shutdown(&end.node, end.ep);
	end_close(&end);
}

TEST(lone_send_waits_for_a_slow_receiver_without_keepalive, .on = TWO, .env = NO_KEEPALIVE,
     .concurrent = true)
{
	struct completion got;
	struct pair pair;

	pair_open(&pair);
	start_send(&pair.client, pair.client_ep, MESSAGE_SIZE, 1);
	CHECK(!next_completion(pair.client.cq, RECEIVER_DELAY_MS, &got));
	start_recv(&pair.server, pair.server_ep, MESSAGE_SIZE, 2);
	expect_completion(pair.server.cq, CTX(2));
	expect_completion(pair.client.cq, CTX(1));
	pair_close(&pair);
}

static void stay_connected_to_stopped_peer(bool busy)
{
	const char *setting = getenv("UCM_STOPPED_SECONDS");
	const int seconds = setting ? (int)strtol(setting, NULL, 10) : STOPPED_SECONDS;
	struct end end;
	struct peer server = connect_to_quiet_server(&end);
	struct event event;

	CHECK_GE(seconds, 1);
	OK(kill(server.pid, SIGSTOP));
	if (busy)
		post_operations(&end.node, end.ep, true);
	CHECK(!next_event(end.node.eq, seconds * 1000, &event));
	check_no_completion(end.node.cq);
	/* A second probe shows that the first succeeded; under pending sends it never leaves. */
	EVENTUALLY(counter(&end.node, "probes") >= (busy ? 1 : 2));

	if (busy) {
		peer_kill(&server);
		expect_ended(&end);
		return;
	}
	OK(kill(server.pid, SIGCONT));
	exchange_with(&server, &end);
	expect_no_event(end.node.eq);
	end_close(&end);
	let_exit(&server);
}

TEST(stopped_peer_stays_connected, .on = TWO, .env = SHORT_KEEPALIVE, .concurrent = true,
     .deadline = 900)
{
	stay_connected_to_stopped_peer(false);
}

TEST(stopped_peer_stays_connected_under_pending_sends_until_killed, .on = TWO, .concurrent = true,
     .deadline = 900)
{
	stay_connected_to_stopped_peer(true);
}

TEST(running_peer_answers_pings_and_is_never_probed, .on = TWO, .concurrent = true)
{
	struct pair pair;

	pair_open(&pair);
	EVENTUALLY(counter(&pair.client, "received_pong") + counter(&pair.server, "received_pong") >
	           2);
	CHECK_EQ(counter(&pair.client, "probes") + counter(&pair.server, "probes"), 0);
	pair_exchange(&pair);
	pair_close(&pair);
}

static uint64_t pings_sent(const struct pair *pair)
{
	return counter(&pair->client, "sent_ping") + counter(&pair->server, "sent_ping");
}

/* Whether data moved for longer than an idle pair stays silent, with no ping. */
static bool exchanges_without_a_ping(const struct pair *pair)
{
	/* An idle pair pings within a quarter of the keepalive. */
	const unsigned int step_ms = 50, steps = SHORT_KEEPALIVE_MS * 3 / 8 / step_ms;
	const uint64_t before = pings_sent(pair);

	for (unsigned int i = 0; i < steps && pings_sent(pair) == before; i++) {
		pair_exchange(pair);
		sleep_ms(step_ms);
	}
	return pings_sent(pair) == before;
}

TEST(a_peer_whose_data_arrives_is_not_pinged, .on = TWO, .env = SHORT_KEEPALIVE, .concurrent = true,
     .deadline = 300)
{
	struct pair pair;

	pair_open(&pair);
	EVENTUALLY(pings_sent(&pair) >= 2);
	/* A stall of the machine is silence too, and is rightly met with pings. */
	for (int tries = 1; !exchanges_without_a_ping(&pair); tries++)
		CHECK_LE(tries, 40);
	pair_close(&pair);
}

/* With no keepalive, only the peer's DREQ can cause the event. */
TEST(normal_exit_is_reported_at_once, .on = BOTH, .env = NO_KEEPALIVE, .concurrent = true)
{
	struct end end;
	struct peer server = connect_to_quiet_server(&end);

	post_operations(&end.node, end.ep, false);
	let_exit(&server);
	expect_ended(&end);
}

static void unplug(bool busy)
{
	struct pair pair;

	pair_open(&pair);
	impair("loss 100%");
	post_operations(&pair.client, pair.client_ep, busy);
	post_operations(&pair.server, pair.server_ep, false);
	expect_one_shutdown(&pair.client, pair.client_ep);
	expect_one_shutdown(&pair.server, pair.server_ep);
	expect_operations_back(&pair.client);
	expect_operations_back(&pair.server);
	pair_disconnect(&pair);

	heal();
	pair_cycle(&pair);
	pair_close(&pair);
}

TEST(unplugged_idle_peer, .on = TWO, .env = SHORT_KEEPALIVE, .destructive = true, .restore = heal)
{
	unplug(false);
}

TEST(unplugged_busy_peer, .on = TWO, .env = SHORT_KEEPALIVE, .destructive = true, .restore = heal)
{
	unplug(true);
}

static void lose_every_rtu(struct pair *pair)
{
	shim_tap_install();
	shim_tap_lose(SHIM_RTU, SHIM_ALWAYS);
	pair_listen(pair);
	pair->client_ep = connect_to(&pair->client, &pair->name);
	pair->server_ep = accept_next(&pair->server);
	expect_event(pair->client.eq, FI_CONNECTED, &pair->client_ep->fid);
	expect_no_event(pair->server.eq);
}

TEST(data_overtakes_a_lost_rtu, .on = BOTH, .concurrent = true)
{
	struct pair pair;

	lose_every_rtu(&pair);
	start_recv(&pair.server, pair.server_ep, MESSAGE_SIZE, 1);
	start_send(&pair.client, pair.client_ep, MESSAGE_SIZE, 2);
	expect_completion(pair.server.cq, CTX(1));
	expect_completion(pair.client.cq, CTX(2));
	expect_event(pair.server.eq, FI_CONNECTED, &pair.server_ep->fid);
	CHECK_EQ(counter(&pair.server, "received_rtu"), 0);
	pair_exchange(&pair);
	pair_close(&pair);
}

TEST(dreq_overtakes_a_lost_rtu, .on = TWO, .concurrent = true)
{
	struct pair pair;

	lose_every_rtu(&pair);
	OK(fi_shutdown(pair.client_ep, 0));
	expect_event(pair.server.eq, FI_CONNECTED, &pair.server_ep->fid);
	expect_one_shutdown(&pair.server, pair.server_ep);
	pair_close(&pair);
}

/* The ways in which the client's connection can end. */
enum blow {
	QP_ERROR,
	REMOTE_SHUTDOWN,
	LOCAL_SHUTDOWN,
	BLOWS
};

static void strike(struct pair *pair, struct ibv_qp *qp, enum blow blow)
{
	if (blow == QP_ERROR)
		force_qp_error(qp);
	else
		OK(fi_shutdown(blow == LOCAL_SHUTDOWN ? pair->client_ep : pair->server_ep, 0));
}

/* The CQ comes first, because only completions tell of a QP that was moved to the error state. */
static void expect_ending(const struct pair *pair)
{
	expect_each_once(pair->client.cq, FI_ECANCELED, 1, OPERATIONS);
	expect_event(pair->client.eq, FI_SHUTDOWN, &pair->client_ep->fid);
}

static void end_in_order(struct pair *pair, const enum blow order[BLOWS], bool back_to_back)
{
	struct ibv_qp *qp;
	struct event event;

	pair_connect(pair);
	qp = data_qp(client_adapter).qp;
	post_operations(&pair->client, pair->client_ep, false);
	strike(pair, qp, order[0]);
	if (!back_to_back)
		expect_ending(pair);
	strike(pair, qp, order[1]);
	strike(pair, qp, order[2]);
	if (back_to_back)
		expect_ending(pair);
	expect_event(pair->server.eq, FI_SHUTDOWN, &pair->server_ep->fid);
	check_no_completion(pair->client.cq);
	CHECK(!next_event(pair->client.eq, 0, &event) && !next_event(pair->server.eq, 0, &event));
	pair_disconnect(pair);
}

static void end_in_every_order(struct pair *pair, bool back_to_back)
{
	for (enum blow first = 0; first < BLOWS; first++) {
		for (unsigned int step = 1; step < BLOWS; step++) {
			const enum blow order[] = { first, (first + step) % BLOWS,
				                    (first + 2 * step) % BLOWS };

			note("order %d %d %d", order[0], order[1], order[2]);
			end_in_order(pair, order, back_to_back);
		}
	}
}

TEST(qp_error_dreq_and_shutdown_in_any_order_give_one_event, .on = TWO, .env = SHORT_KEEPALIVE,
     .concurrent = true)
{
	struct pair pair;

	shim_tap_install();
	pair_listen(&pair);
	end_in_every_order(&pair, true);
	end_in_every_order(&pair, false);
	pair_close(&pair);
}

/* Only the DREQ is given little time. */
TEST(timeouts_before_and_after_other_endings_give_no_second_event, .on = TWO, .concurrent = true,
     .env = SHORT_KEEPALIVE " FI_UCM_RETRY=6 FI_UCM_DREP_TIME=10"
                            " FI_UCM_REP_TIME=1000 FI_UCM_RTU_TIME=1000")
{
	struct pair pair;

	shim_tap_install();
	pair_open(&pair);
	shim_tap_lose(SHIM_DREQ, SHIM_ALWAYS);
	shim_tap_lose(SHIM_EXTENSION, SHIM_ALWAYS);
	/* The client's DREQ times out after its event; the server's event is a timeout. */
	OK(fi_shutdown(pair.client_ep, 0));
	expect_event(pair.client.eq, FI_SHUTDOWN, &pair.client_ep->fid);
	expect_event(pair.server.eq, FI_SHUTDOWN, &pair.server_ep->fid);
	EVENTUALLY(counter(&pair.client, "timeouts") == 1);
	CHECK_EQ(counter(&pair.server, "peers_dead"), 1);
	shim_tap_lose(SHIM_DREQ, 0);
	shim_tap_lose(SHIM_EXTENSION, 0);
	force_qp_error(data_qp(server_adapter).qp);
	OK(fi_shutdown(pair.server_ep, 0));
	expect_no_event(pair.client.eq);
	expect_no_event(pair.server.eq);
	pair_close(&pair);
}

/* Connects when told to, says what it is called, and exchanges a message when told again. */
static void waiting_client(struct peer *server)
{
	struct name name;
	struct end end;

	peer_sync(server);
	end_connect(&end, server);
	name = name_of(&end.ep->fid);
	peer_send(server, &name, sizeof(name));
	peer_sync(server);
	end_exchange(&end);
	peer_sync(server);
	end_close(&end);
}

/* Returns how many FI_SHUTDOWN events for @old came meanwhile. */
static size_t admit(struct end *end, const struct peer *client, const struct fid_ep *old,
                    struct name *its_name)
{
	const struct name name = name_of(&end->pep->fid);
	struct event event = { 0 };
	size_t shutdowns = 0;

	peer_sync(client);
	peer_send(client, &name, sizeof(name));
	while (event.type != FI_CONNECTED) {
		CHECK(next_event(end->node.eq, PATIENCE_MS, &event));
		OK(event.err);
		if (event.type == FI_SHUTDOWN) {
			CHECK(old && event.fid == &old->fid);
			shutdowns++;
		} else if (event.type == FI_CONNREQ) {
			end->ep = ep_open(&end->node, event.info);
			fi_freeinfo(event.info);
			OK(fi_accept(end->ep, NULL, 0));
		}
	}
	peer_sync(client);
	peer_recv(client, its_name, sizeof(*its_name));
	return shutdowns;
}

/* A new device hands out the same QP numbers again, as a host that rebooted does. */
static void reboot_client_adapter(void)
{
	shell("rdma link delete %1$s && rdma link add %1$s type rxe netdev %2$s",
	      client_adapter->name, client_adapter->netdev);
}

/* The keepalive is too long to be what ends the old connection. */
TEST(restarted_peer_reuses_its_address, .env = LONG_KEEPALIVE, .destructive = true,
     .restore = remove_spares)
{
	struct name name, first_name, second_name;
	struct peer first, second;
	struct fid_ep *old;
	size_t shutdowns;
	struct end end;

	use_spares("ipv4");
	first = peer_start(waiting_client);
	second = peer_start(waiting_client);
	node_open(&end.node, server_adapter);
	end.pep = listen_on(&end.node, &name);
	reboot_client_adapter();
	admit(&end, &first, NULL, &first_name);
	old = end.ep;
	peer_kill(&first);
	reboot_client_adapter();

	shutdowns = admit(&end, &second, old, &second_name);
	CHECK_EQ(name_qpn(&second_name), name_qpn(&first_name));
	if (shutdowns != 1)
		expect_event(end.node.eq, FI_SHUTDOWN, &old->fid);
	CHECK_EQ(counter(&end.node, "peer_restarts"), 1);
	/* Whatever this sends is addressed to the successor's QP numbers. */
	CLOSE(old);
	expect_no_event(end.node.eq);
	peer_sync(&second);
	end_exchange(&end);
	peer_sync(&second);
	expect_one_shutdown(&end.node, end.ep);
	peer_join(&second);
	end_close(&end);
}
