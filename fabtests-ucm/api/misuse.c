/* SPDX-License-Identifier: BSD-2-Clause */
/* libfabric calls most operations unchecked, so what is missing or absurd must give an error. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "../common/dgram.h"

#define NOSYS(call) CHECK_EQ(call, -FI_ENOSYS)
#define INVALID(call) CHECK_EQ(call, -FI_EINVAL)

TEST(what_is_not_supported_says_so)
{
	struct fid_cntr *cntr;
	struct fid_poll *poll;
	struct fid_wait *wait;
	struct fid_stx *stx;
	struct fid_ep *ep;
	struct station s;
	struct pair p;

	pair_open(&p);
/* libfabric 2.x deprecates these two, but programs can still call them. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
	NOSYS(fi_wait_open(p.client.fabric, &(struct fi_wait_attr){ 0 }, &wait));
	NOSYS(fi_poll_open(p.client.domain, &(struct fi_poll_attr){ 0 }, &poll));
#pragma GCC diagnostic pop
	NOSYS(fi_domain_bind(p.client.domain, &p.client.eq->fid, FI_REG_MR));
	NOSYS(fi_cntr_open(p.client.domain, &(struct fi_cntr_attr){ 0 }, &cntr, NULL));
	NOSYS(fi_stx_context(p.client.domain, p.client.info->tx_attr, &stx, NULL));
	NOSYS(fi_scalable_ep(p.client.domain, p.client.info, &ep, NULL));
	NOSYS(fi_ep_alias(p.client_ep, &ep, FI_TRANSMIT));
	NOSYS(fi_cancel(&p.client_ep->fid, CTX(1)));
	NOSYS(fi_tinject(p.client_ep, "x", 1, 0, 0));
	NOSYS(fi_trecv(p.client_ep, NULL, 0, NULL, 0, 0, 0, NULL));
	NOSYS(fi_barrier(p.client_ep, 0, NULL));

	station_open(&s, client_adapter);
	NOSYS(fi_inject_write(s.ep, "x", 1, 0, 0, 0));
	NOSYS(fi_inject_atomic(s.ep, s.node.buf, 1, 0, 0, 0, FI_UINT64, FI_ATOMIC_WRITE));
	CHECK_EQ(fi_shutdown(s.ep, 0), -FI_ENOTCONN);
	station_close(&s);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(missing_arguments_are_refused)
{
	struct fid_domain *domain;
	struct fid_pep *pep;
	struct fid_ep *ep;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_av *av;
	struct pair p;

	pair_open(&p);
	INVALID(fi_domain(p.client.fabric, NULL, &domain, NULL));
	INVALID(fi_passive_ep(p.client.fabric, NULL, &pep, NULL));
	INVALID(fi_eq_open(p.client.fabric, NULL, &eq, NULL));
	INVALID(fi_cq_open(p.client.domain, NULL, &cq, NULL));
	INVALID(fi_av_open(p.client.domain, NULL, &av, NULL));
	INVALID(fi_endpoint(p.client.domain, NULL, &ep, NULL));
	INVALID(fi_endpoint(p.client.domain, &(struct fi_info){ 0 }, &ep, NULL));
	INVALID(fi_srx_context(p.client.domain, NULL, &ep, NULL));
	INVALID(fi_ep_bind(p.client_ep, NULL, 0));
	INVALID(fi_getname(&p.client_ep->fid, NULL, NULL));
	INVALID(fi_trywait(p.client.fabric, NULL, 1));
	INVALID(fi_eq_readerr(p.client.eq, NULL, 0));
	INVALID(fi_cq_read(p.client.cq, NULL, 1));
	INVALID(fi_sendmsg(p.client_ep, NULL, 0));
	INVALID(fi_recvmsg(p.client_ep, NULL, 0));
	INVALID(fi_readmsg(p.client_ep, NULL, 0));
	INVALID(fi_atomicmsg(p.client_ep, NULL, 0));
	INVALID(fi_send(p.client_ep, NULL, 8, p.client.desc, 0, NULL));
	INVALID(fi_send(p.client_ep, p.client.buf, 4096, NULL, 0, NULL));
	INVALID(fi_recv(p.client_ep, p.client.buf, 8, NULL, 0, NULL));
	pair_exchange(&p);
	pair_close(&p);
}

TEST(flags_that_cannot_be_honoured_are_refused)
{
	const struct fi_msg msg = { 0 };
	uint64_t flags = FI_RECV | FI_MULTI_RECV;
	struct pair p;

	pair_open(&p);
	CHECK_EQ(fi_recvmsg(p.client_ep, &msg, FI_MULTI_RECV), -FI_EBADFLAGS);
	CHECK_EQ(fi_sendmsg(p.client_ep, &msg, FI_TRIGGER), -FI_EBADFLAGS);
	CHECK_EQ(fi_control(&p.client_ep->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	CHECK_EQ(fi_shutdown(p.client_ep, 1), -FI_EBADFLAGS);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(a_cq_without_a_wait_object_cannot_block)
{
	struct fi_cq_entry entry;
	struct node node;
	fid_t fid;
	int fd;

	node_open(&node, client_adapter);
	node_reopen_cq(&node, (struct fi_cq_attr){ .wait_obj = FI_WAIT_NONE });
	fid = &node.cq->fid;
	NOSYS(fi_cq_sread(node.cq, &entry, 1, NULL, -1));
	CHECK_EQ(fi_control(fid, FI_GETWAIT, &fd), -FI_ENODATA);
	INVALID(fi_trywait(node.fabric, &fid, 1));
	node_close(&node);
}

TEST(an_endpoint_that_only_sends_needs_one_cq_and_cannot_receive)
{
	struct pair p;

	pair_listen(&p);
	p.client.info->caps = FI_MSG | FI_SEND;
	p.client_ep = ep_create(&p.client, NULL);
	OK(fi_ep_bind(p.client_ep, &p.client.cq->fid, FI_TRANSMIT));
	pair_connect(&p);
	CHECK_LE(fi_recv(p.client_ep, NULL, 0, NULL, 0, NULL), -1);
	start_recv(&p.server, p.server_ep, 8, 1);
	start_send(&p.client, p.client_ep, 8, 2);
	expect_completion(p.server.cq, CTX(1));
	expect_completion(p.client.cq, CTX(2));
	pair_close(&p);
}
