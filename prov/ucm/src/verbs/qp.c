/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/qp.h"

#include <errno.h>
#include <string.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"

/* Soft-RoCE takes 7 retries to mean for ever, so that count is used only with the keepalive off. */
#define RETRY_COUNT 6
#define RETRY_COUNT_MAX 7
#define RNR_RETRY_FOR_EVER 7
#define RNR_TIMER_640_US 12
#define ACK_TIMEOUT_MIN 13     /* 34 ms */
#define ACK_TIMEOUT_QUICK 14   /* 67 ms */
#define ACK_TIMEOUT_DEFAULT 19 /* 2.1 s, as the verbs provider gets on RoCE */
#define ACK_TIMEOUT_MAX 31

static int modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, const char *call)
{
	int err;

	ucm_assert_may_block();
	err = ibv_modify_qp(qp, attr, mask);
	return err ? ucm_verbs_error(call, err) : 0;
}

/* How an RC QP resends a packet that is not acknowledged. */
struct retry_policy {
	uint8_t timeout; /* 4.096 us * 2^n */
	uint8_t count;
};

static uint64_t timeout_usec(uint8_t timeout)
{
	return (UINT64_C(4096) << timeout) / 1000;
}

/* @least, or more if the subnet needs it: subnet_timeout bounds one way, and an ack needs two. */
static uint8_t timeout_at_least(struct ucm_dev *dev, int least)
{
	return (uint8_t)MIN(MAX(least, ucm_dev_port_attr(dev).subnet_timeout + 1), ACK_TIMEOUT_MAX);
}

/* A loss that no later packet reveals stalls a QP for a whole timeout. */
static struct retry_policy quick_policy(struct ucm_dev *dev)
{
	return (struct retry_policy){ timeout_at_least(dev, ACK_TIMEOUT_QUICK), RETRY_COUNT };
}

/* The shortest policy whose last resend comes after an outage of half the keepalive. */
static struct retry_policy retry_policy(struct ucm_dev *dev)
{
	const uint64_t outage = ucm_settings()->keepalive * UCM_MSEC / 2;
	uint8_t timeout = timeout_at_least(dev, outage ? ACK_TIMEOUT_MIN : ACK_TIMEOUT_DEFAULT);

	if (!outage)
		return (struct retry_policy){ timeout, RETRY_COUNT_MAX };
	while (timeout < ACK_TIMEOUT_MAX && RETRY_COUNT * timeout_usec(timeout) < outage)
		timeout++;
	/* Fewer than three resends would let ordinary loss end a connection. */
	return (struct retry_policy){
		timeout, (uint8_t)MIN(MAX(howmany(outage, timeout_usec(timeout)), 3), RETRY_COUNT)
	};
}

uint64_t ucm_qp_ack_timeout(struct ucm_dev *dev)
{
	return timeout_usec(retry_policy(dev).timeout);
}

uint64_t ucm_qp_retry_time(struct ucm_dev *dev)
{
	const struct retry_policy policy = retry_policy(dev);

	return (policy.count + 1U) * timeout_usec(policy.timeout);
}

int ucm_qp_init(struct ucm_dev *dev, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.qkey = UCM_QKEY,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.pkey_index = ucm_dev_pkey_index(dev),
		.port_num = dev->port.number,
	};

	if (dev->port.attr.atomic_cap != IBV_ATOMIC_NONE)
		attr.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
	return modify(qp, &attr,
	              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
	                      (qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
	              "ibv_modify_qp to INIT");
}

int ucm_qp_start_rc(struct ucm_dev *dev, struct ibv_qp *qp, const struct ucm_qp_peer *peer)
{
	const struct retry_policy retry =
	        peer->has_fallback ? quick_policy(dev) : retry_policy(dev);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = (enum ibv_mtu)peer->mtu,
		.rq_psn = peer->recv_psn,
		.sq_psn = peer->send_psn,
		.dest_qp_num = peer->qpn,
		/* The key may have moved while the QP lay in the pool. */
		.pkey_index = ucm_dev_pkey_index(dev),
		.max_rd_atomic = peer->initiator_depth,
		.max_dest_rd_atomic = peer->responder_resources,
		.min_rnr_timer = RNR_TIMER_640_US,
		.timeout = retry.timeout,
		.retry_cnt = retry.count,
		.rnr_retry = RNR_RETRY_FOR_EVER,
	};
	int err = ucm_dev_ah_attr(dev, &peer->path, &attr.ah_attr);

	if (!err)
		err = modify(qp, &attr,
		             IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		                     IBV_QP_RQ_PSN | IBV_QP_PKEY_INDEX | IBV_QP_MAX_DEST_RD_ATOMIC |
		                     IBV_QP_MIN_RNR_TIMER,
		             "ibv_modify_qp to RTR");
	if (err)
		return err;
	attr.qp_state = IBV_QPS_RTS;
	return modify(qp, &attr,
	              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
	                      IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
	              "ibv_modify_qp to RTS");
}

int ucm_qp_start_ud(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	const int err = modify(qp, &attr, IBV_QP_STATE, "ibv_modify_qp to RTR");

	if (err)
		return err;
	attr.qp_state = IBV_QPS_RTS;
	return modify(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN, "ibv_modify_qp to RTS");
}

int ucm_qp_stop(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	return modify(qp, &attr, IBV_QP_STATE, "ibv_modify_qp to ERR");
}

int ucm_qp_recover(struct ucm_dev *dev, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	const int err = modify(qp, &attr, IBV_QP_STATE, "ibv_modify_qp to RESET");

	return err ? err : ucm_qp_init(dev, qp);
}

int ucm_qp_reset(struct ucm_dev *dev, struct ibv_qp *qp)
{
	return dev->port.driver->no_reset ? -EOPNOTSUPP : ucm_qp_recover(dev, qp);
}

bool ucm_qp_can_migrate(const struct ucm_dev *dev)
{
	return dev->lid_routed && (dev->port.attr.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG);
}

/* Whether @port can carry the connections of @dev. One that FI_UCM_DEVICE leaves out cannot. */
static bool alt_port_query(struct ucm_dev *dev, unsigned int port, struct ucm_port_state *state)
{
	struct ucm_addr own;

	ucm_dev_name(dev, NULL, &own);
	return port >= 1 && port <= dev->port.attr.phys_port_cnt &&
	       !ucm_port_query(dev->context, (uint8_t)port, state) && !state->problem[0] &&
	       ucm_port_routes_by_lid(state) && state->pkey == own.pkey;
}

int ucm_qp_alt_source(struct ucm_dev *dev, uint8_t port, uint16_t *lid, uint8_t gid[16])
{
	struct ucm_port_state state;

	if (!alt_port_query(dev, port, &state))
		return ucm_fail(-EINVAL, "%s has no usable port %u in the connection's partition",
		                dev->port.device, port);
	*lid = state.attr.lid;
	memcpy(gid, state.gids[0].raw, sizeof(state.gids[0].raw));
	return 0;
}

int ucm_qp_load_alt(struct ucm_dev *dev, struct ibv_qp *qp, uint16_t local_lid,
                    const struct ucm_path *path)
{
	struct ibv_qp_attr attr = {
		.path_mig_state = IBV_MIG_REARM,
		.alt_ah_attr = { .dlid = path->lid, .sl = path->sl },
		.alt_timeout = retry_policy(dev).timeout,
	};
	struct ucm_port_state state;
	unsigned int port = dev->port.attr.phys_port_cnt;

	if (!ucm_qp_can_migrate(dev))
		return -EOPNOTSUPP;
	while (port && !(alt_port_query(dev, port, &state) && state.attr.lid == local_lid))
		port--;
	if (!port)
		return ucm_fail(-EINVAL, "%s has no usable port with LID %u for an alternate path",
		                dev->port.device, local_lid);

	attr.alt_port_num = attr.alt_ah_attr.port_num = (uint8_t)port;
	attr.alt_pkey_index = state.pkey_index;
	if ((state.attr.flags & IBV_QPF_GRH_REQUIRED) ||
	    (ucm_dev_lid_needs_grh(dev, path->lid) && !ucm_gid_is_zero(path->gid))) {
		attr.alt_ah_attr.is_global = 1;
		attr.alt_ah_attr.grh.hop_limit = UCM_HOP_LIMIT;
		attr.alt_ah_attr.grh.traffic_class = state.tclass;
		attr.alt_ah_attr.grh.sgid_index = state.gids[0].index;
		memcpy(attr.alt_ah_attr.grh.dgid.raw, path->gid, sizeof(path->gid));
	}
	return modify(qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
	              "ibv_modify_qp with an alternate path");
}
