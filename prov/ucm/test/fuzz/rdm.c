/* SPDX-License-Identifier: BSD-2-Clause */
/* The input makes the choices of the world of RDM endpoints: calls, faults and forged packets. */
#include <stdlib.h>

#include "../sim/rdm/world.h"
#include "fuzz.h"
#include "rdm/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ucm_rdm_packet packet, quick;
	int drop;

	/* It is also a datagram, for the shapes that no forgery of a real one reaches. */
	memset(&packet, 0, sizeof(packet));
	memset(&quick, 0, sizeof(quick));
	drop = ucm_rdm_decode(data, size, &packet);
	if (drop != ucm_rdm_decode_quickly(data, size, &quick))
		abort();
	if (!drop &&
	    (packet.payload + packet.payload_len != data + size ||
	     packet.payload != quick.payload || packet.flags != quick.flags ||
	     packet.tag != quick.tag || packet.data != quick.data || packet.len != quick.len))
		abort();
	world_run(size, data, size, false, NULL);
	return 0;
}
