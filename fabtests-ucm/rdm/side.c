/* SPDX-License-Identifier: BSD-2-Clause */
#define TEST_HARNESS_SOURCE
#include "side.h"

#define TRANSFER_TAG UINT64_C(0x7e57ab1e00000000)
#define TRANSFER_CONTEXT CTX(0x7e57)

struct fi_info *rdm_hints(const struct adapter *adapter)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, adapter);

	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE |
	              FI_MULTI_RECV | FI_FENCE;
	hints->mode = 0;
	hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	return hints;
}

void side_create(struct side *side, struct fi_info *info)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE };

	*side = (struct side){ .peer = FI_ADDR_NOTAVAIL };
	node_open_info(&side->node, info);
	node_reopen_cq(&side->node, (struct fi_cq_attr){ .wait_obj = FI_WAIT_FD,
	                                                 .format = FI_CQ_FORMAT_TAGGED });
	OK(fi_av_open(side->node.domain, &attr, &side->av, NULL));
	side->ep = ep_create(&side->node, NULL);
	OK(fi_ep_bind(side->ep, &side->av->fid, 0));
}

void side_enable(struct side *side, uint64_t flags)
{
	OK(fi_ep_bind(side->ep, &side->node.cq->fid, FI_TRANSMIT | FI_RECV | flags));
	OK(fi_enable(side->ep));
	side->name = name_of(&side->ep->fid);
}

void side_open(struct side *side, const struct adapter *adapter)
{
	side_create(side, info_for(rdm_hints(adapter), NULL, NULL, 0));
	side_enable(side, 0);
}

void side_open_plain(struct side *side, const struct adapter *adapter, const char *service)
{
	side_create(side, info_for(rdm_hints(adapter), adapter->ip, service, FI_SOURCE));
	side_enable(side, 0);
}

void side_close(struct side *side)
{
	if (side->ep)
		CLOSE(side->ep);
	CLOSE(side->av);
	node_close(&side->node);
}

void side_meet(struct side *side, const struct adapter *adapter, const struct peer *other)
{
	struct name name;

	side_open(side, adapter);
	peer_send(other, &side->name, sizeof(side->name));
	peer_recv(other, &name, sizeof(name));
	side->peer = av_add(side->av, &name);
}

void promote(const struct side *from, fi_addr_t dest, const struct side *to)
{
	/* The counter of one adapter has both ends of the connection. */
	const uint64_t ends =
	        strcmp(from->node.info->domain_attr->name, to->node.info->domain_attr->name) ? 1
	                                                                                     : 2;
	const uint64_t before = counter(&from->node, "rdm_promotions");

	EVENTUALLY((transfer(from, dest, to, 8),
	            counter(&from->node, "rdm_promotions") >= before + ends));
	transfer(from, dest, to, 8);
}

void duo_join(struct duo *duo)
{
	const char *after = getenv("FI_UCM_RDM_PROMOTE");

	duo->a.peer = av_add(duo->a.av, &duo->b.name);
	duo->b.peer = av_add(duo->b.av, &duo->a.name);
	if (after && !strcmp(after, "1"))
		promote(&duo->a, duo->a.peer, &duo->b);
}

void duo_open(struct duo *duo)
{
	side_open(&duo->a, client_adapter);
	side_open(&duo->b, server_adapter);
	duo_join(duo);
}

void duo_close(struct duo *duo)
{
	side_close(&duo->a);
	side_close(&duo->b);
}

struct entry next_entry(const struct side *side)
{
	struct fid_cq *cq = side->node.cq;
	struct entry entry = { .source = FI_ADDR_NOTAVAIL };
	const ssize_t count = fi_cq_sreadfrom(cq, &entry.cq, 1, &entry.source, NULL, PATIENCE_MS);

	if (count != -FI_EAVAIL) {
		CHECK_EQ(count, 1);
		return entry;
	}
	CHECK_EQ(fi_cq_readerr(cq, &entry.cq, 0), 1);
	fi_cq_strerror(cq, entry.cq.prov_errno, NULL, entry.text, sizeof(entry.text));
	return entry;
}

struct entry expect_entry(const struct side *side, const void *context, int err)
{
	const struct entry entry = next_entry(side);

	if (entry.cq.op_context != context || entry.cq.err != err)
		FAIL("wanted context %p and error %d; got %p and %d %s", context, err,
		     entry.cq.op_context, entry.cq.err, entry.text);
	return entry;
}

uint8_t *filled(size_t len, unsigned int seed)
{
	uint8_t *buf = malloc(len + 1);

	CHECK(buf);
	fill(buf, len, seed);
	return buf;
}

struct entry transfer(const struct side *from, fi_addr_t dest, const struct side *to, size_t len)
{
	uint8_t *out = filled(len, 1), *in = filled(len, 2);
	struct entry entry;

	OK(fi_trecv(to->ep, in, len, NULL, FI_ADDR_UNSPEC, TRANSFER_TAG, 0, TRANSFER_CONTEXT));
	POST(fi_tsend(from->ep, out, len, NULL, dest, TRANSFER_TAG, TRANSFER_CONTEXT));
	entry = expect_entry(to, TRANSFER_CONTEXT, 0);
	if (entry.cq.flags & FI_SEND)
		entry = expect_entry(to, TRANSFER_CONTEXT, 0);
	else
		CHECK_EQ(expect_entry(from, TRANSFER_CONTEXT, 0).cq.flags, FI_TAGGED | FI_SEND);
	CHECK_EQ(entry.cq.flags, FI_TAGGED | FI_RECV);
	CHECK_EQ(entry.cq.len, len);
	CHECK(is_filled(in, len, 1));
	free(out);
	free(in);
	return entry;
}

void await_arrival(const struct side *from, const struct side *to)
{
	OK(fi_trecvmsg(to->ep,
	               &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC,
	                                        .tag = TRANSFER_TAG,
	                                        .context = TRANSFER_CONTEXT },
	               FI_COMPLETION));
	POST(fi_tinject(from->ep, NULL, 0, from->peer, TRANSFER_TAG));
	expect_entry(to, TRANSFER_CONTEXT, 0);
}
