/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo(): matching hints, and the forms of an address. */
#include "../common/harness.h"
#include "util/compat.h"

static int try_getinfo(const char *host, const char *service, uint64_t flags, struct fi_info *hints)
{
	struct fi_info *info = NULL;
	const int ret = fi_getinfo(TEST_API, host, service, flags, hints, &info);

	fi_freeinfo(info);
	fi_freeinfo(hints);
	return ret;
}

static size_t count_offers(const struct fi_info *info, enum fi_ep_type type, const char *provider,
                           const char *domain)
{
	size_t count = 0;

	for (; info; info = info->next)
		count += info->ep_attr->type == type &&
		         strcmp(info->fabric_attr->prov_name, provider) == 0 &&
		         strcmp(info->domain_attr->name, domain) == 0;
	return count;
}

TEST(without_hints_every_port_is_offered, .needs = NEED_VM)
{
	const char *const ports[] = { "rxe0", "rxeA", "rxeB" };
	struct fi_info *all = info_for(NULL, NULL, NULL, 0);

	for (size_t i = 0; i < COUNT_OF(ports); i++) {
		CHECK_EQ(count_offers(all, FI_EP_MSG, "ucm", ports[i]), 1);
		CHECK_EQ(count_offers(all, FI_EP_DGRAM, "ucm", ports[i]), 1);
		CHECK_GE(count_offers(all, FI_EP_RDM, "ucm;ofi_rxm", ports[i]), 1);
		CHECK_GE(count_offers(all, FI_EP_RDM, "ucm;ofi_rxd", ports[i]), 1);
	}
	fi_freeinfo(all);
}

TEST(defaults)
{
	struct fi_info *info = info_for(hints_for(FI_EP_MSG, client_adapter), NULL, NULL, 0);
	const uint64_t order = FI_ORDER_SAS | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW;

	CHECK(!info->next && !info->dest_addr);
	CHECK_EQ(info->addr_format, FI_SOCKADDR_IN6);
	CHECK(info->src_addr && info->src_addrlen == sizeof(struct sockaddr_in6));
	CHECK(info->tx_attr->size == 384 && info->rx_attr->size == 384);
	CHECK(info->tx_attr->iov_limit == 4 && info->rx_attr->iov_limit == 4);
	CHECK_EQ(info->tx_attr->msg_order & (order | FI_ORDER_WAR | FI_ORDER_SAR), order);
	CHECK_EQ(info->domain_attr->mr_mode,
	         FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
	CHECK_EQ(info->domain_attr->control_progress, FI_PROGRESS_AUTO);
	CHECK_GE(info->ep_attr->max_msg_size, 4 << 20);
	fi_freeinfo(info);
}

TEST(the_nic_is_described, .on = BOTH)
{
	struct fi_info *info = info_for(hints_for(FI_EP_MSG, server_adapter), NULL, NULL, 0);
	struct fi_info *copy = fi_dupinfo(info);

	fi_freeinfo(info);
	CHECK(copy && copy->nic && copy->nic->device_attr && copy->nic->bus_attr);
	OK(strcmp(copy->nic->device_attr->name, server_adapter->name));
	CHECK(copy->nic->link_attr && copy->nic->link_attr->state == FI_LINK_UP);
	CHECK_GE(copy->nic->link_attr->mtu, 1024);
	CHECK_HAS(copy->nic->link_attr->network_type, "Ethernet");
	CHECK_HAS(fi_tostr(copy, FI_TYPE_INFO), "network_type: Ethernet");
	fi_freeinfo(copy);
}

/* rxm and rxd copy it field by field, yet keep the provider's operations. */
TEST(the_nic_survives_the_utility_layers)
{
	struct fi_info *info = info_for(hints_for(FI_EP_RDM, server_adapter), NULL, NULL, 0);
	struct fi_info *copy = fi_dupinfo(info);

	fi_freeinfo(info);
	CHECK(copy && copy->nic);
	OK(strcmp(copy->nic->device_attr->name, server_adapter->name));
	CHECK_HAS(fi_tostr(copy, FI_TYPE_INFO), "network_type: Ethernet");
	fi_freeinfo(copy);
}

#define CHECK_UNMET(type, change)                                         \
	do {                                                              \
		struct fi_info *hints = hints_for(type, NULL);            \
		hints->change;                                            \
		CHECK_EQ(try_getinfo(NULL, NULL, 0, hints), -FI_ENODATA); \
	} while (0)

TEST(unmet_capabilities_and_modes_give_nothing)
{
	CHECK_UNMET(FI_EP_MSG, caps |= FI_TAGGED);
	CHECK_UNMET(FI_EP_MSG, caps |= FI_MULTI_RECV);
	CHECK_UNMET(FI_EP_MSG, caps |= FI_RMA_EVENT);
	CHECK_UNMET(FI_EP_MSG, caps |= FI_HMEM);
	CHECK_UNMET(FI_EP_MSG, tx_attr->caps = FI_TAGGED);
	CHECK_UNMET(FI_EP_MSG, rx_attr->caps = FI_DIRECTED_RECV);
	CHECK_UNMET(FI_EP_DGRAM, caps |= FI_RMA);
	CHECK_UNMET(FI_EP_MSG, addr_format = FI_ADDR_PSMX);
	CHECK_UNMET(FI_EP_MSG, ep_attr->type = FI_EP_SOCK_STREAM);
	CHECK_UNMET(FI_EP_MSG, ep_attr->protocol = FI_PROTO_SOCK_TCP);
	CHECK_UNMET(FI_EP_MSG, domain_attr->mr_mode = UCM_MR_SCALABLE);
	CHECK_UNMET(FI_EP_MSG, domain_attr->mr_mode &= ~FI_MR_LOCAL);
	CHECK_UNMET(FI_EP_MSG, domain_attr->mr_mode &= ~FI_MR_PROV_KEY);
	CHECK_UNMET(FI_EP_MSG, tx_attr->msg_order = FI_ORDER_WAR);
	CHECK_UNMET(FI_EP_MSG, domain_attr->name = strdup("rxe"));
	CHECK_UNMET(FI_EP_MSG, fabric_attr->name = strdup("no such fabric"));
}

TEST(unmet_limits_give_nothing)
{
	const size_t huge = (size_t)1 << 40;

	CHECK_UNMET(FI_EP_MSG, tx_attr->size = huge);
	CHECK_UNMET(FI_EP_MSG, rx_attr->size = huge);
	CHECK_UNMET(FI_EP_MSG, tx_attr->iov_limit = huge);
	CHECK_UNMET(FI_EP_MSG, rx_attr->iov_limit = huge);
	CHECK_UNMET(FI_EP_MSG, tx_attr->rma_iov_limit = 2);
	CHECK_UNMET(FI_EP_MSG, tx_attr->inject_size = huge);
	CHECK_UNMET(FI_EP_MSG, ep_attr->max_msg_size = huge);
	CHECK_UNMET(FI_EP_MSG, ep_attr->max_order_war_size = 1);
	CHECK_UNMET(FI_EP_MSG, ep_attr->tx_ctx_cnt = 2);
	CHECK_UNMET(FI_EP_MSG, ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT);
	CHECK_UNMET(FI_EP_MSG, domain_attr->cq_data_size = 8);
	CHECK_UNMET(FI_EP_DGRAM, ep_attr->max_msg_size = 4097);
}

TEST(hints_are_echoed)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL), *info;

	hints->caps = FI_MSG | FI_SEND;
	hints->mode = ~UINT64_C(0);
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = UCM_MR_BASIC;
	hints->tx_attr->size = 1000;
	hints->tx_attr->op_flags = FI_COMPLETION;
	hints->rx_attr->iov_limit = 2;
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	info = info_for(hints, NULL, NULL, 0);

	CHECK_EQ(info->caps & (FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_ATOMIC), FI_MSG | FI_SEND);
	CHECK_EQ(info->mode & ~(FI_RX_CQ_DATA | UCM_LOCAL_MR), 0);
	CHECK_EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);
	CHECK_EQ(info->domain_attr->mr_mode & ~FI_MR_LOCAL, UCM_MR_BASIC);
	CHECK_GE(info->tx_attr->size, 1000);
	CHECK_EQ(info->tx_attr->op_flags, FI_COMPLETION);
	CHECK_GE(info->rx_attr->iov_limit, 2);
	CHECK_EQ(info->ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
	fi_freeinfo(info);
}

TEST(mr_mode_has_only_bits_that_were_offered)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL), *info;

	hints->caps = 0;
	hints->mode |= UCM_LOCAL_MR;
	hints->domain_attr->mr_mode = 0;
	info = info_for(hints, NULL, NULL, 0);

	CHECK_EQ(info->domain_attr->mr_mode, 0);
	CHECK_EQ(info->caps & (FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE), FI_SEND);
	fi_freeinfo(info);
}

TEST(hints_may_lack_attributes)
{
	struct fi_info bare = { .caps = FI_MSG, .mode = ~UINT64_C(0) }, *info;

	OK(fi_getinfo(TEST_API, NULL, NULL, 0, &bare, &info));
	CHECK_EQ(count_offers(info, FI_EP_MSG, "ucm", client_adapter->name), 1);
	fi_freeinfo(info);
}

TEST(an_answer_serves_as_hints)
{
	for (enum fi_ep_type type = FI_EP_MSG; type <= FI_EP_DGRAM; type++) {
		struct fi_info *first = info_for(hints_for(type, client_adapter), NULL, NULL, 0);
		struct fi_info *again = info_for(fi_dupinfo(first), NULL, NULL, 0);
		char *text = strdup(fi_tostr(first, FI_TYPE_INFO));

		CHECK_HAS(fi_tostr(again, FI_TYPE_INFO), text);
		free(text);
		fi_freeinfo(first);
		fi_freeinfo(again);
	}
}

TEST(an_endpoint_refuses_more_than_was_offered)
{
	struct fid_ep *ep;
	struct node node;

	node_open(&node, client_adapter);
	for (int i = 0; i < 5; i++) {
		struct fi_info *info = fi_dupinfo(node.info);
		size_t *const limits[] = { &info->tx_attr->size, &info->rx_attr->size,
			                   &info->tx_attr->iov_limit, &info->tx_attr->inject_size };

		if (i < (int)COUNT_OF(limits))
			*limits[i] = ((size_t)1 << 32) + 1;
		else
			info->ep_attr->type = FI_EP_RDM;
		CHECK_LE(fi_endpoint(node.domain, info, &ep, NULL), -1);
		fi_freeinfo(info);
	}
	node_close(&node);
}

TEST(a_source_address_chooses_its_port, .on = BOTH)
{
	const struct name want = ip_name(server_adapter->ip, 4711);
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL), *info;

	hints->addr_format = FI_SOCKADDR_IN;
	info = info_for(hints, server_adapter->ip, "4711", FI_SOURCE);
	CHECK(!info->next && !info->dest_addr);
	OK(strcmp(info->domain_attr->name, server_adapter->name));
	CHECK(info->addr_format == FI_SOCKADDR_IN && info->src_addrlen == want.len);
	CHECK(same_name(&want, info->src_addr));

	hints = hints_for(FI_EP_MSG, NULL);
	hints->addr_format = FI_SOCKADDR_IN;
	hints->src_addr = info->src_addr;
	hints->src_addrlen = info->src_addrlen;
	info->src_addr = NULL;
	fi_freeinfo(info);
	info = info_for(hints, NULL, NULL, 0);
	OK(strcmp(info->domain_attr->name, server_adapter->name));
	fi_freeinfo(info);
}

TEST(a_destination_needs_no_listener_yet)
{
	const struct name want = ip_name("127.0.0.1", 4711);
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL), *info;

	hints->addr_format = FI_SOCKADDR_IN;
	info = info_for(hints, "localhost", "4711", 0);
	CHECK(info->src_addr && info->dest_addrlen == want.len &&
	      same_name(&want, info->dest_addr));
	CHECK_EQ(count_fds("socket:"), 0);
	fi_freeinfo(info);
}

TEST(a_text_address_names_a_listener, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	for (int spelling = 0; spelling < 3; spelling++) {
		const unsigned int port = ntohs(p.name.in6.sin6_port);
		const unsigned int qpn = ntohl(p.name.in6.sin6_flowinfo);
		const char *ip = server_adapter->ip;
		struct fi_info *info;
		char text[128];

		if (spelling == 0)
			(void)snprintf(text, sizeof(text), "ucm://[::ffff:%s]:%u/%u", ip, port,
			               qpn);
		else if (spelling == 1)
			(void)snprintf(text, sizeof(text), " UCM://[%s]:%#x/%#X ", ip, port, qpn);
		else
			(void)snprintf(text, sizeof(text), "ucm://[%s]:%u/%u/0/0xffff/0", ip, port,
			               qpn);
		info = info_for(hints_for(FI_EP_MSG, client_adapter), text, NULL, 0);
		CHECK(same_name(&p.name, info->dest_addr));

		p.client_ep = ep_open(&p.client, info);
		OK(fi_connect(p.client_ep, info->dest_addr, NULL, 0));
		fi_freeinfo(info);
		p.server_ep = accept_next(&p.server);
		pair_await(&p);
		pair_disconnect(&p);
	}
	pair_close(&p);
}

TEST(a_bad_address_is_refused_and_logged)
{
	static const struct {
		const char *host, *service;
		uint64_t flags;
		const char *cause;
	} bad[] = {
		{ "ucm://", NULL, 0, "square brackets" },
		{ "ucm://[192.0.2.1]:1", NULL, 0, "QP number must follow" },
		{ "ucm://[192.0.2.1]:65536/1", NULL, 0, "port must be" },
		{ "ucm://[192.0.2.1]:1/0x1000000", NULL, 0, "QP number must be" },
		{ "ucm://[\033[2J]:1/1", NULL, 0, "GID must be" },
		{ "not.an.ip", "1", FI_NUMERICHOST, "not.an.ip" },
		{ "127.0.0.1", "65536", 0, "65536" },
		{ "127.0.0.1", "no-such-service", 0, "no-such-service" },
	};

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		CHECK_LE(try_getinfo(bad[i].host, bad[i].service, bad[i].flags,
		                     hints_for(FI_EP_MSG, NULL)),
		         -1);
		if (!logged(bad[i].cause))
			FAIL("no line names the fault of address %zu", i);
	}
	CHECK_EQ(logged("\033"), 0);
}

TEST(a_short_or_foreign_sockaddr_in_the_hints_is_refused)
{
	for (int i = 0; i < 2; i++) {
		struct fi_info *hints = hints_for(FI_EP_MSG, NULL);
		const sa_family_t family = i ? AF_UNIX : AF_INET6;

		hints->dest_addrlen = i ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
		hints->dest_addr = calloc(1, hints->dest_addrlen);
		CHECK(hints->dest_addr);
		memcpy(hints->dest_addr, &family, sizeof(family));
		CHECK_LE(try_getinfo(NULL, NULL, 0, hints), -1);
	}
}
