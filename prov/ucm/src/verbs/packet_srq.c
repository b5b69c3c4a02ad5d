/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/packet_srq.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"
#include "util/errors.h"
#include "verbs/buffer.h"
#include "verbs/qp.h"

static int queues_create(struct ucm_packet_srq *srq)
{
	const struct ucm_packet_srq_attr *attr = &srq->attr;
	struct ibv_srq_init_attr init = { .attr = { .max_wr = attr->recv_depth, .max_sge = 1 } };

	ucm_assert_may_block();
	srq->cq = ibv_create_cq(srq->dev->context,
	                        (int)(attr->recv_depth + attr->qp_count * attr->qp_depth), NULL,
	                        attr->channel, ucm_dev_comp_vector(srq->dev));
	if (!srq->cq)
		return ucm_verbs_error("ibv_create_cq", errno);
	srq->srq = ibv_create_srq(attr->pd, &init);
	return srq->srq ? 0 : ucm_verbs_error("ibv_create_srq", errno);
}

static int buffers_create(struct ucm_packet_srq *srq)
{
	const struct ucm_packet_srq_attr *attr = &srq->attr;
	const size_t stride = roundup(attr->packet_size, UCM_CACHE_LINE);
	int err = ucm_buffer_create(attr->pd, (attr->send_buffers + attr->recv_depth) * stride,
	                            &srq->buffer);

	if (err)
		return err;
	srq->spare = calloc(attr->send_buffers, sizeof(*srq->spare));
	if (!srq->spare)
		return -ENOMEM;
	for (; srq->spare_count < attr->send_buffers; srq->spare_count++)
		srq->spare[srq->spare_count] =
		        ucm_buffer_at(srq->buffer, srq->spare_count * stride);
	for (size_t i = 0; i < UCM_PACKET_BATCH; i++) {
		srq->idle_sges[i] = ucm_buffer_sge(srq->buffer, 0, attr->packet_size);
		srq->idle_wrs[i] = (struct ibv_recv_wr){
			.next = i + 1 < UCM_PACKET_BATCH ? &srq->idle_wrs[i + 1] : NULL,
			.sg_list = &srq->idle_sges[i],
			.num_sge = 1,
		};
	}
	for (size_t i = 0; i < attr->recv_depth && !err; i++)
		err = ucm_packet_srq_repost(
		        srq,
		        (uintptr_t)ucm_buffer_at(srq->buffer, (attr->send_buffers + i) * stride) +
		                UCM_PACKET_SRQ_RECV);
	return err ? ucm_verbs_error("ibv_post_srq_recv", err) : 0;
}

int ucm_packet_srq_open(struct ucm_dev *dev, const struct ucm_packet_srq_attr *attr,
                        struct ucm_packet_srq *srq)
{
	int err;

	*srq = (struct ucm_packet_srq){
		.dev = dev,
		.attr = *attr,
		.max_inline = MIN(dev->port.max_inline, UCM_PACKET_INLINE_MAX),
	};
	err = queues_create(srq);
	if (!err)
		err = buffers_create(srq);
	if (err)
		ucm_packet_srq_close(srq);
	return err;
}

void ucm_packet_srq_close(struct ucm_packet_srq *srq)
{
	ucm_assert_may_block();
	if (srq->srq)
		ibv_destroy_srq(srq->srq);
	if (srq->cq)
		ibv_destroy_cq(srq->cq);
	ucm_buffer_destroy(srq->buffer);
	free(srq->spare);
	*srq = (struct ucm_packet_srq){ 0 };
}

int ucm_packet_srq_create_qp(const struct ucm_packet_srq *srq, void *context, struct ibv_qp **qp)
{
	struct ibv_qp_init_attr attr = {
		.qp_context = context,
		.send_cq = srq->cq,
		.recv_cq = srq->cq,
		.srq = srq->srq,
		.cap = { .max_send_wr = srq->attr.qp_depth,
		         .max_send_sge = 1,
		         .max_inline_data = srq->max_inline },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *made;
	int err;

	ucm_assert_may_block();
	made = ibv_create_qp(srq->attr.pd, &attr);
	if (!made)
		return ucm_verbs_error("ibv_create_qp", errno);
	err = ucm_qp_init(srq->dev, made);
	if (err) {
		ibv_destroy_qp(made);
		return err;
	}
	ucm_count(&srq->dev->counters->qp_created);
	*qp = made;
	return 0;
}
