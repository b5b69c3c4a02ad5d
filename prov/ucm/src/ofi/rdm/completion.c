/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/completion.h"

#include <errno.h>

#include "ofi/rdm/peer.h"
#include "util/log.h"

#define ENTRY_FLAGS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

_Static_assert((ENTRY_FLAGS | FI_COMPLETION | FI_MULTI_RECV) <= UINT32_MAX,
               "the flags fit a cookie");

static __attribute__((cold, noinline)) void transmit_fail(struct ucm_rdm_ep *ep, void *context,
                                                          uint64_t cookie, int err)
{
	struct ucm_addr name;
	const bool named = !ucm_av_name(ep->av, cookie >> 32, &name);

	ucm_cq_entry_fail(ucm_cq_write(&ep->tx, context, cookie & ENTRY_FLAGS), -err,
	                  named ? &name : NULL);
}

void ucm_rdm_on_sent(void *host, void *context, uint64_t cookie, int err)
{
	struct ucm_rdm_ep *ep = host;
	const enum ucm_rdm_cntr cntr = cookie & FI_SEND   ? UCM_RDM_CNTR_SEND
	                               : cookie & FI_READ ? UCM_RDM_CNTR_READ
	                                                  : UCM_RDM_CNTR_WRITE;

	if (ep->closing)
		return;
	if (err)
		transmit_fail(ep, context, cookie, err);
	else if (cookie & FI_COMPLETION)
		ucm_cq_write(&ep->tx, context, cookie & ENTRY_FLAGS);
	else
		ucm_cq_unreserve(&ep->tx);
	ucm_cntr_count(ep->cntrs[cntr], err);
}

static inline struct ucm_wr *message_write(struct ucm_rdm_ep *ep, void *context, uint64_t cookie,
                                           const struct ucm_rdm_message *message)
{
	struct ucm_wr *entry = ucm_cq_write(&ep->rx, context, cookie & ENTRY_FLAGS);

	if (message->tagged)
		entry->tag = message->tag;
	if (message->has_data) {
		entry->flags |= FI_REMOTE_CQ_DATA;
		entry->data = message->data;
	}
	if ((ep->base.caps & FI_SOURCE) && message->peer)
		entry->source = ucm_rdm_peer_source(ep, message->peer);
	return entry;
}

/* For an entry that no operation has reserved. The CQ's next read reports the loss of one. */
static __attribute__((noinline)) bool extra_reserve(struct ucm_rdm_ep *ep)
{
	if (ucm_cq_reserve(&ep->rx))
		return true;
	ucm_warn("no memory for a completion");
	ucm_cq_writer_overrun(&ep->rx);
	return false;
}

static __attribute__((cold, noinline)) void
receive_fail(const struct ucm_rdm_ep *ep, struct ucm_wr *entry,
             const struct ucm_rdm_completion *completion)
{
	const bool truncated = completion->err == -EMSGSIZE;
	struct ucm_addr name = { 0 };

	if (completion->message.peer)
		ucm_rdm_peer_name(ep, completion->message.peer, &name);
	if (truncated)
		entry->overflow = completion->message.len - completion->len;
	ucm_cq_entry_fail(entry, truncated ? FI_ETRUNC : -completion->err, &name);
}

void ucm_rdm_on_received(void *host, const struct ucm_rdm_completion *completion)
{
	struct ucm_rdm_ep *ep = host;
	const uint64_t cookie = completion->cookie;
	const uint64_t released = completion->last ? cookie & FI_MULTI_RECV : 0;

	if (ep->closing)
		return;
	if (!completion->err && !(cookie & FI_COMPLETION) && !released) {
		if (completion->last)
			ucm_cq_unreserve(&ep->rx);
	} else if (completion->last || extra_reserve(ep)) {
		struct ucm_wr *entry =
		        message_write(ep, completion->context, cookie, &completion->message);

		entry->flags |= released;
		entry->buf = completion->buf;
		entry->len = completion->len;
		if (completion->err)
			receive_fail(ep, entry, completion);
	}
	ucm_cntr_count(ep->cntrs[UCM_RDM_CNTR_RECV], completion->err);
}

void ucm_rdm_report_peek(struct ucm_rdm_ep *ep, const struct ucm_rdm_recv *recv,
                         const struct ucm_rdm_message *message)
{
	const struct ucm_rdm_message none = { .tag = recv->tag, .tagged = recv->tagged };
	struct ucm_wr *entry =
	        message_write(ep, recv->context, recv->cookie, message ? message : &none);

	if (message)
		entry->len = message->len;
	else
		ucm_cq_entry_fail(entry, FI_ENOMSG, NULL);
}

void ucm_rdm_on_applied(void *host, const struct ucm_rdm_applied *applied)
{
	struct ucm_rdm_ep *ep = host;
	const struct ucm_rdm_message message = { .peer = applied->peer,
		                                 .data = applied->data,
		                                 .has_data = true };
	struct ucm_wr *entry;

	if (!applied->has_data || ep->closing || !ep->rx.cq || !extra_reserve(ep))
		return;
	entry = message_write(ep, NULL, applied->atomic ? FI_ATOMIC : FI_RMA, &message);
	entry->flags |= FI_REMOTE_WRITE;
	entry->len = applied->len;
}
