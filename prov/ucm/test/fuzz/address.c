/* SPDX-License-Identifier: BSD-2-Clause */
/* Input is read as a text address and as a sockaddr. What is accepted must survive a round trip. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "util/addr.h"

static void try_text(const char *input)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_addr addr, again;
	const char *why = NULL;

	if (ucm_addr_parse(input, &addr, &why)) {
		if (!why)
			abort();
		return;
	}
	if (!ucm_addr_is_native(&addr) || addr.qpn > UCM_QPN_MAX || addr.sl > UCM_SL_MAX)
		abort();
	if (ucm_addr_parse(ucm_addr_format(&addr, text), &again, &why) ||
	    memcmp(&addr, &again, sizeof(addr)) != 0)
		abort();
}

static void try_sockaddr(const uint8_t *data, size_t size)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_addr addr, again;
	union ucm_sockaddr raw;

	if (ucm_addr_decode(data, size, &addr))
		return;
	if (strlen(ucm_addr_format(&addr, text)) == sizeof(text) - 1)
		abort();
	if (ucm_addr_decode(&raw, ucm_addr_encode(&addr, size % 2, &raw), &again) ||
	    memcmp(&addr, &again, sizeof(addr)) != 0)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char start[] = "ucm://[::1]:";
	char *text = calloc(1, sizeof(start) + size);

	if (!text)
		return 0;
	/* With a valid start as well, so that a short run gets to the numbers. */
	memcpy(mempcpy(text, start, strlen(start)), data, size);
	try_text(text);
	try_text(text + strlen(start));
	free(text);
	try_sockaddr(data, size);
	return 0;
}
