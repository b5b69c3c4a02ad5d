/* SPDX-License-Identifier: BSD-2-Clause */
/* The resolver's two datagrams. docs/protocol.md gives their layout. */
#ifndef UCM_RESOLVER_WIRE_H
#define UCM_RESOLVER_WIRE_H

#include "util/addr.h"

/* A question is padded to the length of its answer, so a forged source amplifies nothing. */
#define UCM_RESOLVER_DATAGRAM 48

enum ucm_resolver_op {
	UCM_RESOLVER_QUESTION = 1,
	UCM_RESOLVER_ANSWER = 2,
};

struct ucm_resolver_msg {
	enum ucm_resolver_op op;
	uint64_t nonce;
	struct ucm_addr name; /* all zeros in a question */
};

void ucm_resolver_encode(const struct ucm_resolver_msg *msg, uint8_t out[UCM_RESOLVER_DATAGRAM]);
/* Returns 0 or -EINVAL. An answer that passes holds a native name with a QP number. */
int ucm_resolver_decode(const void *datagram, size_t len, struct ucm_resolver_msg *msg);

#endif
