/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters, and error texts that name the peer and the cause. */
#include "../common/harness.h"

TEST(every_counter_has_a_unique_name_and_can_be_read)
{
	const struct fi_ucm_ops_counters *ops;
	struct node node;
	uint64_t value;
	size_t count;
	void *other;

	node_open(&node, client_adapter);
	OK(fi_open_ops(&node.domain->fid, FI_UCM_COUNTER_OPS, 0, (void **)&ops, NULL));
	CHECK_EQ(ops->size, sizeof(*ops));
	for (count = 0; ops->name(count); count++) {
		OK(ops->read(node.domain, ops->name(count), &value));
		for (size_t i = 0; i < count; i++)
			CHECK(strcmp(ops->name(i), ops->name(count)) != 0);
	}
	CHECK_GE(count, 50);
	CHECK(!ops->name(SIZE_MAX));
	CHECK_EQ(ops->read(node.domain, "no such counter", &value), -FI_ENOENT);
	CHECK_LE(ops->read(node.domain, NULL, &value), -1);
	CHECK_EQ(fi_open_ops(&node.domain->fid, "no such ops", 0, &other, NULL), -FI_ENOSYS);
	node_close(&node);
}

/* Repeats depend on the machine's load. */
static uint64_t originals(const struct node *node, const char *message)
{
	char sent[32], resent[32];
	uint64_t total;

	(void)snprintf(sent, sizeof(sent), "sent_%s", message);
	(void)snprintf(resent, sizeof(resent), "resent_%s", message);
	total = counter(node, sent);
	return total - counter(node, resent);
}

TEST(counters_follow_the_connections, .on = TWO)
{
	enum {
		ACCEPTED = 3
	};
	struct pair p;

	pair_listen(&p);
	for (int i = 0; i < ACCEPTED; i++) {
		pair_connect(&p);
		OK(fi_shutdown(p.client_ep, 0));
		expect_event(p.server.eq, FI_SHUTDOWN, NULL);
		pair_disconnect(&p);
	}
	p.client_ep = connect_to(&p.client, &p.name);
	reject(p.pep, expect_event(p.server.eq, FI_CONNREQ, NULL).info, NULL, 0);
	expect_error(p.client.eq, FI_ECONNREFUSED, NULL);

	CHECK_EQ(counter(&p.client, "connects"), ACCEPTED + 1);
	CHECK_EQ(counter(&p.client, "established_active"), ACCEPTED);
	CHECK_EQ(counter(&p.client, "established_passive"), 0);
	CHECK_EQ(counter(&p.server, "listens"), 1);
	CHECK_EQ(counter(&p.server, "requests"), ACCEPTED + 1);
	CHECK_EQ(counter(&p.server, "established_passive"), ACCEPTED);
	EVENTUALLY(originals(&p.client, "req") == ACCEPTED + 1);
	EVENTUALLY(originals(&p.client, "rtu") == ACCEPTED);
	EVENTUALLY(originals(&p.client, "dreq") == ACCEPTED);
	EVENTUALLY(originals(&p.server, "rep") == ACCEPTED);
	EVENTUALLY(originals(&p.server, "rej_user") == 1);
	CHECK_EQ(counter(&p.client, "ah_created"), 1);
	CHECK_EQ(counter(&p.client, "pool_hits") + counter(&p.client, "pool_misses"), ACCEPTED + 1);
	pair_close(&p);
}

static void check_error_text(const char *text, const char *cause)
{
	CHECK_HAS(text, server_adapter->ip);
	CHECK_HAS(text, cause);
}

TEST(eq_errors_name_the_peer_and_the_cause, .on = TWO)
{
	struct name absent = ip_name(server_adapter->ip, 4711);
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	reject(p.pep, expect_event(p.server.eq, FI_CONNREQ, NULL).info, "%s%n", 4);
	check_error_text(expect_error(p.client.eq, FI_ECONNREFUSED, NULL).text, "reject");
	pair_disconnect(&p);

	CLOSE(p.pep);
	p.pep = NULL;
	check_error_text(expect_connect_error(&p.client, &p.name, FI_ECONNREFUSED).text, "listen");
	check_error_text(expect_connect_error(&p.client, &absent, FI_ECONNREFUSED).text, "4711");
	pair_close(&p);
}

TEST(cq_errors_name_the_peer_and_the_cause, .on = TWO)
{
	struct completion got;
	struct pair p;

	pair_open(&p);
	start_recv(&p.client, p.client_ep, 8, 1);
	start_send(&p.server, p.server_ep, 100, 1);
	CHECK(next_completion(p.client.cq, PATIENCE_MS, &got) && got.err);
	check_error_text(got.text, "error");
	pair_disconnect(&p);

	pair_connect(&p);
	start_recv(&p.client, p.client_ep, 8, 2);
	OK(fi_shutdown(p.server_ep, 0));
	check_error_text(expect_cq_error(p.client.cq, FI_ECANCELED, CTX(2)).text, "ended");
	pair_close(&p);
}

TEST(strerror_keeps_to_its_buffer_and_takes_any_number)
{
	const int numbers[] = { 0, 1, -1, 12345, INT32_MIN, INT32_MAX };
	struct node node;

	node_open(&node, client_adapter);
	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		char text[5] = "....";

		CHECK(fi_eq_strerror(node.eq, numbers[i], NULL, text, 3));
		CHECK(strlen(text) == 2 && text[3] == '.');
		text[2] = '.';
		CHECK(fi_cq_strerror(node.cq, numbers[i], NULL, text, 3));
		CHECK(strlen(text) == 2 && text[3] == '.');
		CHECK(*fi_eq_strerror(node.eq, numbers[i], NULL, NULL, 0));
		CHECK(*fi_cq_strerror(node.cq, numbers[i], NULL, NULL, 0));
	}
	node_close(&node);
}
