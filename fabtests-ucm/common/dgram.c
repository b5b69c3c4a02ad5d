/* SPDX-License-Identifier: BSD-2-Clause */
#define TEST_HARNESS_SOURCE
#include "dgram.h"

#define DELIVERY_SIZE 500

void station_open_info(struct station *station, struct fi_info *info)
{
	struct fi_av_attr attr = { .type = info->domain_attr->av_type };
	struct node *node = &station->node;

	node_open_info(node, info);
	OK(fi_av_open(node->domain, &attr, &station->av, NULL));
	station->ep = ep_create(node, NULL);
	OK(fi_ep_bind(station->ep, &station->av->fid, 0));
	OK(fi_ep_bind(station->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(station->ep));
	station->name = name_of(&station->ep->fid);
}

void station_open(struct station *station, const struct adapter *adapter)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, adapter);

	hints->caps |= FI_SOURCE;
	station_open_info(station, info_for(hints, NULL, NULL, 0));
}

void station_close(struct station *station)
{
	if (station->ep)
		CLOSE(station->ep);
	CLOSE(station->av);
	node_close(&station->node);
}

fi_addr_t av_add(struct fid_av *av, const void *name)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;

	CHECK_EQ(fi_av_insert(av, name, 1, &addr, 0, NULL), 1);
	CHECK(addr != FI_ADDR_NOTAVAIL);
	return addr;
}

void deliver(const struct station *from, fi_addr_t dest, const struct station *to)
{
	const struct node *a = &from->node, *b = &to->node;
	uint8_t *message = a->buf + DELIVERY_SIZE;
	ssize_t ret;

	fill(message, DELIVERY_SIZE, 1);
	memset(b->buf, 0, DELIVERY_SIZE);
	start_recv(b, to->ep, DELIVERY_SIZE, 1);
	EVENTUALLY((ret = fi_send(from->ep, message, DELIVERY_SIZE, a->desc, dest, CTX(2))) !=
	           -FI_EAGAIN);
	OK(ret);
	if (from == to) {
		expect_each_once(a->cq, 0, 1, 2);
	} else {
		expect_completion(a->cq, CTX(2));
		CHECK_EQ(expect_completion(b->cq, CTX(1)).len, DELIVERY_SIZE);
	}
	CHECK(is_filled(b->buf, DELIVERY_SIZE, 1));
}
