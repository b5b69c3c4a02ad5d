/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/request.h"

#include "rdm/send.h"
#include "rdm/transmit.h"

static int check_room(const struct ucm_rdm *rdm, const struct ucm_rdm_rma *args)
{
	const struct rdm_channel *channel = rdm_peer_of(args->peer)->channel;

	if (rdm->closing)
		return -ESHUTDOWN;
	if (channel && (channel->queued >= rdm->config.queue_size ||
	                channel->request_count >= UCM_RDM_REQUESTS_MAX))
		return -EAGAIN;
	return 0;
}

/* The RESULT brings the acknowledgement, so a request does not ask for one. */
static struct rdm_send *request_new(struct ucm_rdm *rdm, const struct ucm_rdm_rma *args, uint8_t op,
                                    uint64_t len, size_t copy)
{
	struct rdm_send *send = ucm_rdm_send_new(rdm, copy);

	if (!send)
		return NULL;
	send->item = (struct rdm_item){
		.op = op,
		.flags = args->has_data && op != UCM_RDM_OP_READ ? UCM_RDM_F_CQ_DATA : 0,
	};
	send->context = args->context;
	send->cookie = args->cookie;
	send->key = args->key;
	send->addr = args->addr;
	send->len = len;
	send->data = args->data;
	send->fence = args->fence;
	send->reported = send->direct_write = false;
	return send;
}

static int start_rma(struct ucm_rdm *rdm, const struct ucm_rdm_rma *args, uint8_t op)
{
	bool write = op == UCM_RDM_OP_WRITE, copy = write && args->inject, direct;
	struct rdm_peer *peer = rdm_peer_of(args->peer);
	struct rdm_send *send;
	uint64_t len;
	int err;

	if (ucm_iov_measure(args->iov, args->iov_count, &len))
		return -EINVAL;
	if (len > (copy ? rdm->config.eager_size : UCM_RDM_SIZE_MAX))
		return -EMSGSIZE;
	err = check_room(rdm, args);
	if (err)
		return err;
	send = request_new(rdm, args, op, len, copy ? len : 0);
	if (!send)
		return -ENOMEM;
	if (copy) {
		ucm_iov_read(args->iov, 0, send->copy, len);
		send->iov[0] = (struct iovec){ send->copy, len };
	} else {
		ucm_iov_keep(send->iov, args->iov, args->iov_count);
	}
	direct = (write || len > UCM_RDM_ORDER_MAX) &&
	         ucm_rdm_send_register(rdm, peer, send,
	                               write ? UCM_RDM_REMOTE_READ : UCM_RDM_REMOTE_WRITE);
	send->direct_write = write && direct;
	send->item.len = write && !direct ? len : 0;
	return ucm_rdm_send_start(rdm, peer, send);
}

int ucm_rdm_write(struct ucm_rdm *rdm, const struct ucm_rdm_rma *write)
{
	int err = start_rma(rdm, write, UCM_RDM_OP_WRITE);

	if (!err)
		rdm_count(rdm, writes);
	return err;
}

int ucm_rdm_read(struct ucm_rdm *rdm, const struct ucm_rdm_rma *read)
{
	int err = start_rma(rdm, read, UCM_RDM_OP_READ);

	if (!err)
		rdm_count(rdm, reads);
	return err;
}

static int measure_atomic(const struct ucm_rdm_atomic *args, uint64_t *len, uint16_t *parts)
{
	const struct {
		const struct iovec *iov;
		size_t count;
		uint16_t part;
	} lists[] = {
		{ args->rma.iov, args->rma.iov_count, UCM_RDM_PART_OPERAND },
		{ args->compare, args->compare_count, UCM_RDM_PART_COMPARE },
		{ args->result, args->result_count, UCM_RDM_PART_FETCH },
	};

	*len = 0;
	*parts = 0;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		uint64_t size;

		if (!lists[i].count)
			continue;
		if (ucm_iov_measure(lists[i].iov, lists[i].count, &size) ||
		    (*parts && size != *len))
			return -EINVAL;
		*len = size;
		*parts |= lists[i].part;
	}
	return *len > UCM_RDM_ATOMIC_MAX ? -EMSGSIZE : 0;
}

int ucm_rdm_atomic(struct ucm_rdm *rdm, const struct ucm_rdm_atomic *args)
{
	struct rdm_send *send;
	uint64_t len, payload;
	uint16_t parts;
	int err = measure_atomic(args, &len, &parts);

	if (!err)
		err = check_room(rdm, &args->rma);
	if (err)
		return err;
	payload = len * ucm_rdm_parts_sent(parts);
	send = request_new(rdm, &args->rma, UCM_RDM_OP_ATOMIC, len, payload);
	if (!send)
		return -ENOMEM;
	send->item.len = payload;
	send->datatype = args->datatype;
	send->atomic_op = args->op;
	send->parts = parts;
	if (parts & UCM_RDM_PART_OPERAND)
		ucm_iov_read(args->rma.iov, 0, send->copy, len);
	if (parts & UCM_RDM_PART_COMPARE)
		ucm_iov_read(args->compare, 0, send->copy + payload - len, len);
	ucm_iov_keep(send->iov, args->result, args->result_count);
	err = ucm_rdm_send_start(rdm, rdm_peer_of(args->rma.peer), send);
	if (!err)
		rdm_count(rdm, atomics);
	return err;
}

/* The payload of the RESULT if it succeeds. */
static uint64_t awaited_bytes(const struct rdm_send *send)
{
	if (send->item.op == UCM_RDM_OP_ATOMIC)
		return send->parts & UCM_RDM_PART_FETCH ? send->len : 0;
	return send->item.op == UCM_RDM_OP_READ && !(send->item.flags & UCM_RDM_F_REGION)
	               ? send->len
	               : 0;
}

static struct rdm_send *take_oldest(struct rdm_channel *channel)
{
	struct rdm_item *item = STAILQ_FIRST(&channel->requests);

	STAILQ_REMOVE_HEAD(&channel->requests, entry);
	return rdm_send_of(item);
}

static void finish_oldest(struct ucm_rdm *rdm, struct rdm_channel *channel, int err)
{
	ucm_rdm_send_finish(rdm, channel, take_oldest(channel), err);
	ucm_rdm_sends_resume(rdm, channel);
}

static void repeat_in_packets(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_send *send = take_oldest(channel);

	ucm_rdm_send_deregister(rdm, send);
	if (send->direct_write) {
		send->item.len = send->len;
		channel->retrying = true;
	}
	ucm_rdm_enqueue(channel, &send->item);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
}

int ucm_rdm_take_more_result(struct ucm_rdm *rdm, struct rdm_channel *channel,
                             const struct ucm_rdm_packet *packet)
{
	struct rdm_send *send = rdm_send_of(STAILQ_FIRST(&channel->requests));
	bool denied;

	if (packet->payload_len > send->len - channel->fetched)
		return -EPROTO;
	denied = channel->fetch_denied || (packet->flags & UCM_RDM_F_DENIED);
	if (!denied)
		ucm_iov_write(send->iov, channel->fetched, packet->payload, packet->payload_len);
	channel->fetched += packet->payload_len;
	channel->fetching = channel->fetched < send->len;
	channel->fetch_denied = denied && channel->fetching;
	if (!channel->fetching) {
		channel->fetched = 0;
		finish_oldest(rdm, channel, denied ? -EACCES : 0);
	}
	return 0;
}

/* Whether a RESULT with no payload is a possible answer to the oldest requests. */
static bool fits_requests(const struct rdm_channel *channel, const struct ucm_rdm_packet *packet)
{
	struct rdm_item *item = STAILQ_FIRST(&channel->requests);

	for (uint32_t i = 0; i < packet->count; i++, item = STAILQ_NEXT(item, entry)) {
		if (!item ||
		    (packet->outcome == UCM_RDM_DONE && awaited_bytes(rdm_send_of(item))) ||
		    (packet->outcome == UCM_RDM_AGAIN && !(item->flags & UCM_RDM_F_REGION)))
			return false;
	}
	return !packet->payload_len;
}

static int error_of(uint16_t outcome)
{
	switch (outcome) {
	case UCM_RDM_DONE:
		return 0;
	case UCM_RDM_NO_ACCESS:
		return -EACCES;
	case UCM_RDM_UNSUPPORTED:
		return -EOPNOTSUPP;
	default:
		return -EIO;
	}
}

int ucm_rdm_take_result(struct ucm_rdm *rdm, struct rdm_channel *channel,
                        const struct ucm_rdm_packet *packet)
{
	struct rdm_item *oldest = STAILQ_FIRST(&channel->requests);

	if (oldest && packet->count == 1 && packet->outcome == UCM_RDM_DONE &&
	    awaited_bytes(rdm_send_of(oldest)))
		return ucm_rdm_take_more_result(rdm, channel, packet);
	if (!fits_requests(channel, packet))
		return -EPROTO;
	for (uint32_t i = 0; i < packet->count; i++) {
		if (packet->outcome == UCM_RDM_AGAIN)
			repeat_in_packets(rdm, channel);
		else
			finish_oldest(rdm, channel, error_of(packet->outcome));
	}
	return 0;
}
