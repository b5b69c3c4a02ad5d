/* SPDX-License-Identifier: BSD-2-Clause */
#include "name.h"

#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "util/parse.h"

#define PRINTED_IN "fi_sockaddr_in://"
#define PRINTED_IN6 "fi_sockaddr_in6://"

static const char *skip_word(const char *text, const char *word)
{
	text = ucm_skip_blanks(text);
	return strncasecmp(text, word, strlen(word)) ? text : text + strlen(word);
}

bool name_is_printed_in6(const char *text)
{
	return skip_word(text, PRINTED_IN6) != ucm_skip_blanks(text);
}

/* Pairs of hex digits, each after an optional 0x, with blanks, commas or colons between any. */
static bool read_bytes(const char *text, struct ucm_addr *addr)
{
	uint8_t bytes[sizeof(union ucm_sockaddr)];
	size_t len = 0;

	while (*(text = skip_word(text + strspn(text, ",:"), "0x"))) {
		char pair[] = "0x??";
		uint64_t value;

		if (len == sizeof(bytes) || !isxdigit((unsigned char)text[0]) ||
		    !isxdigit((unsigned char)text[1]))
			return false;
		memcpy(pair + 2, text, 2);
		if (ucm_parse_number(pair, UINT8_MAX, &value))
			return false;
		bytes[len++] = (uint8_t)value;
		text += 2;
	}
	return !ucm_addr_decode(bytes, len, addr);
}

static enum status read_host_port(const char *text, bool host_names, struct ucm_addr *addr)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM,
		                        .ai_flags = host_names ? 0 : AI_NUMERICHOST };
	const char *start = skip_word(skip_word(text, PRINTED_IN), PRINTED_IN6);
	const bool bracket = *start == '[';
	const char *end = bracket ? strstr(start, "]:") : strchr(start, ':');
	char host[NI_MAXHOST];
	struct addrinfo *found;
	uint64_t port;
	int err;

	if (!end || ucm_parse_number(end + bracket + 1, UINT16_MAX, &port))
		return complain(STATUS_USAGE,
		                "\"%.100s\" is not ucm://[GID]:PORT/QPN, IP:PORT, [IPv6]:PORT, "
		                "fi_sockaddr_in6://..., or a sockaddr in hex",
		                text);
	start += bracket;
	(void)snprintf(host, sizeof(host), "%.*s", (int)(end - start), start);
	err = getaddrinfo(host, NULL, &hints, &found);
	if (err && !host_names)
		return complain(STATUS_USAGE,
		                "\"%.100s\" is no IP address; a host name needs --resolve", host);
	if (err)
		return complain(STATUS_FAILED, "%.100s: %s", host, gai_strerror(err));

	err = ucm_addr_decode(found->ai_addr, found->ai_addrlen, addr);
	freeaddrinfo(found);
	if (err || ucm_addr_is_native(addr))
		return complain(STATUS_USAGE, "%.100s has an impossible scope", host);
	addr->port = (uint16_t)port;
	return STATUS_OK;
}

enum status name_read(const char *text, bool host_names, struct ucm_addr *addr)
{
	const char *why;

	if (!ucm_addr_is_text(text))
		return read_bytes(text, addr) ? STATUS_OK : read_host_port(text, host_names, addr);
	if (ucm_addr_parse(text, addr, &why))
		return complain(STATUS_USAGE, "\"%.100s\" is no address: %s", text, why);
	return STATUS_OK;
}
