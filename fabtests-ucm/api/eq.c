/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. */
#include <poll.h>
#include <pthread.h>

#include "../common/harness.h"
#include "util/compat.h"

/* Room for an entry with all of its data, aligned as the entry. */
union cm_buffer {
	struct fi_eq_cm_entry entry;
	uint8_t bytes[sizeof(struct fi_eq_cm_entry) + FI_UCM_CM_DATA_SIZE];
};

static void connect_with_data(struct pair *p)
{
	pair_listen(p);
	p->client_ep = ep_open(&p->client, NULL);
	OK(fi_connect(p->client_ep, &p->name.sa, "0123456789", 10));
}

TEST(reads_truncate_and_never_pad)
{
	const size_t bare = sizeof(struct fi_eq_cm_entry);
	union cm_buffer buf;
	struct pair p;
	uint32_t type;

	connect_with_data(&p);
	memset(&buf, 0xee, sizeof(buf));
	CHECK_EQ(fi_eq_sread(p.server.eq, &type, &buf, bare + 4, PATIENCE_MS, 0), bare + 4);
	CHECK_MEM(&buf.bytes[bare], "0123\xee", 5);

	p.server_ep = ep_open(&p.server, buf.entry.info);
	fi_freeinfo(buf.entry.info);
	OK(fi_accept(p.server_ep, "abc", 3));
	CHECK_EQ(fi_eq_sread(p.client.eq, &type, &buf, bare - 1, PATIENCE_MS, 0), -FI_ETOOSMALL);
	CHECK_EQ(fi_eq_read(p.client.eq, &type, &buf, bare, 0), bare);
	CHECK(type == FI_CONNECTED && buf.entry.fid == &p.client_ep->fid);
	pair_close(&p);
}

TEST(peek_consumes_nothing)
{
	const ssize_t len = sizeof(struct fi_eq_cm_entry) + 10;
	union cm_buffer buf;
	struct pair p;
	uint32_t type;

	connect_with_data(&p);
	CHECK_EQ(fi_eq_sread(p.server.eq, &type, &buf, sizeof(buf), PATIENCE_MS, FI_PEEK), len);
	CHECK_EQ(fi_eq_read(p.server.eq, &type, &buf, sizeof(buf), FI_PEEK), len);
	CHECK(type == FI_CONNREQ && buf.entry.fid == &p.pep->fid);
	p.server_ep = accept_next(&p.server);
	pair_await(&p);
	pair_close(&p);
}

TEST(a_peeked_request_is_freed_with_its_listener)
{
	union cm_buffer buf;
	struct pair p;
	uint32_t type;

	connect_with_data(&p);
	CHECK_GE(fi_eq_sread(p.server.eq, &type, &buf, sizeof(buf), PATIENCE_MS, FI_PEEK), 1);
	CLOSE(p.pep);
	p.pep = NULL;
	expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid);
	pair_close(&p);
}

/* Leaves the refusal, with ten bytes of data, at the head of the client's EQ. */
static void get_refused(struct pair *p)
{
	union cm_buffer buf;
	uint32_t type;

	OK(fi_endpoint(p->client.domain, p->client.info, &p->client_ep, CTX(7)));
	OK(fi_ep_bind(p->client_ep, &p->client.eq->fid, 0));
	OK(fi_ep_bind(p->client_ep, &p->client.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_connect(p->client_ep, &p->name.sa, NULL, 0));
	reject(p->pep, expect_event(p->server.eq, FI_CONNREQ, NULL).info, "0123456789", 10);
	CHECK_EQ(fi_eq_sread(p->client.eq, &type, &buf, sizeof(buf), PATIENCE_MS, 0), -FI_EAVAIL);
	CHECK_EQ(fi_eq_read(p->client.eq, &type, &buf, sizeof(buf), FI_PEEK), -FI_EAVAIL);
}

TEST(error_data_is_lent)
{
	struct fi_eq_err_entry entry = { 0 };
	struct pair p;

	pair_listen(&p);
	CHECK_EQ(fi_eq_readerr(p.client.eq, &entry, 0), -FI_EAGAIN);
	get_refused(&p);
	CHECK_EQ(fi_eq_readerr(p.client.eq, &entry, FI_PEEK), sizeof(entry));
	memset(&entry, 0, sizeof(entry));
	CHECK_EQ(fi_eq_readerr(p.client.eq, &entry, 0), sizeof(entry));
	CHECK(entry.fid == &p.client_ep->fid && entry.context == CTX(7));
	CHECK(entry.err == FI_ECONNREFUSED && entry.err_data_size == 10);
	/* rxm closes the endpoint first and looks at the data afterwards. */
	pair_disconnect(&p);
	CHECK_MEM(entry.err_data, "0123456789", 10);
	await_cm_traffic();
	check_no_event(p.client.eq);
	pair_close(&p);
}

TEST(error_data_is_copied_to_the_callers_buffer)
{
	const size_t sizes[] = { 4, 10, 32 };
	struct pair p;

	pair_listen(&p);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		char *data = malloc(sizes[i]), text[200];
		struct fi_eq_err_entry entry = { .err_data = data, .err_data_size = sizes[i] };

		get_refused(&p);
		CHECK_EQ(fi_eq_readerr(p.client.eq, &entry, 0), sizeof(entry));
		CHECK(entry.err_data == data);
		CHECK_EQ(entry.err_data_size, sizes[i] < 10 ? sizes[i] : 10);
		CHECK_MEM(data, "0123456789", entry.err_data_size);
		CHECK_HAS(fi_eq_strerror(p.client.eq, entry.prov_errno, data, text, sizeof(text)),
		          "reject");
		free(data);
		pair_disconnect(&p);
	}
	pair_close(&p);
}

TEST(an_old_api_always_borrows_error_data)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, client_adapter), *info;
	char untouched[16] = "untouched";
	struct fi_eq_err_entry entry = { .err_data = untouched,
		                         .err_data_size = sizeof(untouched) };
	struct pair p;

	pair_listen(&p);
	node_close(&p.client);
	hints->domain_attr->mr_mode = UCM_MR_BASIC;
	hints->mode |= UCM_LOCAL_MR;
	OK(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	node_open_info(&p.client, info);

	get_refused(&p);
	CHECK_GE(fi_eq_readerr(p.client.eq, &entry, 0), 1);
	CHECK_MEM(entry.err_data, "0123456789", 10);
	OK(strcmp(untouched, "untouched"));
	pair_close(&p);
}

TEST(written_events_keep_their_order_past_the_size)
{
	struct fi_eq_attr attr = { .size = 2, .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_entry entry = { .context = CTX(9) };
	struct fid_eq *eq;
	struct node node;
	uint32_t type;

	node_open(&node, client_adapter);
	OK(fi_eq_open(node.fabric, &attr, &eq, NULL));
	for (entry.data = 0; entry.data < 100; entry.data++)
		CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	for (uint64_t n = 0; n < 90; n++) {
		CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof(entry), 0), sizeof(entry));
		CHECK(type == FI_NOTIFY && entry.data == n && entry.context == CTX(9));
	}
	CLOSE(eq);
	node_close(&node);
}

TEST(a_blocking_read_times_out)
{
	union cm_buffer buf;
	struct pair p;
	uint64_t start;
	uint32_t type;

	pair_listen(&p);
	CHECK_EQ(fi_eq_read(p.server.eq, &type, &buf, sizeof(buf), 0), -FI_EAGAIN);
	CHECK_EQ(fi_eq_sread(p.server.eq, &type, &buf, sizeof(buf), 0, 0), -FI_EAGAIN);
	start = now_ms();
	CHECK_EQ(fi_eq_sread(p.server.eq, &type, &buf, sizeof(buf), 200, 0), -FI_EAGAIN);
	CHECK_GE(now_ms() - start, 199);
	pair_close(&p);
}

static void *read_one_without_timeout(void *eq)
{
	struct event event;

	CHECK(next_event(eq, -1, &event));
	CHECK_EQ(event.type, FI_NOTIFY);
	return NULL;
}

TEST(writes_wake_every_blocked_reader)
{
	const struct fi_eq_entry entry = { 0 };
	pthread_t readers[3];
	struct pair p;

	pair_listen(&p);
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		OK(pthread_create(&readers[i], NULL, read_one_without_timeout, p.server.eq));
	sleep_ms(QUIET_MS);
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		CHECK_EQ(fi_eq_write(p.server.eq, FI_NOTIFY, &entry, sizeof(entry), 0),
		         sizeof(entry));
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		OK(pthread_join(readers[i], NULL));
	pair_close(&p);
}

/* Waits as an application with its own event loop does. */
static struct event wait_on_descriptor(const struct node *node)
{
	struct pollfd wait = { .events = POLLIN };
	struct fid *fid = &node->eq->fid;
	struct event event;

	OK(fi_control(fid, FI_GETWAIT, &wait.fd));
	while (!next_event(node->eq, 0, &event)) {
		if (fi_trywait(node->fabric, &fid, 1) == FI_SUCCESS)
			CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
	}
	return event;
}

TEST(the_descriptor_announces_every_event, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	for (int round = 0; round < 20; round++) {
		struct fi_info *request;

		p.client_ep = connect_to(&p.client, &p.name);
		request = wait_on_descriptor(&p.server).info;
		p.server_ep = ep_open(&p.server, request);
		fi_freeinfo(request);
		OK(fi_accept(p.server_ep, NULL, 0));
		CHECK_EQ(wait_on_descriptor(&p.client).type, FI_CONNECTED);
		CHECK_EQ(wait_on_descriptor(&p.server).type, FI_CONNECTED);
		CLOSE(p.client_ep);
		p.client_ep = NULL;
		CHECK_EQ(wait_on_descriptor(&p.server).type, FI_SHUTDOWN);
		pair_disconnect(&p);
	}
	pair_close(&p);
}

TEST(trywait_tells_whether_it_is_safe_to_block)
{
	struct pollfd wait = { .events = POLLIN };
	enum fi_wait_obj kind;
	struct pair p;
	fid_t fid;

	pair_listen(&p);
	fid = &p.server.eq->fid;
	OK(fi_control(fid, FI_GETWAITOBJ, &kind));
	CHECK_EQ(kind, FI_WAIT_FD);
	OK(fi_control(fid, FI_GETWAIT, &wait.fd));
	OK(fi_trywait(p.server.fabric, &fid, 1));
	CHECK_EQ(poll(&wait, 1, QUIET_MS), 0);

	p.client_ep = connect_to(&p.client, &p.name);
	CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
	EVENTUALLY(fi_trywait(p.server.fabric, &fid, 1) == -FI_EAGAIN);
	reject(p.pep, expect_event(p.server.eq, FI_CONNREQ, NULL).info, NULL, 0);
	expect_error(p.client.eq, FI_ECONNREFUSED, NULL);
	OK(fi_trywait(p.server.fabric, &fid, 1));
	CHECK_EQ(poll(&wait, 1, QUIET_MS), 0);

	fid = &p.pep->fid;
	CHECK_EQ(fi_trywait(p.server.fabric, &fid, 1), -FI_EINVAL);
	pair_close(&p);
}

TEST(one_eq_serves_two_adapters, .on = TWO)
{
	struct node other;
	struct fid_ep *eps[2];
	struct pair p;

	pair_listen(&p);
	other = p.server;
	other.info = p.client.info;
	OK(fi_domain(p.server.fabric, other.info, &other.domain, NULL));
	OK(fi_cq_open(other.domain, &(struct fi_cq_attr){ 0 }, &other.cq, NULL));
	eps[0] = connect_to(&other, &p.name);
	eps[1] = accept_next(&p.server);
	for (size_t i = 0; i < COUNT_OF(eps); i++)
		expect_event(p.server.eq, FI_CONNECTED, NULL);
	CLOSE(eps[0]);
	CLOSE(other.cq);
	CLOSE(other.domain);
	expect_event(p.server.eq, FI_SHUTDOWN, &eps[1]->fid);
	CLOSE(eps[1]);
	pair_close(&p);
}

TEST(unsupported_wait_objects_are_refused)
{
	const enum fi_wait_obj kinds[] = { FI_WAIT_SET, FI_WAIT_MUTEX_COND, 99 };
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct node node;

	node_open(&node, client_adapter);
	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		CHECK_LE(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .wait_obj = kinds[i] }, &eq,
		                    NULL),
		         -1);
		CHECK_LE(fi_cq_open(node.domain, &(struct fi_cq_attr){ .wait_obj = kinds[i] }, &cq,
		                    NULL),
		         -1);
	}
	node_close(&node);
}

TEST(refusals_differ_in_their_cause)
{
	struct name vacant;
	struct fid_ep *ep;
	struct pair p;

	pair_listen(&p);
	vacant = vacant_name(p.name);
	CHECK_EQ(expect_connect_error(&p.client, &vacant, FI_ECONNREFUSED).cause,
	         FI_UCM_CAUSE_NO_LISTENER);
	vacant = ip_name(server_adapter->ip, 9);
	CHECK_EQ(expect_connect_error(&p.client, &vacant, FI_ECONNREFUSED).cause,
	         FI_UCM_CAUSE_NO_SERVICE);
	ep = connect_to(&p.client, &p.name);
	reject(p.pep, expect_event(p.server.eq, FI_CONNREQ, NULL).info, NULL, 0);
	CHECK_EQ(expect_error(p.client.eq, FI_ECONNREFUSED, &ep->fid).cause, FI_UCM_CAUSE_REJECTED);
	CLOSE(ep);
	pair_close(&p);
}
