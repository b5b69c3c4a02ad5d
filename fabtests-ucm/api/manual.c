/* SPDX-License-Identifier: BSD-2-Clause */
/* The examples of fi_ucm(7) do what it says. */
#include "../common/dgram.h"
#include "examples.h"

TEST(dgram)
{
	struct station client, server;
	struct fi_info *request;
	struct fid_pep *pep;
	struct name name;
	fi_addr_t addr;

	station_open(&client, client_adapter);
	station_open(&server, server_adapter);
	pep = listen_on(&server.node, &name);
	OK(fi_connect(client.ep, &name, NULL, 0));
	request = expect_event(server.node.eq, FI_CONNREQ, NULL).info;
	OK(fi_ep_bind(server.ep, request->handle, 0));
	fi_freeinfo(request);
	OK(fi_accept(server.ep, "data", 4));

	OK(learn_peer(client.node.eq, client.av, &addr));
	deliver(&client, addr, &server);
	OK(learn_peer(server.node.eq, server.av, &addr));
	deliver(&server, addr, &client);
	CLOSE(pep);
	station_close(&client);
	station_close(&server);
}

TEST(discriminator)
{
	struct fid_pep *logs;
	struct pair p;

	pair_listen(&p);
	logs = pep_create(&p.server);
	OK(listen_for_logs(logs, &p.name, p.name.len));
	p.client_ep = ep_open(&p.client, NULL);
	OK(fi_connect(p.client_ep, &p.name, "log:disk", 8));
	reject(logs, expect_event(p.server.eq, FI_CONNREQ, &logs->fid).info, NULL, 0);
	CLOSE(logs);
	pair_close(&p);
}

TEST(remote_filter, .on = TWO)
{
	struct pair p;

	pair_listen(&p);
	CLOSE(p.pep);
	p.pep = pep_create(&p.server);
	/* A name that has no QP number yet shows the GID as it is. */
	OK(listen_for_host(p.pep,
	                   ((struct sockaddr_in6 *)p.client.info->src_addr)->sin6_addr.s6_addr));
	p.name = name_of(&p.pep->fid);
	expect_connect_error(&p.server, &p.name, FI_ECONNREFUSED);
	pair_connect(&p);
	pair_close(&p);
}

TEST(peer_connect)
{
	struct name names[2];
	struct pair p;

	pair_listen(&p);
	p.client_ep = ep_create(&p.client, NULL);
	p.server_ep = ep_create(&p.server, NULL);
	for (int i = 0; i < 2; i++) {
		struct fid_ep *ep = i ? p.server_ep : p.client_ep;

		OK(fi_ep_bind(ep, i ? &p.server.cq->fid : &p.client.cq->fid,
		              FI_TRANSMIT | FI_RECV));
		names[i].len = sizeof(names[i].in6);
		OK(enable_as_peer(ep, &names[i], &names[i].len));
	}
	OK(fi_connect(p.client_ep, &names[1], NULL, 0));
	OK(fi_connect(p.server_ep, &names[0], NULL, 0));
	pair_await(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(read_depth)
{
	struct fi_ucm_read_depth depth;
	size_t len = sizeof(depth);
	struct pair p;

	pair_listen(&p);
	p.client_ep = connect_to(&p.client, &p.name);
	p.server_ep = ep_for_request(&p.server);
	OK(accept_shallow(p.server_ep));
	pair_await(&p);
	OK(fi_getopt(&p.client_ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_READ_DEPTH, &depth, &len));
	CHECK(depth.initiator_depth == 2 && depth.responder_resources == 1);
	pair_close(&p);
}

TEST(alt_path)
{
	struct pair p;

	pair_open(&p);
	CHECK_EQ(add_backup_path(p.client_ep, 7), -FI_EOPNOTSUPP);
	pair_close(&p);
}

TEST(counters, .on = TWO, .env = "FI_UCM_RETRY=3 FI_UCM_REP_TIME=20")
{
	uint64_t resent = 0;
	struct pair p;

	pair_listen(&p);
	CLOSE(p.pep);
	node_close(&p.server);
	expect_connect_error(&p.client, &p.name, FI_ETIMEDOUT);
	OK(read_resent_requests(p.client.domain, &resent));
	CHECK_EQ(resent, 2);
	node_close(&p.client);
}
