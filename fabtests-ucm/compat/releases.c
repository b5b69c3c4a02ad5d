/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * This build against each earlier release, in both roles. UCM_RELEASES lists the releases'
 * directories, as scripts/releases prints them. Each side is a process that loads one provider.
 */
#include <limits.h>

#include "../common/dgram.h"

#define PORT "7471"
#define DATAGRAM_SIZE 200

enum kind {
	MSG,
	DGRAM,
	RXM,
};

enum naming {
	NATIVE,
	PLAIN,
};

/* What a side does. The test sets it before each fork. */
static struct {
	enum kind kind;
	enum naming naming;
	bool server;
	const char *provider_dir;
} role;

static void check_loaded_provider(void)
{
	char dir[PATH_MAX], line[PATH_MAX + 128];
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t found = 0;

	CHECK(maps && realpath(role.provider_dir, dir));
	while (fgets(line, sizeof(line), maps)) {
		if (strstr(line, "/libucm-fi.so")) {
			CHECK_HAS(line, dir);
			found++;
		}
	}
	CHECK(found);
	OK(fclose(maps));
}

static struct fi_info *side_info(void)
{
	static const enum fi_ep_type types[] = { [MSG] = FI_EP_MSG, FI_EP_DGRAM, FI_EP_RDM };
	const struct adapter *adapter = role.server ? server_adapter : client_adapter;
	struct fi_info *hints, *info;

	OK(setenv("FI_PROVIDER_PATH", role.provider_dir, 1));
	hints = hints_for(types[role.kind], adapter);
	hints->fabric_attr->prov_name = strdup(role.kind == RXM ? "ucm;ofi_rxm" : "ucm");
	if (role.naming == PLAIN) {
		hints->addr_format = FI_SOCKADDR_IN;
		info = info_for(hints, adapter->ip, role.server ? PORT : "0", FI_SOURCE);
	} else {
		info = info_for(hints, NULL, NULL, 0);
	}
	check_loaded_provider();
	return info;
}

static struct name swap_names(const struct peer *test, const struct name *own)
{
	struct name other;

	CHECK_EQ(own->sa.sa_family, role.naming == PLAIN ? AF_INET : AF_INET6);
	peer_send(test, own, sizeof(*own));
	peer_recv(test, &other, sizeof(other));
	return other;
}

/* Takes a completion, if there is one; the reads also drive rxm's connection. */
static size_t reap(const struct node *node, size_t len)
{
	struct completion got;

	if (!next_completion(node->cq, 0, &got))
		return 0;
	if (got.err)
		FAIL("%s", got.text);
	CHECK(!(got.flags & FI_RECV) || got.len == len);
	return 1;
}

/* The client sends and the server answers. */
static void converse(const struct peer *test, const struct node *node, struct fid_ep *ep,
                     fi_addr_t other, size_t len)
{
	uint8_t *in = node->buf, *out = node->buf + NODE_BUF_SIZE / 2;
	size_t done = 0;
	ssize_t ret;

	memset(in, 0, len);
	fill(out, len, role.server);
	OK(fi_recv(ep, in, len, node->desc, FI_ADDR_UNSPEC, NULL));
	peer_sync(test);
	if (role.server)
		EVENTUALLY(done += reap(node, len));
	EVENTUALLY((done += reap(node, len),
	            (ret = fi_send(ep, out, len, node->desc, other, NULL)) != -FI_EAGAIN));
	OK(ret);
	EVENTUALLY((done += reap(node, len)) == 2);
	CHECK(is_filled(in, len, !role.server));
}

static void msg_side(struct peer *test)
{
	struct fid_pep *pep;
	struct name own, other;
	struct event event;
	struct fid_ep *ep;
	struct node node;

	node_open_info(&node, side_info());
	if (role.server) {
		pep = listen_on(&node, &own);
		swap_names(test, &own);
		event = expect_event(node.eq, FI_CONNREQ, &pep->fid);
		CHECK(event.len == 5 && !memcmp(event.data, "hello", 5));
		ep = ep_open(&node, event.info);
		fi_freeinfo(event.info);
		OK(fi_accept(ep, "welcome", 7));
		expect_event(node.eq, FI_CONNECTED, &ep->fid);
		CLOSE(pep);
	} else {
		ep = ep_open(&node, NULL);
		own = name_of(&ep->fid);
		other = swap_names(test, &own);
		OK(fi_connect(ep, &other.sa, "hello", 5));
		event = expect_event(node.eq, FI_CONNECTED, &ep->fid);
		CHECK(event.len == 7 && !memcmp(event.data, "welcome", 7));
	}
	converse(test, &node, ep, 0, NODE_BUF_SIZE / 2);
	peer_sync(test);
	if (!role.server)
		OK(fi_shutdown(ep, 0));
	expect_event(node.eq, FI_SHUTDOWN, &ep->fid);
	CLOSE(ep);
	node_close(&node);
}

static void station_side(struct peer *test)
{
	struct station station;
	struct name other;

	station_open_info(&station, side_info());
	other = swap_names(test, &station.name);
	converse(test, &station.node, station.ep, av_add(station.av, &other.sa),
	         role.kind == DGRAM ? DATAGRAM_SIZE : NODE_BUF_SIZE / 2);
	peer_sync(test);
	station_close(&station);
}

/* Passes each side's name to the other, and is their barrier before and after the data. */
static void run_sides(const char *client_dir, const char *server_dir)
{
	struct peer sides[2];
	struct name names[2];
	char token;

	note("the client is from %s, and the server from %s", client_dir, server_dir);
	for (int i = 0; i < 2; i++) {
		role.server = i;
		role.provider_dir = i ? server_dir : client_dir;
		sides[i] = peer_start(role.kind == MSG ? msg_side : station_side);
	}
	for (int i = 0; i < 2; i++)
		peer_recv(&sides[i], &names[i], sizeof(names[i]));
	for (int i = 0; i < 2; i++)
		peer_send(&sides[i], &names[!i], sizeof(names[i]));
	for (int barrier = 0; barrier < 2; barrier++) {
		for (int i = 0; i < 2; i++)
			peer_recv(&sides[i], &token, 1);
		for (int i = 0; i < 2; i++)
			peer_send(&sides[i], &token, 1);
	}
	for (int i = 0; i < 2; i++)
		peer_join(&sides[i]);
}

static void meet_each_release(enum kind kind, enum naming naming)
{
	const char *list = getenv("UCM_RELEASES"), *current = getenv("FI_PROVIDER_PATH");
	char *copy, *rest = NULL;

	if (!list || !*list)
		test_skip("needs UCM_RELEASES=$(scripts/releases)");
	copy = strdup(list);
	CHECK(copy && current);
	role.kind = kind;
	role.naming = naming;
	for (const char *dir = strtok_r(copy, ":", &rest); dir; dir = strtok_r(NULL, ":", &rest)) {
		run_sides(current, dir);
		run_sides(dir, current);
	}
	free(copy);
}

TEST(msg_by_native_name_in_both_roles, .on = TWO, .fresh = true)
{
	meet_each_release(MSG, NATIVE);
}

TEST(msg_by_plain_name_in_both_roles, .on = TWO, .fresh = true)
{
	meet_each_release(MSG, PLAIN);
}

TEST(dgram_by_native_name_in_both_roles, .on = TWO, .fresh = true)
{
	meet_each_release(DGRAM, NATIVE);
}

TEST(dgram_by_plain_name_in_both_roles, .on = TWO, .fresh = true)
{
	meet_each_release(DGRAM, PLAIN);
}

TEST(rxm_by_native_name_in_both_roles, .on = TWO, .fresh = true)
{
	meet_each_release(RXM, NATIVE);
}

TEST(rxm_by_plain_name_in_both_roles, .on = TWO, .fresh = true)
{
	meet_each_release(RXM, PLAIN);
}
