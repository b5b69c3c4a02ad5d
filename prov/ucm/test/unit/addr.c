/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>

#include "base/macros.h"
#include "names.h"

#define FULL "ucm://[fe80::2:c903:1:2]:4660/0x123456/7/0x8001/3"

static struct ucm_addr through_sockaddr(struct ucm_addr addr, bool short_form, size_t expected_len)
{
	uint8_t unaligned[1 + sizeof(union ucm_sockaddr)];
	union ucm_sockaddr raw;

	cr_assert_eq(ucm_addr_encode(&addr, short_form, &raw), expected_len);
	memcpy(unaligned + 1, &raw, expected_len);
	cr_assert_eq(ucm_addr_decode(unaligned + 1, expected_len - 1, &addr), -EINVAL);
	memset(&addr, 0xaa, sizeof(addr));
	cr_assert_eq(ucm_addr_decode(unaligned + 1, expected_len, &addr), 0);
	return addr;
}

Test(addr, the_native_form_is_as_released)
{
	static const uint8_t after_family[] = { 0x12, 0x34, 0x03, 0x12, 0x34, 0x56, 0xe7,
		                                0xa6, 0xf2, 0x52, 0x81, 0x4d, 0x42, 0x1c,
		                                0x00, 0x02, 0xc9, 0x03, 0x00, 0x01, 0x00,
		                                0x02, 0x80, 0x01, 0x00, 0x07 };
	const struct ucm_addr addr = native_name(FULL);
	union ucm_sockaddr raw;

	cr_assert_eq(ucm_addr_encode(&addr, true, &raw), 28);
	cr_assert_eq(raw.sa.sa_family, AF_INET6);
	cr_assert_arr_eq((const uint8_t *)&raw + 2, after_family, sizeof(after_family));
	cr_assert(same_name(through_sockaddr(addr, true, 28), addr));
}

Test(addr, an_unbound_name_is_native_and_not_scrambled)
{
	static const char *const cases[] = { "ucm://[fe80::1]:0/0", "ucm://[fe80::1]:0/0/7/1",
		                             "ucm://[fe80::1]:0/0/256/1",
		                             "ucm://[192.0.2.1]:0/0/0/1" };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct ucm_addr addr = native_name(cases[i]);
		union ucm_sockaddr raw;

		ucm_addr_encode(&addr, false, &raw);
		cr_assert_arr_eq(&raw.in6.sin6_addr, addr.gid, sizeof(addr.gid));
		cr_assert(same_name(through_sockaddr(addr, true, 28), addr), "%s", cases[i]);
	}
}

Test(addr, plain_names_keep_their_family_on_request)
{
	const struct ucm_addr ipv4 = plain_name("192.0.2.1", 80),
	                      ipv6 = plain_name("2001:db8::1", 80);

	cr_assert(same_name(through_sockaddr(ipv4, true, 16), ipv4));
	cr_assert(same_name(through_sockaddr(ipv4, false, 28), ipv4));
	cr_assert(same_name(through_sockaddr(ipv6, true, 28), ipv6));
}

Test(addr, only_a_link_local_plain_name_has_a_scope)
{
	struct ucm_addr link = plain_name("fe80::1", 80), global = plain_name("2001:db8::1", 80);
	char text[UCM_ADDR_TEXT_MAX];

	link.scope = global.scope = 3;
	cr_assert(same_name(through_sockaddr(link, true, 28), link));
	cr_assert_eq(through_sockaddr(global, true, 28).scope, 0);
	cr_assert_str_eq(ucm_addr_format(&link, text), "[fe80::1%3]:80");
}

/* Containers and hosts with many interfaces reach indexes whose low byte has its top bit set. */
Test(addr, an_interface_index_is_not_taken_for_a_pkey)
{
	static const uint32_t indexes[] = { 1, 127, 128, 200, 255, 384, 65534, 1000000 };

	for (size_t i = 0; i < ARRAY_SIZE(indexes); i++) {
		struct ucm_addr link = plain_name("fe80::1", 80);

		link.scope = indexes[i];
		cr_assert(same_name(through_sockaddr(link, true, 28), link), "%u", indexes[i]);
	}
}

Test(addr, impossible_sockaddrs_are_refused)
{
	struct ucm_addr addr = native_name(FULL);
	union ucm_sockaddr raw;

	ucm_addr_encode(&addr, false, &raw);
	cr_assert_eq(ucm_addr_decode(NULL, SIZE_MAX, &addr), -EINVAL);
	raw.in6.sin6_flowinfo |= htonl(16U << 24);
	cr_assert_eq(ucm_addr_decode(&raw, SIZE_MAX, &addr), -EINVAL);
	raw.sa.sa_family = AF_UNIX;
	cr_assert_eq(ucm_addr_decode(&raw, SIZE_MAX, &addr), -EINVAL);
	cr_assert(same_name(addr, native_name(FULL)));
}

Test(addr, wildcards)
{
	const struct ucm_addr yes[] = { plain_name("::", 1), plain_name("0.0.0.0", 1) };
	const struct ucm_addr no[] = { plain_name("::1", 1), plain_name("0.0.0.1", 1),
		                       native_name("ucm://[::]:1/2/3") };

	for (size_t i = 0; i < ARRAY_SIZE(yes); i++)
		cr_assert(ucm_addr_is_any(&yes[i]));
	for (size_t i = 0; i < ARRAY_SIZE(no); i++)
		cr_assert_not(ucm_addr_is_any(&no[i]));
}

Test(addr, text_is_read_as_typed_and_written_one_way)
{
	static const char *const cases[][2] = {
		{ FULL, FULL },
		{ "  UCM://[FE80::1]:0X50/18 \n", "ucm://[fe80::1]:80/0x12" },
		{ "ucm://[192.0.2.1]: 80 / 1", "ucm://[::ffff:192.0.2.1]:80/0x1" },
		{ "ucm://[::]:1/2/3/0x7fff/0", "ucm://[::]:1/0x2/3" },
		{ "ucm://[::]:1/2/0/1", "ucm://[::]:1/0x2/0/0x8001" },
		{ "ucm://[ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255]:65535/16777215/65535/"
		  "65535/15",
		  "ucm://[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535/0xffffff/65535/0xffff/"
		  "15" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct ucm_addr addr = native_name(cases[i][0]);
		char text[UCM_ADDR_TEXT_MAX];

		cr_assert_str_eq(ucm_addr_format(&addr, text), cases[i][1]);
	}
}

Test(addr, bad_text_is_explained)
{
	static const char *const cases[][2] = {
		{ "", "start with" },
		{ "tcp://[::1]:1/2", "start with" },
		{ "ucm://", "brackets" },
		{ "ucm://fe80::1]:1/2", "brackets" },
		{ "ucm://[fe80::1:1/2", "brackets" },
		{ "ucm://[]:1/2", "GID must be written" },
		{ "ucm://[ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.2555]:1/2",
		  "GID must be written" },
		{ "ucm://[::1]", "colon" },
		{ "ucm://[::1]:", "port must be" },
		{ "ucm://[::1]:65536/1", "port must be" },
		{ "ucm://[::1]:1", "QP number must follow" },
		{ "ucm://[::1]:1/0x1000000", "QP number must be" },
		{ "ucm://[::1]:1/2/", "LID" },
		{ "ucm://[::1]:1/2/-3", "LID" },
		{ "ucm://[::1]:1/2/3/0", "P_Key" },
		{ "ucm://[::1]:1/2/3/0x8000", "P_Key" },
		{ "ucm://[::1]:1/2/3/4/16", "SL must be" },
		{ "ucm://[::1]:1/2/3/4/5/6", "nothing may follow" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct ucm_addr addr;
		const char *why = "";

		cr_assert_eq(ucm_addr_parse(cases[i][0], &addr, &why), -EINVAL, "%s", cases[i][0]);
		cr_assert_not_null(strstr(why, cases[i][1]), "%s: %s", cases[i][0], why);
	}
}

Test(addr, a_printed_name_is_recovered_with_its_prefix_alone)
{
	static const uint8_t wrong[8];
	struct ucm_addr addr = native_name("ucm://[fe80::9]:5/1");

	for (; addr.qpn <= UCM_QPN_MAX; addr.qpn += 40009, addr.lid += 157) {
		struct ucm_addr printed = { .port = addr.port };
		union ucm_sockaddr raw;

		ucm_addr_encode(&addr, false, &raw);
		memcpy(printed.gid, &raw.in6.sin6_addr, sizeof(printed.gid));
		cr_assert_not(ucm_addr_recover(wrong, &printed));
		cr_assert(ucm_addr_recover(addr.gid, &printed));
		cr_assert(same_name(printed, addr));
	}
}
