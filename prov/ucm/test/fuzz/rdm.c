/* SPDX-License-Identifier: BSD-2-Clause */
/* The input makes the choices of the world of RDM endpoints: calls, faults and forged packets. */
#include <stdlib.h>

#include "../sim/rdm/world.h"
#include "fuzz.h"
#include "rdm/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ucm_rdm_packet packet;

	/* It is also a datagram, for the shapes that no forgery of a real one reaches. */
	if (!ucm_rdm_decode(data, size, &packet) &&
	    packet.payload + packet.payload_len != data + size)
		abort();
	world_run(size, data, size, false, NULL);
	return 0;
}
