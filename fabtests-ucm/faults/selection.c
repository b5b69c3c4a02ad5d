/* SPDX-License-Identifier: BSD-2-Clause */
/* Which ports are offered, and the partition, traffic class and MTU that each takes. */
#include <dlfcn.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>

#include <rdma/providers/fi_prov.h>

#include "support.h"

#define VENDOR_MELLANOX 0x02c9
#define VENDOR_ALIBABA 0x1ded
#define PART_CONNECTX_3 0x1003
#define IPOIB_ADDRESS_SIZE 20
#define CONFIGFS "/sys/kernel/config"

static struct shim_verbs next;

/* The domains that are offered, each followed by a space. */
static const char *offered(enum fi_ep_type type)
{
	struct fi_info *hints = hints_for(type, NULL), *list = NULL;
	static char names[256];
	const int ret = fi_getinfo(TEST_API, NULL, NULL, 0, hints, &list);
	size_t len = 0;

	CHECK(!ret || ret == -FI_ENODATA);
	names[0] = '\0';
	for (const struct fi_info *info = list; info; info = info->next) {
		len += (size_t)snprintf(&names[len], sizeof(names) - len, "%s ",
		                        info->domain_attr->name);
		CHECK(len < sizeof(names));
	}
	fi_freeinfo(list);
	fi_freeinfo(hints);
	note("offered: %s", names);
	return names;
}

#define CHECK_OFFERED(type, names) OK(strcmp(offered(type), names))

static void restore_address(void)
{
	shell("ip addr flush dev dum0 scope global && ip addr add 192.0.2.1/24 dev dum0");
}

TEST(a_port_with_only_link_local_gids_comes_last, .restore = restore_address)
{
	shell("ip addr del 192.0.2.1/24 dev dum0 && ip addr add 169.254.0.7/16 dev dum0");
	EVENTUALLY(!strcmp(offered(FI_EP_MSG), "rxeA rxeB rxe0 "));
}

TEST(device_setting_takes_interfaces, .env = "FI_UCM_DEVICE=VB,rxe0", .needs = NEED_VM,
     .concurrent = true)
{
	struct pair pair;

	CHECK_OFFERED(FI_EP_MSG, "rxe0 rxeB ");
	client_adapter = server_adapter = &(struct adapter){ .name = "rxeB" };
	pair_open(&pair);
	pair_exchange(&pair);
	pair_close(&pair);
}

/* Presents rxeA's GIDs as those of rxe0 too, as if vA were a VLAN of dum0. */
static ssize_t query_two_interfaces(struct ibv_context *context, struct ibv_gid_entry *entries,
                                    size_t max_entries)
{
	ssize_t count = next.query_gid_table(context, entries, max_entries);

	if (strcmp(context->device->name, "rxe0") != 0)
		return count;
	entries[count] = (struct ibv_gid_entry){ .gid_index = 9,
		                                 .port_num = 1,
		                                 .gid_type = IBV_GID_TYPE_ROCE_V2,
		                                 .ndev_ifindex = if_nametoindex("vA") };
	adapter_gid(client_adapter, entries[count].gid.raw);
	return count + 1;
}

TEST(an_interface_stands_for_its_own_gids, .on = TWO, .env = "FI_UCM_DEVICE=vA", .needs = NEED_VM,
     .concurrent = true)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, &(struct adapter){ .name = "rxe0" }), *info;

	shim_layer_add(&next)->query_gid_table = query_two_interfaces;
	hints->addr_format = FI_SOCKADDR_IN;
	info = info_for(hints, NULL, NULL, 0);
	CHECK_EQ(((struct sockaddr_in *)info->src_addr)->sin_addr.s_addr,
	         inet_addr(client_adapter->ip));
	fi_freeinfo(info);
}

static struct ibv_qp *refuse_ud(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (attr->qp_type != IBV_QPT_UD || strcmp(pd->context->device->name, "rxe0") != 0)
		return next.create_qp(pd, attr);
	errno = EOPNOTSUPP;
	return NULL;
}

TEST(an_adapter_without_ud_is_left_out, .env = "FI_LOG_LEVEL=info", .needs = NEED_VM,
     .concurrent = true)
{
	shim_layer_add(&next)->create_qp = refuse_ud;
	CHECK_OFFERED(FI_EP_MSG, "rxeA rxeB ");
	CHECK(logged("rxe0 is not used: the adapter cannot be used: making a UD QP"));
}

static struct ibv_device_attr disguise;

static int query_disguised(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const int err = next.query_device(context, attr);

	attr->vendor_id = disguise.vendor_id;
	attr->vendor_part_id = disguise.vendor_part_id;
	if (disguise.max_sge)
		attr->max_sge = disguise.max_sge;
	return err;
}

static void present(struct ibv_device_attr attr)
{
	disguise = attr;
	shim_layer_add(&next)->query_device = query_disguised;
}

TEST(mlx5_without_locks_is_left_out, .env = "MLX5_SINGLE_THREADED=1", .concurrent = true)
{
	present((struct ibv_device_attr){ .vendor_id = VENDOR_MELLANOX });
	CHECK_OFFERED(FI_EP_MSG, "");
	CHECK(logged("MLX5_SINGLE_THREADED=1"));
}

TEST(mlx4_ignores_the_variable_of_mlx5, .env = "MLX5_SINGLE_THREADED=1", .concurrent = true)
{
	present((struct ibv_device_attr){ .vendor_id = VENDOR_MELLANOX,
	                                  .vendor_part_id = PART_CONNECTX_3 });
	CHECK_HAS(offered(FI_EP_MSG), client_adapter->name);
}

TEST(erdma_is_left_out, .concurrent = true)
{
	present((struct ibv_device_attr){ .vendor_id = VENDOR_ALIBABA });
	CHECK_OFFERED(FI_EP_MSG, "");
	CHECK(logged("no address handles"));
}

TEST(datagram_endpoints_need_three_scatter_entries, .concurrent = true)
{
	present((struct ibv_device_attr){ .max_sge = 2 });
	CHECK_HAS(offered(FI_EP_MSG), client_adapter->name);
	CHECK_OFFERED(FI_EP_DGRAM, "");
}

/* As an Omni-Path port does whose LID is extended. */
static int query_extended_lid(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                              size_t size)
{
	const int err = next.query_port(context, port, attr, size);

	attr->lid = 0xc001;
	return err;
}

TEST(a_port_without_a_unicast_lid_is_left_out, .needs = NEED_SOFT_ROCE, .concurrent = true)
{
	shim_ib_install(1);
	shim_layer_add(&next)->query_port = query_extended_lid;
	CHECK_OFFERED(FI_EP_MSG, "");
	CHECK(logged("no unicast LID"));
}

static void expect_partition(uint16_t first, uint16_t index, uint16_t pkey)
{
	const uint16_t pkeys[] = { first, 0x8002, 0xffff };
	struct pair pair;

	shim_pkeys_install(pkeys, COUNT_OF(pkeys));
	shim_tap_install();
	pair_open(&pair);
	CHECK_EQ(ntohl(pair.name.in6.sin6_scope_id) >> 16, pkey);
	CHECK_EQ(data_qp(client_adapter).attr.pkey_index, index);
	CHECK_EQ(shim_tap_cm_qp(client_adapter->name).attr.pkey_index, index);
	pair_close(&pair);
}

TEST(the_partition_at_index_0_is_the_default, .concurrent = true)
{
	expect_partition(0x8001, 0, 0x8001);
}

TEST(a_limited_key_at_index_0_is_passed_over, .concurrent = true)
{
	expect_partition(0x0001, 2, 0xffff);
}

static void set_default_tos(void)
{
	shell("mount -t configfs none " CONFIGFS " && cd " CONFIGFS "/rdma_cm && mkdir rxe0 && "
	      "echo 106 >rxe0/ports/1/default_roce_tos");
}

static void unset_default_tos(void)
{
	shell("cd " CONFIGFS "/rdma_cm && echo 0 >rxe0/ports/1/default_roce_tos && rmdir rxe0 && "
	      "cd / && umount " CONFIGFS);
}

static void expect_tclass(uint8_t tclass)
{
	struct pair pair;

	set_default_tos();
	shim_tap_install();
	pair_open(&pair);
	CHECK_EQ(data_qp(client_adapter).attr.ah_attr.grh.traffic_class, tclass);
	CHECK_EQ(shim_tap_last_ah().grh.traffic_class, tclass);
	pair_exchange(&pair);
	pair_close(&pair);
}

TEST(traffic_class_is_the_administrators, .restore = unset_default_tos)
{
	expect_tclass(106);
}

TEST(traffic_class_0_overrides_the_administrators, .env = "FI_UCM_TCLASS=0",
     .restore = unset_default_tos)
{
	expect_tclass(0);
}

static void expect_datagram_limit(size_t limit)
{
	struct station station;
	fi_addr_t self;

	station_open(&station, client_adapter);
	CHECK_EQ(station.node.info->ep_attr->max_msg_size, limit);
	self = av_add(station.av, &station.name);
	CHECK_EQ(fi_send(station.ep, station.node.buf, limit + 1, station.node.desc, self, NULL),
	         -FI_EMSGSIZE);
	deliver(&station, self, &station);
	start_send(&station.node, station.ep, limit, 1);
	expect_completion(station.node.cq, CTX(1));
	station_close(&station);
}

static void expect_mtu(enum ibv_mtu mtu)
{
	struct pair pair;

	expect_datagram_limit((size_t)128 << mtu);
	pair_open(&pair);
	check_path_mtu(&pair, mtu);
	pair_close(&pair);
}

TEST(mtu_setting_caps_the_path, .on = TWO, .env = "FI_UCM_MTU=0x200", .concurrent = true)
{
	shim_tap_install();
	expect_mtu(IBV_MTU_512);
}

TEST(mtu_setting_is_a_power_of_two, .env = "FI_UCM_MTU=1500", .concurrent = true)
{
	CHECK_OFFERED(FI_EP_MSG, "");
	CHECK(logged("FI_UCM_MTU=1500 is not 256, 512"));
}

static int query_jumbo(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                       size_t size)
{
	const int err = next.query_port(context, port, attr, size);

	attr->active_mtu = IBV_MTU_4096;
	return err;
}

/* The port is a jumbo one, and the GID's interface, like a VLAN, has 1500 bytes. */
TEST(mtu_fits_the_interface_of_the_gid, .on = TWO, .needs = NEED_VM, .concurrent = true)
{
	shim_layer_add(&next)->query_port = query_jumbo;
	shim_tap_install();
	expect_mtu(IBV_MTU_1024);
}

/* The C library's link addresses have more room than struct sockaddr_ll. */
union link_address {
	struct sockaddr_ll link;
	uint8_t bytes[offsetof(struct sockaddr_ll, sll_addr) + IPOIB_ADDRESS_SIZE];
};

static struct ifaddrs *interfaces;

int getifaddrs(struct ifaddrs **list)
{
	*list = interfaces;
	return interfaces ? 0 : ((__typeof__(&getifaddrs))dlsym(RTLD_NEXT, "getifaddrs"))(list);
}

void freeifaddrs(struct ifaddrs *list)
{
	if (list != interfaces)
		((__typeof__(&freeifaddrs))dlsym(RTLD_NEXT, "freeifaddrs"))(list);
}

TEST(an_ipoib_interface_stands_for_its_port_and_partition, .on = TWO,
     .env = "FI_UCM_DEVICE=ib1.8002", .needs = NEED_VM, .concurrent = true)
{
	static const uint16_t pkeys[] = { 0xffff, 0x8002 };
	const size_t gid_offset = offsetof(struct sockaddr_ll, sll_addr) + 4;
	static union link_address group, own = { .link = { .sll_family = AF_PACKET,
		                                           .sll_hatype = ARPHRD_INFINIBAND,
		                                           .sll_halen = IPOIB_ADDRESS_SIZE } };
	static char name[] = "ib1.8002";
	static struct ifaddrs child = { .ifa_name = name };
	struct fi_info *info;

	group = own;
	memcpy(&group.bytes[gid_offset], (uint8_t[]){ 0xff, 0x12, 0x40, 0x1b, 0x80, 0x02 }, 6);
	shim_ib_gid(adapter_lid(server_adapter), &own.bytes[gid_offset]);
	child.ifa_addr = (struct sockaddr *)&own;
	child.ifa_broadaddr = (struct sockaddr *)&group;
	interfaces = &child;
	shim_ib_install(2);
	shim_pkeys_install(pkeys, COUNT_OF(pkeys));

	CHECK_OFFERED(FI_EP_MSG, "rxeB ");
	info = info_for(hints_for(FI_EP_MSG, NULL), NULL, NULL, 0);
	CHECK_EQ(ntohl(((struct sockaddr_in6 *)info->src_addr)->sin6_scope_id) >> 16, 0x8002);
	fi_freeinfo(info);
}

/* struct fi_domain_attr as libfabric 2 has it, whichever headers these are. */
struct domain_attr_2 {
	_Alignas(struct fi_domain_attr) char head[offsetof(struct fi_domain_attr, tclass)];
	uint32_t tclass;
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t later[8];
};

/* An older libfabric would refuse the API version, so this calls the provider itself. */
static int getinfo_at(uint32_t version, struct domain_attr_2 attr)
{
	static struct fi_provider *provider;
	const int mr_mode = FI_MR_LOCAL;
	const struct fi_info hints = { .domain_attr = (struct fi_domain_attr *)&attr };
	struct fi_info *info = NULL;
	int ret;

	if (!provider) {
		char path[PATH_MAX];
		void *library;

		(void)snprintf(path, sizeof(path), "%s/libucm-fi.so", getenv("FI_PROVIDER_PATH"));
		library = dlopen(path, RTLD_NOW);
		CHECK(library);
		provider = ((struct fi_provider * (*)(void)) dlsym(library, "fi_prov_ini"))();
	}
	memcpy(&attr.head[offsetof(struct fi_domain_attr, mr_mode)], &mr_mode, sizeof(mr_mode));
	ret = provider->getinfo(version, NULL, NULL, 0, &hints, &info);
	fi_freeinfo(info);
	return ret;
}

TEST(domain_hints_of_later_api_versions_are_checked, .fresh = true, .concurrent = true)
{
	const struct domain_attr_2 none = { 0 }, keys = { .max_ep_auth_key = 1 },
	                           groups = { .max_group_id = 1 };

	OK(getinfo_at(FI_VERSION(2, 0), none));
	CHECK_EQ(getinfo_at(FI_VERSION(1, 20), keys), -FI_ENODATA);
	CHECK_EQ(getinfo_at(FI_VERSION(2, 0), groups), -FI_ENODATA);
	/* For these callers the bytes are past the end of the structure. */
	OK(getinfo_at(FI_VERSION(1, 19), keys));
	OK(getinfo_at(FI_VERSION(1, 22), groups));
}

/* As hfi1 does. */
static struct ibv_qp *grant_no_inline(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = next.create_qp(pd, attr);

	attr->cap.max_inline_data = 0;
	return qp;
}

static int send_without_inline(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	for (const struct ibv_send_wr *one = wr; one; one = one->next)
		for (int i = 0; i < one->num_sge; i++)
			CHECK(!(one->send_flags & IBV_SEND_INLINE) || !one->sg_list[i].length);
	return next.post_send(qp, wr, bad);
}

TEST(an_adapter_without_inline_data_works, .concurrent = true)
{
	struct shim_verbs *top = shim_layer_add(&next);
	struct pair pair;

	top->create_qp = grant_no_inline;
	top->post_send = send_without_inline;
	pair_open(&pair);
	CHECK_EQ(pair.client.info->tx_attr->inject_size, 0);
	CHECK_EQ(fi_inject(pair.client_ep, "", 1, 0), -FI_EMSGSIZE);
	pair_exchange(&pair);
	pair_close(&pair);
}
