/* SPDX-License-Identifier: BSD-2-Clause */
#include <criterion/criterion.h>
#include <errno.h>

#include "base/macros.h"
#include "util/parse.h"

#define UNTOUCHED 77

Test(parse, numbers_as_people_type_them)
{
	static const struct {
		const char *text;
		uint64_t value;
	} cases[] = {
		{ "0", 0 },
		{ "42", 42 },
		{ "010", 10 },
		{ "0x1f", 31 },
		{ "0XaB", 171 },
		{ " \t7\r\n", 7 },
		{ "000000000000000000000000000001", 1 },
		{ "18446744073709551615", UINT64_MAX },
		{ "0xffffffffffffffff", UINT64_MAX },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t value = UNTOUCHED;

		cr_assert_eq(ucm_parse_number(cases[i].text, UINT64_MAX, &value), 0, "%s",
		             cases[i].text);
		cr_assert_eq(value, cases[i].value, "%s", cases[i].text);
	}
}

Test(parse, anything_else_is_invalid)
{
	static const char *const cases[] = {
		"",    " ",   "-1",    "+1",   "0x",
		"x1",  "1f",  "1 2",   "0x 1", "0x1g",
		"1.0", "1e3", "0x0x1", "\xff", "99999999999999999999z"
	};
	uint64_t value = UNTOUCHED;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		cr_assert_eq(ucm_parse_number(cases[i], UINT64_MAX, &value), -EINVAL, "%s",
		             cases[i]);
	cr_assert_eq(value, UNTOUCHED);
}

Test(parse, too_much_is_out_of_range)
{
	uint64_t value = UNTOUCHED;

	cr_assert_eq(ucm_parse_number("256", 255, &value), -ERANGE);
	cr_assert_eq(ucm_parse_number("18446744073709551616", UINT64_MAX, &value), -ERANGE);
	cr_assert_eq(ucm_parse_number("0x10000000000000000", UINT64_MAX, &value), -ERANGE);
	cr_assert_eq(value, UNTOUCHED);
	cr_assert_eq(ucm_parse_number("255", 255, &value), 0);
}

Test(parse, a_span_ends_at_its_length)
{
	uint64_t value = UNTOUCHED;

	cr_assert_eq(ucm_parse_span("0x12", 1, UINT64_MAX, &value), 0);
	cr_assert_eq(value, 0);
	cr_assert_eq(ucm_parse_span("12", 0, UINT64_MAX, &value), -EINVAL);
}
