/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/atomic_op.h"

#include <complex.h>
#include <rdma/fi_errno.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/ep/atomic_calls.h"
#include "util/lock.h"

/* Each class has the operations of those after it. */
enum class {
	NONE,
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX,
};

/* long double is left out, as its layout differs between the hosts of a job. */
static const struct datatype {
	uint8_t size;
	enum class class;
} datatypes[] = {
	[FI_INT8] = { 1, SIGNED },
	[FI_UINT8] = { 1, UNSIGNED },
	[FI_INT16] = { 2, SIGNED },
	[FI_UINT16] = { 2, UNSIGNED },
	[FI_INT32] = { 4, SIGNED },
	[FI_UINT32] = { 4, UNSIGNED },
	[FI_INT64] = { 8, SIGNED },
	[FI_UINT64] = { 8, UNSIGNED },
	[FI_FLOAT] = { 4, REAL },
	[FI_DOUBLE] = { 8, REAL },
	[FI_FLOAT_COMPLEX] = { 8, COMPLEX },
	[FI_DOUBLE_COMPLEX] = { 16, COMPLEX },
};

/* The last class that has each operation. */
static const enum class last_class[] = {
	[FI_MIN] = REAL,
	[FI_MAX] = REAL,
	[FI_SUM] = COMPLEX,
	[FI_PROD] = COMPLEX,
	[FI_LOR] = COMPLEX,
	[FI_LAND] = COMPLEX,
	[FI_BOR] = UNSIGNED,
	[FI_BAND] = UNSIGNED,
	[FI_LXOR] = COMPLEX,
	[FI_BXOR] = UNSIGNED,
	[FI_ATOMIC_READ] = COMPLEX,
	[FI_ATOMIC_WRITE] = COMPLEX,
	[FI_CSWAP] = COMPLEX,
	[FI_CSWAP_NE] = COMPLEX,
	[FI_CSWAP_LE] = REAL,
	[FI_CSWAP_LT] = REAL,
	[FI_CSWAP_GE] = REAL,
	[FI_CSWAP_GT] = REAL,
	[FI_MSWAP] = UNSIGNED,
};

/* An element as it lies in memory. */
union element {
	int8_t i8;
	uint8_t u8;
	int16_t i16;
	uint16_t u16;
	int32_t i32;
	uint32_t u32;
	uint64_t u64;
	float f;
	double d;
	float complex fc;
	double complex dc;
};

/* An element widened: integers are in @bits, with their sign extended, and the rest in @number. */
struct value {
	uint64_t bits;
	double complex number;
};

static struct ucm_lock target_lock = UCM_LOCK_INITIALIZER(UCM_RANK_LEAF);

int ucm_rdm_atomic_query(uint64_t family, enum fi_datatype datatype, enum fi_op op,
                         struct fi_atomic_attr *attr)
{
	if ((size_t)datatype >= ARRAY_SIZE(datatypes) || (size_t)op >= ARRAY_SIZE(last_class) ||
	    datatypes[datatype].class > last_class[op] ||
	    (op >= FI_CSWAP) != (family == FI_COMPARE_ATOMIC) ||
	    (op == FI_ATOMIC_READ && family != FI_FETCH_ATOMIC))
		return -FI_EOPNOTSUPP;
	attr->size = datatypes[datatype].size;
	attr->count = UCM_RDM_ATOMIC_MAX / attr->size;
	return 0;
}

static struct value load(const struct datatype *type, const uint8_t *from)
{
	const bool sign = type->class == SIGNED;
	union element element;

	memcpy(&element, from, type->size);
	if (type->class == REAL)
		return (struct value){ .number = type->size == sizeof(float) ? element.f
			                                                     : element.d };
	if (type->class == COMPLEX)
		return (struct value){ .number = type->size == sizeof(element.fc) ? element.fc
			                                                          : element.dc };
	switch (type->size) {
	case 1:
		return (struct value){ .bits = sign ? (uint64_t)element.i8 : element.u8 };
	case 2:
		return (struct value){ .bits = sign ? (uint64_t)element.i16 : element.u16 };
	case 4:
		return (struct value){ .bits = sign ? (uint64_t)element.i32 : element.u32 };
	default:
		return (struct value){ .bits = element.u64 };
	}
}

static void store(const struct datatype *type, struct value value, uint8_t *to)
{
	union element element = { .u64 = value.bits };

	if (type->class == COMPLEX && type->size == sizeof(element.fc))
		element.fc = (float complex)value.number;
	else if (type->class == COMPLEX)
		element.dc = value.number;
	else if (type->class == REAL && type->size == sizeof(float))
		element.f = (float)creal(value.number);
	else if (type->class == REAL)
		element.d = creal(value.number);
	else if (type->size == 1)
		element.u8 = (uint8_t)value.bits;
	else if (type->size == 2)
		element.u16 = (uint16_t)value.bits;
	else if (type->size == 4)
		element.u32 = (uint32_t)value.bits;
	memcpy(to, &element, type->size);
}

static bool equal(struct value a, struct value b)
{
	return a.bits == b.bits && a.number == b.number;
}

static bool less(enum class class, struct value a, struct value b)
{
	if (class == SIGNED)
		return (int64_t)a.bits < (int64_t)b.bits;
	return class == UNSIGNED ? a.bits < b.bits : creal(a.number) < creal(b.number);
}

/* For the operations that either keep the target or replace it with the operand. */
static bool replaces(enum fi_op op, enum class class, struct value target, struct value operand,
                     struct value compare)
{
	switch (op) {
	case FI_MIN:
		return less(class, operand, target);
	case FI_MAX:
		return less(class, target, operand);
	case FI_CSWAP:
		return equal(compare, target);
	case FI_CSWAP_NE:
		return !equal(compare, target);
	case FI_CSWAP_LE:
		return less(class, compare, target) || equal(compare, target);
	case FI_CSWAP_LT:
		return less(class, compare, target);
	case FI_CSWAP_GE:
		return less(class, target, compare) || equal(compare, target);
	case FI_CSWAP_GT:
		return less(class, target, compare);
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

/* For the others. Returns false if @op is not among them. */
static bool compute(enum fi_op op, enum class class, struct value *target, struct value operand,
                    uint64_t mask)
{
	const bool a = !equal(*target, (struct value){ 0 }),
	           b = !equal(operand, (struct value){ 0 });

	switch (op) {
	case FI_SUM:
		*target = (struct value){ target->bits + operand.bits,
			                  target->number + operand.number };
		return true;
	case FI_PROD:
		target->bits *= operand.bits;
		target->number = class == COMPLEX ? target->number * operand.number
		                                  : creal(target->number) * creal(operand.number);
		return true;
	case FI_LOR:
	case FI_LAND:
	case FI_LXOR:
		target->bits = op == FI_LOR ? a || b : op == FI_LAND ? a && b : a != b;
		target->number = (double)target->bits;
		return true;
	case FI_BOR:
		target->bits |= operand.bits;
		return true;
	case FI_BAND:
		target->bits &= operand.bits;
		return true;
	case FI_BXOR:
		target->bits ^= operand.bits;
		return true;
	case FI_MSWAP:
		target->bits = (operand.bits & mask) | (target->bits & ~mask);
		return true;
	default:
		return false;
	}
}

static void element_apply(const struct ucm_rdm_operands *operands, size_t offset)
{
	const struct datatype *type = &datatypes[operands->datatype];
	const uint8_t *from = (const uint8_t *)operands->operand + offset;
	uint8_t *to = (uint8_t *)operands->target + offset;
	const struct value operand = load(type, from);
	const struct value compare =
	        operands->compare ? load(type, (const uint8_t *)operands->compare + offset)
	                          : operand;
	struct value target = load(type, to);

	if (compute(operands->op, type->class, &target, operand, compare.bits))
		store(type, target, to);
	else if (replaces(operands->op, type->class, target, operand, compare))
		memcpy(to, from, type->size);
}

bool ucm_rdm_on_atomic(void *host, const struct ucm_rdm_operands *operands)
{
	const uint64_t family = operands->compare  ? FI_COMPARE_ATOMIC
	                        : operands->result ? FI_FETCH_ATOMIC
	                                           : UCM_PLAIN_ATOMIC;
	struct fi_atomic_attr attr;

	if (ucm_rdm_atomic_query(family, operands->datatype, operands->op, &attr) ||
	    operands->len % attr.size || !operands->operand != (operands->op == FI_ATOMIC_READ) ||
	    (operands->compare && !operands->result))
		return false;
	ucm_lock_fast(&target_lock);
	if (operands->result)
		memcpy(operands->result, operands->target, operands->len);
	for (size_t offset = 0; operands->operand && offset < operands->len; offset += attr.size)
		element_apply(operands, offset);
	ucm_unlock_fast(&target_lock);
	return true;
}
