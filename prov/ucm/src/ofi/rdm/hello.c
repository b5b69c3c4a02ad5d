/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/hello.h"

#include <endian.h>
#include <linux/types.h>
#include <string.h>

/* A later version may add bytes at the end. */
struct wire {
	uint8_t gid[16];
	__be32 qpn;
	__be16 lid;
	__be16 probe_port;
	uint8_t ip[16];
	__be16 plain_port;
} __attribute__((packed));

size_t ucm_rdm_hello_encode(const struct ucm_rdm_hello *hello, void *out)
{
	struct wire wire = {
		.qpn = htobe32(hello->native.qpn),
		.lid = htobe16(hello->native.lid),
		.probe_port = htobe16(hello->native.port),
		.plain_port = htobe16(hello->plain.port),
	};

	memcpy(wire.gid, hello->native.gid, sizeof(wire.gid));
	memcpy(wire.ip, hello->plain.gid, sizeof(wire.ip));
	memcpy(out, &wire, sizeof(wire));
	return sizeof(wire);
}

bool ucm_rdm_hello_decode(const void *bytes, size_t len, struct ucm_rdm_hello *hello)
{
	struct wire wire;

	if (len < sizeof(wire))
		return false;
	memcpy(&wire, bytes, sizeof(wire));
	*hello = (struct ucm_rdm_hello){
		.native = { .qpn = be32toh(wire.qpn),
		            .lid = be16toh(wire.lid),
		            .port = be16toh(wire.probe_port) },
		.plain.port = be16toh(wire.plain_port),
	};
	memcpy(hello->native.gid, wire.gid, sizeof(wire.gid));
	memcpy(hello->plain.gid, wire.ip, sizeof(wire.ip));
	return hello->native.qpn && hello->native.qpn <= UCM_QPN_MAX;
}
