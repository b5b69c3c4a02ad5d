/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls that a simulated program makes. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"
#include "world.h"

#define TAG_HIGH (UINT64_C(1) << 63)

uint8_t message_byte(const struct message *message, size_t offset)
{
	return (uint8_t)((size_t)(message - message->call.from->world->messages) * 37 + offset +
	                 (offset >> 8) * 11);
}

void buffer_new(struct sim *sim, struct buffer *buffer, size_t len, size_t parts)
{
	size_t at = 0;

	*buffer = (struct buffer){ test_alloc(len ? len : 1), len, .iov_count = parts };
	for (size_t i = 0; i < parts; i++) {
		size_t part = i == parts - 1 ? len - at : choose(sim, (uint32_t)(len - at) + 1);

		buffer->iov[i] = (struct iovec){ buffer->bytes + at, part };
		at += part;
	}
}

/* Spoils it first, for builds without a sanitizer. */
void buffer_free(struct buffer *buffer)
{
	if (buffer->bytes)
		explicit_bzero(buffer->bytes, buffer->len);
	test_free(buffer->bytes);
	buffer->bytes = NULL;
}

size_t choose_len(struct sim *sim)
{
	static const uint32_t limits[] = { 1, 16, 100, 300, 1200, 1200, MESSAGE_LEN_MAX };

	return choose(sim, limits[choose(sim, ARRAY_SIZE(limits))]);
}

size_t choose_parts(struct sim *sim, size_t len)
{
	if (!len)
		return choose(sim, 2);
	return chance(sim, 50) ? 1 : 1 + choose(sim, UCM_RDM_IOV_MAX);
}

static uint64_t choose_tag(struct sim *sim)
{
	return choose(sim, 8) | (chance(sim, 10) ? TAG_HIGH : 0);
}

void app_send(struct node *node, struct node *to)
{
	struct world *world = node->world;
	struct ucm_rdm_peer *peer = node_peer(node, to->host.number);
	struct message *message = &world->messages[world->message_count];
	struct sim *sim = &world->sim;
	size_t len = choose_len(sim);
	int err;

	if (!peer || world->message_count == MESSAGES_MAX)
		return;
	*message = (struct message){
		.call = { .from = node, .to = to, .peer = peer, .sender = node->process }
	};
	buffer_new(sim, &message->call.buffer, len, choose_parts(sim, len));
	for (size_t i = 0; i < len; i++)
		message->call.buffer.bytes[i] = message_byte(message, i);
	message->args = (struct ucm_rdm_send){
		.peer = peer,
		.iov = message->call.buffer.iov,
		.iov_count = message->call.buffer.iov_count,
		.data = UINT64_C(0x0101010101010101) * world->message_count,
		.context = message,
		.cookie = world->message_count,
	};
	message->args.tag = choose_tag(sim);
	message->args.level = chance(sim, 40) ? UCM_RDM_INJECT_COMPLETE : choose(sim, 4);
	message->args.tagged = chance(sim, 75);
	message->args.has_data = chance(sim, 50);
	message->args.inject = len <= node->config.eager_size && chance(sim, 25);
	message->args.fence = message->call.fence = chance(sim, 4);
	say(node, "sends message %u to %u: %zu bytes, level %d, tag %d:%" PRIx64,
	    world->message_count, to->host.number, len, message->args.level, message->args.tagged,
	    message->args.tag);
	world->message_count++;
	world->calls[world->call_count++] = &message->call;
	err = ucm_rdm_send(node->host.rdm, &message->args);
	if (err) {
		check(err == -EAGAIN || err == -ENOMEM, "a good send is accepted or put off");
		check(!message->call.completed && !message->call.numbered,
		      "a refused send has no effect");
		world->message_count--;
		world->call_count--;
	} else if (message->args.level == UCM_RDM_INJECT_COMPLETE && !message->args.fence &&
	           len <= node->config.eager_size) {
		check(message->call.completed, "a copied send completes at once");
	}
	if (err || message->args.inject)
		buffer_free(&message->call.buffer);
}

static struct receive *receive_new(struct node *node, size_t len, bool multi)
{
	struct world *world = node->world;
	struct receive *receive = &world->receives[world->receive_count];

	check(world->receive_count++ < RECEIVES_MAX, "the test has room");
	*receive = (struct receive){ .node = node };
	buffer_new(&world->sim, &receive->buffer, len, multi ? 1 : choose_parts(&world->sim, len));
	receive->args = (struct ucm_rdm_recv){
		.iov = receive->buffer.iov,
		.iov_count = receive->buffer.iov_count,
		.context = receive,
		.cookie = world->receive_count,
		.multi = multi,
	};
	return receive;
}

static void choose_filter(struct node *node, struct receive *receive)
{
	struct sim *sim = &node->world->sim;

	receive->args.tagged = chance(sim, 75);
	receive->args.tag = choose_tag(sim);
	if (chance(sim, 60))
		receive->args.ignore = chance(sim, 20) ? UINT64_MAX : choose_tag(sim);
	if (chance(sim, 50)) {
		uint32_t number = choose(sim, node->world->node_count);

		receive->args.peer = node_peer(node, number);
		receive->source = receive->args.peer ? &node->world->nodes[number] : NULL;
	}
}

/* The model goes first, as completions come inside the call. So the call must not be refused. */
static void post(struct receive *receive)
{
	struct node *node = receive->node;
	unsigned long fail_in = heap.fail_in;
	int err;

	say(node, "posts receive %td: %zu bytes, multi %d, from %d, tag %d:%" PRIx64 "/%" PRIx64,
	    receive - node->world->receives, receive->buffer.len, receive->args.multi,
	    receive->source ? (int)receive->source->host.number : -1, receive->args.tagged,
	    receive->args.tag, receive->args.ignore);
	model_post(receive);
	while ((err = ucm_rdm_recv(node->host.rdm, &receive->args)))
		check(err == -ENOMEM && fail_in && !heap.fail_in, "a good receive is accepted");
}

static void post_one(struct node *node)
{
	struct sim *sim = &node->world->sim;
	bool multi = chance(sim, 15);
	size_t len = chance(sim, 50) ? MESSAGE_LEN_MAX : choose_len(sim);
	struct receive *receive = receive_new(node, len, multi);

	receive->args.min_left = choose_len(sim);
	choose_filter(node, receive);
	post(receive);
}

static void peek(struct node *node)
{
	struct receive filter = { .node = node };
	enum ucm_rdm_peek how = choose(&node->world->sim, 3);
	struct ucm_rdm_message found;
	struct message *message;
	int err;

	choose_filter(node, &filter);
	message = model_find(&filter);
	filter.args.context = message;
	err = ucm_rdm_peek(node->host.rdm, &filter.args, how, &found);
	say(node, "peeks in way %d: %d", how, err);
	if (err == -ENOMEM || node->world->weather == HOSTILE)
		return;
	check(err == (message ? 0 : -ENOMSG), "a peek finds a message just when one fits");
	if (!message)
		return;
	model_check_description(message, &found);
	message->unexpected = how == UCM_RDM_PEEK;
	message->claimed = how == UCM_RDM_PEEK_CLAIM;
	message->discarded = how == UCM_RDM_PEEK_DISCARD;
}

/* A claim's context is the message, so the receive says by its cookie which it is. */
static void take_claimed(struct node *node, struct message *message)
{
	struct ucm_rdm_message found;
	struct receive *receive;
	int err;

	say(node, "takes claimed message %td", message - node->world->messages);
	message->claimed = false;
	if (chance(&node->world->sim, 30)) {
		message->discarded = true;
		check(!ucm_rdm_discard_claimed(node->host.rdm, message, &found), "a claim stays");
		model_check_description(message, &found);
		return;
	}
	receive = receive_new(node, choose_len(&node->world->sim), false);
	receive->args.context = message;
	model_match(message, receive);
	while ((err = ucm_rdm_recv_claimed(node->host.rdm, &receive->args)))
		check(err == -ENOMEM, "a claimed message is found by its context");
}

static struct message *first_claimed(struct node *node)
{
	for (uint32_t i = 0; i < node->world->message_count; i++) {
		if (node->world->messages[i].claimed && node->world->messages[i].call.to == node)
			return &node->world->messages[i];
	}
	return NULL;
}

static void cancel(struct node *node)
{
	struct world *world = node->world;
	struct receive *receive;
	bool posted;
	int err;

	if (!world->receive_count)
		return;
	receive = &world->receives[choose(&world->sim, world->receive_count)];
	if (receive->node != node)
		return;
	posted = receive->posted;
	receive->cancelled |= posted;
	receive->posted = false;
	say(node, "cancels receive %td", receive - world->receives);
	err = ucm_rdm_cancel(node->host.rdm, receive);
	if (world->weather == HOSTILE)
		return;
	check(err == (posted ? 0 : -ENOENT), "a receive can be cancelled until it has matched");
	check(!posted || receive->done || receive->filling, "a cancelled receive completes");
}

static void call_one(struct node *node, struct node *to)
{
	if (chance(&node->world->sim, node->world->request_share))
		rma_call(node, to);
	else
		app_send(node, to);
}

void app_act(struct node *node)
{
	struct world *world = node->world;
	struct node *other = &world->nodes[choose(&world->sim, world->node_count)];
	uint32_t what = choose(&world->sim, 100);

	if (what < 40) {
		call_one(node, other);
	} else if (what < 46) {
		for (uint32_t i = choose(&world->sim, 16); i; i--)
			call_one(node, other);
	} else if (what < 76) {
		post_one(node);
	} else if (what < 88) {
		peek(node);
	} else if (what < 92) {
		if (first_claimed(node))
			take_claimed(node, first_claimed(node));
	} else if (what < 97) {
		cancel(node);
	} else {
		node_forget(node, other->host.number);
	}
	model_check_status(node);
}

void app_close(struct node *node)
{
	say(node, "closes process %u", node->process);
	node->closing = true;
	model_close(node);
	ucm_rdm_close(node->host.rdm);
	if (ucm_rdm_closed(node->host.rdm))
		node_stop(node);
}

bool app_drain(struct node *node)
{
	bool any = false;

	for (uint32_t i = node->world->message_count; i--;) {
		struct message *message = &node->world->messages[i];
		struct receive *receive;

		if (message->call.to == node && message->claimed) {
			take_claimed(node, message);
			any = true;
		}
		/* Newest first, which is the order that needs the index. */
		while (message->call.to == node && message->unexpected) {
			receive = receive_new(node, message->call.buffer.len, false);
			receive->args.tagged = message->args.tagged;
			receive->args.tag = message->args.tag;
			post(receive);
			any = true;
		}
	}
	return any;
}
