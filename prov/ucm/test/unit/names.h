/* SPDX-License-Identifier: BSD-2-Clause */
/* Names for tests, from text that must be valid. */
#ifndef TEST_NAMES_H
#define TEST_NAMES_H

#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <string.h>

#include "util/addr.h"

static inline struct ucm_addr native_name(const char *text)
{
	struct ucm_addr addr;
	const char *why = "";

	cr_assert_eq(ucm_addr_parse(text, &addr, &why), 0, "%s: %s", text, why);
	return addr;
}

static inline struct ucm_addr plain_name(const char *ip, uint16_t port)
{
	struct ucm_addr addr = { .port = port };
	struct in_addr ipv4;

	if (inet_pton(AF_INET, ip, &ipv4) == 1)
		ucm_gid_from_ipv4(&ipv4, addr.gid);
	else
		cr_assert_eq(inet_pton(AF_INET6, ip, addr.gid), 1);
	return addr;
}

static inline bool same_name(struct ucm_addr a, struct ucm_addr b)
{
	return !memcmp(&a, &b, sizeof(a));
}

#endif
