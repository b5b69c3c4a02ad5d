/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA and atomics. The client acts on the server's buffer. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "../common/harness.h"

struct target {
	uint64_t addr, key;
};

static struct target open_rma(struct pair *p)
{
	struct node *nodes[] = { &p->client, &p->server };

	memset(p, 0, sizeof(*p));
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		struct fi_info *hints = hints_for(FI_EP_MSG, i ? server_adapter : client_adapter);

		hints->caps |= FI_ATOMIC | FI_FENCE;
		node_open_info(nodes[i], info_for(hints, NULL, NULL, 0));
	}
	p->pep = listen_on(&p->server, &p->name);
	pair_connect(p);
	return (struct target){ (uintptr_t)p->server.buf, fi_mr_key(p->server.mr) };
}

TEST(write_and_read, .on = BOTH)
{
	const size_t sizes[] = { 0, 1, 200, 5000, NODE_BUF_SIZE };
	struct pair p;
	const struct target t = open_rma(&p);

	for (unsigned int i = 0; i < COUNT_OF(sizes); i++) {
		fill(p.client.buf, sizes[i], i);
		OK(fi_write(p.client_ep, p.client.buf, sizes[i], p.client.desc, 0, t.addr, t.key,
		            CTX(1)));
		CHECK_EQ(expect_completion(p.client.cq, CTX(1)).flags, FI_RMA | FI_WRITE);
		CHECK(is_filled(p.server.buf, sizes[i], i));

		fill(p.server.buf, sizes[i], i + 50);
		OK(fi_read(p.client_ep, p.client.buf, sizes[i], p.client.desc, 0, t.addr, t.key,
		           CTX(2)));
		CHECK_EQ(expect_completion(p.client.cq, CTX(2)).flags, FI_RMA | FI_READ);
		CHECK(is_filled(p.client.buf, sizes[i], i + 50));
	}
	check_no_completion(p.server.cq);
	pair_close(&p);
}

TEST(rma_with_iovs)
{
	struct pair p;
	const struct target t = open_rma(&p);
	const struct iovec iov[] = { { p.client.buf + 2000, 700 }, { p.client.buf, 300 } };
	void *desc[] = { p.client.desc, p.client.desc };
	const struct fi_rma_iov remote[] = { { t.addr + 5000, 1000, t.key }, { t.addr, 0, t.key } };
	struct fi_msg_rma msg = { .msg_iov = iov,
		                  .desc = desc,
		                  .iov_count = 2,
		                  .rma_iov = remote,
		                  .rma_iov_count = 1,
		                  .context = CTX(3) };

	fill(p.client.buf, 3000, 1);
	OK(fi_writev(p.client_ep, iov, desc, 2, 0, t.addr, t.key, CTX(1)));
	OK(fi_writemsg(p.client_ep, &msg, FI_COMPLETION));
	expect_completion(p.client.cq, CTX(1));
	expect_completion(p.client.cq, CTX(3));
	CHECK_MEM(p.server.buf, p.client.buf + 2000, 700);
	CHECK_MEM(p.server.buf + 700, p.client.buf, 300);
	CHECK_MEM(p.server.buf + 5000, p.server.buf, 1000);

	fill(p.server.buf, 6000, 2);
	OK(fi_readv(p.client_ep, iov, desc, 2, 0, t.addr, t.key, CTX(2)));
	expect_completion(p.client.cq, CTX(2));
	CHECK_MEM(p.client.buf, p.server.buf + 700, 300);
	OK(fi_readmsg(p.client_ep, &msg, FI_COMPLETION));
	expect_completion(p.client.cq, CTX(3));
	CHECK_MEM(p.client.buf + 2000, p.server.buf + 5000, 700);

	msg.rma_iov_count = p.client.info->tx_attr->rma_iov_limit + 1;
	CHECK_EQ(fi_writemsg(p.client_ep, &msg, 0), -FI_EINVAL);
	CHECK_EQ(fi_readmsg(p.client_ep, &msg, 0), -FI_EINVAL);
	pair_close(&p);
}

TEST(a_write_with_cq_data_consumes_a_receive, .on = BOTH)
{
	struct pair p;
	const struct target t = open_rma(&p);

	for (uintptr_t n = 0; n < 2; n++)
		OK(fi_recv(p.server_ep, NULL, 0, NULL, 0, CTX(n)));
	fill(p.client.buf, 3000, 1);
	OK(fi_writedata(p.client_ep, p.client.buf, 3000, p.client.desc, 0xa1b2c3d0, 0, t.addr,
	                t.key, CTX(5)));
	OK(fi_inject_writedata(p.client_ep, "inject", 6, 0xa1b2c3d1, 0, t.addr + 3000, t.key));
	for (uintptr_t n = 0; n < 2; n++) {
		const struct completion got = expect_completion(p.server.cq, CTX(n));

		CHECK_EQ(got.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		CHECK_EQ(got.data, 0xa1b2c3d0 + n);
	}
	CHECK(is_filled(p.server.buf, 3000, 1));
	CHECK_MEM(p.server.buf + 3000, "inject", 6);
	expect_completion(p.client.cq, CTX(5));
	expect_sends_silent(&p.client, p.client_ep);
	pair_close(&p);
}

TEST(injected_writes_are_silent_and_ordered)
{
	struct pair p;
	const struct target t = open_rma(&p);
	const uint32_t count = 3 * (uint32_t)p.client.info->tx_attr->size;

	for (uint32_t n = 0; n < count; n++)
		EVENTUALLY(!fi_inject_write(p.client_ep, &n, sizeof(n), 0, t.addr + n * sizeof(n),
		                            t.key));
	EVENTUALLY(!fi_read(p.client_ep, p.client.buf, count * sizeof(count), p.client.desc, 0,
	                    t.addr, t.key, CTX(1)));
	expect_completion(p.client.cq, CTX(1));
	for (uint32_t n = 0; n < count; n++)
		CHECK_MEM(p.client.buf + n * sizeof(n), &n, sizeof(n));
	pair_close(&p);
}

/* The write carries what the read fetches, so it must not start before the read has ended. */
TEST(a_fence_waits_for_earlier_reads, .on = BOTH)
{
	const size_t half = NODE_BUF_SIZE / 2;
	struct pair p;
	const struct target t = open_rma(&p);

	/* A short write could be copied when it is posted. */
	for (size_t len = 8; len <= half; len *= 64) {
		const struct fi_msg_rma write = {
			.msg_iov = &(struct iovec){ p.client.buf, len },
			.desc = &p.client.desc,
			.iov_count = 1,
			.rma_iov = &(struct fi_rma_iov){ t.addr + half, len, t.key },
			.rma_iov_count = 1,
			.context = CTX(2),
		};

		fill(p.server.buf, half, (unsigned int)len + 1);
		memset(p.client.buf, 0, half);
		/* A send without a receive holds the queue up until both are posted. */
		OK(fi_inject(p.client_ep, NULL, 0, 0));
		OK(fi_read(p.client_ep, p.client.buf, half, p.client.desc, 0, t.addr, t.key,
		           CTX(1)));
		OK(fi_writemsg(p.client_ep, &write, FI_FENCE | FI_COMPLETION));
		start_recv(&p.server, p.server_ep, 0, 3);
		expect_each_once(p.client.cq, 0, 1, 2);
		CHECK_MEM(p.server.buf + half, p.server.buf, len);
	}
	pair_close(&p);
}

TEST(many_reads_at_once, .on = BOTH)
{
	enum {
		READS = 300,
		EACH = 100
	};
	struct pair p;
	const struct target t = open_rma(&p);

	fill(p.server.buf, (size_t)READS * EACH, 1);
	for (size_t n = 0; n < READS; n++)
		OK(fi_read(p.client_ep, p.client.buf + n * EACH, EACH, p.client.desc, 0,
		           t.addr + n * EACH, t.key, CTX(n)));
	expect_each_once(p.client.cq, 0, 0, READS);
	CHECK(is_filled(p.client.buf, (size_t)READS * EACH, 1));
	pair_close(&p);
}

TEST(a_write_without_permission_fails_and_changes_nothing, .on = BOTH)
{
	static uint8_t guarded[4096];
	struct completion got;
	struct fid_mr *mr;
	struct pair p;

	open_rma(&p);
	fill(guarded, sizeof(guarded), 1);
	OK(fi_mr_reg(p.server.domain, guarded, sizeof(guarded), FI_REMOTE_READ, 0, 0, 0, &mr,
	             NULL));
	OK(fi_write(p.client_ep, p.client.buf, 64, p.client.desc, 0, (uintptr_t)guarded,
	            fi_mr_key(mr), CTX(1)));
	CHECK(next_completion(p.client.cq, PATIENCE_MS, &got));
	CHECK(got.context == CTX(1) && got.err && (got.flags & FI_WRITE));
	CHECK(is_filled(guarded, sizeof(guarded), 1));
	expect_event(p.client.eq, FI_SHUTDOWN, &p.client_ep->fid);
	expect_event(p.server.eq, FI_SHUTDOWN, &p.server_ep->fid);
	CLOSE(mr);
	pair_close(&p);
}

static uint64_t *words(const struct node *node)
{
	return (uint64_t *)(void *)node->buf;
}

/* Returns the value that was fetched. */
static uint64_t fetch(const struct pair *p, struct target t, enum fi_op op, uint64_t operand,
                      uint64_t compare)
{
	uint64_t *local = words(&p->client);
	void *desc = p->client.desc;

	local[0] = operand;
	local[1] = compare;
	if (op == FI_CSWAP)
		OK(fi_compare_atomic(p->client_ep, &local[0], 1, desc, &local[1], desc, &local[2],
		                     desc, 0, t.addr, t.key, FI_UINT64, op, CTX(1)));
	else
		OK(fi_fetch_atomic(p->client_ep, &local[0], 1, desc, &local[2], desc, 0, t.addr,
		                   t.key, FI_UINT64, op, CTX(1)));
	CHECK_EQ(expect_completion(p->client.cq, CTX(1)).flags, FI_ATOMIC | FI_READ);
	return local[2];
}

TEST(atomics, .on = BOTH)
{
	const uint64_t start = 0x01020304ffffffff, other = 77;
	struct pair p;
	const struct target t = open_rma(&p);

	*words(&p.client) = start;
	OK(fi_atomic(p.client_ep, p.client.buf, 1, p.client.desc, 0, t.addr, t.key, FI_UINT64,
	             FI_ATOMIC_WRITE, CTX(1)));
	CHECK_EQ(expect_completion(p.client.cq, CTX(1)).flags, FI_ATOMIC | FI_WRITE);
	CHECK_EQ(fetch(&p, t, FI_SUM, 2, 0), start);
	CHECK_EQ(fetch(&p, t, FI_ATOMIC_READ, 9, 0), start + 2);
	CHECK_EQ(fetch(&p, t, FI_CSWAP, 5, start), start + 2);
	CHECK_EQ(fetch(&p, t, FI_CSWAP, 5, start + 2), start + 2);
	CHECK_EQ(*words(&p.server), 5);

	OK(fi_inject_atomic(p.client_ep, &other, 1, 0, t.addr, t.key, FI_INT64, FI_ATOMIC_WRITE));
	CHECK_EQ(fetch(&p, t, FI_ATOMIC_READ, 0, 0), other);
	pair_close(&p);
}

TEST(atomics_in_message_and_vector_form)
{
	struct pair p;
	const struct target t = open_rma(&p);
	uint64_t *local = words(&p.client);
	struct fi_ioc operand = { &local[0], 1 }, compare = { &local[1], 1 },
	              old = { &local[2], 1 };
	void **desc = &p.client.desc;
	struct fi_msg_atomic msg = { .msg_iov = &operand,
		                     .desc = desc,
		                     .iov_count = 1,
		                     .rma_iov = &(struct fi_rma_ioc){ t.addr, 1, t.key },
		                     .rma_iov_count = 1,
		                     .datatype = FI_UINT64,
		                     .op = FI_ATOMIC_WRITE,
		                     .context = CTX(1) };

	local[0] = 10;
	local[1] = 30;
	OK(fi_atomicmsg(p.client_ep, &msg, FI_COMPLETION));
	expect_completion(p.client.cq, CTX(1));
	msg.op = FI_SUM;
	OK(fi_fetch_atomicmsg(p.client_ep, &msg, &old, desc, 1, FI_COMPLETION));
	expect_completion(p.client.cq, CTX(1));
	CHECK_EQ(local[2], 10);
	OK(fi_fetch_atomicv(p.client_ep, &operand, desc, 1, &old, desc, 1, 0, t.addr, t.key,
	                    FI_UINT64, FI_SUM, CTX(1)));
	expect_completion(p.client.cq, CTX(1));
	CHECK_EQ(local[2], 20);
	msg.op = FI_CSWAP;
	OK(fi_compare_atomicmsg(p.client_ep, &msg, &compare, desc, 1, &old, desc, 1,
	                        FI_COMPLETION));
	expect_completion(p.client.cq, CTX(1));
	CHECK(local[2] == 30 && *words(&p.server) == 10);
	pair_close(&p);
}

TEST(atomics_that_the_adapter_lacks_are_refused)
{
	struct pair p;
	const struct target t = open_rma(&p);
	void *buf = p.client.buf, *desc = p.client.desc;
	struct fi_atomic_attr attr;
	size_t count = 0;

	OK(fi_atomicvalid(p.client_ep, FI_UINT64, FI_ATOMIC_WRITE, &count));
	OK(fi_fetch_atomicvalid(p.client_ep, FI_INT64, FI_SUM, &count));
	OK(fi_compare_atomicvalid(p.client_ep, FI_UINT64, FI_CSWAP, &count));
	CHECK_EQ(count, 1);
	OK(fi_query_atomic(p.client.domain, FI_UINT64, FI_SUM, &attr, FI_FETCH_ATOMIC));
	CHECK(attr.count == 1 && attr.size == 8);

	CHECK_LE(fi_fetch_atomicvalid(p.client_ep, FI_DOUBLE, FI_SUM, &count), -1);
	CHECK_LE(fi_fetch_atomicvalid(p.client_ep, FI_UINT32, FI_SUM, &count), -1);
	CHECK_LE(fi_compare_atomicvalid(p.client_ep, FI_UINT64, FI_CSWAP_GT, &count), -1);
	CHECK_LE(fi_atomic(p.client_ep, buf, 1, desc, 0, t.addr, t.key, FI_UINT64, FI_PROD, NULL),
	         -1);
	expect_sends_silent(&p.client, p.client_ep);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(an_atomic_is_one_element_of_a_registered_region)
{
	struct pair p;
	const struct target t = open_rma(&p);
	void *buf = p.client.buf, *desc = p.client.desc;
	struct fi_ioc element = { buf, 1 };
	struct fi_rma_ioc target = { t.addr, 1, t.key };
	const struct fi_msg_atomic msg = {
		.msg_iov = &element,
		.desc = &desc,
		.iov_count = 1,
		.rma_iov = &target,
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = FI_ATOMIC_WRITE,
	};

	CHECK_EQ(fi_atomicmsg(p.client_ep, &msg, FI_TAGGED), -FI_EBADFLAGS);
	element.count = 0;
	CHECK_EQ(fi_atomicmsg(p.client_ep, &msg, 0), -FI_EINVAL);
	element.count = 2;
	CHECK_EQ(fi_atomicmsg(p.client_ep, &msg, 0), -FI_EMSGSIZE);
	CHECK_EQ(fi_fetch_atomic(p.client_ep, buf, 2, desc, buf, desc, 0, t.addr, t.key, FI_UINT64,
	                         FI_SUM, NULL),
	         -FI_EMSGSIZE);
	CHECK_EQ(fi_fetch_atomic(p.client_ep, NULL, 2, NULL, buf, desc, 0, t.addr, t.key, FI_UINT64,
	                         FI_ATOMIC_READ, NULL),
	         -FI_EMSGSIZE);
	CHECK_EQ(fi_compare_atomic(p.client_ep, buf, 2, desc, buf, desc, buf, desc, 0, t.addr,
	                           t.key, FI_UINT64, FI_CSWAP, NULL),
	         -FI_EMSGSIZE);
	expect_sends_silent(&p.client, p.client_ep);
	pair_close(&p);
}
