/* SPDX-License-Identifier: BSD-2-Clause */
#include "pipe.h"

#include <errno.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"

/* One end. Its other may have no peer yet, or none any more. */
struct pipe {
	SLIST_ENTRY(pipe) entry;
	struct pipe_host *host;
	struct pipe *other;
	struct ucm_rdm_peer *peer;
	struct task request;
	uint8_t cookie[UCM_RDM_COOKIE_SIZE];
	bool broken;
};

enum what {
	UP,
	DOWN,
	PACKET,
	SENT,
	TRANSFER,
};

struct pipe_event {
	STAILQ_ENTRY(pipe_event) entry;
	struct pipe *pipe;
	uint64_t due;
	enum what what;
	struct ucm_rdm_transfer transfer;
	size_t len;
	uint8_t bytes[];
};

static SLIST_HEAD(, pipe) pipes;
static struct pipe_host *(*find_host)(uint32_t number);

static struct pipe_event *tell(struct pipe *pipe, enum what what, size_t len)
{
	struct pipe_event *event = test_alloc(sizeof(*event) + len);
	struct pipe_host *host = pipe->host;

	event->pipe = pipe;
	event->what = what;
	event->len = len;
	event->due = host->host.clock->now + PIPE_DELAY;
	if (STAILQ_EMPTY(&host->events))
		clock_at(host->host.clock, &host->poll, event->due);
	STAILQ_INSERT_TAIL(&host->events, event, entry);
	return event;
}

static void do_transfer(const struct ucm_rdm_transfer *transfer)
{
	void *remote;

	memcpy(&remote, &transfer->remote_addr, sizeof(remote));
	memmove(transfer->write ? remote : transfer->buf, transfer->write ? transfer->buf : remote,
	        transfer->len);
}

static void handle(struct pipe_host *host, const struct pipe_event *event)
{
	struct ucm_rdm *rdm = host->host.rdm;
	struct pipe *pipe = event->pipe;

	if (event->what == UP) {
		ucm_rdm_conn_up(rdm, pipe->peer);
	} else if (event->what == DOWN || (event->what == TRANSFER && !pipe->other->peer)) {
		ucm_rdm_conn_down(rdm, pipe->peer, -ECONNRESET);
	} else if (event->what == SENT) {
		ucm_rdm_conn_sent(rdm, pipe->peer);
	} else if (event->what == TRANSFER) {
		do_transfer(&event->transfer);
		ucm_rdm_transferred(rdm, pipe->peer);
	} else if (!pipe->other->broken) {
		ucm_rdm_conn_receive(rdm, event->bytes, event->len);
		if (host->after_packet)
			host->after_packet(host);
	}
}

static void poll_events(struct task *task)
{
	struct pipe_host *host = ucm_container_of(task, struct pipe_host, poll);
	struct clock *clock = host->host.clock;
	struct pipe_event *event;

	while ((event = STAILQ_FIRST(&host->events)) &&
	       MAX(event->due, host->away_until) <= clock->now) {
		STAILQ_REMOVE_HEAD(&host->events, entry);
		if (event->pipe->peer)
			handle(host, event);
		test_free(event);
	}
	if (event)
		clock_at(clock, task, MAX(event->due, host->away_until));
	if (host->host.rdm)
		ucm_rdm_flush(host->host.rdm);
}

static void take_request(struct task *task)
{
	struct pipe *pipe = ucm_container_of(task, struct pipe, request);
	struct ucm_rdm *rdm = pipe->host->host.rdm;

	if (rdm && pipe->other->peer)
		pipe->peer = ucm_rdm_conn_accept(rdm, pipe->cookie, sizeof(pipe->cookie), pipe);
	pipe->host->qps += pipe->peer != NULL;
	tell(pipe->other, pipe->peer ? UP : DOWN, 0);
	tell(pipe, UP, 0);
}

static int listen_for(void *host, struct ucm_rdm_peer *peer, void *token)
{
	memcpy(token, &((struct host *)host)->number, sizeof(uint32_t));
	return sizeof(uint32_t);
}

static struct pipe *pipe_new(struct pipe_host *host)
{
	struct pipe *pipe = test_alloc(sizeof(*pipe));

	pipe->host = host;
	SLIST_INSERT_HEAD(&pipes, pipe, entry);
	return pipe;
}

static int connect_to(void *arg, struct ucm_rdm_peer *peer, const void *token, size_t len,
                      const void *cookie, void **conn)
{
	struct pipe_host *host = arg;
	struct pipe *pipe, *other;

	check(len == sizeof(uint32_t) && !memcmp(token, &peer->addr.qpn, len),
	      "a token arrives as it was made");
	if (host->connect_err)
		return host->connect_err;
	pipe = pipe_new(host);
	other = pipe->other = pipe_new(find_host(peer->addr.qpn));
	other->other = pipe;
	pipe->peer = peer;
	host->qps++;
	memcpy(other->cookie, cookie, sizeof(other->cookie));
	other->request.run = take_request;
	clock_at(host->host.clock, &other->request,
	         host->host.clock->now + PIPE_DELAY + host->handshake);
	*conn = pipe;
	return 0;
}

static void disconnect(void *host, void *conn)
{
	struct pipe *pipe = conn;

	pipe->peer = NULL;
	pipe->host->qps--;
	if (!pipe->broken)
		tell(pipe->other, DOWN, 0);
}

void pipe_break(struct pipe_host *host, struct ucm_rdm_peer *peer)
{
	struct pipe *pipe;

	SLIST_FOREACH(pipe, &pipes, entry) {
		if (pipe->peer == peer)
			pipe->broken = true;
	}
	ucm_rdm_conn_down(host->host.rdm, peer, -EIO);
	ucm_rdm_flush(host->host.rdm);
}

static void *conn_buffer(void *host, void *conn, size_t len)
{
	return ((struct pipe_host *)host)->full ? NULL : host_actions.buffer(host);
}

static void conn_transmit(void *host, void *conn, void *bytes, size_t len)
{
	if (!((struct pipe_host *)host)->mute)
		memcpy(tell(((struct pipe *)conn)->other, PACKET, len)->bytes, bytes, len);
}

static void conn_transmit_signaled(void *host, void *conn, void *bytes, size_t len)
{
	conn_transmit(host, conn, bytes, len);
	if (!((struct pipe_host *)host)->mute)
		tell(conn, SENT, 0);
}

static int reg(void *arg, void *buf, size_t len, unsigned int access, struct ucm_rdm_region *region)
{
	struct pipe_host *host = arg;

	*region = (struct ucm_rdm_region){ 0 };
	memcpy(&region->addr, &buf, sizeof(buf));
	host->regions += !host->reg_err;
	return host->reg_err;
}

static void dereg(void *host, void *handle)
{
	((struct pipe_host *)host)->regions--;
}

static int transfer(void *arg, void *conn, const struct ucm_rdm_transfer *args)
{
	struct pipe_host *host = arg;
	int err = host->full ? -EAGAIN : host->transfer_err;

	host->transfer_err = 0;
	if (!err && !host->mute)
		tell(conn, TRANSFER, 0)->transfer = *args;
	return err;
}

void pipe_host_init(struct pipe_host *host, struct ucm_rdm_actions *actions)
{
	if (!host->poll.run)
		STAILQ_INIT(&host->events);
	host->poll.run = poll_events;
	actions->listen = listen_for;
	actions->connect = connect_to;
	actions->disconnect = disconnect;
	actions->conn_buffer = conn_buffer;
	actions->conn_transmit = conn_transmit;
	actions->conn_transmit_signaled = conn_transmit_signaled;
	actions->reg = reg;
	actions->dereg = dereg;
	actions->transfer = transfer;
}

void pipes_begin(struct pipe_host *(*find)(uint32_t number))
{
	find_host = find;
}

void pipes_end(void)
{
	struct pipe *pipe;

	while ((pipe = SLIST_FIRST(&pipes))) {
		check(!pipe->peer && !pipe->host->regions,
		      "no QP and no registration outlives its engine");
		SLIST_REMOVE_HEAD(&pipes, entry);
		test_free(pipe);
	}
}
