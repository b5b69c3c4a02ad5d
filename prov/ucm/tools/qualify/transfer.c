/* SPDX-License-Identifier: BSD-2-Clause */
#include "transfer.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "../name.h"
#include "base/macros.h"
#include "util/os.h"

/* The sends are one packet of each MTU, then more than a packet of any. */
static const struct step {
	enum stage stage;
	uint32_t bytes;
} steps[] = {
	{ STAGE_CONNECT, 0 },
	{ STAGE_SEND, 1 },
	{ STAGE_SEND, 256 },
	{ STAGE_SEND, 512 },
	{ STAGE_SEND, 1024 },
	{ STAGE_SEND, 2048 },
	{ STAGE_SEND, 4096 },
	{ STAGE_SEND, 4097 },
	{ STAGE_SEND, 65537 },
	{ STAGE_SEND, TRANSFER_BYTES_MAX },
	{ STAGE_WRITE, TRANSFER_BYTES_MAX },
	{ STAGE_READ, TRANSFER_BYTES_MAX },
	{ STAGE_LOOKUP, 0 },
	{ STAGE_PASSED, 0 },
};

/* The private data of an accept. */
struct region {
	__be64 addr;
	__be64 key;
};

/*
 * One buffer serves both ways: neither side's next message can arrive before the other has the
 * whole of the last.
 */
struct transfer {
	uintptr_t id; /* the context of its operations, whose completions may outlive it */
	struct fid_ep *ep;
	struct fid_mr *mr;
	uint8_t *buf;
	LIST_ENTRY(transfer) link;
	/* The rest is the initiator's. A responder's step is NULL. */
	const struct step *step;
	struct order order;
	struct region remote;
	unsigned int awaited; /* completions */
	uint64_t deadline;
};

static void *context_of(const struct transfer *transfer)
{
	return (void *)transfer->id; /* NOLINT(performance-no-int-to-ptr) */
}

static struct transfer *transfer_add(struct transfers *all)
{
	struct transfer *transfer = calloc(1, sizeof(*transfer));

	if (!transfer)
		exit((int)complain(STATUS_FAILED, "out of memory"));
	transfer->id = ++all->last_id;
	transfer->deadline = UCM_NEVER;
	LIST_INSERT_HEAD(&all->list, transfer, link);
	return transfer;
}

/* Also takes a new id, so that what the old endpoint left in the CQ matches nothing. */
static void transfer_disconnect(struct transfers *all, struct transfer *transfer)
{
	if (transfer->ep)
		fi_close(&transfer->ep->fid);
	if (transfer->mr)
		fi_close(&transfer->mr->fid);
	free(transfer->buf);
	transfer->ep = NULL;
	transfer->mr = NULL;
	transfer->buf = NULL;
	transfer->id = ++all->last_id;
}

/* After an error, the session's failure says what happened. */
static void transfer_end(struct transfers *all, struct transfer *transfer, int err)
{
	if (transfer->step) {
		struct message message = { .result = {
			                           .peer = transfer->order.peer,
			                           .stage = htonl(transfer->step->stage),
			                           .bytes = htonl(transfer->step->bytes),
			                           .err = htonl((uint32_t)-err),
			                   } };

		if (err)
			(void)snprintf(message.result.detail, MESSAGE_TEXT_MAX, "%.*s",
			               MESSAGE_TEXT_MAX - 1, all->session.failure);
		channel_send(all->channel, MESSAGE_RESULT, &message);
	}
	transfer_disconnect(all, transfer);
	LIST_REMOVE(transfer, link);
	free(transfer);
}

static int failure(struct transfers *all, int err, const char *text)
{
	(void)snprintf(all->session.failure, sizeof(all->session.failure), "%s", text);
	return err;
}

static int buffer_open(struct transfers *all, struct transfer *transfer, uint64_t access)
{
	transfer->buf = calloc(1, TRANSFER_BYTES_MAX);
	if (!transfer->buf)
		return session_check(&all->session, "calloc", -FI_ENOMEM);
	return session_check(&all->session, "fi_mr_reg",
	                     fi_mr_reg(all->session.domain, transfer->buf, TRANSFER_BYTES_MAX,
	                               FI_SEND | FI_RECV | access, 0, 0, 0, &transfer->mr, NULL));
}

static int post_receive(struct transfers *all, struct transfer *transfer)
{
	return session_check(&all->session, "fi_recv",
	                     (int)fi_recv(transfer->ep, transfer->buf, TRANSFER_BYTES_MAX,
	                                  fi_mr_desc(transfer->mr), 0, context_of(transfer)));
}

/* Makes room for the answer, then sends. */
static int post_exchange(struct transfers *all, struct transfer *transfer, size_t len)
{
	const int err = post_receive(all, transfer);

	if (err)
		return err;
	return session_check(&all->session, "fi_send",
	                     (int)fi_send(transfer->ep, transfer->buf, len,
	                                  fi_mr_desc(transfer->mr), 0, context_of(transfer)));
}

/* Differs between packets, steps and pairs, so that misplaced and stale data show. */
static uint8_t pattern(const struct transfer *transfer, const struct step *step, uint32_t offset)
{
	const uint32_t seed =
	        (uint32_t)(step - steps) * 7919 + ntohl(transfer->order.peer) * 104729;

	return (uint8_t)(((offset + seed) * 2654435761U) >> 24);
}

static void pattern_fill(struct transfer *transfer, const struct step *step, uint8_t flip)
{
	for (uint32_t i = 0; i < step->bytes; i++)
		transfer->buf[i] = pattern(transfer, step, i) ^ flip;
}

static int pattern_check(struct transfers *all, const struct transfer *transfer,
                         const struct step *step, uint8_t flip)
{
	for (uint32_t i = 0; i < step->bytes; i++) {
		if (transfer->buf[i] == (pattern(transfer, step, i) ^ flip))
			continue;
		(void)snprintf(all->session.failure, sizeof(all->session.failure),
		               "byte %u is wrong", i);
		return -FI_ECRC;
	}
	return 0;
}

static int start_connect(struct transfers *all, struct transfer *transfer, struct fi_info *info,
                         const char *text)
{
	union ucm_sockaddr raw;
	struct ucm_addr addr;

	if (name_read(text, false, &addr))
		return failure(all, -FI_EINVAL, "the peer's address cannot be read");
	ucm_addr_encode(&addr, true, &raw);
	return session_connect(&all->session, info, &raw, &transfer->ep);
}

static int start_rma(struct transfers *all, struct transfer *transfer)
{
	const uint64_t addr = be64toh(transfer->remote.addr), key = be64toh(transfer->remote.key);
	const struct step *step = transfer->step;
	void *desc = fi_mr_desc(transfer->mr);

	transfer->awaited = 1;
	if (step->stage == STAGE_WRITE) {
		pattern_fill(transfer, step, 0);
		return session_check(&all->session, "fi_write",
		                     (int)fi_write(transfer->ep, transfer->buf, step->bytes, desc,
		                                   0, addr, key, context_of(transfer)));
	}
	pattern_fill(transfer, step - 1, UINT8_MAX);
	return session_check(&all->session, "fi_read",
	                     (int)fi_read(transfer->ep, transfer->buf, step->bytes, desc, 0, addr,
	                                  key, context_of(transfer)));
}

/* Starts any step but the first. */
static int step_start(struct transfers *all, struct transfer *transfer)
{
	const struct step *step = transfer->step;

	transfer->deadline = ucm_now() + all->timeout;
	switch (step->stage) {
	case STAGE_SEND:
		transfer->awaited = 2;
		pattern_fill(transfer, step, 0);
		return post_exchange(all, transfer, step->bytes);
	case STAGE_LOOKUP:
		transfer_disconnect(all, transfer);
		return start_connect(all, transfer, all->plain_info, transfer->order.plain);
	default:
		return start_rma(all, transfer);
	}
}

/* Checks what the step has brought, and starts the next. */
static void step_finish(struct transfers *all, struct transfer *transfer)
{
	const struct step *step = transfer->step;
	int err = 0;

	if (step->stage == STAGE_SEND)
		err = pattern_check(all, transfer, step, UINT8_MAX);
	else if (step->stage == STAGE_READ)
		err = pattern_check(all, transfer, step - 1, 0);
	if (!err && (++transfer->step)->stage != STAGE_PASSED)
		err = step_start(all, transfer);
	if (err || transfer->step->stage == STAGE_PASSED)
		transfer_end(all, transfer, err);
}

void transfers_start(struct transfers *all, const struct order *order)
{
	struct transfer *transfer = transfer_add(all);
	int err;

	transfer->step = steps;
	transfer->order = *order;
	transfer->deadline = ucm_now() + all->timeout;
	err = buffer_open(all, transfer, FI_READ | FI_WRITE);
	if (!err)
		err = start_connect(all, transfer, all->session.info, order->native);
	if (err)
		transfer_end(all, transfer, err);
}

/* A connect by host and port moves no data, so only the first listener's requests get a buffer. */
static void on_request(struct transfers *all, const struct session_event *request)
{
	const bool native = request->fid == &all->session.listeners[0]->fid;
	struct transfer *transfer = transfer_add(all);
	struct region region = { 0 };
	int err = native ? buffer_open(all, transfer, FI_REMOTE_READ | FI_REMOTE_WRITE) : 0;

	if (err) {
		fi_reject((struct fid_pep *)request->fid, request->info->handle, NULL, 0);
		fi_freeinfo(request->info);
	} else {
		if (native)
			region = (struct region){ htobe64((uintptr_t)transfer->buf),
				                  htobe64(fi_mr_key(transfer->mr)) };
		err = session_accept(&all->session, request, &region, sizeof(region),
		                     &transfer->ep);
	}
	if (!err && native)
		err = post_receive(all, transfer);
	if (err) {
		complain(STATUS_FAILED, "cannot accept a peer: %s", all->session.failure);
		transfer_end(all, transfer, err);
	}
}

static void on_event(struct transfers *all, const struct session_event *event, int err)
{
	struct transfer *transfer;

	LIST_FOREACH(transfer, &all->list, link) {
		if (transfer->ep && &transfer->ep->fid == event->fid)
			break;
	}
	if (!transfer)
		return;
	if (!err && event->type == FI_SHUTDOWN)
		err = failure(all, -FI_ECONNRESET, "the connection ended");
	if (err) {
		transfer_end(all, transfer, err);
	} else if (event->type == FI_CONNECTED && transfer->step) {
		memcpy(&transfer->remote, event->data,
		       MIN(event->data_len, sizeof(transfer->remote)));
		step_finish(all, transfer);
	}
}

static void on_completion(struct transfers *all, const struct fi_cq_msg_entry *entry, int err)
{
	const bool received = entry->flags & FI_RECV;
	struct transfer *transfer;

	LIST_FOREACH(transfer, &all->list, link) {
		if (context_of(transfer) == entry->op_context)
			break;
	}
	if (!transfer)
		return;
	if (!err && received && !transfer->step) {
		for (size_t i = 0; i < entry->len; i++)
			transfer->buf[i] ^= UINT8_MAX;
		err = post_exchange(all, transfer, entry->len);
	} else if (!err && received && entry->len != transfer->step->bytes) {
		err = failure(all, -FI_ECRC, "the answer has another length");
	}
	if (err)
		transfer_end(all, transfer, err);
	else if (transfer->step && !--transfer->awaited)
		step_finish(all, transfer);
}

static bool read_completion(struct transfers *all)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry entry;
	const ssize_t got = fi_cq_read(all->session.cq, &entry, 1);

	if (got > 0) {
		on_completion(all, &entry, 0);
		return true;
	}
	if (got != -FI_EAVAIL || fi_cq_readerr(all->session.cq, &error, 0) <= 0)
		return false;
	entry = (struct fi_cq_msg_entry){ .op_context = error.op_context };
	on_completion(all, &entry,
	              failure(all, -error.err,
	                      error.err == FI_ECANCELED ? "the connection ended"
	                                                : fi_strerror(error.err)));
	return true;
}

static bool read_event(struct transfers *all)
{
	struct session_event event;
	const int err = session_wait(&all->session, 0, &event);

	if (err == -FI_EAGAIN || !event.fid)
		return false;
	if (!err && event.type == FI_CONNREQ)
		on_request(all, &event);
	else
		on_event(all, &event, err);
	return true;
}

void transfers_progress(struct transfers *all)
{
	const uint64_t now = ucm_now();
	struct transfer *next;

	/* Completions first: they say more than the FI_SHUTDOWN that follows them. */
	while ((read_completion(all) || read_event(all)) && ucm_now() - now < UCM_SECOND)
		;
	for (struct transfer *transfer = LIST_FIRST(&all->list); transfer; transfer = next) {
		next = LIST_NEXT(transfer, link);
		if (now >= transfer->deadline)
			transfer_end(all, transfer,
			             failure(all, -FI_ETIMEDOUT, "no answer within the timeout"));
	}
}

void transfers_wait(struct transfers *all, uint64_t deadline)
{
	struct fid *queues[] = { &all->session.eq->fid, &all->session.cq->fid };
	struct pollfd fds[ARRAY_SIZE(queues) + 1] = { { .fd = all->channel->fd,
		                                        .events = POLLIN } };

	for (size_t i = 0; i < ARRAY_SIZE(queues); i++) {
		fds[i + 1] = (struct pollfd){ .fd = -1, .events = POLLIN };
		(void)fi_control(queues[i], FI_GETWAIT, &fds[i + 1].fd);
	}
	if (fi_trywait(all->session.fabric, queues, ARRAY_SIZE(queues)) != -FI_EAGAIN)
		(void)ucm_poll(fds, ARRAY_SIZE(fds), deadline);
}

int transfers_open(struct transfers *all, const char *domain, struct ucm_addr *native,
                   struct ucm_addr *plain)
{
	struct session *session = &all->session;
	int err = session_open(session, domain, NULL, NULL, 0);

	if (!err)
		err = session_listen(session, session->info, native);
	if (!err)
		err = session_find_info(session, session->info->domain_attr->name, NULL, "0",
		                        FI_SOURCE, &all->plain_info);
	return err ? err : session_listen(session, all->plain_info, plain);
}

void transfers_close(struct transfers *all)
{
	struct transfer *next;

	for (struct transfer *transfer = LIST_FIRST(&all->list); transfer; transfer = next) {
		next = LIST_NEXT(transfer, link);
		transfer_disconnect(all, transfer);
		free(transfer);
	}
	fi_freeinfo(all->plain_info);
	session_close(&all->session);
}
