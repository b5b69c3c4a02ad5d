/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/dev.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

#include "util/errors.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"

#define IPV4_OFFSET 20 /* an IPv4 header ends where a GRH would */
#define NEXT_HEADER_IB 0x1b

static int context_open(const char *name, struct ibv_context **context)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int err = ENODEV;

	if (!devices)
		return ucm_verbs_error("ibv_get_device_list", errno);
	*context = NULL;
	for (size_t i = 0; devices[i] && !*context; i++) {
		if (!strcmp(ibv_get_device_name(devices[i]), name)) {
			*context = ibv_open_device(devices[i]);
			err = errno;
		}
	}
	ibv_free_device_list(devices);
	return *context ? 0 : ucm_verbs_error("ibv_open_device", err);
}

int ucm_dev_open(const struct ucm_port *port, struct ucm_counters *counters, struct ucm_dev *dev)
{
	int err;

	*dev = (struct ucm_dev){ .counters = counters, .port = *port };
	ucm_assert_may_block();
	err = context_open(port->device, &dev->context);
	if (err)
		return err;
	ucm_lock_init(&dev->lock, UCM_RANK_LEAF);
	err = ucm_set_nonblocking(dev->context->async_fd);
	if (!err)
		err = ucm_port_query(dev->context, port->number, &dev->port.state);
	if (!err && dev->port.state.problem[0])
		err = ucm_fail(-ENETDOWN, "%s: %s", port->name, dev->port.state.problem);
	if (err) {
		ucm_dev_close(dev);
		return err;
	}
	dev->lid_routed = ucm_port_routes_by_lid(&dev->port.state);
	return 0;
}

void ucm_dev_close(struct ucm_dev *dev)
{
	ucm_lock_destroy(&dev->lock);
	ucm_assert_may_block();
	ibv_close_device(dev->context);
}

int ucm_dev_refresh(struct ucm_dev *dev)
{
	struct ucm_port_state state;
	const int err = ucm_port_query(dev->context, dev->port.number, &state);

	if (err)
		return err;
	ucm_lock(&dev->lock);
	/* A port that has lost its addresses for now keeps its name. */
	if (!state.gid_count)
		state.gids[0] = dev->port.state.gids[0];
	dev->port.state = state;
	ucm_unlock(&dev->lock);
	return 0;
}

void ucm_dev_snapshot(struct ucm_dev *dev, struct ucm_port *port)
{
	ucm_lock(&dev->lock);
	*port = dev->port;
	ucm_unlock(&dev->lock);
}

struct ibv_port_attr ucm_dev_port_attr(struct ucm_dev *dev)
{
	struct ibv_port_attr attr;

	ucm_lock(&dev->lock);
	attr = dev->port.state.attr;
	ucm_unlock(&dev->lock);
	return attr;
}

uint16_t ucm_dev_pkey_index(struct ucm_dev *dev)
{
	uint16_t index;

	ucm_lock(&dev->lock);
	index = dev->port.state.pkey_index;
	ucm_unlock(&dev->lock);
	return index;
}

/* Process ids are often an arithmetic series, which the golden ratio spreads whatever its step. */
int ucm_dev_comp_vector(const struct ucm_dev *dev)
{
	const uint32_t fraction = (uint32_t)getpid() * 0x9e3779b9U;

	return (int)((uint64_t)fraction * (uint32_t)MAX(dev->context->num_comp_vectors, 1) >> 32);
}

void ucm_dev_name(struct ucm_dev *dev, const uint8_t *gid, struct ucm_addr *name)
{
	ucm_lock(&dev->lock);
	ucm_port_name(&dev->port.state, gid, name);
	ucm_unlock(&dev->lock);
}

/* Returns NULL, or why there is no path. */
static const char *path_choose(struct ucm_dev *dev, const struct ucm_addr *remote,
                               const uint8_t local_gid[16], struct ucm_path *path)
{
	const struct ucm_port_state *state = &dev->port.state;
	const struct ucm_gid *source;
	const char *why = NULL;

	ucm_lock(&dev->lock);
	source = ucm_port_source_gid(state, remote->gid, local_gid);
	if (dev->lid_routed && (!remote->lid || remote->lid >= UCM_LID_MULTICAST))
		why = "InfiniBand needs a unicast LID";
	else if (!dev->lid_routed && ucm_gid_is_zero(remote->gid))
		why = "RoCE needs a GID";
	else if (remote->pkey != state->pkey)
		why = "it is in another partition; see FI_UCM_PKEY";
	else if (!source)
		why = "the port has no GID of that IP version";
	if (!why) {
		memcpy(path->local_gid, source->raw, sizeof(path->local_gid));
		path->encap = source->type;
	}
	ucm_unlock(&dev->lock);
	return why;
}

int ucm_dev_path_to(struct ucm_dev *dev, const struct ucm_addr *remote, const uint8_t local_gid[16],
                    struct ucm_path *path)
{
	const uint64_t sl = ucm_settings()->sl == UCM_UNSET ? remote->sl : ucm_settings()->sl;
	char text[UCM_ADDR_TEXT_MAX];
	const char *why;

	*path = (struct ucm_path){ .lid = remote->lid, .sl = (uint8_t)sl };
	memcpy(path->gid, remote->gid, sizeof(path->gid));
	why = path_choose(dev, remote, local_gid, path);
	/* The event that tells of a new address may not have been read yet. */
	if (why && !ucm_dev_refresh(dev))
		why = path_choose(dev, remote, local_gid, path);
	if (why)
		return ucm_fail(-ENETUNREACH, "%s cannot reach %s: %s", dev->port.name,
		                ucm_addr_format(remote, text), why);
	return 0;
}

/*
 * The bytes before an IPv4 header are undefined, and an IPv6 source address can look like one,
 * so where both readings are possible the IPv4 checksum decides.
 */
static bool header_is_ipv4(const uint8_t grh[UCM_GRH_SIZE])
{
	uint32_t sum = 0;

	if (grh[IPV4_OFFSET] != 0x45)
		return false;
	if (grh[0] >> 4 != 6)
		return true;
	for (size_t i = IPV4_OFFSET; i < UCM_GRH_SIZE; i += 2)
		sum += (uint32_t)grh[i] << 8 | grh[i + 1];
	return sum % 0xffff == 0;
}

bool ucm_dev_path_from(const struct ucm_dev *dev, const struct ibv_wc *wc,
                       const uint8_t grh[UCM_GRH_SIZE], struct ucm_path *path)
{
	*path = (struct ucm_path){ 0 };
	if (dev->lid_routed) {
		path->lid = wc->slid;
		path->sl = wc->sl;
	}
	if (!(wc->wc_flags & IBV_WC_GRH))
		return dev->lid_routed;

	if (!dev->lid_routed && header_is_ipv4(grh)) {
		ucm_gid_from_ipv4(&grh[IPV4_OFFSET + 12], path->gid);
		ucm_gid_from_ipv4(&grh[IPV4_OFFSET + 16], path->local_gid);
		path->encap = IBV_GID_TYPE_ROCE_V2;
		return true;
	}
	memcpy(path->gid, &grh[offsetof(struct ibv_grh, sgid)], sizeof(path->gid));
	memcpy(path->local_gid, &grh[offsetof(struct ibv_grh, dgid)], sizeof(path->local_gid));
	if (!dev->lid_routed)
		path->encap = grh[offsetof(struct ibv_grh, next_hdr)] == NEXT_HEADER_IB
		                      ? IBV_GID_TYPE_ROCE_V1
		                      : IBV_GID_TYPE_ROCE_V2;
	return grh[0] >> 4 == 6;
}

void ucm_dev_note_sender(struct ucm_dev *dev, const struct ibv_wc *wc)
{
	if (dev->lid_routed && (wc->wc_flags & IBV_WC_GRH) && wc->slid < UCM_LID_MULTICAST)
		atomic_fetch_or_explicit(&dev->grh_lids[wc->slid / CHAR_BIT],
		                         1U << wc->slid % CHAR_BIT, memory_order_relaxed);
}

/* NULL if the port has lost that GID. */
static const struct ucm_gid *path_source(const struct ucm_dev *dev, const struct ucm_path *path)
{
	const struct ucm_port_state *state = &dev->port.state;

	ucm_assert_held(&dev->lock);
	return dev->lid_routed ? ucm_port_source_gid(state, path->gid, path->local_gid)
	                       : ucm_port_find_gid(state, path->local_gid, path->encap);
}

enum ibv_mtu ucm_dev_path_mtu(struct ucm_dev *dev, const struct ucm_path *path)
{
	const struct ucm_gid *source;
	enum ibv_mtu mtu;

	ucm_lock(&dev->lock);
	source = path_source(dev, path);
	mtu = source ? (enum ibv_mtu)source->mtu : dev->port.state.attr.active_mtu;
	ucm_unlock(&dev->lock);
	return mtu;
}

/* InfiniBand has no neighbours, and a port that sends to itself needs none. */
bool ucm_dev_path_needs_neighbour(const struct ucm_dev *dev, const struct ucm_path *path)
{
	return !dev->lid_routed && memcmp(path->gid, path->local_gid, sizeof(path->gid)) != 0;
}

static bool ah_attr_fill(struct ucm_dev *dev, const struct ucm_path *path, struct ibv_ah_attr *attr)
{
	const struct ucm_port_state *state = &dev->port.state;
	const struct ucm_gid *source;

	*attr = (struct ibv_ah_attr){
		.dlid = dev->lid_routed ? path->lid : 0,
		.sl = path->sl,
		.port_num = dev->port.number,
	};
	ucm_lock(&dev->lock);
	attr->is_global = !dev->lid_routed || (state->attr.flags & IBV_QPF_GRH_REQUIRED) ||
	                  (ucm_dev_lid_needs_grh(dev, path->lid) && !ucm_gid_is_zero(path->gid));
	source = path_source(dev, path);
	if (source && attr->is_global) {
		memcpy(attr->grh.dgid.raw, path->gid, sizeof(path->gid));
		attr->grh.sgid_index = source->index;
		attr->grh.hop_limit = UCM_HOP_LIMIT;
		attr->grh.traffic_class = state->tclass;
	}
	ucm_unlock(&dev->lock);
	return source;
}

int ucm_dev_ah_attr(struct ucm_dev *dev, const struct ucm_path *path, struct ibv_ah_attr *attr)
{
	if (ah_attr_fill(dev, path, attr) ||
	    (!ucm_dev_refresh(dev) && ah_attr_fill(dev, path, attr)))
		return 0;
	return ucm_fail(-EADDRNOTAVAIL, "%s does not have the GID that a peer knows it by",
	                dev->port.name);
}
