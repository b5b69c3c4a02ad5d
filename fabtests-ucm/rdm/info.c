/* SPDX-License-Identifier: BSD-2-Clause */
/* Who gets the native endpoint, what it offers, and what it refuses. */
#include "side.h"

#define WANTS_RDM (FI_MSG | FI_TAGGED)

/* The providers of the entries for FI_EP_RDM, in order, each followed by a space. */
static const char *rdm_providers(void)
{
	static char text[256];
	struct fi_info *hints = hints_for(FI_EP_RDM, client_adapter), *info;
	size_t len = 0;

	hints->caps = WANTS_RDM;
	info = info_for(hints, NULL, NULL, 0);
	for (const struct fi_info *one = info; one; one = one->next) {
		const char *name = one->fabric_attr->prov_name;

		if (!one->next || strcmp(name, one->next->fabric_attr->prov_name) != 0)
			len += (size_t)snprintf(text + len, sizeof(text) - len, "%s ", name);
	}
	fi_freeinfo(info);
	return text;
}

TEST(by_default_the_layered_entries_come_first)
{
	CHECK(!strcmp(rdm_providers(), "ucm;ofi_rxm ucm;ofi_rxd ucm "));
}

TEST(the_setting_native_leaves_out_the_layered_entries, .env = "FI_UCM_RDM=Native")
{
	struct pair pair;

	CHECK(!strcmp(rdm_providers(), "ucm "));
	pair_open(&pair);
	pair_exchange(&pair);
	pair_close(&pair);
}

TEST(the_setting_rxm_leaves_out_the_native_entry)
{
	OK(setenv("FI_UCM_RDM", " RXM\n", 1));
	CHECK(!strcmp(rdm_providers(), "ucm;ofi_rxm ucm;ofi_rxd "));
}

TEST(another_word_in_the_setting_is_named, .env = "FI_UCM_RDM=natively")
{
	struct fi_info *hints = hints_for(FI_EP_RDM, NULL), *info;

	CHECK(fi_getinfo(TEST_API, NULL, NULL, 0, hints, &info) < 0);
	CHECK_GE(logged("FI_UCM_RDM=\"natively\" is not auto, native or rxm"), 1);
	fi_freeinfo(hints);
}

TEST(a_hint_can_exclude_the_layers)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, client_adapter), *info;

	hints->fabric_attr->prov_name = strdup("ucm;^ofi_rxm;^ofi_rxd");
	info = info_for(hints, NULL, NULL, 0);
	CHECK(!strcmp(info->fabric_attr->prov_name, "ucm"));
	fi_freeinfo(info);
}

TEST(it_needs_no_mode_and_echoes_the_choices, .env = "FI_UCM_RDM=native")
{
	struct fi_info *hints = fi_allocinfo(), *info;

	CHECK(hints);
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->mode = FI_CONTEXT | FI_MSG_PREFIX | FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_ATOMIC_WAR;
	info = info_for(hints, NULL, NULL, 0);
	CHECK_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	CHECK_EQ(info->domain_attr->mr_mode, 0);
	CHECK_EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);
	CHECK_EQ(info->domain_attr->av_type, FI_AV_UNSPEC);
	CHECK_EQ(info->tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	CHECK_EQ(info->caps & (FI_MSG | FI_RMA | FI_SOURCE | FI_TAGGED | FI_SEND | FI_RECV),
	         FI_TAGGED | FI_SEND | FI_RECV);
	CHECK(info->ep_attr->mem_tag_format >> 63);
	CHECK(info->ep_attr->protocol);
	fi_freeinfo(info);
}

TEST(a_domain_serves_rdm_or_the_other_types)
{
	struct fid_cntr *cntr;
	struct fid_ep *ep;
	struct side side;
	struct node node;

	side_open(&side, client_adapter);
	node_open(&node, client_adapter);
	CHECK_EQ(fi_endpoint(node.domain, side.node.info, &ep, NULL), -FI_EINVAL);
	CHECK_EQ(fi_endpoint(side.node.domain, node.info, &ep, NULL), -FI_EINVAL);
	CHECK_EQ(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ 0 }, &cntr, NULL), -FI_ENOSYS);
	node_close(&node);
	side_close(&side);
}

static bool finds_nothing(const struct fi_info *hints)
{
	struct fi_info *info;

	return fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) == -FI_ENODATA;
}

/* Open MPI 5 shares a domain between its tagged messages and its one-sided calls. */
TEST(an_entry_describes_the_open_domain_that_it_names, .env = "FI_UCM_RDM=native")
{
	const int all = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	struct fi_info *hints = rdm_hints(client_adapter), *info;
	struct side tagged, one_sided;
	struct fid_domain foreign = { .fid.fclass = FI_CLASS_DOMAIN };

	hints->caps = FI_TAGGED;
	side_create(&tagged, info_for(fi_dupinfo(hints), NULL, NULL, 0));
	hints->caps = FI_RMA;
	hints->domain_attr->mr_mode = all;
	side_create(&one_sided, info_for(fi_dupinfo(hints), NULL, NULL, 0));

	hints->domain_attr->domain = tagged.node.domain;
	info = info_for(fi_dupinfo(hints), NULL, NULL, 0);
	CHECK(info->domain_attr->domain == tagged.node.domain);
	CHECK(info->fabric_attr->fabric == tagged.node.fabric);
	CHECK_EQ(info->domain_attr->mr_mode, 0);
	fi_freeinfo(info);

	hints->domain_attr->domain = &foreign;
	info = info_for(fi_dupinfo(hints), NULL, NULL, 0);
	CHECK(!info->domain_attr->domain);
	fi_freeinfo(info);

	hints->domain_attr->domain = one_sided.node.domain;
	info = info_for(fi_dupinfo(hints), NULL, NULL, 0);
	CHECK_EQ(info->domain_attr->mr_mode, all);
	fi_freeinfo(info);
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	CHECK(finds_nothing(hints));
	fi_freeinfo(hints);

	hints = hints_for(FI_EP_MSG, client_adapter);
	hints->domain_attr->domain = tagged.node.domain;
	CHECK(finds_nothing(hints));
	fi_freeinfo(hints);
	side_close(&one_sided);
	side_close(&tagged);
}

TEST(calls_out_of_order_are_refused)
{
	struct fid_ep *bare;
	struct side side;

	side_create(&side, info_for(rdm_hints(client_adapter), NULL, NULL, 0));
	CHECK_EQ(fi_inject(side.ep, "", 1, 0), -FI_EOPBADSTATE);
	CHECK_EQ(fi_recv(side.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
	CHECK_EQ(fi_cancel(&side.ep->fid, NULL), -FI_EOPBADSTATE);
	CHECK_EQ(fi_enable(side.ep), -FI_ENOCQ);
	bare = ep_create(&side.node, NULL);
	OK(fi_ep_bind(bare, &side.node.cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_EQ(fi_enable(bare), -FI_ENOAV);
	CLOSE(bare);
	side_enable(&side, 0);
	CHECK_EQ(fi_ep_bind(side.ep, &side.av->fid, 0), -FI_EOPBADSTATE);
	CHECK_EQ(fi_close(&side.av->fid), -FI_EBUSY);
	side_close(&side);
}

TEST(bad_arguments_are_refused_and_leave_no_entry)
{
	struct iovec iov[5] = { { 0 } };
	struct fi_msg_tagged msg = { .msg_iov = iov, .addr = FI_ADDR_UNSPEC };
	struct duo duo;
	struct fid_ep *ep;

	duo_open(&duo);
	ep = duo.a.ep;
	CHECK_EQ(fi_inject(ep, duo.a.node.buf, EAGER_SIZE + 1, duo.a.peer), -FI_EMSGSIZE);
	CHECK_EQ(fi_send(ep, duo.a.node.buf, (size_t)1 << 40, NULL, duo.a.peer, NULL),
	         -FI_EMSGSIZE);
	CHECK_EQ(fi_send(ep, NULL, 1, NULL, duo.a.peer, NULL), -FI_EINVAL);
	CHECK_EQ(fi_send(ep, "", 1, NULL, 7, NULL), -FI_EINVAL);
	CHECK_EQ(fi_send(ep, "", 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	CHECK_EQ(fi_sendv(ep, iov, NULL, 5, duo.a.peer, NULL), -FI_EINVAL);
	CHECK_EQ(fi_sendmsg(ep, NULL, 0), -FI_EINVAL);
	CHECK_EQ(fi_recv(ep, NULL, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	CHECK_EQ(fi_recv(ep, duo.a.node.buf, 1, NULL, 7, NULL), -FI_EINVAL);
	CHECK_EQ(fi_trecvmsg(ep, &msg, FI_DISCARD), -FI_EBADFLAGS);
	CHECK_EQ(fi_trecvmsg(ep, &msg, FI_MULTI_RECV), -FI_EINVAL);
	CHECK_EQ(fi_trecvmsg(ep, &msg, FI_PEEK | FI_CLAIM), -FI_EINVAL);
	msg.context = CTX(1);
	CHECK_EQ(fi_trecvmsg(ep, &msg, FI_CLAIM), -FI_EINVAL);
	msg.addr = duo.a.peer;
	CHECK_EQ(fi_tsendmsg(ep, &msg, FI_TRIGGER), -FI_EBADFLAGS);
	transfer(&duo.a, duo.a.peer, &duo.b, 1);
	check_no_completion(duo.a.node.cq);
	duo_close(&duo);
}
