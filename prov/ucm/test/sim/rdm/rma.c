/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads, writes and atomics. The model of a region changes when the engine says that a request was
 * applied, and the region must agree with it wherever a request looks, and in the end.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "../check.h"
#include "../heap.h"
#include "base/macros.h"
#include "world.h"

#define BASE UINT64_C(0x7f0000001000)
#define BAD_OP 255

static uint64_t key_of(const struct request *request)
{
	return (uint64_t)(request - request->call.from->world->requests);
}

static uint8_t operand_byte(const struct request *request, size_t offset)
{
	return (uint8_t)(key_of(request) * 29 + 1 + offset * 3 + (offset >> 8));
}

static uint8_t compare_byte(const struct request *request, size_t offset)
{
	return (uint8_t)(key_of(request) * 7 + offset * 5);
}

/* Not idempotent, and its order matters. */
static uint8_t combine(uint8_t old, uint8_t operand, uint8_t compare)
{
	return (uint8_t)((old * 3 + operand) ^ compare);
}

static bool changes(const struct request *request)
{
	return request->kind == WRITE || request->operand;
}

static bool is_in_range(uint64_t addr, uint64_t len)
{
	return addr >= BASE && addr - BASE <= REGION_LEN && len <= REGION_LEN - (addr - BASE);
}

static bool is_doomed(const struct request *request)
{
	return request->len && (request->bad_key || !is_in_range(request->addr, request->len));
}

static struct region *region_for(struct node *node, uint32_t number)
{
	struct region **region = &node->contacts[number].region;

	if (!*region)
		*region = test_alloc(sizeof(**region));
	return *region;
}

static struct region *region_of(const struct request *request)
{
	return region_for(request->call.to, request->call.from->host.number);
}

static bool same_session(const struct call *a, const struct call *b)
{
	return a->sender == b->sender && a->to == b->to && a->numbered && b->numbered &&
	       a->session == b->session;
}

static void check_order(const struct call *call, bool reads_only)
{
	const struct world *world = call->to->world;

	for (struct call *const *c = world->calls; *c != call; c++) {
		const struct request *r = (const struct request *)*c;

		if (!(*c)->request || !same_session(*c, call) || !r->len || is_doomed(r) ||
		    r->denied)
			continue;
		if (r->kind == READ)
			check(r->mapped || r->len > UCM_RDM_ORDER_MAX,
			      "nothing passes a short read");
		else
			check(r->applied || (reads_only && r->kind == WRITE),
			      "nothing passes a write or an atomic");
	}
}

void rma_check_order(const struct call *call)
{
	check_order(call, false);
}

static void capture(struct request *request)
{
	request->expected = test_alloc(request->len);
	memcpy(request->expected, region_of(request)->model + (request->addr - BASE), request->len);
}

static void *map_forged(struct node *node, uint64_t key, uint64_t addr, uint64_t len)
{
	/* RDMA looks for the region of the peer that it serves. */
	for (uint32_t i = 0; i < NODES_MAX; i++)
		region_for(node, i);
	return is_in_range(addr, len)
	               ? node->contacts[key % NODES_MAX].region->bytes + (addr - BASE)
	               : NULL;
}

static void *map(void *host, uint64_t key, uint64_t addr, uint64_t len, unsigned int access)
{
	struct node *node = host;
	struct request *request;
	struct region *region;

	check(len && addr + len > addr, "a range is not empty and does not wrap");
	if (node->world->weather == HOSTILE)
		return map_forged(node, key, addr, len);
	request = node->serving = &node->world->requests[key];
	region = region_of(request);
	check(request->call.to == node && addr >= request->addr &&
	              addr + len <= request->addr + request->len,
	      "only the range of a request is mapped");
	check(access == ((changes(request) ? UCM_RDM_REMOTE_WRITE : 0) |
	                 (!changes(request) || request->fetch ? UCM_RDM_REMOTE_READ : 0)),
	      "with the access that it needs");
	check(!request->applied, "a request is over once it is applied");
	if (request->bad_key || !is_in_range(addr, len))
		return NULL;
	if (region->closed) {
		request->denied = true;
		if (request->mapped && request->kind == WRITE)
			memcpy(region->model + (request->addr - BASE),
			       region->bytes + (request->addr - BASE), request->len);
		return NULL;
	}
	if (!request->mapped)
		check_order(&request->call, request->kind == WRITE);
	if (!request->mapped && !is_doomed(request) && (request->kind == READ || request->fetch) &&
	    !request->call.completed)
		capture(request);
	request->mapped = true;
	return region->bytes + (addr - BASE);
}

static bool atomic(void *host, const struct ucm_rdm_operands *operands)
{
	const uint8_t *operand = operands->operand, *compare = operands->compare;
	struct node *node = host;
	struct request *request = node->serving;
	uint8_t *target = operands->target;

	check(!(((uintptr_t)operand | (uintptr_t)compare | (uintptr_t)operands->result) %
	        _Alignof(max_align_t)),
	      "the buffers of an atomic are aligned");
	if (node->world->weather != HOSTILE) {
		check(request->kind == ATOMIC && operands->len == request->len &&
		              operands->datatype == (uint8_t)key_of(request) &&
		              (operands->op == BAD_OP) == request->bad_op &&
		              !operand == !request->operand && !compare == !request->compare &&
		              !operands->result == !request->fetch,
		      "an atomic is described as it was made");
		request->denied = request->bad_op;
	}
	if (operands->op == BAD_OP)
		return false;
	if (operands->result)
		memcpy(operands->result, target, operands->len);
	for (size_t i = 0; operand && i < operands->len; i++)
		target[i] = combine(target[i], operand[i], compare ? compare[i] : 0);
	return true;
}

static void applied(void *host, const struct ucm_rdm_applied *got)
{
	struct node *node = host;
	struct request *request;
	uint8_t *model;

	if (node->world->weather == HOSTILE)
		return;
	request = &node->world->requests[got->key];
	say(node, "applies request %" PRIu64, got->key);
	check(request->call.to == node && got->peer->addr.qpn == request->call.from->host.number &&
	              got->addr == request->addr && got->len == request->len &&
	              got->has_data == request->has_data &&
	              got->data == (request->has_data ? ~got->key : 0) &&
	              got->atomic == (request->kind == ATOMIC),
	      "a request is described as it was made");
	check(!request->applied && !is_doomed(request) && request->kind != READ,
	      "a good request is applied once");
	check_order(&request->call, false);
	request->applied = true;
	if (!request->len || !changes(request))
		return;
	model = region_of(request)->model + (request->addr - BASE);
	for (size_t i = 0; i < request->len; i++) {
		uint8_t operand = operand_byte(request, i);

		model[i] = request->kind == WRITE
		                   ? operand
		                   : combine(model[i], operand,
		                             request->compare ? compare_byte(request, i) : 0);
	}
}

/* A long read may show what came after it. */
static bool is_ordered(const struct request *request)
{
	const struct world *world = request->call.from->world;

	if (request->len <= UCM_RDM_ORDER_MAX)
		return true;
	for (const struct request *r = request + 1; r < world->requests + world->request_count;
	     r++) {
		if (r->call.from == request->call.from && r->call.to == request->call.to &&
		    changes(r) && r->mapped)
			return false;
	}
	return true;
}

static void check_outcome(const struct request *request, int err)
{
	if (err == -EACCES) {
		check(!request->applied && (is_doomed(request) || request->denied),
		      "only a bad range is denied");
	} else if (err == -EOPNOTSUPP) {
		check(request->bad_op && request->denied, "only a bad op is refused");
	} else if (err) {
		model_check_excuse(request->call.from, request->call.to);
	} else if (request->kind != READ) {
		check(request->applied, "a write or an atomic completes once it is applied");
	}
	if (err || !request->len || !(request->kind == READ || request->fetch))
		return;
	check(request->expected, "a read completes once it is served");
	check(!is_ordered(request) ||
	              !memcmp(request->call.buffer.bytes, request->expected, request->len),
	      "a read gives what the earlier writes left");
}

void rma_sent(struct request *request, int err)
{
	if (request->call.from->world->weather != HOSTILE)
		check_outcome(request, err);
	buffer_free(&request->call.buffer);
	test_free(request->expected);
	request->expected = NULL;
}

static void fill(struct request *request, struct buffer *buffer,
                 uint8_t (*byte)(const struct request *, size_t))
{
	struct sim *sim = &request->call.from->world->sim;
	size_t parts = request->call.from->world->bulk && chance(sim, 90)
	                       ? 1
	                       : choose_parts(sim, request->len);

	buffer_new(sim, buffer, request->len, MAX(parts, request->kind == ATOMIC));
	for (size_t i = 0; byte && i < request->len; i++)
		buffer->bytes[i] = byte(request, i);
}

static int call_atomic(struct request *request, const struct ucm_rdm_rma *rma)
{
	struct node *node = request->call.from;
	struct buffer operand = { 0 }, compare = { 0 }, *result = &request->call.buffer;
	struct ucm_rdm_atomic args;
	int err;

	request->operand = chance(&node->world->sim, 80);
	request->fetch = !request->operand || chance(&node->world->sim, 60);
	request->compare = request->operand && chance(&node->world->sim, 30);
	request->bad_op = request->len && chance(&node->world->sim, 4);
	if (request->operand)
		fill(request, &operand, operand_byte);
	if (request->compare)
		fill(request, &compare, compare_byte);
	if (request->fetch)
		fill(request, result, NULL);

	args = (struct ucm_rdm_atomic){
		*rma,
		compare.iov,
		compare.iov_count,
		result->iov,
		result->iov_count,
		.datatype = (uint8_t)rma->key,
		.op = request->bad_op ? BAD_OP : 1,
	};
	args.rma.iov = operand.iov;
	args.rma.iov_count = operand.iov_count;
	err = ucm_rdm_atomic(node->host.rdm, &args);
	buffer_free(&operand);
	buffer_free(&compare);
	return err;
}

static int call_rma(struct request *request, struct ucm_rdm_rma *rma)
{
	struct node *node = request->call.from;
	int err;

	fill(request, &request->call.buffer, request->kind == WRITE ? operand_byte : NULL);
	rma->iov = request->call.buffer.iov;
	rma->iov_count = request->call.buffer.iov_count;
	if (request->kind == READ)
		return ucm_rdm_read(node->host.rdm, rma);
	rma->inject = request->len <= node->config.eager_size && chance(&node->world->sim, 30);
	err = ucm_rdm_write(node->host.rdm, rma);
	if (rma->inject)
		buffer_free(&request->call.buffer);
	return err;
}

static void choose_request(struct sim *sim, struct request *request, bool bulk)
{
	request->kind = chance(sim, bulk ? 60 : 20) ? WRITE : choose(sim, 3);
	request->len = chance(sim, bulk ? 50 : 10) ? UCM_RDM_ORDER_MAX + choose(sim, 1000)
	                                           : choose_len(sim);
	if (request->kind == ATOMIC)
		request->len = MIN(request->len, UCM_RDM_ATOMIC_MAX);
	/* Mostly near the start, so that they overlap. */
	request->addr =
	        BASE + choose(sim, chance(sim, 70) ? 16 : REGION_LEN - (uint32_t)request->len + 1);
	if (chance(sim, 4))
		request->addr = chance(sim, 30) ? UINT64_MAX - choose(sim, 8)
		                                : BASE + REGION_LEN + 1 - request->len;
	request->bad_key = chance(sim, 3);
	request->has_data = request->kind != READ && chance(sim, 30);
	request->call.fence = chance(sim, 5);
}

void rma_call(struct node *node, struct node *to)
{
	struct world *world = node->world;
	struct ucm_rdm_peer *peer = node_peer(node, to->host.number);
	struct request *request = &world->requests[world->request_count];
	struct ucm_rdm_rma rma = { peer, .key = world->request_count, .context = request };
	int err;

	if (!peer || world->request_count == REQUESTS_MAX)
		return;
	*request = (struct request){ .call = { .from = node,
		                               .to = to,
		                               .peer = peer,
		                               .sender = node->process,
		                               .request = true } };
	choose_request(&world->sim, request, world->bulk);
	rma.addr = request->addr;
	rma.cookie = rma.key;
	rma.data = ~rma.key;
	rma.has_data = request->has_data;
	rma.fence = request->call.fence;
	say(node, "makes request %u as call %u to %u: kind %d, %zu bytes at %" PRId64 ", fence %d",
	    world->request_count, world->call_count, to->host.number, request->kind, request->len,
	    (int64_t)(request->addr - BASE), rma.fence);
	world->request_count++;
	world->calls[world->call_count++] = &request->call;
	err = request->kind == ATOMIC ? call_atomic(request, &rma) : call_rma(request, &rma);
	if (!err)
		return;
	check(err == -EAGAIN || err == -ENOMEM, "a good request is accepted or put off");
	check(!request->call.completed && !request->call.numbered && !request->call.registered,
	      "a refused request has no effect");
	buffer_free(&request->call.buffer);
	world->request_count--;
	world->call_count--;
}

void rma_toggle_region(struct node *node)
{
	uint32_t number = choose(&node->world->sim, node->world->node_count);
	struct region *region = region_for(node, number);

	say(node, "%s the region for %u", region->closed ? "opens" : "closes", number);
	region->closed = !region->closed;
	region->closes++;
}

void rma_ended(struct node *node, uint32_t number)
{
	struct region *region = node->contacts[number].region;

	if (region)
		memcpy(region->model, region->bytes, REGION_LEN);
}

void rma_check_quiet(const struct world *world)
{
	for (const struct node *node = world->nodes; node < world->nodes + world->node_count;
	     node++) {
		for (const struct contact *c = node->contacts; c < node->contacts + NODES_MAX; c++)
			check(!c->region || !memcmp(c->region->bytes, c->region->model, REGION_LEN),
			      "a region holds what was applied to it, in that order");
	}
}

void rma_start(struct ucm_rdm_actions *actions)
{
	actions->map = map;
	actions->atomic = atomic;
	actions->applied = applied;
}

void rma_stop(struct node *node)
{
	for (struct contact *c = node->contacts; c < node->contacts + NODES_MAX; c++) {
		test_free(c->region);
		c->region = NULL;
	}
}
