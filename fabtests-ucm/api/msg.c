/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends and receives on connected endpoints. */
#include <sys/utsname.h>

#include "../common/harness.h"

TEST(messages_of_many_sizes, .on = BOTH)
{
	const size_t sizes[] = { 0, 1, 63, 256, 257, 1024, 1025, 4097, NODE_BUF_SIZE };
	struct pair p;

	pair_open(&p);
	for (unsigned int i = 0; i < COUNT_OF(sizes); i++) {
		struct completion got;

		fill(p.client.buf, sizes[i], i);
		start_recv(&p.server, p.server_ep, NODE_BUF_SIZE, 1);
		start_send(&p.client, p.client_ep, sizes[i], 2);
		got = expect_completion(p.server.cq, CTX(1));
		CHECK(got.len == sizes[i] && got.flags == (FI_RECV | FI_MSG));
		CHECK(is_filled(p.server.buf, sizes[i], i));
		CHECK_EQ(expect_completion(p.client.cq, CTX(2)).flags, FI_SEND | FI_MSG);
	}
	pair_close(&p);
}

TEST(empty_messages_need_no_buffer)
{
	struct pair p;

	pair_open(&p);
	OK(fi_recv(p.server_ep, NULL, 0, NULL, 0, CTX(1)));
	OK(fi_recvv(p.server_ep, NULL, NULL, 0, 0, CTX(2)));
	OK(fi_send(p.client_ep, NULL, 0, NULL, 0, CTX(1)));
	OK(fi_sendv(p.client_ep, NULL, NULL, 0, 0, CTX(2)));
	expect_each_once(p.server.cq, 0, 1, 2);
	expect_each_once(p.client.cq, 0, 1, 2);
	pair_close(&p);
}

TEST(receives_posted_before_the_connection_exists, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_open(&p.client, NULL);
	start_recv(&p.client, p.client_ep, 8, 1);
	OK(fi_connect(p.client_ep, &p.name.sa, NULL, 0));
	p.server_ep = ep_for_request(&p.server);
	start_recv(&p.server, p.server_ep, 8, 2);
	OK(fi_accept(p.server_ep, NULL, 0));

	expect_event(p.client.eq, FI_CONNECTED, NULL);
	OK(fi_inject(p.client_ep, "first", 5, 0));
	CHECK_EQ(expect_completion(p.server.cq, CTX(2)).len, 5);
	expect_event(p.server.eq, FI_CONNECTED, NULL);
	OK(fi_inject(p.server_ep, "second", 6, 0));
	CHECK_EQ(expect_completion(p.client.cq, CTX(1)).len, 6);
	pair_close(&p);
}

TEST(iovs_gather_and_scatter)
{
	struct pair p;

	pair_open(&p);
	/* Short messages may travel inline, and long ones cannot. */
	for (size_t unit = 10; unit <= 1000; unit *= 100) {
		uint8_t *from = p.client.buf, *to = p.server.buf;
		const struct iovec out[] = { { from + 5 * unit, unit },
			                     { from, 0 },
			                     { from, 2 * unit },
			                     { from + 9 * unit, unit } };
		const struct iovec in[] = { { to + 8 * unit, 3 * unit }, { to, 2 * unit } };
		void *out_desc[] = { p.client.desc, p.client.desc, p.client.desc, p.client.desc };
		void *in_desc[] = { p.server.desc, p.server.desc };

		fill(from, 10 * unit, 1);
		OK(fi_recvv(p.server_ep, in, in_desc, COUNT_OF(in), 0, CTX(1)));
		OK(fi_sendv(p.client_ep, out, out_desc, COUNT_OF(out), 0, CTX(2)));
		CHECK_EQ(expect_completion(p.server.cq, CTX(1)).len, 4 * unit);
		expect_completion(p.client.cq, CTX(2));
		CHECK_MEM(to + 8 * unit, from + 5 * unit, unit);
		CHECK_MEM(to + 9 * unit, from, 2 * unit);
		CHECK_MEM(to, from + 9 * unit, unit);
	}
	pair_close(&p);
}

TEST(bad_operations_are_refused_and_harm_nothing)
{
	struct iovec iov[64];
	void *desc[COUNT_OF(iov)];
	struct pair p;
	size_t inject;

	pair_open(&p);
	inject = p.client.info->tx_attr->inject_size;
	for (size_t i = 0; i < COUNT_OF(iov); i++) {
		iov[i] = (struct iovec){ p.client.buf, 1 };
		desc[i] = p.client.desc;
	}
	CHECK_EQ(fi_sendv(p.client_ep, iov, desc, COUNT_OF(iov), 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_recvv(p.client_ep, iov, desc, COUNT_OF(iov), 0, NULL), -FI_EINVAL);
	CHECK_LE(fi_inject(p.client_ep, p.client.buf, inject + 4096, 0), -1);
	/* In 32 bits this length would be 8. */
	CHECK_LE(fi_send(p.client_ep, p.client.buf, ((size_t)1 << 32) + 8, p.client.desc, 0, NULL),
	         -1);
	expect_sends_silent(&p.client, p.client_ep);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(inject_frees_its_buffer_at_once_and_stays_silent)
{
	uint8_t data[4096];
	struct pair p;
	size_t len;

	pair_open(&p);
	len = p.client.info->tx_attr->inject_size;
	CHECK(len >= 64 && len <= sizeof(data));
	fill(data, len, 4);
	OK(fi_inject(p.client_ep, data, len, 0));
	memset(data, 0, len);
	start_recv(&p.server, p.server_ep, len, 1);
	CHECK_EQ(expect_completion(p.server.cq, CTX(1)).len, len);
	CHECK(is_filled(p.server.buf, len, 4));
	expect_sends_silent(&p.client, p.client_ep);
	pair_close(&p);
}

TEST(the_inject_flag_needs_no_descriptor_and_completes)
{
	char text[] = "injected";
	const struct iovec iov[] = { { text, 3 }, { text + 3, sizeof(text) - 3 } };
	const struct fi_msg msg = { .msg_iov = iov, .iov_count = 2, .context = CTX(2) };
	struct pair p;

	pair_open(&p);
	OK(fi_sendmsg(p.client_ep, &msg, FI_INJECT | FI_COMPLETION));
	text[0] = 'X';
	start_recv(&p.server, p.server_ep, 64, 1);
	expect_completion(p.server.cq, CTX(1));
	expect_completion(p.client.cq, CTX(2));
	CHECK_MEM(p.server.buf, "injected", sizeof(text));
	pair_close(&p);
}

TEST(cq_data_travels_with_every_kind_of_send)
{
	const struct fi_msg msg = { .data = 0xfffffffe, .context = CTX(2) };
	const uint64_t want[] = { 0x01020304, 0, 0xfffffffe };
	struct pair p;

	pair_open(&p);
	CHECK_EQ(p.client.info->domain_attr->cq_data_size, 4);
	for (uintptr_t n = 0; n < 4; n++)
		start_recv(&p.server, p.server_ep, 8, n);
	OK(fi_senddata(p.client_ep, p.client.buf, 8, p.client.desc, want[0], 0, CTX(1)));
	OK(fi_injectdata(p.client_ep, "x", 1, want[1], 0));
	OK(fi_sendmsg(p.client_ep, &msg, FI_REMOTE_CQ_DATA));
	OK(fi_sendmsg(p.client_ep, &msg, 0));
	for (uintptr_t n = 0; n < COUNT_OF(want); n++) {
		const struct completion got = expect_completion(p.server.cq, CTX(n));

		CHECK(got.data == want[n] && (got.flags & FI_REMOTE_CQ_DATA));
	}
	CHECK(!(expect_completion(p.server.cq, CTX(3)).flags & FI_REMOTE_CQ_DATA));
	pair_close(&p);
}

static void connect_selectively(struct pair *p, uint64_t op_flags)
{
	pair_listen(p);
	p->client.info->tx_attr->op_flags = p->client.info->rx_attr->op_flags = op_flags;
	p->client_ep = ep_create(&p->client, NULL);
	OK(fi_ep_bind(p->client_ep, &p->client.cq->fid,
	              FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
	pair_connect(p);
}

TEST(selective_completion_of_sends)
{
	struct pair p;

	connect_selectively(&p, 0);
	for (uintptr_t n = 0; n < 3; n++)
		start_recv(&p.server, p.server_ep, 8, n);
	start_send(&p.client, p.client_ep, 8, 1);
	OK(fi_sendmsg(p.client_ep, &(struct fi_msg){ .context = CTX(2) }, FI_COMPLETION));
	OK(fi_sendmsg(p.client_ep, &(struct fi_msg){ .context = CTX(3) }, 0));
	expect_each_once(p.server.cq, 0, 0, 3);
	expect_completion(p.client.cq, CTX(2));
	check_no_completion(p.client.cq);
	/* The last send succeeded, so the shutdown has nothing to cancel. */
	OK(fi_shutdown(p.client_ep, 0));
	check_no_completion(p.client.cq);
	pair_close(&p);
}

TEST(selective_completion_of_receives)
{
	struct pair p;

	connect_selectively(&p, 0);
	start_recv(&p.client, p.client_ep, 8, 1);
	OK(fi_recvmsg(p.client_ep, &(struct fi_msg){ .context = CTX(2) }, FI_COMPLETION));
	start_recv(&p.client, p.client_ep, 8, 3);
	OK(fi_inject(p.server_ep, NULL, 0, 0));
	OK(fi_inject(p.server_ep, NULL, 0, 0));
	expect_completion(p.client.cq, CTX(2));
	OK(fi_shutdown(p.client_ep, 0));
	expect_cq_error(p.client.cq, FI_ECANCELED, CTX(3));
	pair_close(&p);
}

TEST(default_flags_can_ask_for_completions)
{
	struct pair p;

	connect_selectively(&p, FI_COMPLETION);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(default_flags_can_be_changed)
{
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
	struct pair p;

	connect_selectively(&p, 0);
	OK(fi_control(&p.client_ep->fid, FI_SETOPSFLAG, &flags));
	start_recv(&p.server, p.server_ep, 8, 1);
	start_send(&p.client, p.client_ep, 8, 2);
	expect_completion(p.client.cq, CTX(2));
	flags = FI_RECV;
	OK(fi_control(&p.client_ep->fid, FI_GETOPSFLAG, &flags));
	CHECK_EQ(flags & FI_COMPLETION, 0);
	pair_close(&p);
}

TEST(suppressed_operations_still_report_failure)
{
	struct pair p;

	connect_selectively(&p, 0);
	start_recv(&p.server, p.server_ep, 8, 1);
	start_recv(&p.server, p.server_ep, 8, 2);
	start_send(&p.client, p.client_ep, 8, 4);
	start_send(&p.client, p.client_ep, 2000, 5);
	expect_cq_error(p.client.cq, FI_EREMOTEIO, CTX(5));
	pair_close(&p);
}

/* The sender never reads its CQ, and has no more than one message on the way. */
TEST(silent_sends_never_clog_the_queue, .on = BOTH)
{
	struct pair p;

	connect_selectively(&p, 0);
	for (uintptr_t n = 0; n < 3 * p.client.info->tx_attr->size; n++) {
		start_recv(&p.server, p.server_ep, 8, n);
		if (n % 2)
			OK(fi_inject(p.client_ep, &n, sizeof(n), 0));
		else
			start_send(&p.client, p.client_ep, 8, n);
		expect_completion(p.server.cq, CTX(n));
	}
	expect_sends_silent(&p.client, p.client_ep);
	pair_close(&p);
}

TEST(full_queues_say_try_again_and_recover)
{
	uintptr_t sends = 0, receives = 0;
	struct pair p;
	ssize_t ret;

	pair_open(&p);
	while (!(ret = fi_send(p.client_ep, p.client.buf, 8, p.client.desc, 0, CTX(sends))))
		sends++;
	CHECK_EQ(ret, -FI_EAGAIN);
	CHECK_EQ(fi_inject(p.client_ep, "x", 1, 0), -FI_EAGAIN);
	CHECK_GE(sends, p.client.info->tx_attr->size);
	while (!(ret = fi_recv(p.client_ep, p.client.buf, 8, p.client.desc, 0, CTX(receives))))
		receives++;
	CHECK_EQ(ret, -FI_EAGAIN);
	CHECK_GE(receives, p.client.info->rx_attr->size);

	for (uintptr_t n = 0; n < sends; n++) {
		start_recv(&p.server, p.server_ep, 8, n);
		expect_completion(p.server.cq, CTX(n));
		expect_completion(p.client.cq, CTX(n));
	}
	start_recv(&p.server, p.server_ep, 8, 1);
	start_send(&p.client, p.client_ep, 8, 1);
	expect_completion(p.client.cq, CTX(1));
	pair_close(&p);
}

TEST(queues_of_one_entry)
{
	struct pair p;

	pair_listen(&p);
	p.client.info->tx_attr->size = p.client.info->rx_attr->size = 1;
	pair_connect(&p);
	for (uintptr_t n = 0; n < 20; n++) {
		start_recv(&p.server, p.server_ep, 8, n);
		EVENTUALLY(fi_inject(p.client_ep, "x", 1, 0) == 0);
		expect_completion(p.server.cq, CTX(n));
	}
	pair_close(&p);
}

/* Reads until each of the contexts from 1 to @count has come once. Returns the first's error. */
static int drain(struct fid_cq *cq, size_t count)
{
	int first = 0;

	for (uintptr_t n = 1; n <= count; n++) {
		struct completion got;

		CHECK(next_completion(cq, PATIENCE_MS, &got));
		CHECK(got.context == CTX(n) && got.err);
		if (n == 1)
			first = got.err;
		else
			CHECK_EQ(got.err, FI_ECANCELED);
	}
	check_no_completion(cq);
	return first;
}

TEST(a_message_too_long_ends_the_connection_once, .on = BOTH)
{
	struct pair p;

	pair_open(&p);
	for (uintptr_t n = 1; n <= 3; n++)
		start_send(&p.client, p.client_ep, 2000, n);
	start_recv(&p.server, p.server_ep, 8, 1);
	drain(p.server.cq, 1);
	drain(p.client.cq, 3);
	expect_event(p.server.eq, FI_SHUTDOWN, &p.server_ep->fid);
	expect_event(p.client.eq, FI_SHUTDOWN, &p.client_ep->fid);
	await_cm_traffic();
	check_no_event(p.server.eq);
	check_no_event(p.client.eq);
	pair_close(&p);
}

/*
 * The Soft-RoCE of Linux 6.12 reports even the request at fault as flushed; that of 6.1 does not.
 */
static bool driver_hides_local_errors(void)
{
	struct utsname system;

	OK(uname(&system));
	return is_soft_roce(client_adapter) && strverscmp(system.release, "6.2") >= 0;
}

TEST(a_send_outside_its_registration_fails)
{
	struct pair p;

	pair_open(&p);
	start_recv(&p.server, p.server_ep, NODE_BUF_SIZE, 1);
	OK(fi_send(p.client_ep, p.client.buf + NODE_BUF_SIZE / 2, NODE_BUF_SIZE, p.client.desc, 0,
	           CTX(1)));
	CHECK(drain(p.client.cq, 1) != FI_ECANCELED || driver_hides_local_errors());
	expect_event(p.client.eq, FI_SHUTDOWN, &p.client_ep->fid);
	expect_event(p.server.eq, FI_SHUTDOWN, &p.server_ep->fid);
	pair_close(&p);
}

TEST(each_context_returns_once_when_a_shutdown_cuts_in, .on = BOTH)
{
	enum {
		COUNT = 60
	};
	struct pair p;

	pair_listen(&p);
	for (unsigned int round = 0; round < 6; round++) {
		struct completion got;

		pair_connect(&p);
		for (uintptr_t n = 0; n < COUNT; n++) {
			if (n < round * 10)
				start_recv(&p.server, p.server_ep, 4096, n);
			start_send(&p.client, p.client_ep, 4096, n);
		}
		OK(fi_shutdown(p.server_ep, 0));
		for (uintptr_t n = 0; n < COUNT; n++)
			CHECK(next_completion(p.client.cq, PATIENCE_MS, &got) &&
			      got.context == CTX(n));
		for (uintptr_t n = 0; n < round * 10; n++)
			CHECK(next_completion(p.server.cq, 0, &got) && got.context == CTX(n));
		pair_disconnect(&p);
		CHECK(!next_completion(p.client.cq, 0, &got) &&
		      !next_completion(p.server.cq, 0, &got));
	}
	pair_close(&p);
}
