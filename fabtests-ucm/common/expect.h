/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads events and completions. An expect_*() call fails the test unless the next entry fits. */
#ifndef TEST_EXPECT_H
#define TEST_EXPECT_H

#include <rdma/fi_eq.h>

#include "runner.h"

/* An EQ entry of any kind. */
struct event {
	uint32_t type;
	int err;   /* of an error entry, which has no type */
	int cause; /* FI_UCM_CAUSE() of an error entry */
	fid_t fid;
	struct fi_info *info; /* of FI_CONNREQ; the caller frees it */
	size_t len;
	uint8_t data[256];
	char text[256]; /* fi_eq_strerror() of an error entry */
};

/* A CQ entry of any format. */
struct completion {
	void *context;
	uint64_t flags;
	size_t len;
	uint64_t data;
	int err;
	char text[256]; /* fi_cq_strerror() of an error entry */
};

/* These return false if nothing came in time. A timeout of 0 needs no wait object. */
bool next_event(struct fid_eq *eq, int timeout_ms, struct event *event);
bool next_completion(struct fid_cq *cq, int timeout_ms, struct completion *completion);

/* A NULL @fid stands for any. */
struct event expect_event(struct fid_eq *eq, uint32_t type, const struct fid *fid);
struct event expect_error(struct fid_eq *eq, int err, const struct fid *fid);

struct completion expect_completion(struct fid_cq *cq, const void *context);
struct completion expect_cq_error(struct fid_cq *cq, int err, const void *context);
/* The next @count entries have the contexts @first, @first + 1... in any order, and error @err. */
void expect_each_once(struct fid_cq *cq, int err, uintptr_t first, size_t count);

/*
 * The queue is empty now. First wait for proof that the cause was handled: a counter, a call that
 * has returned, or a later message on the same path, such as await_cm_traffic().
 */
void check_no_event(struct fid_eq *eq);
void check_no_completion(struct fid_cq *cq);
/* The queue stays empty for QUIET_MS. Only for where the path is cut and no proof can come. */
void expect_no_event(struct fid_eq *eq);
void expect_no_completion(struct fid_cq *cq);

#ifndef TEST_HARNESS_SOURCE
#define check_no_event(...) HERE(check_no_event(__VA_ARGS__))
#define check_no_completion(...) HERE(check_no_completion(__VA_ARGS__))
#define expect_event(...) HERE(expect_event(__VA_ARGS__))
#define expect_error(...) HERE(expect_error(__VA_ARGS__))
#define expect_no_event(...) HERE(expect_no_event(__VA_ARGS__))
#define expect_completion(...) HERE(expect_completion(__VA_ARGS__))
#define expect_cq_error(...) HERE(expect_cq_error(__VA_ARGS__))
#define expect_each_once(...) HERE(expect_each_once(__VA_ARGS__))
#define expect_no_completion(...) HERE(expect_no_completion(__VA_ARGS__))
#endif

#endif
