/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/wire.h"

#include "rdm/counters.h"
#include "rdm/rdm.h"

static uint64_t take64(const uint8_t **at)
{
	__be64 field;

	memcpy(&field, *at, sizeof(field));
	*at += sizeof(field);
	return be64toh(field);
}

static uint32_t take32(const uint8_t **at)
{
	__be32 field;

	memcpy(&field, *at, sizeof(field));
	*at += sizeof(field);
	return be32toh(field);
}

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

static int decode_message(const uint8_t *at, struct ucm_rdm_packet *packet)
{
	packet->tag = packet->op == UCM_RDM_OP_TAGGED ? take64(&at) : 0;
	packet->data = packet->flags & UCM_RDM_F_CQ_DATA ? take64(&at) : 0;
	if (!(packet->flags & (UCM_RDM_F_LENGTH | UCM_RDM_F_OFFER))) {
		packet->len = packet->payload_len;
		return 0;
	}
	if (!(packet->flags & UCM_RDM_F_LENGTH))
		return UCM_COUNT_rdm_drop_field;
	packet->len = take64(&at);
	if (!(packet->flags & UCM_RDM_F_OFFER)) {
		if (packet->len < packet->payload_len || packet->len > UCM_RDM_EAGER_MAX)
			return UCM_COUNT_rdm_drop_field;
		return 0;
	}
	packet->id = take64(&at);
	packet->span = take32(&at);
	if (packet->len > UCM_RDM_SIZE_MAX || !packet->span || packet->span > UCM_RDM_SPAN_MAX)
		return UCM_COUNT_rdm_drop_field;
	return 0;
}

int ucm_rdm_decode(const void *datagram, size_t len, struct ucm_rdm_packet *packet)
{
	const struct ucm_rdm_wire_header *header = datagram;
	const uint8_t *at = datagram, *end = at + len;
	size_t fields;

	if (len < sizeof(*header) || len > UCM_RDM_MTU_MAX)
		return UCM_COUNT_rdm_drop_length;
	if (header->version != UCM_RDM_VERSION)
		return UCM_COUNT_rdm_drop_version;
	if (!header->op || header->op >= UCM_RDM_OP_END)
		return UCM_COUNT_rdm_drop_op;
	packet->op = header->op;
	packet->flags = be16toh(header->flags);
	packet->dst.slot = be32toh(header->slot);
	packet->dst.key = be32toh(header->key);
	packet->seq = be32toh(header->seq);
	packet->ack = be32toh(header->ack);
	packet->span = 1;
	at += sizeof(*header);
	if (packet->flags & UCM_RDM_F_HELLO) {
		int drop = decode_hello(&at, end, packet);

		if (drop)
			return drop;
	} else if (!packet->dst.key || packet->op == UCM_RDM_OP_RESET ||
	           packet->op == UCM_RDM_OP_CHALLENGE) {
		return UCM_COUNT_rdm_drop_field;
	}

	fields = ucm_rdm_fields_size(packet->op, packet->flags);
	if ((size_t)(end - at) < fields)
		return UCM_COUNT_rdm_drop_length;
	packet->payload = at + fields;
	packet->payload_len = (size_t)(end - packet->payload);
	if (packet->op == UCM_RDM_OP_MSG || packet->op == UCM_RDM_OP_TAGGED)
		return decode_message(at, packet);
	if (packet->op == UCM_RDM_OP_PULL || packet->op == UCM_RDM_OP_DATA)
		packet->id = take64(&at);
	if (packet->op == UCM_RDM_OP_PULL)
		packet->len = take64(&at);
	return 0;
}
