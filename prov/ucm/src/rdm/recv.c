/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/recv.h"

#include "rdm/inbound.h"

RDM_INLINE int recv_new(struct ucm_rdm *rdm, const struct ucm_rdm_recv *args, bool multi,
                        struct rdm_recv **result)
{
	struct rdm_recv *recv;
	uint64_t size;

	if (ucm_iov_measure(args->iov, args->iov_count, &size) || (multi && args->iov_count != 1))
		return -EINVAL;
	recv = ucm_free_list_get(&rdm->free_recvs, sizeof(*recv));
	if (!recv)
		return -ENOMEM;
	recv->pattern = NULL;
	recv->peer = rdm_peer_of(args->peer);
	recv->context = args->context;
	recv->cookie = args->cookie;
	recv->tag = args->tag;
	recv->mask = ucm_rdm_mask_of(args);
	recv->size = MIN(size, UINT64_MAX - 1); /* below the min_left of a single receive */
	recv->used = 0;
	recv->min_left = multi ? MAX(args->min_left, 1) : UINT64_MAX;
	recv->filling = 0;
	recv->tagged = args->tagged;
	recv->posted = recv->cancelled = recv->by_context = false;
	if (!args->iov_count)
		recv->iov[0] = (struct iovec){ 0 };
	ucm_iov_keep(recv->iov, args->iov, args->iov_count);
	*result = recv;
	return 0;
}

void ucm_rdm_recv_cancelled(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	struct ucm_rdm_completion completion = {
		.message = { .tag = recv->tag, .tagged = recv->tagged },
		.context = recv->context,
		.cookie = recv->cookie,
		.buf = recv->iov[0].iov_base,
		.err = -ECANCELED,
		.last = true,
	};

	rdm->actions.received(rdm->host, &completion);
	ucm_free_list_put(&rdm->free_recvs, recv);
}

/* Gives a posted receive the unexpected messages that it takes. It may be freed on return. */
static void take_unexpected(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	bool posted = true;

	while (posted) {
		struct rdm_inbound *inbound = ucm_rdm_find_unexpected(rdm, recv->tagged, recv->mask,
		                                                      recv->peer, recv->tag);
		uint64_t offset = recv->used, room;

		if (!inbound)
			return;
		room = ucm_rdm_recv_reserve(rdm, recv, inbound->message.len);
		posted = recv->posted;
		ucm_rdm_inbound_match(rdm, inbound, recv, offset, room);
	}
}

static __attribute__((noinline)) int recv_any(struct ucm_rdm *rdm, const struct ucm_rdm_recv *args)
{
	struct rdm_recv *recv;
	int err = rdm->closing ? -ESHUTDOWN : recv_new(rdm, args, args->multi, &recv);

	if (err)
		return err;
	ucm_rdm_post(rdm, recv);
	if (rdm->unexpected_count) {
		take_unexpected(rdm, recv);
		ucm_rdm_flush(rdm);
	}
	return 0;
}

/* The usual receive calls nothing. */
int ucm_rdm_recv(struct ucm_rdm *rdm, const struct ucm_rdm_recv *args)
{
	struct rdm_recv *recv;

	if (args->iov_count != 1 || args->multi || rdm->closing || rdm->unexpected_count ||
	    !rdm->free_recvs.first || recv_new(rdm, args, false, &recv))
		return recv_any(rdm, args);
	ucm_rdm_post(rdm, recv);
	return 0;
}

/* Those of @to go round as well, so that each queue ends in the order of posting. */
void ucm_rdm_recvs_redirect(struct ucm_rdm *rdm, struct rdm_peer *from, struct rdm_peer *to)
{
	struct rdm_recv *next;

	for (struct rdm_recv *recv = TAILQ_FIRST(&rdm->posted); recv; recv = next) {
		next = TAILQ_NEXT(recv, entry);
		if (recv->peer != from && recv->peer != to)
			continue;
		ucm_rdm_repost(rdm, recv, to);
		take_unexpected(rdm, recv);
	}
}

/* A multi-receive first completes the messages that are on their way into it. */
static void cancel(struct ucm_rdm *rdm, struct rdm_recv *recv)
{
	ucm_rdm_unpost(rdm, recv);
	recv->cancelled = true;
	if (!recv->filling)
		ucm_rdm_recv_cancelled(rdm, recv);
}

int ucm_rdm_cancel(struct ucm_rdm *rdm, void *context)
{
	struct rdm_recv *recv = ucm_rdm_find_context(rdm, context);

	if (!recv)
		return -ENOENT;
	cancel(rdm, recv);
	return 0;
}

static void discard(struct ucm_rdm *rdm, struct rdm_inbound *inbound)
{
	ucm_rdm_inbound_discard(rdm, inbound);
	ucm_rdm_flush(rdm);
}

int ucm_rdm_peek(struct ucm_rdm *rdm, const struct ucm_rdm_recv *args, enum ucm_rdm_peek how,
                 struct ucm_rdm_message *message)
{
	struct rdm_inbound *inbound;

	if (rdm->closing)
		return -ESHUTDOWN;
	inbound = ucm_rdm_find_unexpected(rdm, args->tagged, ucm_rdm_mask_of(args),
	                                  rdm_peer_of(args->peer), args->tag);
	if (!inbound)
		return -ENOMSG;
	if (how == UCM_RDM_PEEK_CLAIM && ucm_rdm_claim(rdm, inbound, args->context))
		return -ENOMEM;
	*message = inbound->message;
	if (how == UCM_RDM_PEEK_DISCARD)
		discard(rdm, inbound);
	return 0;
}

int ucm_rdm_recv_claimed(struct ucm_rdm *rdm, const struct ucm_rdm_recv *args)
{
	struct rdm_inbound *inbound = ucm_rdm_find_claimed(rdm, args->context);
	struct rdm_recv *recv;
	int err;

	if (rdm->closing)
		return -ESHUTDOWN;
	err = inbound ? recv_new(rdm, args, false, &recv) : -ENOMSG;
	if (err)
		return err;
	recv->filling = 1;
	ucm_rdm_inbound_match(rdm, inbound, recv, 0, MIN(recv->size, inbound->message.len));
	ucm_rdm_flush(rdm);
	return 0;
}

int ucm_rdm_discard_claimed(struct ucm_rdm *rdm, void *context, struct ucm_rdm_message *message)
{
	struct rdm_inbound *inbound = ucm_rdm_find_claimed(rdm, context);

	if (rdm->closing)
		return -ESHUTDOWN;
	if (!inbound)
		return -ENOMSG;
	*message = inbound->message;
	discard(rdm, inbound);
	return 0;
}

void ucm_rdm_recvs_close(struct ucm_rdm *rdm)
{
	struct rdm_inbounds *lists[] = { &rdm->classes[0].unexpected, &rdm->classes[1].unexpected,
		                         &rdm->claimed };
	struct rdm_recv *next;

	for (struct rdm_recv *recv = TAILQ_FIRST(&rdm->posted); recv; recv = next) {
		next = TAILQ_NEXT(recv, entry);
		cancel(rdm, recv);
	}
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		while (!TAILQ_EMPTY(lists[i]))
			ucm_rdm_inbound_discard(rdm, TAILQ_FIRST(lists[i]));
	}
}
