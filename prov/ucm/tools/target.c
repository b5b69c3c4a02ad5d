/* SPDX-License-Identifier: BSD-2-Clause */
#include "target.h"

#include <stdio.h>
#include <string.h>

#include "util/parse.h"

#define DEFAULT_PORT 17471

enum status target_read(const struct arguments *args, struct target *target)
{
	const char *host = args->word_count ? ucm_skip_blanks(args->words[0]) : "";
	const char *port = args->word_count > 1 ? args->words[1] : NULL;
	const char *colon = strchr(host, ':'), *bracket = strchr(host, ']');
	size_t len = strcspn(host, " \t\r\n");
	uint64_t number = DEFAULT_PORT;

	if (*host == '[' && bracket && (!bracket[1] || (bracket[1] == ':' && !port))) {
		port = bracket[1] ? bracket + 2 : port;
		len = (size_t)(bracket - ++host);
	} else if (!port && colon && !strchr(colon + 1, ':')) {
		port = colon + 1;
		len = (size_t)(colon - host);
	} else if (!port && args->listen && !ucm_parse_number(host, UINT64_MAX, &number)) {
		port = host;
		len = 0;
	} else if (*ucm_skip_blanks(host + len)) {
		return complain(STATUS_USAGE, "\"%.100s\" is no host", host);
	}
	if (port && (ucm_parse_number(port, UINT16_MAX, &number) || (!number && !args->listen)))
		return complain(STATUS_USAGE, "the port must be 1 to 65535, not \"%.100s\"", port);
	if (len >= sizeof(target->host))
		return complain(STATUS_USAGE, "\"%.100s\" is too long for a host", host);
	memcpy(target->host, host, len);
	target->host[len] = '\0';
	(void)snprintf(target->port, sizeof(target->port), "%u", (unsigned int)number);
	return STATUS_OK;
}
