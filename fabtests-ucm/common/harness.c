/* SPDX-License-Identifier: BSD-2-Clause */
#define TEST_HARNESS_SOURCE
#include "harness.h"

#include <rdma/fi_rma.h>

#define EXCHANGE_SIZE 1000
/* The provider picks from 1024 up. */
#define VACANT_PORT 1000

struct fi_info *hints_for(enum fi_ep_type type, const struct adapter *adapter)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->ep_attr->type = type;
	hints->caps = type == FI_EP_DGRAM ? FI_MSG : FI_MSG | FI_RMA;
	hints->mode = FI_RX_CQ_DATA;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->mr_mode =
	        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (adapter)
		hints->domain_attr->name = strdup(adapter->name);
	return hints;
}

struct fi_info *info_for(struct fi_info *hints, const char *host, const char *service,
                         uint64_t flags)
{
	struct fi_info *info;

	OK(fi_getinfo(TEST_API, host, service, flags, hints, &info));
	fi_freeinfo(hints);
	return info;
}

void node_open_info(struct node *node, struct fi_info *info)
{
	const uint64_t access =
	        FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_FD, .flags = FI_WRITE };
	struct fi_cq_attr cq_attr = { .wait_obj = FI_WAIT_FD, .format = FI_CQ_FORMAT_DATA };

	*node = (struct node){ .info = info, .buf = calloc(1, NODE_BUF_SIZE) };
	CHECK(node->buf);
	OK(fi_fabric(info->fabric_attr, &node->fabric, NULL));
	OK(fi_eq_open(node->fabric, &eq_attr, &node->eq, NULL));
	OK(fi_domain(node->fabric, info, &node->domain, NULL));
	OK(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL));
	OK(fi_mr_reg(node->domain, node->buf, NODE_BUF_SIZE, access, 0, 0, 0, &node->mr, NULL));
	node->desc = fi_mr_desc(node->mr);
}

void node_open(struct node *node, const struct adapter *adapter)
{
	node_open_info(node, info_for(hints_for(FI_EP_MSG, adapter), NULL, NULL, 0));
}

void node_close(struct node *node)
{
	CLOSE(node->mr);
	CLOSE(node->cq);
	CLOSE(node->domain);
	CLOSE(node->eq);
	CLOSE(node->fabric);
	fi_freeinfo(node->info);
	free(node->buf);
	memset(node, 0, sizeof(*node));
}

void node_reopen_cq(struct node *node, struct fi_cq_attr attr)
{
	CLOSE(node->cq);
	OK(fi_cq_open(node->domain, &attr, &node->cq, NULL));
}

uint64_t counter(const struct node *node, const char *name)
{
	const struct fi_ucm_ops_counters *ops;
	uint64_t value;

	OK(fi_open_ops(&node->domain->fid, FI_UCM_COUNTER_OPS, 0, (void **)&ops, NULL));
	if (ops->read(node->domain, name, &value))
		FAIL("no counter is named %s", name);
	return value;
}

struct name name_of(struct fid *fid)
{
	struct name name = { .len = sizeof(name.in6) };

	OK(fi_getname(fid, &name.sa, &name.len));
	return name;
}

struct name ip_name(const char *ip, uint16_t port)
{
	struct name name = { .in6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) },
		             .len = sizeof(name.in6) };

	if (strchr(ip, ':')) {
		CHECK_EQ(inet_pton(AF_INET6, ip, &name.in6.sin6_addr), 1);
		return name;
	}
	name.in.sin_family = AF_INET;
	name.len = sizeof(name.in);
	CHECK_EQ(inet_pton(AF_INET, ip, &name.in.sin_addr), 1);
	return name;
}

struct name vacant_name(struct name name)
{
	name.in6.sin6_port = htons(VACANT_PORT);
	return name;
}

bool same_name(const struct name *name, const void *addr)
{
	return addr && memcmp(&name->sa, addr, name->len) == 0;
}

struct fid_pep *pep_create(const struct node *node)
{
	struct fid_pep *pep;

	OK(fi_passive_ep(node->fabric, node->info, &pep, NULL));
	OK(fi_pep_bind(pep, &node->eq->fid, 0));
	return pep;
}

struct fid_pep *listen_on(const struct node *node, struct name *name)
{
	struct fid_pep *pep = pep_create(node);

	OK(fi_listen(pep));
	*name = name_of(&pep->fid);
	return pep;
}

struct fid_ep *ep_create(const struct node *node, struct fi_info *info)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, info ? info : node->info, &ep, NULL));
	OK(fi_ep_bind(ep, &node->eq->fid, 0));
	return ep;
}

struct fid_ep *ep_open(const struct node *node, struct fi_info *info)
{
	struct fid_ep *ep = ep_create(node, info);

	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	return ep;
}

struct fid_ep *connect_to(const struct node *node, const struct name *name)
{
	struct fid_ep *ep = ep_open(node, NULL);

	OK(fi_connect(ep, &name->sa, NULL, 0));
	return ep;
}

struct fid_ep *ep_for_request(const struct node *node)
{
	struct fi_info *request = expect_event(node->eq, FI_CONNREQ, NULL).info;
	struct fid_ep *ep = ep_open(node, request);

	fi_freeinfo(request);
	return ep;
}

struct fid_ep *accept_next(const struct node *node)
{
	struct fid_ep *ep = ep_for_request(node);

	OK(fi_accept(ep, NULL, 0));
	return ep;
}

void reject(struct fid_pep *pep, struct fi_info *request, const void *data, size_t len)
{
	OK(fi_reject(pep, request->handle, data, len));
	fi_freeinfo(request);
}

struct event expect_connect_error(const struct node *node, const struct name *name, int err)
{
	struct fid_ep *ep = connect_to(node, name);
	const struct event event = expect_error(node->eq, err, &ep->fid);

	CLOSE(ep);
	return event;
}

void start_recv(const struct node *node, struct fid_ep *ep, size_t len, uintptr_t n)
{
	OK(fi_recv(ep, node->buf, len, node->desc, FI_ADDR_UNSPEC, CTX(n)));
}

void start_send(const struct node *node, struct fid_ep *ep, size_t len, uintptr_t n)
{
	OK(fi_send(ep, node->buf, len, node->desc, 0, CTX(n)));
}

void pair_await(const struct pair *pair)
{
	expect_event(pair->client.eq, FI_CONNECTED, &pair->client_ep->fid);
	expect_event(pair->server.eq, FI_CONNECTED, &pair->server_ep->fid);
}

void pair_listen(struct pair *pair)
{
	memset(pair, 0, sizeof(*pair));
	node_open(&pair->server, server_adapter);
	node_open(&pair->client, client_adapter);
	pair->pep = listen_on(&pair->server, &pair->name);
}

void pair_connect(struct pair *pair)
{
	if (!pair->client_ep)
		pair->client_ep = ep_open(&pair->client, NULL);
	OK(fi_connect(pair->client_ep, &pair->name.sa, NULL, 0));
	pair->server_ep = accept_next(&pair->server);
	pair_await(pair);
}

void pair_open(struct pair *pair)
{
	pair_listen(pair);
	pair_connect(pair);
}

void pair_disconnect(struct pair *pair)
{
	if (pair->client_ep)
		CLOSE(pair->client_ep);
	if (pair->server_ep)
		CLOSE(pair->server_ep);
	pair->client_ep = pair->server_ep = NULL;
}

void pair_close(struct pair *pair)
{
	pair_disconnect(pair);
	if (pair->pep)
		CLOSE(pair->pep);
	node_close(&pair->client);
	node_close(&pair->server);
}

static uint8_t pattern(size_t i, unsigned int seed)
{
	return (uint8_t)(i + (i >> 8) * 13 + (size_t)seed * 31 + 1);
}

void fill(void *buf, size_t len, unsigned int seed)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)buf)[i] = pattern(i, seed);
}

bool is_filled(const void *buf, size_t len, unsigned int seed)
{
	for (size_t i = 0; i < len; i++) {
		if (((const uint8_t *)buf)[i] != pattern(i, seed))
			return false;
	}
	return true;
}

static void transfer(const struct node *from, struct fid_ep *from_ep, const struct node *to,
                     struct fid_ep *to_ep, unsigned int seed)
{
	fill(from->buf, EXCHANGE_SIZE, seed);
	memset(to->buf, 0, EXCHANGE_SIZE);
	OK(fi_recv(to_ep, to->buf, EXCHANGE_SIZE, to->desc, 0, to->buf));
	OK(fi_send(from_ep, from->buf, EXCHANGE_SIZE, from->desc, 0, from->buf));
	CHECK_EQ(expect_completion(to->cq, to->buf).len, EXCHANGE_SIZE);
	expect_completion(from->cq, from->buf);
	CHECK(is_filled(to->buf, EXCHANGE_SIZE, seed));
}

void exchange(const struct node *a, struct fid_ep *a_ep, const struct node *b, struct fid_ep *b_ep)
{
	transfer(a, a_ep, b, b_ep, 1);
	transfer(b, b_ep, a, a_ep, 2);
}

void pair_exchange(const struct pair *pair)
{
	exchange(&pair->client, pair->client_ep, &pair->server, pair->server_ep);
}

/* All nodes on a port share its CM QP, whose datagrams are handled in order. */
void await_cm_traffic(void)
{
	struct pair pair;

	pair_open(&pair);
	OK(fi_shutdown(pair.server_ep, 0));
	expect_event(pair.client.eq, FI_SHUTDOWN, &pair.client_ep->fid);
	expect_event(pair.server.eq, FI_SHUTDOWN, &pair.server_ep->fid);
	pair_close(&pair);
}

void expect_sends_silent(const struct node *node, struct fid_ep *ep)
{
	struct fi_rma_iov nowhere = { 0 };
	const struct fi_msg_rma write = { .rma_iov = &nowhere,
		                          .rma_iov_count = 1,
		                          .context = &nowhere };

	OK(fi_writemsg(ep, &write, FI_COMPLETION));
	expect_completion(node->cq, &nowhere);
	check_no_completion(node->cq);
}
