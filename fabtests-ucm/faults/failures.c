/* SPDX-License-Identifier: BSD-2-Clause */
/* Fails each allocation and each verbs call of a whole session in turn, in a process of its own. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "scarcity.h"
#include "session.h"
#include "support.h"

/* Small queues make a session short. With no keepalive, only a message can tell the peer. */
#define SETTINGS "FI_UCM_KEEPALIVE=0 FI_UCM_QP_SIZE=16"
/* A session polls for as long as it waits, so later polls are sampled ever more thinly. */
#define POLL_SAMPLING 6
#define MEMLOCK_LIMIT (16 << 20)
#define MEMLOCK_MESSAGE "ulimit -l"

#define ALLOCATION SHIM_CALL_COUNT

struct outcome {
	bool reached;
	bool worked;
	size_t blocks;
};

static struct {
	enum shim_call call; /* or ALLOCATION */
	size_t nth;
} fault;

static void run_with_fault(struct peer *parent)
{
	const size_t fds = count_fds(""), threads = count_threads();
	struct outcome outcome = { 0 };

	shim_calls_install();
	if (fault.call != ALLOCATION)
		shim_calls_fail(fault.call, fault.nth);
	scarcity_start(fault.call == ALLOCATION ? fault.nth : 0);
	outcome.worked = session_run();
	outcome.reached = scarcity_stop();
	if (fault.call != ALLOCATION) {
		outcome.reached = shim_calls_made(fault.call) >= fault.nth;
		shim_calls_fail(fault.call, 0);
	}

	/* A failure must not be remembered, and this leaves the same caches after every run. */
	fi_freeinfo(info_for(hints_for(FI_EP_MSG, server_adapter), NULL, NULL, 0));
	CHECK_EQ(shim_calls_live_objects(), 0);
	CHECK_EQ(count_fds(""), fds);
	EVENTUALLY(count_threads() == threads);
	outcome.blocks = scarcity_live_blocks();
	peer_send(parent, &outcome, sizeof(outcome));
	_exit(EXIT_SUCCESS);
}

static struct outcome attempt(enum shim_call call, size_t nth)
{
	struct outcome outcome;
	struct peer child;

	note("failing %s %zu", call == ALLOCATION ? "allocation" : shim_call_name(call), nth);
	fault.call = call;
	fault.nth = nth;
	child = peer_start(run_with_fault);
	peer_recv(&child, &outcome, sizeof(outcome));
	peer_join(&child);
	return outcome;
}

/* Fails calls @first, @first + @stride and so on, and returns how many sessions saw an error. */
static size_t sweep(enum shim_call call, size_t first, size_t stride)
{
	static struct outcome clean;
	size_t errors = 0;

	if (!clean.worked)
		clean = attempt(ALLOCATION, 0);
	CHECK(clean.worked);
	for (size_t nth = first;; nth += call == SHIM_poll_cq ? 1 + nth / POLL_SAMPLING : stride) {
		const struct outcome outcome = attempt(call, nth);

		CHECK_LE(outcome.blocks, clean.blocks);
		if (!outcome.reached) {
			CHECK(outcome.worked);
			return errors;
		}
		errors += !outcome.worked;
	}
}

TEST(every_odd_allocation_fails_in_turn, .on = TWO, .env = SETTINGS, .concurrent = true,
     .deadline = 900)
{
	CHECK_GE(sweep(ALLOCATION, 1, 2), 10);
}

TEST(every_even_allocation_fails_in_turn, .on = TWO, .env = SETTINGS, .concurrent = true,
     .deadline = 900)
{
	CHECK_GE(sweep(ALLOCATION, 2, 2), 10);
}

/* Calls that release an object fail only on a removed device, which has a test of its own. */
TEST(every_verb_that_makes_an_object_fails_in_turn, .on = TWO, .env = SETTINGS, .concurrent = true,
     .deadline = 900)
{
	static const enum shim_call calls[] = { SHIM_MAKERS(SHIM_ENUM) };
	size_t errors = 0;

	for (size_t i = 0; i < COUNT_OF(calls); i++)
		errors += sweep(calls[i], 1, 1);
	CHECK_GE(errors, 10);
}

TEST(every_other_verb_fails_in_turn, .on = TWO, .env = SETTINGS, .concurrent = true,
     .deadline = 900)
{
	static const enum shim_call calls[] = { SHIM_PLAIN(SHIM_ENUM) SHIM_INLINE(SHIM_ENUM) };
	size_t errors = 0;

	for (size_t i = 0; i < COUNT_OF(calls); i++)
		errors += sweep(calls[i], 1, 1);
	CHECK_GE(errors, 10);
}

/* Root is exempt from the limit for as long as it has CAP_IPC_LOCK. */
static void limit_memlock(rlim_t bytes)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }));
	OK(syscall(SYS_capset, &header, none));
}

TEST(memlock_limit_is_named_when_the_port_cannot_open, .on = ONE)
{
	limit_memlock(64 << 10);
	CHECK(!session_run());
	CHECK_GE(logged(MEMLOCK_MESSAGE), 1);
	CHECK_GE(logged(" 64 KiB"), 1);
}

TEST(memlock_limit_is_named_when_registration_fails, .on = ONE)
{
	void *buf = calloc(1, MEMLOCK_LIMIT);
	struct fid_mr *mr;
	struct pair pair;

	CHECK(buf);
	limit_memlock(MEMLOCK_LIMIT);
	pair_open(&pair);
	CHECK_EQ(fi_mr_reg(pair.client.domain, buf, MEMLOCK_LIMIT, FI_RECV, 0, 0, 0, &mr, NULL),
	         -FI_ENOMEM);
	CHECK_EQ(logged(MEMLOCK_MESSAGE), 1);
	CHECK_EQ(logged(" 16384 KiB"), 1);
	pair_exchange(&pair);
	pair_close(&pair);
	free(buf);
}
