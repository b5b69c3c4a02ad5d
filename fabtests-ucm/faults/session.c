/* SPDX-License-Identifier: BSD-2-Clause */
#include "session.h"

#include "support.h"

struct side {
	struct end end;
	uint8_t in[MESSAGE_SIZE], out[MESSAGE_SIZE];
	unsigned int completions;
	bool involved; /* the other side knows of it, or will */
	bool ended;
	bool failed;
};

static int open_node(struct side *side, const struct adapter *adapter)
{
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_FD };
	struct fi_cq_attr cq_attr = { .wait_obj = FI_WAIT_FD, .format = FI_CQ_FORMAT_DATA };
	struct fi_info *hints = hints_for(FI_EP_MSG, adapter);
	struct node *node = &side->end.node;
	const int ret = fi_getinfo(TEST_API, NULL, NULL, 0, hints, &node->info);

	fi_freeinfo(hints);
	return ret || fi_fabric(node->info->fabric_attr, &node->fabric, NULL) ||
	       fi_eq_open(node->fabric, &eq_attr, &node->eq, NULL) ||
	       fi_domain(node->fabric, node->info, &node->domain, NULL) ||
	       fi_cq_open(node->domain, &cq_attr, &node->cq, NULL) ||
	       fi_mr_reg(node->domain, side, sizeof(*side), FI_SEND | FI_RECV, 0, 0, 0, &node->mr,
	                 NULL);
}

static int open_listener(struct end *end)
{
	return fi_passive_ep(end->node.fabric, end->node.info, &end->pep, NULL) ||
	       fi_pep_bind(end->pep, &end->node.eq->fid, 0) || fi_listen(end->pep);
}

static int open_endpoint(struct side *side, struct fi_info *info)
{
	struct end *end = &side->end;

	return try_ep_open(&end->node, info, &end->ep) ||
	       fi_recv(end->ep, side->in, MESSAGE_SIZE, fi_mr_desc(end->node.mr), 0, side->in);
}

static void give_up(struct side *side)
{
	side->failed = side->ended = true;
	if (side->end.ep)
		CLOSE(side->end.ep);
	side->end.ep = NULL;
}

static void answer(struct side *side, struct fi_info *request)
{
	CHECK(!side->involved);
	side->involved = true;
	if (open_endpoint(side, request) || fi_accept(side->end.ep, NULL, 0)) {
		give_up(side);
		/* Closing the endpoint may have ended the request already. */
		(void)fi_reject(side->end.pep, request->handle, NULL, 0);
	}
	fi_freeinfo(request);
}

static void take_event(struct side *side, const struct event *event)
{
	const struct end *end = &side->end;

	CHECK(!side->ended);
	CHECK(event->err != FI_ETIMEDOUT);
	if (event->err) {
		give_up(side);
	} else if (event->type == FI_CONNREQ) {
		answer(side, event->info);
	} else if (event->type == FI_CONNECTED) {
		fill(side->out, MESSAGE_SIZE, 1);
		if (fi_send(end->ep, side->out, MESSAGE_SIZE, fi_mr_desc(end->node.mr), 0,
		            side->out))
			give_up(side);
	} else {
		CHECK_EQ(event->type, FI_SHUTDOWN);
		side->ended = true;
	}
}

static void take_completion(struct side *side)
{
	struct fi_cq_data_entry entry;
	const ssize_t count = fi_cq_read(side->end.node.cq, &entry, 1);

	if (count == -FI_EAGAIN)
		return;
	if (count < 0) {
		give_up(side);
		return;
	}
	CHECK(is_filled(entry.op_context, MESSAGE_SIZE, 1));
	side->completions++;
}

static void step(struct side *side)
{
	struct event event;

	if (next_event(side->end.node.eq, 0, &event))
		take_event(side, &event);
	if (side->end.ep)
		take_completion(side);
}

static void converse(struct side *client, struct side *server)
{
	const uint64_t deadline = now_ms() + PATIENCE_MS / 2;
	bool shut_down = false;

	while (!client->ended || (server->involved && !server->ended)) {
		if (now_ms() > deadline)
			FAIL("the %s was not told", client->ended ? "server" : "client");
		step(client);
		step(server);
		if (client->completions + server->completions == 4 && !client->ended &&
		    !shut_down) {
			OK(fi_shutdown(client->end.ep, 0));
			shut_down = true;
		}
		sleep_ms(1);
	}
}

static void close_side(const struct side *side)
{
	const struct node *node = &side->end.node;
	/* A fid is the first member of each. */
	void *const objects[] = { side->end.ep, side->end.pep, node->mr,    node->cq,
		                  node->domain, node->eq,      node->fabric };

	for (size_t i = 0; i < COUNT_OF(objects); i++) {
		if (objects[i])
			OK(fi_close(objects[i]));
	}
	fi_freeinfo(node->info);
}

bool session_run(void)
{
	struct side client = { 0 }, server = { 0 };

	if (!open_node(&server, server_adapter) && !open_listener(&server.end) &&
	    !open_node(&client, client_adapter) && !open_endpoint(&client, client.end.node.info)) {
		const struct name name = name_of(&server.end.pep->fid);

		if (!fi_connect(client.end.ep, &name.sa, NULL, 0))
			converse(&client, &server);
	}
	close_side(&client);
	close_side(&server);
	return client.completions + server.completions == 4 && !client.failed && !server.failed;
}
