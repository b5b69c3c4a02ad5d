/* SPDX-License-Identifier: BSD-2-Clause */
#include "support.h"

#include <arpa/inet.h>

#define SPARES "\"$UCM_SRC\"/fabtests-ucm/faults/spare-adapters"
#define QPN_MASK 0xffffffU

static const char *spare_kind;

void use_spares(const char *address_kind)
{
	static const struct adapter spares[] = {
		{ "rxeC", "203.0.113.1", "vC" },
		{ "rxeD", "203.0.113.2", "vD" },
	};

	spare_kind = address_kind;
	shell(SPARES " add %s", spare_kind);
	client_adapter = &spares[0];
	server_adapter = &spares[1];
}

void reroute_spares(void)
{
	shell(SPARES " route %s", spare_kind);
}

void remove_spares(void)
{
	shell(SPARES " remove");
}

void impair(const char *options)
{
	shell("printf 'qdisc replace dev %%s root netem limit 100000 %%s\\n' vA '%s' vB '%s' | "
	      "tc -batch -",
	      options, options);
}

void heal(void)
{
	shell("printf 'qdisc replace dev %%s root noqueue\\n' vA vB | tc -batch -");
}

void adapter_gid(const struct adapter *adapter, uint8_t gid[16])
{
	char text[INET6_ADDRSTRLEN];

	(void)snprintf(text, sizeof(text), "::ffff:%s", adapter->ip);
	CHECK_EQ(inet_pton(AF_INET6, text, gid), 1);
}

uint16_t adapter_lid(const struct adapter *adapter)
{
	uint8_t gid[16];

	adapter_gid(adapter, gid);
	return gid[15];
}

uint32_t name_qpn(const struct name *name)
{
	return ntohl(name->in6.sin6_flowinfo) & QPN_MASK;
}

uint16_t name_lid(const struct name *name)
{
	return (uint16_t)ntohl(name->in6.sin6_scope_id);
}

struct name make_name(const struct adapter *via, const uint8_t gid[16], uint16_t port, uint32_t qpn,
                      uint16_t lid)
{
	char gid_text[INET6_ADDRSTRLEN], text[128];
	struct name name = { .len = sizeof(name.in6) };
	struct fi_info *info;

	CHECK(inet_ntop(AF_INET6, gid, gid_text, sizeof(gid_text)));
	(void)snprintf(text, sizeof(text), "ucm://[%s]:%u/%u/%u", gid_text, port, qpn, lid);
	info = info_for(hints_for(FI_EP_MSG, via), text, NULL, 0);
	CHECK_EQ(info->dest_addrlen, name.len);
	memcpy(&name.in6, info->dest_addr, name.len);
	fi_freeinfo(info);
	return name;
}

struct fid_pep *listen_at(const struct node *node, uint16_t port, struct name *name)
{
	struct fid_pep *pep = pep_create(node);

	*name = name_of(&pep->fid);
	name->in6.sin6_port = htons(port);
	OK(fi_setname(&pep->fid, &name->sa, name->len));
	OK(fi_listen(pep));
	return pep;
}

int try_ep_open(const struct node *node, struct fi_info *info, struct fid_ep **ep)
{
	struct fid_ep *opened;
	int ret = fi_endpoint(node->domain, info, &opened, NULL);

	if (ret)
		return ret;
	ret = fi_ep_bind(opened, &node->eq->fid, 0);
	if (!ret)
		ret = fi_ep_bind(opened, &node->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!ret)
		ret = fi_enable(opened);
	if (ret)
		CLOSE(opened);
	else
		*ep = opened;
	return ret;
}

void end_serve(struct end *end, const struct peer *client)
{
	struct name name;

	node_open(&end->node, server_adapter);
	end->pep = listen_on(&end->node, &name);
	peer_send(client, &name, sizeof(name));
	end->ep = accept_next(&end->node);
	expect_event(end->node.eq, FI_CONNECTED, &end->ep->fid);
	peer_sync(client);
}

void end_dial(struct end *end, const struct peer *server)
{
	struct name name;

	node_open(&end->node, client_adapter);
	end->pep = NULL;
	peer_recv(server, &name, sizeof(name));
	end->ep = connect_to(&end->node, &name);
	expect_event(end->node.eq, FI_CONNECTED, &end->ep->fid);
	peer_sync(server);
}

void end_exchange(const struct end *end)
{
	const struct node *node = &end->node;
	uint8_t *in = node->buf, *out = node->buf + MESSAGE_SIZE;
	struct completion done;

	memset(in, 0, MESSAGE_SIZE);
	fill(out, MESSAGE_SIZE, 1);
	OK(fi_recv(end->ep, in, MESSAGE_SIZE, node->desc, 0, in));
	OK(fi_send(end->ep, out, MESSAGE_SIZE, node->desc, 0, out));
	for (int i = 0; i < 2; i++) {
		CHECK(next_completion(node->cq, PATIENCE_MS, &done));
		OK(done.err);
	}
	CHECK(is_filled(in, MESSAGE_SIZE, 1));
}

void end_close(struct end *end)
{
	if (end->ep)
		CLOSE(end->ep);
	if (end->pep)
		CLOSE(end->pep);
	node_close(&end->node);
}

void dgram_open(struct dgram *dgram, const struct adapter *adapter)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, adapter);
	struct node *node = &dgram->node;

	hints->caps |= FI_SOURCE;
	node_open_info(node, info_for(hints, NULL, NULL, 0));
	OK(fi_av_open(node->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &dgram->av, NULL));
	dgram->ep = ep_create(node, NULL);
	OK(fi_ep_bind(dgram->ep, &dgram->av->fid, 0));
	OK(fi_ep_bind(dgram->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(dgram->ep));
}

fi_addr_t dgram_insert(const struct dgram *dgram, const void *name)
{
	fi_addr_t addr;

	CHECK_EQ(fi_av_insert(dgram->av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

fi_addr_t dgram_transfer(const struct dgram *from, const struct dgram *to, fi_addr_t dest)
{
	struct fi_cq_data_entry entry;
	fi_addr_t source;

	fill(from->node.buf, MESSAGE_SIZE, 1);
	memset(to->node.buf, 0, MESSAGE_SIZE);
	OK(fi_recv(to->ep, to->node.buf, MESSAGE_SIZE, to->node.desc, FI_ADDR_UNSPEC, NULL));
	EVENTUALLY(!fi_send(from->ep, from->node.buf, MESSAGE_SIZE, from->node.desc, dest, CTX(1)));
	expect_completion(from->node.cq, CTX(1));
	CHECK_EQ(fi_cq_sreadfrom(to->node.cq, &entry, 1, &source, NULL, PATIENCE_MS), 1);
	CHECK_EQ(entry.len, MESSAGE_SIZE);
	CHECK(is_filled(to->node.buf, MESSAGE_SIZE, 1));
	return source;
}

fi_addr_t dgram_connected(const struct dgram *dgram, struct event *event)
{
	struct fi_ucm_dgram_peer peer;

	*event = expect_event(dgram->node.eq, FI_CONNECTED, &dgram->ep->fid);
	CHECK_GE(event->len, sizeof(peer));
	memcpy(&peer, event->data, sizeof(peer));
	return dgram_insert(dgram, &peer.data_addr);
}

void dgram_close(struct dgram *dgram)
{
	CLOSE(dgram->ep);
	CLOSE(dgram->av);
	node_close(&dgram->node);
}

void expect_one_shutdown(const struct node *node, const struct fid_ep *ep)
{
	expect_event(node->eq, FI_SHUTDOWN, &ep->fid);
	expect_no_event(node->eq);
}

void pair_cycle(struct pair *pair)
{
	pair_connect(pair);
	pair_exchange(pair);
	OK(fi_shutdown(pair->client_ep, 0));
	expect_event(pair->client.eq, FI_SHUTDOWN, &pair->client_ep->fid);
	expect_event(pair->server.eq, FI_SHUTDOWN, &pair->server_ep->fid);
	pair_disconnect(pair);
}

void force_qp_error(struct ibv_qp *qp)
{
	CHECK(qp);
	OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
}
