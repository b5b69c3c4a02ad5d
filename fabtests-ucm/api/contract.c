/* SPDX-License-Identifier: BSD-2-Clause */
/* Promises of the manual pages that few programs rely on. */
#include "../common/dgram.h"

static struct fid_ep *ep_without_eq(const struct node *node, struct fi_info *info)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, info, &ep, NULL));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	return ep;
}

TEST(the_eq_of_a_domain_serves_endpoints_that_have_none)
{
	struct event request;
	struct pair p;

	pair_listen(&p);
	OK(fi_domain_bind(p.client.domain, &p.client.eq->fid, 0));
	OK(fi_domain_bind(p.server.domain, &p.server.eq->fid, 0));
	CHECK_EQ(fi_domain_bind(p.client.domain, &p.client.eq->fid, 0), -FI_EINVAL);
	CHECK_EQ(fi_close(&p.client.eq->fid), -FI_EBUSY);

	p.client_ep = ep_without_eq(&p.client, p.client.info);
	OK(fi_connect(p.client_ep, &p.name.sa, NULL, 0));
	request = expect_event(p.server.eq, FI_CONNREQ, &p.pep->fid);
	p.server_ep = ep_without_eq(&p.server, request.info);
	fi_freeinfo(request.info);
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(an_endpoint_prefers_its_own_eq_to_that_of_its_domain)
{
	struct fid_eq *other;
	struct pair p;

	pair_listen(&p);
	OK(fi_eq_open(p.client.fabric, &(struct fi_eq_attr){ 0 }, &other, NULL));
	OK(fi_domain_bind(p.client.domain, &other->fid, 0));
	pair_connect(&p);
	pair_disconnect(&p);
	CLOSE(p.client.mr);
	CLOSE(p.client.cq);
	CLOSE(p.client.domain);
	CLOSE(other);
	CLOSE(p.client.eq);
	CLOSE(p.client.fabric);
	fi_freeinfo(p.client.info);
	free(p.client.buf);
	CLOSE(p.pep);
	node_close(&p.server);
}

TEST(an_open_domain_in_the_hints_chooses_the_port, .on = TWO)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL), *info;
	struct node node;

	node_open(&node, server_adapter);
	hints->domain_attr->domain = node.domain;
	info = info_for(hints, NULL, NULL, 0);
	OK(strcmp(info->domain_attr->name, server_adapter->name));
	CHECK(info->domain_attr->domain == node.domain && !info->next);
	fi_freeinfo(info);

	hints = hints_for(FI_EP_MSG, client_adapter);
	hints->domain_attr->domain = node.domain;
	CHECK_EQ(fi_getinfo(TEST_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	node_close(&node);
}

TEST(a_datagram_endpoint_that_failed_can_be_enabled_again, .on = BOTH)
{
	struct completion completion;
	struct station a, b;
	fi_addr_t to_a, to_b;

	station_open(&a, client_adapter);
	station_open(&b, server_adapter);
	to_a = av_add(b.av, &a.name.sa);
	to_b = av_add(a.av, &b.name.sa);
	for (int round = 0; round < 2; round++) {
		/* That descriptor is of another domain. */
		start_recv(&a.node, a.ep, 100, 1);
		OK(fi_send(a.ep, a.node.buf, 500, b.node.desc, to_b, CTX(2)));
		CHECK(next_completion(a.node.cq, PATIENCE_MS, &completion) && completion.err);
		OK(fi_enable(a.ep));
		CHECK(next_completion(a.node.cq, 0, &completion) && completion.err);
		check_no_completion(a.node.cq);
		deliver(&a, to_b, &b);
		deliver(&b, to_a, &a);
	}
	/* One that has not failed keeps its receives. */
	start_recv(&a.node, a.ep, 100, 1);
	OK(fi_enable(a.ep));
	check_no_completion(a.node.cq);
	station_close(&a);
	station_close(&b);
}

TEST(a_bad_port_in_the_device_list_is_refused, .env = "FI_UCM_DEVICE=rxe0,rxeA:one")
{
	struct fi_info *hints = hints_for(FI_EP_MSG, NULL), *info;

	CHECK_EQ(fi_getinfo(TEST_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	CHECK_EQ(logged("FI_UCM_DEVICE=\"rxe0,rxeA:one\""), 1);
	fi_freeinfo(hints);
}
