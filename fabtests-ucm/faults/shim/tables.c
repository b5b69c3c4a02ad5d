/* SPDX-License-Identifier: BSD-2-Clause */
#include <netinet/in.h>
#include <string.h>

#include "arrivals.h"
#include "shim.h"

#define MAX_GIDS 32
#define GRH_VERSION 0x60000000U
#define GRH_NEXT_IS_BTH 0x1b

static struct shim_verbs below_pkeys;
static const uint16_t *pkey_table;
static uint16_t pkey_count;

static struct shim_verbs below_gids;
static bool has_v2;

static int pkeys_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                            size_t size)
{
	int ret = below_pkeys.query_port(context, port, attr, size);

	attr->pkey_tbl_len = pkey_count;
	return ret;
}

static int pkeys_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (index < 0 || index >= pkey_count)
		return -1;
	*pkey = htons(pkey_table[index]);
	return 0;
}

static int pkeys_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr real = *attr;

	if ((mask & IBV_QP_PKEY_INDEX) && attr->pkey_index >= pkey_count)
		return EINVAL;
	real.pkey_index = 0;
	return below_pkeys.modify_qp(qp, &real, mask);
}

void shim_pkeys_install(const uint16_t *pkeys, uint16_t count)
{
	struct shim_verbs *top = shim_top();

	pkey_table = pkeys;
	pkey_count = count;
	below_pkeys = *top;
	top->query_port = pkeys_query_port;
	top->query_pkey = pkeys_query_pkey;
	top->modify_qp = pkeys_modify_qp;
}

static ssize_t v1_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                  size_t max_entries)
{
	struct ibv_gid_entry real[MAX_GIDS];
	ssize_t real_count = below_gids.query_gid_table(context, real, MAX_GIDS);
	size_t count = 0;

	for (ssize_t i = 0; i < real_count; i++) {
		for (uint32_t v2 = 0; v2 <= has_v2; v2++, count++) {
			if (count == max_entries)
				return -EINVAL;
			entries[count] = real[i];
			entries[count].gid_index = 2 * real[i].gid_index + v2;
			entries[count].gid_type = v2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
		}
	}
	return real_count < 0 ? real_count : (ssize_t)count;
}

static struct ibv_ah *v1_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah_attr real = *attr;

	real.grh.sgid_index /= 2;
	return below_gids.create_ah(pd, &real);
}

static int v1_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr real = *attr;

	real.ah_attr.grh.sgid_index /= 2;
	return below_gids.modify_qp(qp, &real, mask);
}

static void map_ipv4(union ibv_gid *gid, uint32_t addr)
{
	*gid = (union ibv_gid){ .raw = { [10] = 0xff, [11] = 0xff } };
	memcpy(&gid->raw[12], &addr, sizeof(addr));
}

static void v1_arrival(struct ibv_wc *wc, struct ibv_grh *grh, const struct iphdr *ip)
{
	*grh = (struct ibv_grh){ .version_tclass_flow = htonl(GRH_VERSION),
		                 .next_hdr = GRH_NEXT_IS_BTH,
		                 .hop_limit = ip->ttl };
	map_ipv4(&grh->sgid, ip->saddr);
	map_ipv4(&grh->dgid, ip->daddr);
}

void shim_roce_v1_install(bool with_v2)
{
	struct shim_verbs *top = shim_top();

	has_v2 = with_v2;
	if (!with_v2)
		shim_arrivals_install(v1_arrival);
	below_gids = *top;
	top->query_gid_table = v1_query_gid_table;
	top->create_ah = v1_create_ah;
	top->modify_qp = v1_modify_qp;
}
