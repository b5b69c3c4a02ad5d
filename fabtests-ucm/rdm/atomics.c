/* SPDX-License-Identifier: BSD-2-Clause */
/* Every atomic operation and datatype that is advertised, against C's own arithmetic. */
#include <complex.h>

#include "side.h"

#define ELEMENTS 6
#define OPS (FI_MSWAP + 1)

static uint64_t family_of(enum fi_op op)
{
	return op >= FI_CSWAP ? FI_COMPARE_ATOMIC : FI_FETCH_ATOMIC;
}

/* Applies @op to a copy of @before at the target, and checks the values fetched and left. */
static void apply(const struct duo *duo, enum fi_datatype datatype, enum fi_op op, size_t len,
                  const void *before, const void *operand, const void *compare, void *after)
{
	const uint64_t addr = (uintptr_t)duo->b.node.buf + 1, key = fi_mr_key(duo->b.node.mr);
	uint8_t *result = duo->a.node.buf;
	struct fid_ep *ep = duo->a.ep;

	OK(fi_inject_write(ep, before, len, duo->a.peer, addr, key));
	if (op >= FI_CSWAP)
		OK(fi_compare_atomic(ep, operand, ELEMENTS, NULL, compare, NULL, result, NULL,
		                     duo->a.peer, addr, key, datatype, op, CTX(1)));
	else
		OK(fi_fetch_atomic(ep, operand, ELEMENTS, NULL, result, NULL, duo->a.peer, addr,
		                   key, datatype, op, CTX(1)));
	OK(fi_read(ep, after, len, NULL, duo->a.peer, addr, key, CTX(2)));
	expect_each_once(duo->a.node.cq, 0, 1, 2);
	CHECK_MEM(result, before, len);
}

/* What each operation leaves, from the target t, the operand v and the value to compare c. */
/* clang-format off */
#define ANY_OPS(X) \
	X(FI_SUM, t + v) \
	X(FI_PROD, (t)*v) \
	X(FI_LOR, t != 0 || v != 0) \
	X(FI_LAND, t != 0 && v != 0) \
	X(FI_LXOR, (t != 0) != (v != 0)) \
	X(FI_ATOMIC_READ, t) \
	X(FI_ATOMIC_WRITE, v) \
	X(FI_CSWAP, c == t ? v : t) \
	X(FI_CSWAP_NE, c != t ? v : t)
#define ORDERED_OPS(X) \
	ANY_OPS(X) \
	X(FI_MIN, v < t ? v : t) \
	X(FI_MAX, v > t ? v : t) \
	X(FI_CSWAP_LE, c <= t ? v : t) \
	X(FI_CSWAP_LT, c < t ? v : t) \
	X(FI_CSWAP_GE, c >= t ? v : t) \
	X(FI_CSWAP_GT, c > t ? v : t)
#define INTEGER_OPS(X) \
	ORDERED_OPS(X) \
	X(FI_BOR, t | v) \
	X(FI_BAND, (t)&v) \
	X(FI_BXOR, t ^ v) \
	X(FI_MSWAP, (v & c) | (t & ~c))
/* clang-format on */

#define CASE(name, value)                       \
	case name:                              \
		*want = (__typeof__(t))(value); \
		return true;

/* NOLINTBEGIN(bugprone-macro-parentheses): an argument is a type */
#define CHECKER(name, type, datatype, ops, unit)                                                 \
	static bool name##_expect(enum fi_op op, type t, type v, type c, type *want)             \
	{                                                                                        \
		switch (op) {                                                                    \
			ops(CASE) default : return false;                                        \
		}                                                                                \
	}                                                                                        \
	static void name##_check(const struct duo *duo, enum fi_op op)                           \
	{                                                                                        \
		const type t[ELEMENTS] = { 0, 5, (type)-3, 100, 0, (type)(7 * unit) };           \
		const type v[ELEMENTS] = { 0, (type)-2, 9, 100, 4, (type)(3 * unit) };           \
		const type c[ELEMENTS] = { 1, 5, 2, (type)-1, 0, 6 };                            \
		type after[ELEMENTS], want;                                                      \
		struct fi_atomic_attr attr;                                                      \
		const int err =                                                                  \
		        fi_query_atomic(duo->a.node.domain, datatype, op, &attr, family_of(op)); \
                                                                                                 \
		CHECK_EQ(err, name##_expect(op, 0, 0, 0, &want) ? 0 : -FI_EOPNOTSUPP);           \
		if (err)                                                                         \
			return;                                                                  \
		CHECK_EQ(attr.size, sizeof(type));                                               \
		apply(duo, datatype, op, sizeof(t), t, v, c, after);                             \
		for (size_t i = 0; i < ELEMENTS; i++)                                            \
			if (!name##_expect(op, t[i], v[i], c[i], &want) || after[i] != want)     \
				FAIL("%s, op %d, element %zu", #type, op, i);                    \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

CHECKER(i8, int8_t, FI_INT8, INTEGER_OPS, 1)
CHECKER(u8, uint8_t, FI_UINT8, INTEGER_OPS, 1)
CHECKER(i16, int16_t, FI_INT16, INTEGER_OPS, 300)
CHECKER(u16, uint16_t, FI_UINT16, INTEGER_OPS, 300)
CHECKER(i32, int32_t, FI_INT32, INTEGER_OPS, 5000)
CHECKER(u32, uint32_t, FI_UINT32, INTEGER_OPS, 500000)
CHECKER(i64, int64_t, FI_INT64, INTEGER_OPS, 500000)
CHECKER(u64, uint64_t, FI_UINT64, INTEGER_OPS, (UINT64_C(1) << 40))
CHECKER(f32, float, FI_FLOAT, ORDERED_OPS, 0.1F)
CHECKER(f64, double, FI_DOUBLE, ORDERED_OPS, 0.1)
CHECKER(c32, float complex, FI_FLOAT_COMPLEX, ANY_OPS, (1 + 2 * I))
CHECKER(c64, double complex, FI_DOUBLE_COMPLEX, ANY_OPS, (1 + 2 * I))

TEST(every_operation_on_every_datatype)
{
	static void (*const checks[])(const struct duo *,
	                              enum fi_op) = { i8_check,  u8_check,  i16_check, u16_check,
		                                      i32_check, u32_check, i64_check, u64_check,
		                                      f32_check, f64_check, c32_check, c64_check };
	struct duo duo;

	duo_open(&duo);
	for (size_t i = 0; i < COUNT_OF(checks); i++)
		for (int op = 0; op < OPS; op++)
			checks[i](&duo, (enum fi_op)op);
	duo_close(&duo);
}

ON_BOTH_PATHS(an_atomic_has_a_limit_and_needs_a_key, .on = BOTH)
{
	uint64_t ones[513], sums[512], addr, key;
	size_t count = 0;
	struct duo duo;
	struct fid_ep *ep;

	duo_open(&duo);
	ep = duo.a.ep;
	addr = (uintptr_t)duo.b.node.buf;
	key = fi_mr_key(duo.b.node.mr);
	for (size_t i = 0; i < COUNT_OF(ones); i++)
		ones[i] = 1;
	OK(fi_atomicvalid(ep, FI_UINT64, FI_SUM, &count));
	CHECK_EQ(count, COUNT_OF(sums));
	CHECK_EQ(fi_atomicvalid(ep, FI_UINT64, FI_ATOMIC_READ, &count), -FI_EOPNOTSUPP);
	CHECK_EQ(fi_atomicvalid(ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
	CHECK_EQ(fi_atomic(ep, ones, 513, NULL, duo.a.peer, addr, key, FI_UINT64, FI_SUM, NULL),
	         -FI_EMSGSIZE);
	CHECK_EQ(fi_atomic(ep, ones, 1, NULL, duo.a.peer, addr, key, FI_UINT64, FI_CSWAP, NULL),
	         -FI_EOPNOTSUPP);
	OK(fi_atomic(ep, ones, 1, NULL, duo.a.peer, addr, key + 1, FI_UINT64, FI_SUM, CTX(1)));
	expect_entry(&duo.a, CTX(1), FI_EACCES);
	OK(fi_inject_atomic(ep, ones, 512, duo.a.peer, addr, key, FI_UINT64, FI_SUM));
	OK(fi_atomic(ep, ones, 512, NULL, duo.a.peer, addr, key, FI_UINT64, FI_SUM, CTX(2)));
	CHECK_EQ(expect_entry(&duo.a, CTX(2), 0).cq.flags, FI_ATOMIC | FI_WRITE);
	OK(fi_fetch_atomic(ep, NULL, 512, NULL, sums, NULL, duo.a.peer, addr, key, FI_UINT64,
	                   FI_ATOMIC_READ, CTX(3)));
	CHECK_EQ(expect_entry(&duo.a, CTX(3), 0).cq.flags, FI_ATOMIC | FI_READ);
	for (size_t i = 0; i < COUNT_OF(sums); i++)
		CHECK_EQ(sums[i], 2);
	duo_close(&duo);
}
