/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/msg/opt.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/nosys.h"
#include "ofi/ep/option.h"
#include "ofi/msg/ep.h"
#include "util/log.h"
#include "verbs/qp.h"

static int peer_connect_set(struct ucm_msg_ep *ep, const void *buf, size_t len)
{
	uint8_t value;
	const int err = ucm_option_set(&value, sizeof(bool), buf, len);

	if (err)
		return err;
	if (value > 1)
		return ucm_fail(-FI_EINVAL, "FI_OPT_UCM_PEER_CONNECT is true or false");
	if (ep->base.state != UCM_EP_IDLE || ep->conn)
		return ucm_fail(-FI_EOPBADSTATE, "FI_OPT_UCM_PEER_CONNECT is set before fi_enable, "
		                                 "on an endpoint that is not for a request");
	ep->peer_connect = value;
	return 0;
}

static int read_depth_set(struct ucm_msg_ep *ep, const void *buf, size_t len)
{
	const struct ibv_device_attr *device = &ep->base.domain->dev->port.attr;
	const struct ucm_ep_conn *conn = ep->conn;
	struct fi_ucm_read_depth value;
	const int err = ucm_option_set(&value, sizeof(value), buf, len);

	if (err)
		return err;
	if (ep->base.state > UCM_EP_ENABLED)
		return ucm_fail(-FI_EOPBADSTATE,
		                "FI_OPT_UCM_READ_DEPTH is set before fi_connect or fi_accept");
	ep->depth.responder = (uint8_t)MIN(value.responder_resources,
	                                   conn ? conn->depth.responder : device->max_qp_rd_atom);
	ep->depth.initiator = (uint8_t)MIN(
	        value.initiator_depth, conn ? conn->depth.initiator : device->max_qp_init_rd_atom);
	return 0;
}

static int single_path_set(struct ucm_msg_ep *ep, const void *buf, size_t len)
{
	uint8_t value;
	const int err = ucm_option_set(&value, sizeof(bool), buf, len);

	if (err)
		return err;
	if (value > 1)
		return ucm_fail(-FI_EINVAL, "FI_OPT_UCM_SINGLE_PATH is true or false");
	if (ep->base.state != UCM_EP_IDLE)
		return ucm_fail(-FI_EOPBADSTATE, "FI_OPT_UCM_SINGLE_PATH is set before fi_enable");
	ep->single_path = value;
	return 0;
}

static int alt_path_set(struct ucm_msg_ep *ep, const void *buf, size_t len)
{
	struct ucm_ep_conn *conn = ep->conn;
	struct fi_ucm_alt_path value;
	struct ucm_cm_path path;
	struct ucm_eq_entry *event;
	int err = ucm_option_set(&value, sizeof(value), buf, len);

	if (err)
		return err;
	if (ep->base.state != UCM_EP_READY)
		return ucm_fail(-FI_ENOTCONN, "an alternate path needs a connection");
	if (ep->single_path)
		return ucm_fail(-FI_EOPBADSTATE, "the endpoint has FI_OPT_UCM_SINGLE_PATH");
	if (!ucm_qp_can_migrate(ep->base.domain->dev))
		return ucm_fail(-FI_EOPNOTSUPP,
		                "alternate paths need an InfiniBand adapter that can migrate");
	if (!value.remote_lid || value.remote_lid >= UCM_LID_MULTICAST || value.sl > 15)
		return ucm_fail(-FI_EINVAL,
		                "an alternate path needs a unicast LID and an SL below 16");

	path = (struct ucm_cm_path){ .lid = value.remote_lid, .sl = value.sl };
	memcpy(path.gid, value.remote_gid, sizeof(path.gid));
	err = ucm_qp_alt_source(ep->base.domain->dev, value.local_port, &path.local_lid,
	                        path.local_gid);
	if (err)
		return err;
	event = ucm_eq_entry_create();
	if (!event)
		return -FI_ENOMEM;
	free(atomic_exchange(&conn->path_done, event));
	return ucm_agent_conn_propose_path(&conn->agent_conn, &path);
}

static int ep_setopt(fid_t fid, int level, int name, const void *buf, size_t len)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(fid);
	int err = -FI_ENOPROTOOPT;

	if (level != FI_OPT_ENDPOINT)
		return err;
	ucm_lock(&ep->base.lock);
	if (name == FI_OPT_UCM_PEER_CONNECT)
		err = peer_connect_set(ep, buf, len);
	else if (name == FI_OPT_UCM_READ_DEPTH)
		err = read_depth_set(ep, buf, len);
	else if (name == FI_OPT_UCM_SINGLE_PATH)
		err = single_path_set(ep, buf, len);
	else if (name == FI_OPT_UCM_ALT_PATH)
		err = alt_path_set(ep, buf, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

static int read_depth_get(const struct ucm_msg_ep *ep, void *buf, size_t *len)
{
	const struct ucm_cm_depth *depth =
	        ep->base.state >= UCM_EP_READY ? &ep->agreed_depth : &ep->depth;
	const struct fi_ucm_read_depth value = { depth->responder, depth->initiator };

	return ucm_option_get(&value, sizeof(value), buf, len);
}

static int ep_getopt(fid_t fid, int level, int name, void *buf, size_t *len)
{
	struct ucm_msg_ep *ep = ucm_msg_ep_of(fid);
	int err;

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	ucm_lock(&ep->base.lock);
	if (name == FI_OPT_UCM_PEER_CONNECT)
		err = ucm_option_get(&ep->peer_connect, sizeof(bool), buf, len);
	else if (name == FI_OPT_UCM_SINGLE_PATH)
		err = ucm_option_get(&ep->single_path, sizeof(bool), buf, len);
	else if (name == FI_OPT_UCM_READ_DEPTH)
		err = read_depth_get(ep, buf, len);
	else
		err = ucm_option_get_common(name, buf, len);
	ucm_unlock(&ep->base.lock);
	return err;
}

struct fi_ops_ep ucm_msg_opt_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ucm_no_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = ucm_no_tx_ctx,
	.rx_ctx = ucm_no_rx_ctx,
	.rx_size_left = ucm_no_size_left,
	.tx_size_left = ucm_no_size_left,
};
