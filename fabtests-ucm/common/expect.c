/* SPDX-License-Identifier: BSD-2-Clause */
#define TEST_HARNESS_SOURCE
#include "expect.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ucm.h>

/* QUIET_MS is waited in slices, so that a stall of the machine uses up only one. */
#define QUIET_SLICES 10

static void read_error_event(struct fid_eq *eq, struct event *event)
{
	struct fi_eq_err_entry entry = { 0 };
	char text[sizeof(event->text)];

	CHECK_EQ(fi_eq_readerr(eq, &entry, 0), sizeof(entry));
	CHECK_GE(entry.err, 1);
	CHECK_LE(entry.err_data_size, sizeof(event->data));
	event->err = entry.err;
	event->cause = FI_UCM_CAUSE(entry.prov_errno);
	event->fid = entry.fid;
	event->len = entry.err_data_size;
	if (event->len)
		memcpy(event->data, entry.err_data, event->len);
	(void)snprintf(event->text, sizeof(event->text), "%s",
	               fi_eq_strerror(eq, entry.prov_errno, entry.err_data, text, sizeof(text)));
}

bool next_event(struct fid_eq *eq, int timeout_ms, struct event *event)
{
	uint8_t raw[sizeof(struct fi_eq_cm_entry) + sizeof(event->data)];
	struct fi_eq_cm_entry head;
	ssize_t len;

	memset(event, 0, sizeof(*event));
	len = timeout_ms ? fi_eq_sread(eq, &event->type, raw, sizeof(raw), timeout_ms, 0)
	                 : fi_eq_read(eq, &event->type, raw, sizeof(raw), 0);
	if (len == -FI_EAGAIN)
		return false;
	if (len == -FI_EAVAIL) {
		read_error_event(eq, event);
		return true;
	}
	CHECK_GE(len, sizeof(head));
	memcpy(&head, raw, sizeof(head));
	event->fid = head.fid;
	event->info = event->type == FI_CONNREQ ? head.info : NULL;
	event->len = (size_t)len - sizeof(head);
	memcpy(event->data, raw + sizeof(head), event->len);
	return true;
}

static struct event expect_entry(struct fid_eq *eq, uint32_t type, int err, const struct fid *fid)
{
	struct event event;

	if (!next_event(eq, PATIENCE_MS, &event))
		FAIL("no event; expected type %u, error %d", type, err);
	if (event.err != err || (!err && event.type != type))
		FAIL("event of type %u, error %d (%s); expected type %u, error %d", event.type,
		     event.err, event.text, type, err);
	CHECK(!fid || event.fid == fid);
	return event;
}

struct event expect_event(struct fid_eq *eq, uint32_t type, const struct fid *fid)
{
	return expect_entry(eq, type, 0, fid);
}

struct event expect_error(struct fid_eq *eq, int err, const struct fid *fid)
{
	return expect_entry(eq, 0, err, fid);
}

static void refuse_event(struct fid_eq *eq, int timeout_ms)
{
	struct event event;

	if (next_event(eq, timeout_ms, &event))
		FAIL("unexpected event of type %u, error %d (%s)", event.type, event.err,
		     event.text);
}

void check_no_event(struct fid_eq *eq)
{
	refuse_event(eq, 0);
}

void expect_no_event(struct fid_eq *eq)
{
	for (int i = 0; i < QUIET_SLICES; i++)
		refuse_event(eq, QUIET_MS / QUIET_SLICES);
}

bool next_completion(struct fid_cq *cq, int timeout_ms, struct completion *completion)
{
	struct fi_cq_tagged_entry entry = { 0 };
	struct fi_cq_err_entry error = { 0 };
	char text[sizeof(completion->text)];
	const ssize_t count = timeout_ms ? fi_cq_sread(cq, &entry, 1, NULL, timeout_ms)
	                                 : fi_cq_read(cq, &entry, 1);

	if (count == -FI_EAGAIN)
		return false;
	if (count != -FI_EAVAIL) {
		CHECK_EQ(count, 1);
		*completion = (struct completion){ .context = entry.op_context,
			                           .flags = entry.flags,
			                           .len = entry.len,
			                           .data = entry.data };
		return true;
	}
	CHECK_EQ(fi_cq_readerr(cq, &error, 0), 1);
	CHECK_GE(error.err, 1);
	*completion = (struct completion){ .context = error.op_context,
		                           .flags = error.flags,
		                           .len = error.len,
		                           .err = error.err };
	(void)snprintf(completion->text, sizeof(completion->text), "%s",
	               fi_cq_strerror(cq, error.prov_errno, error.err_data, text, sizeof(text)));
	return true;
}

struct completion expect_cq_error(struct fid_cq *cq, int err, const void *context)
{
	struct completion got;

	if (!next_completion(cq, PATIENCE_MS, &got))
		FAIL("no completion; expected context %p, error %d", context, err);
	if (got.err != err || got.context != context)
		FAIL("completion of context %p, error %d (%s); expected context %p, error %d",
		     got.context, got.err, got.text, context, err);
	return got;
}

struct completion expect_completion(struct fid_cq *cq, const void *context)
{
	return expect_cq_error(cq, 0, context);
}

static void refuse_completion(struct fid_cq *cq, int timeout_ms)
{
	struct completion got;

	if (next_completion(cq, timeout_ms, &got))
		FAIL("unexpected completion of context %p, error %d (%s)", got.context, got.err,
		     got.text);
}

void check_no_completion(struct fid_cq *cq)
{
	refuse_completion(cq, 0);
}

void expect_no_completion(struct fid_cq *cq)
{
	for (int i = 0; i < QUIET_SLICES; i++)
		refuse_completion(cq, QUIET_MS / QUIET_SLICES);
}

void expect_each_once(struct fid_cq *cq, int err, uintptr_t first, size_t count)
{
	bool *seen = calloc(count, sizeof(*seen));
	struct completion got;

	CHECK(seen);
	for (size_t i = 0; i < count; i++) {
		size_t index;

		if (!next_completion(cq, PATIENCE_MS, &got))
			FAIL("only %zu of %zu completions came", i, count);
		index = (uintptr_t)got.context - first;
		if (got.err != err || index >= count || seen[index])
			FAIL("completion %zu of %zu has context %p, error %d (%s)", i, count,
			     got.context, got.err, got.text);
		seen[index] = true;
	}
	free(seen);
}
