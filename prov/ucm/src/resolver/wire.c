/* SPDX-License-Identifier: BSD-2-Clause */
#include "resolver/wire.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <linux/types.h>
#include <string.h>

#define MAGIC 0x75434d52U /* "uCMR" */
#define WIRE_VERSION 1

/* A later version may only use the reserved bytes or add more, so every version reads as this. */
struct wire {
	__be32 magic;
	uint8_t version;
	uint8_t op;
	uint8_t reserved[2];
	__be64 nonce;
	uint8_t gid[16];
	__be32 qpn;
	__be16 port;
	__be16 lid;
	__be16 pkey;
	uint8_t sl;
	uint8_t reserved_tail[5];
};

static_assert(sizeof(struct wire) == UCM_RESOLVER_DATAGRAM, "the layout is released");

void ucm_resolver_encode(const struct ucm_resolver_msg *msg, uint8_t out[UCM_RESOLVER_DATAGRAM])
{
	struct wire wire = {
		.magic = htobe32(MAGIC),
		.version = WIRE_VERSION,
		.op = (uint8_t)msg->op,
		.nonce = htobe64(msg->nonce),
		.qpn = htobe32(msg->name.qpn),
		.port = htobe16(msg->name.port),
		.lid = htobe16(msg->name.lid),
		.pkey = htobe16(msg->name.pkey),
		.sl = (uint8_t)msg->name.sl,
	};

	memcpy(wire.gid, msg->name.gid, sizeof(wire.gid));
	memcpy(out, &wire, sizeof(wire));
}

static int decode_name(const struct wire *wire, struct ucm_addr *name)
{
	memcpy(name->gid, wire->gid, sizeof(name->gid));
	name->qpn = be32toh(wire->qpn);
	name->port = be16toh(wire->port);
	name->lid = be16toh(wire->lid);
	name->pkey = be16toh(wire->pkey);
	name->sl = wire->sl;
	if (!name->qpn || name->qpn > UCM_QPN_MAX || name->sl > UCM_SL_MAX)
		return -EINVAL;
	return name->pkey & UCM_PKEY_MEMBER ? 0 : -EINVAL;
}

int ucm_resolver_decode(const void *datagram, size_t len, struct ucm_resolver_msg *msg)
{
	struct wire wire;

	if (len < sizeof(wire))
		return -EINVAL;
	memcpy(&wire, datagram, sizeof(wire));
	if (be32toh(wire.magic) != MAGIC || !wire.version)
		return -EINVAL;
	if (wire.op != UCM_RESOLVER_QUESTION && wire.op != UCM_RESOLVER_ANSWER)
		return -EINVAL;

	*msg = (struct ucm_resolver_msg){ .op = wire.op, .nonce = be64toh(wire.nonce) };
	return msg->op == UCM_RESOLVER_ANSWER ? decode_name(&wire, &msg->name) : 0;
}
