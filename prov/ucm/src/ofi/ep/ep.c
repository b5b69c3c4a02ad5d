/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/ep.h"

#include "agent/listener.h"
#include "ofi/core/nosys.h"
#include "ofi/ep/handle.h"
#include "ofi/ep/msg_calls.h"
#include "ofi/info/attr.h"
#include "util/log.h"

static void side_bind(struct ucm_ep_side *side, struct ucm_cq *cq, uint64_t flags)
{
	side->cq = cq;
	side->selective = flags & FI_SELECTIVE_COMPLETION;
	cq->refs++;
}

static int cq_bind(struct ucm_ep *ep, struct fid *fid, uint64_t flags)
{
	struct ucm_cq *cq = ucm_cq_of(fid, ep->domain);
	const int err = ucm_ep_check_idle(ep);

	if (err)
		return err;
	if (!cq)
		return ucm_fail(-FI_EINVAL, "that is not a CQ of the endpoint's domain");
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
		return ucm_fail(-FI_EBADFLAGS, "a CQ is bound for FI_TRANSMIT, FI_RECV or both");
	if (((flags & FI_TRANSMIT) && ep->tx.cq) || ((flags & FI_RECV) && ep->rx.cq))
		return ucm_fail(-FI_EINVAL, "a CQ is already bound for that direction");
	if (flags & FI_TRANSMIT)
		side_bind(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		side_bind(&ep->rx, cq, flags);
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	int err;

	if (!bound)
		return ucm_fail(-FI_EINVAL, "nothing to bind");
	ucm_lock(&ep->lock);
	/* Only fi_connect() and fi_accept() need the EQ, so it may come after fi_enable(). */
	if (bound->fclass == FI_CLASS_EQ)
		err = ucm_eq_hold(bound, &ep->eq);
	else if (bound->fclass == FI_CLASS_CQ)
		err = cq_bind(ep, bound, flags);
	else if (bound->fclass == FI_CLASS_CNTR && ep->ops->bind_cntr)
		err = ep->ops->bind_cntr(ep, bound, flags);
	else
		err = ep->ops->bind(ep, bound);
	ucm_unlock(&ep->lock);
	return err;
}

static int op_flags_control(struct ucm_ep *ep, int command, uint64_t *flags)
{
	const uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	struct ucm_ep_side *side = direction == FI_RECV ? &ep->rx : &ep->tx;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return ucm_fail(-FI_EINVAL, "the flags must name either FI_TRANSMIT or FI_RECV");
	if (command == FI_GETOPSFLAG)
		*flags = side->op_flags;
	else if (*flags & ~direction & ~side->op_flags_allowed)
		return ucm_fail(-FI_EBADFLAGS, "those default flags are not supported");
	else
		side->op_flags = *flags & ~direction;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	int err;

	if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		return op_flags_control(ep, command, arg);
	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	ucm_lock(&ep->lock);
	err = ep->ops->enable(ep);
	ucm_unlock(&ep->lock);
	return err;
}

static int ep_close(struct fid *fid)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	UCM_DEFER_CANCEL;

	ep->ops->close(ep);
	return 0;
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = ucm_no_ops_open,
};

static void side_init(struct ucm_ep_side *side, size_t size, size_t iov_limit, uint64_t op_flags)
{
	side->size = size ? (uint32_t)size : UCM_QUEUE_DEFAULT;
	side->iov_limit = MAX(iov_limit, 1);
	side->op_flags = op_flags;
}

int ucm_ep_init(struct ucm_ep *ep, struct ucm_domain *domain, const struct fi_info *info,
                const struct ucm_ep_ops *ops, void *context)
{
	if (info->ep_attr->tx_ctx_cnt > 1)
		return ucm_fail(-FI_EINVAL, "an endpoint has one transmit context, its own");
	if (info->tx_attr->iov_limit > UCM_IOV_MAX || info->rx_attr->iov_limit > UCM_IOV_MAX)
		return ucm_fail(-FI_EINVAL, "iov_limit is at most %d", UCM_IOV_MAX);
	if (info->dest_addr &&
	    ucm_addr_decode(info->dest_addr, info->dest_addrlen, &ep->default_peer))
		return ucm_fail(-FI_EINVAL, "dest_addr is not an IPv4 or IPv6 sockaddr");

	ep->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, context, &ep_fid_ops },
		.cm = &ucm_no_cm_ops,
		.msg = &ucm_ep_msg_calls,
		.rma = &ucm_no_rma_ops,
		.tagged = &ucm_no_tagged_ops,
		.atomic = &ucm_no_atomic_ops,
		.collective = &ucm_no_collective_ops,
	};
	ep->ops = ops;
	ep->domain = domain;
	ep->caps = info->caps;
	ep->inject_size = info->tx_attr->inject_size;
	side_init(&ep->tx, info->tx_attr->size, info->tx_attr->iov_limit, info->tx_attr->op_flags);
	side_init(&ep->rx, info->rx_attr->size, info->rx_attr->iov_limit, info->rx_attr->op_flags);
	ep->tx.op_flags_allowed = UCM_TX_OP_FLAGS;
	ep->rx.op_flags_allowed = UCM_RX_OP_FLAGS;
	ep->name = domain->name;
	ucm_name_set_port(&ep->name, 0);
	ucm_lock_init(&ep->lock, UCM_RANK_EP);
	domain->refs++;
	return 0;
}

void ucm_ep_destroy(struct ucm_ep *ep)
{
	if (ep->service)
		ucm_agent_withdraw(ep->domain->agent, ep->service);
	if (ep->eq)
		ucm_eq_release(ep->eq, &ep->events);
	if (ep->tx.cq)
		ep->tx.cq->refs--;
	if (ep->rx.cq)
		ep->rx.cq->refs--;
	ucm_lock_destroy(&ep->lock);
	ep->domain->refs--;
}

int ucm_ep_take_name(struct ucm_ep *ep, const struct fi_info *info)
{
	union ucm_sockaddr addr;
	size_t len = sizeof(addr);
	int err;

	if (!info->handle || !ucm_handle_is_pep(info->handle))
		return info->src_addr ? ucm_name_from_info(ep->domain->agent, info, &ep->name) : 0;
	err = fi_getname(info->handle, &addr, &len);
	return err ? err : ucm_name_from_sockaddr(ep->domain->agent, &addr, len, &ep->name);
}

int ucm_ep_check_idle(const struct ucm_ep *ep)
{
	ucm_assert_held(&ep->lock);
	return ep->state == UCM_EP_IDLE
	               ? 0
	               : ucm_fail(-FI_EOPBADSTATE, "the endpoint is already enabled");
}

int ucm_ep_check_named(const struct ucm_ep *ep)
{
	ucm_assert_held(&ep->lock);
	return ep->state != UCM_EP_IDLE
	               ? 0
	               : ucm_fail(-FI_EOPBADSTATE, "the endpoint is named when it is enabled");
}

int ucm_ep_setname(fid_t fid, void *addr, size_t len)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	struct ucm_name name;
	int err = ucm_name_from_sockaddr(ep->domain->agent, addr, len, &name);

	if (err)
		return err;
	ucm_lock(&ep->lock);
	err = ucm_ep_check_idle(ep);
	if (!err)
		ep->name = name;
	ucm_unlock(&ep->lock);
	return err;
}

int ucm_ep_getname(fid_t fid, void *addr, size_t *len)
{
	struct ucm_ep *ep = ucm_ep_of(fid);
	int err;

	ucm_lock(&ep->lock);
	/* The length alone is known from the start. */
	err = addr && len && *len ? ucm_ep_check_named(ep) : 0;
	if (!err)
		err = ucm_addr_copy_out(&ep->name.shown, ep->name.short_form, addr, len);
	ucm_unlock(&ep->lock);
	return err;
}

int ucm_ep_check_cqs(const struct ucm_ep *ep)
{
	const uint64_t directions = ep->caps & (FI_SEND | FI_RECV | FI_READ | FI_WRITE);

	ucm_assert_held(&ep->lock);
	if ((!ep->tx.cq && !ep->rx.cq) || (!ep->tx.cq && (directions & ~FI_RECV)) ||
	    (!ep->rx.cq && (directions & FI_RECV)))
		return ucm_fail(-FI_ENOCQ,
		                "the endpoint needs a CQ for each direction that it has");
	return 0;
}

bool ucm_ep_find_eq(struct ucm_ep *ep)
{
	struct ucm_eq *fallback = ep->domain->eq;

	ucm_assert_held(&ep->lock);
	return ep->eq || (fallback && !ucm_eq_hold(&fallback->fid.fid, &ep->eq));
}

int ucm_ep_publish(struct ucm_ep *ep)
{
	struct ucm_name *name = &ep->name;
	struct ucm_addr socket = ucm_name_socket(name);
	int err;

	ucm_assert_held(&ep->lock);
	if (!ucm_name_is_plain(name)) {
		name->shown = name->native;
		return 0;
	}
	err = ucm_agent_publish(ep->domain->agent, &socket, &name->native, &ep->service);
	if (!err)
		name->shown.port = socket.port;
	return err;
}
