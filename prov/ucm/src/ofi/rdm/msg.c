/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/msg.h"

#include "ofi/rdm/post.h"

#define PEEK_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

static inline struct ucm_rdm_ep *ep_of(struct fid_ep *fid)
{
	return ucm_rdm_ep_of(ucm_ep_of(&fid->fid));
}

static inline enum ucm_rdm_level level_of(uint64_t flags)
{
	if (flags & UCM_SILENT)
		return UCM_RDM_INJECT_COMPLETE;
	if (flags & FI_MATCH_COMPLETE)
		return UCM_RDM_MATCH_COMPLETE;
	if (flags & FI_DELIVERY_COMPLETE)
		return UCM_RDM_DELIVERY_COMPLETE;
	return (flags & (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE)) == FI_INJECT_COMPLETE
	               ? UCM_RDM_INJECT_COMPLETE
	               : UCM_RDM_TRANSMIT_COMPLETE;
}

/* @kind is FI_MSG or FI_TAGGED. It is inlined, so that each call keeps only what it needs. */
static inline __attribute__((always_inline)) ssize_t
send_post(struct fid_ep *fid, uint64_t kind, const struct iovec *iov, size_t count, fi_addr_t dest,
          uint64_t tag, uint64_t data, void *context, uint64_t flags)
{
	struct ucm_rdm_ep *ep = ep_of(fid);
	struct ucm_rdm_send send = {
		.iov = iov,
		.iov_count = count,
		.tag = tag,
		.data = data,
		.context = context,
		.cookie = ucm_rdm_transmit_cookie(ep, kind | FI_SEND, flags, dest),
		.level = level_of(flags),
		.tagged = kind == FI_TAGGED,
		.has_data = flags & FI_REMOTE_CQ_DATA,
		.inject = flags & FI_INJECT,
		.fence = flags & FI_FENCE,
	};
	int err = ucm_rdm_iov_check(iov, count);

	if (!err)
		err = ucm_rdm_transmit_begin(ep, dest, flags, &send.peer);
	return err ? err : ucm_rdm_transmit_end(ep, ucm_rdm_send(ep->engine, &send));
}

/* The same, for the calls that are not on the usual paths of MPI. */
static ssize_t send_any(struct fid_ep *fid, uint64_t kind, const struct iovec *iov, size_t count,
                        fi_addr_t dest, uint64_t tag, uint64_t data, void *context, uint64_t flags)
{
	return send_post(fid, kind, iov, count, dest, tag, data, context, flags);
}

static int peek(struct ucm_rdm_ep *ep, const struct ucm_rdm_recv *recv, uint64_t flags)
{
	const enum ucm_rdm_peek how = flags & FI_CLAIM     ? UCM_RDM_PEEK_CLAIM
	                              : flags & FI_DISCARD ? UCM_RDM_PEEK_DISCARD
	                                                   : UCM_RDM_PEEK;
	struct ucm_rdm_message message;
	const int err = ucm_rdm_peek(ep->engine, recv, how, &message);

	if (err && err != -ENOMSG)
		return err;
	ucm_rdm_report_peek(ep, recv, err ? NULL : &message);
	return 0;
}

static int claimed_take(struct ucm_rdm_ep *ep, const struct ucm_rdm_recv *recv, uint64_t flags)
{
	struct ucm_rdm_message message;
	const int err = flags & FI_DISCARD
	                        ? ucm_rdm_discard_claimed(ep->engine, recv->context, &message)
	                        : ucm_rdm_recv_claimed(ep->engine, recv);

	if (err == -ENOMSG)
		return ucm_fail(-FI_EINVAL, "no message was claimed with that context");
	if (!err && (flags & FI_DISCARD))
		ucm_rdm_report_peek(ep, recv, &message);
	return err;
}

static int recv_flags_check(const struct ucm_rdm_recv *recv, uint64_t flags)
{
	const uint64_t peeking = flags & PEEK_FLAGS;

	if ((flags & FI_TRIGGER) || peeking == FI_DISCARD || peeking == PEEK_FLAGS ||
	    (peeking && recv->multi))
		return ucm_fail(-FI_EBADFLAGS,
		                "the receive has flags that are not supported together");
	if ((flags & FI_CLAIM) && !recv->context)
		return ucm_fail(-FI_EINVAL, "FI_CLAIM needs a context");
	if (recv->multi && (recv->iov_count != 1 || !recv->iov->iov_len))
		return ucm_fail(-FI_EINVAL, "FI_MULTI_RECV needs one buffer that is not empty");
	return 0;
}

static inline __attribute__((always_inline)) int
recv_start(struct ucm_rdm_ep *ep, struct ucm_rdm_recv *recv, fi_addr_t source, uint64_t flags)
{
	int err = 0;

	/* A claimed message is found by its context, and Open MPI passes any address with it. */
	if (source != FI_ADDR_UNSPEC && (ep->base.caps & FI_DIRECTED_RECV) &&
	    (flags & (FI_PEEK | FI_CLAIM)) != FI_CLAIM)
		err = ucm_rdm_peer_for(ep, source, false, &recv->peer);
	if (err)
		return err;
	if (!ucm_cq_reserve(&ep->rx))
		return -FI_ENOMEM;
	if (flags & FI_MULTI_RECV)
		recv->min_left = ep->min_multi_recv;
	if (!(flags & PEEK_FLAGS))
		err = ucm_rdm_recv(ep->engine, recv);
	else
		err = flags & FI_PEEK ? peek(ep, recv, flags) : claimed_take(ep, recv, flags);
	if (err)
		ucm_cq_unreserve(&ep->rx);
	return err;
}

static inline __attribute__((always_inline)) ssize_t
recv_post(struct fid_ep *fid, uint64_t kind, const struct iovec *iov, size_t count,
          fi_addr_t source, uint64_t tag, uint64_t ignore, void *context, uint64_t flags)
{
	struct ucm_rdm_ep *ep = ep_of(fid);
	/* A peek or a discard uses no buffer, whatever it names. */
	struct ucm_rdm_recv recv = {
		.iov = iov,
		.iov_count = flags & (FI_PEEK | FI_DISCARD) ? 0 : count,
		.tag = tag,
		.ignore = ignore,
		.context = context,
		.cookie = kind | FI_RECV | (flags & FI_MULTI_RECV) |
		          ucm_ep_reports(&ep->base.rx, flags),
		.multi = flags & FI_MULTI_RECV,
		.tagged = kind == FI_TAGGED,
	};
	int err = ucm_rdm_iov_check(iov, recv.iov_count);

	if (!err && (flags & (PEEK_FLAGS | FI_MULTI_RECV | FI_TRIGGER)))
		err = recv_flags_check(&recv, flags);
	if (err)
		return err;
	if (ep->base.state == UCM_EP_IDLE)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint is not enabled");
	if (!ep->base.rx.cq)
		return ucm_fail(-FI_ENOCQ, "the endpoint has no CQ for FI_RECV");
	ucm_rdm_lock(ep);
	if (flags & FI_PEEK)
		ucm_rdm_progress(ep);
	err = recv_start(ep, &recv, source, flags);
	ucm_rdm_unlock(ep);
	return err;
}

static ssize_t recv_any(struct fid_ep *fid, uint64_t kind, const struct iovec *iov, size_t count,
                        fi_addr_t source, uint64_t tag, uint64_t ignore, void *context,
                        uint64_t flags)
{
	return recv_post(fid, kind, iov, count, source, tag, ignore, context, flags);
}

ssize_t ucm_rdm_msg_cancel(fid_t fid, void *context)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(ucm_ep_of(fid));

	if (ep->base.state == UCM_EP_IDLE)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint is not enabled");
	/* An operation that is not found has matched or is a transmit, and ends by itself. */
	ucm_rdm_lock(ep);
	(void)ucm_rdm_cancel(ep->engine, context);
	ucm_rdm_unlock(ep);
	return 0;
}

static inline uint64_t tx_flags(struct fid_ep *fid)
{
	return ep_of(fid)->base.tx.op_flags;
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t source, void *context)
{
	return recv_any(fid, FI_MSG, iov, count, source, 0, 0, context,
	                ep_of(fid)->base.rx.op_flags);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t source,
                        void *context)
{
	return msg_recvv(fid, &(struct iovec){ buf, len }, NULL, 1, source, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	return recv_any(fid, FI_MSG, msg->msg_iov, msg->iov_count, msg->addr, 0, 0, msg->context,
	                flags);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t dest, void *context)
{
	return send_any(fid, FI_MSG, iov, count, dest, 0, 0, context, tx_flags(fid));
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t dest,
                        void *context)
{
	return msg_sendv(fid, &(struct iovec){ (void *)buf, len }, NULL, 1, dest, context);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	return send_any(fid, FI_MSG, msg->msg_iov, msg->iov_count, msg->addr, 0, msg->data,
	                msg->context, flags & ~UCM_SILENT);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest)
{
	return send_any(fid, FI_MSG, &(struct iovec){ (void *)buf, len }, 1, dest, 0, 0, NULL,
	                UCM_INJECT);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                            uint64_t data, fi_addr_t dest, void *context)
{
	return send_any(fid, FI_MSG, &(struct iovec){ (void *)buf, len }, 1, dest, 0, data, context,
	                tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
                              fi_addr_t dest)
{
	return send_any(fid, FI_MSG, &(struct iovec){ (void *)buf, len }, 1, dest, 0, data, NULL,
	                UCM_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg ucm_rdm_msg_calls = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

/* A default of FI_MULTI_RECV is for untagged receives alone. */
static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return recv_any(fid, FI_TAGGED, iov, count, source, tag, ignore, context,
	                ep_of(fid)->base.rx.op_flags & ~FI_MULTI_RECV);
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t source,
                           uint64_t tag, uint64_t ignore, void *context)
{
	return recv_post(fid, FI_TAGGED, &(struct iovec){ buf, len }, 1, source, tag, ignore,
	                 context, ep_of(fid)->base.rx.op_flags & FI_COMPLETION);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	return recv_any(fid, FI_TAGGED, msg->msg_iov, msg->iov_count, msg->addr, msg->tag,
	                msg->ignore, msg->context, flags);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                           fi_addr_t dest, uint64_t tag, void *context)
{
	return send_post(fid, FI_TAGGED, &(struct iovec){ (void *)buf, len }, 1, dest, tag, 0,
	                 context, tx_flags(fid) & ~UCM_SILENT);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t dest, uint64_t tag, void *context)
{
	return send_any(fid, FI_TAGGED, iov, count, dest, tag, 0, context, tx_flags(fid));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return ucm_fail(-FI_EINVAL, "the message is NULL");
	return send_any(fid, FI_TAGGED, msg->msg_iov, msg->iov_count, msg->addr, msg->tag,
	                msg->data, msg->context, flags & ~UCM_SILENT);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest,
                             uint64_t tag)
{
	return send_post(fid, FI_TAGGED, &(struct iovec){ (void *)buf, len }, 1, dest, tag, 0, NULL,
	                 UCM_INJECT);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
                               uint64_t data, fi_addr_t dest, uint64_t tag, void *context)
{
	return send_post(fid, FI_TAGGED, &(struct iovec){ (void *)buf, len }, 1, dest, tag, data,
	                 context, (tx_flags(fid) & ~UCM_SILENT) | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
                                 fi_addr_t dest, uint64_t tag)
{
	return send_post(fid, FI_TAGGED, &(struct iovec){ (void *)buf, len }, 1, dest, tag, data,
	                 NULL, UCM_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged ucm_rdm_tagged_calls = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
