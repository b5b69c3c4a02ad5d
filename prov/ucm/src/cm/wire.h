/* SPDX-License-Identifier: BSD-2-Clause */
/* The datagram codec. docs/protocol.md gives the layout and the reason for each field. */
#ifndef UCM_CM_WIRE_H
#define UCM_CM_WIRE_H

#include "cm/cm.h"

#define UCM_WIRE_HEADER 148
#define UCM_WIRE_VERSION 9
#define UCM_WIRE_24_BITS 0xffffffU          /* QP numbers, PSNs and ports */
#define UCM_WIRE_TURN_MAX (40 * UCM_SECOND) /* the furthest turn that an MRA may give */

enum ucm_cm_opcode {
	UCM_OP_REQ = 1,
	UCM_OP_REP,
	UCM_OP_REJ_USER,
	UCM_OP_REJ_CM,
	UCM_OP_RTU,
	UCM_OP_DREQ,
	UCM_OP_DREP,
	/* uDAPL knows none from here on. */
	UCM_OP_MRA,
	UCM_OP_PING,
	UCM_OP_PONG,
	UCM_OP_LAP,
	UCM_OP_APR,
	UCM_OP_END,
};

enum ucm_reason {
	UCM_REASON_NONE,
	UCM_REASON_NO_LISTENER,
	UCM_REASON_CANCELLED,
	UCM_REASON_FAILED,
	UCM_REASON_INCOMPATIBLE,
	UCM_REASON_RESTARTED,
	UCM_REASON_BUSY,
	UCM_REASON_UNSUPPORTED,
};

enum ucm_flag {
	UCM_FLAG_PEER_CONNECT = 1 << 0, /* REQ */
	UCM_FLAG_HOLDS = 1 << 1, /* PING, PONG: the sender has a connection with the receiver */
	UCM_FLAG_TAKES_TURN = 1 << 2, /* REQ: the sender reads the token of a "busy" MRA */
};

/* One end of a connection, as a message names it. */
struct ucm_end {
	uint8_t gid[16];
	uint64_t incarnation; /* 0 where unknown, and always in a message without the extension */
	uint32_t id;
	uint32_t port;
	uint32_t cm_qpn;
	uint32_t data_qpn;
	uint16_t lid;
	uint8_t sl;
};

/* A message in host order, with defaults for the fields that its version lacks. */
struct ucm_msg {
	struct ucm_end src;
	struct ucm_end dst;
	uint8_t op;
	uint8_t rtns;
	uint8_t mtu;
	bool datagram;
	struct ucm_cm_depth depth;

	uint8_t flags;
	uint8_t reason;
	uint8_t echo; /* rtns of the message that this one answers */
	uint8_t ack_delay;
	uint8_t wait;   /* 4.096 us * 2^n */
	uint32_t token; /* REQ, REP: PSN. PING, PONG: digest. LAP, APR: round. MRA: turn. */
	struct ucm_cm_alias alias;
	struct ucm_cm_path path; /* LAP, as its sender sees it */

	const uint8_t *data;
	size_t data_len;
};

enum ucm_wire_error {
	UCM_WIRE_OK,
	UCM_WIRE_BAD_LENGTH,
	UCM_WIRE_BAD_VERSION,
	UCM_WIRE_BAD_OP,
	UCM_WIRE_BAD_FIELD,
};

/* @msg->data points into @datagram, which need not be aligned. */
enum ucm_wire_error ucm_wire_decode(const void *datagram, size_t len, struct ucm_msg *msg);
/* Returns the length. Writes the extension if @msg->src has an incarnation. */
size_t ucm_wire_encode(const struct ucm_msg *msg, uint8_t datagram[UCM_CM_DATAGRAM_MAX]);

static inline bool ucm_msg_extended(const struct ucm_msg *msg)
{
	return msg->src.incarnation;
}

/* Microseconds for InfiniBand's 4.096 us * 2^n. */
static inline uint64_t ucm_wire_time(uint8_t exponent)
{
	return (UINT64_C(4096) << (exponent < 31 ? exponent : 31)) / 1000;
}

#endif
