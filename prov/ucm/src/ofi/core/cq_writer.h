/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Completions that an endpoint makes in software. It reserves an entry when it accepts an
 * operation, so completing needs no memory, and hands entries to the CQ in batches.
 * The endpoint's lock guards a writer, and the calls that need the CQ's take it themselves.
 */
#ifndef UCM_OFI_CORE_CQ_WRITER_H
#define UCM_OFI_CORE_CQ_WRITER_H

#include "ofi/core/cq.h"

/* Why such an operation failed. These share the status of an entry with enum ibv_wc_status. */
enum ucm_soft_status {
	UCM_SOFT_OTHER = 128,
	UCM_SOFT_CANCELLED,
	UCM_SOFT_TRUNCATED,
	UCM_SOFT_NO_MESSAGE,
	UCM_SOFT_PEER_RESET,
	UCM_SOFT_PEER_SILENT,
	UCM_SOFT_NO_ANSWER,
	UCM_SOFT_NO_SERVICE,
	UCM_SOFT_ACCESS,
};

struct ucm_cq_writer {
	struct ucm_cq *cq; /* NULL for a direction that has no CQ */
	struct ucm_wr_list spare;
	size_t unreserved; /* among the spare ones */
	struct ucm_wr_list written;
};

void ucm_cq_writer_init(struct ucm_cq_writer *writer, struct ucm_cq *cq);
/* Gives the spare entries back. */
void ucm_cq_writer_destroy(struct ucm_cq_writer *writer);

/* False if there is no memory. */
bool ucm_cq_writer_refill(struct ucm_cq_writer *writer);

static inline bool ucm_cq_reserve(struct ucm_cq_writer *writer)
{
	if (!writer->unreserved && !ucm_cq_writer_refill(writer))
		return false;
	writer->unreserved--;
	return true;
}

/* For an operation that turns out to need no entry. */
static inline void ucm_cq_unreserve(struct ucm_cq_writer *writer)
{
	writer->unreserved++;
}

/* Takes a reserved entry, with every other field blank, for the caller to fill in. */
static inline struct ucm_wr *ucm_cq_write(struct ucm_cq_writer *writer, void *context,
                                          uint64_t flags)
{
	struct ucm_wr *entry = STAILQ_FIRST(&writer->spare);

	STAILQ_REMOVE_HEAD(&writer->spare, link);
	STAILQ_INSERT_TAIL(&writer->written, entry, link);

	entry->context = context;
	entry->flags = flags;
	entry->tag = 0;
	return entry;
}

/* An entry was lost for lack of memory, which a read of the CQ reports once as -FI_EOVERRUN. */
void ucm_cq_writer_overrun(struct ucm_cq_writer *writer);

/* Makes @entry an error. @err is a positive errno, and @peer may be NULL. */
void ucm_cq_entry_fail(struct ucm_wr *entry, int err, const struct ucm_addr *peer);

void ucm_cq_writer_commit(struct ucm_cq_writer *writer);

/* Lets readers see what was written. */
static inline void ucm_cq_commit(struct ucm_cq_writer *writer)
{
	if (!STAILQ_EMPTY(&writer->written))
		ucm_cq_writer_commit(writer);
}

/* Gives @read what was written, up to an error, unless earlier entries wait in the CQ. */
static inline void ucm_cq_hand_over(struct ucm_cq_writer *writer, struct ucm_cq_read *read)
{
	struct ucm_wr *entry = STAILQ_FIRST(&writer->written);

	if (!entry || writer->cq != read->cq || read->cq->written)
		return;
	for (; entry && !entry->err && read->taken < read->count;
	     entry = STAILQ_FIRST(&writer->written)) {
		ucm_cq_read_add(read, entry);
		STAILQ_REMOVE_HEAD(&writer->written, link);
		entry->len = entry->data = 0;
		entry->buf = NULL;
		entry->source = FI_ADDR_NOTAVAIL;
		STAILQ_INSERT_HEAD(&writer->spare, entry, link);
		writer->unreserved++;
	}
}

/* NULL unless @status is an enum ucm_soft_status. */
const char *ucm_soft_status_text(int status);
/* The same text for a positive errno. */
const char *ucm_soft_error_text(int err);

#endif
