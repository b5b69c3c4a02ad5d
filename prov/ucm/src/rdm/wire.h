/* SPDX-License-Identifier: BSD-2-Clause */
/* RDM packets as bytes. docs/rdm-protocol.md gives the reason for each field. */
#ifndef UCM_RDM_WIRE_H
#define UCM_RDM_WIRE_H

#include <endian.h>
#include <linux/types.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define UCM_RDM_VERSION 1
#define UCM_RDM_FEATURES 0U /* the optional parts of the protocol that this build has */
#define UCM_RDM_SPAN_MAX 1024

enum ucm_rdm_op {
	UCM_RDM_OP_ACK = 1,
	UCM_RDM_OP_RESET,
	UCM_RDM_OP_CHALLENGE,
	/* These take sequence numbers. */
	UCM_RDM_OP_MSG,
	UCM_RDM_OP_TAGGED,
	UCM_RDM_OP_MORE,
	UCM_RDM_OP_PULL,
	UCM_RDM_OP_DATA,
	UCM_RDM_OP_CLOSE,
	UCM_RDM_OP_END,
};

enum ucm_rdm_flag {
	UCM_RDM_F_HELLO = 0x1,
	UCM_RDM_F_ACK_NOW = 0x2,
	UCM_RDM_F_NACK = 0x4,
	UCM_RDM_F_REFUSED = 0x8,
	UCM_RDM_F_FULL = 0x10,
	/* Of MSG and TAGGED */
	UCM_RDM_F_CQ_DATA = 0x100,
	UCM_RDM_F_LENGTH = 0x200,
	UCM_RDM_F_OFFER = 0x400,
	/* Of PULL */
	UCM_RDM_F_CANCEL = 0x800,
};

struct ucm_rdm_wire_header {
	uint8_t version;
	uint8_t op;
	__be16 flags;
	__be32 slot;
	__be32 key;
	__be32 seq;
	__be32 ack;
} __attribute__((packed, may_alias));

struct ucm_rdm_wire_hello {
	__be32 slot;
	__be32 key;
	__be32 features;
	__be32 age;
	__be16 mtu;
	uint8_t name_len;
	uint8_t extra_len;
} __attribute__((packed, may_alias));

/* One side of one session. A key of 0 stands for none. */
struct ucm_rdm_incarnation {
	uint32_t slot;
	uint32_t key;
};

struct ucm_rdm_packet {
	uint8_t op;
	uint16_t flags;
	struct ucm_rdm_incarnation dst;
	uint32_t seq;
	uint32_t ack;
	/* With UCM_RDM_F_HELLO */
	struct ucm_rdm_incarnation src;
	uint32_t age; /* milliseconds */
	uint16_t mtu;
	uint8_t name_len;
	const uint8_t *name;
	/* As the op and the flags have them */
	uint64_t tag;
	uint64_t data;
	uint64_t len;
	uint64_t id;
	uint32_t span;
	const uint8_t *payload;
	size_t payload_len;
};

/* Returns 0, or the counter of the reason to drop the datagram. */
int ucm_rdm_decode(const void *datagram, size_t len, struct ucm_rdm_packet *packet);

/* Bytes between the header or hello and the payload. */
static inline size_t ucm_rdm_fields_size(uint8_t op, uint16_t flags)
{
	/* CQ_DATA adds 8, LENGTH 8 and OFFER 12. */
	static const uint8_t by_flags[] = { 0, 8, 8, 16, 12, 20, 20, 28 };

	if (op == UCM_RDM_OP_MSG || op == UCM_RDM_OP_TAGGED)
		return (op == UCM_RDM_OP_TAGGED ? 8 : 0) + by_flags[flags / UCM_RDM_F_CQ_DATA % 8];
	if (op == UCM_RDM_OP_PULL)
		return 16;
	return op == UCM_RDM_OP_DATA ? 8 : 0;
}

static inline uint8_t *ucm_rdm_put32(uint8_t *at, uint32_t value)
{
	__be32 field = htobe32(value);

	memcpy(at, &field, sizeof(field));
	return at + sizeof(field);
}

static inline uint8_t *ucm_rdm_put64(uint8_t *at, uint64_t value)
{
	__be64 field = htobe64(value);

	memcpy(at, &field, sizeof(field));
	return at + sizeof(field);
}

#endif
