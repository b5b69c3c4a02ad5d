/* SPDX-License-Identifier: BSD-2-Clause */
/* The data path of datagram endpoints. */
#include "../common/dgram.h"

enum {
	PREFIX = 40
};

struct link {
	struct station a, b;
	fi_addr_t to_b;
};

static void link_open(struct link *l)
{
	station_open(&l->a, client_adapter);
	station_open(&l->b, server_adapter);
	l->to_b = av_add(l->a.av, &l->b.name);
}

static void link_close(struct link *l)
{
	station_close(&l->a);
	station_close(&l->b);
}

static ssize_t send_to_b(const struct link *l, size_t len)
{
	return fi_send(l->a.ep, l->a.node.buf, len, l->a.node.desc, l->to_b, CTX(2));
}

TEST(datagrams_up_to_the_mtu, .on = BOTH)
{
	struct link l;
	size_t mtu;

	link_open(&l);
	mtu = l.a.node.info->ep_attr->max_msg_size;
	CHECK(mtu >= 1024 && !(l.a.node.info->mode & FI_MSG_PREFIX));
	for (size_t len = 0; len <= mtu; len = len ? len * 4 : 1) {
		struct completion got;

		fill(l.a.node.buf, len, (unsigned int)len);
		start_recv(&l.b.node, l.b.ep, len, 1);
		OK(send_to_b(&l, len));
		got = expect_completion(l.b.node.cq, CTX(1));
		CHECK(got.len == len && got.flags == (FI_RECV | FI_MSG));
		CHECK(is_filled(l.b.node.buf, len, (unsigned int)len));
		CHECK_EQ(expect_completion(l.a.node.cq, CTX(2)).flags, FI_SEND | FI_MSG);
	}
	deliver(&l.b, av_add(l.b.av, &l.a.name), &l.a);
	link_close(&l);
}

TEST(a_prefix_is_used_if_offered, .on = BOTH)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, server_adapter);
	struct station plain, prefixed;
	const struct node *a = &plain.node, *b = &prefixed.node;
	fi_addr_t to_plain;

	hints->mode |= FI_MSG_PREFIX;
	station_open_info(&prefixed, info_for(hints, NULL, NULL, 0));
	station_open(&plain, client_adapter);
	CHECK((b->info->mode & FI_MSG_PREFIX) && b->info->ep_attr->msg_prefix_size == PREFIX);
	to_plain = av_add(prefixed.av, &plain.name);

	start_recv(b, prefixed.ep, PREFIX + 100, 1);
	OK(fi_inject(plain.ep, "hello", 5, av_add(plain.av, &prefixed.name)));
	CHECK_EQ(expect_completion(b->cq, CTX(1)).len, PREFIX + 5);
	CHECK_MEM(b->buf + PREFIX, "hello", 5);

	start_recv(a, plain.ep, 100, 2);
	OK(fi_send(prefixed.ep, b->buf, PREFIX + 5, b->desc, to_plain, CTX(3)));
	CHECK_EQ(expect_completion(a->cq, CTX(2)).len, 5);
	CHECK_MEM(a->buf, "hello", 5);
	expect_completion(b->cq, CTX(3));

	CHECK_LE(fi_send(prefixed.ep, b->buf, PREFIX - 1, b->desc, to_plain, NULL), -1);
	station_close(&plain);
	station_close(&prefixed);
}

TEST(iovs_inject_and_cq_data)
{
	struct link l;
	const struct node *a = &l.a.node, *b = &l.b.node;
	struct iovec out[4], in[4];
	void *out_desc[4], *in_desc[4];
	struct completion got;

	link_open(&l);
	for (size_t i = 0; i < 4; i++) {
		out[i] = (struct iovec){ a->buf + i * 200, 200 };
		in[i] = (struct iovec){ b->buf + (3 - i) * 200, 200 };
		out_desc[i] = a->desc;
		in_desc[i] = b->desc;
	}
	fill(a->buf, 800, 1);
	OK(fi_recvv(l.b.ep, in, in_desc, 4, FI_ADDR_UNSPEC, CTX(1)));
	OK(fi_sendv(l.a.ep, out, out_desc, 4, l.to_b, CTX(2)));
	CHECK_EQ(expect_completion(b->cq, CTX(1)).len, 800);
	expect_completion(a->cq, CTX(2));
	for (size_t i = 0; i < 4; i++)
		CHECK_MEM(in[i].iov_base, out[i].iov_base, 200);

	start_recv(b, l.b.ep, 8, 3);
	OK(fi_injectdata(l.a.ep, "x", 1, 0xcafe, l.to_b));
	got = expect_completion(b->cq, CTX(3));
	CHECK(got.len == 1 && got.data == 0xcafe && (got.flags & FI_REMOTE_CQ_DATA));
	/* Sends complete in order, so this would meet the inject's entry first. */
	deliver(&l.a, l.to_b, &l.b);
	check_no_completion(a->cq);
	link_close(&l);
}

static fi_addr_t source_of_next(const struct station *from, fi_addr_t dest,
                                const struct station *to)
{
	struct fi_cq_data_entry entry;
	fi_addr_t source = 12345;

	start_recv(&to->node, to->ep, 8, 1);
	OK(fi_inject(from->ep, "x", 1, dest));
	CHECK_EQ(fi_cq_sreadfrom(to->node.cq, &entry, 1, &source, NULL, PATIENCE_MS), 1);
	return source;
}

TEST(the_source_is_reported, .on = BOTH)
{
	struct station other;
	fi_addr_t a, second, to_b;
	struct link l;

	link_open(&l);
	station_open(&other, client_adapter);
	to_b = av_add(other.av, &l.b.name);
	CHECK_EQ(source_of_next(&l.a, l.to_b, &l.b), FI_ADDR_NOTAVAIL);

	second = av_add(l.b.av, &other.name);
	a = av_add(l.b.av, &l.a.name);
	CHECK_EQ(source_of_next(&l.a, l.to_b, &l.b), a);
	CHECK_EQ(source_of_next(&other, to_b, &l.b), second);
	OK(fi_av_remove(l.b.av, &a, 1, 0));
	CHECK_EQ(source_of_next(&l.a, l.to_b, &l.b), FI_ADDR_NOTAVAIL);
	station_close(&other);
	link_close(&l);
}

TEST(a_datagram_over_the_mtu_is_refused)
{
	struct link l;

	link_open(&l);
	CHECK_EQ(send_to_b(&l, l.a.node.info->ep_attr->max_msg_size + 1), -FI_EMSGSIZE);
	deliver(&l.a, l.to_b, &l.b);
	link_close(&l);
}

/* Anyone can send such a datagram, so the endpoint must go on. */
TEST(a_datagram_longer_than_its_receive_spoils_only_that, .on = BOTH)
{
	struct completion got;
	struct link l;

	link_open(&l);
	start_recv(&l.b.node, l.b.ep, 8, 1);
	start_recv(&l.b.node, l.b.ep, 600, 7);
	fill(l.a.node.buf, 500, 1);
	OK(send_to_b(&l, 500));
	expect_completion(l.a.node.cq, CTX(2));
	CHECK(next_completion(l.b.node.cq, PATIENCE_MS, &got));
	CHECK(got.context == CTX(1) && got.err == FI_ETRUNC && got.len == 8);
	CHECK(is_filled(l.b.node.buf, 8, 1) && !l.b.node.buf[8]);

	check_no_completion(l.b.node.cq);
	OK(fi_inject(l.a.ep, "next", 4, l.to_b));
	CHECK_EQ(expect_completion(l.b.node.cq, CTX(7)).len, 4);
	deliver(&l.b, av_add(l.b.av, &l.a.name), &l.a);
	link_close(&l);
}

TEST(injects_never_clog_the_queue)
{
	struct link l;

	link_open(&l);
	for (uintptr_t n = 0; n < 3 * l.a.node.info->tx_attr->size; n++) {
		start_recv(&l.b.node, l.b.ep, 8, n);
		OK(fi_inject(l.a.ep, &n, sizeof(n), l.to_b));
		expect_completion(l.b.node.cq, CTX(n));
	}
	link_close(&l);
}

TEST(an_endpoint_needs_an_address_vector_to_send)
{
	struct station s;
	struct fid_ep *ep;

	station_open(&s, client_adapter);
	ep = ep_create(&s.node, NULL);
	OK(fi_ep_bind(ep, &s.node.cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_EQ(fi_enable(ep), -FI_ENOAV);
	CLOSE(ep);
	station_close(&s);
}

/* Datagrams have no handshake that would tell a sender of the close. */
TEST(a_new_endpoint_gets_nothing_meant_for_a_closed_one)
{
	struct link l;

	link_open(&l);
	start_recv(&l.b.node, l.b.ep, 8, 1);
	CLOSE(l.b.ep);
	expect_cq_error(l.b.node.cq, FI_ECANCELED, CTX(1));
	sleep_ms(1000);

	l.b.ep = ep_create(&l.b.node, NULL);
	OK(fi_ep_bind(l.b.ep, &l.b.av->fid, 0));
	OK(fi_ep_bind(l.b.ep, &l.b.node.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(l.b.ep));
	start_recv(&l.b.node, l.b.ep, 8, 2);
	OK(fi_inject(l.a.ep, "stale", 5, l.to_b));
	/* The stale datagram would take the receive before this one. */
	l.b.name = name_of(&l.b.ep->fid);
	OK(fi_inject(l.a.ep, "new", 3, av_add(l.a.av, &l.b.name)));
	CHECK_EQ(expect_completion(l.b.node.cq, CTX(2)).len, 3);
	check_no_completion(l.b.node.cq);
	link_close(&l);
}
