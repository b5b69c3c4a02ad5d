/* SPDX-License-Identifier: BSD-2-Clause */
#include <netinet/in.h>
#include <stdatomic.h>
#include <string.h>

#include "arrivals.h"
#include "shim.h"

#define HOP_LIMIT 64
#define MAX_GIDS 32
#define PORT_BIT 0x100U
/* RoCE carries neither the SL nor the source port, so the IP traffic class does. */
#define TCLASS_SL_SHIFT 4
#define TCLASS_SECOND_PORT 0x04U
#define TCLASS_HAS_GRH 0x08U
#define GRH_VERSION 0x60000000U

static struct shim_verbs next;
static uint8_t ib_ports; /* 0 where the port stays Ethernet */
static _Atomic uint16_t lid_base;
static uint16_t virtual_lid;

static struct ibv_gid_entry ipv4_gid(struct ibv_context *context)
{
	struct ibv_gid_entry entries[MAX_GIDS];
	ssize_t count = next.query_gid_table(context, entries, MAX_GIDS);

	for (ssize_t i = 0; i < count; i++) {
		struct in6_addr addr;

		memcpy(&addr, entries[i].gid.raw, sizeof(addr));
		if (IN6_IS_ADDR_V4MAPPED(&addr))
			return entries[i];
	}
	shim_die("a device has no IPv4 GID");
}

static uint16_t make_lid(uint8_t host, bool second_port)
{
	return (uint16_t)(lid_base | (second_port ? PORT_BIT : 0) | host);
}

static uint16_t port_lid(struct ibv_context *context, uint8_t port)
{
	return make_lid(ipv4_gid(context).gid.raw[15], port == 2);
}

static bool is_ib_port(uint8_t port)
{
	return port >= 1 && port <= ib_ports;
}

static bool is_ib_path(const struct ibv_ah_attr *path)
{
	uint8_t gid[16];

	shim_ib_gid(path->dlid, gid);
	if (path->is_global && (!virtual_lid || memcmp(path->grh.dgid.raw, gid, sizeof(gid)) != 0))
		return false;
	return path->dlid && is_ib_port(path->port_num);
}

/* Returns false for a path that the presented port would refuse. */
static bool route_by_lid(struct ibv_context *context, struct ibv_ah_attr *path)
{
	struct ibv_gid_entry own = ipv4_gid(context);
	const bool has_grh = ib_ports && path->is_global;

	if (ib_ports && !is_ib_path(path))
		return false;
	if (virtual_lid && !has_grh && port_lid(context, path->port_num) == virtual_lid)
		return false;
	/* uDAPL gives an RC QP on Ethernet a GRH of its own, but always from GID 0. */
	if (!path->is_global || has_grh) {
		path->grh = (struct ibv_global_route){ .dgid = own.gid, .hop_limit = HOP_LIMIT };
		if (path->dlid)
			path->grh.dgid.raw[15] = (uint8_t)path->dlid;
	}
	path->is_global = 1;
	path->grh.sgid_index = (uint8_t)own.gid_index;
	path->grh.traffic_class =
	        (uint8_t)(path->sl << TCLASS_SL_SHIFT | (has_grh ? TCLASS_HAS_GRH : 0) |
	                  (path->port_num == 2 ? TCLASS_SECOND_PORT : 0));
	path->port_num = 1;
	return true;
}

static struct ibv_ah *subnet_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah_attr path = *attr;

	if (route_by_lid(pd->context, &path))
		return next.create_ah(pd, &path);
	errno = EINVAL;
	return NULL;
}

static int subnet_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr real = *attr;

	if ((mask & IBV_QP_AV) && !route_by_lid(qp->context, &real.ah_attr))
		return EINVAL;
	if (!ib_ports)
		return next.modify_qp(qp, &real, mask);

	if ((mask & IBV_QP_PORT) && !is_ib_port(attr->port_num))
		return EINVAL;
	if ((mask & IBV_QP_ALT_PATH) &&
	    (!is_ib_path(&attr->alt_ah_attr) || attr->alt_port_num != attr->alt_ah_attr.port_num))
		return EINVAL;
	real.port_num = 1;
	mask &= ~(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
	return mask ? next.modify_qp(qp, &real, mask) : 0;
}

static int subnet_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                             size_t size)
{
	int ret;

	if (ib_ports && !is_ib_port(port))
		return EINVAL;
	ret = next.query_port(context, 1, attr, size);
	if (ret)
		return ret;
	attr->lid = port_lid(context, port);
	if (ib_ports) {
		attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
		attr->sm_lid = 1;
		attr->gid_tbl_len = 1;
		attr->flags = attr->lid == virtual_lid ? IBV_QPF_GRH_REQUIRED : 0;
		attr->port_cap_flags &= ~(uint32_t)IBV_PORT_IP_BASED_GIDS;
	}
	return 0;
}

static int subnet_query_gid(struct ibv_context *context, uint8_t port, int index,
                            union ibv_gid *gid)
{
	if (index)
		return ib_ports ? -1 : next.query_gid(context, port, index, gid);
	if (ib_ports)
		shim_ib_gid(port_lid(context, port), gid->raw);
	else
		*gid = ipv4_gid(context).gid;
	return 0;
}

void shim_lid_install(void)
{
	struct shim_verbs *top = shim_top();

	next = *top;
	top->query_port = subnet_query_port;
	top->query_gid = subnet_query_gid;
	top->create_ah = subnet_create_ah;
	top->modify_qp = subnet_modify_qp;
}

static int ib_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int ret = next.query_device(context, attr);

	attr->phys_port_cnt = ib_ports;
	return ret;
}

static int ib_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	return is_ib_port(port) ? next.query_pkey(context, 1, index, pkey) : -1;
}

static ssize_t ib_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                  size_t max_entries)
{
	if (max_entries < ib_ports)
		return -EINVAL;
	for (uint8_t port = 1; port <= ib_ports; port++, entries++) {
		*entries = (struct ibv_gid_entry){ .port_num = port, .gid_type = IBV_GID_TYPE_IB };
		shim_ib_gid(port_lid(context, port), entries->gid.raw);
	}
	return ib_ports;
}

static void ib_arrival(struct ibv_wc *wc, struct ibv_grh *grh, const struct iphdr *ip)
{
	const uint16_t dlid = make_lid((uint8_t)ntohl(ip->daddr), false);

	wc->slid = make_lid((uint8_t)ntohl(ip->saddr), ip->tos & TCLASS_SECOND_PORT);
	wc->sl = ip->tos >> TCLASS_SL_SHIFT;
	if (ip->tos & TCLASS_HAS_GRH) {
		*grh = (struct ibv_grh){ .version_tclass_flow = htonl(GRH_VERSION) };
		shim_ib_gid(wc->slid, grh->sgid.raw);
		shim_ib_gid(dlid, grh->dgid.raw);
		return;
	}
	if (dlid == virtual_lid)
		wc->byte_len = 0;
	wc->wc_flags &= ~(unsigned int)IBV_WC_GRH;
	/* Undefined without a GRH, so nothing may come to rely on it. */
	memset(grh, 0xa5, sizeof(*grh));
}

void shim_ib_install(uint8_t ports)
{
	struct shim_verbs *top = shim_top();

	ib_ports = ports;
	shim_arrivals_install(ib_arrival);
	shim_lid_install();
	top->query_device = ib_query_device;
	top->query_pkey = ib_query_pkey;
	top->query_gid_table = ib_query_gid_table;
}

void shim_ib_renumber(uint16_t base)
{
	lid_base = base;
}

void shim_ib_require_grh(uint16_t lid)
{
	virtual_lid = lid;
}

void shim_ib_gid(uint16_t lid, uint8_t gid[16])
{
	static const uint8_t prefix_and_guid[16] = { 0xfe, 0x80, [8] = 0x02 };

	memcpy(gid, prefix_and_guid, sizeof(prefix_and_guid));
	gid[14] = (lid & PORT_BIT) != 0;
	gid[15] = (uint8_t)lid;
}
