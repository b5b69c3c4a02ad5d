/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/target.h"

#include "rdm/channel.h"
#include "rdm/transfer.h"
#include "rdm/transmit.h"

static struct rdm_result *result_of(struct rdm_item *item)
{
	return (void *)item; /* the first member, so NULL stays NULL */
}

static unsigned int access_of(const struct rdm_result *result)
{
	if (result->request != UCM_RDM_OP_ATOMIC)
		return result->request == UCM_RDM_OP_READ ? UCM_RDM_REMOTE_READ
		                                          : UCM_RDM_REMOTE_WRITE;
	if (!(result->parts & UCM_RDM_PART_OPERAND))
		return UCM_RDM_REMOTE_READ;
	return UCM_RDM_REMOTE_WRITE |
	       (result->parts & UCM_RDM_PART_FETCH ? UCM_RDM_REMOTE_READ : 0);
}

static void *map(const struct ucm_rdm *rdm, const struct rdm_result *result, uint64_t offset,
                 uint64_t len)
{
	if (!rdm->actions.map || result->addr + result->len < result->addr)
		return NULL;
	return rdm->actions.map(rdm->host, result->key, result->addr + offset, len,
	                        access_of(result));
}

/* The same, while the request has not failed. A refusal fails it. */
static void *map_or_fail(const struct ucm_rdm *rdm, struct rdm_result *result, uint64_t offset,
                         uint64_t len)
{
	void *at;

	if (result->outcome != UCM_RDM_DONE || !len)
		return NULL;
	at = map(rdm, result, offset, len);
	if (!at)
		result->outcome = UCM_RDM_NO_ACCESS;
	return at;
}

bool ucm_rdm_result_read(struct ucm_rdm *rdm, const struct rdm_result *result, uint64_t offset,
                         uint8_t *to, size_t len)
{
	const void *from =
	        result->captured ? result->buffer + offset : map(rdm, result, offset, len);

	if (from)
		memcpy(to, from, len);
	else
		memset(to, 0, len);
	return from;
}

void ucm_rdm_result_free(struct rdm_channel *channel, struct rdm_result *result)
{
	if (channel->open_result == result)
		channel->open_result = NULL;
	channel->result_count--;
	free(result);
}

void ucm_rdm_results_free(struct rdm_channel *channel)
{
	struct rdm_item *item;

	while ((item = STAILQ_FIRST(&channel->results))) {
		STAILQ_REMOVE_HEAD(&channel->results, entry);
		ucm_rdm_result_free(channel, result_of(item));
	}
}

/* Successes with no payload share a RESULT until it is sent, so a stream of writes needs few. */
static void queue(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_result *result)
{
	struct rdm_result *open = channel->open_result;
	bool plain = result->outcome == UCM_RDM_DONE && !result->item.len;

	if (plain && open && !open->item.span && open->count < UCM_RDM_REQUESTS_MAX) {
		open->count++;
		ucm_rdm_result_free(channel, result);
		return;
	}
	channel->open_result = plain ? result : NULL;
	ucm_rdm_enqueue(channel, &result->item);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
}

static void report_applied(struct ucm_rdm *rdm, struct rdm_channel *channel,
                           const struct rdm_result *result)
{
	struct ucm_rdm_applied applied = {
		.peer = &channel->peer->public,
		.addr = result->addr,
		.key = result->key,
		.len = result->len,
		.data = result->data,
		.has_data = result->has_data,
		.atomic = result->request == UCM_RDM_OP_ATOMIC,
	};

	if (rdm->actions.applied)
		rdm->actions.applied(rdm->host, &applied);
}

static void conclude(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_result *result)
{
	if (result->outcome != UCM_RDM_DONE)
		result->item.len = 0;
	else if (result->request != UCM_RDM_OP_READ)
		report_applied(rdm, channel, result);
	if (result->outcome != UCM_RDM_DONE && result->outcome != UCM_RDM_AGAIN)
		rdm_count(rdm, requests_denied);
	result->ready = true;
	while ((result = result_of(STAILQ_FIRST(&channel->results))) && result->ready) {
		STAILQ_REMOVE_HEAD(&channel->results, entry);
		queue(rdm, channel, result);
	}
}

/*
 * The buffer of an atomic has the fetched values, the operand and those to compare, this far apart.
 */
static size_t stride_of(uint64_t len)
{
	return roundup(len, alignof(max_align_t));
}

static uint8_t *part_of(struct rdm_result *result, enum ucm_rdm_part part)
{
	size_t index = part == UCM_RDM_PART_FETCH ? 0 : part == UCM_RDM_PART_OPERAND ? 1 : 2;

	return result->parts & part ? result->buffer + index * stride_of(result->len) : NULL;
}

static void apply_atomic(struct ucm_rdm *rdm, struct rdm_result *result)
{
	struct ucm_rdm_operands operands = {
		.target = map_or_fail(rdm, result, 0, result->len),
		.operand = part_of(result, UCM_RDM_PART_OPERAND),
		.compare = part_of(result, UCM_RDM_PART_COMPARE),
		.result = part_of(result, UCM_RDM_PART_FETCH),
		.len = result->len,
		.datatype = result->datatype,
		.op = result->atomic_op,
	};

	if (!operands.target)
		return;
	if (operands.result) {
		/* So that no host, whatever it makes of the op, sends what the heap held. */
		memset(operands.result, 0, result->len);
		result->item.len = result->len;
	}
	if (!rdm->actions.atomic || !rdm->actions.atomic(rdm->host, &operands))
		result->outcome = UCM_RDM_UNSUPPORTED;
}

/* A short read is copied now, so that no later write shows in it. A long one is read as it goes. */
static void apply_read(struct ucm_rdm *rdm, struct rdm_result *result)
{
	const void *from = map_or_fail(rdm, result, 0, result->len);

	if (from && result->captured)
		memcpy(result->buffer, from, result->len);
	result->item.len = result->len;
}

static void place(struct ucm_rdm *rdm, struct rdm_result *result,
                  const struct ucm_rdm_packet *packet)
{
	if (result->request == UCM_RDM_OP_WRITE) {
		void *to = map_or_fail(rdm, result, result->arrived, packet->payload_len);

		if (to)
			memcpy(to, packet->payload, packet->payload_len);
	} else if (result->request == UCM_RDM_OP_ATOMIC) {
		const struct iovec iov[] = {
			{ part_of(result, UCM_RDM_PART_OPERAND),
			  result->parts & UCM_RDM_PART_OPERAND ? result->len : 0 },
			{ part_of(result, UCM_RDM_PART_COMPARE), result->len },
		};

		ucm_iov_scatter(iov, result->arrived, packet->payload, packet->payload_len);
	}
	result->arrived += packet->payload_len;
}

static void serve(struct ucm_rdm *rdm, struct rdm_channel *channel, struct rdm_result *result,
                  const struct ucm_rdm_packet *packet)
{
	place(rdm, result, packet);
	channel->serving = result->arrived < result->coming ? result : NULL;
	if (channel->serving)
		return;
	if (result->request == UCM_RDM_OP_ATOMIC)
		apply_atomic(rdm, result);
	else if (result->request == UCM_RDM_OP_READ)
		apply_read(rdm, result);
	conclude(rdm, channel, result);
}

bool ucm_rdm_result_map(struct ucm_rdm *rdm, struct rdm_result *result,
                        struct ucm_rdm_transfer *transfer)
{
	transfer->buf = map_or_fail(rdm, result, 0, result->len);
	transfer->len = result->len;
	transfer->write = result->request == UCM_RDM_OP_READ;
	transfer->mapped = true;
	transfer->key = result->key;
	return transfer->buf;
}

/* A write that goes again must not land on top of a later one, so those go again too. */
static void decline(struct rdm_channel *channel, struct rdm_result *result)
{
	result->outcome = UCM_RDM_AGAIN;
	if (result->request != UCM_RDM_OP_WRITE)
		return;
	channel->declining = true;
	while ((result = result_of(STAILQ_NEXT(&result->item, entry)))) {
		if (result->direct && result->request == UCM_RDM_OP_WRITE && !result->ready)
			result->outcome = UCM_RDM_AGAIN;
	}
}

void ucm_rdm_result_transferred(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                struct rdm_result *result, bool done)
{
	if (!done && result->outcome == UCM_RDM_DONE)
		decline(channel, result);
	conclude(rdm, channel, result);
}

static struct rdm_result *result_new(const struct ucm_rdm_packet *packet)
{
	bool direct = packet->flags & UCM_RDM_F_REGION, atomic = packet->op == UCM_RDM_OP_ATOMIC;
	bool captured =
	        atomic || (packet->op == UCM_RDM_OP_READ && packet->len <= UCM_RDM_ORDER_MAX);
	struct rdm_result *result = malloc(sizeof(*result) + (atomic ? 3 * stride_of(packet->len)
	                                                      : captured ? packet->len
	                                                                 : 0));

	if (!result)
		return NULL;
	*result = (struct rdm_result){
		.item.op = UCM_RDM_OP_RESULT,
		.key = packet->key,
		.addr = packet->addr,
		.len = packet->len,
		.data = packet->data,
		.coming = packet->op == UCM_RDM_OP_WRITE ? packet->len : 0,
		.count = 1,
		.request = packet->op,
		.has_data = packet->flags & UCM_RDM_F_CQ_DATA,
		.direct = direct,
		.captured = captured,
	};
	if (direct)
		result->transfer =
		        (struct rdm_transfer){ .addr = packet->region_addr, .rkey = packet->rkey };
	if (atomic) {
		result->parts = packet->parts;
		result->datatype = packet->datatype;
		result->atomic_op = packet->atomic_op;
		result->coming = packet->len * ucm_rdm_parts_sent(packet->parts);
	}
	return result;
}

int ucm_rdm_take_request(struct ucm_rdm *rdm, struct rdm_channel *channel,
                         const struct ucm_rdm_packet *packet)
{
	bool write = packet->op == UCM_RDM_OP_WRITE;
	struct rdm_result *result;

	if (channel->result_count >= UCM_RDM_REQUESTS_MAX)
		return -EPROTO;
	result = result_new(packet);
	if (!result)
		return -ENOMEM;
	rdm_count(rdm, requests_served);
	channel->result_count++;
	STAILQ_INSERT_TAIL(&channel->results, &result->item, entry);
	if (result->direct) {
		if ((write && channel->declining) ||
		    !ucm_rdm_transfer_add(rdm, channel, &result->transfer))
			ucm_rdm_result_transferred(rdm, channel, result, false);
		return 0;
	}
	if (write) {
		channel->declining = false;
		/* A range that is partly bad changes nothing. */
		if (packet->payload_len < packet->len)
			map_or_fail(rdm, result, 0, result->len);
	}
	serve(rdm, channel, result, packet);
	return 0;
}

int ucm_rdm_take_more_request(struct ucm_rdm *rdm, struct rdm_channel *channel,
                              const struct ucm_rdm_packet *packet)
{
	struct rdm_result *result = channel->serving;

	if (packet->payload_len > result->coming - result->arrived)
		return -EPROTO;
	serve(rdm, channel, result, packet);
	return 0;
}
