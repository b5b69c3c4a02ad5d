/* SPDX-License-Identifier: BSD-2-Clause */
/* RDM packets as bytes. docs/rdm-protocol.md gives the reason for each field. */
#ifndef UCM_RDM_WIRE_H
#define UCM_RDM_WIRE_H

#include <endian.h>
#include <linux/types.h>
#include <stdbool.h>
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
	UCM_RDM_OP_INVITE,
	UCM_RDM_OP_EVICT,
	UCM_RDM_OP_DISCONNECT,
	UCM_RDM_OP_WRITE,
	UCM_RDM_OP_READ,
	UCM_RDM_OP_ATOMIC,
	UCM_RDM_OP_RESULT,
	UCM_RDM_OP_END,
};

enum ucm_rdm_flag {
	UCM_RDM_F_HELLO = 0x1,
	UCM_RDM_F_ACK_NOW = 0x2,
	UCM_RDM_F_NACK = 0x4,
	UCM_RDM_F_REFUSED = 0x8,
	UCM_RDM_F_FULL = 0x10,
	UCM_RDM_F_SPAN = 0x20,
	/* These add fields to the ops that can have them. */
	UCM_RDM_F_CQ_DATA = 0x100,
	UCM_RDM_F_LENGTH = 0x200,
	UCM_RDM_F_OFFER = 0x400,
	UCM_RDM_F_REGION = 0x800,
	/* Of PULL */
	UCM_RDM_F_CANCEL = 0x1000,
	/* Of RESULT and its MORE */
	UCM_RDM_F_DENIED = 0x2000,
};

#define UCM_RDM_FIELD_FLAGS 0xf00

/* Of an ATOMIC */
enum ucm_rdm_part {
	UCM_RDM_PART_OPERAND = 0x1,
	UCM_RDM_PART_COMPARE = 0x2,
	UCM_RDM_PART_FETCH = 0x4,
};

/* Of a RESULT */
enum ucm_rdm_outcome {
	UCM_RDM_DONE,
	UCM_RDM_NO_ACCESS,
	UCM_RDM_UNSUPPORTED,
	UCM_RDM_AGAIN, /* the region was of no use, so the request must come without it */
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
	uint32_t span;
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
	uint64_t key;
	uint64_t addr;
	uint64_t region_addr;
	uint32_t rkey;
	uint32_t conn_packet;
	uint8_t datatype;
	uint8_t atomic_op;
	uint16_t parts;
	uint16_t count;
	uint16_t outcome;
	const uint8_t *payload;
	size_t payload_len;
};

/* Returns 0, or the counter of the reason to drop the datagram. */
int ucm_rdm_decode(const void *datagram, size_t len, struct ucm_rdm_packet *packet);

/* For each op: the bytes of the fields that it always has, and the flags that add more. */
extern const struct ucm_rdm_shape {
	uint16_t size;
	uint16_t optional;
} ucm_rdm_shapes[UCM_RDM_OP_END];

/* Bytes of an op's own fields, which come before the payload. @flags are among its optional. */
static inline size_t ucm_rdm_fields_size(uint8_t op, uint16_t flags)
{
	/* CQ_DATA, LENGTH and OFFER add 8 each, and REGION 12. */
	static const uint8_t by_flags[] = { 0,  8,  8,  16, 8,  16, 16, 24,
		                            12, 20, 20, 28, 20, 28, 28, 36 };

	return ucm_rdm_shapes[op].size +
	       by_flags[(flags & UCM_RDM_FIELD_FLAGS) / UCM_RDM_F_CQ_DATA];
}

static inline bool ucm_rdm_is_message(uint8_t op)
{
	return op == UCM_RDM_OP_MSG || op == UCM_RDM_OP_TAGGED;
}

/* How many times its length an ATOMIC has as payload. */
static inline unsigned int ucm_rdm_parts_sent(uint16_t parts)
{
	return !!(parts & UCM_RDM_PART_OPERAND) + !!(parts & UCM_RDM_PART_COMPARE);
}

static inline uint32_t ucm_rdm_take32(const uint8_t **at)
{
	__be32 field;

	memcpy(&field, *at, sizeof(field));
	*at += sizeof(field);
	return be32toh(field);
}

static inline uint64_t ucm_rdm_take64(const uint8_t **at)
{
	__be64 field;

	memcpy(&field, *at, sizeof(field));
	*at += sizeof(field);
	return be64toh(field);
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
