/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/wire.h"

#include "rdm/counters.h"
#include "rdm/rdm.h"

#define OF_MESSAGES UCM_RDM_FIELD_FLAGS

const struct ucm_rdm_shape ucm_rdm_shapes[UCM_RDM_OP_END] = {
	[UCM_RDM_OP_MSG] = { 0, OF_MESSAGES },
	[UCM_RDM_OP_TAGGED] = { 8, OF_MESSAGES },
	[UCM_RDM_OP_PULL] = { 16, 0 },
	[UCM_RDM_OP_DATA] = { 8, 0 },
	[UCM_RDM_OP_INVITE] = { 12, 0 },
	[UCM_RDM_OP_EVICT] = { 8, 0 },
	[UCM_RDM_OP_DISCONNECT] = { 8, 0 },
	[UCM_RDM_OP_WRITE] = { 24, UCM_RDM_F_CQ_DATA | UCM_RDM_F_REGION },
	[UCM_RDM_OP_READ] = { 24, UCM_RDM_F_REGION },
	[UCM_RDM_OP_ATOMIC] = { 28, UCM_RDM_F_CQ_DATA },
	[UCM_RDM_OP_RESULT] = { 4, 0 },
};

static int decode_hello(const uint8_t **at, const uint8_t *end, struct ucm_rdm_packet *packet)
{
	const struct ucm_rdm_wire_hello *hello = (const void *)*at;
	size_t left = (size_t)(end - *at);

	if (left < sizeof(*hello) || left < sizeof(*hello) + hello->name_len + hello->extra_len)
		return UCM_COUNT_rdm_drop_length;
	packet->src.slot = be32toh(hello->slot);
	packet->src.key = be32toh(hello->key);
	packet->age = be32toh(hello->age);
	packet->mtu = be16toh(hello->mtu);
	packet->name_len = hello->name_len;
	packet->name = *at + sizeof(*hello);
	*at = packet->name + hello->name_len + hello->extra_len;
	if (packet->name_len > UCM_RDM_NAME_MAX || packet->mtu < UCM_RDM_MTU_MIN ||
	    (!packet->src.key && packet->op != UCM_RDM_OP_RESET))
		return UCM_COUNT_rdm_drop_field;
	return 0;
}

static void decode_region(const uint8_t *at, struct ucm_rdm_packet *packet)
{
	packet->region_addr = ucm_rdm_take64(&at);
	packet->rkey = ucm_rdm_take32(&at);
}

/* These three return whether the fields are possible. */
static bool decode_message(const uint8_t *at, struct ucm_rdm_packet *packet)
{
	packet->tag = packet->op == UCM_RDM_OP_TAGGED ? ucm_rdm_take64(&at) : 0;
	packet->data = packet->flags & UCM_RDM_F_CQ_DATA ? ucm_rdm_take64(&at) : 0;
	if (!(packet->flags & (UCM_RDM_F_LENGTH | UCM_RDM_F_OFFER | UCM_RDM_F_REGION))) {
		packet->len = packet->payload_len;
		return true;
	}
	if (!(packet->flags & UCM_RDM_F_LENGTH))
		return false;
	packet->len = ucm_rdm_take64(&at);
	if (!(packet->flags & UCM_RDM_F_OFFER))
		return packet->len >= packet->payload_len && packet->len <= UCM_RDM_EAGER_MAX &&
		       !(packet->flags & UCM_RDM_F_REGION);
	packet->id = ucm_rdm_take64(&at);
	if (packet->flags & UCM_RDM_F_REGION)
		decode_region(at, packet);
	return packet->len <= UCM_RDM_SIZE_MAX;
}

static bool decode_request(const uint8_t *at, struct ucm_rdm_packet *packet)
{
	packet->key = ucm_rdm_take64(&at);
	packet->addr = ucm_rdm_take64(&at);
	packet->len = ucm_rdm_take64(&at);
	packet->data = packet->flags & UCM_RDM_F_CQ_DATA ? ucm_rdm_take64(&at) : 0;
	if (packet->op == UCM_RDM_OP_ATOMIC) {
		packet->datatype = at[0];
		packet->atomic_op = at[1];
		packet->parts = (uint16_t)ucm_rdm_take32(&at);
		return packet->len <= UCM_RDM_ATOMIC_MAX &&
		       packet->payload_len <= packet->len * ucm_rdm_parts_sent(packet->parts);
	}
	if (packet->len > UCM_RDM_SIZE_MAX)
		return false;
	if (packet->flags & UCM_RDM_F_REGION) {
		decode_region(at, packet);
		return packet->len && !packet->payload_len;
	}
	return packet->payload_len <= (packet->op == UCM_RDM_OP_WRITE ? packet->len : 0);
}

static bool decode_fields(const uint8_t *at, struct ucm_rdm_packet *packet)
{
	uint32_t word;

	switch (packet->op) {
	case UCM_RDM_OP_PULL:
		packet->id = ucm_rdm_take64(&at);
		packet->len = ucm_rdm_take64(&at);
		return true;
	case UCM_RDM_OP_INVITE:
		packet->id = ucm_rdm_take64(&at);
		packet->conn_packet = ucm_rdm_take32(&at);
		return packet->payload_len <= UCM_RDM_TOKEN_MAX;
	case UCM_RDM_OP_DATA:
	case UCM_RDM_OP_EVICT:
	case UCM_RDM_OP_DISCONNECT:
		packet->id = ucm_rdm_take64(&at);
		return true;
	case UCM_RDM_OP_WRITE:
	case UCM_RDM_OP_READ:
	case UCM_RDM_OP_ATOMIC:
		return decode_request(at, packet);
	case UCM_RDM_OP_RESULT:
		word = ucm_rdm_take32(&at);
		packet->count = (uint16_t)(word >> 16);
		packet->outcome = (uint16_t)word;
		return packet->count;
	default:
		return true;
	}
}

/* What follows the header in some packets: the hello and the span. */
static int decode_extras(const uint8_t **at, const uint8_t *end, struct ucm_rdm_packet *packet)
{
	int drop = packet->flags & UCM_RDM_F_HELLO ? decode_hello(at, end, packet) : 0;

	if (drop || !(packet->flags & UCM_RDM_F_SPAN))
		return drop;
	if ((size_t)(end - *at) < sizeof(packet->span))
		return UCM_COUNT_rdm_drop_length;
	packet->span = ucm_rdm_take32(at);
	return packet->span && packet->span <= UCM_RDM_SPAN_MAX ? 0 : UCM_COUNT_rdm_drop_field;
}

int ucm_rdm_decode(const void *datagram, size_t len, struct ucm_rdm_packet *packet)
{
	const struct ucm_rdm_wire_header *header = datagram;
	const uint8_t *at = datagram, *end = at + len;
	size_t fields;

	if (len < sizeof(*header) || len > UCM_RDM_CONN_PACKET_MAX)
		return UCM_COUNT_rdm_drop_length;
	if (header->version != UCM_RDM_VERSION)
		return UCM_COUNT_rdm_drop_version;
	if (!header->op || header->op >= UCM_RDM_OP_END)
		return UCM_COUNT_rdm_drop_op;
	packet->op = header->op;
	packet->flags = be16toh(header->flags) &
	                (~UCM_RDM_FIELD_FLAGS | ucm_rdm_shapes[header->op].optional);
	packet->dst.slot = be32toh(header->slot);
	packet->dst.key = be32toh(header->key);
	packet->seq = be32toh(header->seq);
	packet->ack = be32toh(header->ack);
	packet->span = 1;
	at += sizeof(*header);
	if (packet->flags & (UCM_RDM_F_HELLO | UCM_RDM_F_SPAN)) {
		int drop = decode_extras(&at, end, packet);

		if (drop)
			return drop;
	}
	if (!(packet->flags & UCM_RDM_F_HELLO) &&
	    (!packet->dst.key || packet->op == UCM_RDM_OP_RESET ||
	     packet->op == UCM_RDM_OP_CHALLENGE))
		return UCM_COUNT_rdm_drop_field;

	fields = ucm_rdm_fields_size(packet->op, packet->flags);
	if ((size_t)(end - at) < fields)
		return UCM_COUNT_rdm_drop_length;
	packet->payload = at + fields;
	packet->payload_len = (size_t)(end - packet->payload);
	if (ucm_rdm_is_message(packet->op) ? decode_message(at, packet) : decode_fields(at, packet))
		return 0;
	return UCM_COUNT_rdm_drop_field;
}
