/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What fi_msg(3), fi_tagged(3) and fi_cq(3) ask for, done the slow way, and the checks against it.
 */
#include <errno.h>
#include <inttypes.h>

#include "../check.h"
#include "base/macros.h"
#include "world.h"

#define each_message(m, world)                                   \
	struct message *m = (struct message *)(world)->messages; \
	(m) < (world)->messages + (world)->message_count;        \
	(m)++
#define each_receive(r, world)                                   \
	struct receive *r = (struct receive *)(world)->receives; \
	(r) < (world)->receives + (world)->receive_count;        \
	(r)++

#define each_call(c, world)                         \
	struct call *const *c = (world)->calls;     \
	(c) < (world)->calls + (world)->call_count; \
	(c)++

static bool is_modelled(const struct node *node)
{
	return node->world->weather != HOSTILE;
}

/* Whether it completes inside its call. */
static bool is_copied(const struct message *message)
{
	return message->args.level == UCM_RDM_INJECT_COMPLETE && !message->args.fence &&
	       message->call.buffer.len <= message->call.from->config.eager_size;
}

void model_number(struct call *call)
{
	struct node *node = call->from;
	bool pending = false;

	if (call->numbered)
		return;
	call->numbered = true;
	call->first_sent = node->world->sim.clock.now;
	call->session = node->contacts[call->to->host.number].sessions;
	for (each_call(c, node->world)) {
		if ((*c)->sender != call->sender || (*c)->peer != call->peer)
			continue;
		check((*c)->numbered, "calls go in their order");
		if (*c == call)
			break;
		pending |= !(*c)->completed;
	}
	check(!call->fence || !pending, "a fence waits for all that came before it");
}

static bool fits(const struct receive *receive, const struct message *message)
{
	const struct contact *contact = &receive->node->contacts[message->call.from->host.number];

	if (receive->node != message->call.to || receive->args.tagged != message->args.tagged)
		return false;
	if (receive->source && receive->source != message->call.from)
		return false;
	if (contact->placeholder && receive->args.peer == contact->held)
		return false;
	return !message->args.tagged ||
	       !((receive->args.tag ^ message->args.tag) & ~receive->args.ignore);
}

void model_match(struct message *message, struct receive *receive)
{
	size_t left;

	message->unexpected = false;
	message->receive = receive;
	message->offset = receive->used;
	message->room = MIN(message->call.buffer.len, receive->buffer.len - receive->used);
	receive->used += message->room;
	receive->filling++;
	left = receive->buffer.len - receive->used;
	if (!receive->args.multi || !left || left < receive->args.min_left)
		receive->posted = false;
}

struct message *model_find(const struct receive *receive)
{
	struct message *oldest = NULL;

	for (each_message(m, receive->node->world)) {
		if (m->unexpected && fits(receive, m) && (!oldest || m->order < oldest->order))
			oldest = m;
	}
	return oldest;
}

void model_post(struct receive *receive)
{
	struct message *message;

	receive->posted = true;
	while (receive->posted && (message = model_find(receive)))
		model_match(message, receive);
}

void model_move(struct node *node, struct ucm_rdm_peer *from, struct ucm_rdm_peer *to)
{
	for (each_call(c, node->world)) {
		if ((*c)->sender == node->process && (*c)->peer == from)
			(*c)->peer = to;
	}
	for (each_receive(r, node->world)) {
		if (r->node == node && r->posted && r->args.peer == from) {
			r->args.peer = to;
			model_post(r);
		}
	}
}

static void check_order(const struct node *node, const struct message *message)
{
	check(message->call.to == node, "a message goes to its destination");
	check(!message->arrived, "a message arrives once");
	check(message->call.first_sent + RESTART_MARGIN > node->born,
	      "a process gets no message of its predecessor's");
	for (each_message(m, node->world)) {
		if (m->call.sender != message->call.sender || m->call.to != node ||
		    !m->call.numbered || m->call.session != message->call.session)
			continue;
		check(m > message ? !m->arrived : m == message || m->arrived,
		      "a session's messages arrive in order and without a gap");
	}
}

/* The engine counts a message before it completes it. */
void model_arrival(struct node *node)
{
	struct message *message = node->incoming;

	if (!is_modelled(node) || node->arrivals == node->counters[UCM_COUNT_rdm_messages_received])
		return;
	node->arrivals++;
	check(message, "only a message's first packet starts one");
	check_order(node, message);
	rma_check_order(&message->call);
	message->arrived = true;
	message->receiver = node->process;
	message->order = ++node->world->arrivals;
	message->offered = node->incoming_offer;
	if (!message->offered)
		node->contacts[message->call.from->host.number].arriving = message;
	message->discarded = node->closing;
	message->unexpected = !node->closing;
	for (each_receive(r, node->world)) {
		if (r->posted && fits(r, message)) {
			model_match(message, r);
			return;
		}
	}
}

void model_close(struct node *node)
{
	for (each_receive(r, node->world)) {
		if (r->node == node && r->posted) {
			r->posted = false;
			r->cancelled = true;
		}
	}
	for (each_message(m, node->world)) {
		if (m->call.to == node && (m->unexpected || m->claimed)) {
			m->unexpected = m->claimed = false;
			m->discarded = true;
		}
	}
}

static bool is_leaving(const struct node *node)
{
	return node->closing || node->destroying;
}

void model_check_excuse(const struct node *node, const struct node *peer)
{
	check(node->world->weather != CALM || is_leaving(node) || is_leaving(peer),
	      "loss, stops and shortages never show as errors");
}

void model_sent(void *host, void *context, uint64_t cookie, int err)
{
	struct message *message = context;
	struct call *call = context;
	struct node *node = host;
	bool taken;

	say(node, "%s %" PRIu64 " completes: %d", call->request ? "request" : "message", cookie,
	    err);
	check(!call->completed, "a call completes once");
	check(!call->registered, "a buffer is deregistered before its completion");
	call->completed = true;
	if (call->request) {
		check(context == &node->world->requests[cookie], "a completion has its context");
		rma_sent(context, err);
		return;
	}
	check(message == &node->world->messages[cookie], "a completion has its context");
	buffer_free(&call->buffer);
	message->succeeded = !err;
	if (err)
		model_check_excuse(node, call->to);
	if (err || !is_modelled(node) || is_copied(message) ||
	    (message->args.level == UCM_RDM_TRANSMIT_COMPLETE && message->signaled))
		return;
	taken = message->receive || message->discarded;
	check(message->arrived, "a send completes only after its message has arrived");
	check(message->whole || message->received || message->discarded,
	      "a send completes only after its data is in place");
	check(taken || message->args.level != UCM_RDM_MATCH_COMPLETE,
	      "a send that asked for it completes only after the match");
}

static bool describes(const struct ucm_rdm_message *got, const struct message *message)
{
	const struct ucm_rdm_send *args = &message->args;

	return got->peer->addr.qpn == message->call.from->host.number &&
	       got->len == message->call.buffer.len && got->tagged == args->tagged &&
	       got->tag == (args->tagged ? args->tag : 0) && got->has_data == args->has_data &&
	       got->data == (args->has_data ? args->data : 0);
}

void model_check_description(const struct message *message, const struct ucm_rdm_message *got)
{
	check(describes(got, message), "a message is described as it was sent");
}

static void check_message(struct receive *receive, const struct ucm_rdm_completion *completion)
{
	const uint8_t *start = receive->buffer.iov_count ? receive->buffer.bytes : NULL;
	struct message *message = NULL;

	for (each_message(m, receive->node->world)) {
		if (m->receive == receive && !m->received && describes(&completion->message, m) &&
		    completion->buf == (start ? start + m->offset : NULL) &&
		    (!message || (m->room == completion->len &&
		                  (message->room != m->room || (message->offered && !m->offered)))))
			message = m;
	}
	check(message, "a receive gets the message that the model gives it, at the same place");
	message->received = true;
	receive->filling--;
	if (completion->err && completion->err != -EMSGSIZE) {
		model_check_excuse(receive->node, message->call.from);
		check(!message->whole, "a message that has arrived outlives its sender");
		return;
	}
	check(completion->len == message->room, "a receive is filled as far as it has room");
	check(!completion->err == (message->room == message->call.buffer.len),
	      "truncation is reported");
	for (size_t i = 0; i < message->room; i++)
		check(receive->buffer.bytes[message->offset + i] == message_byte(message, i),
		      "the bytes are those that were sent");
}

void model_received(void *host, const struct ucm_rdm_completion *completion)
{
	struct node *node = host;
	struct receive *receive = &node->world->receives[completion->cookie - 1];

	say(node, "receive %" PRIu64 " completes: %d, %zu bytes, last %d", completion->cookie - 1,
	    completion->err, completion->len, completion->last);
	model_arrival(node);
	check(receive->node == node && completion->context == receive->args.context,
	      "a completion has its context");
	check(!receive->done, "nothing follows a receive's last completion");
	if (is_modelled(node) && completion->message.peer) {
		check_message(receive, completion);
		check(completion->last ==
		              !(receive->posted || receive->filling || receive->cancelled),
		      "a buffer is released with its last message");
	} else if (is_modelled(node)) {
		check(completion->err == -ECANCELED && completion->last && receive->cancelled &&
		              !receive->filling,
		      "only a receive that was cancelled ends without a message");
	}
	if (completion->last) {
		receive->done = true;
		receive->posted = false;
		buffer_free(&receive->buffer);
	}
}

void model_ended(void *host, struct ucm_rdm_peer *peer, int err, size_t lost)
{
	struct node *node = host;
	struct contact *contact = &node->contacts[peer->addr.qpn];
	bool placeholder = false;

	say(node, "session with %u ends: %d, %zu lost", peer->addr.qpn, err, lost);
	for (uint32_t i = 0; i < NODES_MAX; i++)
		placeholder |= node->contacts[i].placeholder && node->contacts[i].held == peer;
	for (each_call(c, node->world)) {
		if ((*c)->sender != node->process || (*c)->peer != peer)
			continue;
		/* A send that was copied completes after its route has failed. */
		check((*c)->completed || (c + 1 == node->world->calls + node->world->call_count &&
		                          !(*c)->numbered),
		      "a session's calls end with it");
		(*c)->peer = NULL;
	}
	for (each_message(m, node->world)) {
		if (!placeholder && m->call.to == node &&
		    m->call.from->host.number == contact->number && !m->whole)
			m->unexpected = false;
	}
	if (placeholder)
		return;
	model_check_excuse(node, &node->world->nodes[contact->number]);
	contact->arriving = NULL;
	contact->sessions++;
	rma_ended(node, contact->number);
}

void model_check_status(const struct node *node)
{
	struct ucm_rdm_status status;
	size_t unexpected = 0;

	ucm_rdm_status(node->host.rdm, &status);
	check(status.unexpected_bytes <= node->config.unexpected_max, "unexpected data is limited");
	check(status.in_flight <= node->config.recv_depth / 2, "packets in flight are limited");
	check(status.connections <= node->config.max_conns, "connections are limited");
	if (!is_modelled(node))
		return;
	for (each_message(m, node->world))
		unexpected += m->unexpected && m->call.to == node;
	check(status.unexpected == unexpected, "the unexpected messages are the model's");
}

void model_check_end(const struct world *world)
{
	for (each_message(m, world)) {
		bool owed = m->call.peer || (world->weather == CALM && !is_leaving(m->call.to));

		check(m->call.completed, "every send completes");
		check(!m->receive || m->received, "every match completes");
		/*
		 * A message stays in its session unless that ends, which calm allows only on close.
		 */
		if (owed && m->call.to->host.rdm && m->call.to->born <= m->call.first_sent &&
		    (world->weather == CALM ||
		     (m->call.from->host.rdm && m->call.sender == m->call.from->process)) &&
		    !(m->call.from->closing && !is_copied(m) && !m->succeeded))
			check(m->received || m->discarded, "what was sent is delivered");
		check(!owed || m->call.numbered || !m->call.from->host.rdm ||
		              m->call.sender != m->call.from->process,
		      "what was accepted is sent");
	}
}
