/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's name as the first packets of a session carry it. See docs/rdm-protocol.md. */
#ifndef UCM_OFI_RDM_HELLO_H
#define UCM_OFI_RDM_HELLO_H

#include "util/addr.h"

struct ucm_rdm_hello {
	struct ucm_addr native; /* only its GID, QP number, LID, and the TCP port for probes */
	struct ucm_addr plain;  /* the host's IP address; the port is 0 unless the name is plain */
};

/* Returns the length, which is below 64. */
size_t ucm_rdm_hello_encode(const struct ucm_rdm_hello *hello, void *out);
/* False if it is too short or names no QP. */
bool ucm_rdm_hello_decode(const void *bytes, size_t len, struct ucm_rdm_hello *hello);

#endif
