/* SPDX-License-Identifier: BSD-2-Clause */
/* A completion does not say where its buffer is, so this follows the receives of each UD QP. */
#include "arrivals.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct receive {
	TAILQ_ENTRY(receive) link;
	const struct ibv_cq *cq;
	uint32_t qp_num;
	uint64_t wr_id;
	void *header;
};

static struct shim_verbs next;
static shim_arrival_fn *rewrite_arrival;
/* In the order posted, which is the order in which each QP completes them. */
static TAILQ_HEAD(, receive) receives = TAILQ_HEAD_INITIALIZER(receives);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void remember(const struct ibv_qp *qp, const struct ibv_recv_wr *wr)
{
	struct receive *receive;

	if (!wr->num_sge || wr->sg_list->length < sizeof(struct ibv_grh))
		return;
	receive = malloc(sizeof(*receive));
	if (!receive)
		shim_die("out of memory");
	*receive = (struct receive){ .cq = qp->recv_cq,
		                     .qp_num = qp->qp_num,
		                     .wr_id = wr->wr_id,
		                     .header = (void *)(uintptr_t)wr->sg_list->addr };
	TAILQ_INSERT_TAIL(&receives, receive, link);
}

static int arrivals_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int ret;

	if (qp->qp_type != IBV_QPT_UD)
		return next.post_recv(qp, wr, bad);
	pthread_mutex_lock(&lock);
	ret = next.post_recv(qp, wr, bad);
	for (; wr && !(ret && wr == *bad); wr = wr->next)
		remember(qp, wr);
	pthread_mutex_unlock(&lock);
	return ret;
}

static void *take_header(const struct ibv_cq *cq, const struct ibv_wc *wc)
{
	struct receive *receive;
	void *header = NULL;

	pthread_mutex_lock(&lock);
	/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see TAILQ_REMOVE() move the head */
	TAILQ_FOREACH(receive, &receives, link)
		if (receive->cq == cq && receive->qp_num == wc->qp_num &&
		    receive->wr_id == wc->wr_id)
			break;
	/* NOLINTEND(clang-analyzer-unix.Malloc) */
	if (receive) {
		header = receive->header;
		TAILQ_REMOVE(&receives, receive, link);
		free(receive);
	}
	pthread_mutex_unlock(&lock);
	return header;
}

static void rewrite_completion(const struct ibv_cq *cq, struct ibv_wc *wc)
{
	struct ibv_grh grh;
	struct iphdr ip;
	void *header;

	if (wc->status != IBV_WC_SUCCESS || !(wc->opcode & IBV_WC_RECV))
		return;
	header = take_header(cq, wc);
	if (!header)
		return;
	memcpy(&grh, header, sizeof(grh));
	memcpy(&ip, (char *)header + sizeof(grh) - sizeof(ip), sizeof(ip));
	if (grh.version_tclass_flow || ip.version != IPVERSION)
		return;
	rewrite_arrival(wc, &grh, &ip);
	memcpy(header, &grh, sizeof(grh));
}

static int arrivals_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	int polled = next.poll_cq(cq, count, wc);

	for (int i = 0; i < polled; i++)
		rewrite_completion(cq, &wc[i]);
	return polled;
}

static void forget_receives(const struct ibv_qp *qp)
{
	struct receive *following;

	if (qp->qp_type != IBV_QPT_UD)
		return;
	pthread_mutex_lock(&lock);
	for (struct receive *receive = TAILQ_FIRST(&receives); receive; receive = following) {
		following = TAILQ_NEXT(receive, link);
		if (receive->cq == qp->recv_cq && receive->qp_num == qp->qp_num) {
			TAILQ_REMOVE(&receives, receive, link);
			free(receive);
		}
	}
	pthread_mutex_unlock(&lock);
}

static int arrivals_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET)
		forget_receives(qp);
	return next.modify_qp(qp, attr, mask);
}

static int arrivals_destroy_qp(struct ibv_qp *qp)
{
	forget_receives(qp);
	return next.destroy_qp(qp);
}

void shim_arrivals_install(shim_arrival_fn *rewrite)
{
	struct shim_verbs *top = shim_top();

	if (rewrite_arrival)
		shim_die("two layers rewrite arrivals");
	rewrite_arrival = rewrite;
	next = *top;
	top->post_recv = arrivals_post_recv;
	top->poll_cq = arrivals_poll_cq;
	top->modify_qp = arrivals_modify_qp;
	top->destroy_qp = arrivals_destroy_qp;
}
