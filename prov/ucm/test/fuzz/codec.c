/* SPDX-License-Identifier: BSD-2-Clause */
/* Whatever the codec accepts is within its limits, and survives being written and read again. */
#include <stdlib.h>
#include <string.h>

#include "cm/wire.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t first[UCM_CM_DATAGRAM_MAX], second[UCM_CM_DATAGRAM_MAX];
	struct ucm_msg msg, again;
	size_t len;

	if (ucm_wire_decode(data, size, &msg))
		return 0;
	if (msg.data_len > UCM_CM_DATA_MAX || UCM_WIRE_HEADER + msg.data_len > size)
		abort();
	len = ucm_wire_encode(&msg, first);
	if (ucm_wire_decode(first, len, &again) || again.data_len != msg.data_len)
		abort();
	if (ucm_wire_encode(&again, second) != len || memcmp(first, second, len) != 0)
		abort();
	return 0;
}
