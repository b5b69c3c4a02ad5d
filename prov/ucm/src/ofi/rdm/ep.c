/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/ep.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ofi/core/nosys.h"
#include "ofi/ep/option.h"
#include "ofi/ep/rma_calls.h"
#include "ofi/info/attr.h"
#include "ofi/rdm/alias.h"
#include "ofi/rdm/atomic_op.h"
#include "ofi/rdm/completion.h"
#include "ofi/rdm/conn_data.h"
#include "ofi/rdm/hello.h"
#include "ofi/rdm/msg.h"
#include "ofi/rdm/notice.h"
#include "ofi/rdm/peer.h"
#include "ofi/rdm/probe.h"
#include "ofi/rdm/progress.h"
#include "ofi/rdm/rma.h"
#include "ofi/rdm/route.h"
#include "ofi/rdm/thread.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"
#include "util/socket.h"

#define MIN_MULTI_RECV_DEFAULT 64

/* NOLINTBEGIN(misc-redundant-expression): both sides are meant to be the same */
_Static_assert(UCM_RDM_MSG_SIZE == UCM_RDM_SIZE_MAX &&
                       UCM_RDM_INJECT_SIZE == UCM_RDM_DEFAULT_EAGER_SIZE &&
                       UCM_RDM_ORDER_SIZE == UCM_RDM_ORDER_MAX && UCM_IOV_MAX == UCM_RDM_IOV_MAX,
               "fi_getinfo() offers what the engine has");
/* NOLINTEND(misc-redundant-expression) */

static const struct ucm_rdm_actions actions = {
	.now = ucm_rdm_on_now,
	.wake = ucm_rdm_on_wake,
	.buffer = ucm_rdm_on_buffer,
	.transmit = ucm_rdm_on_transmit,
	.identify = ucm_rdm_on_identify,
	.introduce = ucm_rdm_on_introduce,
	.route = ucm_rdm_on_route,
	.probe = ucm_rdm_on_probe,
	.ended = ucm_rdm_on_ended,
	.peer_close = ucm_rdm_on_peer_close,
	.sent = ucm_rdm_on_sent,
	.received = ucm_rdm_on_received,
	.trace = ucm_rdm_on_trace,
	.map = ucm_rdm_on_map,
	.atomic = ucm_rdm_on_atomic,
	.applied = ucm_rdm_on_applied,
	.listen = ucm_rdm_on_listen,
	.connect = ucm_rdm_on_connect,
	.disconnect = ucm_rdm_on_disconnect,
	.conn_buffer = ucm_rdm_on_conn_buffer,
	.conn_transmit = ucm_rdm_on_conn_transmit,
	.conn_transmit_signaled = ucm_rdm_on_conn_transmit_signaled,
	.reg = ucm_rdm_on_reg,
	.dereg = ucm_rdm_on_dereg,
	.transfer = ucm_rdm_on_transfer,
};

static int rdm_bind(struct ucm_ep *base, struct fid *fid)
{
	const int err = ucm_ep_check_idle(base);

	if (err)
		return err;
	if (fid->fclass == FI_CLASS_AV)
		return ucm_av_hold(fid, base->domain, &ucm_rdm_ep_of(base)->av);
	return ucm_fail(-FI_EINVAL, "that kind of object cannot be bound to this endpoint");
}

static int rdm_bind_cntr(struct ucm_ep *base, struct fid *fid, uint64_t flags)
{
	static const uint64_t kinds[UCM_RDM_CNTRS] = { FI_SEND, FI_RECV, FI_READ, FI_WRITE };
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);
	struct ucm_cntr *cntr = ucm_cntr_of(fid, base->domain);
	const int err = ucm_ep_check_idle(base);

	if (err)
		return err;
	if (!cntr)
		return ucm_fail(-FI_EINVAL, "that is not a counter of the endpoint's domain");
	if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
		return ucm_fail(-FI_EBADFLAGS,
		                "a counter is bound for FI_SEND, FI_RECV, FI_READ or FI_WRITE");
	for (size_t i = 0; i < UCM_RDM_CNTRS; i++)
		if ((flags & kinds[i]) && ep->cntrs[i])
			return ucm_fail(-FI_EINVAL,
			                "a counter is already bound for that operation");
	for (size_t i = 0; i < UCM_RDM_CNTRS; i++) {
		if (flags & kinds[i]) {
			ep->cntrs[i] = cntr;
			cntr->refs++;
		}
	}
	return 0;
}

static int qp_open(struct ucm_rdm_ep *ep)
{
	const struct ucm_domain *domain = ep->base.domain;
	const struct ibv_device_attr *device = &domain->dev->port.attr;
	struct ucm_path own = { .lid = ep->base.name.native.lid };
	struct ucm_packet_qp_attr attr = {
		.pd = domain->pd,
		.qkey = UCM_RDM_QKEY,
		.send_depth = UCM_RDM_DEFAULT_SEND_DEPTH,
		.recv_depth = (uint32_t)MIN(UCM_RDM_DEFAULT_RECV_DEPTH,
		                            MIN(device->max_qp_wr, device->max_cqe)),
	};
	/* The path to itself has the MTU of the interface that it is named by. */
	const int err =
	        ucm_dev_path_to(domain->dev, &ep->base.name.native, ep->base.name.native.gid, &own);

	if (err)
		return err;
	attr.mtu = ucm_mtu_bytes(ucm_dev_path_mtu(domain->dev, &own));
	return ucm_packet_qp_open(domain->dev, &attr, &ep->qp);
}

/* A native name has no use for a port, so it carries the TCP port for probes there. */
static int name_publish(struct ucm_rdm_ep *ep)
{
	struct ucm_name *name = &ep->base.name;
	int err = ucm_rdm_probe_listen(ep, ucm_name_is_plain(name) ? name->shown.port : 0,
	                               &name->native.port);

	name->native.qpn = ep->qp.qp->qp_num;
	if (!err)
		err = ucm_ep_publish(&ep->base);
	/* Peers take an answer that has the port which they asked for a listener's; see alias.c. */
	if (!err && ucm_name_is_plain(name) && name->shown.port == name->native.port) {
		ucm_agent_withdraw(ep->base.domain->agent, ep->base.service);
		ep->base.service = NULL;
		ucm_socket_close(ep->probe_fd);
		ep->probe_fd = -1;
		return name_publish(ep);
	}
	return err;
}

static int stats_open(struct ucm_rdm_ep *ep)
{
	const struct ucm_domain *domain = ep->base.domain;
	char title[UCM_PORT_NAME_MAX + sizeof("-rdm")];
	int err;

	(void)snprintf(title, sizeof(title), "%s-rdm", domain->dev->port.name);
	err = ucm_stats_create(title, &ep->stats);
	if (err)
		return err;
	ucm_stats_set_name(ep->stats, &ep->base.name.native);
	ucm_agent_stats_attach(domain->agent, ep->stats);
	return 0;
}

static int engine_create(struct ucm_rdm_ep *ep)
{
	const struct ucm_settings *settings = ucm_settings();
	const struct ucm_name *name = &ep->base.name;
	struct ucm_rdm_hello hello = { .native = name->native };
	struct ucm_rdm_config config = {
		.mtu = ep->qp.attr.mtu,
		.recv_depth = ep->qp.attr.recv_depth,
		.eager_size = UCM_RDM_DEFAULT_EAGER_SIZE,
		.queue_size = ep->base.tx.size,
		.keepalive = (uint32_t)settings->keepalive,
		.unexpected_max = settings->rdm_unexpected,
		.counters = ucm_stats_rdm_counters(ep->stats),
		.conn_packet = UCM_RDM_DEFAULT_CONN_PACKET,
		.promote_after =
		        settings->rdm_promote == UCM_UNSET ? 0 : (uint32_t)settings->rdm_promote,
		.conn_idle = settings->rdm_idle == UCM_UNSET ? 0 : (uint32_t)settings->rdm_idle,
	};
	int err = ucm_random(config.seed, sizeof(config.seed));

	if (ucm_name_is_plain(name))
		hello.plain = name->shown;
	else if (!err)
		err = ucm_agent_plain_name(
		        ep->base.domain->agent,
		        ep->qp.dev->lid_routed || ucm_gid_is_ipv4(name->native.gid), &hello.plain);
	config.name_len = ucm_rdm_hello_encode(&hello, config.name);
	if (!err)
		err = ucm_rdm_conns_open(ep, &config.max_conns);
	return err ? err : ucm_rdm_create(&config, &actions, ep, &ep->engine);
}

/* Undoes all that enabling did under the lock, however far it got. */
static void resources_release(struct ucm_rdm_ep *ep)
{
	struct ucm_agent *agent = ep->base.domain->agent;

	ucm_rdm_conns_unbind(ep);
	if (ep->engine) {
		/* Requests that have come become known, so that they are closed below. */
		ucm_rdm_notices_run(ep);
		ucm_rdm_destroy(ep->engine);
		ep->engine = NULL;
	}
	ucm_rdm_conns_close(ep);
	ucm_rdm_aliases_clear(ep);
	ucm_rdm_routes_clear(ep);
	ucm_packet_qp_close(&ep->qp);
	if (ep->base.service)
		ucm_agent_withdraw(agent, ep->base.service);
	ep->base.service = NULL;
	if (ep->probe_fd >= 0)
		ucm_socket_close(ep->probe_fd);
	ep->probe_fd = -1;
	if (ep->stats) {
		ucm_agent_stats_detach(agent, ep->stats);
		ucm_stats_destroy(ep->stats);
		ep->stats = NULL;
	}
}

static int resources_acquire(struct ucm_rdm_ep *ep)
{
	struct ucm_ep *base = &ep->base;
	int err = qp_open(ep);

	/* The buffers count against the same locked-memory limit as cached registrations. */
	if (err == -FI_ENOMEM && ucm_mr_cache_flush(base->domain->mr_cache)) {
		ucm_packet_qp_close(&ep->qp);
		err = qp_open(ep);
	}
	if (!err)
		err = name_publish(ep);
	if (!err)
		err = stats_open(ep);
	if (!err)
		err = engine_create(ep);
	ucm_cq_writer_init(&ep->tx, base->tx.cq);
	ucm_cq_writer_init(&ep->rx, base->rx.cq);
	return err;
}

static void sources_add(struct ucm_rdm_ep *ep)
{
	struct ucm_ep *base = &ep->base;
	struct ucm_sources *lists[ARRAY_SIZE(ep->sources)] = {
		[UCM_RDM_CNTRS] = &ep->av->sources,
		&base->domain->sources,
		base->tx.cq ? &base->tx.cq->sources : NULL,
		base->rx.cq ? &base->rx.cq->sources : NULL,
	};

	for (size_t i = 0; i < UCM_RDM_CNTRS; i++)
		lists[i] = ep->cntrs[i] ? &ep->cntrs[i]->sources : NULL;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		ep->sources[i] = (struct ucm_source){ .ops = &ucm_rdm_source_ops, .ep = base };
		if (lists[i])
			ucm_sources_add(lists[i], &ep->sources[i]);
	}
}

static void sources_remove(struct ucm_rdm_ep *ep)
{
	for (size_t i = 0; i < ARRAY_SIZE(ep->sources); i++)
		ucm_source_remove(&ep->sources[i]);
}

/* Its operations fail by themselves, as no peer is heard any more. */
static void device_lost(struct ucm_task *task)
{
	struct ucm_rdm_ep *ep = ucm_container_of(task, struct ucm_rdm_ep, device_watch);
	struct ucm_ep *base = &ep->base;

	ucm_lock(&base->lock);
	ep->qp.broken = true;
	if (ucm_ep_find_eq(base))
		ucm_eq_post_error(base->eq, &base->events, &base->fid.fid, FI_ENODEV,
		                  UCM_CAUSE_DEVICE_GONE, 0);
	ucm_unlock(&base->lock);
}

static int rdm_enable(struct ucm_ep *base)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);
	const struct ucm_name name = base->name;
	int err;

	if (base->state != UCM_EP_IDLE)
		return 0;
	err = ucm_ep_check_cqs(base);
	if (!err && !ep->av)
		err = ucm_fail(-FI_ENOAV, "an RDM endpoint needs an address vector");
	if (err)
		return err;
	err = resources_acquire(ep);
	if (!err) {
		UCM_DEFER_CANCEL;

		/* The lists rank below the endpoint's lock. Nothing can be bound meanwhile. */
		base->state = UCM_EP_CONNECTING;
		ucm_unlock(&base->lock);
		sources_add(ep);
		err = ucm_rdm_thread_start(ep);
		if (err)
			sources_remove(ep);
		ucm_lock(&base->lock);
	}
	if (err) {
		resources_release(ep);
		base->name = name;
	} else {
		ucm_task_watch(&ep->device_watch, NULL);
	}
	base->state = err ? UCM_EP_IDLE : UCM_EP_READY;
	return err;
}

static void rdm_close(struct ucm_ep *base)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(base);

	ucm_task_cancel(&ep->device_watch);
	ucm_rdm_thread_stop(ep);
	sources_remove(ep);
	ucm_lock(&base->lock);
	resources_release(ep);
	ucm_unlock(&base->lock);
	ucm_cq_writer_destroy(&ep->tx);
	ucm_cq_writer_destroy(&ep->rx);
	for (size_t i = 0; i < UCM_RDM_CNTRS; i++)
		if (ep->cntrs[i])
			ep->cntrs[i]->refs--;
	if (ep->av)
		ep->av->refs--;
	ucm_rdm_thread_close(&ep->thread);
	ucm_rdm_notices_destroy(&ep->notices);
	ucm_lock_destroy(&ep->conns.open_lock);
	ucm_ep_destroy(base);
	free(ep->peers);
	free(ep);
}

static const struct ucm_ep_ops rdm_ops = {
	.bind_cntr = rdm_bind_cntr,
	.bind = rdm_bind,
	.enable = rdm_enable,
	.close = rdm_close,
	.rma = ucm_rdm_post_rma,
	.atomic = ucm_rdm_post_atomic,
};

static int rdm_getopt(fid_t fid, int level, int name, void *buf, size_t *len)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(ucm_ep_of(fid));
	int err;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	ucm_lock(&ep->base.lock);
	err = ucm_option_get(&ep->min_multi_recv, sizeof(ep->min_multi_recv), buf, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

static int rdm_setopt(fid_t fid, int level, int name, const void *buf, size_t len)
{
	struct ucm_rdm_ep *ep = ucm_rdm_ep_of(ucm_ep_of(fid));
	int err;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	ucm_lock(&ep->base.lock);
	err = ucm_option_set(&ep->min_multi_recv, sizeof(ep->min_multi_recv), buf, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

static struct fi_ops_ep rdm_opt_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ucm_rdm_msg_cancel,
	.getopt = rdm_getopt,
	.setopt = rdm_setopt,
	.tx_ctx = ucm_no_tx_ctx,
	.rx_ctx = ucm_no_rx_ctx,
	.rx_size_left = ucm_no_size_left,
	.tx_size_left = ucm_no_size_left,
};

static struct fi_ops_cm rdm_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ucm_ep_setname,
	.getname = ucm_ep_getname,
	.getpeer = ucm_no_cm_getpeer,
	.connect = ucm_no_cm_connect,
	.listen = ucm_no_cm_listen,
	.accept = ucm_no_cm_accept,
	.reject = ucm_no_cm_reject,
	.shutdown = ucm_no_cm_shutdown,
	.join = ucm_no_cm_join,
};

static int info_check(const struct fi_info *info)
{
	if (info->ep_attr->rx_ctx_cnt > 1)
		return ucm_fail(-FI_EINVAL, "an RDM endpoint has one receive context, its own");
	if (info->tx_attr->size > UCM_RDM_QUEUE_LIMIT || info->rx_attr->size > UCM_RDM_QUEUE_LIMIT)
		return ucm_fail(-FI_EINVAL, "a queue holds at most %d entries",
		                UCM_RDM_QUEUE_LIMIT);
	if (info->tx_attr->inject_size > UCM_RDM_INJECT_SIZE)
		return ucm_fail(-FI_EINVAL, "inject_size is at most %d", UCM_RDM_INJECT_SIZE);
	if ((info->tx_attr->op_flags & ~UCM_RDM_TX_OP_FLAGS) ||
	    (info->rx_attr->op_flags & ~UCM_RDM_RX_OP_FLAGS))
		return ucm_fail(-FI_EBADFLAGS, "those default flags are not supported");
	return 0;
}

static void ep_init(struct ucm_rdm_ep *ep)
{
	struct ucm_ep *base = &ep->base;

	base->fid.ops = &rdm_opt_ops;
	base->fid.cm = &rdm_cm_ops;
	base->fid.msg = &ucm_rdm_msg_calls;
	base->fid.tagged = &ucm_rdm_tagged_calls;
	base->fid.rma = &ucm_ep_rma_calls;
	base->fid.atomic = &ucm_ep_atomic_calls;
	base->tx.op_flags_allowed = UCM_RDM_TX_OP_FLAGS;
	base->rx.op_flags_allowed = UCM_RDM_RX_OP_FLAGS;
	ep->min_multi_recv = MIN_MULTI_RECV_DEFAULT;
	ep->probe_fd = -1;
	TAILQ_INIT(&ep->unresolved);
	ucm_rdm_notices_init(&ep->notices);
	ucm_lock_init(&ep->conns.open_lock, UCM_RANK_LIST);
	ucm_task_init(&ep->device_watch, base->domain->agent, device_lost);
}

int ucm_rdm_ep_open(struct ucm_domain *domain, const struct fi_info *info, struct fid_ep **fid,
                    void *context)
{
	struct ucm_rdm_ep *ep;
	int err = info_check(info);

	if (err)
		return err;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	err = ucm_ep_init(&ep->base, domain, info, &rdm_ops, context);
	if (err) {
		free(ep);
		return err;
	}
	ep_init(ep);
	err = ucm_rdm_thread_open(&ep->thread);
	if (!err)
		err = ucm_ep_take_name(&ep->base, info);
	if (err)
		rdm_close(&ep->base);
	else
		*fid = &ep->base.fid;
	return err;
}
