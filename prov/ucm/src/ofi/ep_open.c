/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep_open.h"

#include <stdlib.h>

#include "ofi/atomic.h"
#include "ofi/attr.h"
#include "ofi/ep_cm.h"
#include "ofi/ep_opt.h"
#include "ofi/flow.h"
#include "ofi/handle.h"
#include "ofi/msg.h"
#include "ofi/nosys.h"
#include "ofi/rma.h"
#include "util/log.h"
#include "util/macros.h"

#define READ_DEPTH_DEFAULT 16

/*
 * rxm closes an endpoint, then drains the CQ, and for each message that it finds there posts on
 * that endpoint again. So under rxm the remains stay until then, and cancel what they are given.
 */
static void ep_free(struct ucm_ep *ep)
{
	struct ucm_cq *cq = ep->rx.cq;

	if (ucm_flow_in_use(ep) && ep->stopped && cq == ep->tx.cq) {
		ep->tx.queue.ledger = ep->rx.queue.ledger = &cq->ledger;
		ucm_cq_free_later(cq, &ep->remains, ep);
	} else {
		free(ep);
	}
}

static int ep_close(struct fid *fid)
{
	struct ucm_ep *ep = ucm_container_of(fid, struct ucm_ep, fid.fid);
	UCM_DEFER_CANCEL;

	if (ep->datagram)
		ucm_task_cancel(&ep->failure);
	ucm_ep_disconnect(ep);
	ucm_ep_release(ep);
	ucm_lock_destroy(&ep->lock);
	ep->domain->refs--;
	ep_free(ep);
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct ucm_ep *ep = ucm_container_of(fid, struct ucm_ep, fid.fid);
	int err;

	if (!bound)
		return ucm_fail(-FI_EINVAL, "nothing to bind");
	ucm_lock(&ep->lock);
	if (bound->fclass == FI_CLASS_CONNREQ)
		err = ucm_ep_adopt(ep, bound);
	else
		err = ucm_ep_bind_resource(ep, bound, flags);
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
	else if (*flags & ~direction & ~(direction == FI_RECV ? UCM_RX_OP_FLAGS : UCM_TX_OP_FLAGS))
		return ucm_fail(-FI_EBADFLAGS, "those default flags are not supported");
	else
		side->op_flags = *flags & ~direction;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct ucm_ep *ep = ucm_container_of(fid, struct ucm_ep, fid.fid);
	int err;

	if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		return op_flags_control(ep, command, arg);
	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	ucm_lock(&ep->lock);
	err = ucm_ep_enable(ep);
	ucm_unlock(&ep->lock);
	return err;
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = ucm_no_ops_open,
};

static int info_check(const struct ucm_port *port, const struct fi_info *info)
{
	const size_t limit = ucm_queue_limit(port);

	if (!info || !info->ep_attr || !info->tx_attr || !info->rx_attr)
		return ucm_fail(-FI_EINVAL, "the fi_info lacks attributes");
	if (info->ep_attr->type != FI_EP_MSG && info->ep_attr->type != FI_EP_DGRAM)
		return ucm_fail(-FI_EINVAL, "the endpoint type must be FI_EP_MSG or FI_EP_DGRAM");
	if (info->ep_attr->tx_ctx_cnt > 1)
		return ucm_fail(-FI_EINVAL, "an endpoint has one transmit context, its own");
	if (info->tx_attr->size > limit || info->rx_attr->size > limit)
		return ucm_fail(-FI_EINVAL, "a queue of %s holds at most %zu entries", port->name,
		                limit);
	if (info->tx_attr->iov_limit > UCM_IOV_MAX || info->rx_attr->iov_limit > UCM_IOV_MAX)
		return ucm_fail(-FI_EINVAL, "iov_limit is at most %d", UCM_IOV_MAX);
	if (info->tx_attr->inject_size > port->max_inline)
		return ucm_fail(-FI_EINVAL, "inject_size is at most %u", port->max_inline);
	return 0;
}

static void side_init(struct ucm_ep *ep, struct ucm_ep_side *side, size_t size, size_t iov_limit,
                      uint64_t op_flags)
{
	side->queue.size = size ? (uint32_t)size : UCM_QUEUE_DEFAULT;
	side->queue.peer = &ep->peer;
	side->iov_limit = MAX(iov_limit, 1);
	side->op_flags = op_flags;
}

static void attr_apply(struct ucm_ep *ep, const struct fi_info *info)
{
	const struct ibv_device_attr *device = &ep->domain->dev->port.attr;
	const struct ibv_port_attr port = ucm_dev_port_attr(ep->domain->dev);

	ep->datagram = info->ep_attr->type == FI_EP_DGRAM;
	ep->wants_srx = info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT;
	ep->caps = info->caps;
	ep->inject_size = info->tx_attr->inject_size;
	ep->max_msg_size = ep->datagram ? ucm_mtu_bytes(port.active_mtu) : port.max_msg_sz;
	ep->prefix_size = ep->datagram && (info->mode & FI_MSG_PREFIX) ? UCM_GRH_SIZE : 0;
	ep->depth.responder = (uint8_t)MIN(device->max_qp_rd_atom, READ_DEPTH_DEFAULT);
	ep->depth.initiator = (uint8_t)MIN(device->max_qp_init_rd_atom, READ_DEPTH_DEFAULT);
	side_init(ep, &ep->tx, info->tx_attr->size, info->tx_attr->iov_limit,
	          info->tx_attr->op_flags);
	side_init(ep, &ep->rx, info->rx_attr->size, info->rx_attr->iov_limit,
	          info->rx_attr->op_flags);
	if (ep->datagram) {
		ep->rx.queue.received = ucm_dgram_received;
		ucm_task_init(&ep->failure, ep->domain->agent, ucm_dgram_fail);
	} else {
		ep->tx.queue.tell = ucm_connection_tell_tx;
		ep->rx.queue.tell = ucm_connection_tell_rx;
		ep->tx.queue.needs_checks = true;
		/*
		 * A close can see that sends are moving only if they are signalled. Under rxm they
		 * never wait for the peer's application, which makes it safe to save most
		 * completions.
		 */
		ep->tx.queue.sparse_signals = ucm_flow_in_use(ep);
		ucm_flow_init(&ep->flow);
	}
}

/* The name of a passive endpoint that the application gave as the handle, to take it over. */
static int name_inherit(struct ucm_ep *ep, struct fid *pep)
{
	union ucm_sockaddr addr;
	size_t len = sizeof(addr);
	const int err = fi_getname(pep, &addr, &len);

	return err ? err : ucm_name_from_sockaddr(ep->domain->agent, &addr, len, &ep->name);
}

static int addresses_apply(struct ucm_ep *ep, const struct fi_info *info)
{
	int err = 0;

	ep->name = ep->domain->name;
	ucm_name_set_port(&ep->name, 0);
	if (info->handle && ucm_handle_is_pep(info->handle))
		return name_inherit(ep, info->handle);
	if (info->src_addr && (!info->handle || ep->datagram))
		err = ucm_name_from_info(ep->domain->agent, info, &ep->name);
	if (err || !info->handle)
		return err;
	/* The port in a request's src_addr is the listener's. */
	ucm_name_set_port(&ep->name, 0);
	return ucm_ep_adopt(ep, info->handle);
}

int ucm_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid, void *context)
{
	struct ucm_ep *ep;
	int err = info_check(&ucm_domain_of(domain)->dev->port, info);

	if (err || !fid)
		return err ? err : ucm_fail(-FI_EINVAL, "no place for the endpoint's fid");
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->domain = ucm_domain_of(domain);
	attr_apply(ep, info);
	if (info->dest_addr &&
	    ucm_addr_decode(info->dest_addr, info->dest_addrlen, &ep->default_peer))
		err = ucm_fail(-FI_EINVAL, "dest_addr is not an IPv4 or IPv6 sockaddr");
	if (!err)
		err = addresses_apply(ep, info);
	if (err) {
		free(ep);
		return err;
	}
	ep->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, context, &ep_fid_ops },
		.ops = &ucm_ep_ops,
		.cm = &ucm_ep_cm_ops,
		.msg = &ucm_msg_ops,
		.rma = ep->datagram ? &ucm_no_rma_ops : &ucm_rma_ops,
		.tagged = &ucm_no_tagged_ops,
		.atomic = ep->datagram ? &ucm_no_atomic_ops : &ucm_atomic_ops,
		.collective = &ucm_no_collective_ops,
	};
	ucm_lock_init(&ep->lock, UCM_RANK_EP);
	TAILQ_INIT(&ep->handshakes);
	ep->domain->refs++;
	*fid = &ep->fid;
	return 0;
}
