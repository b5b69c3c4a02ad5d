/* SPDX-License-Identifier: BSD-2-Clause */
/* Listeners that share a port: FI_OPT_UCM_DISCRIMINATOR and FI_OPT_UCM_REMOTE_FILTER. */
#include "../common/harness.h"

#define SET(pep, option, value, len) fi_setopt(&(pep)->fid, FI_OPT_ENDPOINT, option, value, len)
#define GET(pep, option, value, len) fi_getopt(&(pep)->fid, FI_OPT_ENDPOINT, option, value, len)

static struct fi_ucm_remote_filter filter_for(const char *ip)
{
	struct fi_ucm_remote_filter filter = { .gid = { [10] = 0xff, [11] = 0xff } };

	CHECK_EQ(inet_pton(AF_INET, ip, &filter.gid[12]), 1);
	return filter;
}

static struct fid_pep *prepare(const struct pair *p, const char *prefix, const char *remote_ip)
{
	struct fid_pep *pep = pep_create(&p->server);

	if (prefix)
		OK(SET(pep, FI_OPT_UCM_DISCRIMINATOR, prefix, strlen(prefix)));
	if (remote_ip) {
		const struct fi_ucm_remote_filter filter = filter_for(remote_ip);

		OK(SET(pep, FI_OPT_UCM_REMOTE_FILTER, &filter, sizeof(filter)));
	}
	return pep;
}

/* Another listener on the port of the pair's. */
static struct fid_pep *share(struct pair *p, const char *prefix, const char *remote_ip)
{
	struct fid_pep *pep = prepare(p, prefix, remote_ip);

	OK(fi_setname(&pep->fid, &p->name, p->name.len));
	OK(fi_listen(pep));
	return pep;
}

/* A request from @from with @data reaches @pep; with NULL, it is refused unseen. */
static void check_route(const struct pair *p, const struct node *from, const char *data,
                        struct fid_pep *pep)
{
	struct fid_ep *ep = ep_open(from, NULL);

	OK(fi_connect(ep, &p->name, data, strlen(data)));
	if (pep) {
		const struct event request = expect_event(p->server.eq, FI_CONNREQ, &pep->fid);

		CHECK_EQ(request.len, strlen(data));
		reject(pep, request.info, "!", 1);
	}
	CHECK_EQ(expect_error(from->eq, FI_ECONNREFUSED, &ep->fid).len, pep != NULL);
	CLOSE(ep);
}

static void check_longest_prefix_wins(struct pair *p)
{
	struct fid_pep *abc = share(p, "abc", NULL), *a = share(p, "a", NULL);
	struct fid_pep *abcde = share(p, "abcde", NULL);

	check_route(p, &p->client, "abcdef", abcde);
	check_route(p, &p->client, "abcd", abc);
	check_route(p, &p->client, "abc", abc);
	check_route(p, &p->client, "ab", a);
	check_route(p, &p->client, "b", p->pep);
	check_route(p, &p->client, "", p->pep);

	CLOSE(abc);
	CLOSE(p->pep);
	p->pep = a;
	check_route(p, &p->client, "abcd", a);
	check_route(p, &p->client, "b", NULL);
	CLOSE(abcde);
	pair_close(p);
}

TEST(the_longest_discriminator_wins, .on = BOTH)
{
	struct pair p;

	pair_listen(&p);
	check_longest_prefix_wins(&p);
}

TEST(listeners_share_a_host_and_port_too)
{
	struct pair p = { 0 };

	node_open(&p.client, client_adapter);
	node_open_info(&p.server,
	               info_for(hints_for(FI_EP_MSG, NULL), server_adapter->ip, "4711", FI_SOURCE));
	p.pep = listen_on(&p.server, &p.name);
	check_longest_prefix_wins(&p);
}

TEST(the_most_specific_filter_wins, .on = TWO)
{
	struct fid_pep *for_client, *with_prefix;
	struct node local;
	struct pair p;

	pair_listen(&p);
	node_open(&local, server_adapter);
	for_client = share(&p, NULL, client_adapter->ip);
	with_prefix = share(&p, "x", client_adapter->ip);
	check_route(&p, &p.client, "", for_client);
	check_route(&p, &p.client, "xy", with_prefix);
	check_route(&p, &local, "xy", p.pep);

	CLOSE(p.pep);
	p.pep = for_client;
	check_route(&p, &local, "xy", NULL);
	pair_connect(&p);
	pair_exchange(&p);
	CLOSE(with_prefix);
	node_close(&local);
	pair_close(&p);
}

TEST(a_filter_for_a_lid_matches_nothing_on_roce)
{
	struct fi_ucm_remote_filter filter = { .lid = 0xc000 };
	size_t len = sizeof(filter);
	struct fid_pep *pep;
	struct pair p;

	pair_listen(&p);
	pep = pep_create(&p.server);
	CHECK_EQ(SET(pep, FI_OPT_UCM_REMOTE_FILTER, &filter, len), -FI_EINVAL);
	OK(GET(pep, FI_OPT_UCM_REMOTE_FILTER, &filter, &len));
	CHECK_EQ(filter.lid, 0);
	filter.lid = 5;
	OK(SET(pep, FI_OPT_UCM_REMOTE_FILTER, &filter, len));
	OK(fi_setname(&pep->fid, &p.name, p.name.len));
	OK(fi_listen(pep));
	check_route(&p, &p.client, "", p.pep);
	CLOSE(pep);
	pair_close(&p);
}

TEST(an_identical_binding_is_in_use)
{
	struct fid_pep *first, *second;
	struct pair p;

	pair_listen(&p);
	first = share(&p, "a", client_adapter->ip);
	second = prepare(&p, "a", client_adapter->ip);
	CHECK_EQ(fi_setname(&second->fid, &p.name, p.name.len), -FI_EADDRINUSE);
	check_route(&p, &p.client, "a", first);
	CLOSE(first);
	OK(fi_setname(&second->fid, &p.name, p.name.len));
	OK(fi_listen(second));
	check_route(&p, &p.client, "a", second);
	CLOSE(second);
	pair_close(&p);
}

TEST(a_wrong_size_or_state_changes_nothing)
{
	const struct fi_ucm_remote_filter filter = filter_for("198.51.100.1");
	char bytes[FI_UCM_CM_DATA_SIZE + 1] = "";
	struct fid_pep *pep;
	size_t len = 1;
	struct pair p;

	pair_open(&p);
	pep = prepare(&p, "ab", NULL);
	CHECK_EQ(SET(pep, FI_OPT_UCM_DISCRIMINATOR, bytes, sizeof(bytes)), -FI_EINVAL);
	CHECK_EQ(SET(pep, FI_OPT_UCM_DISCRIMINATOR, NULL, 1), -FI_EINVAL);
	CHECK_EQ(SET(pep, FI_OPT_UCM_REMOTE_FILTER, &filter, sizeof(filter) - 1), -FI_EINVAL);
	CHECK_EQ(SET(pep, FI_OPT_UCM_PEER_CONNECT, &(bool){ true }, sizeof(bool)), -FI_ENOPROTOOPT);
	CHECK_EQ(SET(p.client_ep, FI_OPT_UCM_DISCRIMINATOR, "a", 1), -FI_ENOPROTOOPT);
	OK(fi_setname(&pep->fid, &p.name, p.name.len));
	CHECK_EQ(SET(pep, FI_OPT_UCM_DISCRIMINATOR, "c", 1), -FI_EOPBADSTATE);
	OK(fi_listen(pep));
	CHECK_EQ(SET(pep, FI_OPT_UCM_REMOTE_FILTER, &filter, sizeof(filter)), -FI_EOPBADSTATE);

	CHECK_EQ(GET(pep, FI_OPT_UCM_DISCRIMINATOR, bytes, &len), -FI_ETOOSMALL);
	len = sizeof(bytes);
	OK(GET(pep, FI_OPT_UCM_DISCRIMINATOR, bytes, &len));
	CHECK(len == 2 && memcmp(bytes, "ab", 2) == 0);
	check_route(&p, &p.client, "ab", pep);
	check_route(&p, &p.client, "c", p.pep);
	CLOSE(pep);
	pair_close(&p);
}
