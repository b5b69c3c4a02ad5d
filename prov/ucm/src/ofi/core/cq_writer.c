/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/cq_writer.h"

#include <rdma/fi_errno.h>

#include "base/macros.h"

#define BATCH 32

static const struct {
	int err;
	const char *text;
} statuses[] = {
#define STATUS(status) [(status)-UCM_SOFT_OTHER]
	STATUS(UCM_SOFT_OTHER) = { 0, "the operation could not be carried to the peer" },
	STATUS(UCM_SOFT_CANCELLED) = { FI_ECANCELED, "cancelled" },
	STATUS(UCM_SOFT_TRUNCATED) = { FI_ETRUNC, "the message is longer than the receive" },
	STATUS(UCM_SOFT_NO_MESSAGE) = { FI_ENOMSG, "no message matches" },
	STATUS(UCM_SOFT_PEER_RESET) = { FI_ECONNRESET, "the peer has closed or restarted" },
	STATUS(UCM_SOFT_PEER_SILENT) = { FI_ETIMEDOUT, "the peer does not answer" },
	STATUS(UCM_SOFT_NO_ANSWER) = { FI_EHOSTUNREACH,
	                               "no native RDM endpoint answers; the peer is down, or has "
	                               "another FI_UCM_RDM" },
	STATUS(UCM_SOFT_NO_SERVICE) = { FI_ECONNREFUSED, "no endpoint has that host and port" },
	STATUS(UCM_SOFT_ACCESS) = { FI_EACCES,
	                            "the peer has no region with that key, range and access" },
#undef STATUS
};

void ucm_cq_writer_init(struct ucm_cq_writer *writer, struct ucm_cq *cq)
{
	*writer = (struct ucm_cq_writer){ .cq = cq };
	STAILQ_INIT(&writer->spare);
	STAILQ_INIT(&writer->written);
}

void ucm_cq_writer_destroy(struct ucm_cq_writer *writer)
{
	struct ucm_wr *entry;

	if (!writer->cq)
		return;
	ucm_swcq_lock(&writer->cq->swcq);
	while ((entry = STAILQ_FIRST(&writer->spare))) {
		STAILQ_REMOVE_HEAD(&writer->spare, link);
		ucm_wr_put(&writer->cq->swcq, entry);
	}
	ucm_swcq_unlock(&writer->cq->swcq);
}

bool ucm_cq_writer_refill(struct ucm_cq_writer *writer)
{
	struct ucm_wr *entry;

	ucm_swcq_lock_fast(&writer->cq->swcq);
	while (writer->unreserved < BATCH &&
	       (entry = ucm_wr_get(&writer->cq->swcq, false, NULL, 0))) {
		STAILQ_INSERT_HEAD(&writer->spare, entry, link);
		writer->unreserved++;
	}
	ucm_swcq_unlock_fast(&writer->cq->swcq);
	return writer->unreserved;
}

void ucm_cq_writer_commit(struct ucm_cq_writer *writer)
{
	struct ucm_swcq *swcq = &writer->cq->swcq;
	const struct ucm_wr *entry;

	ucm_swcq_lock_fast(swcq);
	STAILQ_FOREACH(entry, &writer->written, link)
		swcq->done_count++;
	STAILQ_CONCAT(&swcq->done, &writer->written);
	atomic_store_explicit(&writer->cq->written, true, memory_order_release);
	ucm_swcq_unlock_fast(swcq);
}

void ucm_cq_writer_overrun(struct ucm_cq_writer *writer)
{
	ucm_swcq_lock(&writer->cq->swcq);
	writer->cq->overrun = true;
	writer->cq->written = true;
	ucm_wakeup_raise(&writer->cq->swcq.wakeup);
	ucm_swcq_unlock(&writer->cq->swcq);
}

static size_t row_of(int err)
{
	size_t row = ARRAY_SIZE(statuses) - 1;

	while (row && statuses[row].err != err)
		row--;
	return row;
}

const char *ucm_soft_error_text(int err)
{
	return row_of(err) ? statuses[row_of(err)].text : fi_strerror(err);
}

void ucm_cq_entry_fail(struct ucm_wr *entry, int err, const struct ucm_addr *peer)
{
	entry->err = err;
	entry->status = (enum ibv_wc_status)(UCM_SOFT_OTHER + row_of(err));
	entry->peer = peer ? *peer : (struct ucm_addr){ 0 };
}

const char *ucm_soft_status_text(int status)
{
	const size_t row = (size_t)status - UCM_SOFT_OTHER;

	return row < ARRAY_SIZE(statuses) ? statuses[row].text : NULL;
}
