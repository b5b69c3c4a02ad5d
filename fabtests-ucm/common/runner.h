/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Declares tests and checks, and supplies main(), which prints TAP.
 *
 *	TEST(name, .on = BOTH, .env = "FI_UCM_RETRY=3 FI_UCM_REP_TIME=50") { CHECK(...); }
 *
 * Each test runs in a process group of its own, under a deadline, and ends at its first failed
 * check. Its output, with the provider's warnings, is shown if it fails or TEST_VERBOSE is set.
 * A test is known as FILE/NAME. Arguments choose tests by substring or glob; --list names them.
 */
#ifndef TEST_RUNNER_H
#define TEST_RUNNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* How long to wait for what must happen, and to watch for what must not. */
#ifndef PATIENCE_MS
#define PATIENCE_MS 40000
#endif
#define QUIET_MS 100

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

#if defined(__SANITIZE_THREAD__)
#define THREAD_SANITIZED 1
#elif defined(__has_feature)
#define THREAD_SANITIZED __has_feature(thread_sanitizer)
#else
#define THREAD_SANITIZED 0
#endif

struct adapter {
	const char *name;
	const char *ip;
	const char *netdev;
};

/* Where the running test puts its two sides. */
extern const struct adapter *client_adapter, *server_adapter;

enum placement {
	ONE,  /* both sides on one adapter, in the VM rxe0 */
	TWO,  /* on two, in the VM rxeA (the client) and rxeB; the name gains "/two" */
	BOTH, /* one run of each; TEST_PLACEMENT=one or two keeps only that */
};

/* A test is skipped, with the reason, on a machine that lacks one of its needs. */
enum need {
	NEED_SOFT_ROCE = 1 << 0, /* that driver's behaviour, limits or counters */
	NEED_ROOT = 1 << 1,
	NEED_RDMA_CM = 1 << 2, /* as the verbs provider does */
	NEED_USERFAULTFD = 1 << 3,
	NEED_VM = 1 << 4, /* the VM's list of adapters, or no other user of the machine */
};

/* Whether this is the throw-away guest of scripts/vm, with its usual adapters. */
bool in_test_vm(void);
bool is_soft_roce(const struct adapter *adapter);
/* For a helper with needs of its own: skips the running test unless they are met. */
void test_require(unsigned int needs);

struct test {
	const char *file, *name;
	void (*run)(void);
	enum placement on;
	/* NAME=VALUE words. Any but FI_UCM_* costs a new program image, so LD_PRELOAD works. */
	const char *env;
	/* Start from a new program image, in which libfabric has not yet been called. */
	bool fresh;
	/* Touches nothing outside its own processes. All such tests run first, together. */
	bool concurrent;
	/* Seconds; 0 is 120. */
	unsigned int deadline;
	/* NEED_* bits. */
	unsigned int needs;
	/* Changes links, addresses, queueing, adapters or modes, so it runs only in the VM. */
	bool destructive;
	/* Runs in the runner's process afterwards, however the test ended. Implies destructive. */
	void (*restore)(void);
	struct test *next;
};

void test_register(struct test *test);

#define TEST(id, ...)                                                                \
	static void test_##id(void);                                                 \
	__attribute__((constructor)) static void register_##id(void)                 \
	{                                                                            \
		static struct test test = {                                          \
			.file = __FILE__, .name = #id, .run = test_##id, __VA_ARGS__ \
		};                                                                   \
		test_register(&test);                                                \
	}                                                                            \
	static void test_##id(void)

_Noreturn void test_fail(const char *file, int line, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
_Noreturn void test_skip(const char *reason);
/* Adds a line to the test's output. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

void check_order(const char *file, int line, const char *text, int64_t left, int64_t right,
                 const char *relation);
void check_bytes(const char *file, int line, const char *text, const void *got, const void *want,
                 size_t len);
void check_text(const char *file, int line, const char *text, const char *part);

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(cond) ((cond) ? (void)0 : FAIL("%s", #cond))
#define CHECK_ORDER(a, op, b) \
	check_order(__FILE__, __LINE__, #a " " #op " " #b, (int64_t)(a), (int64_t)(b), #op)
#define CHECK_EQ(a, b) CHECK_ORDER(a, ==, b)
#define CHECK_LE(a, b) CHECK_ORDER(a, <=, b)
#define CHECK_GE(a, b) CHECK_ORDER(a, >=, b)
#define CHECK_MEM(got, want, len) check_bytes(__FILE__, __LINE__, #got, got, want, len)
#define CHECK_HAS(text, part) check_text(__FILE__, __LINE__, text, part)
/* A call that must return 0. */
#define OK(call) check_order(__FILE__, __LINE__, #call, (int64_t)(call), 0, "==")

/* Waits for a condition that no descriptor announces. */
#define EVENTUALLY(cond)                                                           \
	for (const uint64_t until_ = now_ms() + PATIENCE_MS; !(cond); sleep_ms(5)) \
	CHECK(now_ms() < until_ && #cond[0])

/* Makes a failure inside @call also name this line. */
void test_mark(const char *file, int line);
#define HERE(call) (test_mark(__FILE__, __LINE__), call)

uint64_t now_ms(void);
void sleep_ms(unsigned int ms);

/* How many lines of this test's output so far contain @part. */
size_t logged(const char *part);

#endif
