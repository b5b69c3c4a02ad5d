/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/wire.h"

#include <assert.h>
#include <endian.h>
#include <linux/types.h>
#include <string.h>

#include "base/macros.h"

#define MAGIC 0x75434d78U /* "uCMx" */
#define EXTENSION_VERSION 1
#define FAMILY_INET6 0x0a00 /* as a little-endian Linux host publishes it */
#define QP_TYPE_RC 2
#define QP_TYPE_UD 4
#define MTU_2048 4
#define MTU_4096 5

/* The first protocol version with each feature. */
#define VERSION_OLDEST 6
#define VERSION_READ_DEPTH 7
#define VERSION_WIDE_PORTS 8
#define VERSION_MTU 9

struct wire_addr {
	__be16 family;
	__be16 lid;
	__be32 qpn;
	uint8_t gid[16];
	__be16 port;
	uint8_t sl;
	uint8_t qp_type;
};

struct wire_extension {
	__be32 magic;
	uint8_t version;
	uint8_t flags;
	uint8_t reason;
	uint8_t echo;
	__be64 src_incarnation;
	__be64 dst_incarnation;
	__be32 token;
	uint8_t initiator_depth;
	uint8_t ack_delay;
	uint8_t wait;
	uint8_t alias_kind;
	uint8_t alias_addr[16];
	__be16 alias_port;
	uint8_t reserved[6];
} __attribute__((packed));

struct wire_header {
	__be16 version;
	__be16 op;
	__be16 sport;
	__be16 dport;
	__be32 sqpn;
	__be32 dqpn;
	__be16 p_size;
	uint8_t reserved1[2];
	__be32 s_id;
	__be32 d_id;
	uint8_t rd_in;
	uint8_t sportx;
	uint8_t dportx;
	uint8_t rtns;
	uint8_t mtu;
	uint8_t reserved2[3];
	struct wire_addr saddr;
	struct wire_addr daddr;
	struct wire_extension ext;
};

struct wire_path {
	uint8_t src_gid[16];
	uint8_t dst_gid[16];
	__be16 src_lid;
	__be16 dst_lid;
	uint8_t sl;
	uint8_t reserved[3];
};

static_assert(sizeof(struct wire_header) == UCM_WIRE_HEADER, "the header has no padding");
static_assert(sizeof(struct wire_path) == 40, "the path has no padding");

static bool carries_data(uint8_t op)
{
	return op == UCM_OP_REQ || op == UCM_OP_REP || op == UCM_OP_REJ_USER;
}

bool ucm_cm_is_keepalive(const void *datagram, size_t len)
{
	__be16 op;

	if (len < UCM_WIRE_HEADER)
		return false;
	memcpy(&op, (const uint8_t *)datagram + offsetof(struct wire_header, op), sizeof(op));
	return be16toh(op) == UCM_OP_PING || be16toh(op) == UCM_OP_PONG;
}

static void read_addr(const struct wire_addr *addr, struct ucm_end *end)
{
	memcpy(end->gid, addr->gid, sizeof(end->gid));
	end->data_qpn = be32toh(addr->qpn);
	end->lid = be16toh(addr->lid);
	end->sl = addr->sl & 0xf;
}

static void read_header(const struct wire_header *header, struct ucm_msg *msg)
{
	uint16_t version = be16toh(header->version);

	read_addr(&header->saddr, &msg->src);
	read_addr(&header->daddr, &msg->dst);
	msg->src.id = be32toh(header->s_id);
	msg->dst.id = be32toh(header->d_id);
	msg->src.port = be16toh(header->sport);
	msg->dst.port = be16toh(header->dport);
	msg->src.cm_qpn = be32toh(header->sqpn);
	msg->dst.cm_qpn = be32toh(header->dqpn);
	msg->datagram = header->saddr.qp_type == QP_TYPE_UD;

	/* uDAPL issues as many reads as it serves. The oldest version does not say how many. */
	if (version >= VERSION_READ_DEPTH)
		msg->depth = (struct ucm_cm_depth){ header->rd_in, header->rd_in };
	else
		msg->depth = (struct ucm_cm_depth){ .responder = 1, .initiator = UINT8_MAX };
	if (version >= VERSION_WIDE_PORTS) {
		msg->src.port |= (uint32_t)header->sportx << 16;
		msg->dst.port |= (uint32_t)header->dportx << 16;
		msg->rtns = header->rtns;
	}
	msg->mtu = version >= VERSION_MTU && header->mtu ? header->mtu : MTU_2048;
}

static void read_extension(const struct wire_extension *ext, struct ucm_msg *msg)
{
	msg->src.incarnation = be64toh(ext->src_incarnation);
	msg->dst.incarnation = be64toh(ext->dst_incarnation);
	msg->flags = ext->flags;
	msg->reason = ext->reason;
	msg->echo = ext->echo;
	msg->token = be32toh(ext->token);
	msg->depth.initiator = ext->initiator_depth;
	msg->ack_delay = ext->ack_delay;
	msg->wait = ext->wait;
	/* A kind from a later release is no alias. */
	if (ext->alias_kind == UCM_CM_ALIAS_GID || ext->alias_kind == UCM_CM_ALIAS_IP) {
		msg->alias.kind = ext->alias_kind;
		msg->alias.port = be16toh(ext->alias_port);
		memcpy(msg->alias.addr, ext->alias_addr, sizeof(msg->alias.addr));
	}
}

static void read_path(const uint8_t *body, struct ucm_cm_path *path)
{
	struct wire_path wire;

	memcpy(&wire, body, sizeof(wire));
	memcpy(path->local_gid, wire.src_gid, sizeof(path->local_gid));
	memcpy(path->gid, wire.dst_gid, sizeof(path->gid));
	path->local_lid = be16toh(wire.src_lid);
	path->lid = be16toh(wire.dst_lid);
	path->sl = wire.sl & 0xf;
}

/* Only a REQ and a REP bring values that reach a QP. */
static bool param_is_possible(const struct wire_header *header, const struct ucm_msg *msg)
{
	return (msg->datagram || header->saddr.qp_type == QP_TYPE_RC) && msg->mtu <= MTU_4096 &&
	       header->sport && msg->src.data_qpn && msg->src.data_qpn <= UCM_WIRE_24_BITS &&
	       msg->token <= UCM_WIRE_24_BITS;
}

enum ucm_wire_error ucm_wire_decode(const void *datagram, size_t len, struct ucm_msg *msg)
{
	struct wire_header header;
	const uint8_t *body;
	bool extended;
	uint16_t op;

	if (len < sizeof(header))
		return UCM_WIRE_BAD_LENGTH;
	memcpy(&header, datagram, sizeof(header));
	body = (const uint8_t *)datagram + sizeof(header);
	len -= sizeof(header);

	if (be16toh(header.version) < VERSION_OLDEST)
		return UCM_WIRE_BAD_VERSION;
	extended = be32toh(header.ext.magic) == MAGIC;
	op = be16toh(header.op);
	if (!op || op >= (extended ? UCM_OP_END : UCM_OP_MRA))
		return UCM_WIRE_BAD_OP;

	*msg = (struct ucm_msg){ .op = (uint8_t)op };
	read_header(&header, msg);
	if (extended) {
		if (!header.ext.version || !header.ext.src_incarnation)
			return UCM_WIRE_BAD_FIELD;
		read_extension(&header.ext, msg);
	}
	if ((op == UCM_OP_REQ || op == UCM_OP_REP) && !param_is_possible(&header, msg))
		return UCM_WIRE_BAD_FIELD;

	if (op == UCM_OP_LAP) {
		if (len < sizeof(struct wire_path))
			return UCM_WIRE_BAD_LENGTH;
		read_path(body, &msg->path);
	} else if (carries_data(msg->op)) {
		/* uDAPL leaves the REQ's p_size in a reply that has no data. */
		msg->data = body;
		msg->data_len = MIN(len, be16toh(header.p_size));
		if (msg->data_len > UCM_CM_DATA_MAX)
			return UCM_WIRE_BAD_LENGTH;
	}
	return UCM_WIRE_OK;
}

static void write_addr(const struct ucm_end *end, bool datagram, struct wire_addr *addr)
{
	addr->lid = htobe16(end->lid);
	addr->qpn = htobe32(end->data_qpn);
	memcpy(addr->gid, end->gid, sizeof(addr->gid));
	addr->sl = end->sl;
	addr->qp_type = datagram ? QP_TYPE_UD : QP_TYPE_RC;
}

static void write_extension(const struct ucm_msg *msg, struct wire_extension *ext)
{
	ext->magic = htobe32(MAGIC);
	ext->version = EXTENSION_VERSION;
	ext->flags = msg->flags;
	ext->reason = msg->reason;
	ext->echo = msg->echo;
	ext->src_incarnation = htobe64(msg->src.incarnation);
	ext->dst_incarnation = htobe64(msg->dst.incarnation);
	ext->token = htobe32(msg->token);
	ext->initiator_depth = msg->depth.initiator;
	ext->ack_delay = msg->ack_delay;
	ext->wait = msg->wait;
	ext->alias_kind = msg->alias.kind;
	memcpy(ext->alias_addr, msg->alias.addr, sizeof(ext->alias_addr));
	ext->alias_port = htobe16(msg->alias.port);
}

static size_t write_body(const struct ucm_msg *msg, uint8_t *body)
{
	if (msg->op == UCM_OP_LAP) {
		struct wire_path wire = {
			.src_lid = htobe16(msg->path.local_lid),
			.dst_lid = htobe16(msg->path.lid),
			.sl = msg->path.sl,
		};

		memcpy(wire.src_gid, msg->path.local_gid, sizeof(wire.src_gid));
		memcpy(wire.dst_gid, msg->path.gid, sizeof(wire.dst_gid));
		memcpy(body, &wire, sizeof(wire));
		return sizeof(wire);
	}
	if (msg->data_len)
		memcpy(body, msg->data, msg->data_len);
	return msg->data_len;
}

size_t ucm_wire_encode(const struct ucm_msg *msg, uint8_t datagram[UCM_CM_DATAGRAM_MAX])
{
	size_t body_len = write_body(msg, datagram + UCM_WIRE_HEADER);
	struct wire_header header = {
		.version = htobe16(UCM_WIRE_VERSION),
		.op = htobe16(msg->op),
		.sport = htobe16((uint16_t)msg->src.port),
		.dport = htobe16((uint16_t)msg->dst.port),
		.sqpn = htobe32(msg->src.cm_qpn),
		.dqpn = htobe32(msg->dst.cm_qpn),
		.p_size = htobe16((uint16_t)body_len),
		.s_id = htobe32(msg->src.id),
		.d_id = htobe32(msg->dst.id),
		.rd_in = msg->depth.responder,
		.sportx = (uint8_t)(msg->src.port >> 16),
		.dportx = (uint8_t)(msg->dst.port >> 16),
		.rtns = msg->rtns,
		.mtu = msg->mtu,
	};

	write_addr(&msg->src, msg->datagram, &header.saddr);
	/* A REQ's daddr is the address that the listener published, which names its UD CM QP. */
	write_addr(&msg->dst, msg->datagram || msg->op == UCM_OP_REQ, &header.daddr);
	if (msg->op == UCM_OP_REQ)
		header.daddr.family = htobe16(FAMILY_INET6);
	if (ucm_msg_extended(msg))
		write_extension(msg, &header.ext);
	memcpy(datagram, &header, sizeof(header));
	return sizeof(header) + body_len;
}
