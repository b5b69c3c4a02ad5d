/* SPDX-License-Identifier: BSD-2-Clause */
/* Interfaces that the VM cannot have, and datagram peers whose address handle takes long. */
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <pthread.h>

#include "support.h"

#define LIVE (IFF_UP | IFF_RUNNING)
#define CHILD_IP "10.2.0.1"

/* What getifaddrs() lists, once a test has added to it. */
static struct interface {
	struct ifaddrs entry;
	struct name ip;
	struct sockaddr_storage link, broadcast;
} interfaces[8];
static size_t interface_count;

int getifaddrs(struct ifaddrs **list)
{
	int (*next)(struct ifaddrs **);

	*(void **)&next = dlsym(RTLD_NEXT, "getifaddrs");
	*list = &interfaces[0].entry;
	return interface_count ? 0 : next(list);
}

void freeifaddrs(struct ifaddrs *list)
{
	void (*next)(struct ifaddrs *);

	*(void **)&next = dlsym(RTLD_NEXT, "freeifaddrs");
	if (list != &interfaces[0].entry)
		next(list);
}

static struct interface *interface_add(const char *name, unsigned int flags)
{
	struct interface *added = &interfaces[interface_count];

	CHECK(interface_count < COUNT_OF(interfaces));
	added->entry = (struct ifaddrs){ .ifa_name = (char *)name, .ifa_flags = flags };
	if (interface_count++)
		added[-1].entry.ifa_next = &added->entry;
	return added;
}

static void ip_add(const char *name, unsigned int flags, const char *ip)
{
	struct interface *added = interface_add(name, flags);

	added->ip = ip_name(ip, 0);
	added->entry.ifa_addr = &added->ip.sa;
}

static struct sockaddr *ipoib_address(struct sockaddr_storage *place, const uint8_t gid[16])
{
	const struct sockaddr_ll head = { .sll_family = AF_PACKET,
		                          .sll_hatype = ARPHRD_INFINIBAND,
		                          .sll_halen = 20 };

	memcpy(place, &head, sizeof(head));
	memcpy((uint8_t *)place + offsetof(struct sockaddr_ll, sll_addr) + 4, gid, 16);
	return (struct sockaddr *)place;
}

static void ipoib_add(const char *name, uint16_t pkey, const char *ip)
{
	const uint8_t group[16] = { 0xff, 0x12, 0x40, 0x1b, (uint8_t)(pkey >> 8), (uint8_t)pkey };
	struct interface *added = interface_add(name, LIVE);
	uint8_t gid[16];

	shim_ib_gid(adapter_lid(server_adapter), gid);
	added->entry.ifa_addr = ipoib_address(&added->link, gid);
	added->entry.ifa_broadaddr = ipoib_address(&added->broadcast, group);
	ip_add(name, LIVE, ip);
}

static void expect_host_name(const char *ip)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, server_adapter), *info;
	const struct name expected = ip_name(ip, 0);

	hints->addr_format = FI_SOCKADDR_IN;
	info = info_for(hints, NULL, NULL, 0);
	CHECK_MEM(info->src_addr, &expected.in, expected.len);
	fi_freeinfo(info);
}

static void remove_default_route(void)
{
	shell("ip route flush exact 0/0");
}

TEST(an_infiniband_host_is_named_by_ipoib_then_by_its_default_route, .on = TWO,
     .restore = remove_default_route)
{
	shim_ib_install(1);
	ip_add("bmc", LIVE, "169.254.0.2");
	ip_add("docker0", IFF_UP, "172.17.0.1");
	ip_add("eth0", LIVE, "10.0.0.1");
	ip_add("eth1", LIVE, client_adapter->ip);
	expect_host_name("10.0.0.1");
	shell("ip route add default dev %s", client_adapter->netdev);
	expect_host_name(client_adapter->ip);
	ipoib_add("ib0.8002", 0x8002, CHILD_IP);
	ipoib_add("ib0", 0xffff, "10.1.0.1");
	expect_host_name("10.1.0.1");
}

static int child_interface_info(struct fi_info **info)
{
	static const uint16_t pkeys[] = { 0xffff, 0x8002 };
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL);
	int ret;

	shim_ib_install(1);
	shim_pkeys_install(pkeys, COUNT_OF(pkeys));
	ipoib_add("ib0.8002", 0x8002, CHILD_IP);
	ret = fi_getinfo(TEST_API, CHILD_IP, NULL, FI_SOURCE, hints, info);
	fi_freeinfo(hints);
	return ret;
}

TEST(an_ipoib_address_in_another_partition_is_refused, .on = TWO, .needs = NEED_VM)
{
	struct fi_info *info;

	CHECK_EQ(child_interface_info(&info), -FI_ENODATA);
	CHECK(logged("set FI_UCM_PKEY=0x8002"));
}

TEST(an_ipoib_address_in_the_chosen_partition_chooses_its_port, .on = TWO, .needs = NEED_VM,
     .env = "FI_UCM_PKEY=0x8002")
{
	struct fi_info *info;

	OK(child_interface_info(&info));
	CHECK_HAS(info->domain_attr->name, server_adapter->name);
	CHECK(!info->next);
	fi_freeinfo(info);
}

static void stall_handles_towards(const struct adapter *adapter)
{
	uint8_t gid[16];

	adapter_gid(adapter, gid);
	shim_slow_install();
	shim_slow_stall(SHIM_create_ah, gid);
}

/* The test has one thread, so a call that stalled in it would end the test at its deadline. */
TEST(a_stalled_address_handle_holds_up_no_datagram_call, .on = TWO, .needs = NEED_SOFT_ROCE)
{
	struct station client, server;
	fi_addr_t addr;

	stall_handles_towards(server_adapter);
	station_open(&client, client_adapter);
	station_open(&server, server_adapter);
	addr = av_add(client.av, &server.name);
	for (int i = 0; i < 1000; i++)
		CHECK_EQ(fi_inject(client.ep, "x", 1, addr), -FI_EAGAIN);
	EVENTUALLY(shim_slow_stalled() == 1);
	deliver(&client, av_add(client.av, &client.name), &client);
	OK(fi_av_remove(client.av, &addr, 1, 0));
	addr = av_add(client.av, &server.name);
	CHECK_EQ(fi_inject(client.ep, "x", 1, addr), -FI_EAGAIN);
	shim_slow_release();
	deliver(&client, addr, &server);
	station_close(&server);
	station_close(&client);
}

TEST(a_host_that_does_not_answer_arp_is_reported_once, .on = TWO, .needs = NEED_VM)
{
	const uint8_t gid[16] = { [10] = 0xff, 0xff, 198, 51, 100, 77 };
	const struct name absent = make_name(client_adapter, gid, 1, 0x11, 0);
	struct station client;
	fi_addr_t addr;
	ssize_t ret;

	station_open(&client, client_adapter);
	addr = av_add(client.av, &absent);
	CHECK_EQ(fi_inject(client.ep, "x", 1, addr), -FI_EAGAIN);
	EVENTUALLY((ret = fi_inject(client.ep, "x", 1, addr)) != -FI_EAGAIN);
	CHECK(ret < 0);
	CHECK_EQ(counter(&client.node, "ah_errors"), 1);
	CHECK_EQ(fi_inject(client.ep, "x", 1, addr), -FI_EAGAIN);
	station_close(&client);
}

static void *send_to_first(void *station)
{
	const ssize_t ret = fi_inject(((struct station *)station)->ep, "x", 1, 0);

	CHECK(!ret || ret == -FI_EAGAIN);
	return NULL;
}

/* The send is due to ask the host again, and does so after the wait for its address handle. */
TEST(an_address_may_be_removed_during_a_send_to_it, .on = TWO, .needs = NEED_SOFT_ROCE,
     .concurrent = true, .env = "MALLOC_PERTURB_=165 GLIBC_TUNABLES=glibc.malloc.tcache_count=0")
{
	struct station client, server;
	pthread_t sender;
	fi_addr_t addr;

	stall_handles_towards(server_adapter);
	station_open_info(&server, info_for(hints_for(FI_EP_DGRAM, server_adapter),
	                                    server_adapter->ip, "0", FI_SOURCE));
	station_open(&client, client_adapter);
	addr = av_add(client.av, &server.name);
	EVENTUALLY(counter(&server.node, "resolver_answers"));
	sleep_ms(2500);
	OK(pthread_create(&sender, NULL, send_to_first, &client));
	EVENTUALLY(shim_slow_stalled());
	OK(fi_av_remove(client.av, &addr, 1, 0));
	shim_slow_release();
	OK(pthread_join(sender, NULL));
	deliver(&client, av_add(client.av, &server.name), &server);
	station_close(&server);
	station_close(&client);
}
