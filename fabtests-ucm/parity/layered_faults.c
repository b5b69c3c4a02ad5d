/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die, stop, leave, come back or are cut off, under ofi_rxm and ofi_rxd. */
#include <poll.h>
#include <signal.h>

#include "parity.h"

#define FAST_KEEPALIVE "FI_UCM_KEEPALIVE=4000"
/* Long enough for that keepalive to end the connection, and for rxm to connect again. */
#define FAULT_MS 7000
#define OUTAGE_MS 9000
#define STEP_MS 100
#define SEGMENTED 60000
#define RECEIVES 8

static const char *layer;

/* A station that has a name in the form of this provider and layer, which may be long. */
struct side {
	struct station station;
	uint8_t name[64];
};

static void side_open(struct side *side, const struct adapter *adapter, const char *port)
{
	struct station *station = &side->station;
	struct node *node = &station->node;
	size_t len = sizeof(side->name);

	node_open_info(node, info_for(layered_hints(layer, adapter), port ? adapter->ip : NULL,
	                              port, port ? FI_SOURCE : 0));
	OK(fi_av_open(node->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &station->av,
	              NULL));
	station->ep = ep_create(node, NULL);
	OK(fi_ep_bind(station->ep, &station->av->fid, 0));
	OK(fi_ep_bind(station->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(station->ep));
	OK(fi_getname(&station->ep->fid, side->name, &len));
}

static void receive_into(const struct station *station, uint64_t *slot)
{
	OK(fi_recv(station->ep, slot, sizeof(*slot), station->node.desc, FI_ADDR_UNSPEC, slot));
}

/* Is told its port, or "". Reports its name and then each number that it receives. */
static void receiver(struct peer *parent)
{
	static struct side side;
	const struct node *node = &side.station.node;
	struct completion got;
	char port[8];

	peer_recv(parent, port, sizeof(port));
	side_open(&side, server_adapter, port[0] ? port : NULL);
	for (size_t i = 0; i < RECEIVES; i++)
		receive_into(&side.station, (uint64_t *)(void *)node->buf + i);
	peer_send(parent, side.name, sizeof(side.name));
	/* Anything from the parent makes it exit, with everything still open. */
	while (!poll(&(struct pollfd){ parent->fd, POLLIN, 0 }, 1, 10)) {
		while (next_completion(node->cq, 0, &got)) {
			OK(got.err);
			peer_send(parent, got.context, sizeof(uint64_t));
			receive_into(&side.station, got.context);
		}
	}
}

struct target {
	struct peer process;
	fi_addr_t addr;
	uint64_t sent, received;
};

/* The test's own side. A fault hits the victim, and must not affect the bystander. */
struct sender {
	struct side side;
	struct target victim, bystander;
	size_t errors;
};

static void target_open(struct target *target, const char *port, uint8_t name[64])
{
	char text[8] = "";

	(void)snprintf(text, sizeof(text), "%s", port);
	peer_send(&target->process, text, sizeof(text));
	peer_recv(&target->process, name, 64);
}

static void progress(struct sender *sender)
{
	struct completion got;

	while (next_completion(sender->side.station.node.cq, 0, &got)) {
		if (got.err)
			note("context %p: error %d", got.context, got.err);
		sender->errors += got.err != 0;
	}
}

static bool try_send(struct sender *sender, struct target *target)
{
	const uint64_t number = target->sent + 1;
	ssize_t ret;

	progress(sender);
	ret = fi_inject(sender->side.station.ep, &number, sizeof(number), target->addr);
	target->sent += !ret;
	return !ret;
}

/* Whether all that was sent has arrived. It must arrive once and in order. */
static bool has_all(struct sender *sender, struct target *target)
{
	progress(sender);
	while (poll(&(struct pollfd){ target->process.fd, POLLIN, 0 }, 1, 0)) {
		uint64_t number;

		peer_recv(&target->process, &number, sizeof(number));
		CHECK_EQ(number, ++target->received);
	}
	return target->received == target->sent;
}

static void reach(struct sender *sender, struct target *target)
{
	EVENTUALLY(try_send(sender, target));
	EVENTUALLY(has_all(sender, target));
}

static void sender_open(struct sender *sender, const char *layer_name, const char *victim_port)
{
	struct target *const targets[] = { &sender->victim, &sender->bystander };
	uint8_t name[64];

	layer = layer_name;
	*sender = (struct sender){ .victim.process = peer_start(receiver) };
	sender->bystander.process = peer_start(receiver);
	side_open(&sender->side, client_adapter, victim_port[0] ? "0" : NULL);
	for (size_t i = 0; i < COUNT_OF(targets); i++) {
		target_open(targets[i], i && victim_port[0] ? "0" : victim_port, name);
		targets[i]->addr = av_add(sender->side.station.av, name);
		reach(sender, targets[i]);
	}
}

static void send_to_victim_for(struct sender *sender, unsigned int ms)
{
	for (unsigned int i = 0; i < ms / STEP_MS; i++) {
		try_send(sender, &sender->victim);
		sleep_ms(STEP_MS);
	}
}

static void sender_close(struct sender *sender)
{
	reach(sender, &sender->bystander);
	station_close(&sender->side.station);
}

static void survive_killed_peer(const char *layer_name)
{
	struct sender sender;

	sender_open(&sender, layer_name, "");
	peer_kill(&sender.victim.process);
	send_to_victim_for(&sender, FAULT_MS);
	sender_close(&sender);
}

PARITY(rxm_injects_to_a_killed_peer, FAST_KEEPALIVE, .on = TWO, .concurrent = true)
{
	survive_killed_peer("ofi_rxm");
	CHECK(on_verbs() || logged("ucm://"));
}

PARITY(rxd_injects_to_a_killed_peer, FAST_KEEPALIVE, .on = TWO, .concurrent = true)
{
	survive_killed_peer("ofi_rxd");
}

/*
 * verbs reports nothing for a send whose connection was closed first. rxm itself loses a larger
 * send, on any provider, since it injects the request to send.
 */
TEST(rxm_sends_to_a_killed_peer_fail, .env = FAST_KEEPALIVE, .on = TWO, .concurrent = true)
{
	static const size_t sizes[] = { 1000, SEGMENTED };
	static uint8_t buf[SEGMENTED];
	struct sender sender;
	struct fid_mr *mr;

	sender_open(&sender, "ofi_rxm", "");
	OK(fi_mr_reg(sender.side.station.node.domain, buf, sizeof(buf), FI_SEND | FI_REMOTE_READ, 0,
	             1, 0, &mr, NULL));
	peer_kill(&sender.victim.process);
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		OK(fi_send(sender.side.station.ep, buf, sizes[i], fi_mr_desc(mr),
		           sender.victim.addr, CTX(1 + i)));
	EVENTUALLY((progress(&sender), sender.errors == COUNT_OF(sizes)));
	CLOSE(mr);
	sender_close(&sender);
}

static void survive_exited_peer(const char *layer_name)
{
	struct sender sender;

	sender_open(&sender, layer_name, "");
	peer_send(&sender.victim.process, "", 1);
	send_to_victim_for(&sender, 10 * STEP_MS);
	peer_join(&sender.victim.process);
	send_to_victim_for(&sender, 10 * STEP_MS);
	sender_close(&sender);
}

PARITY(rxm_peer_exits_without_closing, "", .on = TWO, .concurrent = true)
{
	survive_exited_peer("ofi_rxm");
}

PARITY(rxd_peer_exits_without_closing, "", .on = TWO, .concurrent = true)
{
	survive_exited_peer("ofi_rxd");
}

static void wait_for_stopped_peer(const char *layer_name)
{
	struct sender sender;

	sender_open(&sender, layer_name, "");
	OK(kill(sender.victim.process.pid, SIGSTOP));
	send_to_victim_for(&sender, FAULT_MS);
	reach(&sender, &sender.bystander);
	OK(kill(sender.victim.process.pid, SIGCONT));
	reach(&sender, &sender.victim);
	CHECK_EQ(sender.errors, 0);
	sender_close(&sender);
}

PARITY(rxm_waits_for_a_stopped_peer, SHORT_KEEPALIVE, .on = TWO, .concurrent = true)
{
	wait_for_stopped_peer("ofi_rxm");
}

PARITY(rxd_waits_for_a_stopped_peer, SHORT_KEEPALIVE, .on = TWO, .concurrent = true)
{
	wait_for_stopped_peer("ofi_rxd");
}

static bool has_reported(const struct target *target)
{
	return poll(&(struct pollfd){ target->process.fd, POLLIN, 0 }, 1, STEP_MS) == 1;
}

/* Returns the successor of the victim, which has its host and port. */
static struct target restart_victim(struct sender *sender, const char *layer_name, const char *port)
{
	struct target successor;
	uint8_t name[64];

	layer = layer_name;
	successor = (struct target){ .process = peer_start(receiver) };
	sender_open(sender, layer_name, port);
	peer_kill(&sender->victim.process);
	target_open(&successor, port, name);
	return successor;
}

PARITY(rxm_reaches_a_restarted_peer, FAST_KEEPALIVE, .on = TWO, .concurrent = true)
{
	struct sender sender;
	const struct target successor = restart_victim(&sender, "ofi_rxm", "7301");

	EVENTUALLY((try_send(&sender, &sender.victim), has_reported(&successor)));
	sender_close(&sender);
}

/* rxd cannot start afresh with a peer, on any provider. */
TEST(rxd_survives_a_restarted_peer, .on = TWO, .concurrent = true)
{
	struct sender sender;

	restart_victim(&sender, "ofi_rxd", "7302");
	send_to_victim_for(&sender, FAULT_MS / 2);
	sender_close(&sender);
}

static void outlast_outage(const char *layer_name, unsigned int ms)
{
	struct sender sender;

	sender_open(&sender, layer_name, "");
	impair("loss 100%");
	for (const uint64_t until = now_ms() + ms; now_ms() < until;)
		send_to_victim_for(&sender, STEP_MS);
	heal();
	reach(&sender, &sender.victim);
	CHECK_EQ(sender.errors, 0);
	sender_close(&sender);
}

PARITY(rxm_outlasts_an_outage, "", .on = TWO, .destructive = true, .restore = heal)
{
	outlast_outage("ofi_rxm", OUTAGE_MS);
}

/* No connection of the core provider is at stake, so a short one shows as much. */
PARITY(rxd_outlasts_an_outage, "", .on = TWO, .destructive = true, .restore = heal)
{
	outlast_outage("ofi_rxd", OUTAGE_MS / 9);
}
