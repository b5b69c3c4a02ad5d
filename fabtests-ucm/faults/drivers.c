/* SPDX-License-Identifier: BSD-2-Clause */
/* Ways in which other drivers, kernels and hosts differ from this one. */
#include <linux/userfaultfd.h>
#include <unistd.h>

#include "../memory/old_kernel.h"
#include "support.h"

#define INLINE_MAX 96
#define VENDOR_BROADCOM 0x14e4
#define LID 7

static struct shim_verbs next;

static void expect_small_injects(void)
{
	struct pair pair;

	pair_open(&pair);
	CHECK_EQ(pair.client.info->tx_attr->inject_size, INLINE_MAX);
	pair_exchange(&pair);
	pair_close(&pair);
}

/* As bnxt_re does. */
static struct ibv_qp *refuse_without_errno(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return attr->cap.max_inline_data > INLINE_MAX ? NULL : next.create_qp(pd, attr);
}

TEST(inline_size_is_found_when_a_refusal_sets_no_errno, .concurrent = true)
{
	shim_layer_add(&next)->create_qp = refuse_without_errno;
	expect_small_injects();
}

/* As hns does. */
static struct ibv_qp *grant_less(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = next.create_qp(pd, attr);

	attr->cap.max_inline_data = INLINE_MAX;
	return qp;
}

TEST(inline_size_is_what_the_driver_granted, .concurrent = true)
{
	shim_layer_add(&next)->create_qp = grant_less;
	expect_small_injects();
}

static int query_broadcom(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const int err = next.query_device(context, attr);

	attr->vendor_id = VENDOR_BROADCOM;
	return err;
}

static int modify_without_reset(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	CHECK(!(mask & IBV_QP_STATE) || attr->qp_state != IBV_QPS_RESET);
	return next.modify_qp(qp, attr, mask);
}

TEST(qps_are_not_reused_where_a_reset_leaves_them_in_error, .concurrent = true)
{
	struct shim_verbs *top = shim_layer_add(&next);
	struct pair pair;

	top->query_device = query_broadcom;
	top->modify_qp = modify_without_reset;
	pair_listen(&pair);
	pair_cycle(&pair);
	EVENTUALLY(counter(&pair.client, "qp_destroyed") >= 2);
	pair_cycle(&pair);
	CHECK_EQ(counter(&pair.client, "qp_recycled"), 0);
	pair_close(&pair);
}

static bool is_on(const struct ibv_context *context, const char *device)
{
	return !strcmp(context->device->name, device);
}

/* rxe0 stays Ethernet. */
static int query_mixed_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                            size_t size)
{
	const int err = next.query_port(context, port, attr, size);

	if (!is_on(context, "rxe0")) {
		attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
		attr->lid = LID;
	}
	return err;
}

/* Every port has one GID: fe80::3, fe80::8000 and fe80::5, in the order of their names. */
static ssize_t query_mixed_gids(struct ibv_context *context, struct ibv_gid_entry *entries,
                                size_t max_entries)
{
	*entries = (struct ibv_gid_entry){ .gid.raw = { 0xfe, 0x80 }, .port_num = 1 };
	if (is_on(context, "rxe0")) {
		entries->gid_type = IBV_GID_TYPE_ROCE_V2;
		entries->gid.raw[15] = 3;
	} else if (is_on(context, "rxeA")) {
		entries->gid.raw[14] = 0x80;
	} else {
		entries->gid.raw[15] = 5;
	}
	return 1;
}

static int query_mixed_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	*pkey = htons(is_on(context, "rxeB") ? 0x8001 : 0xffff);
	return 0;
}

static void expect_port_for(const char *peer, const char *domain)
{
	struct fi_info *info = info_for(hints_for(FI_EP_MSG, NULL), peer, NULL, 0);

	CHECK_HAS(info->domain_attr->name, domain);
	fi_freeinfo(info);
}

static void present_mixed_host(void)
{
	struct shim_verbs *top = shim_layer_add(&next);

	top->query_port = query_mixed_port;
	top->query_gid_table = query_mixed_gids;
}

TEST(a_peer_is_reached_from_a_port_of_its_own_kind, .needs = NEED_VM)
{
	present_mixed_host();
	/* The first looks most like the Ethernet port, and the second like the later rail. */
	expect_port_for("ucm://[fe80::2]:1/9/4", "rxeA");
	expect_port_for("ucm://[fe80::4]:1/9/4", "rxeA");
	expect_port_for("ucm://[fe80::5]:1/9/7", "rxeB");
	expect_port_for("ucm://[fe80::4]:1/9", "rxe0");
}

TEST(a_peer_is_reached_from_a_port_in_its_partition, .needs = NEED_VM)
{
	present_mixed_host();
	shim_top()->query_pkey = query_mixed_pkey;
	expect_port_for("ucm://[fe80::8001]:1/9/4/0x8001", "rxeB");
}

TEST(service_level_0_overrides_that_of_the_address, .env = "FI_UCM_SL=0", .concurrent = true)
{
	struct pair pair;

	shim_ib_install(1);
	shim_tap_install();
	pair_listen(&pair);
	pair.name.in6.sin6_flowinfo |= htonl(5 << 24);
	pair_connect(&pair);
	CHECK_EQ(shim_tap_connected_qp(client_adapter->name).attr.ah_attr.sl, 0);
	pair_close(&pair);
}

/* Older kernels accept the request on a processor that lacks the feature, and leave the bit out. */
TEST(no_memory_is_watched_without_write_protection, .concurrent = true)
{
	struct fid_mr *mr;
	struct node node;

	pretended_features = ~(uint64_t)UFFD_FEATURE_PAGEFAULT_FLAG_WP;
	node_open(&node, client_adapter);
	OK(fi_mr_reg(node.domain, node.buf, NODE_BUF_SIZE, FI_SEND, 0, 0, 0, &mr, NULL));
	CHECK_EQ(count_fds("userfaultfd"), 0);
	CLOSE(mr);
	node_close(&node);
}
