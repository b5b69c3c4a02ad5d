/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, refusing and naming connections. */
#include "../common/harness.h"

TEST(connect_and_accept, .on = BOTH)
{
	struct pair p;

	pair_open(&p);
	pair_exchange(&p);
	expect_no_event(p.client.eq);
	expect_no_event(p.server.eq);
	pair_close(&p);
}

static void connect_once(struct peer *parent)
{
	struct node node;
	struct name name;
	struct fid_ep *ep;

	node_open(&node, client_adapter);
	peer_recv(parent, &name, sizeof(name));
	ep = connect_to(&node, &name);
	expect_event(node.eq, FI_CONNECTED, &ep->fid);
	peer_sync(parent);
	CLOSE(ep);
	node_close(&node);
}

TEST(connect_from_another_process, .on = BOTH)
{
	struct peer client = peer_start(connect_once);
	struct node node;
	struct name name;
	struct fid_pep *pep;
	struct fid_ep *ep;

	node_open(&node, server_adapter);
	pep = listen_on(&node, &name);
	peer_send(&client, &name, sizeof(name));
	ep = accept_next(&node);
	expect_event(node.eq, FI_CONNECTED, &ep->fid);
	peer_sync(&client);
	expect_event(node.eq, FI_SHUTDOWN, &ep->fid);
	peer_join(&client);
	CLOSE(ep);
	CLOSE(pep);
	node_close(&node);
}
