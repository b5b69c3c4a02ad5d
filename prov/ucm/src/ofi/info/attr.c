/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/info/attr.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/domain.h"
#include "ofi/info/nic.h"
#include "util/compat.h"
#include "util/log.h"
#include "verbs/dev.h"

#define PROTO_UCM_RC (UCM_PROV_SPECIFIC | 0x0c3)
#define PROTO_UCM_RDM (UCM_PROV_SPECIFIC | 0x0c4)
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)
#define PROGRESS_CONTROL_UNIFIED 3 /* of libfabric 2 */

#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define KIND_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define MSG_DIRECTIONS (FI_SEND | FI_RECV)
#define TARGET_CAPS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define RMA_DIRECTIONS (FI_READ | FI_WRITE | TARGET_CAPS)
#define TX_CAPS (KIND_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE)
#define MATCH_CAPS (FI_SOURCE | FI_DIRECTED_RECV | FI_MULTI_RECV)
#define RX_CAPS (KIND_CAPS | FI_RECV | TARGET_CAPS | MATCH_CAPS)

#define RC_ORDER                                                                                   \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW | \
	 FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW |                   \
	 FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW)
/* Only an atomic is sure to be short enough for the orders that follow a read. */
#define RDM_ORDER                                                                       \
	(FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_WAR |     \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_RMA_WAR | FI_ORDER_ATOMIC_RAR | \
	 FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define MR_MODE (FI_MR_LOCAL | UCM_MR_TARGET_MODE)

/* These end the calling function with the name of a hint that cannot be met. */
#define NEED(condition, what)        \
	do {                         \
		if (!(condition))    \
			return what; \
	} while (0)
#define AT_MOST(field) NEED(want->field <= have->field, #field)
#define AMONG(field, bits) NEED(!(want->field & ~(uint64_t)(bits)), #field)

/* What differs by type of endpoint. */
struct ep_type {
	enum fi_ep_type type;
	const char *name;
	uint32_t protocol;
	uint64_t caps;
	uint64_t msg_order;
	uint64_t data_order; /* in the receive side's comp_order */
	uint64_t tx_op_flags;
	uint64_t rx_op_flags;
	bool in_software; /* the adapter's limits and its need for keys do not show */
	size_t own_recv_sges;
	bool fits_mtu; /* a message is one packet */
	bool shares_receives;
};

static const struct ep_type ep_types[] = {
	{
	        .type = FI_EP_MSG,
	        .name = "FI_EP_MSG",
	        .protocol = PROTO_UCM_RC,
	        .caps = FI_MSG | FI_RMA | FI_ATOMIC | MSG_DIRECTIONS | RMA_DIRECTIONS | FI_FENCE |
	                COMM_CAPS,
	        .msg_order = RC_ORDER,
	        .data_order = UCM_ORDER_DATA,
	        .tx_op_flags = UCM_TX_OP_FLAGS,
	        .rx_op_flags = UCM_RX_OP_FLAGS,
	        .shares_receives = true,
	},
	{
	        .type = FI_EP_DGRAM,
	        .name = "FI_EP_DGRAM",
	        .protocol = FI_PROTO_IB_UD,
	        .caps = FI_MSG | MSG_DIRECTIONS | FI_SOURCE | COMM_CAPS,
	        .tx_op_flags = UCM_TX_OP_FLAGS,
	        .rx_op_flags = UCM_RX_OP_FLAGS,
	        .own_recv_sges = UCM_DGRAM_EXTRA_SGES,
	        .fits_mtu = true,
	},
	{
	        .type = FI_EP_RDM,
	        .name = "FI_EP_RDM",
	        .protocol = PROTO_UCM_RDM,
	        .caps = KIND_CAPS | MSG_DIRECTIONS | RMA_DIRECTIONS | MATCH_CAPS | FI_FENCE |
	                COMM_CAPS,
	        .msg_order = RDM_ORDER,
	        .tx_op_flags = UCM_RDM_TX_OP_FLAGS,
	        .rx_op_flags = UCM_RDM_RX_OP_FLAGS,
	        .in_software = true,
	        .own_recv_sges = 1,
	},
};

static void offer_queues(const struct ucm_port *port, const struct ep_type *type,
                         struct fi_info *info)
{
	const size_t max_sge = (size_t)port->attr.max_sge;

	info->tx_attr->msg_order = info->rx_attr->msg_order = type->msg_order;
	info->tx_attr->size = info->rx_attr->size = MIN(UCM_QUEUE_DEFAULT, ucm_wq_limit(port));
	info->tx_attr->comp_order = UCM_ORDER_STRICT;
	info->tx_attr->inject_size = port->max_inline;
	info->tx_attr->iov_limit = MIN(UCM_IOV_MAX, max_sge);
	info->tx_attr->rma_iov_limit = type->caps & FI_RMA ? 1 : 0;
	info->rx_attr->comp_order = UCM_ORDER_STRICT | type->data_order;
	info->rx_attr->iov_limit = MIN(UCM_IOV_MAX, max_sge - type->own_recv_sges);
}

static void offer_endpoint(const struct ucm_port *port, const struct ep_type *type,
                           struct fi_ep_attr *attr)
{
	attr->type = type->type;
	attr->protocol = type->protocol;
	attr->protocol_version = 1;
	attr->max_msg_size = type->fits_mtu ? ucm_mtu_bytes(port->state.gids[0].mtu)
	                                    : port->state.attr.max_msg_sz;
	attr->max_order_raw_size = attr->max_order_waw_size =
	        type->caps & FI_RMA ? attr->max_msg_size : 0;
	attr->tx_ctx_cnt = attr->rx_ctx_cnt = 1;
}

static void offer_domain(const struct ucm_port *port, const struct ep_type *type,
                         struct fi_domain_attr *attr)
{
	attr->threading = FI_THREAD_SAFE;
	attr->control_progress = attr->data_progress = FI_PROGRESS_AUTO;
	attr->resource_mgmt = FI_RM_ENABLED;
	attr->mr_mode = MR_MODE;
	attr->mr_key_size = attr->cq_data_size = sizeof(uint32_t);
	attr->cq_cnt = (size_t)port->attr.max_cq;
	attr->ep_cnt = attr->tx_ctx_cnt = attr->rx_ctx_cnt = (size_t)port->attr.max_qp;
	attr->max_ep_tx_ctx = attr->max_ep_rx_ctx = 1;
	attr->max_ep_srx_ctx =
	        type->shares_receives && port->attr.max_srq ? (size_t)port->attr.max_qp : 0;
	attr->mr_iov_limit = 1;
	attr->mr_cnt = (size_t)port->attr.max_mr;
	attr->caps = COMM_CAPS;
	attr->max_err_data = UINT8_MAX;
}

/* Replaces the values above that come from the adapter. */
static void offer_software(struct fi_info *info)
{
	struct fi_tx_attr *tx = info->tx_attr;
	struct fi_rx_attr *rx = info->rx_attr;
	struct fi_ep_attr *ep = info->ep_attr;
	struct fi_domain_attr *domain = info->domain_attr;

	tx->size = rx->size = UCM_RDM_QUEUE_SIZE;
	tx->comp_order = rx->comp_order = 0;
	tx->iov_limit = rx->iov_limit = UCM_IOV_MAX;
	tx->inject_size = UCM_RDM_INJECT_SIZE;
	ep->max_msg_size = ep->max_order_raw_size = ep->max_order_waw_size = UCM_RDM_MSG_SIZE;
	ep->max_order_war_size = UCM_RDM_ORDER_SIZE;
	ep->mem_tag_format = ANY_TAG_FORMAT;
	domain->mr_mode = UCM_MR_TARGET_MODE;
	domain->mr_key_size = domain->cq_data_size = sizeof(uint64_t);
	domain->cntr_cnt = domain->cq_cnt;
}

static uint64_t offer_caps(const struct ucm_port *port, const struct ep_type *type)
{
	if (port->attr.atomic_cap == IBV_ATOMIC_NONE && !type->in_software)
		return type->caps & ~FI_ATOMIC;
	return type->caps;
}

/* The same as the verbs provider's, for programs that ask for it by name. */
static char *fabric_name(const struct ucm_port *port)
{
	uint64_t prefix = htobe64(UINT64_C(0xfe80) << 48);
	char name[32];

	if (ucm_port_routes_by_lid(&port->state))
		memcpy(&prefix, port->state.gids[0].raw, sizeof(prefix));
	(void)snprintf(name, sizeof(name), "IB-0x%" PRIx64, be64toh(prefix));
	return strdup(name);
}

static uint64_t caps_wanted(const struct fi_info *want)
{
	return want->caps | (want->tx_attr ? want->tx_attr->caps : 0) |
	       (want->rx_attr ? want->rx_attr->caps : 0);
}

/* Primary capabilities are given only if asked for; one with no direction has them all. */
static uint64_t caps_narrow(uint64_t have, uint64_t want)
{
	uint64_t caps = want | (have & (COMM_CAPS | FI_FENCE));

	if (!want)
		return have;
	if (!(want & KIND_CAPS))
		caps |= have & KIND_CAPS;
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & MSG_DIRECTIONS))
		caps |= MSG_DIRECTIONS;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & RMA_DIRECTIONS))
		caps |= RMA_DIRECTIONS;
	return caps;
}

static const char *tx_narrow(struct fi_tx_attr *have, const struct fi_tx_attr *want,
                             const struct ep_type *type, size_t limit)
{
	AMONG(op_flags, type->tx_op_flags);
	AMONG(msg_order, have->msg_order);
	AMONG(comp_order, have->comp_order);
	AT_MOST(inject_size);
	AT_MOST(iov_limit);
	AT_MOST(rma_iov_limit);
	NEED(want->size <= limit, "the send queue's size");
	have->op_flags = want->op_flags;
	have->size = want->size ? want->size : have->size;
	have->inject_size = want->inject_size ? want->inject_size : have->inject_size;
	have->iov_limit = want->iov_limit ? want->iov_limit : have->iov_limit;
	return NULL;
}

static const char *rx_narrow(struct fi_rx_attr *have, const struct fi_rx_attr *want,
                             const struct ep_type *type, size_t limit)
{
	AMONG(op_flags, type->rx_op_flags);
	AMONG(msg_order, have->msg_order);
	AMONG(comp_order, have->comp_order);
	AT_MOST(iov_limit);
	NEED(want->size <= limit, "the receive queue's size");
	have->op_flags = want->op_flags;
	have->size = want->size ? want->size : have->size;
	have->iov_limit = want->iov_limit ? want->iov_limit : have->iov_limit;
	return NULL;
}

static const char *ep_narrow(struct fi_ep_attr *have, const struct fi_ep_attr *want, bool has_srq)
{
	NEED(!want->protocol || want->protocol == have->protocol, "protocol");
	AT_MOST(protocol_version);
	AT_MOST(max_msg_size);
	AT_MOST(max_order_raw_size);
	AT_MOST(max_order_war_size);
	AT_MOST(max_order_waw_size);
	AT_MOST(tx_ctx_cnt);
	AT_MOST(auth_key_size);
	if (want->rx_ctx_cnt == FI_SHARED_CONTEXT && has_srq)
		have->rx_ctx_cnt = FI_SHARED_CONTEXT;
	AT_MOST(rx_ctx_cnt);
	if (have->mem_tag_format && want->mem_tag_format)
		have->mem_tag_format = want->mem_tag_format;
	return NULL;
}

static const char *domain_narrow(struct fi_domain_attr *have, const struct fi_domain_attr *want)
{
	NEED(want->threading <= FI_THREAD_ENDPOINT, "threading");
	NEED(want->control_progress <= PROGRESS_CONTROL_UNIFIED, "control_progress");
	NEED(want->data_progress <= PROGRESS_CONTROL_UNIFIED, "data_progress");
	NEED(want->resource_mgmt <= FI_RM_ENABLED, "resource_mgmt");
	NEED(want->av_type <= FI_AV_TABLE, "av_type");
	AMONG(caps, have->caps);
	AT_MOST(cq_data_size);
	AT_MOST(cq_cnt);
	AT_MOST(ep_cnt);
	AT_MOST(tx_ctx_cnt);
	AT_MOST(rx_ctx_cnt);
	AT_MOST(max_ep_tx_ctx);
	AT_MOST(max_ep_rx_ctx);
	AT_MOST(max_ep_stx_ctx);
	AT_MOST(max_ep_srx_ctx);
	AT_MOST(cntr_cnt);
	AT_MOST(mr_iov_limit);
	AT_MOST(mr_cnt);
	AT_MOST(auth_key_size);
	have->domain = want->domain;
	have->av_type = want->av_type;
	have->threading = want->threading ? want->threading : have->threading;
	have->data_progress = want->data_progress ? want->data_progress : have->data_progress;
	if (want->control_progress)
		have->control_progress = want->control_progress;
	return NULL;
}

/* The fields that follow tclass in libfabric 2, which older headers lack. */
struct domain_attr_tail {
	uint32_t tclass;
	size_t max_ep_auth_key; /* from API 1.20 */
	uint32_t max_group_id;  /* from API 2.0 */
};

_Static_assert(offsetof(struct fi_domain_attr, tclass) % _Alignof(struct domain_attr_tail) == 0,
               "the tail has the padding that it has in struct fi_domain_attr");

/* The caller's structure ends where that of its API version does. */
static const char *domain_tail_check(const struct fi_domain_attr *attr, uint32_t version)
{
	const struct domain_attr_tail *want =
	        (const void *)((const char *)attr + offsetof(struct fi_domain_attr, tclass));

	NEED(FI_VERSION_LT(version, FI_VERSION(1, 20)) || !want->max_ep_auth_key,
	     "max_ep_auth_key");
	NEED(FI_VERSION_LT(version, FI_VERSION(2, 0)) || !want->max_group_id, "max_group_id");
	return NULL;
}

/* Before API 1.5, and with FI_MR_BASIC, the need for local registration is a mode bit. */
static const char *mr_mode_narrow(struct fi_info *have, const struct fi_info *want,
                                  uint32_t version)
{
	const int wanted = want && want->domain_attr ? want->domain_attr->mr_mode : 0;
	const bool legacy = FI_VERSION_LT(version, FI_VERSION(1, 5)) ||
	                    (wanted & (UCM_MR_BASIC | UCM_MR_SCALABLE));
	const bool can_be_target = ((wanted | FI_MR_LOCAL) & MR_MODE) == MR_MODE;

	if (want && want->domain_attr && (legacy || !(wanted & FI_MR_LOCAL))) {
		NEED(want->mode & UCM_LOCAL_MR, "mr_mode, which must allow FI_MR_LOCAL,");
		have->mode |= UCM_LOCAL_MR;
	}
	if (legacy) {
		NEED(!wanted || wanted == UCM_MR_BASIC, "mr_mode");
		have->domain_attr->mr_mode = UCM_MR_BASIC;
		have->mode |= UCM_LOCAL_MR;
	} else if (want && want->domain_attr) {
		/* A caller that named no capabilities gets those that its modes allow. */
		if (!can_be_target && !caps_wanted(want))
			have->caps &= ~TARGET_CAPS;
		NEED(can_be_target || !(have->caps & TARGET_CAPS),
		     "mr_mode, which must allow FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and "
		     "FI_MR_PROV_KEY,");
		have->domain_attr->mr_mode &= wanted;
	}
	return NULL;
}

/* Regions in software need no mode. They take those that guard against a wrong key or range. */
static void software_mr_mode_narrow(struct fi_info *have, const struct fi_info *want,
                                    uint32_t version)
{
	const int wanted = want && want->domain_attr ? want->domain_attr->mr_mode : 0;
	int *mode = &have->domain_attr->mr_mode;

	if (wanted == UCM_MR_SCALABLE)
		*mode = UCM_MR_SCALABLE;
	else if (FI_VERSION_LT(version, FI_VERSION(1, 5)) || wanted == UCM_MR_BASIC)
		*mode = UCM_MR_BASIC;
	else if (!(have->caps & (FI_RMA | FI_ATOMIC)))
		*mode = 0;
	else if (want && want->domain_attr)
		*mode &= wanted;
}

/*
 * A program reuses the open domain that an entry names, so the entry must describe it as it is.
 * Open MPI 5 opens one for messages, with no MR mode, and then asks it for RMA.
 */
static const char *open_domain_narrow(const struct ep_type *type, struct fi_info *have)
{
	struct fi_domain_attr *attr = have->domain_attr;
	const struct ucm_domain *domain;
	int allowed;

	if (!ucm_domain_port(attr->domain)) {
		/* It may be rxm's, and its MR mode cannot be known. */
		if (type->in_software)
			attr->domain = NULL;
		return NULL;
	}
	domain = ucm_domain_of(attr->domain);
	NEED((domain->ep_type == FI_EP_RDM) == type->in_software,
	     "domain, which is open for another type of endpoint,");
	have->fabric_attr->fabric = &domain->fabric->fid;
	if (!type->in_software || !(have->caps & (FI_RMA | FI_ATOMIC)))
		return NULL;
	allowed = attr->mr_mode == UCM_MR_BASIC ? UCM_MR_TARGET_MODE : attr->mr_mode;
	NEED(!(domain->regions.mr_mode & UCM_MR_TARGET_MODE & ~allowed),
	     "mr_mode, which must allow that of the open domain,");
	if (allowed != domain->regions.mr_mode) {
		NEED(attr->mr_mode != UCM_MR_BASIC, "mr_mode, which is not the open domain's,");
		attr->mr_mode &= domain->regions.mr_mode | UCM_MR_SCALABLE;
	}
	return NULL;
}

static const char *mode_narrow(struct fi_info *have, const struct fi_info *want)
{
	const uint64_t allowed =
	        want ? want->mode | (want->rx_attr ? want->rx_attr->mode : 0) : FI_RX_CQ_DATA;

	/* A write with CQ data uses up a receive. */
	if ((have->caps & FI_RMA) && (allowed & FI_RX_CQ_DATA)) {
		have->mode |= FI_RX_CQ_DATA;
	} else if (have->caps & FI_RMA) {
		NEED(!(want->caps & FI_RMA) || !want->domain_attr ||
		             !want->domain_attr->cq_data_size,
		     "cq_data_size without the mode FI_RX_CQ_DATA");
		if (!want->domain_attr || !want->domain_attr->cq_data_size)
			have->domain_attr->cq_data_size = 0;
	}
	if (have->ep_attr->type == FI_EP_DGRAM && (allowed & FI_MSG_PREFIX)) {
		have->mode |= FI_MSG_PREFIX;
		have->ep_attr->msg_prefix_size = UCM_GRH_SIZE;
	}
	have->tx_attr->mode = have->mode & FI_MSG_PREFIX;
	have->rx_attr->mode = have->mode & (FI_MSG_PREFIX | FI_RX_CQ_DATA);
	return NULL;
}

static const char *hints_narrow(const struct ucm_port *port, const struct ep_type *type,
                                struct fi_info *have, const struct fi_info *want)
{
	const size_t limit = type->in_software ? UCM_RDM_QUEUE_LIMIT : ucm_wq_limit(port);
	const uint64_t caps = caps_wanted(want);
	const char *unmet = NULL;

	NEED(!(caps & ~have->caps), "caps");
	NEED(!want->fabric_attr || !want->fabric_attr->name ||
	             !strcasecmp(want->fabric_attr->name, have->fabric_attr->name),
	     "the fabric's name");
	have->caps = caps_narrow(have->caps, caps);
	have->handle = want->handle;
	if (want->tx_attr)
		unmet = tx_narrow(have->tx_attr, want->tx_attr, type, limit);
	if (want->rx_attr && !unmet)
		unmet = rx_narrow(have->rx_attr, want->rx_attr, type, limit);
	if (want->ep_attr && !unmet)
		unmet = ep_narrow(have->ep_attr, want->ep_attr, have->domain_attr->max_ep_srx_ctx);
	if (want->domain_attr && !unmet)
		unmet = domain_narrow(have->domain_attr, want->domain_attr);
	return unmet;
}

static int attr_fill(const struct ucm_port *port, const struct ep_type *type, uint32_t version,
                     const struct fi_info *hints, struct fi_info *info)
{
	const char *unmet = NULL;

	if ((size_t)port->attr.max_sge <= type->own_recv_sges) {
		ucm_info("%s has too few scatter entries for %s", port->name, type->name);
		return -FI_ENODATA;
	}
	info->caps = offer_caps(port, type);
	offer_queues(port, type, info);
	offer_endpoint(port, type, info->ep_attr);
	offer_domain(port, type, info->domain_attr);
	if (type->in_software)
		offer_software(info);
	info->domain_attr->name = strdup(port->name);
	info->fabric_attr->name = fabric_name(port);
	if (!info->domain_attr->name || !info->fabric_attr->name)
		return -FI_ENOMEM;

	if (hints)
		unmet = hints_narrow(port, type, info, hints);
	if (!unmet && hints && hints->domain_attr)
		unmet = domain_tail_check(hints->domain_attr, version);
	if (type->in_software)
		software_mr_mode_narrow(info, hints, version);
	else if (!unmet)
		unmet = mr_mode_narrow(info, hints, version);
	if (!unmet && !type->in_software)
		unmet = mode_narrow(info, hints);
	if (!unmet && info->domain_attr->domain)
		unmet = open_domain_narrow(type, info);
	if (unmet) {
		ucm_info("%s, %s: the hint for %s cannot be met", port->name, type->name, unmet);
		return -FI_ENODATA;
	}
	info->tx_attr->caps = info->caps & TX_CAPS;
	info->rx_attr->caps = info->caps & RX_CAPS;
	info->nic = ucm_nic_create(port);
	return info->nic ? 0 : -FI_ENOMEM;
}

int ucm_attr_create(const struct ucm_port *port, enum fi_ep_type type, uint32_t version,
                    const struct fi_info *hints, struct fi_info **info)
{
	const struct ep_type *row = ep_types;
	struct fi_info *made;
	int err;

	while (row->type != type)
		if (++row == ep_types + ARRAY_SIZE(ep_types))
			return -FI_ENODATA;
	made = fi_allocinfo();
	err = made ? attr_fill(port, row, version, hints, made) : -FI_ENOMEM;

	if (err)
		fi_freeinfo(made);
	else
		*info = made;
	return err;
}
