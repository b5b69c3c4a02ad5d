/* SPDX-License-Identifier: BSD-2-Clause */
/* Native FI_EP_RDM endpoints in the usual arrangements. A helper that fails, fails the test. */
#ifndef UCM_RDM_SIDE_H
#define UCM_RDM_SIDE_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "../faults/support.h"

#define EAGER_SIZE ((size_t)32768)
#define LARGE_SIZE ((size_t)100 * 1000 + 3)
#define UD_ONLY "FI_UCM_RDM_CONNECTIONS=0"
#define RC_AT_ONCE "FI_UCM_RDM_PROMOTE=1"

/* Two tests with one body: on UD alone, and on RC, to which duo_open() waits to be promoted. */
#define ON_BOTH_PATHS(id, ...)                        \
	static void id(void);                         \
	TEST(id##_ud, .env = UD_ONLY, __VA_ARGS__)    \
	{                                             \
		id();                                 \
	}                                             \
	TEST(id##_rc, .env = RC_AT_ONCE, __VA_ARGS__) \
	{                                             \
		id();                                 \
	}                                             \
	static void id(void)

/* A node whose CQ has FI_CQ_FORMAT_TAGGED, with one endpoint and the address of one peer. */
struct side {
	struct node node;
	struct fid_av *av;
	struct fid_ep *ep;
	struct name name;
	fi_addr_t peer;
};

/* Two sides in this process, each in the other's address vector. */
struct duo {
	struct side a, b;
};

/* Hints for every capability, which only the native endpoint meets. The caller frees them. */
struct fi_info *rdm_hints(const struct adapter *adapter);
/* The side takes @info over. Its endpoint has only the address vector bound. */
void side_create(struct side *side, struct fi_info *info);
/* Binds the CQ with @flags besides both directions, and enables the endpoint. */
void side_enable(struct side *side, uint64_t flags);
void side_open(struct side *side, const struct adapter *adapter);
/* With a plain name: the address of @adapter, and @service or a port of its own choice. */
void side_open_plain(struct side *side, const struct adapter *adapter, const char *service);
void side_close(struct side *side);
/* Opens a side, and swaps names with another process that does the same. */
void side_meet(struct side *side, const struct adapter *adapter, const struct peer *other);

void duo_open(struct duo *duo);
/* Introduces two open sides, and under RC_AT_ONCE waits for their connection. */
void duo_join(struct duo *duo);
void duo_close(struct duo *duo);
/* Sends messages until @from has one more connection than before. */
void promote(const struct side *from, fi_addr_t dest, const struct side *to);

/* The next entry, of a success or an error, and its source. */
struct entry {
	struct fi_cq_err_entry cq;
	fi_addr_t source;
	char text[256];
};

struct entry next_entry(const struct side *side);
/* It must have @context and the error @err, which may be 0. */
struct entry expect_entry(const struct side *side, const void *context, int err);

/* Sends one checked tagged message of @len bytes to a wildcard receive, whose entry it returns. */
struct entry transfer(const struct side *from, fi_addr_t dest, const struct side *to, size_t len);
/* Returns when all that @from has sent to its peer has arrived at @to. */
void await_arrival(const struct side *from, const struct side *to);
/* Bytes from malloc(), filled with @seed. */
uint8_t *filled(size_t len, unsigned int seed);

/* Repeats a call that gives -FI_EAGAIN, which must then succeed. */
#define POST(call)                                            \
	do {                                                  \
		ssize_t posted_;                              \
		EVENTUALLY((posted_ = (call)) != -FI_EAGAIN); \
		OK(posted_);                                  \
	} while (0)

#ifndef TEST_HARNESS_SOURCE
#define expect_entry(...) HERE(expect_entry(__VA_ARGS__))
#define transfer(...) HERE(transfer(__VA_ARGS__))
#define await_arrival(...) HERE(await_arrival(__VA_ARGS__))
#define promote(...) HERE(promote(__VA_ARGS__))
#endif

#endif
