/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdatomic.h>

#include "shim.h"

static struct shim_verbs next;
static _Atomic uint64_t made[SHIM_CALL_COUNT];
static _Atomic uint64_t doomed[SHIM_CALL_COUNT];
static atomic_long live_objects;

static bool fails(enum shim_call call)
{
	if (++made[call] != doomed[call])
		return false;
	errno = ENOMEM;
	return true;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators */
#define COUNTED(name, type, failure, params, args, change) \
	static type counted_##name params                  \
	{                                                  \
		type result;                               \
                                                           \
		if (fails(SHIM_##name))                    \
			return failure;                    \
		result = next.name args;                   \
		live_objects += change;                    \
		return result;                             \
	}
/* NOLINTEND(bugprone-macro-parentheses) */
#define MAKER(...) COUNTED(__VA_ARGS__, result ? 1 : 0)
#define RELEASER(...) COUNTED(__VA_ARGS__, result ? 0 : -1)
#define OTHER(...) COUNTED(__VA_ARGS__, 0)

SHIM_MAKERS(MAKER)
SHIM_RELEASERS(RELEASER)
SHIM_PLAIN(OTHER)
SHIM_INLINE(OTHER)

#define INSTALL(name, ...) top->name = counted_##name;
#define NAME(name, ...) #name,

void shim_calls_install(void)
{
	struct shim_verbs *top = shim_top();

	next = *top;
	SHIM_CALLS(INSTALL)
}

const char *shim_call_name(enum shim_call call)
{
	static const char *const names[] = { SHIM_CALLS(NAME) };

	/* Programs write ibv_reg_mr(), which verbs.h turns into either symbol. */
	return call == SHIM_reg_mr_iova2 ? "reg_mr" : names[call];
}

uint64_t shim_calls_made(enum shim_call call)
{
	return made[call];
}

long shim_calls_live_objects(void)
{
	return live_objects;
}

void shim_calls_fail(enum shim_call call, uint64_t nth)
{
	doomed[call] = made[call] + nth;
}
