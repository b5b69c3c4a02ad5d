/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues. */
#include <poll.h>
#include <pthread.h>

#include "../common/dgram.h"

static void check_entry(const uint8_t *raw, size_t size, uintptr_t n)
{
	const struct fi_cq_tagged_entry want = { .op_context = CTX(n),
		                                 .flags = FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA,
		                                 .len = 10 + n,
		                                 .data = 100 + n };
	struct fi_cq_tagged_entry got = want;

	memcpy(&got, raw, size);
	CHECK(got.op_context == want.op_context);
	CHECK_EQ(got.flags, want.flags);
	CHECK_EQ(got.len, want.len);
	CHECK_EQ(got.data, want.data);
	CHECK_EQ(got.tag, 0);
}

TEST(every_format)
{
	enum {
		COUNT = 3
	};
	const struct {
		enum fi_cq_format format;
		size_t size;
	} formats[] = {
		{ FI_CQ_FORMAT_UNSPEC, sizeof(struct fi_cq_entry) },
		{ FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry) },
		{ FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry) },
		{ FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry) },
		{ FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry) },
	};
	struct fid_cq *cq;
	struct pair p;

	pair_listen(&p);
	for (size_t i = 0; i < COUNT_OF(formats); i++) {
		struct fi_cq_tagged_entry entries[COUNT + 1];
		const uint8_t *raw = (const uint8_t *)entries;

		node_reopen_cq(&p.server, (struct fi_cq_attr){ .format = formats[i].format });
		pair_connect(&p);
		for (uintptr_t n = 0; n < COUNT; n++) {
			start_recv(&p.server, p.server_ep, 64, n);
			OK(fi_senddata(p.client_ep, p.client.buf, 10 + n, p.client.desc, 100 + n, 0,
			               CTX(n)));
		}
		expect_each_once(p.client.cq, 0, 0, COUNT);

		memset(entries, 0xee, sizeof(entries));
		CHECK_EQ(fi_cq_read(p.server.cq, entries, COUNT + 1), COUNT);
		for (uintptr_t n = 0; n < COUNT; n++)
			check_entry(raw + n * formats[i].size, formats[i].size, n);
		CHECK_EQ(raw[COUNT * formats[i].size], 0xee);
		pair_disconnect(&p);
	}
	CHECK_LE(fi_cq_open(p.server.domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL), -1);
	pair_close(&p);
}

TEST(a_read_takes_no_more_than_it_asks_for)
{
	struct fi_cq_data_entry entries[3] = { [2].op_context = CTX(99) };
	fi_addr_t sources[2] = { 0 };
	struct pair p;

	pair_open(&p);
	for (uintptr_t n = 1; n <= 5; n++) {
		start_recv(&p.server, p.server_ep, 8, n);
		start_send(&p.client, p.client_ep, 8, n);
	}
	expect_each_once(p.client.cq, 0, 1, 5);
	CHECK_LE(fi_cq_read(p.server.cq, NULL, 0), 0);
	CHECK_EQ(fi_cq_read(p.server.cq, entries, 2), 2);
	CHECK(entries[1].op_context == CTX(2) && entries[2].op_context == CTX(99));
	CHECK_EQ(fi_cq_readfrom(p.server.cq, entries, 2, sources), 2);
	CHECK(entries[0].op_context == CTX(3) && sources[1] == FI_ADDR_NOTAVAIL);
	CHECK_EQ(fi_cq_sreadfrom(p.server.cq, entries, 2, sources, NULL, PATIENCE_MS), 1);
	CHECK_EQ(fi_cq_read(p.server.cq, entries, 2), -FI_EAGAIN);
	pair_close(&p);
}

TEST(a_blocking_read_times_out)
{
	struct fi_cq_data_entry entry;
	struct node node;
	uint64_t start;

	node_open(&node, client_adapter);
	CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	start = now_ms();
	CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, NULL, 200), -FI_EAGAIN);
	CHECK_GE(now_ms() - start, 199);
	node_close(&node);
}

struct reader {
	pthread_t thread;
	struct fid_cq *cq;
	ssize_t result;
};

static void *read_without_timeout(void *arg)
{
	struct reader *reader = arg;
	struct fi_cq_data_entry entry;

	reader->result = fi_cq_sread(reader->cq, &entry, 1, NULL, -1);
	return NULL;
}

static void block_on(struct reader *reader, struct fid_cq *cq)
{
	reader->cq = cq;
	OK(pthread_create(&reader->thread, NULL, read_without_timeout, reader));
	sleep_ms(QUIET_MS);
}

static ssize_t result_of(struct reader *reader)
{
	OK(pthread_join(reader->thread, NULL));
	return reader->result;
}

TEST(a_blocked_reader_is_woken)
{
	struct reader reader;
	struct pair p;

	pair_listen(&p);
	/* It blocks before the CQ has any endpoint. */
	block_on(&reader, p.server.cq);
	pair_connect(&p);
	start_recv(&p.server, p.server_ep, 8, 1);
	start_send(&p.client, p.client_ep, 8, 1);
	CHECK_EQ(result_of(&reader), 1);

	block_on(&reader, p.server.cq);
	OK(fi_cq_signal(p.server.cq));
	CHECK_EQ(result_of(&reader), -FI_EAGAIN);

	start_recv(&p.server, p.server_ep, 8, 2);
	block_on(&reader, p.server.cq);
	OK(fi_shutdown(p.client_ep, 0));
	CHECK_EQ(result_of(&reader), -FI_EAVAIL);
	pair_close(&p);
}

TEST(two_completions_wake_two_readers)
{
	struct reader readers[2];
	struct pair p;

	pair_open(&p);
	for (size_t i = 0; i < COUNT_OF(readers); i++) {
		start_recv(&p.server, p.server_ep, 8, i);
		block_on(&readers[i], p.server.cq);
	}
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		start_send(&p.client, p.client_ep, 8, i);
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		CHECK_EQ(result_of(&readers[i]), 1);
	pair_close(&p);
}

TEST(the_descriptor_announces_every_completion, .on = BOTH)
{
	struct pollfd wait = { .events = POLLIN };
	struct pair p;
	fid_t fid;

	pair_listen(&p);
	fid = &p.server.cq->fid;
	OK(fi_control(fid, FI_GETWAIT, &wait.fd));
	pair_connect(&p);
	for (uintptr_t n = 0; n < 50; n++) {
		start_recv(&p.server, p.server_ep, 8, n);
		EVENTUALLY(fi_trywait(p.server.fabric, &fid, 1) == FI_SUCCESS);
		start_send(&p.client, p.client_ep, 8, n);
		CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
		expect_completion(p.client.cq, CTX(n));
		CHECK_EQ(fi_trywait(p.server.fabric, &fid, 1), -FI_EAGAIN);
		expect_completion(p.server.cq, CTX(n));
	}

	start_recv(&p.server, p.server_ep, 8, 99);
	OK(fi_trywait(p.server.fabric, &fid, 1));
	CHECK_EQ(poll(&wait, 1, QUIET_MS), 0);
	OK(fi_shutdown(p.client_ep, 0));
	CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
	expect_cq_error(p.server.cq, FI_ECANCELED, CTX(99));
	pair_close(&p);
}

TEST(a_pollfd_wait_object_announces_completions)
{
	struct pollfd fds[4];
	struct fi_wait_pollfd set = { .fd = fds };
	struct pair p;
	fid_t fid;

	pair_listen(&p);
	node_reopen_cq(&p.server, (struct fi_cq_attr){ .wait_obj = FI_WAIT_POLLFD });
	pair_connect(&p);
	fid = &p.server.cq->fid;
	CHECK_EQ(fi_control(fid, FI_GETWAIT, &set), -FI_ETOOSMALL);
	CHECK(set.nfds >= 1 && set.nfds <= COUNT_OF(fds));
	OK(fi_control(fid, FI_GETWAIT, &set));
	start_recv(&p.server, p.server_ep, 8, 1);
	OK(fi_trywait(p.server.fabric, &fid, 1));
	start_send(&p.client, p.client_ep, 8, 1);
	CHECK_GE(poll(fds, set.nfds, PATIENCE_MS), 1);
	expect_completion(p.server.cq, CTX(1));
	pair_close(&p);
}

TEST(an_error_entry_waits_for_readerr)
{
	char data[8];
	struct fi_cq_err_entry error = { .err_data = data, .err_data_size = sizeof(data) };
	struct fi_cq_data_entry entries[4];
	struct pair p;

	pair_open(&p);
	CHECK_EQ(fi_cq_readerr(p.server.cq, &error, 0), -FI_EAGAIN);
	start_recv(&p.server, p.server_ep, 8, 1);
	start_recv(&p.server, p.server_ep, 8, 2);
	start_send(&p.client, p.client_ep, 8, 1);
	expect_completion(p.client.cq, CTX(1));
	OK(fi_shutdown(p.server_ep, 0));

	CHECK_EQ(fi_cq_read(p.server.cq, entries, COUNT_OF(entries)), 1);
	CHECK_EQ(fi_cq_read(p.server.cq, entries, COUNT_OF(entries)), -FI_EAVAIL);
	CHECK_EQ(fi_cq_sread(p.server.cq, entries, 1, NULL, -1), -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(p.server.cq, &error, 0), 1);
	CHECK(error.op_context == CTX(2) && error.err == FI_ECANCELED);
	CHECK(error.err_data_size <= sizeof(data));
	CHECK(!error.err_data_size || error.err_data == data);
	CHECK_EQ(fi_cq_read(p.server.cq, entries, COUNT_OF(entries)), -FI_EAGAIN);
	pair_close(&p);
}

TEST(each_direction_has_its_own_cq)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cq *sends;
	struct pair p;

	pair_listen(&p);
	OK(fi_cq_open(p.client.domain, &attr, &sends, NULL));
	p.client_ep = ep_create(&p.client, NULL);
	OK(fi_ep_bind(p.client_ep, &sends->fid, FI_TRANSMIT));
	CHECK_LE(fi_ep_bind(p.client_ep, &p.client.cq->fid, FI_TRANSMIT), -1);
	OK(fi_ep_bind(p.client_ep, &p.client.cq->fid, FI_RECV));
	pair_connect(&p);

	start_recv(&p.server, p.server_ep, 8, 1);
	start_recv(&p.client, p.client_ep, 8, 2);
	start_send(&p.client, p.client_ep, 8, 3);
	CHECK_EQ(expect_completion(sends, CTX(3)).flags, FI_SEND | FI_MSG);
	pair_disconnect(&p);
	expect_cq_error(p.client.cq, FI_ECANCELED, CTX(2));
	check_no_completion(sends);
	CLOSE(sends);
	pair_connect(&p);
	pair_close(&p);
}

/* The queues' slots come back as endpoints close, but the entries have not been read. */
TEST(unread_entries_of_closed_endpoints_pile_up_safely)
{
	enum {
		LIVES = 12,
		EACH = 300
	};
	struct pair p;

	pair_listen(&p);
	node_reopen_cq(&p.client, (struct fi_cq_attr){ .size = 2, .wait_obj = FI_WAIT_FD });
	for (uintptr_t life = 0; life < LIVES; life++) {
		p.client_ep = ep_open(&p.client, NULL);
		for (uintptr_t n = 0; n < EACH; n++)
			start_recv(&p.client, p.client_ep, 8, life * EACH + n);
		pair_connect(&p);
		pair_disconnect(&p);
	}
	expect_each_once(p.client.cq, FI_ECANCELED, 0, (size_t)LIVES * EACH);
	pair_close(&p);
}

TEST(a_sender_that_never_reads_is_held_back_or_loses_nothing)
{
	enum {
		MOST = 1500
	};
	uintptr_t sent = 0;
	struct pair p;

	pair_listen(&p);
	node_reopen_cq(&p.client, (struct fi_cq_attr){ .size = 1, .wait_obj = FI_WAIT_FD });
	pair_connect(&p);
	for (; sent < MOST; sent++) {
		const ssize_t ret =
		        fi_send(p.client_ep, p.client.buf, 8, p.client.desc, 0, CTX(sent));

		if (ret == -FI_EAGAIN)
			break;
		OK(ret);
		start_recv(&p.server, p.server_ep, 8, sent);
		expect_completion(p.server.cq, CTX(sent));
	}
	CHECK_GE(sent, p.client.info->tx_attr->size);
	expect_each_once(p.client.cq, 0, 0, sent);
	start_recv(&p.server, p.server_ep, 8, 1);
	start_send(&p.client, p.client_ep, 8, 1);
	expect_completion(p.client.cq, CTX(1));
	pair_close(&p);
}

/* The entry as it is from API 1.20, in which src_addr follows err_data_size. */
union error_entry {
	struct fi_cq_err_entry entry;
	struct {
		uint8_t head[offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t)];
		fi_addr_t src_addr;
	};
};

#define UNTOUCHED 0x5555

static fi_addr_t error_source(struct fid_cq *cq, int err)
{
	union error_entry error = { .src_addr = UNTOUCHED };
	struct fi_cq_data_entry entry;

	EVENTUALLY(fi_cq_read(cq, &entry, 1) == -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(cq, &error.entry, 0), 1);
	CHECK_EQ(error.entry.err, err);
	CHECK_EQ(FI_UCM_CAUSE(error.entry.prov_errno),
	         err == FI_ETRUNC ? 1 : 5); /* ibv_wc_status */
	return error.src_addr;
}

static void expect_error_sources(uint32_t api, fi_addr_t known, fi_addr_t unknown)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, client_adapter), *info;
	struct station station;
	fi_addr_t self;

	hints->caps |= FI_SOURCE;
	info = info_for(hints, NULL, NULL, 0);
	/* An older libfabric refuses a later version in fi_getinfo(), but passes this one on. */
	info->fabric_attr->api_version = api;
	station_open_info(&station, info);
	self = av_add(station.av, &station.name);
	start_recv(&station.node, station.ep, 1, 1);
	EVENTUALLY(fi_inject(station.ep, "long", 4, self) != -FI_EAGAIN);
	CHECK_EQ(error_source(station.node.cq, FI_ETRUNC), known);
	start_recv(&station.node, station.ep, 1, 2);
	CLOSE(station.ep);
	station.ep = NULL;
	CHECK_EQ(error_source(station.node.cq, FI_ECANCELED), unknown);
	station_close(&station);
}

TEST(an_error_entry_has_its_source_from_api_1_20)
{
	expect_error_sources(FI_VERSION(1, 20), 0, FI_ADDR_NOTAVAIL);
	expect_error_sources(FI_VERSION(1, 19), UNTOUCHED, UNTOUCHED);
}
