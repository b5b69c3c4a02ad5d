/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The one header that a black-box test includes: the runner, and libfabric objects in the usual
 * arrangements. A helper that cannot do its job fails the test.
 */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ucm.h>

#include "expect.h"
#include "process.h"
#include "runner.h"

#define TEST_API FI_VERSION(1, 17)
#define NODE_BUF_SIZE ((size_t)64 * 1024)

/* A context that is only a number. */
#define CTX(n) ((void *)(uintptr_t)(n)) /* NOLINT(performance-no-int-to-ptr) */
#define CLOSE(object) OK(fi_close(&(object)->fid))

/* What fi_getname() gives. */
struct name {
	union {
		struct sockaddr sa;
		struct sockaddr_in in;
		struct sockaddr_in6 in6;
	};
	size_t len;
};

/* One side's resources. Both queues can block, and the CQ has FI_CQ_FORMAT_DATA. */
struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *cq;
	uint8_t *buf; /* NODE_BUF_SIZE bytes, registered for every access */
	struct fid_mr *mr;
	void *desc;
};

/* Two nodes in this process, the server's listener, and at most one connection. */
struct pair {
	struct node client, server;
	struct fid_pep *pep;
	struct name name; /* the listener's */
	struct fid_ep *client_ep, *server_ep;
};

/* Hints that the provider meets; NULL stands for any adapter. The caller frees them. */
struct fi_info *hints_for(enum fi_ep_type type, const struct adapter *adapter);
/* fi_getinfo(), which must succeed. Frees @hints. */
struct fi_info *info_for(struct fi_info *hints, const char *host, const char *service,
                         uint64_t flags);

/* For FI_EP_MSG with native names. */
void node_open(struct node *node, const struct adapter *adapter);
/* The node takes @info over. */
void node_open_info(struct node *node, struct fi_info *info);
void node_close(struct node *node);
uint64_t counter(const struct node *node, const char *name);

/* Replaces the node's CQ, to which nothing may be bound. */
void node_reopen_cq(struct node *node, struct fi_cq_attr attr);

struct name name_of(struct fid *fid);
/* A plain IPv4 or IPv6 address. */
struct name ip_name(const char *ip, uint16_t port);
/* The native @name with a port that the provider never picks by itself. */
struct name vacant_name(struct name name);
bool same_name(const struct name *name, const void *addr);
/* A passive endpoint that is bound to the node's EQ and does not listen yet. */
struct fid_pep *pep_create(const struct node *node);
struct fid_pep *listen_on(const struct node *node, struct name *name);

/* An endpoint from @info, or the node's own if that is NULL, with only the EQ bound. */
struct fid_ep *ep_create(const struct node *node, struct fi_info *info);
/* The same, with the node's CQ bound both ways, and enabled. */
struct fid_ep *ep_open(const struct node *node, struct fi_info *info);
/* Waits for a request and opens its endpoint. */
struct fid_ep *ep_for_request(const struct node *node);
/* These start one side of a connection, without waiting for FI_CONNECTED. */
struct fid_ep *connect_to(const struct node *node, const struct name *name);
struct fid_ep *accept_next(const struct node *node);
/* Rejects the request of an FI_CONNREQ event, and frees its info. */
void reject(struct fid_pep *pep, struct fi_info *request, const void *data, size_t len);
/* Connects a new endpoint, which must fail with @err; closes it and returns the error entry. */
struct event expect_connect_error(const struct node *node, const struct name *name, int err);

/* Post @len bytes at the start of the node's buffer, with the context CTX(@n). */
void start_recv(const struct node *node, struct fid_ep *ep, size_t len, uintptr_t n);
void start_send(const struct node *node, struct fid_ep *ep, size_t len, uintptr_t n);

/* Opens the nodes and the listener. */
void pair_listen(struct pair *pair);
/* Connects and accepts; opens the client's endpoint unless the caller has. */
void pair_connect(struct pair *pair);
/* Waits for FI_CONNECTED on both endpoints. */
void pair_await(const struct pair *pair);
/* pair_listen(), then pair_connect(). */
void pair_open(struct pair *pair);
/* Closes the endpoints that are not NULL, and forgets them. */
void pair_disconnect(struct pair *pair);
void pair_close(struct pair *pair);

/* Bytes that depend on their position and on @seed. */
void fill(void *buf, size_t len, unsigned int seed);
bool is_filled(const void *buf, size_t len, unsigned int seed);
/* Moves a checked message each way between two endpoints whose nodes' CQs are empty. */
void exchange(const struct node *a, struct fid_ep *a_ep, const struct node *b, struct fid_ep *b_ep);
void pair_exchange(const struct pair *pair);

/*
 * Returns when this process has handled the CM datagrams that it had sent between the test's two
 * adapters, and the answers to them. It makes and ends a connection, which the counters show.
 */
void await_cm_traffic(void);
/* Nothing that was posted on @ep's send queue completes: a later write is the next to do so. */
void expect_sends_silent(const struct node *node, struct fid_ep *ep);

#ifndef TEST_HARNESS_SOURCE
#define info_for(...) HERE(info_for(__VA_ARGS__))
#define node_close(...) HERE(node_close(__VA_ARGS__))
#define ep_open(...) HERE(ep_open(__VA_ARGS__))
#define connect_to(...) HERE(connect_to(__VA_ARGS__))
#define accept_next(...) HERE(accept_next(__VA_ARGS__))
#define expect_connect_error(...) HERE(expect_connect_error(__VA_ARGS__))
#define start_recv(...) HERE(start_recv(__VA_ARGS__))
#define start_send(...) HERE(start_send(__VA_ARGS__))
#define pair_connect(...) HERE(pair_connect(__VA_ARGS__))
#define pair_open(...) HERE(pair_open(__VA_ARGS__))
#define pair_close(...) HERE(pair_close(__VA_ARGS__))
#define exchange(...) HERE(exchange(__VA_ARGS__))
#define expect_sends_silent(...) HERE(expect_sends_silent(__VA_ARGS__))
#define pair_exchange(...) HERE(pair_exchange(__VA_ARGS__))
#endif

#endif
